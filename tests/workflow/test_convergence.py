"""R-hat and effective sample sizes."""

import arviz as az
import numpy as np
import pytest

import smtrace as smt
from smtrace.analysis.convergence import compute_convergence_table
from tests.simulated.ground_truth import build_hopping_truth

DRAWS = np.random.default_rng(0).normal(size=(4, 501))


def test_r_hat_detects_a_chain_with_a_larger_variance():
    draws = DRAWS * [[1], [1], [1], [5]]
    row = compute_convergence_table({"x": draws}).loc["x"]
    expected = az.summary(az.from_dict({"posterior": {"x": draws}}), ci_prob=0.95, round_to="none").loc["x"]
    assert row["r_hat"] > 1.2
    np.testing.assert_allclose(row, expected[["r_hat", "ess_bulk", "ess_tail"]].astype(float))


def test_a_single_chain_is_compared_with_itself():
    table = compute_convergence_table({"stationary": DRAWS[:1], "trend": DRAWS[:1] + np.linspace(0, 3, 501)})
    assert table.loc["stationary", "r_hat"] < 1.05 < table.loc["trend", "r_hat"]


def test_chains_stuck_at_different_values_fail_and_constants_have_no_row():
    stuck = np.arange(4.0)[:, None] + 0 * DRAWS
    table = compute_convergence_table({"stuck": stuck, "constant": 0 * DRAWS})
    assert list(table.index) == ["stuck"]
    assert table.loc["stuck", "r_hat"] > 100
    assert table.loc["stuck", "ess"] == pytest.approx(4, abs=1)


def test_a_user_site_that_has_not_mixed_is_listed():
    idata = build_hopping_truth(10, 10)
    posterior = (
        idata["posterior"].to_dataset().assign(leak=(("chain", "draw"), DRAWS[:2, :10] + np.c_[[0, 9]]))
    )
    table = smt.convergence({"posterior": posterior.assign_attrs(user_sites='["leak"]')})
    assert table.loc["site leak", "r_hat"] > 1.5
    assert table.loc["site leak", "affects"] == "levels"
