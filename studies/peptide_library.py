"""Calibration of peptide calls, and error and coverage of protein abundances, on simulated reads.

The proteins are random, unless whatprot-format libraries are given.
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd

from smtrace import peptide

CHANNEL = {"p_bleach": 0.05, "p_dud": 0.07, "mu": 10_000.0, "sig": 1_600.0, "bg_sig": 66.7}
RATES = {"p_edman_failure": 0.06, "p_detach": 0.05, "p_initial_block": 0.07, "p_cyclic_block": 0.02}
PARAMS = RATES | {"channel_models": [CHANNEL] * 3}
FILE = click.Path(exists=True, path_type=Path)


def build_random_library(rng: np.random.Generator, protein_count: int) -> peptide.Library:
    residues = rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), (protein_count, 480))
    return peptide.build_library({f"protein{index}": "".join(row) for index, row in enumerate(residues)})


def simulate_labelled(
    rng: np.random.Generator, library: peptide.Library, molecules: int
) -> tuple[np.ndarray, np.ndarray]:
    reads = peptide.simulate_mixture(
        library, PARAMS, molecules=molecules, cycles=10, seed=rng.integers(2**63)
    )
    return reads.values, pd.Series(library.dye_seqs, library.ids)[reads["true_id"].values].to_numpy()


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("-S", "dye_seqs", type=FILE, help="The library.")
@click.option("--foreign", type=FILE, help="A larger library, whose other sequences contaminate the sample.")
@click.option("--molecules", default=100_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def calls(dye_seqs: Path | None, foreign: Path | None, molecules: int, seed: int) -> None:
    """Posterior against accuracy in five bins, and the realised false discovery rate of a 5% cut."""
    rng = np.random.default_rng(seed)
    library = peptide.read_library(dye_seqs) if dye_seqs else build_random_library(rng, 100)
    others = peptide.read_library(foreign) if foreign else build_random_library(rng, 3000)
    others = replace(others, weights=others.weights * ~pd.Index(others.dye_seqs).isin(library.dye_seqs))
    parts = (
        simulate_labelled(rng, library, molecules * 9 // 10),
        simulate_labelled(rng, others, molecules // 10),
    )
    for name, count in (("clean", 1), ("10% foreign", 2)):
        reads, truth = map(np.concatenate, zip(*parts[:count], strict=True))
        table = peptide.classify_reads(reads, library, PARAMS)
        table["correct"] = table["dye_seq"].to_numpy() == truth
        bins = table.groupby((5 * table["posterior"]).astype(int).clip(upper=4))[
            ["posterior", "correct"]
        ].mean()
        accepted = table.query("accepted")
        click.echo(
            f"{name}: {table['correct'].mean():.1%} of {len(table):,} correct; largest calibration error "
            f"{100 * (bins['posterior'] - bins['correct']).abs().max():.1f} points; "
            f"{1 - accepted['correct'].mean():.1%} of {len(accepted):,} accepted reads are wrong"
        )


@main.command()
@click.option("-S", "dye_seqs", type=FILE, help="The library.")
@click.option("--proteins", type=FILE, help="Its proteins.")
@click.option("--molecules", default=10_000, show_default=True)
@click.option("--p-dud", default=CHANNEL["p_dud"], show_default=True)
@click.option(
    "--absent", default=0.0, show_default=True, help="Fraction of proteins that are not in the sample."
)
@click.option("--simulations", default=5, show_default=True)
@click.option("--seed", default=0, show_default=True)
def abundance(
    dye_seqs: Path | None,
    proteins: Path | None,
    molecules: int,
    p_dud: float,
    absent: float,
    simulations: int,
    seed: int,
) -> None:
    """Amounts are log-uniform over a factor of 100. Errors and coverage are over the proteins present."""
    rng, params = np.random.default_rng(seed), RATES | {"channel_models": [CHANNEL | {"p_dud": p_dud}] * 3}
    library = peptide.read_library(dye_seqs, proteins) if dye_seqs else build_random_library(rng, 100)
    for _ in range(simulations):
        truth = pd.Series(100 ** rng.random(len(library.proteins)), library.proteins).sample(
            frac=1 - absent, random_state=rng
        )
        reads = peptide.simulate_mixture(
            library, params, molecules=molecules, cycles=10, amounts=truth, seed=rng.integers(2**63)
        )
        idata = peptide.estimate_abundance(reads, library, params, seed=0)
        table = peptide.summary(idata).loc[truth.index].dropna()
        truth = truth[table.index] / truth[table.index].sum()
        click.echo(
            f"{len(reads):,} reads: mean log error {np.log(table['abundance'] / truth).abs().mean():.3f}, "
            f"coverage {truth.between(table['lower'], table['upper']).mean():.1%}, "
            f"share of absent proteins {1 - table['abundance'].sum():.1%}, "
            f"R-hat {idata['estimates']['r_hat'].max():.2f}"
        )


if __name__ == "__main__":
    main()
