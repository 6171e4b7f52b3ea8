"""The models as settings, as NumPyro programs and as simulators."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from scipy import stats
from scipy.interpolate import CubicSpline

import smtrace as smt
from smtrace.models.drift import build_cosine_basis, build_design
from smtrace.models.settings import Model
from smtrace.runtime import double_precision


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: smt.HMM(0), "n_states"),
        (lambda: smt.HMM(2, forbidden=[(0, 2)]), "forbidden"),
        (lambda: smt.HMM(3, level_index=(0, 2, 2)), "level_index"),
        (lambda: smt.IHMM(1000), "max_states"),
        (lambda: smt.IHMM(nodes=5), "drift=True"),
        (lambda: smt.ICON(nodes=1), "nodes"),
        (lambda: smt.ICON(nodes=5, timescale=2), "not both"),
        (lambda: smt.ICON(basis="spline"), "basis"),
        (lambda: smt.ICON(blur="yes"), "blur"),
        (lambda: smt.ICON(nodes=5, poisson=True), "poisson"),
        (lambda: smt.ICON.published(blur=True), "published"),
        (lambda: smt.Priors(noise=-1), "noise"),
        (lambda: smt.Priors(alpha_prior=3), "pair"),
    ],
)
def test_impossible_settings_are_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize(
    "model",
    [
        smt.HMM(3, forbidden=[(0, 2)], level_index=[0, 0, 1]),
        smt.ICON.published(8, nodes=(5, 7), priors=smt.Priors(noise=(1, 2))),
    ],
)
def test_settings_survive_json(model):
    assert Model.from_json(model.to_json()) == model


@pytest.mark.parametrize("basis", ["cubic", "linear"])
def test_drift_interpolates_nodes_that_sum_to_zero(basis):
    pieces, weight = build_cosine_basis(7, basis, False), np.random.default_rng(0).normal(size=6)
    times, position = np.linspace(0, 1, 7), np.linspace(0, 1, 101)
    nodes = build_design(times, pieces) @ weight
    expected = CubicSpline(times, nodes)(position) if basis == "cubic" else np.interp(position, times, nodes)
    np.testing.assert_allclose(build_design(position, pieces) @ weight, expected, atol=1e-12)
    assert nodes.sum() == pytest.approx(0, abs=1e-12)


def test_published_icon_has_the_density_of_the_supplement():
    """Equations 12-21 written out with SciPy: precisions, and gammas with shape and scale."""
    priors = smt.Priors(
        level_mean=1,
        level_sd=2,
        noise=0.5,
        noise_shape=3,
        drift=0.4,
        drift_shape=2,
        drift_mean=0.2,
        drift_mean_sd=0.7,
    )
    model, signal = smt.ICON.published(3, nodes=4, priors=priors), np.random.default_rng(0).normal(size=12)

    def run_model(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace(signal)
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        return {n: s["value"] for n, s in trace.items()}, {
            n: s["fn"].log_prob(s["value"]) for n, s in samples.items()
        }

    with double_precision():
        value, density = jax.device_get(jax.jit(run_model)(jax.random.key(0, impl="philox4x32")))
    path, h, w = value["path"], value["drift_mean"][0], value["drift_precision"][0]
    nodes = (
        build_design(np.linspace(0, 1, 4), build_cosine_basis(4, "cubic", False))
        @ value["drift_weight"][0, 0]
    )
    mean = value["level"][path, 0] + CubicSpline(np.linspace(0, 11, 4), nodes)(np.arange(12))
    expected = {
        "level": stats.norm.logpdf(value["level"], 1, 2).sum(),
        "precision": stats.gamma.logpdf(value["precision"], 3, scale=1 / (3 * 0.5**2)).sum(),
        "drift_mean": stats.norm.logpdf(h, 0.2, 0.7),
        "drift_precision": stats.gamma.logpdf(w, 2, scale=1 / (2 * 0.4**2)),
        "path": value["log_transition"][[-1, *path[:-1]], path].sum(),
        "signal": stats.norm.logpdf(signal, mean, value["precision"][path, 0] ** -0.5).sum(),
    }
    assert {name: float(density[name]) for name in expected} == pytest.approx(expected)
    of_nodes = stats.norm.logpdf(nodes, h, w**-0.5).sum()
    assert density["drift_weight"] + density["node_mean"] == pytest.approx(
        of_nodes + np.log(4) / 2
    )  # a constant Jacobian


def test_prior_rows_centre_on_the_stick_weights_even_at_tiny_concentration():
    model = smt.IHMM.published(4, priors=smt.Priors(alpha=1e-3, gamma=2))
    prior = jax.device_get(
        Predictive(model, num_samples=2000)(jax.random.key(0, impl="philox4x32"), frames=5)
    )
    assert all(np.isfinite(values).all() for values in prior.values())
    expected = [1 / 3, 2 / 9, 4 / 27, 8 / 27]  # GEM(2), with the remainder in the last state
    np.testing.assert_allclose(prior["transition"][:, 0].mean(axis=0), expected, atol=4 * 0.5 / np.sqrt(2000))


def test_simulate_follows_the_values_given():
    data = smt.simulate(
        smt.HMM(2), [30_000, 50], dt=0.1, seed=0, level=[0, 5], noise=[0.2, 1], rate=[[0, 1], [3, 0]]
    )
    state, signal = data["true_state"].to_numpy(), data["signal"].to_numpy()[:, 0]
    assert np.bincount(data["trace"]).tolist() == [30_000, 50]
    np.testing.assert_allclose([signal[state == 1].mean(), signal[state == 0].std()], [5, 0.2], rtol=0.02)
    assert np.mean(state[1:][state[:-1] == 0]) == pytest.approx(
        (1 - np.exp(-0.4)) / 4, abs=4 * np.sqrt(0.08 / 22_000)
    )


def test_importing_changes_no_jax_setting():
    check = (
        "import jax; before = dict(jax.config.values); from smtrace import fit, simulate; "
        "assert before.items() <= jax.config.values.items()"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
