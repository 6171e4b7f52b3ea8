import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import smtrace as smt
from smtrace.analysis.checks import summarize_misfits
from tests.simulated.fits import fit_drifting_trace, fit_fret_traces
from tests.simulated.ground_truth import build_flat_truth, build_hopping_truth, build_truth
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path

FRAMES = 6000
TIME = np.arange(FRAMES)
TWO = build_transition(25, 25)


def find_misfits(idata):
    return summarize_misfits(smt.predictive_checks(idata), failed=True)


def build_noisy_truth(noise, **settings):
    path = simulate_markov_path(TWO, len(noise))
    return build_truth(10 * path + noise - noise.mean(), path, [0, 10], noise.std(), TWO, **settings)


def build_path_truth(path):
    lifetimes = np.bincount(path) / np.bincount(path[1:][np.diff(path) != 0])
    return build_truth(
        path + 0.1 * draw_white_noise(len(path)), path, [0, 1], 0.1, build_transition(*lifetimes)
    )


def filter_noise(correlation, frames=FRAMES, seed=1):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], draw_white_noise(frames, seed))


def simulate_two_lifetimes(frames=FRAMES):
    return simulate_markov_path(np.array([[0.6, 0, 0.4], [0, 0.98, 0.02], [0.05, 0.05, 0.9]]), frames) // 2


