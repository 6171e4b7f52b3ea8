"""From proteins, a protease and labels to a library of dye sequences."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from pyteomics import fasta, parser
from scipy.sparse import csr_array

from smtrace.peptide.files import open_text, prefix_errors
from smtrace.peptide.library import Library
from smtrace.peptide.reads import MAX_CHANNELS

RESIDUES = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
# A protease cuts at the end of each match. The first three are whatprot's; ExPASy's trypsin has exceptions.
WHATPROT_PROTEASES = {"trypsin": "[KR](?!P)", "cyanogen-bromide": "M", "endopro": "[PA]", "none": "$^"}
PROTEASES = WHATPROT_PROTEASES | {
    name.replace(" ", "-"): rule for name, rule in parser.expasy_rules.items() if name[:7] != "trypsin"
}
MAX_MISSED_CLEAVAGES = 5


def build_library(
    proteins: str | os.PathLike[str] | Mapping[str, str],
    protease: str = "trypsin",
    labels: str | Sequence[str] = "DE,C,Y",
    *,
    missed_cleavages: int = 0,
    p_missed_cleavage: float = 0.1,
) -> Library:
    """Digest proteins, label their peptides, and return the library of dye sequences.

    Parameters
    ----------
    proteins
        A FASTA file, gzipped if its name ends in .gz, or a mapping from names to sequences.
        A protein's name is the first word of its header.
    protease
        "trypsin", "cyanogen-bromide", "endopro", "none", or another key of `digestion.PROTEASES`.
    labels
        The residues of each channel: "DE,C,Y" or ["DE", "C", "Y"] puts D and E on channel 0.
    missed_cleavages
        The maximum number of uncut sites in a peptide.
    p_missed_cleavage
        The probability that a site is uncut, which weights the peptides if `missed_cleavages` is positive.
    """
    if (rule := PROTEASES.get(re.sub("[ _]", "-", str(protease).lower()))) is None:
        raise ValueError(f"protease is {protease!r}, but must be one of {', '.join(PROTEASES)}")
    if not isinstance(missed_cleavages, Integral) or not 0 <= missed_cleavages <= MAX_MISSED_CLEAVAGES:
        raise ValueError(
            f"missed_cleavages is {missed_cleavages}, but must be from 0 to {MAX_MISSED_CLEAVAGES}"
        )
    if not 0 < p_missed_cleavage < 1:
        raise ValueError(f"p_missed_cleavage is {p_missed_cleavage}, but must lie between 0 and 1")
    channels = _parse_labels(labels)
    sequences = _check_sequences(proteins) if isinstance(proteins, Mapping) else read_fasta(Path(proteins))
    symbols = str.maketrans(dict.fromkeys(RESIDUES, ".") | channels)
    p_missed, rows = p_missed_cleavage * (missed_cleavages > 0), []
    for index, (name, sequence) in enumerate(sequences.items()):
        # Without this, a site after the last residue would yield the last peptides twice.
        peptides = dict.fromkeys(parser.icleave(sequence, rule, missed_cleavages, regex=True))
        site_rank = {start: rank for rank, start in enumerate(sorted({start for start, _ in peptides}))}
        for start, peptide in peptides:
            end = start + len(peptide)
            missed_count = site_rank.get(end, len(site_rank)) - site_rank[start] - 1
            copies = p_missed**missed_count * (1 - p_missed) ** ((start > 0) + (end < len(sequence)))
            rows.append((name, peptide, peptide.translate(symbols).rstrip("."), index, copies))
    table = pd.DataFrame(rows, columns=["protein", "peptide", "dye_seq", "protein_index", "copies"])
    labelled = table[table["dye_seq"] != ""]
    if labelled.empty:
        raise ValueError(f"labels is {labels!r}, but no protein has any of those residues")
    sequence_index, dye_seqs = pd.factorize(labelled["dye_seq"])
    _, first, counts = np.unique(sequence_index, return_index=True, return_counts=True)
    indices = labelled["protein_index"].to_numpy(), sequence_index
    matrix = csr_array((labelled["copies"].to_numpy(float), indices), (len(sequences), len(dye_seqs)))
    return Library(
        dye_seqs.tolist(),
        labelled.index.to_numpy()[first],
        counts,
        matrix.sum(axis=0),
        int(max(channels.values())) + 1,
        tuple(sequences),
        matrix,
        table[["protein", "peptide", "dye_seq"]].rename_axis("id"),
    )


def read_fasta(path: Path) -> dict[str, str]:
    """Return the sequence of each protein, by the first word of its header."""
    with prefix_errors(path), open_text(path) as text:
        entries = fasta.FASTA(io.StringIO(_clean_fasta(text.read())))
        return {entry.description: entry.sequence for entry in entries}


def _clean_fasta(text: str) -> str:
    """Return the text with bare names and upper-case sequences, or raise with the number of a bad line.

    pyteomics reports no lines, and would merge a header that has no sequence into the next.
    """
    lines: list[str] = []
    header_lines: dict[str, int] = {}

    def check_last_entry() -> None:
        if lines and lines[-1].startswith(">"):
            raise ValueError(
                f"line {header_lines[lines[-1][1:]]}: protein {lines[-1][1:60]!r} has no sequence"
            )

    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(">"):
            check_last_entry()
            if not (words := line[1:].split()):
                raise ValueError(f"line {number}: the header has no protein name")
            if header_lines.setdefault(words[0], number) != number:
                raise ValueError(
                    f"line {number} repeats the protein {words[0][:60]!r} of line {header_lines[words[0]]}"
                )
            lines.append(f">{words[0]}")
        elif line and not line.startswith(";"):
            if not lines:
                raise ValueError(
                    f"line {number}: expected a FASTA header that starts with '>', not {line[:40]!r}"
                )
            residues = "".join(line.split())
            if lines[-1].endswith("*"):
                raise ValueError(f"line {number}: the sequence continues after a stop sign, '*'")
            if invalid := re.search(r"[^A-Za-z]", residues.removesuffix("*")):
                raise ValueError(f"line {number}: {invalid[0]!r} is not a one-letter amino acid code")
            lines.append(residues.upper())
    check_last_entry()
    if not lines:
        raise ValueError("the file holds no protein")
    return "\n".join(lines)


def _check_sequences(proteins: Mapping[str, str]) -> dict[str, str]:
    for name, sequence in proteins.items() or [("", "")]:
        if not re.fullmatch(r"\S+", str(name)) or not re.fullmatch("[A-Za-z]+", str(sequence)):
            raise ValueError(f"protein {name!r} needs a one-word name and a sequence of one-letter codes")
    return {str(name): str(sequence).upper() for name, sequence in proteins.items()}


def _parse_labels(labels: str | Sequence[str]) -> dict[str, str]:
    """Return the channel digit of each labelled residue."""
    groups = [group.strip().upper() for group in (labels.split(",") if isinstance(labels, str) else labels)]
    residues = "".join(groups)
    is_valid = all(groups) and set(residues) <= set(RESIDUES) and len(set(residues)) == len(residues)
    if not is_valid or not 0 < len(groups) <= MAX_CHANNELS:
        raise ValueError(
            f"labels is {labels!r}, but must give the one-letter residues of 1 to {MAX_CHANNELS} channels, "
            "each residue once, as in 'DE,C,Y'"
        )
    return {residue: str(channel) for channel, group in enumerate(groups) for residue in group}
