"""Bleaching and blinking in donor and acceptor traces, as reason codes."""

from typing import NamedTuple

import numpy as np

from smtrace.io.mask_codes import ACCEPTOR_BLEACHED, BLINK, DONOR_BLEACHED
from smtrace.masks.acceptor import find_dark_acceptor, find_dark_acceptor_directly
from smtrace.masks.background import BLOCK, find_background
from smtrace.masks.declared import DeclaredCorrections
from smtrace.masks.donor import (
    MAX_LEVEL,
    estimate_brightness,
    find_dark_donor,
    find_overlong_dark,
    is_binding,
)
from smtrace.masks.ragged import Ragged
from smtrace.masks.raised_blinks import find_raised_blinks


class DyeSignals(NamedTuple):
    """The frames of a two-colour experiment."""

    signal: np.ndarray  # (channel, frame)
    trace: np.ndarray  # (frame,)
    direct: np.ndarray | None  # (frame,) acceptor emission under direct excitation
    is_named: bool  # whether the channels are known to be donor and acceptor
    declared: DeclaredCorrections

    def select_frames(self, is_selected: np.ndarray) -> DyeSignals:
        return self._replace(
            signal=self.signal.compress(is_selected, axis=1),
            trace=self.trace[is_selected],
            direct=None if self.direct is None else self.direct[is_selected],
        )


def find_dye_codes(dyes: DyeSignals) -> np.ndarray:
    """Return a code for each frame. A missing frame takes the code before it."""
    trace = dyes.trace
    codes = np.zeros(len(trace), np.int8)
    is_observed = ~np.isnan(dyes.signal).any(axis=0)
    if not is_observed.any():
        return codes
    codes[is_observed] = _classify_frames(dyes.select_frames(is_observed))
    if is_observed.all():
        return codes
    last_observed = np.maximum.accumulate(np.arange(len(trace)) * is_observed)
    return codes[last_observed] * (trace[last_observed] == trace)


def _classify_frames(dyes: DyeSignals) -> np.ndarray:
    codes, traces = np.zeros(len(dyes.trace), np.int8), Ragged.from_runs(dyes.trace)
    if not np.ptp(dyes.signal, axis=1).all():  # one colour, with a placeholder for the other
        return codes
    background = find_background(dyes.signal, traces, dyes.declared.background)
    if not (dyes.is_named or background.is_observed_at_zero):
        return codes
    signal = dyes.signal - traces.repeat_values(background.level)
    brightness = estimate_brightness(signal.sum(axis=0), traces)
    if brightness is None:
        return codes
    signal = np.clip(signal / traces.repeat_values(brightness), -MAX_LEVEL, MAX_LEVEL)

    # The frame on each side of a dark segment is partly dark, so it is masked too.
    dark = find_dark_donor(signal.sum(axis=0), traces, partial_blinks=True)
    emitting = ~traces.dilate_flags(dark)
    if not emitting.any():
        return codes
    dark[emitting] = find_raised_blinks(signal[:, emitting], Ragged.from_runs(dyes.trace[emitting]))
    emitting = ~traces.dilate_flags(dark)
    emitting_dyes = dyes._replace(signal=signal).select_frames(emitting)
    if not (dyes.is_named or _is_anticorrelated(emitting_dyes)):
        return codes
    donor_bleached = traces.keep_final_run(dark)
    blinking, bleached = np.zeros((2, len(codes)), bool)
    blinking[emitting], bleached[emitting] = _classify_acceptor(emitting_dyes, bool(donor_bleached.any()))
    is_after_fret = traces.keep_final_run(bleached | ~emitting) & traces.repeat_values(
        traces.find_maxima(bleached)
    )
    if is_binding(dark, traces):  # dark periods are dwells of the unbound state
        dark = donor_bleached = find_overlong_dark(dark, traces)
        is_after_fret &= ~traces.keep_initial_run(~bleached)

    codes[traces.dilate_flags(dark | blinking)] = BLINK
    codes[traces.dilate_flags(is_after_fret)] = ACCEPTOR_BLEACHED
    codes[traces.dilate_flags(donor_bleached)] = DONOR_BLEACHED
    return codes


def _classify_acceptor(dyes: DyeSignals, untrimmed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames in which the acceptor is dark, and those in which it is bleached."""
    traces, total = Ragged.from_runs(dyes.trace), dyes.signal.sum(axis=0)
    if dyes.direct is not None and (result := find_dark_acceptor_directly(dyes.direct, traces)):
        return result
    leakage = dyes.declared.leakage
    dark_level = None if leakage is None else leakage[0] / (1 + leakage[0])
    # Either unnamed channel could be the acceptor.
    results = [
        find_dark_acceptor(acceptor, total, traces, untrimmed=untrimmed, dark_level=dark_level)
        for acceptor in (dyes.signal[1:] if dyes.is_named else dyes.signal)
    ]
    return max(results, key=lambda pair: pair[1].sum())


def _is_anticorrelated(dyes: DyeSignals) -> bool:
    """Return whether the channels are anticorrelated while their total is constant."""
    blocks, traces = Ragged.from_runs(dyes.trace).split_blocks(BLOCK)
    means = blocks.average_groups(dyes.signal)
    first, second = means - traces.repeat_values(traces.average_groups(means))
    return bool(np.std(first + second) < min(0.25, 0.6 * np.std(first - second)))
