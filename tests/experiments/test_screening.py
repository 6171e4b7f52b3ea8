import numpy as np
import pytest

from smtrace import as_traces, find_masks
from smtrace.experiments import screen_molecules
from tests.experiments.simulated import MIXED_KINDS, FretSample

REASONS = {
    "good": "",
    "donor only": "donor only",
    "aggregate": "multiple dyes",
    "noisy": "too noisy",
    "short": "too few frames",
}


@pytest.fixture(scope="module")
def traces():
    return as_traces(FretSample().simulate_molecules(np.random.default_rng(0), (0.03, 0.03), MIXED_KINDS))


def test_each_bad_molecule_gets_its_reason(traces):
    table = screen_molecules(traces)
    assert table["reason"].tolist() == [REASONS[kind] for kind in MIXED_KINDS]
    assert table["included"].tolist() == [kind == "good" for kind in MIXED_KINDS]
    assert table.query("reason == 'multiple dyes'")["brightness"].min() > 1.6


def test_every_decision_can_be_overruled(traces):
    mask = find_masks(traces, include=range(19, 25), exclude="good 0")
    table = screen_molecules(traces.assign(mask=mask))
    assert table["reason"].tolist() == ["excluded", *[""] * 24]


def test_unknown_and_contradictory_names_are_refused(traces):
    with pytest.raises(ValueError, match="no trace 'x'"):
        find_masks(traces, include=["x"])
    with pytest.raises(ValueError, match="both include and exclude"):
        find_masks(traces, include=[0], exclude=["good 0"])


@pytest.mark.parametrize("gamma", [0.5, 1, 2])
def test_kinetics_alone_reject_no_molecule(gamma):
    rng, sample = np.random.default_rng(1), FretSample(gamma=gamma)
    rates = [(0.03, 0.03)] * 15 + [(1e-9, 1), (1, 1e-9), (1, 1), (0.002, 0.002), (0.3, 0.01)]
    assert screen_molecules([sample.simulate_molecule(rng, pair) for pair in rates])["included"].all()


def test_no_frame_with_a_bleached_acceptor_remains():
    """A handful of such frames among 100 molecules would become a state."""
    rng, sample = np.random.default_rng(0), FretSample()
    traces = as_traces(sample.simulate_molecules(rng, (0.03, 0.04), MIXED_KINDS * 4))
    is_kept = find_masks(traces).to_numpy() == 0
    assert traces["signal"][is_kept, 1].min() > 170  # 120 when bleached and 490 in the lower state, sd 50


def test_other_data_have_no_dye_statistics():
    table = screen_molecules([np.random.default_rng(0).normal(size=50)] * 2)
    assert table.to_numpy().tolist() == [["0", True, "", 50], ["1", True, "", 50]]
