"""A whole fit in one figure."""

from string import ascii_lowercase

import numpy as np
from matplotlib.figure import Figure, FigureBase

from smtrace.analysis.access import get_traces
from smtrace.analysis.views import EFFICIENCY, get_frame_slice, is_fret
from smtrace.figures import NotebookFigure
from smtrace.io.results import InferenceData
from smtrace.plot import distributions, kinetics, traces
from smtrace.plot.style import select_plotted_condition

WIDTH, TRACE_HEIGHT, PANEL_HEIGHT = 7.2, 1.65, 2.1  # inches; the width is that of two journal columns
MAX_CHANNEL_ROWS = 3
MASKED_TAIL = 1.25  # a trace that ends masked is shown up to this multiple of its last kept frame


def sort_traces_by_length(idata: InferenceData) -> list[int]:
    """Return the trace indices, by decreasing number of unmasked frames."""
    data = get_traces(idata)
    frames = np.bincount(data["trace"].to_numpy(), data["mask"].to_numpy() == 0)
    return np.argsort(-frames, kind="stable").tolist()


def list_row_channels(idata: InferenceData) -> list[int | str | None]:
    """Return the `channel` of each row that it takes to show a trace."""
    data = get_traces(idata)
    if is_fret(data):
        return [None, EFFICIENCY]
    return list(range(data.sizes["channel"])) if data.sizes["channel"] <= MAX_CHANNEL_ROWS else [None]


def draw_trace_rows(idata: InferenceData, trace: int | str, figure: FigureBase) -> np.ndarray:
    """Fill a figure with the rows of one trace, and return their axes."""
    rows, data = list_row_channels(idata), get_traces(idata)
    selected = data.isel(frame=get_frame_slice(data, trace))
    time, unmasked = selected["time"].to_numpy(), np.flatnonzero(selected["mask"].to_numpy() == 0)
    last = time[min(int(MASKED_TAIL * unmasked[-1]) + 10, len(time) - 1)] if unmasked.size else None
    axes = figure.subplots(len(rows), sharex=True, squeeze=False)[:, 0]
    for ax, channel in zip(axes, rows, strict=True):
        traces.trace(idata, trace, channel=channel, window=(None, last), ax=ax).label_outer()
    for ax in axes[1:]:
        ax.set_title("", loc="left")
        if legend := ax.get_legend():
            legend.remove()
    figure.align_ylabels()
    return axes


def summary(
    idata: InferenceData,
    trace: int | str | None = None,
    *,
    condition: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draw one trace, and the histogram, occupancy, transition density, dwells and rates of all traces.

    `trace` is by default the one with most unmasked frames. A notebook shows the returned figure; pass
    `figure=plt.figure()` to show it with pyplot. Of a joint fit it shows `condition`, or else the first.
    """
    idata, _ = select_plotted_condition(idata, condition)  # the trace's name starts with the condition's
    trace = sort_traces_by_length(idata)[0] if trace is None else trace
    figure = figure or NotebookFigure()
    heights = [TRACE_HEIGHT * len(list_row_channels(idata)) + 0.3, PANEL_HEIGHT - 0.1, PANEL_HEIGHT + 0.1]
    figure.set(layout_engine="constrained", size_inches=(WIDTH, sum(heights)))
    top, middle, bottom = figure.subfigures(3, height_ratios=heights, squeeze=False)[:, 0]
    along_time = draw_trace_rows(idata, trace, top)
    axes = [
        *middle.subplots(1, 2, width_ratios=(1.4, 1)),
        *bottom.subplots(1, 3, width_ratios=(1, 1.1, 1.1), gridspec_kw={"wspace": 0.06}),
    ]
    panels = (
        distributions.histogram,
        distributions.draw_occupancy,
        distributions.transitions,
        kinetics.dwells,
        kinetics.rates,
    )
    for draw, ax in zip(panels, axes, strict=True):
        draw(idata, ax=ax)  # type: ignore[operator]
    for letter, ax in zip(ascii_lowercase, [along_time[0], *axes], strict=False):
        offset = (-30 if ax.axison else -14, 6)
        ax.annotate(
            letter,
            (0, 1),
            offset,
            xycoords="axes fraction",
            textcoords="offset points",
            weight="bold",
            fontsize=11,
        )
    return figure
