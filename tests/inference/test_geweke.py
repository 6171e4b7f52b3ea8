"""Geweke tests: alternating a sweep with fresh data must leave the joint distribution as it was.

Each of many chains starts from an exact draw of the model, so the chains are independent and the
Monte Carlo error of a change between start and end is known exactly.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.stats import rankdata

import smtrace as smt
from smtrace.inference import slow_directions, transitions
from smtrace.inference.keys import split_key
from smtrace.inference.random_variates import draw_log_dirichlet
from smtrace.inference.slow_directions import Directions, list_moved_sites, take_steps
from smtrace.inference.sweep import draw_path, sweep
from smtrace.models.terms import TERMS
from tests.inference.small_models import (
    NOISE_TERMS,
    PLAIN,
    PRIORS,
    SmallModel,
    compile_quickly,
    compute_z_limit,
)

pytestmark = pytest.mark.usefixtures("x64")
CHAINS, SWEEPS = 2000, 8
OFFSETS = {"hum_frequencies": (0.13, 0.31), "hum_timescale": 5, "jump_frames": ((0, 4),)}
STATED_PRIORS = smt.Priors(
    levels={0: dist.LogNormal(0.5, 0.6), 1: dist.Uniform(2, 6)}, rates={(0, 1): dist.Gamma(3, 4)}, **PRIORS
)


def run_sweep(small, key, *inputs):
    parameters, _, labels = sweep(key, *inputs, small.structure)
    return parameters, labels.after


def run_marginal_steps(small, key, parameters, *inputs):
    """Step along arbitrary directions with the path summed out, then draw the path."""
    moved, (step_key, path_key) = list_moved_sites(small.problem, small.settings), split_key(key)

    def draw_directions(names, *shape):
        size = sum(getattr(parameters, name).size for name in names) // math.prod(shape)
        vectors = np.random.default_rng(0).normal(0, 0.4 / size**0.5, (*shape, 6, size))
        return Directions(vectors, np.ones((*shape, 1)) * np.arange(1.0, 7))

    directions = draw_directions(moved.joint), draw_directions(moved.separate, 2) if moved.separate else None
    drawn = take_steps(step_key, parameters, directions, *inputs, small.structure, small.names, moved)
    return drawn, draw_path(path_key, drawn, *inputs, small.structure)[0].after


def run_chains(small, update):
    def advance_chain(sites, key):
        sweep_key, data_key = jax.random.split(key)
        key = jax.random.bits(sweep_key, dtype=jnp.uint64)
        parameters, path = update(small, key, *small.build_inputs(sites))
        given = small.get_sites(parameters)
        return small.simulate_sites(data_key, given | {"path": small.get_path_site(path)}), None

    def run_chain(key):
        start_key, key = jax.random.split(key)
        start = small.simulate_sites(start_key)
        return start, jax.lax.scan(advance_chain, start, jax.random.split(key, SWEEPS))[0]

    keys = jax.random.split(jax.random.key(1, impl="philox4x32"), CHAINS)
    return jax.device_get(compile_quickly(lambda keys: jax.lax.map(run_chain, keys))(keys))


def compute_statistics(sites):
    """Every value of every site, and some that tie the sites together."""
    path, chains = sites["path"], np.arange(CHAINS)[:, None]
    joint = {
        "jumps": (np.diff(path) != 0).sum(axis=1),
        "row of a step": sites.get("log_transition", sites.get("jump_rate"))[
            chains, path[:, :-1], path[:, 1:]
        ],
        **{f"{name} in use": sites[name][chains, path] for name in ("level", "precision") if name in sites},
    }
    if "log_stick" in sites:
        joint["stick over gamma"] = sites["log_stick"][..., 1] * sites["gamma"][:, None]
    return {name: np.nan_to_num(values).reshape(CHAINS, -1) for name, values in (sites | joint).items()}


def compute_z_scores(small, update=run_sweep, held_names=()):
    """For each statistic, the change in its mean rank and in its spread of ranks."""
    start, end = map(compute_statistics, run_chains(small, update))
    scores = {}
    for name in start.keys() - set(held_names):
        ranks = rankdata(np.vstack([start[name], end[name]]), axis=0).reshape(2, CHAINS, -1) / (2 * CHAINS)
        change = np.hstack([np.diff(values, axis=0)[0] for values in (ranks, (ranks - 0.5) ** 2)])
        assert change.any(), f"{name} never changed"
        change = change[:, change.any(axis=0)]
        scores[name] = np.abs(change.mean(axis=0)) / change.std(axis=0) * np.sqrt(CHAINS)
    return scores, compute_z_limit(sum(map(len, scores.values())))


CASES = {
    "published HMM": (smt.HMM.published(3, **PLAIN), 1),
    "published iHMM": (smt.IHMM.published(3, **PLAIN), 1),
    "published single-trace ICON": (smt.ICON.published(3, nodes=4, **PLAIN), 1),
    "published double-trace ICON": (smt.ICON.published(3, nodes=(2, 4), basis="linear", **PLAIN), 2),
    "sharp jumps": (smt.ICON(3, nodes=4, blur=True, own_levels=True, noise_order=2, **NOISE_TERMS), 2),
    "filtered jumps": (
        smt.IHMM(
            2, noise_order=3, sharp_jumps=False, tails=True, varying_brightness=True, **OFFSETS, **PLAIN
        ),
        2,
    ),
    "photon counts": (
        smt.IHMM(
            3, poisson=True, blur=True, outliers=True, own_levels=True, varying_brightness=True, **PLAIN
        ),
        2,
    ),
    "stated priors": (smt.HMM(2, own_levels=True, priors=STATED_PRIORS), 1),
    "scheme": (smt.HMM(3, forbidden=[(0, 2), (2, 1)], level_index=(0, 0, 1), **PLAIN), 1),
}
CASES |= {  # a term that no case above turns on gets its own
    term.name: (smt.HMM(2, **{term.name: True}, **PLAIN), 2)
    for term in TERMS
    if not any(getattr(model, term.name) for model, _ in CASES.values())
}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "channels"), CASES.values(), ids=CASES)
def test_sweep_leaves_the_joint_distribution_unchanged(model, channels):
    scores, limit = compute_z_scores(SmallModel(model, channels=channels))
    assert {name: score.max() for name, score in scores.items() if score.max() > limit} == {}


def test_the_padded_program_that_fit_compiles_does_too():
    scores, limit = compute_z_scores(SmallModel(smt.IHMM(2, level_index=(0, 0), **PLAIN), is_padded=True))
    assert {name: score.max() for name, score in scores.items() if score.max() > limit} == {}


@pytest.mark.parametrize(
    "case",
    [
        "scheme",
        *(
            pytest.param(case, marks=pytest.mark.slow)
            for case in ("filtered jumps", "photon counts", "stated priors")
        ),
    ],
)
def test_steps_with_the_path_summed_out_do_too(case, monkeypatch):
    small = SmallModel(CASES[case][0], channels=CASES[case][1])
    if case != "filtered jumps":
        monkeypatch.setattr(slow_directions, "MAX_JOINT_VALUES", 7)
    moved = list_moved_sites(small.problem, small.settings)
    assert bool(moved.separate) == bool(small.settings.own_levels)
    held_names = {*small.names, "stick over gamma"} - {*moved.joint, *moved.separate}
    scores, limit = compute_z_scores(small, run_marginal_steps, held_names)
    assert {name: score.max() for name, score in scores.items() if score.max() > limit} == {}


@pytest.mark.slow
def test_an_error_in_the_stick_update_is_caught(monkeypatch):
    def draw_without_last_remainder(key, gamma, stick_tables):
        return draw_log_dirichlet(key, stick_tables.at[-1, 1].set(0) + jnp.array([1.0, gamma]))

    monkeypatch.setattr(transitions, "draw_sticks", draw_without_last_remainder)
    scores, limit = compute_z_scores(SmallModel(smt.IHMM.published(3, **PLAIN)))
    assert scores["log_stick"].max() > limit
