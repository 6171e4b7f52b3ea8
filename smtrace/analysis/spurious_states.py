"""States that stand in for what a model leaves out: spikes, a saturated detector, or rounding."""

from collections.abc import Iterator

import numpy as np

from smtrace.analysis.access import get_draws, get_group, get_requested_model, model_of
from smtrace.analysis.verdict import Finding
from smtrace.io.results import InferenceData
from smtrace.models.level_grouping import find_spike_states

MIN_TIES = 10


def find_spurious_states(idata: InferenceData) -> Iterator[Finding]:
    """Yield a problem for the first state of each kind. Models that may treat the cause have none."""
    model, state = model_of(idata), get_group(idata, "trajectory")["state"].to_numpy()
    level, noise = (np.median(get_draws(idata, name), axis=0) for name in ("level", "noise"))
    if get_requested_model(idata).outliers is False and not model.poisson:
        entered = state[np.diff(state, prepend=-1) != 0]
        frames, visits = (np.bincount(part + 1, minlength=len(level) + 1)[1:] for part in (state, entered))
        for spiky in np.flatnonzero(
            find_spike_states(level, noise, frames, frames / np.maximum(visits, 1)) * frames
        )[:1]:
            advice = "Set outliers=True, which a published model lacks, or mask them."
            yield Finding("spikes", f"State {spiky} only collects spikes.", advice)
    if model.paper:
        signal = get_group(idata, "observed_data")["signal"].to_numpy()
        for number in range(len(level)):
            own = signal[(state == number) & ~np.isnan(signal).any(axis=1)]
            if len(own) >= MIN_TIES and (tied := (np.ptp(own, axis=0) == 0) & (own[0] != 0)).any():
                message = (
                    f"Every frame of state {number} reads {own[0, tied.argmax()]:g}, which points to a "
                    "saturated detector or coarsely rounded data."
                )
                yield Finding(
                    "ties", message, "The plain constructors allow for both; published models do not."
                )
                return
