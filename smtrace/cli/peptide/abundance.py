"""`smtrace peptide abundance`: protein shares from the reads of a digest."""

import warnings
from pathlib import Path
from typing import Any

import click

from smtrace.cli.peptide import options

PRINTED_PROTEINS = 10


@click.command()
@options.params_option
@options.reads_option
@options.add_library_options
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="Directory for results.",
)
@click.option("--draws", type=int, help="Posterior draws over all chains [1000].")
@click.option("-c", "--confidenceinterval", "interval", type=float, help="Probability of intervals [0.95].")
@options.cut_option
@options.add_reading_options
@options.seed_option
@options.overwrite_option
def abundance(
    seqparams: Path,
    radiometries: Path,
    output: Path,
    mock_cycles: int,
    decimal: str | None,
    overwrite: bool,
    **source: Any,
) -> None:
    """Estimate each protein's share of the sample.

    Give the proteins as --fasta with --labels, or as -S with --proteins.
    Exits with 3 if the result cannot be trusted.
    """
    from smtrace.report.export import POSTERIOR, export
    from smtrace.report.peptide_library import ABUNDANCE_FILES

    settings = {
        name: value
        for name in ("draws", "interval", "cut", "seed")
        if (value := source.pop(name)) is not None
    }
    inputs = [seqparams, radiometries, *options.list_library_files(source)]
    with options.claim_outputs(inputs, [], output, [POSTERIOR, *ABUNDANCE_FILES], overwrite=overwrite):
        from smtrace.peptide.abundance import estimate_abundance
        from smtrace.peptide.diagnosis import UntrustedPeptideWarning
        from smtrace.peptide.files import read
        from smtrace.peptide.parameters import complete_parameters
        from smtrace.peptide.summaries import summary

        complete_parameters(seqparams)  # fails before the reads are parsed
        library = options.load_library(source)
        reads = read(radiometries, mock_cycles=mock_cycles, decimal=decimal)
        with warnings.catch_warnings(action="ignore", category=UntrustedPeptideWarning):
            idata = estimate_abundance(reads, library, seqparams, **settings)
        table = summary(idata).nlargest(PRINTED_PROTEINS, "abundance")[["abundance", "lower", "upper"]]
        click.echo(table.rename_axis(None).to_string(float_format="{:.3g}".format))
        export(idata, output, overwrite=True)
        click.echo(f"Every protein is in {output / 'abundance.csv'}")
    options.exit_if_untrusted(idata)
