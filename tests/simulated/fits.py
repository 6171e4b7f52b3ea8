"""Fits of simulated data, each made once in a run of the tests."""

from functools import cache

import numpy as np

import smtrace as smt
from smtrace.fitting import fit_unwarned
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path

AWKWARD_NAMES = ["<script>alert(1)</script>", "=1+1", "$\\frac{é$ \"double\" 'single', comma"]
BLEACHED_FROM = 600


def run_quick_fit(data, **settings):
    return fit_unwarned(data, chains=2, draws=100, seed=0, progress=False, **settings)


@cache
def fit_drifting_trace():
    path = simulate_markov_path(build_transition(30, 30, 30), 2000)
    return run_quick_fit(
        np.array([0, 1, 2.1])[path] + 0.2 * draw_white_noise(2000) + np.linspace(-1, 1, 2000), dt=DT
    )


@cache
def fit_fret_traces():
    """Return a fit of three awkwardly named traces, of which the first ends masked."""
    signals = [
        np.array([[200, 800], [700, 300]])[simulate_markov_path(build_transition(20, 20), 800, seed)]
        + 60 * draw_white_noise((800, 2), seed + 9)
        for seed in range(3)
    ]
    signals[0][BLEACHED_FROM:] = 60 * draw_white_noise((800 - BLEACHED_FROM, 2))
    traces = smt.as_traces(dict(zip(AWKWARD_NAMES, signals, strict=True)), dt=DT)
    traces = traces.assign_coords(channel=["donor", "acceptor"]).assign_attrs(notes="<b>a note</b>")
    return run_quick_fit(traces)
