"""`smtrace fit`: from files to a directory of results."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

import click

from smtrace.cli.data_options import add_data_options, prepare_traces
from smtrace.cli.model_options import pop_model
from smtrace.cli.parameters import DIRECTORY, FILE, add_options, pop_values, smd_option
from smtrace.options import ALL_MODEL_OPTIONS, SAMPLING_OPTIONS

if TYPE_CHECKING:
    from smtrace.report.summary import Summary

MAX_PRINTED_ROWS = 30
REPORT_MODULES = ("arviz_stats.base", "smtrace.report.traces", "fontTools.subset", "h5netcdf")


@click.command()
@click.option("-o", "--output", type=DIRECTORY, required=True, help="Directory for results.")
@add_data_options
@add_options(ALL_MODEL_OPTIONS)
@click.option("--priors", type=FILE, help="JSON of smtrace.Priors settings.")
@add_options(SAMPLING_OPTIONS)
@smd_option
@click.option("--overwrite", is_flag=True, help="Replace earlier results.")
@click.option("-q", "--quiet", is_flag=True, help="Print only notes and problems.")
def fit(output: Path, smd: bool, overwrite: bool, quiet: bool, **keywords: Any) -> None:
    """Find the states, rates and drift of the traces in FILES.

    FILES are files, directories or quoted patterns. Writes posterior.nc, tables, a figure and report.html,
    and then exits with 3 if the fit is not to be trusted. Repeat an interrupted command to resume it.
    A term is on, off or auto (the default: the data decide); only icon looks for drift by default.
    """
    model, sampling = pop_model(keywords), pop_values(keywords, SAMPLING_OPTIONS)
    traces, masks = prepare_traces(is_published=model.paper, **keywords)

    from smtrace.fitting import fit_unwarned
    from smtrace.inference.checkpoint import MANIFEST, remove_checkpoint
    from smtrace.report.export import claim_directory, export_summary
    from smtrace.report.summary import TRACE_FILES, Summary

    _check_inputs_are_kept(keywords["files"], keywords["conditions"], [output / name for name in TRACE_FILES])
    checkpoint = output / "checkpoint"
    is_resuming = (checkpoint / MANIFEST).exists()
    with claim_directory(output, TRACE_FILES, overwrite=overwrite, replace_exported=is_resuming):
        if is_resuming and not quiet:
            click.echo(f"Resuming from {click.format_filename(checkpoint)}", err=True)
        preload_report()
        try:
            idata = fit_unwarned(
                traces, model, masks=masks, progress=not quiet, checkpoint=checkpoint, **sampling
            )
        except ValueError, KeyboardInterrupt:
            if not is_resuming:  # it holds no draws, and would refuse a corrected command
                remove_checkpoint(checkpoint)
            raise
        export_summary(summary := Summary(idata, "cli", includes_smd=smd), output)
        if idata["posterior"].attrs["complete"]:
            remove_checkpoint(checkpoint)
    print_outcome(summary, output, "" if quiet else _format_estimates(summary))


def preload_report() -> None:
    """Import the writers of the report in the background, while compiled code has released the GIL."""
    Thread(target=lambda: [import_module(name) for name in REPORT_MODULES]).start()


def _check_inputs_are_kept(sources: Sequence[str], sheet: Path | None, outputs: Iterable[Path]) -> None:
    from smtrace.io.files import find_files

    inputs = {path.resolve() for path in ([sheet] if sheet else find_files(sources).paths)}
    for path in outputs:
        if path.resolve() in inputs:
            raise ValueError(f"{path} is an input, and the results would replace it; choose another --output")


def print_outcome(summary: Summary, directory: Path, tables: str) -> None:
    """Print the verdict and `tables`; without tables, only a bad verdict. A bad verdict exits with 3."""
    from smtrace.cli import UNTRUSTED

    verdict = summary.verdict
    if tables:
        click.echo(f"{verdict}\n\n{tables}\n")
        click.echo(click.format_filename(f"Results are in {directory}; open {directory / 'report.html'}"))
    elif not verdict.ok:
        click.echo(verdict, err=True)
    if not verdict.ok:
        click.get_current_context().exit(UNTRUSTED)


def _format_estimates(summary: Summary) -> str:
    texts = ["Medians, with 95% intervals:"]
    for section in (*summary.estimates, *summary.experiments):
        table = section.table
        if len(table) > MAX_PRINTED_ROWS or "trace" in table:
            texts.append(f"{section.title}: {len(table)} rows, in the report")
        elif len(table):
            if len(noise_columns := table.filter(regex="^noise ").columns) > 1:  # too wide for a terminal
                table = table.drop(columns=noise_columns)
            texts.append(f"{section.title}\n{table.to_string(index=False)}")
    return "\n\n".join(texts)
