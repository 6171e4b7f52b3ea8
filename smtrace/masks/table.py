"""Masks as a table of segments."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.io.mask_codes import KEPT, MASK_REASONS, check_mask
from smtrace.io.traces import as_traces, get_frame_times
from smtrace.masks.detection import find_masks
from smtrace.masks.ragged import Ragged

RECORDED_MASK = "recorded_mask"  # the coordinate that holds the mask of every frame of strided traces


def mask_table(data: Any) -> pd.DataFrame:
    """List the masked segments of traces or of a result.

    Parameters
    ----------
    data
        A result of `fit`, or traces. Traces without a `mask` get the one that `find_masks` finds.

    Returns
    -------
    pandas.DataFrame
        A row per segment: `trace` (its name), `reason`, `start` and `stop` (recorded frames from the
        trace's first, as in a Python slice), and `start_time` and `last_time` (of its first and last frames).
    """
    if hasattr(data, "constant_data"):
        stride = int(data["posterior"].attrs.get("stride", 1)) if "posterior" in data else 1
        data = data["constant_data"]
        codes, trace, time = _get_recorded_frames(data, stride)
    else:
        if not (isinstance(data, xr.Dataset) and "mask" in data):
            data = as_traces(data)
            data["mask"] = find_masks(data)
        codes, trace, time = _get_recorded_frames(data, 1)
    check_mask(codes)
    runs = Ragged.from_runs(trace, codes)
    masked = codes[runs.starts] != KEPT
    first, last = runs.starts[masked], runs.lasts[masked]
    start = Ragged.from_runs(trace).index_elements()[first]
    return pd.DataFrame(
        {
            "trace": data["trace_name"].to_numpy()[trace[first]],
            "reason": np.array(MASK_REASONS)[codes[first].astype(int)],
            "start": start,
            "stop": start + runs.lengths[masked],
            "start_time": time[first],
            "last_time": time[last],
        }
    )


def _get_recorded_frames(data: xr.Dataset, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the code, trace index and time of every recorded frame; `data` holds one in `stride`."""
    codes, trace, time = (data[name].to_numpy() for name in ("mask", "trace", "time"))
    if stride == 1:
        return codes, trace, time
    lengths = data["recorded_frames"].to_numpy()
    recorded = Ragged(np.cumsum(lengths) - lengths, lengths.sum())
    quotient, remainder = np.divmod(recorded.index_elements(), stride)
    index = recorded.repeat_values(Ragged.from_runs(trace).starts) + quotient
    # Results from before `recorded_mask` was stored resolve a boundary to within `stride` frames.
    codes = data[RECORDED_MASK].to_numpy() if RECORDED_MASK in data.coords else codes[index]
    return (
        codes,
        trace[index],
        time[index] + remainder * recorded.repeat_values(get_frame_times(data)) / stride,
    )
