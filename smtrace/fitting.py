"""`fit`: from data to InferenceData."""

import inspect
import os
import warnings
from concurrent.futures import Executor
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from smtrace.analysis.diagnose import diagnose
from smtrace.analysis.mixing import find_mixing_problems, is_mixing_attainable
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.inference.checkpoint import Checkpoint
from smtrace.inference.limits import check_memory
from smtrace.inference.sampler import Sampler
from smtrace.inference.search.multistart import build_problems, find_plan
from smtrace.inference.search.pruning import get_support_test
from smtrace.inference.workers import Progress, open_workers
from smtrace.io.results import InferenceData, to_inference_data
from smtrace.kinetics.planning import Experiment, KineticsPlan, describe_experiment
from smtrace.kinetics.stage import Pilot, plan_stage
from smtrace.models.settings import ICON, Model, check_count
from smtrace.models.unmasked_data import select_unmasked
from smtrace.preparation import prepare_traces
from smtrace.results.assemble import assemble_groups
from smtrace.results.kinetics import add_kinetics
from smtrace.results.posterior import Aligned

MIN_PILOT_SWEEPS = 10  # with pooled rates, before the kinetics are chosen
# Defaults by size: up to this many frames, (draws, most draws). Large data mix in fewer sweeps.
DEFAULT_DRAWS = {
    20_000: (200, 25_600),
    50_000: (200, 12_800),
    500_000: (100, 6400),
    1_000_000: (100, 3200),
    float("inf"): (100, 400),
}


