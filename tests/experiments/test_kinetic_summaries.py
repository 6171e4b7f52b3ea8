"""Equilibrium and ion-channel tables, on results that hold the truth."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import smtrace.experiments as experiments
from smtrace.plot.experiments import list_experiment_figures
from tests.simulated.ground_truth import build_truth
from tests.simulated.paths import DT, draw_white_noise, simulate_markov_path

BURSTING = [[0, 1 / 400, 0], [0, 0, 1 / 8], [1 / 60, 1 / 15, 0]]  # long closed, short closed, open


def build_known(rates, level_index=None, frame_count=20_000):
    transition = np.array(rates, float)
    transition += np.diag(1 - transition.sum(axis=1))
    path, level = simulate_markov_path(transition, frame_count), np.array(level_index or range(len(rates)))
    return build_truth(
        level[path] + 0.1 * draw_white_noise(frame_count),
        path,
        level,
        0.1,
        transition,
        level_index=level_index,
    )


@pytest.fixture(scope="module")
def bursting():
    return build_known(BURSTING, [0, 0, 1], 200_000)


def test_populations_and_free_energies_follow_from_the_rates():
    idata = build_known([[0, 0.02, 0], [0.01, 0, 0.03], [0, 0.01, 0]])
    table = experiments.compute_equilibrium(idata)
    np.testing.assert_allclose(table["population"], np.array([1, 2, 6]) / 9)
    np.testing.assert_allclose(table["free_energy"], -np.log([1, 2, 6]))
    assert experiments.compute_equilibrium(idata, reference=2)["free_energy"][0] == pytest.approx(np.log(6))


def test_a_reversible_cycle_has_an_equilibrium():
    table = experiments.compute_equilibrium(build_known(0.02 * (1 - np.eye(3))))
    np.testing.assert_allclose(table["population"], 1 / 3)


@pytest.mark.parametrize(
    ("rates", "reason"),
    [
        ([[0, 0.001], [1e-9, 0]], "no jump was observed from level 1 to level 0"),
        ([[0, 0.03, 0.01], [0.01, 0, 0.03], [0.03, 0.01, 0]], "net flux around a cycle"),
    ],
)
def test_a_chain_without_equilibrium_is_refused(rates, reason):
    with pytest.raises(ValueError, match=reason):
        experiments.compute_equilibrium(build_known(rates))


def test_dwell_components_match_the_analytic_solution(bursting):
    table = experiments.compute_dwell_components(bursting)
    np.testing.assert_allclose(table["time_constant"], DT * np.array([8, 400, 12]))
    slow_area = 0.2 * 400 / (400 - 8)  # a fifth of closures pass through both closed states
    np.testing.assert_allclose(table["area"], [1 - slow_area, slow_area, 1])


def test_the_log_binned_histogram_matches_its_model(bursting):
    table = experiments.compute_dwell_histogram(bursting).query("model > 5")
    assert len(table) > 25
    assert ((table["observed"] - table["model"]) ** 2 / table["model"]).mean() < 1.7


def test_open_probability_is_stationary(bursting):
    table = experiments.compute_open_probability(bursting)
    assert table["open_probability"].item() == pytest.approx(12 / (12 + 8 + 0.2 * 400))
    assert experiments.compute_open_probability(bursting, closed_level=1)["open_probability"].item() > 0.8


def test_bursts_have_the_expected_number_of_openings(bursting):
    bursts = experiments.find_bursts(bursting).query("not censored")
    assert 8 < bursts["critical_time"].iloc[0] / DT < 100
    assert bursts["openings"].mean() == pytest.approx(5, abs=4 * np.sqrt(20 / len(bursts)))


def test_bursts_are_split_at_the_critical_time_and_censored_at_the_ends():
    path = np.repeat([0, 1, 0, 1, 0, 1, 0], [2, 3, 2, 4, 20, 5, 30])
    idata = build_truth(path + 0.1 * draw_white_noise(len(path)), path, [0, 1], 0.1, np.full((2, 2), 0.5))
    bursts = experiments.find_bursts(idata, 10 * DT)
    np.testing.assert_allclose(bursts[["start_time", "duration", "open_time"]] / DT, [[2, 9, 7], [31, 5, 5]])
    assert bursts[["openings", "censored"]].to_numpy().tolist() == [[2, True], [1, False]]
    with pytest.raises(ValueError, match="give critical_time"):
        experiments.find_bursts(idata)


def test_a_report_gets_the_tables_and_figures_that_apply(bursting):
    tables = experiments.build_experiment_tables(bursting)
    assert list(tables) == ["equilibrium", "dwell_components"]
    assert tables["equilibrium"].attrs["title"] == "Equilibrium"
    [(_, draw)] = list_experiment_figures(bursting).values()
    assert len(draw(bursting, ax=Figure().subplots()).lines) == 2
