"""Bias of the dud rate over repeated simulations, for each way of treating unseen molecules."""

import warnings

import click
import numpy as np
import pandas as pd

from smtrace import peptide

DYE_SEQ, DUD = ".0..0", 0.4
RATES = {"p_edman_failure": 0.06, "p_detach": 0.05, "p_initial_block": 0.07, "p_cyclic_block": 0.02}


@click.command(help=__doc__)
@click.option("--simulations", default=100, show_default=True)
@click.option("--molecules", default=4000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(simulations: int, molecules: int, seed: int) -> None:
    warnings.simplefilter("ignore", RuntimeWarning)  # the biased fits fail the predictive check
    rng, rows = np.random.default_rng(seed), []
    for background in (0.05, 0.4):
        intensities = {"mu": 1.0, "sig": 0.16, "bg_sig": background}
        truth = RATES | {"channel_models": [{"p_bleach": 0.05, "p_dud": DUD} | intensities]}
        for _ in range(simulations):
            reads = peptide.simulate(DYE_SEQ, truth, molecules=molecules, cycles=10, seed=rng.integers(2**63))
            for correction in ("exact", "whatprot", "none"):
                idata = peptide.fit(
                    reads, DYE_SEQ, {"channel_models": [intensities]}, correction=correction, draws=2
                )
                rows.append((background, correction, peptide.summary(idata).loc["p_dud[0]", "estimate"]))
    estimates = pd.DataFrame(rows, columns=["bg_sig/mu", "correction", "p_dud"])
    table = estimates.groupby(["bg_sig/mu", "correction"])["p_dud"].agg(["mean", "sem"])
    table["bias/sem"] = (table["mean"] - DUD) / table["sem"]
    click.echo(table.round(4).to_string())
    if (table["bias/sem"].xs("exact", level="correction").abs() > 3).any():
        raise click.ClickException("the corrected estimate is biased")


if __name__ == "__main__":
    main()
