"""What each channel reads when the donor is dark."""

from typing import NamedTuple

import numpy as np

from smtrace.masks.ragged import Ragged

BLOCK = 8  # frames averaged to read a level
TAIL_BLOCKS = 5  # blocks at the end of a trace, whose median is its final level
NEAR_ZERO = 0.15  # as a fraction of the step from emitting to dark


class Background(NamedTuple):
    level: np.ndarray  # (channel, trace)
    is_observed_at_zero: bool  # traces drop to a floor permanently, and it is near zero in both channels


class Floors(NamedTuple):
    """The level that each trace ends on."""

    level: np.ndarray  # (channel, trace)
    step: np.ndarray  # from there up to the emitting total
    dark: np.ndarray  # it behaves like a background
    is_permanent: np.ndarray  # the trace rarely visits it before its final dwell
    changes_ratio: np.ndarray  # the step is more than a scaling of both channels


def find_background(
    signal: np.ndarray, traces: Ragged, declared: tuple[float, float] | None = None
) -> Background:
    """Pool the floors that traces end on. The background is zero unless they show otherwise."""
    if declared is not None:
        return Background(np.repeat(np.array(declared)[:, None], len(traces.starts), axis=1), False)
    floors = _find_floors(signal, traces)
    at_zero = floors.dark & (np.abs(floors.level).max(axis=0) < NEAR_ZERO * floors.step)
    raised = floors.dark & floors.changes_ratio & ~at_zero
    totals = floors.level.sum(axis=0)
    agree = raised.sum() >= 3 and compute_robust_sd(totals[raised]) < 0.1 * np.median(floors.step[raised])
    if not agree:  # a camera's offset is similar in both channels, unlike a dim FRET state
        raised &= np.ptp(floors.level, axis=0) < np.abs(totals) / 3
    is_raised = raised.sum() > at_zero.sum() and raised.mean() >= (0.05 if agree else 0.3)
    selected = raised if is_raised else at_zero
    if not selected.any():
        return Background(np.zeros_like(floors.level), False)

    shared = np.median(floors.level[:, selected], axis=1, keepdims=True)
    scatter = 4 * compute_robust_sd(totals[selected])
    tolerance = np.where(
        floors.dark,
        np.maximum(scatter, 0.2 * floors.step),
        min(scatter, 0.35 * np.median(floors.step[selected])),
    )
    uses_trace_floor = np.abs(totals - shared.sum()) <= tolerance
    is_observed_at_zero = not is_raised and floors.is_permanent[selected].mean() > 0.5
    return Background(np.where(uses_trace_floor, floors.level, shared), is_observed_at_zero)


def compute_robust_sd(values: np.ndarray) -> float:
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def _find_floors(signal: np.ndarray, frames: Ragged) -> Floors:
    blocks, traces = frames.split_blocks(BLOCK)
    means, noise = blocks.average_groups(signal), frames.estimate_noise(signal) / np.sqrt(BLOCK)
    tail = np.maximum(traces.lasts - np.arange(TAIL_BLOCKS)[:, None], traces.starts)
    final = np.median(means[:, tail], axis=1)
    height = (means - traces.repeat_values(final)).sum(axis=0)
    step = traces.average_groups(height, height > 0.3 * traces.repeat_values(traces.find_peaks(height)))
    emitting = height > traces.repeat_values(step) / 2
    low = ~traces.dilate_flags(emitting)
    level = traces.average_groups(means, low & (height < traces.repeat_values(step) / 4), final)
    above = means - traces.repeat_values(level)

    clear = (step > 4 * np.hypot(*noise)) & (traces.sum_groups(low) >= 2)
    sudden = traces.find_maxima(traces.get_previous(height) - traces.get_following(height)) > 0.6 * step
    flat = (traces.estimate_sd(above, low) < 0.06 * step + 1.2 * noise).all(axis=0)
    lowest = (traces.find_peaks(-above) < 0.1 * step + 2.5 * noise).all(axis=0)
    lowest &= (traces.average_groups(above, emitting) > -0.1 * step).all(axis=0)
    ended = traces.keep_final_run(~emitting)
    is_permanent = (traces.average_groups(~emitting, ~ended) < 0.25) & (traces.sum_groups(ended) >= 2)
    dark = clear & sudden & flat & lowest & (is_permanent | (traces.average_groups(emitting) < 0.25))

    donor, acceptor = traces.repeat_values(level)
    cross_product = (
        above[1] * donor - above[0] * acceptor
    )  # zero along the ray from the origin through the floor
    changes_ratio = traces.estimate_sd(cross_product, emitting) > 2.5 * traces.estimate_sd(cross_product, low)
    return Floors(level, step, dark, is_permanent, changes_ratio)
