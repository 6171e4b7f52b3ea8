"""One or more runs tied to a single parameter vector, in which shared parameters appear once."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from smtrace.peptide.initialization import compute_initial_values
from smtrace.peptide.library import Library
from smtrace.peptide.likelihood import RetainedPass, Run, compute_totals, make_run, run_retaining_pass
from smtrace.peptide.messages import Totals
from smtrace.peptide.parameters import (
    EARLY_DETACH_KEYS,
    EMISSION_KEYS,
    INTENSITY_KEYS,
    KEYS,
    PAIR_KEYS,
    Document,
    Holds,
    get_key,
    list_names,
    parse_holds,
    parse_parameters,
    select_names,
)
from smtrace.peptide.reads import as_reads, subsample_reads
from smtrace.peptide.sequence import normalize_sequence
from smtrace.peptide.tables import Correction

SHARED_BY_DEFAULT = tuple(key for key in KEYS if key not in (*EMISSION_KEYS, "p_contaminant"))
OPTIONAL_KEYS = (*EARLY_DETACH_KEYS, "offset", *PAIR_KEYS)  # 0 unless given or required by the reads
# Fitted values stay this far inside their range, where scores are finite.
RATE_MARGIN, INTENSITY_MARGIN = 1e-9, 1e-6
MAX_MIXTURE_SEQUENCES = 100
MAX_RETAINED_BYTES = 2**28
EFFECT_BOUNDS = (-3.0, 0.999)

type Starts = Document | Sequence[Document] | None


class Evaluation(NamedTuple):
    """The E-step at one point. Score and information are of the joint parameter vector."""

    values: np.ndarray
    log_likelihood: float
    score: np.ndarray
    information: np.ndarray
    totals: list[Totals]  # by run
    retained: dict[int, RetainedPass]  # by run number

    def drop_retained(self) -> Evaluation:
        """Return a copy whose size does not depend on the number of reads."""
        return self._replace(retained={})


class Problem(NamedTuple):
    """Runs, and the joint parameter vector that they are fitted with."""

    runs: list[Run]
    shared: frozenset[str]  # names
    indices: list[np.ndarray]  # for each run, the index of each of its entries in the joint vector
    labels: np.ndarray
    start: np.ndarray
    free: np.ndarray
    is_rate: np.ndarray
    unit: np.ndarray  # the scale of a change in each parameter
    bounds: np.ndarray  # (2, parameter)

    @property
    def read_count(self) -> int:
        return sum(len(run.reads) for run in self.runs)

    def clip_values(self, values: np.ndarray) -> np.ndarray:
        """Return the values within bounds, and held ones at their start."""
        return np.where(self.free, np.clip(values, *self.bounds), self.start)

    def limit_reads(self, max_count: int) -> Problem:
        """Return the same problem on at most `max_count` reads a run."""
        return self._replace(
            runs=[run._replace(reads=subsample_reads(run.reads, max_count)) for run in self.runs]
        )

    def restart_runs(self, values: np.ndarray) -> list[Run]:
        """Return copies of the runs that start at `values`, whose arrays may be modified."""
        return [
            run._replace(start=values[indices], is_free=run.is_free.copy())
            for run, indices in zip(self.runs, self.indices, strict=True)
        ]

    def run_e_step(self, values: np.ndarray, *, retain: bool = False) -> Evaluation:
        """Do the E-step of every run. `retain` keeps the per-read output, if within `MAX_RETAINED_BYTES`."""
        retain = retain and sum(map(RetainedPass.count_bytes, self.runs)) <= MAX_RETAINED_BYTES
        totals, retained = [], {}
        for number, (run, indices) in enumerate(zip(self.runs, self.indices, strict=True)):
            if retain:
                run_totals, retained[number] = run_retaining_pass(run, values[indices])
            else:
                run_totals = compute_totals(run, values[indices])
            totals.append(run_totals)
        return self._join_totals(values, totals, retained)

    def extrapolate_evaluation(self, at: Evaluation, values: np.ndarray) -> Evaluation:
        """Return the E-step at `values` from the quadratic model at `at`, with unchanged expected counts."""
        totals = []
        for part, indices in zip(at.totals, self.indices, strict=True):
            step = (values - at.values)[indices]
            score = part.score - part.information @ step
            gain = (part.score + score) @ step / 2
            totals.append(part._replace(log_likelihood=part.log_likelihood + gain, score=score))
        return self._join_totals(values, totals, at.retained)

    def _join_totals(
        self, values: np.ndarray, totals: list[Totals], retained: dict[int, RetainedPass]
    ) -> Evaluation:
        score, information = np.zeros(len(values)), np.zeros((len(values), len(values)))
        for part, indices in zip(totals, self.indices, strict=True):
            score[indices] += part.score
            information[np.ix_(indices, indices)] += part.information
        return Evaluation(
            values, float(sum(part.log_likelihood for part in totals)), score, information, totals, retained
        )


class Fit(NamedTuple):
    """A problem at its optimum."""

    problem: Problem
    at: Evaluation


@dataclass(frozen=True)
class Assumptions:
    """What is held, shared and corrected for. `fit` documents the fields."""

    hold: Holds = ()
    share: Iterable[str] | None = None
    refit_intensities: bool = False
    contaminant: bool = True
    contaminants: Iterable[str] = ()
    correction: Correction = "exact"


def make_problem(
    reads: Any, dye_seq: str | Sequence[str] | Library, start: Starts = None, **options: Any
) -> Problem:
    """Validate and tie together the inputs of `fit`. `options` are the fields of `Assumptions`."""
    assumptions = Assumptions(**options)
    if isinstance(dye_seq, Library):
        if len(dye_seq) > MAX_MIXTURE_SEQUENCES:
            raise ValueError(
                f"the library has {len(dye_seq):,} dye sequences, but the limit for a fit of error rates is "
                f"{MAX_MIXTURE_SEQUENCES}; use a mixture of a few control peptides"
            )
        dye_seq, *others = (dye_seq.dye_seqs[index] for index in np.argsort(-dye_seq.weights, kind="stable"))
        assumptions = replace(assumptions, contaminants=[*others, *_as_list(assumptions.contaminants)])
    if isinstance(dye_seq, str):
        reads = reads if _is_run_list(reads) else [reads]
        dye_seq = [dye_seq] * len(reads)
    starts: list[Any] = list(start) if isinstance(start, list | tuple) else [start] * len(dye_seq)
    if not len(reads) == len(starts) == len(dye_seq) > 0:
        raise ValueError(
            f"a joint fit needs one set of reads for each dye sequence, and one start or one each; got "
            f"{len(dye_seq)} sequences, {len(reads)} sets of reads and {len(starts)} starts"
        )
    arrays = [
        as_reads(array, f"run {index}" if len(reads) > 1 else "reads") for index, array in enumerate(reads)
    ]
    channel_count = max(array.shape[2] for array in arrays)
    names = np.array(list_names(channel_count))
    held = set(names[parse_holds(assumptions.hold, channel_count)].tolist())
    share = SHARED_BY_DEFAULT if assumptions.share is None else _as_list(assumptions.share)
    shared = frozenset(names[select_names(share, channel_count)].tolist())
    declared = dict.fromkeys(map(normalize_sequence, _as_list(assumptions.contaminants)), math.nan)

    runs = []
    for array, sequence, document in zip(arrays, dye_seq, starts, strict=True):
        given = parse_parameters(document, default_channel_count=array.shape[2])
        if given.channel_count > channel_count:
            raise ValueError(
                f"channel_models has {given.channel_count} entries, "
                f"but the reads have {channel_count} channel(s)"
            )
        fractions = {name: value for name, value in declared.items() if name != normalize_sequence(sequence)}
        run = make_run(
            array,
            sequence,
            given._replace(contaminants=fractions | given.contaminants),
            assumptions.correction,
        )
        run = _apply_holds(run, held, assumptions)
        runs.append(run._replace(start=compute_initial_values(run)))
    return tie_runs(runs, shared)


def tie_runs(runs: list[Run], shared: frozenset[str]) -> Problem:
    """Return the problem in which the `shared` names have one value. Other labels end in @ and the run."""
    entries: dict[str, tuple[float, bool, float]] = {}
    run_labels = []
    for number, run in enumerate(runs):
        run_labels.append(
            [name if name in shared or len(runs) == 1 else f"{name}@{number}" for name in run.names]
        )
        unit = np.ones(len(run.start))
        for key, source in (("offset", "mu"), *((key, key) for key in INTENSITY_KEYS)):
            run.unpack_values(unit)[key][:] = run.unpack_values(run.start)[source]
        for label, start, is_free, scale in zip(run_labels[-1], run.start, run.is_free, unit, strict=True):
            first_start, first_is_free, _ = entries.setdefault(label, (start, is_free, scale))
            if is_free != first_is_free or (not is_free and start != first_start):
                raise ValueError(f"{label} is shared, but the runs' starts hold it differently")

    name_order = {name: rank for rank, name in enumerate(list_names(max(run.reads.shape[2] for run in runs)))}
    labels = sorted(entries, key=lambda label: name_order.get(label.partition("@")[0], len(name_order)))
    start, free, unit = map(np.array, zip(*(entries[label] for label in labels), strict=True))
    keys = [get_key(label) for label in labels]
    limits = (
        dict.fromkeys(INTENSITY_KEYS, (INTENSITY_MARGIN, 1 / INTENSITY_MARGIN))
        | dict.fromkeys(PAIR_KEYS, EFFECT_BOUNDS)
        | {"offset": (-1 / INTENSITY_MARGIN, 1 / INTENSITY_MARGIN)}
    )
    bounds = np.array([limits.get(key, (RATE_MARGIN, 1 - RATE_MARGIN)) for key in keys]).T * unit
    index = {label: position for position, label in enumerate(labels)}
    indices = [np.array([index[label] for label in names]) for names in run_labels]
    return Problem(
        runs, shared, indices, np.array(labels), start, free, ~np.isin(keys, EMISSION_KEYS), unit, bounds
    )


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _is_run_list(reads: Any) -> bool:
    """Return whether `reads` is a list of runs, as opposed to a list of (cycle, channel) reads."""
    if not isinstance(reads, list | tuple) or not reads:
        return False
    shape = np.shape(reads[0])
    return len(shape) == 3 or (len(shape) == 2 and shape[0] > len(reads))


def _apply_holds(run: Run, held: set[str], assumptions: Assumptions) -> Run:
    """Return the run with its free and optional parameters marked."""
    start, names = run.start.copy(), np.array(run.names)
    keys, is_held = np.array([get_key(name) for name in run.names]), np.isin(names, list(held))
    if not assumptions.contaminant:
        start[keys == "p_contaminant"], is_held[keys == "p_contaminant"] = 0, True
    if (is_missing := is_held & np.isnan(start) & ~np.isin(keys, OPTIONAL_KEYS)).any():
        raise ValueError(f"{names[is_missing][0]} is held, but the start parameters give no value for it")

    is_zero = (start == 0) | (np.isnan(start) & np.isin(keys, OPTIONAL_KEYS))
    run.unpack_values(is_zero)["offset"] &= (run.scales.centre == 0) | ~np.isnan(
        run.unpack_values(start)["offset"]
    )
    is_zero[keys == "p_initial_detach_decay"] = is_zero[keys == "p_initial_detach"]
    is_given_emission = np.isin(keys, EMISSION_KEYS) & ~np.isnan(start) & (not assumptions.refit_intensities)
    is_optional = ~is_held & (is_zero | (np.isnan(start) & (keys == "offset")))
    return run._replace(
        start=start, is_free=~(is_held | is_zero | is_given_emission), is_optional=is_optional
    )
