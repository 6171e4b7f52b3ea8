"""Tables as text: each estimate beside its interval, with only the digits that the interval warrants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

MAX_FIXED_DIGITS = 7  # before or after the point; longer numbers take an exponent
HEADINGS = {
    "level_index": "level",
    "n_states": "states",
    "p_value": "p-value",
    "r_hat": "R-hat",
    "ess": "ESS",
    "ess_tail": "tail ESS",
}


def format_interval(value: float, lower: float, upper: float) -> str:
    """Return text such as "0.52 (0.41 to 0.66)"."""
    if math.isnan(value):
        return ""
    widths = [width for width in (value - lower, upper - value) if 0 < width < math.inf]
    if not widths:
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"
    resolution = max(min(widths), min(max(widths), abs(value)) / 10)
    if 0 <= lower <= value < upper / 1000 and math.isfinite(upper):  # only the upper bound is informative
        return f"< {upper:.2g}"
    decimals = 1 - math.floor(math.log10(resolution))

    def format_bound(number: float) -> str:
        if not abs(number) <= 1000 * (abs(value) + min(widths)):
            return f"{number:.2g}"
        number = round(number, decimals) + 0.0
        if abs(number) < 10**MAX_FIXED_DIGITS and decimals <= MAX_FIXED_DIGITS:
            return f"{number:.{max(decimals, 0)}f}"
        return f"{number:.{min(math.floor(math.log10(abs(number))) + decimals + 1, 15)}g}" if number else "0"

    return f"{format_bound(value)} ({format_bound(lower)} to {format_bound(upper)})"


def format_value(value: Any) -> str:
    """Return a table cell that has no interval, with three significant digits or all its integer digits."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.0f}" if 100 <= abs(float(value)) < 1e7 else f"{value:.3g}"
    return "" if value is None or value is pd.NA else str(value)


def format_setting(value: Any) -> str:
    """Return a setting of a model or its priors, given as JSON data."""
    match value:
        case bool() | None:
            return {True: "on", False: "off", None: "auto"}[value]
        case list():
            return f"({', '.join(map(format_setting, value))})"
        case dict():
            return f"({', '.join(f'{name}: {format_setting(item)}' for name, item in value.items())})"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _find_bounds(columns: Sequence[str]) -> dict[str, list[str]]:
    """Return the bounds of each estimate: `x_lower` and `x_upper`, or `lower` and `upper` right after it."""
    bounds = {name: [f"{name}_lower", f"{name}_upper"] for name in columns}
    if "lower" in columns:
        bounds[columns[columns.index("lower") - 1]] = ["lower", "upper"]
    return {name: pair for name, pair in bounds.items() if set(pair) <= set(columns)}


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table as text, with units in its headings. `attrs["units"]` adds units by column."""
    signal_unit, time_unit = table.attrs.get("signal_unit"), table.attrs.get("time_unit")
    kind_units = {"level": signal_unit, "noise": signal_unit, "lifetime": time_unit}
    kind_units["rate"] = time_unit and f"per {time_unit}"
    column_units = table.attrs.get("units", {})
    table = table.reset_index(drop=table.index.name is None)
    bounds, columns = _find_bounds(list(table)), {}
    for name in table.columns.drop([bound for pair in bounds.values() for bound in pair]):
        heading, unit = HEADINGS.get(name, name.replace("_", " ")), column_units.get(name)
        if name in bounds:
            kind, _, channel = name.partition("_")
            if kind in ("level", "noise"):
                heading = f"{'signal' if kind == 'level' else kind} {channel}".strip()
            unit = unit or kind_units.get(kind)
            cells = [format_interval(*row) for row in table[[name, *bounds[name]]].to_numpy(float).tolist()]
        elif name == "r_hat":
            cells = [f"{value:.3f}" for value in table[name]]
        else:
            cells = list(map(format_value, table[name]))
        columns[f"{heading} ({unit})" if unit else heading] = cells
    return pd.DataFrame(columns, dtype=str)
