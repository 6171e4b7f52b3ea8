"""The arguments with which every command reads traces."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from smtrace.cli.parameters import add_options, pop_values
from smtrace.options import READING_OPTIONS

if TYPE_CHECKING:
    import xarray as xr


def add_reading_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add FILES and the reading options. The command passes them on to `read_traces` as keywords."""
    return click.argument("files", nargs=-1, required=True)(add_options(READING_OPTIONS)(command))


def read_traces(files: Sequence[str], **keywords: Any) -> xr.Dataset:
    """Read the traces that the arguments of `reading_options` describe. Notes go to standard error."""
    from smtrace.io.reader import read

    return read(files, **pop_values(keywords, READING_OPTIONS))
