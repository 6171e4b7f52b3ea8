"""Peptide analyses of simulated reads, against whatprot's recorded times scaled to this machine."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import get_core_clock, measure_seconds, run_command
from smtrace.peptide.digestion import build_library
from smtrace.peptide.files import write_reads
from smtrace.peptide.fitting import Settings, solve_problem
from smtrace.peptide.m_step import run_m_step
from smtrace.peptide.problem import make_problem
from smtrace.peptide.simulation import simulate, simulate_mixture


class Case(NamedTuple):
    """A peptide, with the cost of whatprot 373c2ba on one core at a step of 1e-5."""

    dye_seq: str
    cycles: int
    yardsticks_per_read: float  # for one iteration
    iterations: int


CASES = {
    "two-dyes": Case(".0..0", 10, 62e-5, 63),
    "two-colours": Case(".01.0.1", 11, 186e-5, 33),
    "three-colours": Case(".0.1.2.0..1.2", 16, 1146e-5, 20),
}
RATES = {"p_edman_failure": 0.07, "p_detach": 0.04, "p_initial_block": 0.06, "p_cyclic_block": 0.02}
CHANNELS = [
    {"p_bleach": 0.04, "p_dud": 0.1, "mu": 9000, "sig": 1500, "bg_sig": 150},
    {"p_bleach": 0.06, "p_dud": 0.2, "mu": 5000, "sig": 900, "bg_sig": 350},
    {"p_bleach": 0.05, "p_dud": 0.15, "mu": 12000, "sig": 1800, "bg_sig": 600},
]
SIZES = (5_000, 100_000, 1_000_000)
LIBRARY_SIZES = (30_000, 300_000)


def simulate_reads(case: Case, reads: int, seed: int) -> np.ndarray:
    params = RATES | {"channel_models": CHANNELS[: int(max(case.dye_seq)) + 1]}
    simulated = simulate(case.dye_seq, params, molecules=int(1.05 * reads), cycles=case.cycles, seed=seed)
    return simulated.values[:reads]


def time_iteration(yardstick: float, seed: int) -> Iterator[str]:
    """One E-step and M-step."""
    for (name, case), size in product(CASES.items(), SIZES):
        problem = make_problem(simulate_reads(case, size, seed), case.dye_seq)
        best = (
            min(
                measure_seconds(lambda p=problem: run_m_step(p, p.run_e_step(p.start)), get_core_clock())
                for _ in range(3)
            )
            / size
        )
        yield (
            f"{name}, {size:,} reads: {best * 1e6:.2f} µs a read, "
            f"{case.yardsticks_per_read * yardstick / best:.0f}x whatprot (scaled)"
        )


def time_library(yardstick: float, seed: int) -> Iterator[str]:
    """`smtrace peptide classify` and `abundance` against 6,000 random proteins, in new processes."""
    residues = np.random.default_rng(seed).choice(list("ACDEFGHIKLMNPQRSTVWY"), (6000, 480))
    proteome = build_library({f"protein{index}": "".join(row) for index, row in enumerate(residues)})
    params = RATES | {"channel_models": CHANNELS}
    for size in LIBRARY_SIZES:
        with tempfile.TemporaryDirectory() as directory:
            proteome.write(Path(directory, "seqs.tsv"), Path(directory, "proteins.tsv"))
            Path(directory, "params.json").write_text(json.dumps(params))
            reads = simulate_mixture(proteome, params, molecules=size, cycles=10, seed=seed)
            write_reads(reads.values, Path(directory, "reads.tsv"))
            inputs = "-P params.json -R reads.tsv -S seqs.tsv --proteins proteins.tsv"
            for name, output in (("classify", "-Y calls.csv"), ("abundance", "-o out")):
                process = run_command(f"peptide {name} {inputs} {output}", directory)
                yield f"{name}, {len(reads):,} reads: {process}, {process.cpu / yardstick:.0f} yardsticks"


def time_python(yardstick: float, seed: int) -> Iterator[str]:
    """Whole fits. The slower kinds of uncertainty run on the smallest input only."""

    def fit(case: Case, reads: np.ndarray, method: str) -> None:
        solve_problem(make_problem(reads, case.dye_seq), Settings(method, seed=0))

    for number, ((name, case), size) in enumerate(product(CASES.items(), SIZES)):
        methods, reads = (
            ["curvature"] + ["bootstrap", "nuts"] * (number == 0),
            simulate_reads(case, size, seed),
        )
        times = [measure_seconds(partial(fit, case, reads, method)) for method in ["curvature", *methods]]
        yield f"{name}, {size:,} reads: " + ", ".join(
            f"{label} {elapsed:.2f} s" for label, elapsed in zip(["first call", *methods], times, strict=True)
        )


def time_command(yardstick: float, seed: int) -> Iterator[str]:
    """`smtrace peptide fit` in a new process with no cache."""
    for (name, case), size in product(CASES.items(), SIZES):
        with tempfile.TemporaryDirectory() as directory:
            write_reads(simulate_reads(case, size, seed), Path(directory, "reads.tsv"))
            process = run_command(f"peptide fit -x {case.dye_seq} -R reads.tsv -o out", directory)
        whatprot = case.yardsticks_per_read * yardstick * size * case.iterations
        yield f"{name}, {size:,} reads: {process}, {whatprot / process.wall:.0f}x whatprot (scaled)"
