"""Panels of distributions: the signal, the number of states, and the jumps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import MaxNLocator

from smtrace.analysis import densities, tables
from smtrace.analysis.access import get_group
from smtrace.analysis.labels import Between
from smtrace.analysis.views import get_view
from smtrace.io.results import InferenceData
from smtrace.plot.style import (
    FOREGROUND,
    SMALL_SIZE,
    add_legend_above,
    draw_message,
    prepare_axes,
    state_colours,
)

DENSITY_COLOURS = LinearSegmentedColormap.from_list("density", ["white", "#B9C2D0", "#4A5875", "#0B1020"])


def histogram(
    idata: InferenceData,
    channel: int | str | None = None,
    *,
    bins: int | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw `smtrace.histogram`: the drift-corrected signal, its 95% predictive band, and each level's part.

    `log` puts the counts on a logarithmic axis, which shows rare levels.
    """
    table = densities.histogram(idata, channel, bins=bins)
    label = get_view(get_group(idata, "observed_data"), channel).label
    ax = prepare_axes(
        ax, label + ", drift removed" * ("drift" in get_group(idata, "trajectory")), "Frames", size=(5, 3)
    )
    edges, centres = np.append(table["left"], table["right"].iloc[-1]), (table["left"] + table["right"]) / 2
    ax.stairs(table["observed"], edges, color=FOREGROUND, lw=0.9, zorder=3, label="observed")
    band = table["predicted_lower"], table["predicted_upper"]
    ax.fill_between(centres, *band, color="0.86", lw=0, label="model, 95% band")
    ax.plot(centres, table["predicted"], color="0.55", lw=0.8)
    for level, colour in enumerate(state_colours(idata, "levels")):
        component = table[f"level_{level}"]
        ax.plot(
            centres,
            component.where(component > (0 if log else 0.003 * component.max())),
            color=colour,
            lw=1.5,
        )
    if log:
        ax.set_yscale("log")
    ax.set(xlim=edges[[0, -1]], ylim=(0.5 if log else 0, None))
    add_legend_above(ax)
    return ax


def counts(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw `smtrace.counts`: the fraction of draws in which a test supported each count."""
    table = tables.counts(idata).query("levels + states > 0")
    ax = prepare_axes(ax, "Number", "Fraction of draws", size=(3, 3))
    ax.bar(table.index - 0.19, table["levels"], 0.36, color=FOREGROUND, label="levels")
    ax.bar(table.index + 0.19, table["states"], 0.36, color="0.65", label="states")
    ax.set(xlim=(max(table.index.min() - 1.6, 0.4), table.index.max() + 1.6), ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    add_legend_above(ax)
    return ax


def draw_occupancy(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw the `occupancy` of `smtrace.levels`, with its 95% interval."""
    table = tables.levels(idata)
    ax = prepare_axes(ax, "Level", "Occupancy", size=(3, 3))
    ax.bar(table.index, table["occupancy"], 0.7, color=state_colours(idata, "levels"))
    ax.vlines(table.index, table["occupancy_lower"], table["occupancy_upper"], color=FOREGROUND, lw=1)
    ax.set_xticks(table.index[:: 1 + len(table) // 9])
    return ax


def transitions(
    idata: InferenceData,
    channel: int | str | None = None,
    *,
    between: Between = "levels",
    bins: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Draw `smtrace.transition_density`: the signal before each jump against the signal after it."""
    table = densities.transition_density(idata, channel, between=between, bins=bins)
    view, centres = get_view(get_group(idata, "observed_data"), channel), table["after"].to_numpy()[:bins]
    ax = prepare_axes(ax, f"{view.label} before", f"{view.label} after", size=(3.8, 3))
    jumps = table["jumps"].to_numpy().reshape(bins, bins).T
    low, high = centres[[0, -1]] + np.array([-0.5, 0.5]) * (centres[1] - centres[0])
    ax.set(xlim=(low, high), ylim=(low, high))
    ax.locator_params(nbins=4)
    if not jumps.any():
        return draw_message(ax, "No jump was seen")
    image = ax.imshow(
        jumps,
        DENSITY_COLOURS,
        PowerNorm(0.6, vmin=0),
        aspect="auto",
        origin="lower",
        extent=(low, high, low, high),
        interpolation="none",
    )
    ax.plot([low, high], [low, high], color="0.8", lw=0.6)
    posterior = get_group(idata, "posterior")
    marks = view.project_values(posterior["level"].median(("chain", "draw")).to_numpy())
    for level, colour in zip(marks, state_colours(idata), strict=True):
        ax.axvline(level, ymax=0.04, color=colour, lw=2.5)
        ax.axhline(level, xmax=0.04, color=colour, lw=2.5)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), ticks=MaxNLocator(4))
    bar.ax.tick_params(labelsize=SMALL_SIZE)
    bar.ax.set_title("Jumps", fontsize=SMALL_SIZE)
    bar.outline.set_linewidth(0.5)  # type: ignore[operator, unused-ignore]
    return ax
