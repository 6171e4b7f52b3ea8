"""Panels of kinetics: how long dwells last, and the rates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import NullLocator

from smtrace.analysis import tables
from smtrace.analysis.dwells import survival
from smtrace.analysis.labels import Between
from smtrace.io.results import InferenceData
from smtrace.plot.distributions import DENSITY_COLOURS
from smtrace.plot.style import (
    FOREGROUND,
    LABEL_SIZE,
    MAX_LEGEND_ENTRIES,
    SMALL_SIZE,
    add_legend_above,
    draw_message,
    escape_mathtext,
    format_time_unit,
    prepare_axes,
    select_plotted_condition,
    state_colours,
)

MAX_LINEAR_RATIO = 15  # where the longest dwells of two levels differ more than this, time is logarithmic
MAX_DIAGRAM_STATES = 4  # more states than this are drawn as a matrix
MAX_ANNOTATED_STATES = 7  # a larger matrix has a colour bar instead of numbers
MIN_EXPECTED_JUMPS = 0.5  # a rate that gives fewer jumps in the whole recording is not drawn


def dwells(
    idata: InferenceData, between: Between = "levels", *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw `smtrace.survival`: Kaplan-Meier estimates as dots, and the model as a line with its 95% band."""
    idata, condition = select_plotted_condition(idata, condition)
    table, colours = survival(idata, between), state_colours(idata, between)
    ax = prepare_axes(
        ax,
        f"Dwell time ({format_time_unit(table.attrs)})" + f", {condition}" * bool(condition),
        "Fraction surviving",
    )
    ax.set_yscale("log")
    ax.yaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())  # mathtext and minor ticks are slow
    if table.empty:
        ax.set_ylim(0.01, 1.15)
        return draw_message(ax, "No dwell was\nseen to start")
    table = table[table["at_risk"] >= np.minimum(table.groupby("source")["at_risk"].transform("max"), 1)]
    for label, curve in table.groupby("source"):
        colour, observed = colours[label], curve[curve["observed"] > 0]
        ax.fill_between(
            curve["time"], curve["model_lower"], curve["model_upper"], color=colour, alpha=0.18, lw=0
        )
        ax.plot(curve["time"], curve["model"], color=colour, lw=1.1, label=str(label))
        ax.plot(observed["time"], observed["observed"], "o", color=colour, ms=2.4, mew=0)
    max_times = table.groupby("source")["time"].max()
    if max_times.max() > MAX_LINEAR_RATIO * max_times.min():
        ax.set_xscale("log")
    else:
        ax.set_xlim(left=0)
    ax.set_ylim(min(0.5 / max(table["at_risk"].max(), 1), 0.08), 1.15)
    if len(max_times) <= MAX_LEGEND_ENTRIES:
        ax.get_lines()[0].set_label(f"{between[:-1]} {max_times.index[0]}")
        add_legend_above(ax, ncols=4)
    return ax


