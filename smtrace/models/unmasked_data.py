"""The part of the traces that a model describes."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from smtrace.io.mask_codes import BLINK
from smtrace.io.recording import FRET_CHANNELS
from smtrace.models.scales import Scales, measure_scales
from smtrace.models.settings import Model
from smtrace.models.terms.varying_brightness import compute_brightness, detect_varying_brightness


class UnmaskedData(NamedTuple):
    """Traces without their masked ends. Masked frames in between are missing."""

    signal: np.ndarray  # (frame, channel)
    lengths: np.ndarray  # (trace,)
    scales: Scales
    dt: float
    kept: np.ndarray  # (original frame,) True for the frames in `signal`
    fret: bool  # whether the channels are a donor and an acceptor
    brightness: np.ndarray | None = None  # (frame,) each total over the mean total, if the model uses it
    is_filtered: bool = False  # whether the frames were thinned because they had passed a steep filter
    blink_count: int = 0  # of masked blinks

    def split_traces(self, along_frames: np.ndarray) -> list[np.ndarray]:
        """Cut an array along `frame` into one view per trace."""
        return np.split(along_frames, np.cumsum(self.lengths)[:-1])

    def is_counts(self) -> bool:
        """Return whether every value could be a photon count."""
        if (self.scales.quantum < 1).any():
            return False
        return not (self.signal < 0).any() and not (self.signal % 1 > 0).any()

    def describe_varying_brightness(self) -> str:
        """Return how the total of a donor and an acceptor varies, or else ""."""
        return detect_varying_brightness(self.signal, self.lengths, self.blink_count) if self.fret else ""

    def prepare_for(self, model: Model) -> UnmaskedData:
        """Return the data that the model's densities describe.

        With `varying_brightness` and Normal noise, that is one channel: the second, at the mean brightness.
        """
        if not model.varying_brightness:
            return self
        brightness = compute_brightness(self.signal, self.lengths, poisson=bool(model.poisson))
        is_missing, brightness = np.isnan(brightness)[:, None], np.nan_to_num(brightness, nan=1.0)
        signal = np.where(is_missing, np.nan, self.signal)
        if model.poisson:
            return self._replace(signal=signal, brightness=brightness)
        signal = signal[:, 1:] / brightness[:, None]
        scales = measure_scales(signal, ["acceptor"])
        return self._replace(signal=signal, scales=scales, fret=False, brightness=brightness)


def select_unmasked(traces: xr.Dataset) -> UnmaskedData:
    """Apply the `mask` of the traces, if they have one, and measure what is left."""
    signal, trace = traces["signal"].to_numpy(), traces["trace"].to_numpy()
    kept, blink_count = np.ones(len(signal), bool), 0
    if "mask" in traces and (masked := traces["mask"].to_numpy() != 0).any():
        if masked.all():
            raise ValueError("every frame is masked; smtrace.mask_table shows why")
        blink_count = int((np.diff(traces["mask"].to_numpy() == BLINK, prepend=False)).sum()) // 2
        bounds = np.flatnonzero(np.diff(trace)) + 1
        for keep, unmasked in zip(np.split(kept, bounds), np.split(~masked, bounds), strict=True):
            keep &= np.logical_or.accumulate(unmasked) & np.logical_or.accumulate(unmasked[::-1])[::-1]
            keep[0] |= not unmasked.any()  # a trace that is masked throughout keeps its index
        signal, trace = np.where(masked[:, None], np.nan, signal)[kept], trace[kept]
    channels = [str(name) for name in traces["channel"].values]
    scales, fret = measure_scales(signal, channels), tuple(channels) == FRET_CHANNELS
    return UnmaskedData(
        signal,
        np.bincount(trace),
        scales,
        traces.attrs["dt"],
        kept,
        fret,
        None,
        "filtered" in traces.attrs,
        blink_count,
    )
