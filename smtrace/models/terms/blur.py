"""Frames that average the signal, so that one which holds a jump lies between the levels."""

from collections.abc import Iterator

import numpy as np

from smtrace.models.residuals import CLIP, Residuals
from smtrace.models.terms.term import NEGLIGIBLE_GAIN, EffectEstimate, Term

CLEAR_STEP = 3.0  # standard deviations


def _compute_gain(residuals: Residuals, direction: np.ndarray) -> float:
    """Return the gain if each jump explains the inward residuals beside it, and the noise is refitted.

    Those residuals are not clipped: between distant levels they are what has widened the noise.
    """
    values, after = np.nan_to_num(residuals.values), residuals.jump_indices
    inward = (direction * values[[after - 1, after]]).sum(axis=-1) * [[1], [-1]]
    explained_fraction = (inward * np.abs(inward)).sum() / max((values**2).sum(), 1e-12)
    return -values.size / 2 * np.log1p(-min(explained_fraction, 0.9))


def estimate_blur(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield an estimate if the two frames around a jump lean towards each other."""
    after = residuals.jump_indices
    step = (residuals.level[after] - residuals.level[after - 1]) / residuals.sd[after - 1]
    size = np.linalg.norm(step, axis=1) + 1e-12
    if not len(size) or (size.max() < CLEAR_STEP and len(size) < 0.03 * len(residuals.label)):
        return  # small, rare jumps neither make false states nor bias the rates
    around = np.nan_to_num(residuals.values[[after - 1, after]]).clip(-CLIP, CLIP)
    lean = ((step * around).sum(axis=-1) / size * [[1], [-1]]).sum()
    # Averaging gives a quarter of the step, less what a fit without it explains away.
    if lean > max(2 * np.sqrt(2 * len(after)), 0.04 * np.minimum(size, 8).sum()):
        yield EffectEstimate(
            max(lean**2 / (4 * len(after)), _compute_gain(residuals, step / size[:, None])), {}, {}
        )


BLUR = Term(
    "blur",
    "Frames average the signal.",
    "averaging of the signal within each frame",
    stage="filter",
    allows_counts=True,
    compute_cost=lambda sizes, frame_count: 1.5 + NEGLIGIBLE_GAIN / 10 * frame_count,
    estimate_effect=estimate_blur,
    search_rank=3,
)
