"""The options that determine which frames `smtrace fit` fits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smtrace.cli.parameters import FILE, add_options, pop_values
from smtrace.options import (
    CORRECTION_OPTIONS,
    MASK_OPTIONS,
    READING_OPTIONS,
    Option,
    parse_integers,
)

if TYPE_CHECKING:
    import xarray as xr

    from smtrace.app.edits import Edits, MaskedTraces

EDIT_OPTIONS = (
    Option("exclude", "", "A trace to leave out; repeatable.", metavar="NAME", is_repeatable=True),
    Option(
        "include", "", "A trace to fit although screening rejects it.", metavar="NAME", is_repeatable=True
    ),
    Option("no_screen", "", "Reject no molecule.", flag_value=True),
    Option("crop", "", "The frames to keep of every trace, as in a slice.", parse_integers, "START,STOP"),
    Option("selection", "", "Edits that the app saved.", Path, "FILE"),
)
_PARAMETERS = (
    click.argument("files", nargs=-1),
    click.option("--conditions", type=FILE, help="A sample sheet, in place of FILES."),
    add_options((*READING_OPTIONS, *CORRECTION_OPTIONS, *MASK_OPTIONS, *EDIT_OPTIONS)),
    click.option("--no-masks", is_flag=True, help="Mask no frame, and reject no molecule."),
)


def add_data_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add FILES and the options that the command passes on to `prepare_traces` as keywords."""
    for parameter in reversed(_PARAMETERS):
        command = parameter(command)
    return command


def prepare_traces(
    files: Sequence[str], conditions: Path | None, no_masks: bool, is_published: bool, **keywords: Any
) -> tuple[xr.Dataset, bool]:
    """Return the traces to fit, and the `masks` argument of `fit`."""
    reading, corrections, mask_options, edit_options = (
        pop_values(keywords, options)
        for options in (READING_OPTIONS, CORRECTION_OPTIONS, MASK_OPTIONS, EDIT_OPTIONS)
    )
    if bool(files) == bool(conditions):
        raise click.UsageError("give either FILES or --conditions")
    needs_masks = bool(mask_options or edit_options.keys() - {"exclude", "crop"})
    if no_masks and needs_masks:
        raise click.UsageError("--no-masks excludes --include, --no-screen, --laser-change and --selection")

    from smtrace.app.edits import MaskedTraces
    from smtrace.experiments import read_conditions, set_corrections
    from smtrace.io.reader import read

    traces = read_conditions(conditions, **reading) if conditions else read(files, **reading)
    traces = set_corrections(traces, **corrections) if corrections else traces
    if not (mask_options or edit_options):
        return traces, not no_masks
    masked = MaskedTraces(traces, **mask_options)
    return masked.apply_edits(_build_edits(masked, **edit_options)), needs_masks or not (
        no_masks or is_published
    )


def _build_edits(
    masked: MaskedTraces,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    no_screen: bool = False,
    crop: tuple[int, ...] | None = None,
    selection: Path | None = None,
) -> Edits:
    from smtrace.app.edits import Crop, Edits
    from smtrace.app.selection_file import parse_selection
    from smtrace.io.options import format_list

    for name in (*exclude, *include):
        if name not in masked.indices:
            raise ValueError(f"there is no trace {name!r}; the traces are {format_list(masked.names)}")
    edits = parse_selection(selection.read_bytes(), masked) if selection else Edits()
    if crop:
        if len(crop) != 2 or not 0 <= crop[0] < crop[1]:
            raise ValueError(f"--crop needs START,STOP with 0 <= START < STOP, not {crop}")
        crops = {
            Crop(name, crop[0], min(crop[1], int(length)))
            for name, length in zip(masked.names, masked.lengths, strict=True)
            if name not in edits.spans and name not in edits.excluded.union(exclude)
        }
        edits = replace(edits, crops=edits.crops | crops)
    return replace(
        edits,
        excluded=edits.excluded.difference(include).union(exclude),
        accepted=edits.accepted.union(include, masked.rejections if no_screen else ()),
    )
