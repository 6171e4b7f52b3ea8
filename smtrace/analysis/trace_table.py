"""The traces and their idealization as one flat table."""

import pandas as pd

from smtrace.analysis.access import get_group
from smtrace.analysis.idealize import idealize_fitted
from smtrace.analysis.labels import attach_units
from smtrace.analysis.views import get_frame_slice, get_view, is_fret
from smtrace.io.mask_codes import MASK_REASONS
from smtrace.io.results import InferenceData
from smtrace.masks.ragged import Ragged


def trace_table(idata: InferenceData, trace: int | str | None = None) -> pd.DataFrame:
    """Return a row per frame of one trace, or of all: its `signal`, and everything that `idealize` gives.

    With several channels, `signal`, `level`, `drift` and `drift_sd` carry the channel's name. FRET data add
    the drift-corrected `efficiency` and its idealized `efficiency_level`. Under `stride`, a result holds the
    signal of the fitted frames only, and `frame` gives each row's index among the recorded frames.
    """
    traces = get_group(idata, "observed_data")
    all_frames = idealize_fitted(idata).assign(signal=traces["signal"].variable)
    ideal = all_frames if trace is None else all_frames.isel(frame=get_frame_slice(traces, trace))
    columns = {
        "trace": pd.Categorical(ideal["trace_name"].to_numpy())[ideal["trace"].to_numpy()],
        **{name: ideal[name].to_numpy() for name in ("time", "state", "level_index", "probability")},
        "mask": pd.Categorical.from_codes(ideal["mask"].to_numpy(), MASK_REASONS),
    }
    if (stride := int(get_group(idata, "posterior").attrs["stride"])) > 1:
        columns["frame"] = Ragged.from_runs(ideal["trace"].to_numpy()).index_elements() * stride
    channels = ideal["channel"].to_numpy()
    for name in ("signal", "level", "drift", "drift_sd"):
        for channel, values in zip(channels, ideal[name].to_numpy().T, strict=True):
            columns[name if len(channels) == 1 else f"{name}_{channel}"] = values
    if is_fret(traces):
        signal, level, drift = (ideal[name].to_numpy() for name in ("signal", "level", "drift"))
        columns |= {
            "efficiency": get_view(traces).project_values(signal - drift),
            "efficiency_level": get_view(traces).project_values(level),
        }
    return attach_units(pd.DataFrame(columns), idata)
