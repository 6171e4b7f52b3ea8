"""How often the default 95% intervals cover the truth, over repeated simulations."""

import click
import numpy as np
import pandas as pd

from smtrace import peptide
from smtrace.peptide.diagnosis import diagnose_peptide_result

DYE_SEQ = ".0..0"
RATES = {"p_edman_failure": 0.06, "p_detach": 0.05, "p_initial_block": 0.07, "p_cyclic_block": 0.02}
DYE = {"p_bleach": 0.05, "p_dud": 0.15}
INTENSITIES = {"mu": 10_000.0, "sig": 1_600.0, "bg_sig": 500.0}
SCENARIOS = {
    "clean": ({}, {"channel_models": [INTENSITIES]}),
    "outliers": ({"p_contaminant": 0.05}, None),
    "rare": ({"p_initial_block": 0.002, "p_cyclic_block": 0.001}, None),
}


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--simulations", default=400, show_default=True)
@click.option("--molecules", default=3000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(scenarios: tuple[str, ...], simulations: int, molecules: int, seed: int) -> None:
    worst = 0.0
    for name in scenarios or SCENARIOS:
        changes, start = SCENARIOS[name]
        rates, channel = RATES | changes, DYE | INTENSITIES
        truth = pd.Series(rates | {f"{key}[0]": value for key, value in channel.items()})
        rng, tables, flagged = np.random.default_rng([seed, list(SCENARIOS).index(name)]), [], 0
        for first, second in rng.integers(2**63, size=(simulations, 2)):
            params = rates | {"channel_models": [channel]}
            reads = peptide.simulate(DYE_SEQ, params, molecules=molecules, cycles=10, seed=first)
            idata = peptide.fit(reads, DYE_SEQ, start, seed=second)
            flagged += not diagnose_peptide_result(idata).ok
            table = peptide.summary(idata).assign(truth=truth).query("status != 'held' and truth > 0")
            tables.append(
                table.eval("covered = lower <= truth <= upper\nbias_in_sd = (estimate - truth) / sd")
            )
        statistics = pd.concat(tables).groupby(level=0, sort=False)[["covered", "bias_in_sd"]].mean()
        click.echo(
            f"{name}: {flagged} of {simulations} fits had a bad verdict\n{statistics.round(3).to_string()}\n"
        )
        worst = max(worst, (statistics["covered"] - 0.95).abs().max())
    if worst > 0.03 + 1e-9:
        raise click.ClickException("some coverage is outside 92-98%")


if __name__ == "__main__":
    main()
