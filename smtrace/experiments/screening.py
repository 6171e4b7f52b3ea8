"""Which molecules enter a fit, and the statistics behind each decision."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from smtrace.analysis.access import get_traces
from smtrace.io.mask_codes import EXCLUDED, KEPT, MASK_REASONS, TOO_FEW_FRAMES, check_mask
from smtrace.io.traces import as_traces
from smtrace.masks.detection import find_masks, has_dye_pair, measure_molecules
from smtrace.masks.ragged import Ragged
from smtrace.masks.screening import SCREENING_CODES


def get_masked_traces(data: Any) -> xr.Dataset:
    """Return the traces of a result, or the given traces, with their own mask or else the default one."""
    if isinstance(data, xr.DataTree):
        return get_traces(data)
    traces = as_traces(data)
    return traces if "mask" in traces else traces.assign(mask=find_masks(traces))


def screen_molecules(data: Any) -> pd.DataFrame:
    """Return a row per trace: whether it is `included` in the fit, and if not the `reason`.

    To overrule a decision, fit with `traces["mask"] = find_masks(traces, include=[...], exclude=[...])`.

    Parameters
    ----------
    data
        A result of `fit`, or traces.

    Returns
    -------
    pandas.DataFrame
        `trace` (its name), `condition` if there is one, `included`, `reason` and `usable_frames`. FRET data
        add the apparent `efficiency`, `brightness` (relative to the typical molecule of the condition),
        `bleaching_step` (brightness before the largest sudden drop, over that after it) and `noise` (of the
        total intensity, over the brightness).
    """
    traces = get_masked_traces(data)
    codes, frames = traces["mask"].to_numpy(), Ragged.from_runs(traces["trace"].to_numpy())
    check_mask(codes)
    is_observed = ~np.isnan(traces["signal"].to_numpy()).all(axis=1)
    is_included = frames.find_maxima((codes == KEPT) & is_observed)
    reason = np.full(len(is_included), TOO_FEW_FRAMES)
    for code in (*SCREENING_CODES, EXCLUDED):
        reason[frames.find_maxima(codes == code)] = code
    columns = {
        "trace": traces["trace_name"].to_numpy(),
        **({"condition": traces["condition"].to_numpy()} if "condition" in traces.coords else {}),
        "included": is_included,
        "reason": np.where(is_included, "", np.array(MASK_REASONS)[reason]),
    }
    frame_codes = np.where(np.isin(codes, SCREENING_CODES[1:]), KEPT, codes)  # as they were before screening
    columns["usable_frames"] = frames.sum_groups((frame_codes == KEPT) & is_observed)
    if has_dye_pair(traces):
        columns |= measure_molecules(traces, frame_codes)._asdict()
    if isinstance(data, xr.DataTree):
        columns["usable_frames"] = columns["usable_frames"] * data["posterior"].attrs.get("stride", 1)
    return pd.DataFrame(columns)
