"""Options and output handling that the peptide commands share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from smtrace.peptide.library import Library

FILE = click.Path(dir_okay=False, path_type=Path)
output_option = click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="Directory for results."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace earlier results.")
seed_option = click.option("--seed", type=click.IntRange(min=0), help="Fix the random draws.")
params_option = click.option(
    "-P", "--seqparams", type=FILE, required=True, help="JSON of the error rates and intensities."
)
reads_option = click.option(
    "-R", "--radiometries", type=FILE, required=True, help="Reads: text, .gz or .npy."
)
cut_option = click.option(
    "--cut", type=float, help="Skip site counts below this posterior; 0 skips none [3e-5]."
)


def add_reading_options[Command: Callable](command: Command) -> Command:
    """Add the options of `peptide.read`."""
    command = click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark of the reads.")(
        command
    )
    return click.option("--mock-cycles", type=int, default=0, help="Leading images to drop.")(command)


def add_library_options[Command: Callable](command: Command) -> Command:
    """Add the options that `load_library` takes."""
    options = [
        click.option("-S", "--dyeseqs", type=FILE, help="Library: a table of dye sequences, counts and ids."),
        click.option("--proteins", type=FILE, help="The proteins of -S, as `library` writes them."),
        click.option("--fasta", type=FILE, help="Library: proteins to digest, in place of -S."),
        click.option("--protease", help="trypsin, cyanogen-bromide, endopro, lysc and others [trypsin]."),
        click.option("--labels", help="The labelled residues of each channel, as in DE,C,Y."),
        click.option("--missed-cleavages", type=int, help="Maximum number of uncut sites in a peptide [0]."),
        click.option("--p-missed-cleavage", type=float, help="Probability that a site is uncut [0.1]."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def list_library_files(source: dict[str, Any]) -> list[Path]:
    return [source[name] for name in ("dyeseqs", "proteins", "fasta") if source[name]]


def load_library(source: dict[str, Any]) -> Library:
    """Return the library that the values of `library_options` describe."""
    digestion = {name: value for name, value in source.items() if value is not None}
    dyeseqs, proteins, fasta = (digestion.pop(name, None) for name in ("dyeseqs", "proteins", "fasta"))
    if dyeseqs and not fasta and not digestion:
        from smtrace.peptide.library import read_library

        return read_library(dyeseqs, proteins)
    if dyeseqs or proteins or not fasta or "labels" not in digestion:
        raise click.UsageError("give either -S, or --fasta with --labels and any other digestion options")
    from smtrace.peptide.digestion import build_library

    return build_library(fasta, **digestion)


@contextmanager
def claim_outputs(
    inputs: Iterable[Path | None],
    files: Iterable[Path | None],
    directory: Path | None = None,
    names: Sequence[str] = (),
    *,
    overwrite: bool,
) -> Iterator[None]:
    """Check the output `files` and the `names` in `directory` before any work, and lock `directory`."""
    from smtrace.io.output import prepare_directory
    from smtrace.report.export import claim_directory

    paths = [path for path in files if path]
    roles = {path.resolve(): "an input" for path in inputs if path}
    if directory:
        roles[directory.resolve()] = "the output directory"
    for path in [*(directory / name for name in names if directory), *paths]:
        if role := roles.get(path.resolve()):
            raise ValueError(f"{path} is an output, but also {role}; give each file its own name")
        roles[path.resolve()] = "another output"
    for path in paths:
        prepare_directory(path.parent, [path.name], overwrite=overwrite)
    with claim_directory(directory, names, overwrite=overwrite) if directory else nullcontext():
        yield


def exit_if_untrusted(idata: Any) -> None:
    """Print the verdict, and exit with status 3 if it has a problem."""
    from smtrace.cli import UNTRUSTED
    from smtrace.peptide.diagnosis import diagnose_peptide_result

    verdict = diagnose_peptide_result(idata)
    click.echo(f"\n{verdict!r}")
    if not verdict.ok:
        click.get_current_context().exit(UNTRUSTED)
