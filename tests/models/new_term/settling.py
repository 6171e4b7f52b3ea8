"""A transient at the start of each trace, which decays with a known time constant."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from smtrace.models.frames import Array
from smtrace.models.offset import Offset, build_weight_site
from smtrace.models.residuals import Residuals
from smtrace.models.terms.term import EffectEstimate, Term

TIME_CONSTANT = 200.0  # frames


def compute_decay(frame_index: Array, constant: Array, dtype: Any) -> list[Array]:
    return [frame_index.__array_namespace__().exp(-frame_index.astype(dtype) / TIME_CONSTANT)]


def estimate_settling(residuals: Residuals) -> Iterator[EffectEstimate]:
    """Yield each trace's least-squares amplitude."""
    decay = compute_decay(residuals.frame_index, None, float)[0][:, None]
    decay, noise = decay - decay.mean(), np.nan_to_num(residuals.values * residuals.sd)
    starts = np.flatnonzero(residuals.frame_index == 0)
    slope, curvature = (np.add.reduceat(decay * values, starts) for values in (noise, decay))
    gain = -len(noise) / 2 * np.log1p(-(slope**2 / curvature).sum(axis=0) / (noise**2).sum(axis=0)).sum()
    yield EffectEstimate(gain, {}, {"settling_amplitude": slope / curvature})


SETTLING = Term(
    "settling",
    "The baseline settles after the start of each trace.",
    "a transient at the start of each trace",
    stage="offset",
    sites=(build_weight_site("settling_amplitude"),),
    offset=Offset("settling_amplitude", 1, compute_decay),
    compute_cost=lambda sizes, frame_count: 5.0,
    estimate_effect=estimate_settling,
    search_rank=0,
)
