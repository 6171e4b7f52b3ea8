"""What all panels share: colours, lettering and axes. Nothing here changes matplotlib's settings."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from smtrace.analysis.conditions import list_conditions, select_condition
from smtrace.analysis.labels import Between, get_state_labels
from smtrace.io.results import InferenceData

# Okabe and Ito's palette, then Paul Tol's muted one. Both are safe for colour-blind readers.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#999933", "#882255", "#44AA99", "#DDCC77", "#AA4499"),
)
FOREGROUND = "0.15"
LABEL_SIZE, SMALL_SIZE = 9, 8
MAX_LEGEND_ENTRIES = 8


def state_colours(idata: InferenceData, between: Between = "states") -> list[str]:
    """Return the colour of each state, or of each level, which is that of its first state."""
    first_states = np.unique(get_state_labels(idata, between), return_index=True)[1]
    return [PALETTE[state % len(PALETTE)] for state in first_states]


def select_plotted_condition(idata: InferenceData, condition: str | None) -> tuple[InferenceData, str]:
    """Return the result and name of `condition`, by default the first. Without conditions the name is ""."""
    condition = next(iter(list_conditions(idata)), None) if condition is None else str(condition)
    return (idata, "") if condition is None else (select_condition(idata, condition), condition)


def escape_mathtext(text: str) -> str:
    """Return text that matplotlib draws as it is, not as mathematics."""
    return text.replace("$", r"\$")


def format_time_unit(attrs: dict) -> str:
    return "s" if attrs["time_unit"] == "s" else "frames"


def prepare_axes(
    ax: Axes | None, xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (4, 3)
) -> Axes:
    """Return labelled axes in the common style: those given, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL_SIZE)
    for axis, label in ((ax.xaxis, xlabel), (ax.yaxis, ylabel)):
        axis.set_label_text(escape_mathtext(label), fontsize=LABEL_SIZE)
        axis.get_offset_text().set_fontsize(SMALL_SIZE)
    return ax


def add_legend_above(ax: Axes, **options: Any) -> None:
    """Put the legend in a row above the axes, where it hides no data."""
    if ax.get_legend_handles_labels()[0] or "handles" in options:
        spacing: dict[str, Any] = {
            "handlelength": 1.2,
            "handletextpad": 0.4,
            "columnspacing": 1.0,
            "borderaxespad": 0.0,
        }
        position: dict[str, Any] = {
            "loc": "lower right",
            "bbox_to_anchor": (1, 1),
            "ncols": MAX_LEGEND_ENTRIES,
        }
        ax.legend(frameon=False, fontsize=SMALL_SIZE, **spacing | position | options)


def draw_message(ax: Axes, message: str) -> Axes:
    """Write why a panel is empty."""
    ax.text(
        0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", fontsize=LABEL_SIZE, color="0.4"
    )
    return ax
