"""Forward filtering and backward sampling against enumeration and a plain loop."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chi2, norm

import smtrace as smt
from smtrace.inference.keys import fold_in
from smtrace.inference.problem import Problem
from smtrace.inference.statistics import sum_by_trace
from smtrace.inference.sweep import draw_path
from smtrace.models.unmasked_data import select_unmasked
from studies.experiments import simulate_experiment
from tests.inference.small_models import NOISE_TERMS, PLAIN, SmallModel, compile_quickly

DRAWS = 20_000


@pytest.mark.parametrize(
    ("model", "lengths"),
    [
        pytest.param(smt.ICON.published(2, nodes=3, **PLAIN), (7, 3), id="published"),
        pytest.param(
            smt.HMM(2, noise_order=2, own_levels=True, **NOISE_TERMS),
            (1, 7),
            id="sharp jumps",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            smt.HMM(2, noise_order=3, sharp_jumps=False, blur=True, **NOISE_TERMS),
            (4, 4),
            id="filtered",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_likelihood_and_paths_match_enumeration(model, lengths, x64):
    small = SmallModel(model, lengths, channels=2)  # ten steps, so the second trace crosses from lane to lane
    paths = np.array(list(product(range(2), repeat=small.timeline.size)), np.int32)
    rows = np.log([[0.8, 0.2], [0.35, 0.65], [0.3, 0.7]])

    def run_filter(key):
        sites = small.simulate_sites(
            key, {"log_transition": rows, "level": np.array([[2.5, 3.0], [3.3, 3.6]])}
        )
        inputs = small.build_inputs(sites)

        def draw_steps(count):
            path, log_density = draw_path(fold_in(np.uint64(3), count), *inputs, small.structure)
            return small.get_path_site(path.after), sum_by_trace(log_density, inputs[1], 2).sum()

        def build_frames_given(path):
            trace = small.trace_model(sites | {"path": path})
            return sum(trace[name]["fn"].log_prob(trace[name]["value"]) for name in ("path", "signal"))

        return jax.lax.map(build_frames_given, paths), jax.lax.map(draw_steps, jnp.arange(DRAWS))

    joint, (drawn, likelihood) = jax.device_get(
        compile_quickly(run_filter)(jax.random.key(4, impl="philox4x32"))
    )
    np.testing.assert_allclose(likelihood, logsumexp(joint), rtol=1e-10)

    expected = DRAWS * np.exp(joint - logsumexp(joint))
    observed = np.bincount(drawn @ 2 ** np.arange(paths.shape[1])[::-1], minlength=len(paths))
    cell = np.where(expected > 10, np.arange(len(paths)) + 1, 0)
    expected, observed = (np.bincount(cell, counts)[np.unique(cell)] for counts in (expected, observed))
    assert len(expected) > 20
    assert chi2.sf(((observed - expected) ** 2 / expected).sum(), len(expected) - 1) > 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_lanes_give_the_sequential_likelihood_even_when_the_filter_never_forgets(seed):
    rng = np.random.default_rng(seed)
    leave, gap = 10.0 ** rng.uniform(-5, -0.5), 10.0 ** rng.uniform(-2, 0.5)
    traces = [np.where(rng.random(size) < 0.2, np.nan, rng.normal(size=size)) for size in (1500, 37, 900)]
    problem = Problem(select_unmasked(smt.as_traces(traces)), smt.HMM.published(2))
    rows, model = np.array([[1 - leave, leave], [2 * leave, 1 - 2 * leave], [0.9, 0.1]]), problem.model
    start = problem.build_neutral_parameters(model)._replace(
        log_transition=np.log(rows), level=np.array([[0], [gap]])
    )
    actual = problem.run_sweeps(seed, 1, start, model).draws.log_likelihood[0, :3]

    expected = np.zeros(3)
    for number, trace in enumerate(problem.data.split_traces(problem.signal)):
        predicted = rows[-1]
        for evidence in np.nan_to_num(norm.pdf(trace.astype(float), [0, gap]), nan=1):
            expected[number] += np.log(predicted @ evidence)
            predicted = predicted * evidence / (predicted @ evidence) @ rows[:-1]
    np.testing.assert_allclose(actual, expected, atol=5e-3)  # single precision


@pytest.mark.slow
def test_the_code_for_accelerators_sums_the_same(monkeypatch):
    """Levels far apart leave one possible path, so only the layout and the way of adding differ."""
    data = simulate_experiment(0, level=(0, 1), noise=0.04, lengths=(900, 300))
    unmasked, model = select_unmasked(smt.as_traces(data.traces)), smt.HMM.published(2, drift=True, nodes=3)

    def run_sweep():
        problem = Problem(unmasked, model)
        level = (np.array([[0], [1]]) - problem.units.origin) / problem.units.unit
        return problem.run_sweeps(0, 1, problem.build_neutral_parameters(model)._replace(level=level), model)

    on_cpu = run_sweep()
    monkeypatch.setattr("smtrace.runtime.is_on_cpu", lambda: False)
    on_other = run_sweep()
    assert on_other.labels.after.shape != on_cpu.labels.after.shape
    for actual, reference in zip(*(jax.tree.leaves(run[:2]) for run in (on_cpu, on_other)), strict=True):
        np.testing.assert_allclose(actual, reference, rtol=1e-4, atol=1e-4)
