"""Panels of experiments: rates against a covariate, contrasts, molecules and dwell histograms."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from smtrace.analysis import tables
from smtrace.analysis.access import get_group
from smtrace.analysis.conditions import list_conditions
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.populations import get_molecule_rates, has_rate_variation
from smtrace.analysis.rate_laws import check_rate_laws, get_coefficient_draws, get_rate_laws
from smtrace.experiments.contrasts import compare_conditions
from smtrace.experiments.ion_channels import compute_dwell_histogram
from smtrace.io.results import InferenceData
from smtrace.laws import Constant, Proportional
from smtrace.plot.style import (
    FOREGROUND,
    PALETTE,
    SMALL_SIZE,
    add_legend_above,
    draw_message,
    escape_mathtext,
    format_time_unit,
    prepare_axes,
    state_colours,
)

MAX_PAIR_COUNT = 8  # the fastest pairs are drawn
MAX_LINEAR_RATIO = 8  # a positive covariate with a wider range gets a logarithmic axis


def list_covariates(idata: InferenceData) -> dict[str, np.ndarray]:
    """Return the value in each condition of every covariate that differs between them."""
    traces, covariates = get_group(idata, "observed_data"), {}
    if not list_conditions(idata):
        return {}
    for name, values in traces.coords.items():
        if values.dims == ("trace_name",) and values.dtype.kind in "iuf" and name != "frame_time":
            by_condition = pd.Series(values).groupby(traces["condition"].to_numpy(), sort=False)
            if by_condition.nunique().max() == 1 and by_condition.first().nunique() > 1:
                covariates[str(name)] = by_condition.first().to_numpy()
    return covariates


def _split_pairs(
    table: pd.DataFrame, ranking: pd.DataFrame
) -> list[tuple[tuple[int, int], str, pd.DataFrame]]:
    """Return the pair, colour and rows of those pairs that have the highest `rate` in `ranking`."""
    rates = ranking.groupby(["source", "target"])["rate"].max()
    pairs, groups = (
        sorted(rates[rates > 0].nlargest(MAX_PAIR_COUNT).index),
        table.groupby(["source", "target"]),
    )
    return [(pair, PALETTE[index], groups.get_group(pair)) for index, pair in enumerate(pairs)]


def _draw_intervals(
    ax: Axes, x: np.ndarray, values: pd.DataFrame, colour: str, pair: tuple[int, int]
) -> None:
    median, lower, upper = values.to_numpy().T
    ax.vlines(x, lower, upper, color=colour, lw=1)
    ax.plot(x, median, "o", color=colour, ms=3.5, label="{} → {}".format(*pair))


def rate_laws(idata: InferenceData, covariate: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each condition's own rates against a covariate, and each law as a line with its 95% band."""
    covariates, laws = list_covariates(idata), get_rate_laws(idata)
    used = [law.covariate for law in laws.values() if not isinstance(law, Constant)]
    covariate = covariate or next((name for name in [*used, *covariates] if name in covariates), None)
    if covariate not in covariates:
        raise ValueError(
            f"covariate must be one that differs between conditions, {list(covariates)}, not {covariate!r}"
        )
    table, x = tables.rates(idata), covariates[covariate]
    ax = prepare_axes(ax, covariate, f"Rate (per {table.attrs['time_unit']})")
    is_logarithmic = x.min() > 0 and x.max() > MAX_LINEAR_RATIO * x.min()
    ax.set(xscale="log" if is_logarithmic else "linear", yscale="log")
    ax.tick_params(which="minor", labelsize=SMALL_SIZE)
    if is_logarithmic:  # Matplotlib's own labels overlap on a range of about one decade
        ax.xaxis.set(
            major_locator=LogLocator(subs=(1, 3) if x.max() < 1e3 * x.min() else (1,)),
            major_formatter="{x:g}",
            minor_formatter=NullFormatter(),
        )
    grid = (np.geomspace if is_logarithmic else np.linspace)(x.min(), x.max(), 60)
    checks, draws = (check_rate_laws(idata), get_coefficient_draws(idata)) if laws else (table, {})
    for pair, colour, rows in _split_pairs(table, table):
        if (law := laws.get(pair)) is None:
            _draw_intervals(ax, x, rows[["rate", "lower", "upper"]], colour, pair)
            continue
        rows = checks.groupby(["source", "target"]).get_group(pair)
        _draw_intervals(ax, x, rows.filter(like="free_rate"), colour, pair)
        if isinstance(law, Constant) or law.covariate == covariate:
            factor = np.where(grid > 0, grid, np.nan) if isinstance(law, Proportional) else np.ones_like(grid)
            slope = draws.get((*pair, "slope"), np.zeros(1))[:, None]
            curves = draws[*pair, "rate"][:, None] * factor * np.exp(slope * grid)
            median, lower, upper = np.quantile(curves, [0.5, 0.025, 0.975], axis=0)
            ax.fill_between(grid, lower, upper, color=colour, alpha=0.18, lw=0)
            ax.plot(grid, median, color=colour, lw=1.1)
    add_legend_above(ax, ncols=4)
    return ax


