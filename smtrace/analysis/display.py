"""Tables that display their row count and units."""

import re
from html import escape

import pandas as pd

TIME_COLUMN = re.compile("time|duration")
RATE_COLUMN = re.compile("rate(?!_shift)")
SIGNAL_COLUMN = re.compile("level(?!_index|_shift|s)|noise|signal|drift|left$|before")


class _TableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """Accept any DataFrame, so that `pandas.testing` compares a Table with one read from a file."""
        return isinstance(instance, pd.DataFrame)


class Table(pd.DataFrame, metaclass=_TableType):
    """A DataFrame that displays its row count and the units in its `attrs`."""

    @property
    def _constructor(self) -> type[Table]:
        return Table

    def _format_footer(self) -> str:
        time_unit, signal_unit = self.attrs.get("time_unit"), self.attrs.get("signal_unit")
        parts = [f"{len(self):,} row{'s' * (len(self) != 1)}"]
        if time_unit and any(TIME_COLUMN.search(str(name)) for name in self.columns):
            parts.append(f"times in {time_unit}{'s' * (time_unit == 'frame')}")
        if time_unit and any(RATE_COLUMN.match(str(name)) for name in self.columns):
            parts.append(f"rates per {time_unit}")
        if signal_unit and any(SIGNAL_COLUMN.match(str(name)) for name in self.columns):
            parts.append(f"signal in {signal_unit}")
        return "; ".join(parts)

    def __repr__(self) -> str:
        with pd.option_context("display.show_dimensions", False):
            return f"{super().__repr__()}\n[{self._format_footer()}]"

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.show_dimensions", False):
            html = super()._repr_html_()
        return html and f"{html}<p>{escape(self._format_footer())}</p>"
