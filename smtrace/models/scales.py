"""Rough, robust sizes of the data, from which default priors and working units are set."""

from typing import NamedTuple

import numpy as np

QUARTILE_OF_STEP = 0.4506  # lower quartile of |a - b| for independent standard normals
MAX_FRAMES = 200_000  # quantiles of more frames than this are no better


class Scales(NamedTuple):
    """Each field has one value per channel, in signal units."""

    centre: np.ndarray  # the median
    reach: np.ndarray  # how far levels may lie from the centre
    noise: np.ndarray  # frame-to-frame standard deviation
    quantum: np.ndarray  # the step to which values are rounded; tiny for continuous data

    @classmethod
    def build_default(cls, channels: int) -> Scales:
        """Return scales for levels of about 1 and noise of about 0.1."""
        return cls(*(np.full(channels, value) for value in (0.0, 1.0, 0.3, 0.0)))


def measure_scales(signal: np.ndarray, names: list[str]) -> Scales:
    """Return the scales of a (frame, channel) signal."""
    return Scales(*np.transpose([_measure_channel(*pair) for pair in zip(signal.T, names, strict=True)]))


def _measure_channel(values: np.ndarray, name: str) -> tuple[float, float, float, float]:
    values = values[~np.isnan(values)]
    if values.size < 2:
        raise ValueError(f"channel {name!r} has {values.size} usable frames; a fit needs at least 2")
    stride = 1 + values.size // MAX_FRAMES
    steps = np.abs(np.diff(values))
    if not steps.any():
        raise ValueError(
            f"channel {name!r} is constant at {values[0]:g}, so it has no noise or states to fit"
        )
    quantum = np.diff(np.unique(np.concatenate([values[::stride], [values.min(), values.max()]]))).min()
    quartile = np.quantile(steps[::stride], 0.25)
    if quartile <= 3 * quantum:  # ties spoil the quartile of coarse or mostly constant data
        quartile = QUARTILE_OF_STEP * np.sqrt(
            np.mean(np.minimum(steps, 3 * np.median(steps[steps > 0])) ** 2) / 2
        )
    noise = max(quartile / QUARTILE_OF_STEP, quantum / np.sqrt(12))
    centre = np.median(values[::stride])
    # A level is held for two frames running; a spike is not.
    low, high = np.maximum(values[1:], values[:-1]).min(), np.minimum(values[1:], values[:-1]).max()
    return centre, max(high - centre, centre - low, 3 * noise), noise, quantum
