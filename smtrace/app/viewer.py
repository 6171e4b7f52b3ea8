"""The position in a list of traces, and the figure of one trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smtrace import plot
from smtrace.analysis.access import get_traces
from smtrace.analysis.views import EFFICIENCY, get_frame_slice, is_fret
from smtrace.app.edits import Edits, MaskedTraces
from smtrace.figures import encode_image, rasterize_figure
from smtrace.io.results import InferenceData

# In CSS pixels. Fixed margins avoid a layout pass, and let the page convert a drag into frames.
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 62, 10, 24, 42
AXES_HEIGHT, PIXELS_PER_INCH = 270, 100


@dataclass(frozen=True)
class Cursor:
    """The trace shown and its visible frames, as in a slice. Another trace is always shown whole."""

    name: str = ""
    window: tuple[int, int] | None = None

    def resolve_name(self, names: Sequence[str]) -> str:
        return self.name if self.name in names else names[0]

    def step_trace(self, names: Sequence[str], offset: int) -> Cursor:
        return Cursor(names[(names.index(self.resolve_name(names)) + offset) % len(names)])

    def resolve_window(self, frame_count: int) -> tuple[int, int]:
        """Return the window, moved to the nearest frames that exist."""
        start, stop = self.window or (0, frame_count)
        start = min(max(start, 0), frame_count - 1)
        return start, min(max(stop, start + 1), frame_count)

    def zoom_fractions(self, frame_count: int, first: float, last: float) -> Cursor:
        """Zoom to the part of the window between two fractions of its width."""
        start, stop = self.resolve_window(frame_count)
        first_frame, last_frame = start + np.clip(sorted([first, last]), 0, 1) * (stop - start)
        return replace(self, window=(round(first_frame), round(last_frame)))


@dataclass(frozen=True)
class Viewport:
    width: int = 900  # of the figure, in CSS pixels
    pixel_ratio: float = 1.0


def _draw_rows(draw: Callable[..., Axes], has_dye_pair: bool, viewport: Viewport) -> Figure:
    channels = [None, EFFICIENCY] if has_dye_pair else [None]
    width, height = viewport.width, TOP_MARGIN + BOTTOM_MARGIN + AXES_HEIGHT
    figure = Figure((width / PIXELS_PER_INCH, height / PIXELS_PER_INCH))
    margins = {"left": LEFT_MARGIN / width, "right": 1 - RIGHT_MARGIN / width, "hspace": 0.1}
    margins |= {"top": 1 - TOP_MARGIN / height, "bottom": BOTTOM_MARGIN / height}
    axes = figure.subplots(len(channels), squeeze=False, gridspec_kw=margins)[:, 0]
    for ax, channel in zip(axes, channels, strict=True):
        draw(channel=channel, ax=ax).set_title("", loc="left", y=1)
        ax.yaxis.set_label_coords(-(LEFT_MARGIN - 16) / (width - LEFT_MARGIN - RIGHT_MARGIN), 0.5)
        ax.xaxis.set_label_coords(0.5, -22 / (ax.get_position().height * height))
        if ax is not axes[-1]:
            ax.set(xticks=[], xlabel="")
        if (legend := ax.get_legend()) and ax is not axes[0]:
            legend.remove()
    return figure


def _encode_figure(figure: Figure, viewport: Viewport) -> str:
    return encode_image(rasterize_figure(figure, PIXELS_PER_INCH * viewport.pixel_ratio), compress_level=1)


def _get_times(traces: xr.Dataset, name: str) -> np.ndarray:
    return traces["time"].to_numpy()[get_frame_slice(traces, name)]


def draw_loaded_trace(
    masked: MaskedTraces, edits: Edits, name: str, window: tuple[int, int], viewport: Viewport
) -> str:
    """Return the data URI of a trace's figure, in which frames that will not be fitted are pale."""
    trace = masked.get_trace(name, edits)
    time, half_step = _get_times(trace, name), trace.attrs["dt"] / 2
    draw = partial(plot.trace, trace, window=time[[window[0], window[1] - 1]])
    figure = _draw_rows(draw, is_fret(trace), viewport)
    start, stop = edits.spans.get(name, (0, len(time))) if masked.is_included(name, edits) else (0, 0)
    for ax in figure.axes:
        for omitted in filter(len, (time[:start], time[stop:])):
            ax.axvspan(
                omitted[0] - half_step, omitted[-1] + half_step, color="white", alpha=0.6, lw=0, zorder=2.4
            )
    return _encode_figure(figure, viewport)


def count_fitted_frames(idata: InferenceData, name: str) -> int:
    return len(_get_times(get_traces(idata), name))


def draw_fitted_trace(
    idata: InferenceData, name: str, window: tuple[int, int], is_corrected: bool, viewport: Viewport
) -> str:
    traces = get_traces(idata)
    time_window = _get_times(traces, name)[[window[0], window[1] - 1]]
    draw = partial(plot.trace, idata, name, window=time_window, corrected=is_corrected)
    return _encode_figure(_draw_rows(draw, is_fret(traces), viewport), viewport)
