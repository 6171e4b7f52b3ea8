"""Dye sequences: one character a residue from the N-terminus, a digit for a label site of that channel."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FIXED_PREFIX = "fixed:"  # "fixed:01" is a spot whose two dyes never change
DYE_SEQ_PATTERN = re.compile(r"\.*[0-9][.0-9]*")


class Sites(NamedTuple):
    """The label sites of several dye sequences, ordered by sequence and then by position."""

    sequence: np.ndarray
    position: np.ndarray
    channel: np.ndarray


def normalize_sequence(dye_seq: str) -> str:
    """Return a validated dye sequence or fixed spot without trailing dots."""
    if not isinstance(dye_seq, str) or not DYE_SEQ_PATTERN.fullmatch(dye_seq.removeprefix(FIXED_PREFIX)):
        raise ValueError(
            f"{dye_seq!r} is not a dye sequence: write '.' for a plain residue and a channel digit "
            "for each label site, with at least one site, as in '.0..1'"
        )
    return str(dye_seq).rstrip(".")


def is_fixed(dye_seq: str) -> bool:
    return dye_seq.startswith(FIXED_PREFIX)


def count_required_channels(*dye_seqs: str) -> int:
    """Return the number of channels that the sequences use between them."""
    return max(int(max(normalize_sequence(dye_seq).removeprefix(FIXED_PREFIX))) for dye_seq in dye_seqs) + 1


def find_sites(dye_seqs: Sequence[str]) -> Sites:
    """Return the label sites of validated sequences."""
    lengths = np.array([len(dye_seq) for dye_seq in dye_seqs])
    characters = np.frombuffer("".join(dye_seqs).encode(), np.uint8)
    index = np.flatnonzero((characters >= ord("0")) & (characters <= ord("9")))
    sequence = np.searchsorted(ends := lengths.cumsum(), index, side="right")
    return Sites(sequence, index - (ends - lengths)[sequence], characters[index].astype(int) - ord("0"))


def count_sites(dye_seqs: Sequence[str], channel_count: int) -> np.ndarray:
    """Return the number of label sites by (sequence, channel)."""
    sites = find_sites(dye_seqs)
    counts = np.bincount(
        sites.sequence * channel_count + sites.channel, minlength=len(dye_seqs) * channel_count
    )
    return counts.reshape(-1, channel_count)


def list_candidates(dye_seq: str, cycle_count: int) -> dict[str, str]:
    """Return the description of each likely contaminant of `dye_seq`, by its dye sequence."""
    dyes = sorted(dye_seq.replace(".", ""))
    candidates: dict[str, str] = {}

    def add_candidate(sequence: str, description: str) -> None:
        if (sequence := sequence.rstrip(".")) and sequence != dye_seq:
            candidates.setdefault(sequence, description)

    for position, residue in enumerate(dye_seq):
        if residue != ".":
            add_candidate(f"{dye_seq[:position]}.{dye_seq[position + 1 :]}", "a missing dye")
    for position in range(min(len(dye_seq), cycle_count - 1)):
        add_candidate(dye_seq[:position] + dye_seq[position + 1 :], "a deleted residue")
        add_candidate(f"{dye_seq[:position]}.{dye_seq[position:]}", "an inserted residue")
    for dye in dict.fromkeys(dyes):
        for position in range(cycle_count):
            add_candidate("." * position + dye, "another peptide with one dye")
        add_candidate(FIXED_PREFIX + dye, "a fixed spot")
    add_candidate(FIXED_PREFIX + "".join(dyes), "a fixed spot")
    return candidates
