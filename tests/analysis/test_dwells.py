from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy.stats import CensoredData, ecdf, kurtosis

import smtrace as smt
from smtrace.analysis.densities import _draw_noise
from smtrace.analysis.dwells import compute_model_survival
from tests.simulated.fits import fit_drifting_trace, fit_fret_traces
from tests.simulated.ground_truth import build_flat_truth, build_hopping_truth, build_truth
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path


def build_small_result():
    first, second = [0, 0, 1, 2, 2, 0, -1, -1, 0, 0, 2], [2, 2, 0, 1]
    data = {"a": draw_white_noise(len(first)), "b": draw_white_noise(len(second))}
    return build_truth(data, first + second, [0, 1, 1], 1.0, build_transition(2, 2, 2), level_index=[0, 1, 1])


def test_dwells_end_at_jumps_masks_and_ends_of_traces():
    table = smt.dwells(build_small_result())
    assert table["trace"].tolist() == ["a"] * 5 + ["b"] * 3
    assert table["source"].tolist() == [0, 1, 0, 0, 1, 1, 0, 1]
    assert table["target"].tolist() == [1, 0, -1, 1, -1, 0, 1, -1]
    assert table["start"].tolist() == [0, 2, 5, 8, 10, 0, 2, 3]
    assert table["frames"].tolist() == [2, 3, 1, 2, 1, 2, 1, 1]
    assert table.index[table["left_censored"]].tolist() == [0, 3, 5]
    assert table.index[table["right_censored"]].tolist() == [2, 4, 7]
    assert table.index[~table["censored"]].tolist() == [1, 6]
    np.testing.assert_allclose(table[["start_time", "duration"]], table[["start", "frames"]] * DT)


def test_a_long_gap_censors_dwells_and_a_short_gap_is_bridged():
    transition = build_transition(35, 35)
    path = simulate_markov_path(transition, 3000)
    signal = path + 0.1 * draw_white_noise(3000)
    complete = smt.dwells(build_truth(signal, path, [0, 1], 0.1, transition))
    signal[::50] = signal[1::50] = np.nan
    assert smt.dwells(build_truth(signal, path, [0, 1], 0.1, transition)).equals(complete)
    signal[1000:2000] = np.nan
    for paths in ("samples", "idealized"):
        table = smt.dwells(build_truth(signal, path, [0, 1], 0.1, transition), paths=paths)
        assert not table["start"].between(1000, 2001).any()
        assert table.query("start + frames == 1000")["right_censored"].item()
        assert table.query("start == 2002")["left_censored"].item()


def test_tables_count_recorded_frames_under_stride():
    path = simulate_markov_path(build_transition(20, 20), 2001)
    recorded_mask = np.zeros(8001, np.int8)
    recorded_mask[1000:1200] = 1
    state = np.where(recorded_mask[::4], -1, path)
    idata = build_truth(
        np.split(path + 0.2 * draw_white_noise(2001), [1250]), state, [0, 1], 0.2, build_transition(20, 20)
    )
    idata["constant_data"].coords["recorded_mask"] = "recorded_frame", recorded_mask
    idata["posterior"].attrs["stride"] = 4
    idata["constant_data"]["recorded_frames"] = xr.DataArray([5000, 3001], dims="trace_name")
    table, ideal = smt.dwells(idata, paths="idealized"), smt.idealize(idata)
    np.testing.assert_array_equal(ideal["state"] < 0, recorded_mask)
    np.testing.assert_array_equal(ideal["state"][:5000:4], state[:1250])
    np.testing.assert_array_equal(table["source"].repeat(table["frames"]), ideal["state"][recorded_mask == 0])
    assert table.query("left_censored")["start"].tolist() == [0, 1200, 0]
    np.testing.assert_allclose(
        table[["start_time", "duration"]], table[["start", "frames"]] * DT / 4, atol=1e-9
    )
    assert smt.trace_table(idata, 1)["frame"].tolist() == list(range(0, 3001, 4))


def test_a_jump_within_a_level_ends_only_the_dwell_in_the_state():
    assert smt.dwells(build_small_result(), "states")["frames"].tolist()[:3] == [2, 1, 2]


def test_every_posterior_path_is_covered_once_outside_masks():
    table = smt.dwells(fit_fret_traces())
    frames = table.groupby("sample")["frames"].sum()
    assert len(frames) == fit_fret_traces()["trajectory_samples"].sizes["sample"] > 1
    assert (frames == (smt.idealize(fit_fret_traces())["mask"] == 0).sum().item()).all()
    assert frames[0] < 2400
    assert (table.groupby("sample")["right_censored"].sum() == 3).all()


def test_idealized_dwells_rebuild_the_idealized_path():
    table = smt.dwells(fit_drifting_trace(), "states", paths="idealized")
    np.testing.assert_array_equal(
        table["source"].repeat(table["frames"]), smt.idealize(fit_drifting_trace())["state"]
    )


