"""One joint fit of a simulated titration, with two frame times, unequal molecules and static ones."""

from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from matplotlib.figure import Figure

import smtrace as smt
from smtrace.analysis.access import get_traces
from smtrace.experiments import build_experiment_tables
from smtrace.fitting import fit_unwarned
from smtrace.models.settings import ADDED_TERMS
from smtrace.plot.experiments import list_experiment_figures
from smtrace.results.kinetics import restore_kinetics
from tests.experiments.simulated import FretSample

pytestmark = pytest.mark.slow

CONDITIONS = {"low": (0.6, 0.1), "middle": (2.0, 0.1), "high": (6.0, 0.05)}  # concentration and frame time
KON, KOFF, SPREAD, STATIC_COUNT = 0.2, 0.4, 0.4, 2
LAWS = {(1, 0): smt.laws.Proportional("concentration"), (0, 1): smt.laws.Constant()}
MODEL = smt.HMM(2, **dict.fromkeys(ADDED_TERMS, False) | {"blur": True, "own_levels": True})


def fit_titration(laws):
    rng, sample, parts = np.random.default_rng(0), FretSample(spread=SPREAD, lifetimes=(3000, 2000)), {}
    for name, (concentration, dt) in CONDITIONS.items():
        molecules = sample.simulate_molecules(
            rng, (KON * concentration * dt, KOFF * dt), ["good"] * 11 + ["donor only"]
        )
        molecules |= {
            f"static {index}": replace(sample, lifetimes=(1e9, 1e9)).simulate_molecule(rng, (1e-9, 1e-9))
            for index in range(STATIC_COUNT)
        }
        parts[name] = smt.as_traces(molecules, dt=dt)
    traces = smt.combine_conditions(parts, concentration=[value for value, _ in CONDITIONS.values()])
    return fit_unwarned(traces, replace(MODEL, rate_laws=laws), chains=2, draws=300, seed=0, progress=False)


@pytest.fixture(scope="module")
def idata():
    return fit_titration(LAWS)


def assert_covered(table, expected, max_ratio):
    """Allow 1.6 times the 95% interval, which is three standard deviations, and bound its width."""
    lower, upper = np.log(table[["lower", "upper"]].to_numpy().T)
    assert (np.abs(np.log(expected) - (lower + upper) / 2) < 0.8 * (upper - lower)).all()
    assert (upper - lower < np.log(max_ratio)).all()


def test_coefficients_and_contrasts_cover_the_truth(idata):
    assert_covered(smt.get_coefficients(idata), [KOFF, KON], 1.6)
    assert_covered(smt.compute_derived_constants(idata), KOFF / KON, 1.9)
    assert_covered(smt.get_rate_spreads(idata), SPREAD, 3.5)
    np.testing.assert_allclose(smt.compare_conditions(idata, "high", "low")["ratio"], [1, 10])


def test_the_verdict_is_good_and_names_the_static_molecules(idata):
    verdict = smt.diagnose(idata)
    assert verdict.ok, verdict
    [note] = [note for note in verdict.notes if note.check == "populations"]
    assert "are static" in note.message
    molecules = smt.get_molecule_rates(idata)
    assert (molecules["population"][molecules["trace"].str.contains("static")] == 1).all()


def test_tables_have_rows_for_each_condition(idata):
    for table in (smt.rates(idata), smt.levels(idata), smt.compute_equilibrium(idata)):
        assert table["condition"].tolist() == np.repeat(list(CONDITIONS), 2).tolist()
    np.testing.assert_allclose(smt.levels(idata)["corrected_efficiency"], [0.7, 0.3] * 3, atol=0.02)
    high = smt.select_condition(idata, "high")
    assert smt.rates(high)["rate"].tolist() == smt.rates(idata)["rate"].tolist()[-2:]
    assert smt.dwells(high)["duration"].min() == pytest.approx(0.05)


def test_a_saved_and_thinned_result_gives_every_table_and_figure(idata, tmp_path):
    smt.save(idata, tmp_path / "joint.nc")
    loaded = smt.load(tmp_path / "joint.nc").sel(draw=slice(100, None))
    assert smt.model_of(loaded).rate_laws == smt.HMM(2, rate_laws=LAWS).rate_laws
    assert "rate[high, 0, 1]" in az.summary(loaded).index
    assert {"contrasts", "rate_law_checks", "populations", "molecules"} <= set(
        build_experiment_tables(loaded)
    )
    figures = list_experiment_figures(loaded)
    assert list(figures) == ["rate_laws_1", "contrasts", "molecule_rates"]
    assert all(draw(loaded, ax=Figure().subplots()).lines for _, draw in figures.values())


def test_the_export_has_the_tables_of_the_experiment(idata, tmp_path):
    smt.export(idata, tmp_path)
    assert "Kd" in (tmp_path / "derived_constants.csv").read_text(encoding="utf-8")
    assert smt.diagnose(smt.select_condition(idata, "high")).levels_ok


def test_the_stored_sampler_state_gives_the_same_rates(idata):
    plan, values = restore_kinetics(idata["sampler_state"].dataset, get_traces(idata), smt.model_of(idata))
    rates = np.exp(plan.design.offset + plan.design.matrix @ values[0]["coefficients"])[:, :3]
    table = smt.rates(idata)
    np.testing.assert_allclose(rates.T.ravel(), table["rate"], rtol=0.4)


def test_a_wrong_law_fails_the_rates_only():
    verdict = smt.diagnose(fit_titration(dict.fromkeys(LAWS, smt.laws.Constant())))
    [problem] = [problem for problem in verdict.problems if problem.check == "rate_law"]
    assert "from state 1 to 0" in problem.message
    assert verdict.levels_ok
