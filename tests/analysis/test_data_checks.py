import numpy as np
import pytest

import smtrace as smt
from smtrace.analysis.data_checks import find_data_notes, find_data_problems
from smtrace.masks import find_masks
from smtrace.masks.declared import DeclaredCorrections
from tests.masks.simulated import build_fret_traces, build_result, simulate_exchange

FRET_LEVELS = np.array([(0.3, 0.7), (0.7, 0.3)])


def build_fret_result(paths, levels, **declared):
    """Return a result with the default masks of simulated traces."""
    rng, levels = np.random.default_rng(0), np.asarray(levels, float)
    traces = build_fret_traces([rng.normal(levels[path], 0.04) for path in paths])
    traces = DeclaredCorrections(**declared).assign_to(traces)
    return build_result(traces.assign(mask=find_masks(traces)), np.concatenate(paths))


def simulate_paths(count, frame_count=500):
    return [simulate_exchange(frame_count, seed=seed)[1] for seed in range(count)]


def list_checks(findings):
    return [finding.check for finding in findings]


def test_ordinary_exchange_lacks_only_corrections():
    idata = build_fret_result(simulate_paths(10), FRET_LEVELS)
    assert list(find_data_problems(idata)) == []
    [note] = find_data_notes(idata)
    assert "do not give the background or leakage or gamma" in note.message


def test_an_efficiency_outside_its_range_gets_a_note():
    idata = build_fret_result(
        simulate_paths(3), FRET_LEVELS, background=(0.35, 0), leakage=(0, 0), gamma=(1, 0)
    )
    assert list_checks(find_data_notes(idata)) == ["efficiency_range"]


@pytest.mark.parametrize("efficiency", [0.09, 0.15], ids=["masked", "fitted"])
@pytest.mark.parametrize(("declared", "expected"), [({}, ["acceptor_bleaching"]), ({"leakage": (0, 0)}, [])])
def test_a_low_absorbing_level_is_undecided_without_the_leakage(efficiency, declared, expected):
    paths = [(np.arange(500) > step).astype(int) for step in range(100, 400, 30)]
    idata = build_fret_result(paths, [(0.3, 0.7), (1 - efficiency, efficiency)], **declared)
    assert list_checks(find_data_problems(idata)) == expected


@pytest.mark.parametrize("final_level", [(0.84, 0.16), (2.0, 1.0)], ids=["leakage", "background"])
def test_a_single_trace_that_ends_on_an_unmasked_dark_level_is_undecided(final_level):
    path = np.append(simulate_paths(1)[0], np.full(300, 2))
    idata = build_fret_result([path], [*(FRET_LEVELS + sum(final_level) // 3), final_level])
    assert list_checks(find_data_problems(idata)) == ["acceptor_bleaching"]


def test_an_unbound_donor_gets_a_note():
    idata = build_fret_result(simulate_paths(8), [(0, 0), (0.4, 0.6)])
    assert list_checks(find_data_problems(idata)) == []
    assert "dark_level" in list_checks(find_data_notes(idata))


def test_rare_unbinding_that_was_masked_as_blinks_is_undecided():
    path = (np.arange(2000) % 400 < 370).astype(int)
    idata = build_fret_result([np.roll(path, 100)] * 3, [(0, 0), (0.4, 0.6)])
    assert list_checks(find_data_problems(idata)) == ["blinks"]


@pytest.mark.parametrize("is_independent", [True, False])
def test_separate_traces_in_the_columns_of_one_array_are_a_problem(is_independent):
    first, second = simulate_paths(2, 3000)
    path = 2 * first + second
    levels = np.array(
        [(0, 0), (0, 1), (1, 0), (1, 1)] if is_independent else [(0, 3), (1, 2), (2, 1), (3, 0)]
    )
    idata = build_result(np.random.default_rng(0).normal(levels[path], 0.15), path)
    assert list_checks(find_data_problems(idata)) == ["independent_channels"] * is_independent


def test_sequential_binding_of_two_labels_is_not_independent():
    rng = np.random.default_rng(0)
    path = np.repeat(np.where(np.arange(200) % 2, 1, 2 * rng.integers(2, size=200)), rng.geometric(0.05, 200))
    idata = build_result(rng.normal(np.array([(0, 0), (1, 0), (1, 1)])[path], 0.15), path)
    assert list_checks(find_data_problems(idata)) == []


def test_data_clipped_at_zero_are_a_problem():
    signal, path = simulate_exchange(2000, levels=[(0.0,), (1.0,)], noise=0.2)
    assert list_checks(find_data_problems(build_result(np.maximum(signal, 0), path))) == ["clipping"]


def test_levels_of_few_molecules_are_named():
    paths = [path + 2 * (index == 3) for index, path in enumerate(simulate_paths(10))]
    [finding] = find_data_problems(build_fret_result(paths, [*FRET_LEVELS, (0.1, 0.9), (0.5, 0.5)]))
    assert finding.check == "confined_levels"
    assert "level 2 only in '3'" in finding.message


def test_a_level_that_one_molecule_visits_is_a_problem_only_beside_rate_laws(monkeypatch):
    paths = simulate_paths(10)
    paths[3] = np.where(np.arange(len(paths[3])) // 20 % 2, 2, paths[3])
    idata = build_fret_result(paths, [*FRET_LEVELS, (0.5, 0.5)])
    assert "confined_levels" in list_checks(find_data_notes(idata))
    assert list_checks(find_data_problems(idata)) == []
    monkeypatch.setattr("smtrace.analysis.data_checks.get_rate_laws", lambda _: {(0, 1): smt.laws.Constant()})
    assert list_checks(find_data_problems(idata)) == ["confined_levels"]


def test_rejected_molecules_are_counted():
    paths = [*simulate_paths(5), *[np.full(500, 2)] * 3]
    idata = build_fret_result(paths, [*FRET_LEVELS, (0.92, 0.08)])
    assert list_checks(find_data_problems(idata)) == []
    assert "3 of 8 molecules were rejected" in next(find_data_notes(idata)).message
