"""Default fits of simulated experiments with known answers."""

import numpy as np
import pytest
from scipy.signal import bessel, lfilter

import smtrace as smt
from studies.experiments import build_even_rates, build_wave_drift, simulate_experiment

slow = pytest.mark.slow


def compute_accuracy(idata, data):
    return np.mean(smt.idealize(idata)["state"].to_numpy() == data.state)


def get_used_terms(idata):
    return set(smt.terms(idata).query("used").index)


def assert_near(table, name, truth, lower=None, upper=None):
    """Allow twice the half-width of the 95% interval: four standard errors."""
    width = table[upper or f"{name}_upper"] - table[lower or f"{name}_lower"]
    assert (np.abs(table[name] - truth) < width).all(), table
    assert (width < max(4 * np.abs(truth).max(), 0.1)).all(), table  # a vague fit must not pass


def assert_rates(idata, truth):
    rates = smt.rates(idata)
    assert_near(rates, "rate", np.asarray(truth)[rates["source"], rates["target"]], "lower", "upper")


def test_drift_of_five_level_spacings_is_found(fitted, drifting):
    states, ideal = smt.states(fitted), smt.idealize(fitted)
    assert smt.diagnose(fitted).ok
    assert get_used_terms(fitted) == {"drift"}
    assert_near(states, "level", [0, 1, 2.1])
    assert_near(states, "noise", 0.25)
    assert_rates(fitted, build_even_rates(3, 30) / 0.1)
    assert compute_accuracy(fitted, drifting) > 0.98
    assert (np.abs(ideal["drift"] - drifting.drift) < 5 * ideal["drift_sd"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_drift_does_not_slip_among_evenly_spaced_levels(quick_fit, seed):
    data = simulate_experiment(seed, level=(0, 1, 2, 3), drift=build_wave_drift(8))
    assert compute_accuracy(quick_fit(data.traces), data) > 0.97


def test_without_drift_icon_keeps_long_dwells_and_uses_no_term(quick_fit):
    data = simulate_experiment(3, level=(0, 1), rates=build_even_rates(2, 400), lengths=(2500,))
    idata = quick_fit(data.traces)
    assert get_used_terms(idata) == set()
    assert compute_accuracy(idata, data) > 0.995


def test_a_rare_but_distinct_state_counts(quick_fit):
    data = simulate_experiment(4, level=(0, 1))
    data.traces[0][700:706] += 3 - data.state[700:706, None]
    states = smt.states(quick_fit(data.traces))
    assert len(states) == 3
    assert states["occupancy"][2] == pytest.approx(6 / 2000)


def simulate_two_lifetimes():
    rates = np.array([[0, 0.002, 0.012], [0.002, 0, 0.35], [0.015, 0.12, 0]])
    return simulate_experiment(5, level=(0, 0, 1), noise=0.15, rates=rates, lengths=(3000,))


def test_two_lifetimes_in_one_level_are_two_states(quick_fit):
    idata = quick_fit(simulate_two_lifetimes().traces, max_draws=2000)
    assert list(smt.states(idata)["level_index"]) == [0, 0, 1]
    assert list(smt.levels(idata)["n_states"]) == [2, 1]
    assert smt.counts(idata).idxmax()[["levels", "states"]].tolist() == [2, 3]


def test_a_brief_rare_state_is_not_lengthened(quick_fit):
    rates = np.array([[0, 1 / 150, 1 / 800], [1 / 125, 0, 0], [1 / 5, 0, 0]])
    ratios = []
    for seed in range(4):
        data = simulate_experiment(seed, level=(0, 1, 2), noise=0.15, rates=rates, lengths=(3000,), start=2)
        is_brief = data.state == 2
        observed = is_brief.sum() / np.count_nonzero(np.diff(is_brief * 1) < 0)
        ratios.append(smt.levels(quick_fit(data.traces))["lifetime"].iloc[-1] / observed)
    assert 0.6 < np.exp(np.log(ratios).mean()) < 1.25


@pytest.mark.parametrize("seed", range(2))
def test_states_that_differ_only_in_noise_are_kept(quick_fit, seed):
    data = simulate_experiment(
        seed, level=(0, 0), noise=(1, 3), rates=build_even_rates(2, 100), lengths=(3000,)
    )
    np.testing.assert_allclose(np.sort(smt.states(quick_fit(data.traces))["noise"]), [1, 3], rtol=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_staircase_is_not_taken_for_drift(quick_fit, seed):
    rng = np.random.default_rng(seed)
    steps = np.repeat(np.arange(4.0, -1, -1), rng.integers(60, 300, 5))
    idata = quick_fit(steps + rng.normal(0, 0.4, len(steps)))
    np.testing.assert_allclose(smt.levels(idata)["level"], range(5), atol=0.2)
    rates = smt.rates(idata)
    assert (rates["lower"] > 0).all()  # so log ratios are finite
    assert (rates["upper"] > 0.2 / 300).all()  # a jump that was never seen has an upper bound


@pytest.mark.parametrize("size", [0.5, 2.3])
def test_a_baseline_jump_makes_no_levels(quick_fit, size):
    data = simulate_experiment(1, level=(0, 1), noise=0.15, lengths=(3000,))
    idata = quick_fit(data.traces[0][:, 0] + size * (np.arange(3000) >= 1700))
    assert get_used_terms(idata) == {"baseline_jumps"}
    assert compute_accuracy(idata, data) > 0.99
    assert smt.diagnose(idata).ok


def test_a_baseline_jump_of_one_level_spacing_is_called_ambiguous(quick_fit):
    data = simulate_experiment(1, level=(0, 1), noise=0.15, lengths=(3000,))
    verdict = smt.diagnose(quick_fit(data.traces[0][:, 0] + (np.arange(3000) >= 1700)))
    assert "baseline_jumps" in [problem.check for problem in verdict.problems]


def test_one_seed_gives_replicates_independent_draws(quick_fit):
    rates = [
        quick_fit(simulate_experiment(n, level=(0, 1)).traces)["posterior"]["rate"][..., 0, 1] for n in (1, 2)
    ]
    assert abs(np.corrcoef(*(np.ravel(draws) for draws in rates))[0, 1]) < 4 / np.sqrt(rates[0].size)


def test_five_frames_among_missing_ones_fail_the_verdict(quick_fit):
    signal = np.full(300, np.nan)
    signal[::60] = np.random.default_rng(0).normal(size=5)
    assert "frames" in [problem.check for problem in smt.diagnose(quick_fit(signal)).problems]


def test_a_truncation_of_one_state_saves_and_opens(quick_fit, tmp_path):
    smt.save(quick_fit(simulate_experiment(1, level=(0,)).traces, smt.IHMM(1), draws=20), tmp_path / "one.nc")
    assert_near(smt.states(smt.load(tmp_path / "one.nc")), "level", [0])


@pytest.mark.parametrize(("cutoff", "noise"), [(0.2, 0.2), (0.08, 0.6)])
@slow
def test_an_oversampled_filter_makes_no_levels_of_noise_or_of_jumps(quick_fit, cutoff, noise, tmp_path):
    data = simulate_experiment(2, level=(0, 1), noise=noise, rates=build_even_rates(2, 150), lengths=(4001,))
    idata = quick_fit(lfilter(*bessel(4, cutoff, norm="mag"), data.traces[0][:, 0]), dt=1e-3)
    assert_near(smt.states(idata), "level", [0, 1])
    assert_rates(idata, build_even_rates(2, 150) / 1e-3)
    assert "stride" in {note.check for note in smt.diagnose(idata).notes}
    np.testing.assert_allclose(smt.idealize(idata)["time"], 1e-3 * np.arange(4001), atol=1e-9)
    assert compute_accuracy(idata, data) > 0.92
    assert len(smt.export(idata, tmp_path)) > 5


@slow
def test_a_short_filter_makes_no_levels_in_very_quiet_data(quick_fit):
    data = simulate_experiment(2, level=(0, 1), noise=0.05, rates=build_even_rates(2, 60), lengths=(3050,))
    idata = quick_fit(np.convolve(data.traces[0][:, 0], [0.25, 0.5, 0.25])[50:-2])
    np.testing.assert_allclose(smt.levels(idata)["level"], [0, 1], atol=0.02)


def test_averaged_frames_give_true_rates_and_no_false_state(quick_fit):
    rates = np.array([[0, 0.02, 0.12], [0.05, 0, 0.05], [0.1, 0.04, 0]])
    idata = quick_fit(simulate_experiment(6, noise=0.1, rates=rates, lengths=(3000,), blur=True).traces)
    assert get_used_terms(idata) == {"blur"}
    assert_rates(idata, rates)


@slow
def test_correlated_noise_is_not_taken_for_states(quick_fit):
    idata = quick_fit(simulate_experiment(7, noise=0.2, correlation=0.6, lengths=(3000,)).traces)
    assert get_used_terms(idata) == {"correlated"}
    assert_near(smt.states(idata), "noise", 0.2)
    assert float(idata["posterior"]["correlation"].mean()) == pytest.approx(0.6, abs=4 * np.sqrt(0.64 / 3000))


def simulate_shared_noise(correlation, noise):
    data = simulate_experiment(12, level=((7, 3), (3, 7)), noise=0, lengths=(3000,))
    shared = np.random.default_rng(0).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 3000)
    return data.traces[0] + noise * shared


@slow
@pytest.mark.parametrize(("correlation", "noise"), [(0.3, 0.7), (0.9, 0.7), (-0.6, 1.6)])
def test_noise_that_the_channels_share_is_not_taken_for_states(quick_fit, correlation, noise):
    idata = quick_fit(simulate_shared_noise(correlation, noise), draws=500, max_draws=4000)
    assert get_used_terms(idata) == {"shared_noise"}
    assert_near(smt.states(idata), "level_0", [3, 7])
    assert_rates(idata, build_even_rates(2, 30))
    assert smt.diagnose(idata).ok


def simulate_long_tails():
    state = simulate_experiment(0, level=(0, 1), lengths=(3000,)).state
    return 4 * state + np.random.default_rng(0).standard_t(3, len(state)) / np.sqrt(3)


def simulate_hum():
    data = simulate_experiment(0, level=(0, 1), noise=0.15, lengths=(3000,))
    return data.traces[0][:, 0] + 0.4 * np.sin(2 * np.pi * np.arange(3000) / 83.3)


def simulate_varying_brightness():
    data = simulate_experiment(0, level=((300, 700), (700, 300)), noise=0, lengths=(3000,))
    rng = np.random.default_rng(0)
    gain = np.exp(lfilter([0.3 * np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=(3000, 1)), axis=0))
    traces = smt.as_traces(gain * data.traces[0] + rng.normal(0, 60, (3000, 2)))
    return traces.assign_coords(channel=["donor", "acceptor"])


INSTRUMENTS = {
    "tails": simulate_long_tails,
    "hum": simulate_hum,
    "varying_brightness": simulate_varying_brightness,
}


@slow
@pytest.mark.parametrize("term", INSTRUMENTS)
def test_an_instruments_noise_gets_its_term_and_makes_no_states(quick_fit, term, tmp_path):
    smt.save(quick_fit(INSTRUMENTS[term](), draws=500), tmp_path / "fit.nc")
    idata = smt.load(tmp_path / "fit.nc")
    assert get_used_terms(idata) - {"outliers"} == {term}
    assert_rates(idata, build_even_rates(2, 30))
    assert smt.diagnose(idata).ok
    assert smt.replicate(idata, seed=0)["signal"].std() == pytest.approx(
        float(idata["observed_data"]["signal"].std()), rel=0.25
    )


@slow
@pytest.mark.parametrize("term", ["hum", "varying_brightness"])
def test_a_needed_term_that_is_forced_off_is_named(quick_fit, term):
    verdict = smt.diagnose(quick_fit(INSTRUMENTS[term](), smt.ICON(**{term: False}), draws=50))
    assert any(problem.advice.startswith(f"Set {term}=True") for problem in verdict.problems)


@slow
def test_few_photons_are_fitted_as_counts(quick_fit):
    idata = quick_fit(
        simulate_experiment(8, level=(0.5, 3), rates=build_even_rates(2, 80), counts=True).traces
    )
    assert "poisson" in get_used_terms(idata)
    assert_near(smt.states(idata), "level", [0.5, 3])


def test_traces_keep_their_own_levels(quick_fit):
    data, shifts = (
        simulate_experiment(9, level=(0, 1), noise=0.12, lengths=(700,) * 4),
        np.array([0, 0.35, -0.3, 0.1]),
    )
    idata = quick_fit([trace + shift for trace, shift in zip(data.traces, shifts, strict=True)])
    assert "own_levels" in get_used_terms(idata)
    assert compute_accuracy(idata, data) > 0.995
    ideal = smt.idealize(idata)
    np.testing.assert_allclose(ideal["level"][:, 0], ideal["state"] + shifts.repeat(700), atol=0.05)
    np.testing.assert_allclose(idata["trajectory"]["own_level"][:, 0, 0], shifts, atol=0.04)


@slow
def test_traces_that_never_switch_are_not_shifted_onto_another_level(quick_fit):
    rates, rng = np.array([[0, 1 / 900], [1 / 150, 0]]), np.random.default_rng(0)
    data = simulate_experiment(3, level=(0, 1), noise=0.25, rates=rates, lengths=(100,) * 28)
    idata = quick_fit([trace + rng.normal(0, 0.08) for trace in data.traces], smt.HMM(2, own_levels=True))
    assert compute_accuracy(idata, data) > 0.99


@slow
def test_a_scheme_keeps_its_forbidden_jumps_and_shared_level(quick_fit):
    rates = np.array([[0, 0.02, 0], [0.06, 0, 0.25], [0, 0.15, 0]])
    data = simulate_experiment(10, level=(0, 0, 1), noise=0.15, rates=rates, lengths=(3000,))
    idata = quick_fit(data.traces, smt.HMM(3, level_index=(0, 0, 1), forbidden=[(0, 2), (2, 0)]), draws=600)
    found = smt.rates(idata).set_index(["source", "target"])
    assert found.loc[[(0, 2), (2, 0)], "upper"].max() == 0
    possible = found.drop([(0, 2), (2, 0)])
    assert_near(possible, "rate", rates[rates > 0], "lower", "upper")
    assert smt.states(idata)["level"][0] == smt.states(idata)["level"][1]
