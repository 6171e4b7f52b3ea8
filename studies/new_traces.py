"""`decode_traces` against a refit: python -m studies.new_traces [first seed] [case ...]"""

import sys
import time

import numpy as np

import smtrace as smt
from smtrace.fitting import fit_unwarned
from studies.experiments import build_wave_drift, simulate_experiment

REPEAT_COUNT = 3
# For each case, the settings of the fitted traces and how the new ones differ.
CASES = {
    "steady": ({}, {}),
    "drift": ({"drift": build_wave_drift(5)}, {}),
    "drift, noisy": ({"drift": build_wave_drift(4), "noise": 0.4}, {}),
    "drift, other length": ({"drift": build_wave_drift(4)}, {"lengths": (1200,)}),
    "drift only in the new trace": ({}, {"drift": build_wave_drift(4)}),
    "drift, four traces": ({"drift": build_wave_drift(3), "lengths": (1500,) * 4}, {}),
}


def measure_accuracy(ideal, state: np.ndarray) -> float:
    return float(np.mean(ideal["level_index"].to_numpy() == state))


def time_call(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def main() -> None:
    first_seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
    print("case: accuracy decoded, refitted; CPU seconds of each (the first of a kind includes compilation)")
    for name in sys.argv[2:] or CASES:
        settings, changes = CASES[name]
        for seed in range(first_seed, first_seed + 2 * REPEAT_COUNT, 2):
            idata = fit_unwarned(simulate_experiment(seed, **settings).traces, seed=seed, progress=False)
            new = simulate_experiment(seed + 1, **settings | changes)
            ideal, decode_time = time_call(smt.decode_traces, idata, new.traces)
            refit, fit_time = time_call(fit_unwarned, new.traces, seed=seed, progress=False)
            accuracies = (measure_accuracy(result, new.state) for result in (ideal, smt.idealize(refit)))
            print(f"{name}: {', '.join(f'{a:.4f}' for a in accuracies)}; {decode_time:.2f}, {fit_time:.2f}")


if __name__ == "__main__":
    main()
