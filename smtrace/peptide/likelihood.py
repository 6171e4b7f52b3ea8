"""The likelihood of one run, streamed over its reads in chunks of one fixed shape."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from smtrace.compilation import cache_compilation
from smtrace.peptide.contaminant import Scales, estimate_scales
from smtrace.peptide.messages import PerRead, Totals, expect_blocks
from smtrace.peptide.parameters import (
    Document,
    Parameters,
    Values,
    check_channels,
    complete_parameters,
    list_names,
    resize_channels,
    unpack_values,
)
from smtrace.peptide.reads import as_reads
from smtrace.peptide.sequence import count_required_channels, normalize_sequence
from smtrace.peptide.states import StateSpace, build_state_space
from smtrace.peptide.tables import MIN_PROBABILITY, Correction, Tables, build_tables
from smtrace.runtime import WIDE_VECTORS, count_cores, double_precision

type Summarizer[Output] = Callable[[np.ndarray, Totals, PerRead], Output]

MAX_COMPACT_SCORE = 1e38  # within the range of float32

_expect_chunk = cache_compilation(expect_blocks, compiler_options=WIDE_VECTORS)


class Layout(NamedTuple):
    """How many reads go through the pass side by side, and how many such blocks make one call."""

    max_width: int
    blocks: int
    working_bytes: int


CPU = Layout(max_width=128, blocks=32, working_bytes=2**26)
ACCELERATOR = Layout(max_width=32_768, blocks=1, working_bytes=2**31)


class Run(NamedTuple):
    """One set of reads, its mixture of peptides, and the state of its parameters."""

    reads: np.ndarray
    components: tuple[str, ...]  # the control peptide, then the contaminants
    scales: Scales
    correction: Correction
    start: np.ndarray  # follows `names`
    is_free: np.ndarray
    is_optional: np.ndarray  # held at 0 unless the reads require otherwise
    declared_count: int  # contaminants that the user named; they come first
    resampling_seed: int | None = None  # if set, the reads stand for a resample of themselves

    @property
    def space(self) -> StateSpace:
        return build_state_space(self.components, *self.reads.shape[1:])

    @property
    def names(self) -> list[str]:
        return [*list_names(self.reads.shape[2]), *(f"fraction[{name}]" for name in self.components[1:])]

    def unpack_values(self, vector: Any) -> Values:
        return unpack_values(vector, self.reads.shape[2])


class RetainedPass(NamedTuple):
    """The per-read output of an E-step, from which the contaminant test needs no further pass."""

    values: np.ndarray
    chunks: list[PerRead]  # with float32 scores of the free parameters only

    @staticmethod
    def count_bytes(run: Run) -> int:
        return len(run.reads) * (16 + 4 * int(run.is_free.sum()))


def log_likelihood(
    reads: Any, dye_seq: str, params: Document, *, correction: Correction = "exact"
) -> np.ndarray:
    """Return the log density of each read, in the units of the reads.

    Parameters
    ----------
    reads
        What `read` or `simulate` returns, or an array of (read, cycle, channel).
    dye_seq
        The peptide, such as ".0..1".
    params
        A mapping or JSON file in whatprot's layout.
    correction
        As in `fit`. The default conditions on the molecule having a live dye.
    """
    reads = as_reads(reads)
    run = make_run(reads, dye_seq, complete_parameters(params), correction)
    return compute_per_read(run, run.start)[0]


def make_run(reads: np.ndarray, dye_seq: str, given: Parameters, correction: Correction) -> Run:
    """Validate the combination of reads, sequence and parameters. The run's start is `given`, all held."""
    if correction not in get_args(Correction.__value__):
        raise ValueError(f"correction is {correction!r}, but must be one of {get_args(Correction.__value__)}")
    components = tuple(map(normalize_sequence, (dye_seq, *given.contaminants)))
    if len(set(components)) < len(components):
        raise ValueError(f"a dye sequence appears twice in {', '.join(components)}")
    check_channels(reads, count_required_channels(*components), given, f"dye sequence {dye_seq!r}")
    fractions = np.array(list(given.contaminants.values()))
    sticks = fractions / np.maximum(1 - (np.nancumsum(fractions) - fractions), MIN_PROBABILITY)
    start = np.append(resize_channels(given.values, given.channel_count, reads.shape[2]), sticks.clip(max=1))
    is_free, is_optional = np.zeros((2, len(start)), bool)
    run = Run(
        reads, components, estimate_scales(reads), correction, start, is_free, is_optional, len(fractions)
    )
    value = run.unpack_values(start)
    if (value["p_dud"][run.space.max_counts > 0] == 1).all() or value["p_contaminant"] == 1:
        raise ValueError("with p_dud or p_contaminant at 1, no peptide could be seen")
    return run


