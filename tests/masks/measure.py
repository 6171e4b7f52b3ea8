"""Print the figures in docs/masks.md: python -m tests.masks.measure [first seed]"""

import sys
import time
from dataclasses import replace

import numpy as np

from smtrace import as_traces
from smtrace.masks import find_masks
from tests.masks.simulated import Experiment, compute_error_fractions

BLEACHING = Experiment(donor_life=400, acceptor_life=400)
LOW = (0.1, 0.5, 0.9)
CASES = {
    "Both dyes bleach": BLEACHING,
    "Both bleach, one trace at a time": replace(BLEACHING, traces=1),
    "Both bleach, leakage 0.1": replace(BLEACHING, leakage=0.1),
    "Both bleach, camera background": replace(BLEACHING, background=(1.2, 0.9)),
    "Both bleach, a state at E = 0.1": replace(BLEACHING, efficiencies=LOW),
    "Both bleach, one trace at a time, leakage 0.1": replace(BLEACHING, traces=1, leakage=0.1),
    "Both bleach, one trace at a time, background": replace(BLEACHING, traces=1, background=(1.2, 0.9)),
    "Donor blinks, mean 3 frames": Experiment(donor_blinks=0.005),
    "Acceptor blinks, mean 3 frames": Experiment(acceptor_blinks=0.005),
    "Nothing dark, a state at E = 0.1": Experiment(efficiencies=LOW),
    "Nothing dark, E = 0.1, 3 traces, dwells of 150 frames": Experiment(
        efficiencies=LOW, traces=3, dwell=150
    ),
    "As the row above, but donors bleach": Experiment(efficiencies=LOW, traces=3, dwell=150, donor_life=600),
    "Nothing dark, gamma = 0.4": Experiment(efficiencies=LOW, gamma=0.4),
}


def print_errors(cases, first_seed):
    for name, case in cases.items():
        cells = []
        for snr in (2, 4, 8, 20):
            seeds = range(first_seed, first_seed + max(5, 60 // case.traces))
            runs = [replace(case, snr=snr).simulate_traces(seed) for seed in seeds]
            mask = np.concatenate([find_masks(traces) for traces, _ in runs])
            dark = np.concatenate([dark for _, dark in runs])
            missed, cut = compute_error_fractions(mask, dark)
            cells.append(f"{f'{100 * missed:.1f}' if dark.any() else '-'} / {100 * cut:.1f}")
        print(f"| {name} | {' | '.join(cells)} |")


def print_times():
    for name, traces in {
        "1,000 FRET traces of 2,000 frames": replace(BLEACHING, traces=1000, frames=2000).simulate_traces(0)[
            0
        ],
        "10,000,000 one-channel frames": as_traces(np.random.default_rng(0).normal(size=10_000_000)),
    }.items():
        start = time.process_time()
        find_masks(traces)
        print(f"{name}: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    print_errors(CASES, int(sys.argv[1]) if sys.argv[1:] else 0)
    print_times()