def rates(
    idata: InferenceData, between: Between = "states", *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw `smtrace.rates` as arrows between discs that grow with occupancy; past four states, as a matrix.

    A rate too low to give half a jump in the whole recording is left out.
    """
    idata, condition = select_plotted_condition(idata, condition)
    table, colours = tables.rates(idata, between), state_colours(idata, between)
    occupancy = (tables.states if between == "states" else tables.levels)(idata)["occupancy"].to_numpy()
    duration = int((idata["trajectory"]["state"] >= 0).sum()) * idata["posterior"].attrs["dt"]
    title = f"Rates between {between} (per {table.attrs['time_unit']})"
    table = table[table["rate"] * occupancy[table["source"]] * duration >= MIN_EXPECTED_JUMPS]
    ax = prepare_axes(ax, size=(3.6, 3.2))
    ax.set_title(title + f", {escape_mathtext(condition)}" * bool(condition), fontsize=SMALL_SIZE)
    if len(colours) <= MAX_DIAGRAM_STATES:
        _draw_diagram(ax, table, occupancy, colours)
    else:
        _draw_matrix(prepare_axes(ax, "To", "From"), table, colours)
    return ax


def _format_rate(rate: float) -> str:
    """Return two significant figures."""
    return f"{float(f'{rate:.2g}'):g}" if rate >= 10 else f"{rate:#.2g}"


def _draw_label(ax: Axes, position: complex, text: str, va: str = "center", **style: Any) -> None:
    ax.text(position.real, position.imag, text, ha="center", va=va, **style)


def _draw_diagram(ax: Axes, table: pd.DataFrame, occupancy: np.ndarray, colours: list[str]) -> None:
    count = len(colours)
    # Positions are complex numbers, clockwise from the lower left.
    positions = np.exp(-1j * np.pi * (0.5 + (1 + 2 * np.arange(count)) / count)) * (count > 1)
    positions -= 0.5j * (positions.imag.max() + positions.imag.min())
    positions *= 1 / max(positions.real.max(), 0.5)
    radii = 0.15 + 0.17 * np.sqrt(occupancy)
    for index, (position, radius, colour) in enumerate(zip(positions, radii, colours, strict=True)):
        ax.add_patch(Circle((position.real, position.imag), radius, color=colour, lw=0))
        _draw_label(
            ax, position, str(index), va="center_baseline", color="white", weight="bold", size=LABEL_SIZE
        )
    for source, target, rate in table[["source", "target", "rate"]].itertuples(index=False):
        along = (positions[target] - positions[source]) / abs(positions[target] - positions[source])
        start = positions[source] + along * (radii[source] + 0.04 + 0.065j)
        end = positions[target] - along * (radii[target] + 0.04 - 0.065j)
        width = 0.6 + 1.6 * np.sqrt(rate / table["rate"].max())
        ax.add_patch(
            FancyArrowPatch(
                (start.real, start.imag),
                (end.real, end.imag),
                arrowstyle="-|>",
                mutation_scale=8,
                lw=width,
                color=colours[source],
                shrinkA=0,
                shrinkB=0,
            )
        )
        crosses = count == MAX_DIAGRAM_STATES and abs(source - target) == 2
        middle = start + (end - start) * (0.24 if crosses else 0.5) + 0.17j * along
        angle = (np.angle(along, deg=True) + 90) % 180 - 90
        _draw_label(
            ax,
            middle,
            _format_rate(rate),
            rotation=angle,
            rotation_mode="anchor",
            size=SMALL_SIZE,
            color=FOREGROUND,
        )
    ax.set(xlim=(-1.35, 1.35), ylim=(-1.35, 1.35), aspect="equal")
    ax.set_axis_off()
    if table.empty:
        ax.text(0, -0.7, "No jump was seen", ha="center", fontsize=LABEL_SIZE, color="0.4")


def _draw_matrix(ax: Axes, table: pd.DataFrame, colours: list[str]) -> None:
    count = len(colours)
    if table.empty:
        draw_message(ax, "No jump was seen")
        return
    matrix = np.full((count, count), np.nan)
    matrix[table["source"], table["target"]] = table["rate"]
    norm = LogNorm(table["rate"].min() / 2, table["rate"].max())
    image = ax.imshow(matrix, DENSITY_COLOURS, norm, interpolation="none")
    ticks = np.arange(0, count, 1 + count // 13)
    ax.set(xticks=ticks, yticks=ticks)
    ax.scatter(range(count), range(count), c=colours, s=350 / count, lw=0)
    if count > MAX_ANNOTATED_STATES:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1))).ax.tick_params(
            which="both", labelsize=SMALL_SIZE
        )
        return
    for source, target, rate in table[["source", "target", "rate"]].itertuples(index=False):
        colour = "white" if norm(rate) > 0.5 else FOREGROUND
        ax.text(
            target, source, _format_rate(rate), ha="center", va="center", fontsize=34 / count, color=colour
        )
