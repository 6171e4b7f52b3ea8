"""Inputs that break other tools give the right answer, or a message that names the cause."""

import numpy as np
import pytest

import smtrace as smt
from smtrace.io.results import get_groups
from studies.experiments import simulate_experiment

DATA = simulate_experiment(21, level=(0, 1), noise=0.15, lengths=(1200,))
CLEAN = DATA.traces[0][:, 0]


def parametrize_models(states):
    return pytest.mark.parametrize(
        "model", [smt.HMM(states), smt.IHMM(), smt.ICON()], ids=["HMM", "IHMM", "ICON"]
    )


every_model = parametrize_models(2)


def change_signal(where, value):
    signal = CLEAN.copy()
    signal[where] = value
    return signal


def assert_no_silent_nan(idata):
    is_unmasked = idata["constant_data"]["mask"].to_numpy() == 0
    for name, group in get_groups(idata).items():
        if name != "observed_data":
            unmasked = group.isel(frame=is_unmasked, missing_dims="ignore")
            assert all(np.isfinite(values).all() for values in unmasked.values()), name


def list_problems(idata):
    return {problem.check for problem in smt.diagnose(idata).problems}


@every_model
@pytest.mark.parametrize(
    ("signal", "origin", "unit"),
    [
        pytest.param(CLEAN.astype(np.float32), 0, 1, id="float32"),
        pytest.param(np.round(CLEAN * 1000).astype(np.int16), 0, 1000, id="integers"),
        pytest.param(np.round(CLEAN * 5 + 100).astype(int), 100, 5, id="coarse integers"),
        pytest.param(CLEAN * 1e-12, 0, 1e-12, id="tiny units"),
        pytest.param(CLEAN + 1e9, 1e9, 1, id="huge offset"),
        pytest.param(change_signal(500, 150), 0, 1, id="spike"),
        pytest.param(change_signal(500, np.nan), 0, 1, id="one NaN"),
        pytest.param(change_signal(np.s_[400:800], np.nan), 0, 1, id="long gap"),
        pytest.param(change_signal(np.s_[400:500], 2.5), 0, 1, id="saturated"),
    ],
)
def test_two_states_are_found(quick_fit, model, signal, origin, unit):
    idata = quick_fit(signal, model, draws=60)
    np.testing.assert_allclose((smt.states(idata)["level"] - origin) / unit, [0, 1], atol=0.04)
    outside = np.r_[:399, 801:1200]
    assert np.mean(smt.idealize(idata)["state"].to_numpy()[outside] == DATA.state[outside]) > 0.99
    assert_no_silent_nan(idata)


@pytest.mark.parametrize(
    ("signal", "cause"),
    [(change_signal(500, 150), "spikes"), (change_signal(np.s_[400:500], 2.5), "ties"), (CLEAN, None)],
)
def test_a_published_model_names_what_it_cannot_treat(quick_fit, signal, cause):
    assert list_problems(quick_fit(signal, smt.IHMM.published(6))) & {"spikes", "ties"} == {cause} - {None}


@every_model
@pytest.mark.parametrize("counts", [False, True])
def test_zeros_with_rare_bursts(quick_fit, model, counts):
    rng, burst = np.random.default_rng(0), np.arange(1500) % 300 > 290
    signal = burst * (rng.poisson(12, 1500) if counts else rng.normal(12, 2, 1500))
    idata = quick_fit(signal, model, draws=60)
    np.testing.assert_array_equal(smt.idealize(idata)["state"], burst)
    np.testing.assert_allclose(smt.states(idata)["level"], [0, 12], atol=1.6)


