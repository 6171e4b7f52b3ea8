"""From what a user passes to the frames that are fitted: masked, screened, and strided if oversampled."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from smtrace.io.oversampling import apply_stride, find_stride
from smtrace.io.traces import as_traces
from smtrace.masks import find_masks
from smtrace.masks.table import RECORDED_MASK
from smtrace.models.settings import check_count

MAX_FITTED_FRAMES = 50_000_000


class Prepared(NamedTuple):
    traces: xr.Dataset  # with a `mask`
    stride: int
    lengths: np.ndarray  # of the traces as given


def prepare_traces(
    data: Any, *, dt: float | None, masks: bool, stride: int | None, automatic: bool
) -> Prepared:
    """Apply the options of `fit`. Unless `automatic`, no mask or stride is sought in the data."""
    if stride is not None:
        check_count("stride", stride, 1, 10**6)
    traces = as_traces(data, dt=dt, max_frames=MAX_FITTED_FRAMES * (stride or 1))
    if not (masks and "mask" in traces):
        traces["mask"] = find_masks(traces) if masks and automatic else xr.zeros_like(traces["trace"], "int8")
        traces.attrs["masks_disabled"] = int(not (masks and automatic))
    stride = int(stride or (find_stride(traces) if automatic else 1))
    fitted = apply_stride(traces, stride)
    if stride > 1 and "frame_time" in fitted.coords:
        fitted = fitted.assign_coords(frame_time=traces["frame_time"] * stride)
    if stride > 1 and traces["mask"].any():
        fitted.coords[RECORDED_MASK] = "recorded_frame", traces["mask"].to_numpy()
    return Prepared(fitted, stride, np.bincount(traces["trace"]))
