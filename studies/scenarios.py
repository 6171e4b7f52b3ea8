"""Does a default fit find the right states on kinds of data that the search was not built around?

    python -m studies.scenarios [--seeds 5] [--first-seed 0] [NAME ...]

A run is right when it finds every visited state and labels frames within 0.03 of a decoder that knows
the true levels, noise, rates and drift.
"""

import argparse
import warnings

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy.linalg import expm

import smtrace as smt
from studies.experiments import build_even_rates, build_wave_drift, simulate_experiment

DOWNHILL = np.diag(np.full(4, 1 / 250), -1)
SCENARIOS = {
    "uneven-spacing": {"level": (0, 0.7, 2.6, 3.5), "noise": 0.2, "drift": build_wave_drift(4)},
    "even-spacing": {"level": (0, 1, 2, 3), "drift": build_wave_drift(6)},
    "eight-levels": {"level": tuple(range(8)), "noise": 0.2, "rates": build_even_rates(8, 15)},
    "unequal-noise": {"level": (0, 1, 2.5), "noise": (0.08, 0.25, 0.5), "drift": build_wave_drift(2)},
    "staircase": {"level": tuple(range(5)), "rates": DOWNHILL, "start": 4},
    "staircase-drift": {
        "level": tuple(range(5)),
        "rates": DOWNHILL,
        "start": 4,
        "drift": build_wave_drift(1, 1),
    },
    "decaying-drift": {"drift": lambda x, rng: 6 * np.exp(-x / rng.uniform(0.1, 0.3))},
    "kinked-drift": {
        "drift": lambda x, rng: np.interp(x, [0, *np.sort(rng.uniform(0.1, 0.9, 2)), 1], [0, 2, 1.5, 4])
    },
    "random-walk-drift": {"drift": lambda x, rng: rng.normal(0, 0.015, len(x)).cumsum()},
    "fast-with-drift": {"rates": build_even_rates(3, 3), "drift": build_wave_drift(5)},
    "rare-state": {
        "level": (0, 1, 3),
        "rates": np.array([[0, 0.05, 0.002], [0.05, 0, 0.002], [0.1, 0.1, 0]]),
    },
    "drifting-traces": {"lengths": (900, 400, 1200), "drift": build_wave_drift(3)},
}


def compute_best_accuracy(settings: dict, signal: np.ndarray, state: np.ndarray) -> float:
    level = np.reshape(settings.get("level", (0, 1, 2.1)), (-1, 1))
    rates = settings.get("rates", build_even_rates(len(level), 30))
    decoder = GaussianHMM(len(level))
    decoder.startprob_, decoder.means_ = np.full(len(level), 1 / len(level)), level
    decoder.transmat_ = expm(rates - np.diag(rates.sum(axis=1))).clip(0)
    decoder.covars_ = np.broadcast_to(settings.get("noise", 0.25), len(level))[:, None] ** 2
    return float(np.mean(decoder.predict_proba(signal).argmax(axis=1) == state))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    for name in options.names:
        runs = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            data = simulate_experiment(seed, **SCENARIOS[name])
            idata = smt.fit(data.traces, seed=seed, progress=False)
            visited, truth = np.unique(data.state, return_inverse=True)
            ceiling = compute_best_accuracy(SCENARIOS[name], np.vstack(data.traces) - data.drift, data.state)
            right = (
                len(smt.states(idata)) == len(visited)
                and np.mean(smt.idealize(idata)["state"] == truth) > ceiling - 0.03
            )
            runs.append((bool(right), smt.diagnose(idata).ok))
        silent, doubted = runs.count((False, True)), runs.count((True, False))
        print(
            f"{name:18} {sum(right for right, _ in runs)}/{len(runs)} right, "
            f"{silent} wrong in silence, {doubted} right but doubted",
            flush=True,
        )


if __name__ == "__main__":
    main()
