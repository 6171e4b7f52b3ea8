"""Simulation-based calibration of `fit`: draw from the prior, fit, and rank the truth among the draws.

    python -m studies.calibration [--fits 200]

The ranks are uniform if `fit` samples the posterior. To be free of labels, each quantity is that of
the state occupied at one frame. Exits 1 if a chi-squared test rejects uniformity at 0.01 overall.
"""

import argparse
import sys
import warnings

import jax
import numpy as np
from numpyro.infer import Predictive
from scipy.stats import chisquare

import smtrace as smt
from smtrace.models.drift import build_cosine_basis, build_design
from smtrace.runtime import double_precision

FRAMES, FRAME, NODES, BINS = 150, 60, 4, 8
PRIORS = smt.Priors(
    level_mean=0, level_sd=1.5, noise=0.3, noise_shape=4, drift=0.3, drift_shape=4, kappa_prior=(15, 0.5)
)
MODEL = smt.ICON(
    4,
    nodes=NODES,
    blur=False,
    correlated=False,
    outliers=False,
    own_levels=False,
    poisson=False,
    priors=PRIORS,
)


def collect_quantities(sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each quantity for every sample of the sites."""
    sample = np.arange(len(sites["path"]))
    state = sites["path"][:, FRAME]
    basis = build_design(np.array([FRAME / FRAMES]), build_cosine_basis(NODES, "cubic", True))[0]
    return {
        "level": sites["level"][sample, state, 0],
        "noise": sites["precision"][sample, state, 0] ** -0.5,
        "transition": sites["log_transition"][sample, state, state],
        "drift": sites["drift_weight"][:, 0, 0] @ basis,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    fits = parser.parse_args().fits
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    with double_precision():
        prior = jax.device_get(Predictive(MODEL, num_samples=fits)(jax.random.key(0), frames=FRAMES))
    truth, rng = collect_quantities(prior), np.random.default_rng(0)
    ranks: dict[str, list[float]] = {name: [] for name in truth}
    for number, signal in enumerate(prior["signal"]):
        idata = smt.fit(
            signal, MODEL, chains=2, warmup=200, draws=400, seed=number, progress=False, masks=False
        )
        for name, draws in collect_quantities(smt.sites(idata)).items():
            # A state that is never left has a log probability of exactly 0, so ties are broken at random.
            below, tied = (draws < truth[name][number]).sum(), (draws == truth[name][number]).sum()
            ranks[name].append((below + rng.random() * (tied + 1)) / (len(draws) + 1))
    p_values = []
    for name, values in ranks.items():
        histogram = np.histogram(values, BINS, (0, 1))[0]
        p_values.append(chisquare(histogram).pvalue)
        print(f"{name:10} {histogram} p = {p_values[-1]:.3f}")
    sys.exit(int(min(p_values) < 0.01 / len(p_values)))


if __name__ == "__main__":
    main()
