"""How often do the 95% intervals of a default fit hold the truth?

python -m studies.coverage [--fits 200] [--first-seed 0] [CASE ...]
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from scipy.linalg import expm

import smtrace as smt
from studies.experiments import build_wave_drift, simulate_experiment

CASES = ("drift", "fast", "fast-averaged", "short-averaged")


def get_settings(case: str, rng: np.random.Generator) -> dict:
    """Draw an experiment of one kind. Rates are per frame."""
    states = 3 if case == "drift" else 2
    level = np.cumsum(rng.uniform(0.9, 1.4, states))
    spread = rng.uniform(0.7, 1.3, (states, states)) * (1 - np.eye(states))
    common = {
        "level": level,
        "noise": rng.uniform(0.12, 0.25, states) if case == "drift" else np.full(2, rng.uniform(0.1, 0.25)),
    }
    return (
        common
        | {
            "drift": {"rates": spread / 40, "lengths": (1500,), "drift": build_wave_drift(rng.uniform(1, 4))},
            "fast": {"rates": 0.3 * spread, "lengths": (1500,)},
            "fast-averaged": {"rates": 0.3 * spread, "lengths": (1500,), "blur": True},
            "short-averaged": {"rates": spread / 12, "lengths": (24,) * 60, "blur": True},  # two dwells each
        }[case]
    )


def list_checks(idata: object, settings: dict, drift: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each kind of quantity, whether each interval holds the truth."""
    states, rates, ideal = smt.states(idata), smt.rates(idata), smt.idealize(idata)
    true_rates = settings["rates"][rates["source"], rates["target"]]
    transition = expm(settings["rates"] - np.diag(settings["rates"].sum(axis=1)))
    low, high = np.quantile(idata["posterior"]["transition"], [0.025, 0.975], axis=(0, 1))  # type: ignore[index]
    held = {
        name: (states[f"{name}_lower"] < settings[name]) & (settings[name] < states[f"{name}_upper"])
        for name in ("level", "noise")
    }
    held |= {
        "transition": (low < transition) & (transition < high),
        "rate": (rates["lower"] < true_rates) & (true_rates < rates["upper"]),
    }
    if "drift" in settings:
        held["drift"] = np.abs(ideal["drift"] - drift) < 1.96 * ideal["drift_sd"]
    return held | {"rate over truth": rates["rate"] / true_rates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    for case in options.cases:
        shares = defaultdict(list)
        for seed in range(options.first_seed, options.first_seed + options.fits):
            settings = get_settings(case, np.random.default_rng([seed, 1]))
            data = simulate_experiment(seed, **settings)
            idata = smt.fit(data.traces, seed=seed, progress=False)
            shares["right count"].append(len(smt.states(idata)) == len(settings["level"]))
            shares["trusted"].append(smt.diagnose(idata).ok)
            if shares["right count"][-1]:
                for name, held in list_checks(idata, settings, data.drift).items():
                    shares[name].append(float(np.mean(np.asarray(held))))
        summary = (
            f"{name} {np.mean(values):.3f} ± {np.std(values) / np.sqrt(len(values)):.3f}"
            for name, values in shares.items()
        )
        print(f"{case} ({options.fits} fits): {', '.join(summary)}", flush=True)


if __name__ == "__main__":
    main()
