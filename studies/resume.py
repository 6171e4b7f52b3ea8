"""Kill `smtrace fit` at random moments, repeat the command, and compare its draws with an unbroken run's.

python -m studies.resume [--kills 10]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import smtrace as smt
from smtrace.io.results import get_groups
from studies.experiments import build_wave_drift, simulate_experiment

ARGUMENTS = "fit trace.npy --seed 1 --draws 3000 --quiet -o"
COMMAND = [sys.executable, "-c", "from smtrace.cli import main; main()", *ARGUMENTS.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    kills, rng, same = parser.parse_args().kills, np.random.default_rng(), []
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "trace.npy"), simulate_experiment(0, drift=build_wave_drift(3)).traces[0])

        def run_fit(output: str, timeout: float | None = None) -> None:
            subprocess.run([*COMMAND, output], cwd=folder, timeout=timeout, check=True, capture_output=True)

        run_fit("compiled")
        started = time.time()
        run_fit("unbroken")
        unbroken = Path(folder, "unbroken/posterior.nc")
        duration, expected = unbroken.stat().st_mtime - started, get_groups(smt.load(unbroken))
        for number in range(kills):
            result, moment = Path(folder, str(number), "posterior.nc"), rng.uniform(0.3, 1) * duration
            try:
                run_fit(str(number), moment)
            except subprocess.TimeoutExpired:  # subprocess has sent SIGKILL
                saved = len(list(result.parent.glob("checkpoint/*.npz")))
                run_fit(str(number))
                same.append(
                    all(
                        group.identical(expected[name])
                        for name, group in get_groups(smt.load(result)).items()
                    )
                )
                outcome = "identical" if same[-1] else "DIFFERENT"
                print(f"killed at {moment:.1f} s with {saved} steps saved: {outcome}", flush=True)
    sys.exit(len(same) < kills or not all(same))


if __name__ == "__main__":
    main()