@every_model
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.full(500, 3.0), "constant"),
        ([CLEAN, np.full(50, np.nan)], "trace '1'.*NaN"),
        (np.column_stack([CLEAN, CLEAN * np.nan]), "channel '1'.*NaN"),
        (np.vstack([CLEAN, CLEAN]), "transpose"),
        (change_signal(7, np.inf), "infinite"),
        (np.array([]), "empty"),
        (np.array([1.0]), "at least 2"),
    ],
)
def test_unfittable_data_are_refused(model, data, cause):
    with pytest.raises(ValueError, match=cause):
        smt.fit(data, model, progress=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chains": 0}, "chains"),
        ({"draws": 2.5}, "draws"),
        ({"draws": 100, "max_draws": 50}, "max_draws"),
        ({"seed": -1}, "seed"),
        ({"stride": 0}, "stride"),
        ({"dt": 0}, "dt"),
        ({"model": "ICON"}, "model"),
        ({"model": smt.HMM(2, poisson=True)}, "counts"),
        ({"model": smt.ICON(nodes=(4, 5))}, "channels"),
        ({"model": smt.ICON(timescale=0.5)}, "limit"),
        ({"model": smt.ICON(priors=smt.Priors(noise=(1, 2)))}, "channels"),
    ],
)
def test_impossible_settings_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        smt.fit(CLEAN, progress=False, **options)


def test_a_fit_too_large_for_memory_is_refused_with_an_estimate():
    traces = list(np.random.default_rng(0).normal(size=(5000, 20)))
    with pytest.raises(ValueError, match=r"about \d+ GB"):
        smt.fit(traces, smt.ICON(64, nodes=256), progress=False)


@every_model
@pytest.mark.slow
def test_traces_of_very_different_length(quick_fit, model):
    data = simulate_experiment(22, level=(0, 1), noise=0.15, lengths=(1, 50, 5000))
    idata = quick_fit(data.traces, model, draws=60)
    assert np.mean(smt.idealize(idata)["state"] == data.state) > 0.99
    assert_no_silent_nan(idata)


@pytest.mark.parametrize("frames", [2, 7])
def test_fewer_frames_than_nodes(quick_fit, frames):
    idata = quick_fit(CLEAN[:frames], smt.ICON(nodes=10), draws=60)
    assert "frames" in list_problems(idata)
    assert_no_silent_nan(idata)


def test_five_states_asked_of_one(quick_fit):
    idata = quick_fit(simulate_experiment(23, level=(0,)).traces, smt.HMM(5))
    assert "spare_states" in list_problems(idata)
    assert smt.counts(idata)["states"].idxmax() == 1
    assert_no_silent_nan(idata)


def test_a_full_truncation_warns():
    with pytest.warns(smt.UntrustedFitWarning, match="truncation"):
        smt.fit(
            simulate_experiment(24, level=range(5), noise=0.15).traces,
            smt.IHMM(3),
            chains=2,
            draws=40,
            seed=0,
            progress=False,
        )


@pytest.mark.slow
def test_the_default_truncation_grows(quick_fit):
    idata = quick_fit(simulate_experiment(25, level=range(9), noise=0.15, lengths=(3000,)).traces, draws=60)
    assert len(smt.states(idata)) == 9
    assert smt.model_of(idata).max_states == 9


@parametrize_models(3)
def test_a_trace_that_skips_a_state(quick_fit, model):
    both, upper = (
        simulate_experiment(26, level=(0, 1, 2), noise=0.15, lengths=(1500,)),
        simulate_experiment(27, level=(1, 2), noise=0.15, lengths=(800,)),
    )
    found = smt.idealize(quick_fit(both.traces + upper.traces, model, draws=60))["state"]
    assert np.mean(found == np.concatenate([both.state, upper.state + 1])) > 0.99


@every_model
def test_static_traces_are_two_states_and_no_equilibrium(quick_fit, model):
    noise = np.random.default_rng(28).normal(0, 0.1, (2, 600))
    idata = quick_fit([noise[0], noise[1] + 1], model)
    np.testing.assert_allclose(smt.states(idata)["level"], [0, 1], atol=0.02)
    assert (smt.rates(idata)["lower"] < 0.1 / 600).all()
    assert "not an equilibrium" in str(smt.diagnose(idata))


@parametrize_models(1)
def test_one_state_has_no_rates(quick_fit, model):
    idata = quick_fit(simulate_experiment(29, level=(0,)).traces, model)
    assert smt.diagnose(idata).ok
    assert smt.rates(idata).empty
    assert smt.levels(idata)["lifetime"].tolist() == [np.inf]