MISFITS = {
    "skewed noise": ("histogram", lambda: build_noisy_truth(np.random.default_rng(0).gamma(2, size=FRAMES))),
    "flat or split": (
        "histogram",
        lambda: build_noisy_truth(draw_white_noise(FRAMES) + 2 * np.sign(draw_white_noise(FRAMES, 2))),
    ),
    "spikes": (
        "histogram",
        lambda: build_noisy_truth(draw_white_noise(FRAMES) + 30 * (TIME % 211 == 0) * (-1) ** TIME),
    ),
    "hum or a vibration, seen at 2.5 Hz": (
        "autocorrelation",
        lambda: build_noisy_truth(draw_white_noise(FRAMES) + np.sin(2 * np.pi * 2.5 * DT * TIME)),
    ),
    "leftover drift": (
        "autocorrelation",
        lambda: build_noisy_truth(draw_white_noise(FRAMES) + np.sin(TIME / 500)),
    ),
    "filtering": ("autocorrelation", lambda: build_noisy_truth(filter_noise(0.5))),
    "rise time": (
        "autocorrelation",
        lambda: build_noisy_truth(
            np.convolve(draw_white_noise(FRAMES), np.ones(4), "same"), correlation=0.75
        ),
    ),
    "two lifetimes": ("dwells", lambda: build_path_truth(simulate_two_lifetimes())),
    "several steps": (
        "dwells",
        lambda: build_path_truth(
            np.repeat(TIME % 2, np.random.default_rng(0).poisson(4, FRAMES) * 4 + 4)[:FRAMES]
        ),
    ),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_misfit_fails_its_own_check_and_names_its_cause(cause):
    check, make = MISFITS[cause]
    finding, *_ = find_misfits(idata := make())
    assert finding.check == check
    assert cause in str(finding)
    failing = {check, "tails"} if cause == "spikes" else {check}  # these spikes reach the other level
    assert set(smt.predictive_checks(idata).query("failed")["check"]) == failing


def test_fitted_results_pass_every_kind_of_check_the_same_way_each_time():
    for idata in (fit_drifting_trace(), fit_fret_traces()):
        table = smt.predictive_checks(idata)
        assert set(table["check"]) == {"histogram", "autocorrelation", "tails", "dwells"}
        assert not table["failed"].any()
        pd.testing.assert_frame_equal(table, smt.predictive_checks(idata))


def test_flickers_too_few_to_bend_the_survival_are_found():
    path = simulate_markov_path(TWO, 30_000)
    path[::230] ^= 1
    assert smt.predictive_checks(build_path_truth(path)).query("failed")["where"].tolist() == [
        "one frame long"
    ]


def test_skewed_noise_fails_only_where_it_could_change_the_answer():
    path, noise = (
        simulate_markov_path(TWO, 4000),
        (np.random.default_rng(0).gamma(1.5, size=4000) - 1.5) / np.sqrt(1.5),
    )
    for sd, expected in [(0.25, "rates"), (0.05, "")]:
        idata = build_truth(path + sd * noise, path, [0, 1], sd, TWO)
        idata["posterior"].attrs["min_level_gain"] = 1e4
        table = smt.predictive_checks(idata).query("check == 'histogram'")
        assert (table["message"] != "").all()
        assert set(table["affects"]) == {expected}


def test_p_values_of_a_right_model_are_not_small_too_often():
    tables = []
    for seed in range(60):
        path, correlation = simulate_markov_path(TWO, 1500, seed), (0, 0.6, 0.95)[seed % 3]
        signal = path + 0.2 * filter_noise(correlation, 1500, seed + 1000)
        tables.append(
            smt.predictive_checks(build_truth(signal, path, [0, 1], 0.2, TWO, correlation=correlation))
        )
    p_values = pd.concat(tables).groupby("check")["p_value"]
    assert p_values.min().min() > 1e-5
    assert p_values.agg(lambda values: (values < 0.1).mean()).between(0.02, 0.25).all()


def test_a_tiny_misfit_is_certain_in_long_data_but_does_not_fail():
    noise = np.random.default_rng(0).gamma(40, size=400_000) / np.sqrt(40) + 0.4 * filter_noise(0.5, 400_000)
    table = smt.predictive_checks(build_noisy_truth(noise)).query("check != 'dwells'")
    assert (table.groupby("check")["p_value"].min()[["histogram", "autocorrelation"]] < 1e-10).all()
    assert not table["failed"].any()


def test_hum_is_found_even_when_states_soak_it_up():
    hum = np.sin(2 * np.pi * TIME / 7.3)
    path = (hum > 0).astype(int)
    idata = build_truth(
        hum + draw_white_noise(FRAMES), path, [-0.64, 0.64], 1.05, build_transition(3.65, 3.65)
    )
    table = smt.predictive_checks(idata).query("check == 'autocorrelation'")
    assert table["failed"].tolist() == [False, True]
    assert table["size"].iloc[1] == pytest.approx(0.5 / 1.05**2, rel=0.3)
    assert f"{1 / (7.3 * DT):.3g} Hz" in table["message"].iloc[1]


@pytest.mark.parametrize("ticks", [15, 30, 60, 150])
def test_blurred_frames_count_only_without_the_term(ticks):
    fine = simulate_markov_path(build_transition(ticks, ticks), 10 * FRAMES).reshape(FRAMES, 10)
    path, signal = fine[:, 5], fine.mean(axis=1) + 0.02 * draw_white_noise(FRAMES)
    transition = np.linalg.matrix_power(build_transition(ticks, ticks), 10)
    assert not list(find_misfits(build_truth(signal, path, [0, 1], 0.02, transition, blur=True)))
    assert list(find_misfits(build_truth(signal, path, [0, 1], np.std(signal - path), transition)))


def test_counts_are_held_to_the_poisson_spread():
    path, rng = simulate_markov_path(TWO, FRAMES), np.random.default_rng(0)
    rate = np.array([0.5, 30])
    assert not list(find_misfits(build_truth(rng.poisson(rate[path]), path, rate, 1.0, TWO, poisson=True)))
    wide = rng.poisson(rate[path] * rng.gamma(20, 1 / 20, FRAMES))
    assert "poisson=False" in str(next(find_misfits(build_truth(wide, path, rate, 1.0, TWO, poisson=True))))


@pytest.mark.parametrize("noise", [0.3, 1.2])
def test_rounding_is_no_misfit(noise):
    assert not list(find_misfits(build_noisy_truth(np.round(noise * draw_white_noise(FRAMES)))))


def test_two_states_in_a_level_explain_its_two_lifetimes():
    table = smt.predictive_checks(build_hopping_truth(2, 60, 10, frames=30_000, level_index=[0, 0, 1]))
    assert table.query("check == 'dwells'")["failed"].tolist() == [False] * 3


def test_data_too_few_for_a_check_get_none():
    assert smt.predictive_checks(build_flat_truth(10)).empty
    assert set(smt.predictive_checks(build_flat_truth())["check"]) == {"histogram", "autocorrelation"}