def test_survival_is_the_kaplan_meier_estimate_and_undoes_the_bias_of_short_traces():
    transition = build_transition(20, 20)
    path = simulate_markov_path(transition, 40_000)
    idata = build_truth(
        np.split(path + 0.1 * draw_white_noise(len(path)), 1000), path, [0, 1], 0.1, transition
    )
    dwells = smt.dwells(idata).query("source == 0 and not left_censored")
    is_censored = dwells["right_censored"].to_numpy()
    curve = smt.survival(idata).query("source == 0 and at_risk > 50")
    reference = ecdf(CensoredData.right_censored(dwells["frames"].to_numpy() - is_censored, is_censored)).sf
    ages = np.round(curve["time"] / DT)
    np.testing.assert_allclose(curve["observed"], reference.evaluate(ages))
    np.testing.assert_allclose(curve["model"], 0.95**ages)
    assert np.abs(curve["observed"] - curve["model"]).max() < 0.06
    assert dwells["frames"][~is_censored].mean() < 12


def test_model_survival_of_a_level_mixes_its_states_by_how_they_are_entered():
    transition = np.array([[0.5, 0, 0.5], [0, 0.99, 0.01], [0.3, 0.1, 0.6]])
    ages = np.array([0, 1, 2, 7, 300])
    actual = compute_model_survival(
        transition[None], np.full((1, 3), 1 / 3), np.array([True, True, False]), ages
    )
    np.testing.assert_allclose(actual[0], 0.75 * 0.5**ages + 0.25 * 0.99**ages)


def test_one_state_has_one_censored_dwell_and_no_curves():
    assert smt.dwells(build_flat_truth())[["frames", "censored"]].to_numpy().tolist() == [[500, True]]
    assert smt.survival(build_flat_truth()).empty
    assert smt.transition_density(build_flat_truth())["jumps"].sum() == 0


def test_transition_density_keeps_the_direction_of_a_cycle_in_any_units():
    transition = 0.98 * np.eye(3) + 0.02 * np.roll(np.eye(3), 1, axis=1)
    path = simulate_markov_path(transition, 5000)
    idata = build_truth(
        1e9 + path + 0.05 * draw_white_noise(5000), path, 1e9 + np.arange(3), 0.05, transition
    )
    table = smt.transition_density(idata).query("jumps > 0")
    assert table["jumps"].sum() == np.count_nonzero(np.diff(path))
    assert set(map(tuple, (table[["before", "after"]] - 1e9).round().to_numpy())) == {(0, 1), (1, 2), (2, 0)}


@pytest.mark.parametrize("result", [fit_drifting_trace, fit_fret_traces])
def test_histogram_band_covers_a_right_model(result):
    table = smt.histogram(result())
    assert table["observed"].sum() > 0.99 * (smt.idealize(result())["state"] >= 0).sum()
    assert table["observed"].between(table["predicted_lower"], table["predicted_upper"]).mean() > 0.85
    np.testing.assert_allclose(table.filter(like="level_").sum(axis=1), table["predicted"])


def test_histogram_band_misses_a_wrong_model_and_bins_hold_whole_steps():
    table = smt.histogram(
        build_truth(np.round(40 * draw_white_noise(9000)), np.zeros(9000), [0], 20.0, np.ones((1, 1)))
    )
    assert table["observed"].between(table["predicted_lower"], table["predicted_upper"]).mean() < 0.3
    np.testing.assert_allclose(table["left"] % 1, 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda idata: smt.dwells(idata, "level"), "between must be"),
        (lambda idata: smt.dwells(idata, paths="best"), "paths must be"),
        (lambda idata: smt.histogram(idata, "efficiency"), "needs channels named"),
        (lambda idata: smt.histogram(idata, 3), "no channel 3"),
        (lambda idata: smt.transition_density(idata, bins=0), "bins must be"),
        (lambda idata: smt.trace_table(idata, "x"), "no trace 'x'"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(build_hopping_truth(10, 10))


def test_histogram_noise_has_the_fitted_autocorrelation_tails_and_shared_part():
    model = smt.IHMM(2, noise_order=2, tails=True, shared_noise=True)
    sites = {
        "tail_log_weight": np.log([[0.9, 0.08, 0.02]]),
        "tail_shift": np.zeros((1, 2, 2)),
        "noise_loading": np.full((1, 2), 0.7),
    }
    partial = np.array([[0.6, -0.3]] * 2)
    samples = SimpleNamespace(model=model, sites=sites, get_partial_correlations=lambda: partial)
    noise = _draw_noise(samples, 0, np.full((100_000, 2), 2.0), np.random.default_rng(0))
    np.testing.assert_allclose(noise.std(axis=0), 2, rtol=0.05)
    assert np.corrcoef(noise[1:, 0], noise[:-1, 0])[0, 1] == pytest.approx(0.6, abs=0.03)
    assert np.corrcoef(noise.T)[0, 1] > 0.2
    assert kurtosis(noise[:, 0]) > 0.5
