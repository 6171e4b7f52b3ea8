"""Simulated traces to try the app on."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

import smtrace as smt
from smtrace.app.sources import Uploads
from smtrace.io.traces import split_traces


def simulate_drifting_trace() -> xr.Dataset:
    """Return one simulated trace with levels 0, 1 and 2, on a baseline that drifts further than that."""
    phase = np.linspace(-1, 1, 2000)
    drift = 1.2 * phase + 0.8 * np.sin(4 * phase)
    rate = [[0, 1.5, 0.5], [1, 0, 1], [0.5, 2, 0]]
    return smt.simulate(
        smt.HMM(3), len(phase), dt=0.02, level=[0, 1, 2], noise=0.2, rate=rate, drift=drift, seed=0
    )


def simulate_fret_traces() -> xr.Dataset:
    """Return three simulated FRET traces with efficiencies 0.7 and 0.3. The last one bleaches."""
    level, rate = [[300, 700], [700, 300]], [[0, 1], [2, 0]]
    traces = smt.simulate(smt.HMM(2), [800] * 3, dt=0.05, level=level, noise=70, rate=rate, seed=0)
    traces["signal"][-200:] -= traces["true_level"][traces["true_state"][-200:]]
    return traces.assign_coords(channel=["donor", "acceptor"])


EXAMPLES: dict[str, Callable[[], xr.Dataset]] = {
    "drift": simulate_drifting_trace,
    "FRET": simulate_fret_traces,
}


def simulate_uploads(example: str) -> Uploads:
    """Return one of `EXAMPLES` as a CSV file per trace, so that the app treats it like any other data."""
    traces, files = EXAMPLES[example](), {}
    channels = traces["channel"].values if traces.sizes["channel"] > 1 else ["signal"]
    for index, signal in enumerate(split_traces(traces), 1):
        table = pd.DataFrame(signal, np.arange(len(signal)) * traces.attrs["dt"], channels)
        text = table.to_csv(index_label="time (s)", float_format="%.4f")
        files[f"simulated-{example}-{index}.csv"] = text.encode()
    return Uploads(tuple(files), tuple(files.values()))
