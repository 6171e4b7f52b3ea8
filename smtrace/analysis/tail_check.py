"""Has the noise long tails that pass for visits to another level?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, poch, stdtr

from smtrace.analysis.access import get_draws
from smtrace.analysis.autocorrelation_check import MIN_PAIRS
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.outcome import Outcome
from smtrace.analysis.residuals import Residuals
from smtrace.io.results import InferenceData
from smtrace.models.level_grouping import compute_separation

MAX_FALSE_SHARE = 0.05  # of jumps
# The mean size of noise over its root mean square (Geary's ratio): for a Normal, with its error in one
# frame, and for Student's t.
NORMAL_RATIO, RATIO_ERROR = np.sqrt(2 / np.pi), np.sqrt(1 - 3 / np.pi)
FREEDOMS = np.geomspace(2.5, 1000, 100)
STUDENT_RATIOS = np.sqrt((FREEDOMS - 2) / np.pi) / poch((FREEDOMS - 1) / 2, 0.5)
ADVICE = "Set tails=True or, if it is on, mask the noisy segments."


def check_tails(idata: InferenceData, residuals: Residuals) -> Iterator[Outcome]:
    """Yield an outcome whose size is the share of jumps that the tails would fake, at most that of the
    visits which last one frame. Correlated noise is not checked."""
    level, values = residuals.level, residuals.values[~np.isnan(residuals.values)]
    jumps = (level[:, 1:] != level[:, :-1]) & (level[:, 1:] >= 0) & (level[:, :-1] >= 0)
    if residuals.correlation.any() or not jumps.any() or len(values) < MIN_PAIRS * len(level):
        return
    ratio = np.abs(values).mean() / np.sqrt((values**2).mean())
    expected = _count_false_visits(idata, np.interp(ratio, STUDENT_RATIOS, FREEDOMS)) * (level >= 0).sum()
    flickers = (jumps[:, 1:] & jumps[:, :-1] & (level[:, 2:] == level[:, :-2])).sum()
    size = 2 * min(expected, flickers) / jumps.sum()
    p_value = ndtr((ratio - NORMAL_RATIO) / RATIO_ERROR * np.sqrt(len(values) / len(level)))
    message = "The noise has long tails that pass for jumps, so rates come out too high."
    yield Outcome("tails", "all levels", size, MAX_FALSE_SHARE, p_value, message, ADVICE)


def _count_false_visits(idata: InferenceData, freedom: float) -> float:
    """Return the visits per frame that Student's t noise would add to those that Normal noise fakes."""
    level, noise, transition, occupancy = (
        get_draws(idata, name).mean(axis=0) for name in ("level", "noise", "transition", "occupancy")
    )
    labels, apart = get_state_labels(idata, "levels"), compute_separation(level, noise**2) + 1e-9
    # Past this many standard deviations, a frame is likelier a visit than noise.
    reach = apart / 2 - np.log(transition * transition.T + 1e-300) / apart
    added = stdtr(freedom, -reach * np.sqrt(freedom / (freedom - 2))) - ndtr(-reach)
    return max(occupancy @ (added * (labels[:, None] != labels)).sum(axis=1) / occupancy.sum(), 0)
