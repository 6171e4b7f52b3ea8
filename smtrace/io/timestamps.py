"""From timestamps to evenly spaced frames, and from many traces to one frame time."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from smtrace.io.options import SECONDS, format_option
from smtrace.io.recording import Recording

MAX_STEP_JITTER = 0.35  # of a frame: what timestamps written with too few digits can be off by
MAX_CLOCK_DRIFT = 0.002  # of the duration: what the jitter of a software clock adds up to
STEP_TOLERANCE = 0.01  # relative difference below which traces share a frame time

ASSUMED_SECONDS = "time has no unit and is taken as seconds; if it is not, use time_unit= (--time-unit)"
DT_ADVICE = "dt=SECONDS (--dt SECONDS)"
IGNORE_ADVICE = f"read with {format_option('time_unit', 'ignore')} and {DT_ADVICE}"


class Grid(NamedTuple):
    """Where the rows of one trace fall among evenly spaced frames."""

    frame_count: int
    rows: np.ndarray | slice  # the frame of each row
    start: float = 0.0
    step: float | None = None
    error: float = 0.0  # how far the timestamps leave `step` uncertain, relative to it


class Clock(NamedTuple):
    """The time axis that all traces share."""

    dt: float
    unit: str
    starts: list[float]
    notes: list[str]
    frame_times: list[float]  # of each trace; they differ only if the traces carry `frame_time`


def check_dt(dt: object) -> None:
    """Reject a frame time that is not a positive number."""
    if dt is not None and (isinstance(dt, bool) or not isinstance(dt, Real) or not 0 < float(dt) < math.inf):
        raise ValueError(f"dt must be a positive number of seconds, not {dt!r}")


def build_grid(recording: Recording) -> Grid:
    """Put the rows of a trace on an even grid, with a gap for skipped timestamps."""
    row_count = len(recording.signal)
    if recording.time is None:
        return Grid(row_count, slice(None), step=recording.step)
    time = np.asarray(recording.time, dtype=float)
    label = f"trace {recording.name!r}"
    if not np.isfinite(time).all():
        raise ValueError(f"{label}: data row {np.argmin(np.isfinite(time)) + 1} has no valid timestamp")
    if row_count == 1:
        return Grid(1, slice(None), time[0])
    steps, span = np.diff(time), float(time[-1] - time[0])
    min_step = steps.min()
    if min_step <= 0:
        row = int(np.argmax(steps <= 0))
        advice = f"If a new trace starts wherever time restarts, use {format_option('layout', 'stacked')}. "
        raise ValueError(
            f"{label}: time goes from {time[row]:g} to {time[row + 1]:g} at data row {row + 2}, but must "
            f"increase. {advice * bool(steps[row] < 0)}If the rows are evenly spaced frames of one trace, "
            f"{IGNORE_ADVICE}"
        )
    if steps.max() - min_step <= 1e-6 * min_step:
        return Grid(row_count, slice(None), time[0], _round_step(span / (row_count - 1), recording.step))
    median_step = np.median(steps)
    mean = span / (row_count - 1)  # right if no frame is skipped; in a short trace it can hide one that is
    for estimate in (recording.step, mean if row_count > 20 else None, median_step, mean, min_step):
        if estimate and (grid := _fit_grid(time, steps, estimate, recording.step)):
            return grid
    row = int(np.argmax(np.abs(steps / median_step - np.maximum(np.rint(steps / median_step), 1))))
    raise ValueError(
        f"{label}: timestamps are uneven: the usual step is {median_step:g}, but time goes from "
        f"{time[row]:g} to {time[row + 1]:g} at data row {row + 2}. Resample the trace or, if the frames "
        f"are evenly spaced, {IGNORE_ADVICE}"
    )


def _fit_grid(time: np.ndarray, steps: np.ndarray, estimate: float, stated_step: float | None) -> Grid | None:
    """Return the grid on which the steps are integer multiples of about `estimate`, if there is one."""
    single_steps = steps[np.abs(steps - estimate) <= MAX_STEP_JITTER * estimate]
    if estimate != stated_step:
        if len(single_steps) < len(steps) / 4:
            return None
        estimate = single_steps.mean()  # a long gap multiplies any error in the step
    strides = np.maximum(np.rint(steps / estimate), 1)
    rows = np.concatenate([[0], np.cumsum(strides)])
    step = float((time[-1] - time[0]) / rows[-1])
    jitter = np.abs(steps / step - strides).max()
    clock_drift = np.abs((time - time[0]) / step - rows).max()
    if not (
        jitter <= MAX_STEP_JITTER and clock_drift <= max(0.7, MAX_CLOCK_DRIFT * rows[-1]) and rows[-1] < 2**62
    ):
        return None
    return Grid(
        int(rows[-1]) + 1,
        rows.astype(np.int64),
        time[0],
        _round_step(step, stated_step),
        2 * jitter / rows[-1],
    )


def _round_step(step: float, stated_step: float | None) -> float:
    """Remove the rounding error of a measured step."""
    return (
        stated_step if stated_step and math.isclose(step, stated_step, rel_tol=1e-6) else float(f"{step:.7g}")
    )


def compute_clock(recordings: Sequence[Recording], grids: Sequence[Grid], dt: float | None) -> Clock:
    """Find the one frame time of all traces. A given `dt` overrides theirs, which must still agree."""
    if all("frame_time" in recording.coordinates for recording in recordings):
        clocks = [
            _compute_shared_clock([recording], [grid], None)
            for recording, grid in zip(recordings, grids, strict=True)
        ]
        frame_times = [clock.dt for clock in clocks]
        if len(set(frame_times)) > 1 and dt is None and all(clock.unit == "s" for clock in clocks):
            return Clock(min(frame_times), "s", [clock.starts[0] for clock in clocks], [], frame_times)
    return _compute_shared_clock(recordings, grids, dt)


def _compute_shared_clock(recordings: Sequence[Recording], grids: Sequence[Grid], dt: float | None) -> Clock:
    notes: list[str] = []
    timed: list[tuple[str, float, Grid]] = []
    untimed: list[str] = []
    scales = []
    for recording, grid in zip(recordings, grids, strict=True):
        unit = recording.time_unit
        if unit is None and grid.step is not None:
            unit = "s" if dt else _assume_unit(recording.name, grid.step, notes)
        scales.append(SECONDS.get(unit or "s"))
        if unit in SECONDS and grid.step is not None and not (grid.step == 1 and not recording.time_unit):
            timed.append((recording.name, grid.step * SECONDS[unit], grid))
        elif grid.frame_count > 1:
            untimed.append(recording.name)
    measured_step = _compute_shared_step(timed) if timed else None
    if measured_step and untimed and not dt:
        raise ValueError(
            f"trace {timed[0][0]!r} has a frame time of {measured_step:g} s, but trace {untimed[0]!r} "
            f"has none; if they share it, give {DT_ADVICE}"
        )
    units = [1.0] if all(recording.time_unit for recording in recordings) else list(SECONDS.values())
    if (
        measured_step
        and dt
        and not any(math.isclose(dt, measured_step * unit, rel_tol=1e-3) for unit in units)
    ):
        notes.append(f"dt = {dt:g} s replaces the time step of {measured_step:g} in the data")
    stated_step = next(
        (r.step * SECONDS[r.time_unit] for r in recordings if r.step and r.time_unit in SECONDS), 0
    )
    seconds = dt or measured_step or (0 if untimed else stated_step)
    step = float(seconds or 1)
    starts = [
        grid.start * (step / grid.step if grid.step else scale or step)
        for grid, scale in zip(grids, scales, strict=True)
    ]
    return Clock(step, "s" if seconds else "frame", starts, notes, [step] * len(starts))


def _assume_unit(name: str, step: float, notes: list[str]) -> str:
    """Take timestamps with no unit as seconds or frame numbers where that is the convention, with a note."""
    if step > 1:
        raise ValueError(
            f"trace {name!r}: time increases by {step:g} per frame, and nothing states whether that is "
            f"seconds or milliseconds. Use {format_option('time_unit', 'ms')} or 's', or give {DT_ADVICE}"
        )
    if step == 1:
        notes.append(
            f"time increases by 1 and has no unit, so it is taken as the frame number; give {DT_ADVICE}"
        )
        return "frame"
    notes.append(ASSUMED_SECONDS)
    return "s"


def _compute_shared_step(timed: Sequence[tuple[str, float, Grid]]) -> float:
    name, step, longest_grid = max(timed, key=lambda entry: entry[2].frame_count)
    for other, other_step, grid in timed:
        if not math.isclose(step, other_step, rel_tol=STEP_TOLERANCE + grid.error + longest_grid.error):
            raise ValueError(
                f"trace {name!r} has a time step of {step:g} but trace {other!r} has {other_step:g}; "
                "traces that are fitted together need the same frame time, so read them separately"
            )
    return step if longest_grid.step == step else float(f"{step:.12g}")
