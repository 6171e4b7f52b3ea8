"""A table as every front end shows it."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class Section(NamedTuple):
    """`table` holds text, as `format_table` returns it."""

    title: str
    caption: str
    table: pd.DataFrame
    labels: str = ""  # "states" or "levels", if `label_columns` number those
    label_columns: Sequence[str] = ()
