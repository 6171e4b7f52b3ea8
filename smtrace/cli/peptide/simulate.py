"""`smtrace peptide simulate`: simulated reads, with whatprot's flags."""

from pathlib import Path
from typing import Any

import click

from smtrace.cli.peptide.options import (
    FILE,
    add_library_options,
    claim_outputs,
    list_library_files,
    load_library,
    overwrite_option,
    seed_option,
)


@click.command()
@click.argument("mode", type=click.Choice(["rad"]), required=False)
@click.option("-P", "--seqparams", type=FILE, required=True, help="JSON of the true parameters.")
@click.option("-t", "--timesteps", type=int, required=True, help="Images a read.")
@click.option("-g", "--numgenerate", type=int, required=True, help="Molecules; all-dud ones give no read.")
@add_library_options
@click.option("-x", "--dyeseqstring", help="One dye sequence, in place of a library.")
@click.option("--amounts", type=FILE, help="Table of proteins and their relative amounts [equal].")
@click.option("-R", "--radiometries", type=FILE, required=True, help="Reads to write: text, .gz or .npy.")
@click.option("-Y", "--results", type=FILE, help="True ids to write; -1 marks an outlier.")
@seed_option
@overwrite_option
def simulate(
    mode: str | None,
    seqparams: Path,
    timesteps: int,
    numgenerate: int,
    dyeseqstring: str | None,
    amounts: Path | None,
    radiometries: Path,
    results: Path | None,
    seed: int | None,
    overwrite: bool,
    **source: Any,
) -> None:
    """Write simulated reads of one peptide (-x) or of a library (-S or --fasta)."""
    import numpy as np

    from smtrace.io.output import write_atomically
    from smtrace.peptide import simulation
    from smtrace.peptide.files import write_reads
    from smtrace.peptide.library import read_amounts

    inputs = list_library_files(source)
    if bool(inputs) == (dyeseqstring is not None) or (amounts and not inputs):
        raise click.UsageError("give either -x, or a library with -S or --fasta")
    with claim_outputs([seqparams, amounts, *inputs], [radiometries, results], overwrite=overwrite):
        sizes: dict[str, Any] = {"molecules": numgenerate, "cycles": timesteps, "seed": seed}
        if dyeseqstring is not None:
            reads = simulation.simulate(dyeseqstring, seqparams, **sizes)
            true_ids = -reads["contaminant"].values.astype(int)
        else:
            protein_amounts = read_amounts(amounts) if amounts else None
            reads = simulation.simulate_mixture(
                load_library(source), seqparams, amounts=protein_amounts, **sizes
            )
            true_ids = reads["true_id"].values
        write_reads(reads.values, radiometries)
        if results:
            with write_atomically(results) as partial:
                np.savetxt(partial, true_ids, "%d", header=str(len(reads)), comments="")
    click.echo(f"Wrote {len(reads):,} simulated reads of {numgenerate:,} molecules to {radiometries}")
