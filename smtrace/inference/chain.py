"""A batch of sweeps of one chain: a pure function of its inputs, so any worker gives the same."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from smtrace.inference.problem import Problem, Run, get_drift_weights
from smtrace.inference.slow_directions import (
    SWEEP_COUNT,
    Directions,
    list_moved_sites,
    move_parameters,
    pack_sites,
)
from smtrace.inference.sweep import Draw
from smtrace.models.moments import compute_noise_moments
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model

DRIFT_STRIDE = 5  # sweeps between the drift weights that are kept
SCALAR_SITES = ("outlier_share", "alpha", "gamma", "kappa")

# Takes the draws and the states that need no test. Returns which states are supported, and their level count.
type SupportTest = Callable[
    [Problem, Model, Draw, frozenset[int], np.random.Generator], tuple[np.ndarray, int]
]


class Batch(NamedTuple):
    """Draws in working units. Along states, arrays cover every slot."""

    resume: Parameters  # where the chain goes on
    last: Parameters  # the last draw in full, to which the paths belong
    supported: np.ndarray  # (state,) whether the data support it, in the last draw
    level_count: np.ndarray  # () how many levels those states show; 0 if they were not tested
    dominant: np.ndarray  # (frame,) the state of each frame; its bitwise complement for an outlier
    path: np.ndarray  # (step,) the site `path`
    drift_weight: np.ndarray  # (thinned draw, trace, channel, weight and jump)
    level: np.ndarray  # (draw, state, channel); the rest also begin with (draw,)
    variance: np.ndarray
    log_transition: np.ndarray
    occupancy: np.ndarray
    log_likelihood: np.ndarray
    drift_size: np.ndarray  # (draw, channel) root mean square over nodes
    correlation: np.ndarray
    outlier_share: np.ndarray
    alpha: np.ndarray
    gamma: np.ndarray
    kappa: np.ndarray
    coordinates: np.ndarray  # (draw, value) from `pack_sites`
    trace_coordinates: np.ndarray  # (draw, trace, value)
    kinetics: Any = None  # each draw's values of the problem's `GroupKinetics`
    resume_kinetics: Any = None


def summarize_draws(problem: Problem, model: Model, drawn: Parameters) -> dict[str, np.ndarray]:
    """Return the fields of a `Batch` that depend only on the parameters, which have a leading axis
    of draws."""
    context, (shift, variance) = (
        problem.get_context(model),
        compute_noise_moments(drawn, poisson=bool(model.poisson)),
    )
    moved, draw_count = list_moved_sites(problem, model), len(drawn.level)
    index, basis, weight = context.switches.level_index, context.basis, drawn.drift_weight
    nodes = basis.pieces[:, :, :, 0, : weight.shape[-1]] @ np.moveaxis(weight, 0, -1)
    return {
        "drift_weight": get_drift_weights(drawn)[::-DRIFT_STRIDE].astype(np.float32),
        "level": drawn.level[:, index] + shift,
        "variance": variance[:, index],
        "coordinates": pack_sites(drawn, moved.joint, (draw_count,)),
        "trace_coordinates": pack_sites(drawn, moved.separate, (draw_count, problem.traces)),
        "drift_size": np.sqrt((nodes**2).sum(axis=(0, 2)).T / np.maximum(basis.intervals.sum(axis=0), 1)),
        **{name: getattr(drawn, name).copy() for name in ("log_transition", "correlation", *SCALAR_SITES)},
    }


def _alternate_updates(
    problem: Problem,
    model: Model,
    state: tuple[Parameters, Any],
    count: int,
    rng: np.random.Generator,
    directions: tuple[Directions, Directions | None],
) -> Run:
    """Run `count` sweeps, with Metropolis steps along `directions` between them."""
    parts: list[Draw] = []
    for completed_count in range(0, count, SWEEP_COUNT):
        move_key, sweep_key = rng.integers(2**63, size=2).tolist()
        moved = move_parameters(move_key, state, directions, problem, model)
        run = problem.run_sweeps(sweep_key, min(count - completed_count, SWEEP_COUNT), moved, model, state[1])
        state, parts = (run.parameters, run.kinetics), [*parts, run.draws]
    return run._replace(draws=jax.tree.map(lambda *values: np.concatenate(values), *parts))


def advance_chain(
    problem: Problem,
    model: Model,
    state: tuple[Parameters, Any],
    count: int,
    rng: np.random.Generator,
    support_test: SupportTest | None,
    trusted: frozenset[int],
    directions: tuple[Directions, Directions | None] | None = None,
) -> Batch:
    """Run `count` sweeps from parameters and kinetics. `support_test` only reports; the chain ignores it."""
    if directions:
        run = _alternate_updates(problem, model, state, count, rng, directions)
    else:
        run = problem.run_sweeps(int(rng.integers(2**63)), count, state[0], model, state[1])
    draws, labels, supported, level_count = run.draws, run.labels, np.ones(model.slots, bool), 0
    if support_test:
        supported, level_count = support_test(problem, model, draws, trusted, rng)
    dominant = problem.order_frames(labels.dominant)
    return Batch(
        resume=run.parameters,
        last=Parameters(*(values[-1].copy() for values in draws.parameters)),
        supported=supported,
        level_count=np.asarray(level_count),
        dominant=np.where(problem.order_frames(labels.is_inlier), dominant, ~dominant),
        path=problem.order_steps(labels.after),
        occupancy=draws.occupancy,
        log_likelihood=draws.log_likelihood + problem.log_jacobian,
        kinetics=draws.kinetics,
        resume_kinetics=run.kinetics,
        **summarize_draws(problem, model, draws.parameters),
    )
