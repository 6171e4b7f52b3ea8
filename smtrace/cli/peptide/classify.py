"""`smtrace peptide classify`: match reads to a library, with whatprot's flags."""

import warnings
from pathlib import Path
from typing import Any

import click

from smtrace.cli.peptide import options

CALL_FILES = ("calls.csv", "calls.png", "report.html")
WHATPROT_COLUMNS = {"best_id": "best_pep_iz", "score": "best_pep_score"}
# whatprot's approximations. The exact classifier needs none, so their values are accepted and unused.
IGNORED_FLAGS = {"-p": "--hmmprune", "-k": "--neighbors", "-s": "--sigma", "-H": "--passthrough"}


@click.command(
    params=[
        click.Option(flags, type=float, hidden=True, expose_value=False) for flags in IGNORED_FLAGS.items()
    ]
)
@click.argument("mode", type=click.Choice(["hmm", "nn", "hybrid"]), required=False, expose_value=False)
@options.params_option
@options.reads_option
@options.add_library_options
@click.option("-T", "--dyetracks", type=options.FILE, help="Unused: whatprot's simulated dye tracks.")
@click.option("-Y", "--results", type=options.FILE, help="CSV to write, in whatprot's columns.")
@options.output_option
@click.option(
    "--fdr", type=float, default=0.05, show_default=True, help="False discovery rate of `accepted`."
)
@options.cut_option
@options.add_reading_options
@options.overwrite_option
def classify(
    seqparams: Path,
    radiometries: Path,
    dyetracks: Path | None,
    results: Path | None,
    output: Path | None,
    fdr: float,
    cut: float | None,
    mock_cycles: int,
    decimal: str | None,
    overwrite: bool,
    **source: Any,
) -> None:
    """Find the dye sequence of each read.

    -Y gets whatprot's pick and score. -o gets calls.csv, with posteriors and q-values, and a report.
    Every whatprot mode gives the exact answer, so -T, -p, -k, -s and -H have no effect, and `nn` needs -S.
    Exits with 3 if the parameters or the library do not fit the reads.
    """
    from smtrace.cli import UNTRUSTED

    if not results and not output:
        raise click.UsageError("give -Y, -o or both")
    if dyetracks and not options.list_library_files(source):
        raise click.UsageError("add -S with the dye sequences that -T was simulated from; they replace it")
    inputs = [seqparams, radiometries, dyetracks, *options.list_library_files(source)]
    with options.claim_outputs(inputs, [results], output, CALL_FILES, overwrite=overwrite):
        from smtrace.peptide.classification import classify_reads
        from smtrace.peptide.diagnosis import UntrustedPeptideWarning
        from smtrace.peptide.files import read
        from smtrace.peptide.parameters import complete_parameters
        from smtrace.peptide.scanning import DEFAULT_CUT

        complete_parameters(seqparams)  # fails before the reads are parsed
        library = options.load_library(source)
        reads = read(radiometries, mock_cycles=mock_cycles, decimal=decimal)
        with warnings.catch_warnings(action="ignore", category=UntrustedPeptideWarning):
            calls = classify_reads(
                reads, library, seqparams, fdr=fdr, cut=DEFAULT_CUT if cut is None else cut
            )
        if results:
            from smtrace.io.output import write_atomically

            with write_atomically(results) as partial:
                table = calls[list(WHATPROT_COLUMNS)].rename(columns=WHATPROT_COLUMNS)
                table.to_csv(partial, index_label="radmat_iz", lineterminator="\n")
        if output:
            from smtrace.report.peptide_library import write_calls

            write_calls(calls, library, output)
    click.echo(
        f"Classified {len(calls):,} reads against {len(library):,} dye sequences: "
        f"{calls['accepted'].sum():,} accepted at a false discovery rate of {fdr:g}, "
        f"and {calls['contaminant'].sum():,} contaminants."
    )
    for problem in calls.attrs["problems"]:
        click.echo(f"Problem: {problem}")
    if calls.attrs["problems"]:
        click.get_current_context().exit(UNTRUSTED)
