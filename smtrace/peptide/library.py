"""A library of dye sequences, and whatprot's file of them."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from smtrace.io.output import prepare_directory, write_atomically
from smtrace.peptide.files import count_lines_read, create_text, open_text, prefix_errors, read_header
from smtrace.peptide.reads import MAX_CHANNELS
from smtrace.peptide.sequence import DYE_SEQ_PATTERN

CELL_PATTERN = re.compile(r'[^\s,;|"]+')
INTEGER_PATTERN = re.compile(r"[0-9]{1,15}")

type LibrarySource = Library | str | os.PathLike[str] | Iterable[str]
type Amounts = Mapping[str, float] | pd.Series


@dataclass(frozen=True, repr=False, eq=False)
class Library:
    """The dye sequences that a sample may contain. `build_library` and `read_library` make one."""

    dye_seqs: list[str]
    ids: np.ndarray  # whatprot's: the row of the first peptide with each sequence
    peptide_counts: np.ndarray
    weights: np.ndarray  # relative numbers of molecules before labelling: the prior of the classifier
    channel_count: int
    proteins: tuple[str, ...] = ()
    copies: csr_array | None = None  # (protein, sequence): expected peptides from one protein molecule
    peptides: pd.DataFrame | None = None  # protein, peptide, dye_seq; the index is the row that `ids` use

    def __len__(self) -> int:
        return len(self.dye_seqs)

    def __repr__(self) -> str:
        source = f" from {len(self.proteins):,} proteins" * bool(self.proteins)
        return (
            f"<Library of {len(self):,} dye sequences in {self.channel_count} channel(s): "
            f"{self.peptide_counts.sum():,} labelled peptides{source}>"
        )

    def get_copies(self) -> csr_array:
        """Return `copies`, which a library without proteins lacks."""
        if self.copies is None:
            raise ValueError(
                "the library does not say which protein each peptide comes from; "
                "build it from a FASTA file, or read it with its proteins file"
            )
        return self.copies

    def apply_amounts(self, amounts: Amounts) -> Library:
        """Return the library weighted by the relative amounts of its proteins. Unnamed proteins get 0."""
        copies, amounts = self.get_copies(), pd.Series(amounts, dtype=float).dropna()
        for name in amounts.index.difference(self.proteins)[:1]:
            raise ValueError(f"amounts names the protein {name!r}, which is not in the library")
        weights = amounts.reindex(list(self.proteins), fill_value=0).to_numpy() @ copies
        if not np.isfinite(amounts).all() or (amounts < 0).any() or not weights.any():
            raise ValueError("amounts must be finite and not negative, and positive for a labelled protein")
        return replace(self, weights=weights)

    def write(
        self,
        path: str | os.PathLike[str],
        proteins: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write whatprot's dye sequence file and, if `proteins` is given, each protein's ids to that file.

        Both files hold counts of peptides, so amounts and missed-cleavage probabilities are not stored.
        """
        rows = zip(self.dye_seqs, self.peptide_counts, self.ids, strict=True)
        lines = {Path(path): [self.channel_count, len(self), *("\t".join(map(str, row)) for row in rows)]}
        if proteins is not None:
            if Path(proteins).resolve() == Path(path).resolve():
                raise ValueError(f"path and proteins are both {path}")
            lines[Path(proteins)] = [
                f"{name}\t{' '.join(map(str, ids))}"
                for name, ids in zip(self.proteins, self._list_ids(), strict=True)
            ]
        for file in lines:
            prepare_directory(file.parent, [file.name], overwrite=overwrite)
        for file, content in lines.items():
            with write_atomically(file) as partial, create_text(partial) as text:
                text.writelines(f"{line}\n" for line in content)

    def _list_ids(self) -> Iterable[Iterable[int]]:
        """Return the id of each labelled peptide, by protein."""
        copies = self.get_copies()
        if self.peptides is None:
            return (self.ids[row.indices].repeat(row.data.astype(int)) for row in copies)
        labelled = self.peptides[self.peptides["dye_seq"] != ""]
        ids = (
            labelled["dye_seq"].map(pd.Series(self.ids, self.dye_seqs)).groupby(labelled["protein"]).agg(list)
        )
        return (ids.get(name, []) for name in self.proteins)


