"""How accurate and how well calibrated are default fits of simulated titrations and force series?

python -m studies.conditions [--fits 20] [--first-seed 0] [CASE ...]
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

import smtrace as smt
from smtrace.fitting import fit_unwarned
from tests.experiments.simulated import MIXED_KINDS, FretSample, simulate_hairpin

CONCENTRATIONS, KON, KOFF = [0.5, 1.0, 2.5, 6.0], 0.02, 0.04
FORCES, SLOPES = [11.0, 11.7, 12.3, 13.0], np.array([0.9, -0.7])
fit = partial(fit_unwarned, progress=False)


def is_covered(table: pd.DataFrame, truth: object, prefix: str = "") -> float:
    return ((table[f"{prefix}lower"] <= truth) & (truth <= table[f"{prefix}upper"])).mean()


def run_titration(seed: int) -> dict[str, float]:
    """Four concentrations of 25 molecules, of which 6 are bad, with background, leakage and gamma."""
    rng, sample = np.random.default_rng(seed), FretSample()
    molecules = {x: sample.simulate_molecules(rng, (KON * x, KOFF), MIXED_KINDS) for x in CONCENTRATIONS}
    laws = {(1, 0): smt.laws.Proportional("concentration"), (0, 1): smt.laws.Constant()}
    traces = smt.combine_conditions(molecules, concentration=CONCENTRATIONS)
    idata = fit(traces, smt.ICON(rate_laws=laws), seed=seed)
    levels, included = smt.levels(idata), smt.screen_molecules(idata)["included"]
    truth, is_good = np.resize([0.7, 0.3], len(levels)), np.tile(np.equal(MIXED_KINDS, "good"), 4)
    return {
        "trusted": smt.diagnose(idata).ok,
        "rate error": np.abs(smt.get_coefficients(idata)["estimate"] / [KOFF, KON] - 1).max(),
        "efficiency error": np.abs(levels["corrected_efficiency"] - truth).max(),
        "efficiency covered": is_covered(levels, truth, "corrected_efficiency_"),
        "Kd covered": is_covered(smt.compute_derived_constants(idata), KOFF / KON),
        "good included": included[is_good].mean(),
        "bad included": included[~is_good].mean(),
    }


def run_comparison(seed: int) -> dict[str, float]:
    """Two equal conditions and one twice as fast, of 20 molecules whose rates vary with a log sd of 0.45."""
    rng, sample = np.random.default_rng(seed), FretSample(spread=0.45, frame_count=500, lifetimes=(1e9, 1e9))
    rates = {"reference": (0.03, 0.03), "equal": (0.03, 0.03), "twofold": (0.06, 0.06)}
    molecules = {name: sample.simulate_molecules(rng, pair, ["good"] * 20) for name, pair in rates.items()}
    idata = fit(smt.combine_conditions(molecules), seed=seed)
    equal, twofold = (smt.compare_conditions(idata, name, "reference") for name in ("equal", "twofold"))
    return {
        "trusted": smt.diagnose(idata).ok,
        "null differs": 1 - is_covered(equal, 1),
        "twofold found": (twofold["lower"] > 1).mean(),
        "twofold covered": is_covered(twofold, 2),
    }


def run_null_comparisons(seed: int) -> dict[str, float]:
    """Four disjoint pairs of equal conditions, each of 15 molecules whose rates vary with a log sd
    of 0.45."""
    rng, sample = np.random.default_rng(seed), FretSample(spread=0.45, frame_count=300, lifetimes=(1e9, 1e9))
    molecules = {name: sample.simulate_molecules(rng, (0.04, 0.04), ["good"] * 15) for name in "abcdefgh"}
    idata = fit(smt.combine_conditions(molecules), seed=seed)
    ratios = pd.concat(smt.compare_conditions(idata, *pair) for pair in ("ab", "cd", "ef", "gh"))
    return {"trusted": smt.diagnose(idata).ok, "null differs": 1 - is_covered(ratios, 1)}


def simulate_forces(seed: int, **options: float) -> dict[float, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {force: simulate_hairpin(rng, force, 15_000, SLOPES, 2.0, **options) for force in FORCES}


def run_forces(seed: int, **options: float) -> dict[str, float]:
    """Four forces of 15,000 frames. The levels move by one noise sd or more per unit of force."""
    laws = dict.fromkeys([(0, 1), (1, 0)], smt.laws.Exponential("force"))
    traces = smt.combine_conditions(simulate_forces(seed, **options), force=FORCES)
    idata = fit(traces, smt.ICON(rate_laws=laws), seed=seed)
    slopes, energies = (
        smt.get_coefficients(idata).query("name == 'slope'"),
        smt.compute_equilibrium(idata).loc[1],
    )
    return {
        "trusted": smt.diagnose(idata).ok,
        "law flagged": smt.check_rate_laws(idata)["failed"].any(),
        "slope error": np.abs(slopes["estimate"] - SLOPES).max(),
        "slope covered": is_covered(slopes, SLOPES),
        "free energy covered": is_covered(
            energies, (SLOPES[1] - SLOPES[0]) * (np.array(FORCES) - 12), "free_energy_"
        ),
    }


def compare_costs(seed: int) -> dict[str, float]:
    """The CPU time of a joint fit of four forces, and of their separate fits. The first seed compiles."""
    recordings, times = simulate_forces(seed), [time.process_time()]
    fit(smt.combine_conditions(recordings, force=FORCES), seed=seed)
    times.append(time.process_time())
    for recording in recordings.values():
        fit(recording, seed=seed)
    return dict(zip(("joint", "separate"), np.diff([*times, time.process_time()]), strict=True))


CASES = {
    "titration": run_titration,
    "comparison": run_comparison,
    "null": run_null_comparisons,
    "cost": compare_costs,
    "forces": run_forces,
    "fast-forces": partial(run_forces, rate=0.04),
    "wrong-law": partial(run_forces, curvature=0.8),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--fits", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for case in options.cases or CASES:
        rows = []
        for seed in range(options.first_seed, options.first_seed + options.fits):
            start = time.process_time()
            rows.append(CASES[case](seed) | {"CPU s": time.process_time() - start})
            print(case, seed, *(f"{value:.3g}" for value in rows[-1].values()), flush=True)
        print(pd.DataFrame(rows, dtype=float).agg(["mean", "max"]).T.round(3), flush=True)