def compute_fractions(sticks: np.ndarray) -> np.ndarray:
    """Return the contaminants' fractions of molecules from (..., contaminant) stick-breaking weights."""
    return -np.diff(np.cumprod(1 - sticks, axis=-1), prepend=1.0)


def build_run_tables(run: Run, values: Any) -> Tables:
    """Return the run's tables, in the array library of `values`."""
    return build_tables(values, run.space, run.reads.shape[1], run.correction)


def compute_totals(run: Run, values: np.ndarray) -> Totals:
    """Do the E-step."""
    return sum_trees(_stream_chunks(run, values, lambda _, totals, __: totals))


def compute_per_read(run: Run, values: np.ndarray) -> np.ndarray:
    """Return two rows: each read's log-likelihood, and its probability of being a peptide."""
    return np.hstack(list(_stream_chunks(run, values, lambda _, __, per_read: np.array(per_read[:2]))))


def run_retaining_pass(run: Run, values: np.ndarray) -> tuple[Totals, RetainedPass]:
    """Do the E-step, and keep its per-read output."""
    outputs = list(_stream_chunks(run, values, lambda _, totals, rows: (totals, _compact_rows(run, rows))))
    return sum_trees(totals for totals, _ in outputs), RetainedPass(values, [rows for _, rows in outputs])


def sum_per_read[Output](
    run: Run,
    values: np.ndarray,
    summarize: Callable[[np.ndarray, PerRead], Output],
    retained: RetainedPass | None,
) -> Output:
    """Return the sum over chunks of `summarize(reads, per_read)`, with scores of the free parameters only.

    `retained` replaces the pass at `values`.
    """
    if retained is None:
        return sum_trees(
            _stream_chunks(run, values, lambda reads, _, rows: summarize(reads, _compact_rows(run, rows)))
        )
    ends = np.cumsum([len(rows.score) for rows in retained.chunks])
    with ThreadPoolExecutor(count_cores()) as threads:
        return sum_trees(threads.map(summarize, np.split(run.reads, ends[:-1]), retained.chunks))


def sum_trees[Tree](trees: Iterable[Tree]) -> Tree:
    """Return the sum of trees of arrays, leaf by leaf."""
    return reduce(lambda a, b: jax.tree.map(np.add, a, b), trees)


def get_block_shape(run: Run) -> tuple[int, int]:
    """Return the blocks in a chunk and the reads in a block."""
    layout = CPU if jax.default_backend() == "cpu" else ACCELERATOR
    graph = run.space.graph
    bytes_per_read = 8 * (len(graph.source) + run.reads.shape[1] * graph.level_of_state.size)
    return layout.blocks, int(np.clip(layout.working_bytes // bytes_per_read, 8, layout.max_width))


def as_blocks(reads: np.ndarray, blocks: int, width: int) -> np.ndarray:
    """Return the reads as float64 (block, read, cycle, channel), padded with copies of the first."""
    padded = np.empty((blocks * width, *reads.shape[1:]))
    padded[: len(reads)], padded[len(reads) :] = reads, reads[0]
    return padded.reshape(blocks, width, *reads.shape[1:])


def _compact_rows(run: Run, rows: PerRead) -> PerRead:
    score = rows.score[:, run.is_free].clip(-MAX_COMPACT_SCORE, MAX_COMPACT_SCORE)
    return rows._replace(score=score.astype(np.float32))


def _stream_chunks[Output](run: Run, values: np.ndarray, summarize: Summarizer[Output]) -> Iterator[Output]:
    """Yield each chunk's summary in order, so that sums do not depend on the number of threads."""
    blocks, width = get_block_shape(run)
    model = build_run_tables(run, values), run.space.graph, run.scales

    def process_chunk(first: int) -> Output:
        reads = run.reads[first : first + blocks * width]
        if run.resampling_seed is not None:
            rng = np.random.default_rng([run.resampling_seed, first])
            reads = run.reads[rng.integers(len(run.reads), size=len(reads))]
        with double_precision():
            output = _expect_chunk(*model, as_blocks(reads, blocks, width), len(reads))
            totals, per_read = jax.tree.map(np.asarray, output)
        rows = PerRead(*(part.reshape(-1, *part.shape[2:])[: len(reads)] for part in per_read))
        return summarize(reads, totals, rows)

    first, *rest = range(0, len(run.reads), blocks * width)
    yield process_chunk(first)  # alone, so that only one thread compiles
    with ThreadPoolExecutor(count_cores()) as threads:
        yield from threads.map(process_chunk, rest)