def as_library(source: LibrarySource) -> Library:
    """Return a library from itself, its file, or a list of equally likely dye sequences."""
    if isinstance(source, Library):
        return source
    if isinstance(source, str | os.PathLike):
        return read_library(source)
    dye_seqs = [str(dye_seq).rstrip(".") for dye_seq in source]
    for dye_seq in dye_seqs or [""]:
        if not DYE_SEQ_PATTERN.fullmatch(dye_seq):
            raise ValueError(f"library: {dye_seq!r} is not a dye sequence such as '.0..1'")
    _, ids, counts = np.unique(dye_seqs, return_index=True, return_counts=True)
    ids, counts = ids[order := ids.argsort()], counts[order]
    channel_count = int(max(map(max, dye_seqs))) + 1
    return Library([dye_seqs[index] for index in ids], ids, counts, counts.astype(float), channel_count)


def read_library(path: str | os.PathLike[str], proteins: str | os.PathLike[str] | None = None) -> Library:
    """Read whatprot's dye sequence file, gzipped if its name ends in .gz.

    `proteins` is a file with a line for each protein: its name, then the id of each of its labelled peptides.
    """
    with prefix_errors(Path(path)), open_text(Path(path)) as text:
        channel_count, row_count = read_header(text, "channels", "sequences")
        if not 0 < channel_count <= MAX_CHANNELS:
            raise ValueError(f"the header announces {channel_count} channels; expected 1 to {MAX_CHANNELS}")
        rows, lines_by_id = [], dict[int, int]()
        for number, line in enumerate(text, count_lines_read(text) + 1):
            if cells := CELL_PATTERN.findall(line):
                rows.append(row := _parse_row(cells, number, channel_count))
                if lines_by_id.setdefault(row[2], number) != number:
                    raise ValueError(f"line {number} repeats the id {row[2]} of line {lines_by_id[row[2]]}")
        if len(rows) != row_count or not rows:
            raise ValueError(f"the header announces {row_count:,} sequences, but there are {len(rows):,}")
    dye_seqs, counts, ids = zip(*rows, strict=True)
    library = Library(list(dye_seqs), np.array(ids), np.array(counts), np.array(counts, float), channel_count)
    return library if proteins is None else _read_proteins(library, Path(proteins))


def read_amounts(path: Path) -> dict[str, float]:
    """Read a protein and its amount from the first two cells of each line. The first may be a heading."""
    amounts: dict[str, float] = {}
    with prefix_errors(path), open_text(path) as text:
        for number, line in enumerate(text, 1):
            name, cell, *_ = [
                cell.strip(' "')
                for cell in re.split(r"[\t;]" if re.search(r"[\t;]", line) else r",|\s+", line.strip())
            ] + [""]
            if not name or not cell or (number == 1 and cell[0].isalpha()):
                continue
            if name in amounts or not np.isfinite(amount := pd.to_numeric(cell, errors="coerce")):
                raise ValueError(
                    f"line {number}: expected a new protein and a number, not {line.strip()[:60]!r}"
                )
            amounts[name] = float(amount)
    return amounts


def _parse_row(cells: list[str], number: int, channel_count: int) -> tuple[str, int, int]:
    if len(cells) != 3 or not all(map(INTEGER_PATTERN.fullmatch, cells[1:])) or not int(cells[1]):
        raise ValueError(
            f"line {number}: expected a dye sequence, a positive count and an id, "
            f"not {' '.join(cells)[:60]!r}"
        )
    if not DYE_SEQ_PATTERN.fullmatch(cells[0]):
        raise ValueError(f"line {number}: {cells[0][:60]!r} is not a dye sequence of dots and channel digits")
    if int(max(cells[0])) >= channel_count:
        raise ValueError(
            f"line {number} uses channel {max(cells[0])}, but the header announces {channel_count} channel(s)"
        )
    return cells[0].rstrip("."), int(cells[1]), int(cells[2])


def _read_proteins(library: Library, path: Path) -> Library:
    index_of_id = {str(identifier): index for index, identifier in enumerate(library.ids)}
    sequences: dict[str, list[int]] = {}
    with prefix_errors(path), open_text(path) as text:
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            name, *ids = line.split()
            if name in sequences:
                raise ValueError(f"line {number} repeats the protein {name[:60]!r}")
            if unknown := [identifier for identifier in ids if identifier not in index_of_id]:
                raise ValueError(f"line {number}: {unknown[0][:60]!r} is not the id of a dye sequence")
            sequences[name] = [index_of_id[identifier] for identifier in ids]
        if not any(sequences.values()):
            raise ValueError("no protein has a labelled peptide")
    protein = np.repeat(np.arange(len(sequences)), [len(row) for row in sequences.values()])
    indices = protein, np.array([index for row in sequences.values() for index in row])
    copies = csr_array((np.ones(len(protein)), indices), (len(sequences), len(library)))
    return replace(library, proteins=tuple(sequences), copies=copies)
