"""`smtrace report`: remake the tables, figures and report of a saved result."""

from pathlib import Path

import click

from smtrace.cli.parameters import DIRECTORY, smd_option


@click.command()
@click.argument("result", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=DIRECTORY, help="Directory for the files [that of RESULT].")
@smd_option
@click.option("--overwrite", is_flag=True, help="Replace files that were not exported with this result.")
def report(result: Path, output: Path | None, smd: bool, overwrite: bool) -> None:
    """Remake the report, tables and figures of a trace or peptide result.

    RESULT is a saved result, or the directory of a posterior.nc. The files that smtrace wrote beside a
    posterior.nc are replaced, unless they were edited since. Replacing any other file needs --overwrite.
    """
    from smtrace.io.results import load
    from smtrace.report.export import POSTERIOR, write_report

    result = result / POSTERIOR if result.is_dir() else result
    directory = output or result.parent
    is_beside_result = (directory / POSTERIOR).resolve() == result.resolve()
    paths = write_report(
        load(result), directory, overwrite=overwrite, replace_exported=is_beside_result, includes_smd=smd
    )
    click.echo(f"Wrote {len(paths)} files; open {click.format_filename(directory / 'report.html')}")
