"""Do the channels share noise that passes for jumps between levels?"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from smtrace.analysis.access import get_draws, model_of
from smtrace.analysis.autocorrelation_check import CLIP, MIN_PAIRS
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.outcome import Outcome
from smtrace.analysis.residuals import Residuals
from smtrace.io.results import InferenceData

MAX_EXCESS = 0.1
SAFE_SEPARATION = 5.5  # standard deviations; noise seldom carries a frame from one such level to the other
ADVICE = "Set shared_noise=True."


def check_shared_noise(idata: InferenceData, residuals: Residuals) -> Iterator[Outcome]:
    """Yield an outcome for the worst pair of nearby levels. Its size is the share by which the variance
    of the noise, along the line between the two, exceeds what independent channels would give."""
    samples, _, channels = residuals.values.shape
    values = residuals.values[~np.isnan(residuals.values).any(axis=-1)].clip(-CLIP, CLIP)
    if channels == 1 or model_of(idata).shared_noise or len(values) < MIN_PAIRS * samples:
        return
    shared, outcomes = values.T @ values / len(values) * (1 - np.eye(channels)), []
    level, noise = (get_draws(idata, name).mean(axis=0) for name in ("level", "noise"))
    labels = get_state_labels(idata, "levels")
    for one, other in combinations(range(len(level)), 2):
        step = (level[other] - level[one]) / np.sqrt((noise[one] ** 2 + noise[other] ** 2) / 2)
        if labels[one] == labels[other]:
            continue
        excess = step @ shared @ step / (step @ step)
        if step @ step < SAFE_SEPARATION**2 * (1 + excess):
            where = f"levels {labels[one]} and {labels[other]}"
            message = (
                f"The channels share noise, which adds {excess:.0%} to the variance between {where}. "
                "It passes for jumps, so rates come out too high."
            )
            p_value = ndtr(-excess * np.sqrt(len(values) / samples))
            outcomes.append(Outcome("shared_noise", where, excess, MAX_EXCESS, p_value, message, ADVICE))
    yield from sorted(outcomes, key=lambda outcome: outcome.size)[-1:]
