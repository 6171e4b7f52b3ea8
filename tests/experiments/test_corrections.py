import numpy as np
import pytest

from smtrace import as_traces, find_masks
from smtrace.analysis.corrections import CorrectionEstimator
from smtrace.experiments import estimate_corrections, set_corrections
from tests.experiments.simulated import MIXED_KINDS, FretSample


def simulate_traces(sample, seed=0):
    molecules = sample.simulate_molecules(np.random.default_rng(seed), (0.03, 0.03), MIXED_KINDS)
    traces = as_traces([table[["donor", "acceptor"]] for table in molecules.values()])
    if sample.direct_excitation is not None:
        traces["direct_excitation"] = (
            "frame",
            np.concatenate([table.iloc[:, 2] for table in molecules.values()]),
        )
    return traces


def correct_levels(traces, donor, acceptor):
    level = np.broadcast_to([donor, acceptor], (400, 1, 2))
    return CorrectionEstimator(traces.assign(mask=find_masks(traces))).compute_columns(level)


@pytest.mark.parametrize("direct_excitation", [None, 0.06])
def test_intervals_cover_the_simulated_factors(direct_excitation):
    sample, expected = FretSample(direct_excitation=direct_excitation), [60, 40, 0.08, 1.3, direct_excitation]
    expected = np.array([value for value in expected if value is not None])
    tables = [estimate_corrections(simulate_traces(sample, seed)).dropna() for seed in range(12)]
    lower, upper = (np.array([table[name] for table in tables]) for name in ("lower", "upper"))
    assert ((lower < expected) & (expected < upper)).sum(axis=0).min() >= 10
    assert (np.median(upper - lower, axis=0) < [6, 6, 0.015, 0.15, 0.02][: len(expected)]).all()


def test_alternating_lasers_give_the_efficiency_and_the_stoichiometry():
    traces = simulate_traces(FretSample(direct_excitation=0.06))
    columns = correct_levels(traces, 60 + 700, 40 + 1.3 * 300 + 0.08 * 700 + 0.06 * 900)
    assert columns["corrected_efficiency"].mean() == pytest.approx(0.3, abs=0.01)
    assert columns["stoichiometry"].mean() == pytest.approx(1300 / 2200, abs=0.02)


def test_a_block_of_direct_excitation_is_not_alternation():
    traces = simulate_traces(FretSample())
    expected = estimate_corrections(traces)
    traces["direct_excitation"] = "frame", np.where(traces["time"] < 10, 900, np.nan)
    assert estimate_corrections(traces).equals(expected)


def test_no_factor_is_invented_without_bleaching():
    sample = FretSample(lifetimes=(1e9, 1e9))
    traces = as_traces(sample.simulate_molecules(np.random.default_rng(0), (0.03, 0.03), ["good"] * 6))
    table = estimate_corrections(traces)
    assert table["estimate"].isna().all()
    assert table["source"].str.startswith("not determined").all()
    assert np.isnan(correct_levels(traces, 760, 486)["corrected_efficiency"]).all()

    declared = set_corrections(traces, background=(60, 40), leakage=0.08, gamma=(1.3, 0.1))
    efficiency = correct_levels(declared, 760, 486)["corrected_efficiency"]
    assert np.median(efficiency) == pytest.approx(0.3, abs=0.001)
    assert efficiency.std() == pytest.approx(0.3 * 0.7 * 0.1 / 1.3, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0},
        {"leakage": 8},
        {"leakage": (0.1, -1)},
        {"gamma": "1"},
        {"background": 5},
        {"direct_excitation": 0.1},
    ],
)
def test_invalid_factors_are_refused(options):
    traces = as_traces(np.ones((9, 2))).assign_coords(channel=["donor", "acceptor"])
    with pytest.raises(ValueError, match=next(iter(options))):
        set_corrections(traces, **options)
