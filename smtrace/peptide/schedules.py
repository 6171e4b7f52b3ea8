"""The part of the likelihood that does not depend on the read: which cycles remove which label sites.

Blocking and Edman failure do not depend on the dyes. Given a schedule, the cycles in which a site of each
channel is removed, channels that do not interact are independent. A schedule is coded, for each group of
interacting channels, as an integer with one digit per cycle: 0, or 1 + the channel's index in the group.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from smtrace.peptide.parameters import Values
from smtrace.peptide.sequence import find_sites


class Schedules(NamedTuple):
    """Every schedule of every prefix."""

    prefix: np.ndarray  # (entry,)
    probability: np.ndarray
    codes: np.ndarray  # (entry, group)


def encode_prefixes(dye_seqs: Sequence[str], length: int) -> np.ndarray:
    """Return the first `length` residues as (sequence, position): 0, or 1 + the channel."""
    sequence, position, channel = find_sites(dye_seqs)
    prefixes, is_removable = np.zeros((len(dye_seqs), length), np.int8), position < length
    prefixes[sequence[is_removable], position[is_removable]] = 1 + channel[is_removable]
    return prefixes


def factorize_rows(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each distinct row of non-negative integers, sorted, and the inverse."""
    key, key_limit = np.zeros(1, np.int64), 1
    for column in columns:
        base = int(column.max(initial=0)) + 1
        if key_limit * base >= 2**63:
            key, column = (np.unique(part, return_inverse=True)[1] for part in (key, column))
            key_limit, base = int(key.max()) + 1, int(column.max()) + 1
        key, key_limit = key * base + column, key_limit * base
    distinct, inverse = np.unique(key, return_inverse=True)
    first = np.empty(len(distinct), int)
    first[inverse[::-1]] = np.arange(len(key))[::-1]
    return first, inverse


def enumerate_schedules(
    prefixes: np.ndarray, groups: Sequence[Sequence[int]], value: Values, min_probability: float
) -> Schedules:
    """Return the schedules of (prefix, position) residues in as many cycles, site by site."""
    prefix_count, cycle_count = prefixes.shape
    waiting, no_removal = _build_waiting_tables(value, cycle_count)
    digits = np.zeros((1 + len(value["mu"]), cycle_count, len(groups)), np.int64)  # (residue, cycle, group)
    for index, group in enumerate(groups):
        for digit, channel in enumerate(group, 1):
            digits[1 + channel, :, index] = digit * (len(group) + 1) ** np.arange(cycle_count)
    positions = np.where(prefixes > 0, np.arange(cycle_count), cycle_count)
    positions = np.sort(np.pad(positions, [(0, 0), (0, 1)], constant_values=cycle_count), axis=1)

    p_blocked = value["p_initial_block"].item()
    prefix, probability = np.arange(prefix_count), np.full(prefix_count, 1 - p_blocked)
    codes, (elapsed, removed) = (
        np.zeros((prefix_count, len(groups)), np.int64),
        np.zeros((2, prefix_count), int),
    )
    parts = []
    for rank, site_positions in enumerate(positions.T):
        position = site_positions[prefix]
        gap = position + 1 - removed  # Edman steps until the next site is removed
        parts.append(
            (prefix, probability * no_removal[gap, cycle_count - elapsed] + p_blocked * (rank == 0), codes)
        )
        branches = probability[:, None] * waiting[gap]
        is_in_time = np.arange(cycle_count + 1) <= (cycle_count - elapsed)[:, None]
        parent, duration = np.nonzero((branches > min_probability) & is_in_time)
        prefix, probability = prefix[parent], branches[parent, duration]
        elapsed, removed = elapsed[parent] + duration, position[parent] + 1
        codes = codes[parent] + digits[prefixes[prefix, removed - 1], elapsed - 1]
    return Schedules(*map(np.concatenate, zip(*parts, strict=True)))


def _build_waiting_tables(value: Values, cycle_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, by (steps, cycles), P(the last step happens in that cycle) and P(it has not by then)."""
    steps, cycles = np.ogrid[: cycle_count + 2, : cycle_count + 1]
    failure, block = value["p_edman_failure"].item(), value["p_cyclic_block"].item()
    waiting = comb(cycles - 1, steps - 1) * (1 - failure) ** steps * failure ** np.maximum(cycles - steps, 0)
    waiting *= (1 - block) ** cycles
    return waiting, np.maximum(1 - waiting.cumsum(axis=1), 0)