def contrasts(idata: InferenceData, reference: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw `compare_conditions` for each condition against `reference`, by default the first."""
    if not (conditions := list_conditions(idata)):
        raise ValueError("the result has no conditions; see combine_conditions")
    reference = conditions[0] if reference is None else str(reference)
    others = [name for name in conditions if name != reference]
    table = pd.concat([compare_conditions(idata, name, reference) for name in others])
    ax = prepare_axes(ax, ylabel=f"Rate over that of {reference}")
    ax.axhline(1, color=FOREGROUND, lw=0.6)
    parts = _split_pairs(table, tables.rates(idata, "levels"))
    for index, (pair, colour, rows) in enumerate(parts):
        x = np.arange(len(others)) + 0.6 * ((index + 0.5) / len(parts) - 0.5)
        _draw_intervals(ax, x, rows[["ratio", "lower", "upper"]], colour, pair)
    ax.set_xticks(range(len(others)), [escape_mathtext(name) for name in others])
    ax.set(yscale="log", xlim=(-0.5, len(others) - 0.5))
    add_legend_above(ax, ncols=4)
    return ax


def molecule_rates(idata: InferenceData, *, ax: Axes | None = None) -> Axes:
    """Draw `get_molecule_rates`, with the molecules in the order of the traces."""
    table = get_molecule_rates(idata)
    ax = prepare_axes(ax, "Fitted molecule", f"Rate (per {table.attrs['time_unit']})")
    for pair, colour, rows in _split_pairs(table, table):
        _draw_intervals(ax, np.arange(len(rows)), rows[["rate", "lower", "upper"]], colour, pair)
    ax.set_yscale("log")
    add_legend_above(ax, ncols=4)
    return ax


def dwell_histogram(idata: InferenceData, *, bins_per_decade: int = 8, ax: Axes | None = None) -> Axes:
    """Draw `compute_dwell_histogram` on a square-root scale, where each component peaks at its time constant.

    Bins hold whole frames, so counts are scaled to a common logarithmic width.
    """
    if list_conditions(idata):
        raise ValueError("the result has several conditions; pass select_condition(idata, name)")
    table, colours = (
        compute_dwell_histogram(idata, bins_per_decade=bins_per_decade),
        state_colours(idata, "levels"),
    )
    ax = prepare_axes(ax, f"Dwell time ({format_time_unit(table.attrs)})", "Dwells per bin")
    if table.empty:
        return draw_message(ax, "No dwell was\nseen to start")
    for level, rows in table.groupby("level_index"):
        start, stop, colour = rows["start"].to_numpy(), rows["stop"].to_numpy(), colours[level]
        scale, centre = 1 / (bins_per_decade * np.log10(stop / start)), np.sqrt(start * stop)
        ax.stairs(scale * rows["observed"], np.append(start, stop[-1]), color=colour, lw=0.8, baseline=None)
        ax.fill_between(
            centre, scale * rows["model_lower"], scale * rows["model_upper"], color=colour, alpha=0.18, lw=0
        )
        ax.plot(centre, scale * rows["model"], color=colour, lw=1.1, label=f"level {level}")
    ax.set_xscale("log")
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    ax.set_ylim(bottom=0)
    add_legend_above(ax, ncols=4)
    return ax


def list_experiment_figures(idata: InferenceData) -> dict[str, tuple[str, Callable[..., Axes]]]:
    """Return the caption and the function `draw(idata, ax=ax)` of each panel that applies, by file stem."""
    figures: dict[str, tuple[str, Callable[..., Axes]]] = {}
    labels = get_state_labels(idata, "levels")
    if labels.max() == 0:
        return figures
    for index, name in enumerate(list_covariates(idata)):
        caption = f"Rates against {name}, with 95% intervals. A line is a fitted law."
        figures[f"rate_laws_{index + 1}"] = caption, partial(rate_laws, covariate=name)
    if list_conditions(idata):
        figures["contrasts"] = "Ratios of rates between conditions, with 95% intervals.", contrasts
    elif len(labels) > labels.max() + 1:
        figures["dwell_histogram"] = (
            "Dwell times in logarithmic bins, and the fitted curves.",
            dwell_histogram,
        )
    if has_rate_variation(idata):
        figures["molecule_rates"] = "The rates of each molecule, with 95% intervals.", molecule_rates
    return figures
