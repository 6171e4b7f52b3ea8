"""Run the Python examples of Markdown pages: python .ci/run_examples.py README.md docs/*.md

A page's blocks run in order in one namespace, in a temporary directory. They may use:

- `smt`; `traces`, simulated FRET traces; and `idata`, a fit of those;
- `apo` and `bound`, two more sets of traces, and `key`, a JAX key;
- the files that `write_inputs` creates.
"""

import re
import shutil
import sys
import time
import traceback
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np

import smtrace as smt

CODE_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FRAME_TIME, FRAME_COUNT, NOISE_SD = 0.05, 600, 70


def write_fret_files(directory: Path, seed: int, rate: float) -> None:
    """Write four HaMMy files of a simulated two-state molecule. The first ends with a bleached donor."""
    directory.mkdir()
    simulated = smt.simulate(
        smt.HMM(2),
        [FRAME_COUNT] * 4,
        dt=FRAME_TIME,
        level=[[300, 700], [700, 300]],
        noise=NOISE_SD,
        rate=[[0, 1], [rate, 0]],
        seed=seed,
    )
    signals = simulated["signal"].to_numpy().reshape(4, FRAME_COUNT, 2).copy()
    signals[0, -100:] = np.random.default_rng(seed).normal(0, NOISE_SD, (100, 2))
    for index, signal in enumerate(signals):
        columns = np.column_stack([FRAME_TIME * np.arange(FRAME_COUNT), signal])
        np.savetxt(directory / f"molecule_{index + 1}.dat", columns, fmt="%.2f")


def write_inputs(directory: Path) -> None:
    """Write day1/ and day2/ (FRET), patch.csv (a current) and results/posterior.nc (a fit of day1)."""
    for seed, name in enumerate(["day1", "day2"]):
        write_fret_files(directory / name, seed, rate=2.0 * (seed + 1))
    current = smt.simulate(smt.HMM(2), 60_000, level=[0, 2], noise=0.3, rate=[[0, 0.01], [0.02, 0]], seed=0)
    columns = np.column_stack([0.1 * np.arange(60_000), current["signal"]])
    np.savetxt(
        directory / "patch.csv", columns, fmt="%.3f", delimiter=",", header="time,current", comments=""
    )
    smt.save(smt.fit(smt.read(directory / "day1"), seed=0), directory / "results" / "posterior.nc")


def run_page(page: Path, inputs: Path) -> None:
    text = page.read_text(encoding="utf-8")
    with TemporaryDirectory() as directory, chdir(shutil.copytree(inputs, directory, dirs_exist_ok=True)):
        namespace = {
            "smt": smt,
            "traces": smt.read("day1"),
            "idata": smt.load("results/posterior.nc"),
            "apo": smt.read("day1"),
            "bound": smt.read("day2"),
            "key": jax.random.key(0),
        }
        for block in CODE_BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks show the page's line numbers
            exec(compile(padding + block[1], page, "exec"), namespace)
    plt.close("all")


def main() -> int:
    matplotlib.use("agg")
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    failure_count = 0
    with TemporaryDirectory() as inputs:
        write_inputs(Path(inputs))
        for page in pages:
            start, status = time.process_time(), "passed"
            try:
                run_page(page, Path(inputs))
            except Exception:
                traceback.print_exc()
                failure_count, status = failure_count + 1, "FAILED"
            print(f"{status}: {page.name} ({time.process_time() - start:.0f} s of CPU)", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
