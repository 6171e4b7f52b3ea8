"""Simulated inputs that the peptide tests share. One shape keeps compilations few."""

import numpy as np

from smtrace import peptide

SEQUENCE, CYCLES = ".0..0", 10
RATES = {"p_edman_failure": 0.06, "p_detach": 0.05, "p_initial_block": 0.07, "p_cyclic_block": 0.02}
CHANNEL = {"p_bleach": 0.05, "p_dud": 0.15, "mu": 10_000.0, "sig": 1_600.0, "bg_sig": 500.0}


def make_params(**changes):
    channel = {key: changes.pop(key, value) for key, value in CHANNEL.items()}
    channel |= {key: changes.pop(key) for key in ("offset", "interactions") if key in changes}
    return RATES | changes | {"channel_models": [channel]}


def simulate_reads(params=None, *, molecules=3000, seed=0, dye_seq=SEQUENCE):
    return peptide.simulate(dye_seq, params or make_params(), molecules=molecules, cycles=CYCLES, seed=seed)


def compute_z_scores(idata, params):
    """Return (estimate - truth) / sd of each estimated parameter that `params` gives."""
    flat = params | {f"{key}[0]": value for key, value in params["channel_models"][0].items()}
    table = peptide.summary(idata).query("status == 'estimated'")
    table = table[table.index.isin(flat)]
    assert len(table) >= 1
    return (table["estimate"] - np.array([flat[name] for name in table.index])) / table["sd"]


def make_three_colour_params(**changes):
    channel = CHANNEL | {"bg_sig": 70.0} | {key: changes.pop(key) for key in CHANNEL if key in changes}
    return RATES | changes | {"channel_models": [channel] * 3}


def draw_proteins(count, *, length=200, seed=0):
    """Return random protein sequences by name."""
    residues = np.random.default_rng(seed).choice(list("ACDEFGHIKLMNPQRSTVWY"), (count, length))
    return {f"protein{index}": "".join(row) for index, row in enumerate(residues)}
