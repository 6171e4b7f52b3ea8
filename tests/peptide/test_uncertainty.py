from concurrent.futures import ThreadPoolExecutor
from itertools import count

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.stats import beta, ks_2samp

from smtrace import peptide
from smtrace.peptide import bootstrap
from smtrace.peptide.curvature import draw_truncated_normal
from tests.peptide.cases import CHANNEL, RATES, SEQUENCE, make_params, simulate_reads

READS = simulate_reads(molecules=600)


def fit_bootstrap(draws=4, **options):
    return peptide.fit(
        READS, SEQUENCE, make_params(), uncertainty="bootstrap", draws=draws, seed=3, **options
    )


def test_truncated_normal_matches_rejection():
    rng = np.random.default_rng(0)
    mean, covariance = np.array([0.3, -0.5, 0.8]), np.array([[1, -0.7, 0.2], [-0.7, 1, 0], [0.2, 0, 0.5]])
    limits = np.array([[0, 0, -9], [2, 9, 1]])
    proposed = rng.multivariate_normal(mean, covariance, 200_000)
    accepted = proposed[((proposed > limits[0]) & (proposed < limits[1])).all(axis=1)]
    assert (
        ks_2samp(draw_truncated_normal(rng, mean, covariance, limits, 4000)[0], accepted).pvalue.min() > 1e-4
    )


@pytest.mark.parametrize("duds", [0, 3, 30])
def test_interval_of_a_rare_event_matches_the_binomial(duds):
    """With sharp intensities the duds can be counted, so the exact intervals are quantiles of Betas."""
    params = make_params(p_dud=0, sig=100.0, bg_sig=10.0)
    reads = simulate_reads(params, molecules=2000).values
    reads[:duds] = np.minimum(reads[:duds], 10_000)
    hold = [*RATES, "p_bleach"]
    row = peptide.summary(
        peptide.fit(
            reads, SEQUENCE, make_params(sig=100.0, bg_sig=10.0), hold=hold, select_terms=False, seed=0
        )
    ).loc["p_dud[0]"]
    flat, jeffreys = beta(duds + 1, 4000 - duds), beta(duds + 0.5, 4000 - duds)
    assert 0.9 * jeffreys.ppf(0.975) < row["upper"] < 1.1 * flat.ppf(0.975)
    assert (beta(duds, 4001 - duds).ppf(0.025) if duds else 0) < row["lower"] < 1.1 * flat.ppf(0.025)


def test_bootstrap_and_nuts_agree_with_the_curvature():
    options = {"hold": ["p_initial_block"], "contaminant": False, "seed": 0}
    curvature = peptide.summary(peptide.fit(READS, SEQUENCE, make_params(), **options)).dropna()
    for method, draws, effective in (("bootstrap", 60, 60), ("nuts", 240, 100)):
        idata = peptide.fit(READS, SEQUENCE, make_params(), uncertainty=method, draws=draws, **options)
        table = peptide.summary(idata).dropna()
        assert (idata.posterior.attrs["approximate"], idata.posterior.attrs["notes"]) == (0, "")
        assert np.abs(np.log(table["sd"] / curvature["sd"])).max() < 4 / np.sqrt(2 * effective)
        shift = idata.posterior["p_detach"].mean() - curvature.loc["p_detach", "estimate"]
        assert abs(shift) < 4 * curvature.loc["p_detach", "sd"] / np.sqrt(effective)


def test_numpyro_model_has_the_same_likelihood():
    model = peptide.model(READS, SEQUENCE, make_params(), contaminant=False)
    point = RATES | {f"{key}[0]": CHANNEL[key] for key in ("p_bleach", "p_dud")}
    with jax.enable_x64(True):
        density = float(log_density(model, (), {}, point)[0])
    assert density == pytest.approx(peptide.log_likelihood(READS, SEQUENCE, make_params()).sum(), rel=1e-12)
    with pytest.raises(ValueError, match="double precision"):
        log_density(model, (), {}, point)


def test_rounds_do_not_depend_on_the_executor():
    distributed = pytest.importorskip("distributed")
    expected = fit_bootstrap().posterior["p_dud"].values
    assert len(np.unique(expected)) == 4
    with ThreadPoolExecutor(2) as threads:
        np.testing.assert_array_equal(fit_bootstrap(executor=threads).posterior["p_dud"], expected)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        np.testing.assert_array_equal(
            fit_bootstrap(executor=client.get_executor()).posterior["p_dud"], expected
        )


@pytest.mark.parametrize(
    ("error", "retained", "note"),
    [
        (MemoryError("lost"), [0, 1, 3], "1 of 4 bootstrap rounds failed"),
        (KeyboardInterrupt(), [0, 1], "incomplete"),
    ],
)
def test_a_failed_round_loses_no_other(monkeypatch, error, retained, note):
    complete, calls, refit = fit_bootstrap(), count(), bootstrap.refit_resample

    def fail_third_round(*job):
        if next(calls) == 2:
            raise error
        return refit(*job)

    monkeypatch.setattr(bootstrap, "refit_resample", fail_third_round)
    with ThreadPoolExecutor(1) as thread:
        partial = fit_bootstrap(executor=thread)
    np.testing.assert_array_equal(partial.posterior["p_dud"], complete.posterior["p_dud"][:, retained])
    assert note in partial.posterior.attrs["notes"]


def test_estimate_survives_when_every_round_fails(monkeypatch):
    monkeypatch.setattr(bootstrap, "refit_resample", lambda *_: 1 / 0)
    attrs = fit_bootstrap().posterior.attrs
    assert attrs["uncertainty"] == "curvature"
    assert "4 of 4 bootstrap rounds failed (ZeroDivisionError" in attrs["notes"]
