"""Alternating lasers: separates the frames under the acceptor's laser from the signal."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from smtrace.io.options import format_option
from smtrace.io.recording import FRET_CHANNELS, Recording

MAX_CYCLES = 500  # inspected at the start of each trace, before most dyes bleach
MIN_CYCLES = 8
MIN_DETECTED_FRACTION = 0.25  # of a file's traces; the others may have a dark donor
MAX_LASERS = 4

ADVICE = (
    f"use {format_option('excitation', 'alternating')} if two lasers alternate, "
    f"or {format_option('excitation', 'continuous')} to read every row as signal"
)
NOTE = (
    "the rows alternate between two lasers: a frame is a pair of rows, so the frame time is twice the time "
    "between rows, and the acceptor under its own laser is stored as direct_excitation; "
    f"{format_option('excitation', 'continuous')} reads every row as signal"
)


class Alternation(NamedTuple):
    """A significant difference between the even and the odd rows of a donor."""

    donor_parity: int  # of the rows in which the donor is brighter
    is_laser: bool  # whether the other rows are as expected under the acceptor's laser


def apply_laser_column(recording: Recording, labels: np.ndarray) -> Recording:
    """Move the rows that a column attributes to another laser than the donor's out of the signal."""
    laser, lasers = pd.factorize(labels)
    if recording.channels != FRET_CHANNELS or not 2 <= len(lasers) <= MAX_LASERS:
        return recording
    donor, acceptor = recording.signal.T
    if np.count_nonzero(laser[1:] != laser[:-1]) < len(laser) / MAX_LASERS:
        return recording  # a change of power, or a shutter
    donor_laser = max(range(len(lasers)), key=lambda code: np.nan_to_num(donor[laser == code]).mean())
    is_donor_row = laser == donor_laser
    return recording._replace(
        signal=np.where(is_donor_row[:, None], recording.signal, np.nan),
        direct_excitation=np.where(is_donor_row, np.nan, acceptor) if len(lasers) == 2 else None,
    )


def find_donor_parities(
    recordings: Sequence[Recording], signals: Sequence[np.ndarray], is_fret: bool, excitation: str | None
) -> list[int] | None:
    """Return whether the donor's laser excites the even (0) or odd (1) rows of each trace.

    `signals` are the evenly spaced frames of `recordings`. Returns None if the lasers do not alternate.
    """
    has_two_channels = signals[0].shape[1] == 2
    if excitation == "alternating" and not has_two_channels:
        raise ValueError(f"excitation='alternating' needs 2 channels, not {signals[0].shape[1]}")
    if excitation == "continuous" or not has_two_channels:
        return None
    alternations = [
        _detect_alternation(signal, recording.direct_excitation is not None)
        if recording.may_alternate or excitation
        else None
        for recording, signal in zip(recordings, signals, strict=True)
    ]
    files = [recording.coordinates.get("source_file", "") for recording in recordings]
    if not excitation:
        if not any(alternation and (is_fret or alternation.is_laser) for alternation in alternations):
            return None
        _check_alternations(recordings, alternations, files, is_fret)
    for recording, alternation in zip(recordings, alternations, strict=True):
        if recording.direct_excitation is not None and not alternation:
            raise ValueError(f"trace {recording.name!r}: its lasers are separated already; omit excitation=")
    votes: Counter[str] = Counter()
    for file, alternation in zip(files, alternations, strict=True):
        votes[file] += 2 * alternation.donor_parity - 1 if alternation else 0
    is_unanimous = {
        file: abs(votes[file]) == count
        for file, count in Counter(f for f, a in zip(files, alternations, strict=True) if a).items()
    }
    return [
        alternation.donor_parity
        if alternation
        else int(votes[file] > 0)
        if is_unanimous.get(file)
        else _find_brighter_parity(signal[:, 0])
        for file, alternation, signal in zip(files, alternations, signals, strict=True)
    ]


