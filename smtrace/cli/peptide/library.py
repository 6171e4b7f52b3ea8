"""`smtrace peptide library`: digest proteins, and report what the labels cannot distinguish."""

from pathlib import Path
from typing import Any

import click

from smtrace.cli.peptide import options

LIBRARY_FILES = ("dye-seqs.tsv", "proteins.tsv", "peptides.csv", "proteins.csv")


@click.command()
@options.add_library_options
@click.option("-t", "--timesteps", type=int, default=10, show_default=True, help="Images a read.")
@options.output_option
@options.overwrite_option
def library(timesteps: int, output: Path | None, overwrite: bool, **source: Any) -> None:
    """Build a library, and count the peptides and proteins that -t images can tell apart.

    -o gets whatprot's dye-seqs.tsv, proteins.tsv for --proteins, and tables of the indistinguishable groups.
    """
    from smtrace.peptide.ambiguity import find_ambiguities
    from smtrace.report.files import write_table

    with options.claim_outputs(
        options.list_library_files(source), [], output, LIBRARY_FILES, overwrite=overwrite
    ):
        built = options.load_library(source)
        peptides, proteins = find_ambiguities(built, timesteps)
        if output:
            dye_seqs_path, proteins_path, peptide_table_path, protein_table_path = (
                output / name for name in LIBRARY_FILES
            )
            built.write(dye_seqs_path, proteins_path if built.proteins else None, overwrite=True)
            write_table(peptides, peptide_table_path)
            if built.proteins:
                write_table(proteins, protein_table_path)
    click.echo(
        f"{built.peptide_counts.sum():,} labelled peptides have {len(built):,} dye sequences, "
        f"of which {timesteps} images distinguish {peptides['group'].nunique():,}."
    )
    if built.proteins:
        click.echo(
            f"Of {len(proteins):,} proteins, {(proteins['unique_dye_seqs'] > 0).sum():,} have a unique "
            f"dye sequence, {(proteins['group_size'] > 1).sum():,} cannot be told from another, "
            f"and {(proteins['group_size'] == 0).sum():,} have no label."
        )