def fit(
    data: Any,
    model: Model = ICON(),  # noqa: B008 (frozen)
    *,
    dt: float | None = None,
    chains: int = 4,
    warmup: int = 25,
    draws: int | None = None,
    max_draws: int | None = None,
    seed: int | None = None,
    progress: bool | Progress = True,
    masks: bool = True,
    stride: int | None = None,
    memory_mb: float = 50,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> InferenceData:
    """Find the states, levels, rates and drift of one or more traces.

    Warns with `UntrustedFitWarning` if `diagnose` does not pass the result. Ctrl-C returns the draws
    made so far, marked as incomplete.

    Parameters
    ----------
    data
        What `read` returns; an array `(frame,)` or `(frame, channel)`; a list or dict of these; or a
        pandas or xarray object. All traces share states; see `combine_conditions` for rates
        that differ. NaN marks a missing frame.
    model
        `ICON()`, `IHMM()` or `HMM(n_states)`, or their `published` forms.
    dt
        Seconds per frame. Without it or a time column, time is in frames.
    chains
        Chains, which run side by side.
    warmup
        Sweeps that each chain discards after the search for the main mode.
    draws, max_draws
        Draws kept per chain. While the chains have not mixed, `draws` doubles up to `max_draws`. By
        default 200 and 25,600, falling to 100 and 400 on the largest data. The default limit is not
        pursued if it would be far too low. Giving `draws` alone fixes it.
    seed
        The same seed and data give the same draws. By default one is picked, and recorded in the result.
    progress
        Show a bar; or a function of (stage, done, total), which may raise KeyboardInterrupt to stop.
    masks
        Mask bleached, blinking and saturated frames. A `mask` variable in `data` replaces those masks.
    stride
        Fit one frame in this many. By default 1, unless a steep filter makes neighbouring frames repeat
        each other. `idealize` still returns every frame.
    memory_mb
        Megabytes for the individual samples of path, emission and drift. At least one is kept.
    executor
        A `concurrent.futures` executor for searches and chains. By default, a thread per core.
    checkpoint
        A directory in which to save progress. The same call later resumes from it.
    """
    options = {"chains": chains, "warmup": warmup, "draws": draws, "max_draws": max_draws, "seed": seed}
    options |= {"dt": dt, "progress": progress, "masks": masks, "stride": stride, "memory_mb": memory_mb}  # type: ignore[dict-item]
    idata = _run_fit(data, model, executor=executor, checkpoint=checkpoint, **options)  # type: ignore[arg-type]
    if not (verdict := diagnose(idata)).ok:
        warnings.warn(str(verdict), UntrustedFitWarning, stacklevel=2)
    return idata


def fit_unwarned(data: Any, *arguments: Any, **options: Any) -> InferenceData:
    """Run `fit` without `diagnose`, for callers that report the verdict themselves."""
    bound = inspect.signature(fit).bind(data, *arguments, **options)
    bound.apply_defaults()
    return _run_fit(**bound.arguments)


def _run_fit(
    data: Any,
    model: Model,
    *,
    dt: float | None,
    seed: int | None,
    progress: bool | Progress,
    masks: bool,
    stride: int | None,
    memory_mb: float,
    executor: Executor | None,
    checkpoint: str | os.PathLike[str] | None,
    **counts: Any,
) -> InferenceData:
    """Search, freeze the model, and sample. `counts` are `chains`, `warmup`, `draws` and `max_draws`."""
    _check_settings(model, seed, memory_mb, **counts)
    chains, warmup, draws, max_draws = (counts[name] for name in ("chains", "warmup", "draws", "max_draws"))
    traces, stride, lengths = prepare_traces(
        data, dt=dt, masks=masks, stride=stride, automatic=not model.paper
    )
    experiment, unmasked = describe_experiment(traces, model), select_unmasked(traces)
    check_memory(unmasked, model, chains)
    default, limit = next(pair for frames, pair in DEFAULT_DRAWS.items() if len(unmasked.signal) <= frames)
    draws, max_draws = draws or min(default, max_draws or default), max_draws or draws or limit
    settings = {"model": model.to_json(), "conditions": experiment.compute_digest(), **counts}
    saved = Checkpoint(checkpoint, unmasked, settings, seed if seed is None else int(seed))
    problems, sampler, kinetics, is_complete = build_problems(unmasked, model), None, None, False
    try:
        with saved, open_workers(executor, progress) as workers:
            plan = saved.run_search(lambda: find_plan(problems, model, chains, saved.root_seed, workers))
            problem = next(problem for problem in problems if problem.model.poisson == plan.model.poisson)
            sampler = Sampler(problem, plan, workers, saved, support_test=get_support_test(problem))
            remaining_warmup = warmup
            if experiment.is_required or experiment.may_vary:
                sampler, kinetics = _select_kinetics(sampler, traces, experiment, warmup)
                problems, remaining_warmup = [*problems, sampler.problem], warmup if kinetics else 0
            aligned = _sample_until_mixed(
                sampler,
                kinetics,
                traces,
                remaining_warmup,
                draws,
                max_draws,
                may_stop_early=counts["max_draws"] is None,
            )
            is_complete = True
    except KeyboardInterrupt:
        if sampler is None or not sampler.kept:
            raise
        aligned = Aligned(sampler.problem, sampler.plan.model, sampler.get_chains(), traces)
    finally:
        for problem in problems:
            problem.end_sweeps()
    run = {"seed": saved.seed, "warmup": warmup, "complete": int(is_complete), "stride": stride}
    groups = assemble_groups(aligned, model, sampler.plan, lengths, memory_mb, **run)
    return to_inference_data(add_kinetics(groups, kinetics, aligned) if kinetics else groups)


def _check_settings(model: Model, seed: int | None, memory_mb: float, **counts: int | None) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be a model such as ICON(), IHMM() or HMM(3), not {model!r}")
    limits = {
        "chains": (1, 64),
        "warmup": (0, 10**6),
        "draws": (1, 10**6),
        "max_draws": (counts["draws"] or 1, 10**6),
        "seed": (0, 2**63 - 1),
    }
    for name, value in {**counts, "seed": seed}.items():
        if value is not None or name in ("chains", "warmup"):
            check_count(name, value, *limits[name])
    if not (isinstance(memory_mb, Real) and memory_mb >= 0):
        raise ValueError(f"memory_mb must be a number from 0 up, not {memory_mb!r}")


def _select_kinetics(
    sampler: Sampler, traces: xr.Dataset, experiment: Experiment, warmup: int
) -> tuple[Sampler, KineticsPlan | None]:
    """Warm up with pooled rates. Return that sampler, or a new one if rates differ between traces."""
    sampler.sample(max(warmup, MIN_PILOT_SWEEPS), 1)
    batches = sampler.kept.pop()
    aligned = Aligned(sampler.problem, sampler.plan.model, [[batch] for batch in batches], traces)
    is_missing, states = np.isnan(sampler.problem.signal).all(axis=1), np.arange(len(aligned.level_index))
    weights = (aligned.state[aligned.ends, None] == states[:, None]) * aligned.weight[aligned.ends, None]
    paths = np.array([np.where(is_missing, -1, aligned.get_states(index)) for index in range(len(batches))])
    pilot = Pilot([batch.resume for batch in batches], weights.argmax(axis=-1), paths, aligned.level_index)
    problem, plan, kinetics = plan_stage(sampler.problem, sampler.plan, pilot, experiment)
    if kinetics is None:
        sampler.plan = plan
        return sampler, None
    options = {"kinetics": [kinetics.values] * len(batches), "first_round": sampler.round_index}
    return Sampler(problem, plan, sampler.workers, sampler.checkpoint, **options), kinetics  # type: ignore[arg-type]


def _sample_until_mixed(
    sampler: Sampler,
    kinetics: KineticsPlan | None,
    traces: xr.Dataset,
    warmup: int,
    draws: int,
    max_draws: int,
    *,
    may_stop_early: bool,
) -> Aligned:
    """Double the draws until the levels and the rates between them have mixed."""
    while True:
        sampler.sample(warmup, draws)
        aligned = Aligned(sampler.problem, sampler.plan.model, sampler.get_chains(), traces)
        groups = {"posterior": aligned.posterior.assign_attrs(dt=sampler.problem.data.dt)}
        groups = add_kinetics(groups, kinetics, aligned) if kinetics else groups
        if draws >= max_draws or not any(find_mixing_problems(groups)):
            return aligned
        if may_stop_early and not is_mixing_attainable(groups, max_draws / draws):
            return aligned
        sampler.adapt_chains()
        warmup, draws = 0, min(2 * draws, max_draws)
