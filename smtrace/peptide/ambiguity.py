"""What a labelling scheme cannot distinguish in a given number of cycles.

Reads depend on a dye sequence only through its signature: the removable residues and the site counts.
"""

from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from smtrace.peptide.library import Library, LibrarySource, as_library
from smtrace.peptide.reads import MAX_CYCLES
from smtrace.peptide.schedules import encode_prefixes, factorize_rows
from smtrace.peptide.sequence import count_sites

UNDETECTABLE = -1


class Ambiguities(NamedTuple):
    """Rows of one `group` give identically distributed reads."""

    peptides: pd.DataFrame  # dye_seq, group, group_size in peptides; protein and peptide, if they are known
    proteins: pd.DataFrame  # dye_seqs, unique_dye_seqs, group, group_size


def find_ambiguities(library: LibrarySource, cycles: int) -> Ambiguities:
    """Return the labelled peptides and the proteins, in groups that `cycles` images cannot tell apart.

    A protein's unique dye sequences are those whose group occurs in no other group of proteins.
    A protein with no labelled peptide has an empty group name.
    """
    if not isinstance(cycles, Integral) or not 0 < cycles <= MAX_CYCLES:
        raise ValueError(f"cycles is {cycles}, but must be an integer from 1 to {MAX_CYCLES}")
    library = as_library(library)
    signature = compute_signatures(library, cycles)
    _, first = np.unique(signature, return_index=True)
    sizes = np.bincount(signature, library.peptide_counts).astype(int)
    columns = {
        "dye_seq": library.dye_seqs,
        "group": library.ids[first][signature],
        "group_size": sizes[signature],
    }
    peptides = pd.DataFrame(columns, pd.Index(library.ids, name="id"))
    if library.peptides is not None:
        peptides = library.peptides.join(
            peptides.set_index("dye_seq"), on="dye_seq", how="inner"
        ).sort_index()
    if library.copies is None:
        return Ambiguities(peptides, pd.DataFrame())

    group = group_proteins(library, signature)
    copies = library.copies.tocoo()
    pairs = pd.DataFrame(
        {"protein": copies.row, "signature": signature[copies.col], "group": group[copies.row]}
    )
    pairs["is_unique"] = pairs.groupby("signature")["group"].transform("nunique") == 1
    counts = pairs.groupby("protein")["is_unique"].agg(dye_seqs="size", unique_dye_seqs="sum")
    proteins = counts.reindex(range(len(group)), fill_value=0).assign(
        group=name_groups(library, group),
        group_size=np.bincount(group + 1)[group + 1] * (group != UNDETECTABLE),
    )
    return Ambiguities(peptides, proteins.set_axis(pd.Index(library.proteins, name="protein")))


def compute_signatures(library: Library, cycles: int) -> np.ndarray:
    """Return the index of each sequence's signature."""
    counts = count_sites(library.dye_seqs, library.channel_count)
    return factorize_rows([*counts.T, *encode_prefixes(library.dye_seqs, cycles - 1).T])[1]


def group_proteins(library: Library, signature: np.ndarray) -> np.ndarray:
    """Return each protein's group, or `UNDETECTABLE`. Members have proportional signature counts."""
    copies = library.get_copies() @ csr_array((np.ones(len(library)), (np.arange(len(library)), signature)))
    copies.sort_indices()
    groups: dict[tuple[bytes, bytes], int] = {}
    keys = [
        (indices.tobytes(), np.round(data / data.sum(), 12).tobytes())
        for indices, data in zip(
            *(np.split(part, copies.indptr[1:-1]) for part in (copies.indices, copies.data)), strict=True
        )
    ]
    return np.array([groups.setdefault(key, len(groups)) if key[0] else UNDETECTABLE for key in keys])


def name_groups(library: Library, group: np.ndarray) -> np.ndarray:
    """Return the name of each protein's group, which is that of its first member."""
    first = pd.Series(library.proteins).groupby(group).transform("first")
    return np.where(group == UNDETECTABLE, "", first.to_numpy(str))
