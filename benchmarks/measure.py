"""Clocks for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

# The child reports its own peak, with no import that would slow its start.
CHILD = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
from smtrace.cli import main
main()
"""


def measure_seconds(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def get_core_clock() -> Callable[[], float]:
    """Return the clock for costs per core: CPU time, or wall time where an accelerator does the work."""
    return time.process_time if jax.default_backend() == "cpu" else time.perf_counter


def get_peak_gigabytes() -> float:
    """Return this process's peak memory. getrusage would include the memory that it was forked from."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6


def measure_yardstick() -> float:
    """Return the CPU seconds that hmmlearn takes to score 1,000,000 frames under 8 Gaussian states."""
    from hmmlearn.hmm import GaussianHMM

    model, even = GaussianHMM(8, implementation="scaling"), np.full((8, 8), 1 / 8)
    model.startprob_, model.transmat_ = even[0], even
    model.means_, model.covars_ = np.arange(8.0).reshape(8, 1), np.ones((8, 1))
    frames = np.random.default_rng(0).normal(4, 2, (10**6, 1))
    return min(measure_seconds(partial(model.score, frames), time.process_time) for _ in range(5))


class Process(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float
    status: int

    def __str__(self) -> str:
        return (
            f"{self.wall:.2f} s ({self.cpu:.1f} s CPU), {self.gigabytes:.2f} GB"
            + f", exit {self.status}" * bool(self.status)
        )


def run_command(arguments: str, directory: str) -> Process:
    """Run `smtrace ARGUMENTS` in a new process, with `folder` as directory and cache. Linux only."""
    environment = os.environ | {"SMTRACE_CACHE_DIR": str(Path(directory, "cache"))}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    before = os.times()
    child = subprocess.run(
        [sys.executable, "-c", CHILD, *arguments.split()], cwd=directory, env=environment, capture_output=True
    )
    _, _, user, system, wall = np.subtract(os.times(), before)
    if child.returncode not in (0, 3):
        raise RuntimeError(child.stderr.decode())
    return Process(wall, user + system, int(child.stdout.split()[-1]) / 1e6, child.returncode)
