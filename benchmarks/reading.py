"""CPU time of `read` and `as_traces` on simulated data: the best of three calls, after imports."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from smtrace import as_traces, read

ROW_COUNT = 5_000_000


def write_files(directory: Path) -> list[Path]:
    """Write each benchmark file, and return the paths to read."""
    rng = np.random.default_rng(0)
    pairs = rng.normal(600, 100, (100_000, 2)).round(1)
    cells = [f",{donor},{acceptor}\n" for donor, acceptor in pairs]
    rows = [f"{row / 1000}{cells[row % len(cells)]}" for row in range(ROW_COUNT)]
    header = "time (s),donor,acceptor\n"
    stacked_rows = (f"{row // 1000}{cells[row % len(cells)]}" for row in range(ROW_COUNT))
    texts = {
        "tenth.csv": header + "".join(rows[: ROW_COUNT // 10]),
        "clean.csv": header + "".join(rows),
        "bad_last_cell.csv": header + "".join(rows) + "5000,oops,3\n",
        "stacked.csv": "molecule,donor,acceptor\n" + "".join(stacked_rows),
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
    (directory / "hammy").mkdir()
    for index in range(2000):
        (directory / "hammy" / f"{index}.dat").write_text("".join(rows[:1000]).replace(",", "\t"))
    pd.DataFrame(pairs, columns=["donor", "acceptor"]).to_excel(directory / "a.xlsx", index=False)
    np.save(directory / "a.npy", rng.normal(size=2 * ROW_COUNT))
    return [directory / name for name in (*texts, "hammy", "a.xlsx", "a.npy")]


def measure_call(call: Callable[[], object], *expected_errors: type[Exception]) -> float:
    """Return the CPU seconds of the fastest of three calls."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        with suppress(*expected_errors):
            call()
        durations.append(time.process_time() - start)
    return min(durations)


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for path in write_files(Path(temporary_directory)):
            errors = [ValueError] * path.name.startswith("bad")
            print(f"{path.name:20}{measure_call(partial(read, path), *errors):.2f}", flush=True)
    arrays = list(np.random.default_rng(0).normal(size=(5000, 1000, 2)))
    print(f"{'as_traces':20}{measure_call(partial(as_traces, arrays)):.2f}")
