"""The two ways to label frames, by state or by level, and the units that tables carry."""

from typing import Literal

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_group
from smtrace.analysis.display import Table
from smtrace.io.results import InferenceData

Between = Literal["states", "levels"]


def get_state_labels(idata: InferenceData, between: Between) -> np.ndarray:
    """Return each state's label: its index, or that of its level."""
    if between not in ("states", "levels"):
        raise ValueError(f"between must be 'states' or 'levels', not {between!r}")
    index = get_group(idata, "posterior")["level_index"].to_numpy()
    return np.arange(len(index)) if between == "states" else index


def relabel_states(state: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label of each frame's state. Masked frames keep their -1."""
    return np.append(labels, -1).astype(np.int8)[state]


def attach_units(table: pd.DataFrame, idata: InferenceData) -> pd.DataFrame:
    """Return the table with the units of time and signal in its `attrs`."""
    attrs = get_group(idata, "posterior").attrs
    result = Table(table)
    result.attrs = table.attrs | {name: attrs[name] for name in ("time_unit", "signal_unit")}
    return result
