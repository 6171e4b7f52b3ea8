"""What a trace result was fitted to, and how, read from the result alone."""

import json
from collections import Counter
from dataclasses import MISSING, fields
from typing import Any

import numpy as np
import xarray as xr

from smtrace.analysis.access import get_group
from smtrace.io.options import format_list
from smtrace.io.results import InferenceData
from smtrace.io.traces import get_frame_times
from smtrace.models.settings import Model
from smtrace.report.formatting import format_count, format_setting


def format_frame_time(traces: xr.Dataset, stride: int = 1) -> str:
    """Return the recorded frame times of `traces`, which hold one frame in `stride`."""
    if traces.attrs["time_unit"] != "s":
        return "unknown, so time is in frames"
    return format_list(list(dict.fromkeys(f"{dt / stride:.6g} s" for dt in get_frame_times(traces))))


def _list_changed_settings(value: Any, settings: dict[str, Any]) -> list[str]:
    """Return "name: value" for each of the JSON `settings` that is not the default of dataclass `value`."""
    defaults = {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(value)
    }
    return [
        f"{name.replace('_', ' ')}: {format_setting(setting)}"
        for name, setting in settings.items()
        if name in defaults and getattr(value, name) != defaults[name]
    ]


def _describe_model(text: str) -> dict[str, str]:
    model, settings = Model.from_json(text), json.loads(text)
    priors = settings.pop("priors")
    if model.paper:  # which implies that the terms are off
        settings = {name: value for name, value in settings.items() if not isinstance(value, bool)}
    name = type(model).__name__ + " as published" * model.paper
    return {
        "Model": "; ".join([name, *_list_changed_settings(model, settings)]),
        "Priors": "; ".join(_list_changed_settings(model.priors, priors)) or "the defaults",
    }


def _list_crops(traces: xr.Dataset) -> list[str]:
    if "crop_start" not in traces.coords:
        return []
    names, starts, stops = (traces[name].values for name in ("trace_name", "crop_start", "crop_stop"))
    return [f"{names[row]} (frames {starts[row]} to {stops[row]})" for row in np.flatnonzero(stops >= 0)]


def _describe_conditions(traces: xr.Dataset) -> list[str]:
    if "condition" not in traces.coords:
        return []
    counts = Counter(traces["condition"].to_numpy().tolist())
    return [f"{condition} ({format_count(count, 'trace')})" for condition, count in counts.items()]


def describe_run(idata: InferenceData) -> dict[str, str]:
    """Return the files, traces, crops, frame time, model, priors and sampling of a result, by label."""
    posterior, traces = get_group(idata, "posterior"), get_group(idata, "observed_data")
    attrs, names = posterior.attrs, traces["trace_name"].to_numpy().tolist()
    files = dict.fromkeys(traces["source_file"].values if "source_file" in traces.coords else ())
    frames = format_count(traces.sizes["frame"], "frame")
    chains, draws = (format_count(posterior.sizes[name], name) for name in ("chain", "draw"))
    description = {
        "Files": format_list(list(files)),
        "Traces": f"{format_count(len(names), 'trace')} with {frames} in all, named {format_list(names)}",
        "Conditions": "; ".join(_describe_conditions(traces)),
        "Cropped": format_list(_list_crops(traces), 50),
        "Frame time": format_frame_time(traces, attrs["stride"]),
        **_describe_model(attrs.get("requested_model", attrs["model"])),
        "Sampling": f"{chains} of {draws}, seed {attrs['seed']}",
    }
    return {label: text for label, text in description.items() if text}
