"""One trace against time."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from smtrace.analysis.access import get_group, get_traces
from smtrace.analysis.idealize import idealize_fitted
from smtrace.analysis.views import EFFICIENCY_RANGE, View, format_signal_label, get_frame_slice, get_view
from smtrace.io.mask_codes import MASK_REASONS
from smtrace.io.traces import as_traces
from smtrace.masks.ragged import Ragged
from smtrace.plot.decimation import Decimator
from smtrace.plot.style import (
    FOREGROUND,
    LABEL_SIZE,
    add_legend_above,
    escape_mathtext,
    format_time_unit,
    prepare_axes,
    state_colours,
)

CHANNEL_COLOURS = ("#1B7837", "#8E1B7C", "#1F4E99", "#8C510A", "#B2182B", FOREGROUND)
MASK_HATCHES = ("", "////", "\\\\\\\\", "....", "xxxx")  # by reason, repeating
RIBBON_FRACTION = 0.06  # the fraction of the height that shows the probability of the path
MAX_CONNECTED_JUMPS = 400  # beyond this, lines between levels would hide the data
MAX_NAME_LENGTH = 40


def trace(
    data: Any,
    trace: int | str = 0,
    *,
    channel: int | str | None = None,
    window: tuple[float | None, float | None] = (None, None),
    corrected: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw one trace and its masked segments, with the path, drift and uncertainty if it was fitted.

    The path is coloured by state, or by channel where there are several. The ribbon below shows the state,
    and its height that state's probability. The dashed line is the drift, drawn through the lowest level,
    with its 95% band. `smtrace.trace_table` has the numbers.

    Parameters
    ----------
    data
        A result of `fit`, or anything that `fit` accepts.
    trace
        Its name, or its position from 0.
    channel
        A name, a position or "efficiency", which is always drift-corrected. By default, all channels.
    window
        The first and last time to show. Long traces keep only the extremes of each pixel, so zoom with this.
    corrected
        Subtract the drift.
    """
    fitted = hasattr(data, "posterior")
    traces = get_traces(data) if fitted else as_traces(data)
    frames = _select_window(traces, get_frame_slice(traces, trace), window)
    visible, names = traces.isel(frame=frames), traces["channel"].to_numpy()
    views = [get_view(traces, key) for key in (range(len(names)) if channel is None else [channel])]
    is_efficiency = views[0].column is None
    label = views[0].label if len(views) == 1 else format_signal_label(traces)
    ax = prepare_axes(ax, f"Time ({format_time_unit(traces.attrs)})", label, size=(9, 2.8))

    columns, signal = Decimator(visible["time"].to_numpy(), traces.attrs["dt"]), visible["signal"].to_numpy()
    ideal = idealize_fitted(data).isel(frame=frames) if fitted else None
    has_drift = fitted and "drift" in get_group(data, "trajectory")
    with_drift = has_drift and not (corrected or is_efficiency)
    if ideal is not None and has_drift and not with_drift:
        signal = signal - ideal["drift"].to_numpy()
    if is_efficiency and "mask" in visible:  # dark dyes have none
        signal = np.where(visible["mask"].to_numpy()[:, None] == 0, signal, np.nan)
    handles: list[Any] = []
    for index, view in enumerate(views):
        colour = CHANNEL_COLOURS[index % len(CHANNEL_COLOURS)] if len(views) > 1 else FOREGROUND
        _draw_signal(ax, columns, view.project_values(signal), (colour, 0.35 if fitted else 0.8))
        if 1 < len(views) <= len(CHANNEL_COLOURS):
            handles.append(
                Line2D(
                    [], [], color=colour, lw=1.5, label=escape_mathtext(_format_name(names[index], "channel"))
                )
            )
        if ideal is not None and (ideal["state"] >= 0).any():
            _draw_path(
                ax, columns, ideal, view, colour if len(views) > 1 else state_colours(data), with_drift
            )
            if with_drift:
                _draw_drift(ax, columns, ideal, view)
    if with_drift:
        handles.append(Line2D([], [], color=FOREGROUND, lw=0.9, ls="--", label="drift"))

    ax.set_xlim(columns.sides[0], columns.sides[-1])
    low, high = EFFICIENCY_RANGE if is_efficiency else ax.get_ylim()
    ax.set_ylim(low - fitted * RIBBON_FRACTION * (high - low), high)
    if ideal is not None:
        _draw_ribbon(ax, columns, ideal, state_colours(data))
    if "mask" in visible:
        handles += _draw_masks(ax, columns, visible["mask"].to_numpy())
    if handles:
        add_legend_above(ax, handles=handles)
    name = _format_name(traces["trace_name"].to_numpy()[visible["trace"].to_numpy()[0]], "Trace")
    title = name + ", drift removed" * (has_drift and not with_drift)
    ax.set_title(escape_mathtext(title), loc="left", fontsize=LABEL_SIZE)
    return ax


