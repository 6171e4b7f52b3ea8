"""Default fits of simulated kinetics under the noise of simulated instruments: levels, verdicts and coverage.

python -m studies.instruments [--seeds 10] [--first-seed 0] [--frames 2500] [--off] [CASE ...]
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.signal import butter, lfilter

import smtrace as smt
from studies.experiments import build_even_rates, simulate_experiment

DWELL = 30  # frames
TOLERANCE = 0.15  # of a rate, relative to the one that the path realised
STEP = 4.0  # between the two levels, in standard deviations of the noise

# From a generator and the (frame, 1) noiseless signal to what is recorded.
type Instrument = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def add_shared_noise(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    return signal * [0.5, -0.5] + rng.multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], len(signal))


def add_bandpass_noise(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    noise = lfilter(*butter(1, [0.15, 0.3], "bandpass"), rng.normal(size=signal.shape), axis=0)
    return signal + 0.9 * noise / noise.std() + 0.45 * rng.normal(size=signal.shape)


def add_swelling_hum(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    time = np.arange(len(signal))[:, None]
    amplitude = 2 + np.sin(2 * np.pi * (time / len(signal) + rng.random()))
    return signal + rng.normal(size=signal.shape) + amplitude * np.sin(2 * np.pi * time / rng.uniform(15, 40))


def add_bead_relaxation(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    return lfilter([0.5], [1, -0.5], 1.5 * signal + np.sqrt(3) * rng.normal(size=signal.shape), axis=0)


def add_jump_and_drift(rng: np.random.Generator, signal: np.ndarray) -> np.ndarray:
    position = np.linspace(0, 1, len(signal))[:, None]
    baseline = 4 * np.sin(3 * position) + 1.6 * STEP * (position > rng.uniform(0.3, 0.7))
    return signal + baseline + 0.7 * rng.normal(size=signal.shape)


CASES: dict[str, Instrument] = {
    "normal": lambda rng, signal: signal + rng.normal(size=signal.shape),
    "student": lambda rng, signal: signal + rng.standard_t(4, signal.shape) / np.sqrt(2),
    "laplace": lambda rng, signal: signal + rng.laplace(size=signal.shape) / np.sqrt(2),
    "skewed": lambda rng, signal: signal + (rng.gamma(4, size=signal.shape) - 4) / 2,
    "shared": add_shared_noise,
    "bandpass": add_bandpass_noise,
    "swelling-hum": add_swelling_hum,
    "bead": add_bead_relaxation,
    "jump-and-drift": add_jump_and_drift,
}


# The term that a case needs, which `--off` turns off.
NEEDED_TERMS = {
    "student": "tails",
    "skewed": "tails",
    "shared": "shared_noise",
    "bandpass": "correlated",
    "swelling-hum": "hum",
    "bead": "correlated",
    "jump-and-drift": "baseline_jumps",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--frames", type=int, default=2500)
    parser.add_argument("--off", action="store_true", help="force off the term that each case needs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    for case in options.cases:
        ratios, covered, trusted_count, silent_count, is_named = [], [], 0, 0, []
        term, used_terms = NEEDED_TERMS[case] if options.off else None, Counter[str]()
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            path_seed = seed * len(CASES) + list(CASES).index(case)  # so that the cases are independent
            state = simulate_experiment(
                path_seed, (0, 1), rates=build_even_rates(2, DWELL), lengths=[options.frames]
            ).state
            realised_rate = np.count_nonzero(np.diff(state)) / len(state)
            signal = CASES[case](np.random.default_rng([seed, 1]), STEP * state[:, None])
            model = smt.ICON(**{term: False} if term else {})
            idata = smt.fit(signal, model, seed=seed, max_draws=400 if term else None, progress=False)
            rates, verdict = smt.rates(idata, "levels"), smt.diagnose(idata)
            is_trusted = verdict.ok
            used_terms.update(smt.terms(idata).query("used").index)
            if term and (len(rates) != 2 or abs(rates["rate"].mean() / realised_rate - 1) > TOLERANCE):
                is_named.append(any(f"{term}=True" in problem.advice for problem in verdict.problems))
            if len(rates) == 2:
                ratios.append(rates["rate"].mean() * DWELL)
                covered += ((rates["lower"] < 1 / DWELL) & (rates["upper"] > 1 / DWELL)).tolist()
                trusted_count += is_trusted
            silent_count += is_trusted and len(rates) != 2
        print(
            f"{case}: two levels in {len(ratios)} of {options.seeds}, {trusted_count} of them trusted; "
            f"{silent_count} wrong but trusted; rate over truth {np.mean(ratios or np.nan):.2f}; "
            f"{sum(covered)} of {len(covered)} intervals hold the truth; terms {dict(used_terms)}"
            + f"; the verdict names {term} in {sum(is_named)} of {len(is_named)} wrong fits"
            * options.off,
            flush=True,
        )


if __name__ == "__main__":
    main()
