"""Autoregressive noise: filters, resonances and 1/f noise."""

import math
from collections.abc import Iterator

import numpy as np

from smtrace.models.autoregression import MAX_CORRELATION, compute_predictors, estimate_partial_correlations
from smtrace.models.frames import MAX_ORDER
from smtrace.models.residuals import CLIP, Residuals
from smtrace.models.site import Site, Sizes
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term

# Per jump. Between these, only sweeps can tell filtered jumps from sharp ones; each kind is a compilation.
MIN_SHARP_LOSS, MAX_FILTERED_LOSS = -1.0, 3.0
MAX_JUMPS = 5000


def _compute_lag_cost(channel_count: int, frame_count: int) -> float:
    return 0.5 * channel_count * math.log(frame_count) + NEGLIGIBLE_GAIN / 10 * frame_count


def compute_correlation_cost(sizes: Sizes, frame_count: int) -> float:
    return 3 + NEGLIGIBLE_GAIN * frame_count + sizes.order * _compute_lag_cost(sizes.channel, frame_count)


def _measure_filtered_loss(residuals: Residuals, partial: np.ndarray) -> float:
    """Return the log-likelihood per jump that is lost if jumps pass the noise's filter, with the
    path held."""
    coefficients, ratio = compute_predictors(partial)
    frames = residuals.jump_indices[:MAX_JUMPS, None] + np.arange(1, -MAX_ORDER - 1, -1)  # latest first
    frames = frames[
        (frames[:, 0] < len(residuals.label)) & (residuals.frame_index[frames[:, 1]] >= MAX_ORDER)
    ]
    noise = residuals.values[frames] * residuals.sd[frames]
    losses = []
    for deviation in (noise + residuals.level[frames] - residuals.level[frames[:, :1]], noise):
        # The jump's own frame may be averaged, so a predictor of the next frame counts too.
        errors = [
            deviation[:, start]
            - (deviation[:, start + 1 : start + 1 + partial.shape[1]] * coefficients[:, -1].T).sum(axis=1)
            for start in (0, 1)
        ]
        losses.append(
            np.nansum(np.minimum((errors / (residuals.sd[frames[:, 0]] * ratio[:, 0])) ** 2, 100)) / 2
        )
    return float(losses[0] - losses[1]) / max(len(frames), 1)


def estimate_correlation(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield the order that gains most within dwells, with each kind of jump that could be right."""
    partial, gains = estimate_partial_correlations(residuals.settled.clip(-CLIP, CLIP), residuals.continues)
    total_gains = gains.sum(axis=0).cumsum()
    lag_cost = _compute_lag_cost(*residuals.values.shape[::-1])
    order = int((total_gains - lag_cost * np.arange(MAX_ORDER)).argmax()) + 1
    values = {"correlation": partial[:, 0], "partial_correlation": partial[:, 1:order]}
    loss = _measure_filtered_loss(residuals, partial[:, :order])
    for is_sharp in (False,) * (loss < MAX_FILTERED_LOSS) + (True,) * (loss > MIN_SHARP_LOSS):
        yield EffectEstimate(total_gains[order - 1], {"noise_order": order, "sharp_jumps": is_sharp}, values)


CORRELATED = Term(
    "correlated",
    "Noise is correlated in time, as after a filter.",
    "autoregressive noise",
    stage="filter",
    sites=(
        Site("correlation", ("channel",), lambda dist, *_: dist.Uniform(-MAX_CORRELATION, MAX_CORRELATION)),
        Site(
            "partial_correlation",
            ("channel", "lag"),
            lambda dist, *_: dist.Uniform(-MAX_CORRELATION, MAX_CORRELATION),
            is_used=lambda model: (model.noise_order or 1) > 1,
        ),
    ),
    settings=("noise_order", "sharp_jumps"),
    compute_cost=compute_correlation_cost,
    estimate_effect=estimate_correlation,
    search_rank=1,
)