def _format_name(name: str, kind: str) -> str:
    if name.isdigit():
        return f"{kind} {name}"
    return str(name) if len(name) <= MAX_NAME_LENGTH else f"…{name[-MAX_NAME_LENGTH:]}"


def _select_window(traces: xr.Dataset, frames: slice, window: tuple[float | None, float | None]) -> slice:
    time, (first, last) = traces["time"].to_numpy()[frames], window
    start = 0 if first is None else np.searchsorted(time, first)
    stop = len(time) if last is None else np.searchsorted(time, last, "right")
    if start >= stop:
        raise ValueError(
            f"the window {window} holds no frame; the trace runs from {time[0]:g} to {time[-1]:g}"
        )
    return slice(frames.start + start, frames.start + stop)


def _draw_signal(ax: Axes, columns: Decimator, values: np.ndarray, colour: tuple[str, float]) -> None:
    x, y = columns.build_line(values)
    ax.plot(x, y, color=colour, lw=0.6, zorder=2)
    missing = np.pad(np.isnan(y), 1, constant_values=True)
    is_isolated = ~missing[1:-1] & missing[:-2] & missing[2:]  # a line needs two points
    ax.plot(x[is_isolated], y[is_isolated], ".", color=colour, ms=2, zorder=2)


def _draw_path(
    ax: Axes, columns: Decimator, ideal: xr.Dataset, view: View, colours: list[str] | str, with_drift: bool
) -> None:
    """Draw the idealized signal in a colour for each state, or all in one."""
    state, path = ideal["state"].to_numpy(), view.project_values(ideal["level"].to_numpy())
    if with_drift:
        path = path + view.project_values(ideal["drift"].to_numpy())
    if np.count_nonzero(np.diff(state)) <= MAX_CONNECTED_JUMPS:
        ax.plot(
            *columns.build_steps(path),
            color=colours if isinstance(colours, str) else FOREGROUND,
            lw=0.45,
            zorder=3,
        )
    for index in np.flatnonzero(np.bincount(state + 1)[1:]):
        colour, width = (colours, 1.1) if isinstance(colours, str) else (colours[index], 1.9)
        x, y = columns.build_steps(np.where(state == index, path, np.nan))
        ax.plot(x, y, color=colour, lw=width, solid_capstyle="butt", zorder=4)


def _draw_drift(ax: Axes, columns: Decimator, ideal: xr.Dataset, view: View) -> None:
    level, drift, drift_sd = (
        view.project_values(ideal[name].to_numpy()) for name in ("level", "drift", "drift_sd")
    )
    drift = np.nanmin(level) + drift
    band = columns.reduce_min(drift - 1.96 * drift_sd), columns.reduce_max(drift + 1.96 * drift_sd)
    ax.fill_between(columns.centres, *band, color=FOREGROUND, alpha=0.22, lw=0, zorder=3)
    ax.plot(columns.centres, columns.reduce_min(drift), color=FOREGROUND, lw=0.8, ls="--", zorder=3.5)


def _draw_ribbon(ax: Axes, columns: Decimator, ideal: xr.Dataset, colours: list[str]) -> None:
    """Stack each state's mean probability in each column along the bottom of the axes."""
    state, probability = ideal["state"].to_numpy(), ideal["probability"].to_numpy()
    bottom = np.zeros(len(columns.sides))
    for index in np.flatnonzero(np.bincount(state + 1)[1:]):
        top = bottom + 0.8 * RIBBON_FRACTION * columns.reduce_mean(probability * (state == index)).repeat(2)
        ax.fill_between(
            columns.sides, bottom, top, color=colours[index], lw=0, transform=ax.get_xaxis_transform()
        )
        bottom = top


def _draw_masks(ax: Axes, columns: Decimator, codes: np.ndarray) -> list[Patch]:
    """Shade masked segments, and return a legend entry for each reason."""
    codes = columns.reduce_max(codes)
    runs, handles = Ragged.from_runs(codes), []
    left, right = columns.sides[2 * runs.starts], columns.sides[2 * runs.lasts + 1]
    for code in np.unique(codes[codes > 0]):
        style: dict[str, Any] = {
            "facecolor": "0.94",
            "edgecolor": "0.8",
            "lw": 0,
            "hatch": MASK_HATCHES[(code - 1) % len(MASK_HATCHES)],
        }
        spans = np.column_stack([left, right - left])[codes[runs.starts] == code]
        ax.broken_barh(spans.tolist(), (0, 1), transform=ax.get_xaxis_transform(), zorder=0.5, **style)
        handles.append(Patch(label=MASK_REASONS[code], **style))
    return handles
