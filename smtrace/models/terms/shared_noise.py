"""Noise that the channels share: one standard Normal per frame, with a loading in each channel."""

import math
from collections.abc import Iterator

import numpy as np

from smtrace.models.residuals import CLIP, Residuals
from smtrace.models.site import Site
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term


def estimate_shared_noise(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield the leading principal component of the innovations."""
    sample = residuals.sample_innovations(50_000).clip(-CLIP, CLIP)
    if sample.shape[1] < 2 or len(sample) < 20 or not sample.std(axis=0).all():
        return
    variances, axes = np.linalg.eigh(np.corrcoef(sample.T))
    rest = max(variances[:-1].mean(), 0.02)
    log_determinant = np.log(variances[-1]) + (len(variances) - 1) * np.log(rest)
    loading = axes[:, -1] * np.sqrt(variances[-1] - rest) * residuals.innovation_sd
    yield EffectEstimate(-0.5 * len(residuals.values) * log_determinant, {}, {"noise_loading": loading})


SHARED_NOISE = Term(
    "shared_noise",
    "The channels share part of their noise.",
    "noise shared by the channels",
    stage="noise",
    sites=(
        Site(
            "noise_loading",
            ("channel",),
            lambda dist, _, context: dist.Normal(0, context.hyper.noise_sd),
            unit_exponent=1,
        ),
    ),
    compute_cost=lambda sizes, count: (
        3 + 0.5 * (sizes.channel - 1) * math.log(count) + NEGLIGIBLE_GAIN * count
    ),
    estimate_effect=estimate_shared_noise,
    search_rank=2,
    is_applicable=lambda trace_count, channel_count: channel_count > 1,
)
