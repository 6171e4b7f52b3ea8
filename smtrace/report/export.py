"""Write a result of any type to a directory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from smtrace.io.locking import lock_directory
from smtrace.io.manifest import list_unmodified_files, record_exported_files
from smtrace.io.output import prepare_directory
from smtrace.io.results import InferenceData, save

if TYPE_CHECKING:
    from smtrace.report.summary import Summary

POSTERIOR = "posterior.nc"
# The module that writes each type of result. No type pays for importing another's.
WRITERS = {"traces": "traces", "peptide_fit": "peptide", "peptide_abundance": "peptide"}


def get_result_type(idata: InferenceData) -> str:
    """Return a key of `WRITERS`. Results of version 0.3.0 store none, so their model decides."""
    try:
        attrs = idata["posterior"].attrs
        result_type = attrs.get("result_type") or ("peptide_fit" if attrs["model"] == "peptide" else "traces")
    except KeyError, TypeError, IndexError, AttributeError:
        raise ValueError("this is not a result of smtrace.fit or smtrace.peptide") from None
    if result_type not in WRITERS:
        raise ValueError(f"result_type {result_type!r} has no report; expected one of {', '.join(WRITERS)}")
    return result_type


def _import_writer(idata: InferenceData) -> ModuleType:
    return import_module(f"smtrace.report.{WRITERS[get_result_type(idata)]}")


@contextmanager
def claim_directory(
    directory: str | os.PathLike[str],
    names: Iterable[str],
    *,
    overwrite: bool,
    replace_exported: bool = False,
) -> Iterator[Path]:
    """Create and lock `directory`, and check that the files `names` may be written in it.

    With `replace_exported`, files that an earlier export wrote there, unmodified since, need no `overwrite`.
    """
    directory = prepare_directory(directory, [], overwrite=True)
    with lock_directory(directory):
        replaceable = list_unmodified_files(directory) if replace_exported else ()
        yield prepare_directory(
            directory, [name for name in names if name not in replaceable], overwrite=overwrite
        )


def _save_posterior(idata: InferenceData, directory: Path) -> Path:
    save(idata, directory / POSTERIOR, overwrite=True)
    record_exported_files(directory, [POSTERIOR])
    return directory / POSTERIOR


def _replace_report(write_files: Callable[[Path], None], directory: Path) -> list[Path]:
    """Move new files into `directory` once all are written, and delete those of an earlier export."""
    with tempfile.TemporaryDirectory(dir=directory, prefix=".partial-") as staging:
        write_files(Path(staging))
        names = sorted(os.listdir(staging))
        for stale_name in list_unmodified_files(directory) - {POSTERIOR, *names}:
            (directory / stale_name).unlink()
        paths = [Path(staging, name).replace(directory / name) for name in names]
    record_exported_files(directory, names)
    return paths


def export(idata: InferenceData, folder: str | os.PathLike[str], *, overwrite: bool = False) -> list[Path]:
    """Write a trace or peptide result: posterior.nc first, then CSV tables, figures and report.html.

    Each file appears whole or not at all. Nothing is written if one exists already, unless `overwrite`,
    or if another run is using `folder`. Returns the paths.
    """
    writer = _import_writer(idata)
    with claim_directory(
        folder, [POSTERIOR, *writer.list_file_names(idata)], overwrite=overwrite
    ) as directory:
        return [
            _save_posterior(idata, directory),
            *_replace_report(partial(writer.write_files, idata), directory),
        ]


def export_summary(summary: Summary, directory: Path) -> None:
    """Write the files of `export` to a claimed `directory`, reusing the tables that `summary` holds."""
    _save_posterior(summary.idata, directory)
    _replace_report(partial(_import_writer(summary.idata).write_summary, summary), directory)


def write_report(
    idata: InferenceData, directory: Path, *, overwrite: bool, replace_exported: bool, includes_smd: bool
) -> list[Path]:
    """Write the files of `export` except posterior.nc, for the command line."""
    writer = _import_writer(idata)
    if get_result_type(idata) == "traces":
        write_files = partial(writer.write_summary, writer.Summary(idata, "cli", includes_smd=includes_smd))
    elif includes_smd:
        raise ValueError("--smd needs a trace result, but this is a peptide result")
    else:
        write_files = partial(writer.write_files, idata)
    names = writer.list_file_names(idata)
    with claim_directory(directory, names, overwrite=overwrite, replace_exported=replace_exported):
        return _replace_report(write_files, directory)
