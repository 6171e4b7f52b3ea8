"""Declare FRET correction factors, and list those that the data give."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from smtrace.analysis.corrections import CorrectionEstimator, Corrections
from smtrace.experiments.screening import get_masked_traces
from smtrace.io.traces import as_traces
from smtrace.masks.declared import DeclaredCorrections, Measurement
from smtrace.masks.detection import get_direct_excitation, has_dye_pair


def set_corrections(
    traces: Any,
    *,
    background: tuple[float, float] | None = None,
    leakage: float | Measurement | None = None,
    gamma: float | Measurement | None = None,
    direct_excitation: float | Measurement | None = None,
) -> xr.Dataset:
    """Return FRET traces with correction factors that replace the estimates from bleaching steps.

    The signal is unchanged. The factors guide `find_masks`, and enter `corrected_efficiency` in `levels`.
    Each of the last three is a number, or a pair of a value and its standard deviation.

    Parameters
    ----------
    background
        What the donor and acceptor channels read without dyes, in the units of the signal.
    leakage
        Acceptor signal over donor signal, for a donor alone.
    gamma
        Acceptor signal gained for each unit of donor signal lost to energy transfer.
    direct_excitation
        An acceptor's signal under the donor's laser, over that under its own. It needs alternating lasers.
    """
    traces = as_traces(traces)
    _check_dye_pair(traces)
    if direct_excitation is not None and get_direct_excitation(traces) is None:
        raise ValueError(
            "direct_excitation needs the acceptor's signal under its own laser; these traces lack it"
        )
    if background is not None and len(_parse_numbers("background", background)) != 2:
        raise ValueError(f"background must be a pair (donor, acceptor), not {background!r}")
    declared = DeclaredCorrections(
        background,
        _parse_measurement("leakage", leakage, 0, 1),
        _parse_measurement("gamma", gamma, 0.01, 100),
        _parse_measurement("direct_excitation", direct_excitation, 0, 1),
    )
    return declared.assign_to(traces)


def estimate_corrections(data: Any) -> pd.DataFrame:
    """Return a row per FRET correction `factor`, for traces or a result of `fit`.

    The columns are `estimate`, its 95% interval from `lower` to `upper`, its `source`, and the number of
    `molecules` behind it. A factor that is neither declared nor measurable is NaN, and `source` says why.
    """
    traces = get_masked_traces(data)
    _check_dye_pair(traces)
    factors = CorrectionEstimator(traces).corrections
    value, sd, source, count = map(np.array, zip(*factors, strict=True))
    return pd.DataFrame(
        {
            "factor": Corrections._fields,
            "estimate": value,
            "lower": value + ndtri(0.025) * sd,
            "upper": value + ndtri(0.975) * sd,
            "source": source,
            "molecules": count,
        }
    )


def _check_dye_pair(traces: xr.Dataset) -> None:
    if not has_dye_pair(traces):
        channels = traces["channel"].to_numpy().tolist()
        raise ValueError(f"FRET corrections need channels named 'donor' and 'acceptor', not {channels}")


def _parse_numbers(name: str, value: Any) -> np.ndarray:
    numbers = np.atleast_1d(value)
    if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must hold finite numbers, not {value!r}")
    return numbers


def _parse_measurement(name: str, value: Any, minimum: float, maximum: float) -> Measurement | None:
    if value is None:
        return None
    numbers = _parse_numbers(name, value)
    if len(numbers) not in (1, 2) or not minimum <= numbers[0] <= maximum or numbers[-1] < 0:
        raise ValueError(
            f"{name} must be a number from {minimum} to {maximum}, or a pair (value, standard deviation), "
            f"not {value!r}"
        )
    return float(numbers[0]), float(numbers[1:].sum())
