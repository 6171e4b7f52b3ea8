"""Long-tailed or skewed noise: a Normal core and two wider Normals, each with a learned weight and shift."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from smtrace.models.residuals import Residuals
from smtrace.models.site import Site
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term

TAIL_SCALES = (1.0, 1.8, 4.5)  # standard deviations, over that of the core
TAIL_CONCENTRATION = (3.0, 1.0, 0.5)  # of the weights' Dirichlet prior
EM_STEPS = 25


def estimate_tails(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield the mixture that EM fits to the innovations, unless their moments are those of a Normal."""
    sample = residuals.sample_innovations(10_000)
    if len(sample) < 50 or not sample.std(axis=0).all():
        return
    frame_count, sample = len(residuals.values), sample - sample.mean(axis=0)
    squares = (sample / sample.std(axis=0)) ** 2
    skew, kurtosis = (squares * sample / sample.std(axis=0)).mean(axis=0), (squares**2).mean(axis=0) - 3
    if (skew**2 / 12 + np.maximum(kurtosis, 0) ** 2 / 48).sum() < NEGLIGIBLE_GAIN + 5 / frame_count:
        return
    scales, weight = np.array(TAIL_SCALES)[:, None, None], np.array([0.7, 0.28, 0.02])
    mean, sd = np.zeros((len(weight), 1, sample.shape[1])), 0.7 * sample.std(axis=0)
    for _ in range(EM_STEPS):
        log_normal = -0.5 * ((sample - mean) / (scales * sd)) ** 2 - np.log(scales * sd)
        joint = weight[:, None] * np.exp(log_normal.sum(axis=-1)) + 1e-300
        membership = (joint / joint.sum(axis=0))[..., None]
        counts = membership.sum(axis=1, keepdims=True) + 1
        weight, mean = (
            counts.ravel() / counts.sum(),
            (membership * sample).sum(axis=1, keepdims=True) / counts,
        )
        sd = np.sqrt((membership * ((sample - mean) / scales) ** 2).sum(axis=0).mean(axis=0))
    gain = np.log(joint.sum(axis=0)).mean() + (np.log(sample.std(axis=0)) + 0.5).sum()
    shift = (mean[1:, 0] - mean[0]) * residuals.innovation_sd
    yield EffectEstimate(frame_count * gain, {}, {"tail_log_weight": np.log(weight), "tail_shift": shift})


def _build_weight_prior(*_: Any) -> Any:
    from smtrace.models.distributions import LogDirichlet

    return LogDirichlet(np.array(TAIL_CONCENTRATION))


TAILS = Term(
    "tails",
    "Noise has long tails or is skewed.",
    "long-tailed and skewed noise",
    stage="noise",
    sites=(
        Site(
            "tail_log_weight",
            ("component",),
            _build_weight_prior,
            neutral_value=(0.0, -700.0, -700.0),
            is_log_simplex=True,
        ),
        Site(
            "tail_shift",
            ("wide_component", "channel"),
            lambda dist, _, context: dist.Normal(0, context.hyper.noise_sd),
            unit_exponent=1,
        ),
    ),
    compute_cost=lambda sizes, count: 0.5 * (sizes.channel + 1) * math.log(count) + NEGLIGIBLE_GAIN * count,
    estimate_effect=estimate_tails,
    search_rank=4,
)
