"""Figures of peptide results."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from smtrace.figures import NotebookFigure
from smtrace.io.results import InferenceData
from smtrace.peptide.summaries import ABUNDANCE_RESULT, get_peptide_groups, get_result_type, summary

PANEL_SIZE = (4.2, 3.0)  # inches; legible when one panel fills a phone's screen
LABELLED_PROTEINS, MAX_CURVE_POINTS, MAX_LABEL_LENGTH = 15, 500, 22
BLUE = "#0072B2"


def plot_check(idata: InferenceData, run: int = 0, *, figure: Figure | None = None) -> Figure:
    """Draw observed against expected dye counts by cycle, and intensities, with a row for each channel.

    The numbers are the result's `predictive_check` group. Pass `figure=plt.figure()` to show it with pyplot.
    """
    if get_result_type(idata) == ABUNDANCE_RESULT:
        check = get_peptide_groups(idata, ABUNDANCE_RESULT)["predictive_check"]
        figure, axes = _create_panels(figure, check.sizes["channel"])
        for channel, ax in enumerate(axes):
            _draw_dye_counts(ax, check.isel(channel=channel), is_open_ended=True)
        return figure
    groups = get_peptide_groups(idata)
    check = groups["predictive_check"].isel(run=run)
    check = check.isel(channel=check["intensity_edge"].notnull().any("edge"))
    figure, axes = _create_panels(figure, 2 * check.sizes["channel"], title_height=0.4)
    for channel in range(check.sizes["channel"]):
        _draw_dye_counts(axes[2 * channel], check.isel(channel=channel))
        _draw_intensities(axes[2 * channel + 1], check.isel(channel=channel))
    dye_seq = groups["constant_data"]["dye_seq"].values[run]
    figure.suptitle(f"Predictive check of {dye_seq} on {check['reads_checked'].item():,} reads")
    return figure


def plot_abundance(idata: InferenceData, *, figure: Figure | None = None) -> Figure:
    """Draw every protein's share by rank, and the largest shares by name, with their intervals."""
    get_peptide_groups(idata, ABUNDANCE_RESULT)
    table = summary(idata).dropna(subset="abundance").sort_values("abundance", ascending=False)
    figure, (left, right) = _create_panels(figure, 2)
    rank = np.arange(1, len(table) + 1)
    left.vlines(rank, table["lower"], table["upper"], color="0.75", linewidth=min(2, 150 / len(rank)))
    left.plot(rank, table["abundance"], ".", color=BLUE, markersize=4)
    left.set(xlabel="Rank", ylabel="Share of molecules", yscale="log")
    left.xaxis.set_major_locator(MaxNLocator(integer=True))
    left.set_title("All proteins, with intervals", fontsize="medium")
    top = table[:LABELLED_PROTEINS][::-1]
    right.hlines(rank[: len(top)], top["lower"], top["upper"], color="0.6")
    right.plot(top["abundance"], rank[: len(top)], "o", color=BLUE, markersize=4)
    right.set_yticks(
        rank[: len(top)], [name[-MAX_LABEL_LENGTH:] for name in top.index], fontsize="small", parse_math=False
    )
    right.set(xlabel="Share of molecules", xlim=(0, None))
    right.locator_params(axis="x", nbins=4)
    right.set_title("The most abundant", fontsize="medium")
    return figure


def plot_calls(calls: pd.DataFrame, *, figure: Figure | None = None) -> Figure:
    """Draw the posteriors of `classify_reads`, and the reads accepted at each false discovery rate."""
    figure, (left, right) = _create_panels(figure, 2)
    left.hist(calls["posterior"], bins=25, range=(0, 1), color=BLUE)
    left.set(xlabel="Posterior of the most probable sequence", ylabel="Reads")
    rates = np.linspace(0, 0.5, MAX_CURVE_POINTS)
    right.plot(rates, np.sort(calls["q_value"]).searchsorted(rates, "right"), color=BLUE)
    if "fdr" in calls.attrs:
        right.axvline(calls.attrs["fdr"], color="0.5", linestyle=":")
    right.set(xlabel="False discovery rate", ylabel="Accepted reads")
    return figure


def _create_panels(figure: Figure | None, count: int, title_height: float = 0) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` subfigures in two columns, and the axes of each."""
    figure, rows, columns = figure or NotebookFigure(), -(-count // 2), min(count, 2)
    figure.set(
        layout_engine="constrained",
        size_inches=(PANEL_SIZE[0] * columns, title_height + PANEL_SIZE[1] * rows),
    )
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subfigure(grid[index]).subplots() for index in range(count)]


def _draw_dye_counts(ax: Axes, check: xr.Dataset, *, is_open_ended: bool = False) -> None:
    counts = check[["dyes_observed", "dyes_expected"]].dropna("dyes", how="all").dropna("cycle")
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.85, counts.sizes["dyes"]))
    for dyes, colour in enumerate(colours):
        ax.plot(counts["cycle"], counts["dyes_expected"].isel(dyes=dyes), color=colour)
        ax.plot(
            counts["cycle"],
            counts["dyes_observed"].isel(dyes=dyes),
            "o",
            color=colour,
            ms=4,
            label=f"{dyes}{'+' * (is_open_ended and dyes == len(colours) - 1)}",
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Cycle", ylabel="Reads")
    ax.set_title(f"Channel {check['channel'].item()}: observed (dots), model", fontsize="medium")
    ax.legend(title="Apparent\ndyes", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_intensities(ax: Axes, check: xr.Dataset) -> None:
    edges = check["intensity_edge"].values
    ax.stairs(check["intensity_observed"], edges, fill=True, color="0.78", label="Observed")
    ax.stairs(check["intensity_expected"], edges, baseline=None, color=BLUE, label="Expected")
    ax.set(xlabel="Intensity (units of the reads)", ylabel="Images")
    ax.locator_params(axis="x", nbins=5)
    ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    ax.set_title(f"Channel {check['channel'].item()}: all cycles", fontsize="medium")
    ax.legend(frameon=False)
