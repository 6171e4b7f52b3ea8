"""A smooth baseline in each trace and channel (equations 16-20)."""

from collections.abc import Iterator

import numpy as np

from smtrace.models.residuals import CLIP, Residuals, compute_overdispersion
from smtrace.models.site import Site
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term

SIGNIFICANT = 2.7  # standard errors
COST = 5.0


def has_residual_drift(residuals: Residuals, frame_count: int) -> bool:
    """Return whether the residuals' means over runs of `frame_count` vary more than noise would."""
    white = np.nan_to_num(residuals.innovations).clip(-CLIP, CLIP)
    return any(compute_overdispersion(series, frame_count) > SIGNIFICANT for series in white.T)


def estimate_drift_gain(residuals: Residuals, frame_count: int) -> float:
    """Return the log evidence that a baseline free in each run of `frame_count` adds, beyond a
    negligible one."""
    white = np.nan_to_num(residuals.innovations).clip(-CLIP, CLIP)
    block_count = len(white) // frame_count
    z_scores = np.array([compute_overdispersion(series, frame_count) for series in white.T])
    excess = z_scores.clip(0) * np.sqrt(2 / max(block_count, 1))  # of the variance of the blocks' means
    return float(
        block_count * (excess - np.log1p(excess)).sum() / 2
        - SIGNIFICANT**2 / 2
        - NEGLIGIBLE_GAIN / 10 * len(white)
    )


def estimate_drift(residuals: Residuals) -> Iterator[EffectEstimate]:
    length = int(residuals.lengths.mean())
    if has_residual_drift(residuals, length // 6) or has_residual_drift(residuals, length // 24):
        yield EffectEstimate(2 * COST, {}, {"drift_precision": residuals.innovation_sd**-2})


DRIFT = Term(
    "drift",
    "The baseline drifts slowly.",
    "a smooth drift in each trace and channel",
    stage="offset",
    sites=(
        Site(
            "drift_precision",
            ("channel",),
            lambda dist, _, context: dist.Gamma(*context.hyper.drift_precision),
            neutral_value=1.0,
            unit_exponent=-2,
        ),
        Site(
            "drift_weight",
            ("trace", "channel", "weight"),
            lambda dist, values, _: dist.Normal(0, values["drift_precision"][:, None] ** -0.5),
            unit_exponent=1,
        ),
        Site(
            "drift_mean",
            ("channel",),
            lambda dist, _, context: dist.Normal(*context.hyper.drift_mean),
            unit_exponent=1,
            is_used=lambda model: model.paper,
        ),
    ),
    settings=("nodes", "timescale"),
    compute_cost=lambda sizes, frame_count: COST,
    estimate_effect=estimate_drift,
)
