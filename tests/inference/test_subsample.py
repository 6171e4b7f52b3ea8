import numpy as np

import smtrace as smt
from smtrace.inference.search.candidate import build_candidate
from smtrace.inference.search.greedy_search import build_initial_model
from smtrace.inference.search.multistart import build_problems
from smtrace.inference.search.subsample import MIN_FRAMES, build_subsample, extend_candidate
from smtrace.models.unmasked_data import select_unmasked
from studies.experiments import simulate_experiment


def build_problem(traces):
    return build_problems(select_unmasked(smt.as_traces(traces)), smt.ICON())[0]


def test_a_subsample_spans_every_trace_and_has_a_missing_frame_after_each_gap():
    problem = build_problem(simulate_experiment(0, lengths=(90_000, 30_000, 300)).traces)
    small, frames = build_subsample(problem)
    assert MIN_FRAMES <= small.frames < 1.2 * MIN_FRAMES
    assert np.isin([0, 89_999, 90_000, 119_999, *range(120_000, 120_300)], frames).all()
    np.testing.assert_array_equal(small.trace, problem.trace[frames])
    is_after_gap = np.diff(frames, prepend=-1) > 1
    np.testing.assert_array_equal(
        small.signal, np.where(is_after_gap[:, None], np.nan, problem.signal[frames])
    )


def test_small_data_short_traces_and_hum_get_no_subsample():
    (signal,) = simulate_experiment(0, lengths=(100_000,)).traces
    hum = 0.3 * np.sin(np.arange(len(signal)) / 3.18)[:, None]
    for traces in ([signal[:30_000]], np.split(signal, 200), [signal + hum]):
        assert build_subsample(build_problem(traces)) is None


def test_an_extended_candidate_keeps_its_levels_and_drift():
    problem = build_problem(simulate_experiment(0, lengths=(80_000, 50_000)).traces)
    subsample, curve = build_subsample(problem), 3 * np.sin(np.arange(problem.frames) / 9000)[:, None]
    states = np.array([[-4.0], [4.0]]), np.ones(1), np.full(2, 6000.0), 30
    small = build_candidate(subsample.problem, build_initial_model(problem), *states)
    extended = extend_candidate(small.replace_drift(curve[subsample.frames]), subsample, problem)
    np.testing.assert_allclose(
        extended.trace_levels[problem.trace, 0] + extended.drift, curve + np.array([-4, 4]), atol=0.15
    )
