"""The parts of the benchmark. Each runs in a process of its own."""

import os
import warnings

import jax

import smtrace as smt
from benchmarks import fits, peers, peptide, sweeps
from benchmarks.measure import get_peak_gigabytes
from smtrace.runtime import count_cores

# These are held to one core: on a second, JAX's idle threads would spin and count as CPU time.
PER_CORE = {
    "pyhsmm": sweeps.compare_pyhsmm,
    "dynamax": peers.compare_dynamax,
    "nuts": peers.compare_nuts,
    "hmmlearn": peers.compare_hmmlearn,
    "terms": sweeps.time_terms,
    "scaling": sweeps.time_scaling,
    "peptide-iteration": peptide.time_iteration,
}
PARTS = PER_CORE | {
    "python": fits.time_python,
    "workflow": fits.time_workflow,
    "command": fits.time_command,
    "peptide-python": peptide.time_python,
    "peptide-command": peptide.time_command,
    "peptide-library": peptide.time_library,
    "memory": fits.measure_memory,
}


def run_part(part: str, yardstick: float, seed: int) -> None:
    if part in PER_CORE:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    device = jax.devices()[0].device_kind
    print(
        f"{part}: {device}, {count_cores()} cores, jax {jax.__version__}, yardstick {yardstick:.3f} s",
        flush=True,
    )
    for line in PARTS[part](yardstick, seed):
        print(f"  {line}", flush=True)
    print(f"  peak memory of this process: {get_peak_gigabytes():.2f} GB", flush=True)
