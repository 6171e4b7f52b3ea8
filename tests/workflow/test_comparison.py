"""Held-out comparison of models, and sensitivity to priors."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

import smtrace as smt
from smtrace.analysis.access import get_traces
from smtrace.fitting import fit_unwarned
from studies.experiments import build_wave_drift, simulate_experiment
from tests.simulated.fits import fit_drifting_trace, run_quick_fit
from tests.simulated.paths import build_transition, draw_white_noise, simulate_markov_path


def test_held_out_blocks_prefer_icon_on_a_drifting_trace():
    traces, models = (
        simulate_experiment(11, drift=build_wave_drift(5)).traces,
        {"HMM": smt.HMM(3), "ICON": smt.ICON()},
    )
    table = smt.compare(traces, models, folds=2, draws=50, seed=0, progress=False)
    assert list(table.index) == ["ICON", "HMM"]
    assert table["elpd_diff"]["HMM"] == pytest.approx(table["elpd"]["HMM"] - table["elpd"]["ICON"])
    assert table["elpd_diff"]["HMM"] < -4 * table["dse"]["HMM"]
    noise_entropy = 0.5 * np.log(2 * np.pi * np.e * 0.25**2)
    assert -noise_entropy - 0.3 < table["elpd"]["ICON"] / 2000 < -noise_entropy
    az.plot_compare(table, backend="none")


def test_default_variants_do_not_move_a_clear_answer():
    table = smt.sensitivity(fit_drifting_trace(), draws=50, progress=False)
    assert len(table) == 8
    assert (table[["levels", "states"]] == 3).all(axis=None)
    assert (table[["level_shift", "rate_shift"]] < 1).all(axis=None)
    np.testing.assert_array_equal(
        table.filter(regex=r"level_\d").iloc[0], smt.levels(fit_drifting_trace())["level"]
    )


def test_a_user_variant_shows_its_shift():
    table = smt.sensitivity(fit_drifting_trace(), {"slow": smt.Priors(kappa=2500)}, draws=50, progress=False)
    assert table["rate_shift"]["slow"] > 1
    assert table["rate_0_1"]["slow"] < table["rate_0_1"]["as fitted"]
    with pytest.raises(ValueError, match="variants must be"):
        smt.sensitivity(fit_drifting_trace(), {"wide": 3})


def test_a_variant_with_another_level_count_has_no_levels_or_rates(monkeypatch):
    two_levels = run_quick_fit(
        simulate_markov_path(build_transition(20, 20), 2000) + 0.2 * draw_white_noise(2000)
    )
    monkeypatch.setattr("smtrace.comparison.fit_unwarned", lambda *_, **__: two_levels)
    row = smt.sensitivity(fit_drifting_trace(), {"two": smt.HMM(2)}).loc["two"]
    assert row["levels"] == 2
    assert row.filter(regex="^(level|rate)_").isna().all()


def test_a_variant_is_refitted_with_the_original_stride(monkeypatch):
    idata, refits = (
        run_quick_fit(
            simulate_markov_path(build_transition(80, 80), 8001) + 0.2 * draw_white_noise(8001), stride=4
        ),
        [],
    )

    def record_fit(*arguments, **options):
        refits.append(fit_unwarned(*arguments, **options))
        return refits[-1]

    monkeypatch.setattr("smtrace.comparison.fit_unwarned", record_fit)
    smt.sensitivity(idata, {"same": smt.Priors()}, draws=100, progress=False)
    xr.testing.assert_equal(get_traces(refits[0]), get_traces(idata))
    xr.testing.assert_equal(refits[0]["posterior"].dataset, idata["posterior"].dataset)