def _check_alternations(
    recordings: Sequence[Recording],
    alternations: Sequence[Alternation | None],
    files: Sequence[str],
    is_fret: bool,
) -> None:
    """Raise a ValueError unless every file clearly has alternating lasers."""
    name = next(r.name for r, alternation in zip(recordings, alternations, strict=True) if alternation)
    if not is_fret:
        raise ValueError(
            f"trace {name!r}: the first channel is dark in every other row, as a donor is under alternating "
            f"lasers; {ADVICE}"
        )
    detected_counts = Counter(f for f, a in zip(files, alternations, strict=True) if a and a.is_laser)
    for file, trace_count in Counter(files).items():
        if detected_counts[file] < MIN_DETECTED_FRACTION * trace_count:
            cause = "but not in every trace" if detected_counts else "but is not dark in either"
            raise ValueError(f"trace {name!r}: the donor alternates between rows, {cause}; {ADVICE}")


def _find_brighter_parity(donor: np.ndarray) -> int:
    pairs = donor[: len(donor) // 2 * 2].reshape(-1, 2)
    return int(np.nansum(pairs[:, 1] - pairs[:, 0]) > 0)


def _compute_t_statistics(differences: np.ndarray) -> np.ndarray:
    """Return the t statistic of the mean of each prefix along the last axis; 0 if it has no noise."""
    counts = np.arange(1, differences.shape[-1] + 1)
    mean = differences.cumsum(-1) / counts
    variance = (differences**2).cumsum(-1) / counts - mean**2
    return np.where(variance > 1e-12 * mean**2, mean * np.sqrt((counts - 1) / variance), 0)


@np.errstate(all="ignore")
def _detect_alternation(signal: np.ndarray, has_direct: bool) -> Alternation | None:
    signal = signal[: 2 * MAX_CYCLES + 1]
    if has_direct:  # then the lasers are separated already, but the signal may still have a row for each
        is_empty = [np.isnan(signal[parity::2]).all() for parity in (0, 1)]
        return Alternation(int(is_empty[0]), True) if len(signal) > 1 and any(is_empty) else None
    cycle_count = (len(signal) - 1) // 2
    if cycle_count < MIN_CYCLES:
        return None
    even, odd = signal[: 2 * cycle_count + 1 : 2], signal[1 : 2 * cycle_count : 2]
    differences = np.array([even[:-1, 0] - odd[:, 0], even[1:, 0] - odd[:, 0]])  # a trend has opposite signs
    differences[np.isnan(differences)] = 0
    t_statistics = _compute_t_statistics(differences)
    # In white noise, about one trace in 10**8 exceeds this threshold in any prefix.
    scores = np.abs(t_statistics.sum(0)) / 2 - (6.5 + 80 / np.arange(1, cycle_count + 1))
    stop = int(scores[MIN_CYCLES - 1 :].argmax()) + MIN_CYCLES
    if not scores[stop - 1] > 0 or t_statistics[:, stop - 1].prod() <= 0:
        return None
    parity = int(t_statistics[0, stop - 1] < 0)
    cycles = np.array([even[:stop], odd[:stop]])
    bright, dim = np.roll(cycles[:, np.isfinite(cycles).all(axis=(0, 2))], parity, axis=0)
    if len(bright) < MIN_CYCLES or np.mean(np.sign(differences[0, :stop] * differences[1, :stop])) <= 0:
        return None
    is_dark = abs(dim[:, 0].mean()) < 0.5 * bright[:, 0].mean() or dim[:, 0].std() < 0.5 * bright[:, 0].std()
    is_acceptor_opposite = _compute_t_statistics(dim[:, 1] - bright[:, 1])[-1] > 5  # hum is in phase
    if is_dark or is_acceptor_opposite:
        return Alternation(parity, True)
    return Alternation(parity, False) if np.mean(bright[:, 0] > dim[:, 0]) > 0.95 else None


def merge_laser_cycles(recording: Recording, donor_parity: int) -> Recording:
    """Return one frame for each pair of evenly spaced rows."""
    source = recording.signal[:, 1] if recording.direct_excitation is None else recording.direct_excitation
    if len(recording.signal) < 2 or recording.step is None:
        raise ValueError(f"trace {recording.name!r}: has 1 row, but alternating lasers need at least 2")
    merged = recording.select_rows(slice(donor_parity, None, 2))
    direct = np.append(source[1 - donor_parity :: 2], np.nan)[: len(merged.signal)]
    return merged._replace(
        channels=FRET_CHANNELS, step=2 * recording.step, direct_excitation=direct, notes=(*merged.notes, NOTE)
    )
