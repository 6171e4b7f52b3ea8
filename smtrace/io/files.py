"""Which files a path, directory or pattern stands for, and the names of their traces."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from smtrace.io.formats.archive import ARCHIVE_SUFFIXES
from smtrace.io.formats.detection import FORMAT_BY_SUFFIX
from smtrace.io.manifest import list_exported_files
from smtrace.io.options import format_list

type PathLike = str | os.PathLike[str]

METADATA_STEM = re.compile(r"param(eter)?s|settings|notes?|readme|log|metadata|config", re.IGNORECASE)
MAX_METADATA_BYTES = 2000  # a larger file of such a name is judged by its content


class FileList(NamedTuple):
    """The files to read, in order."""

    paths: list[Path]
    explicit_paths: set[Path]  # named one by one, so each must hold traces
    notes: list[str]


def find_files(source: PathLike | Iterable[PathLike]) -> FileList:
    """Expand directories and patterns, in natural order: trace_2 comes before trace_10."""
    entries = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    if not entries:
        raise ValueError("no files were given")
    paths: list[Path] = []
    explicit_paths, notes = set(), []
    for entry in entries:
        if not isinstance(entry, str | os.PathLike) or entry == "":
            raise ValueError(f"{entry!r:.60} is not a path; for data in memory use smtrace.as_traces")
        path = Path(os.path.expanduser(entry))
        if path.is_file():
            paths.append(path)
            explicit_paths.add(path)
            continue
        matches = _drop_generated(list(path.iterdir()) if path.is_dir() else _expand_pattern(path))
        if not any(match.is_file() for match in matches):
            raise ValueError(_describe_no_files(path, matches))
        selection = _select_trace_files([match for match in matches if path.is_dir() or match.is_file()])
        paths += selection.paths
        notes += selection.notes
    return FileList(list({os.path.abspath(path): path for path in paths}.values()), explicit_paths, notes)


def find_unpacked_files(directory: Path) -> FileList:
    """Return the files of an unpacked archive, at any depth, except those in hidden directories."""
    paths = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith((".", "__MACOSX"))]
        paths += [parent / name for name in file_names]
    return _select_trace_files(_drop_generated(paths))


def _expand_pattern(pattern: Path) -> list[Path]:
    """Expand a pattern in which the name of an existing directory, such as day[1], is literal."""
    root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    relative = str(pattern.relative_to(root))
    for candidate in (relative, relative.replace("[", "[[]")):
        if matches := glob.glob(candidate, root_dir=root, recursive=True):
            return [root / match for match in matches]
    return []


def _drop_generated(paths: Sequence[Path]) -> list[Path]:
    """Drop hidden files, Excel's lock files, and whatever `export` or a fit wrote."""
    directories = {parent for path in paths for parent in (path.parent, path.parent.parent)}
    exported = {directory: list_exported_files(directory) for directory in directories}
    generated = {directory / name for directory, names in exported.items() for name in names}
    generated |= {directory / "checkpoint" for directory, names in exported.items() if names}
    return [
        path
        for path in paths
        if not path.name.startswith((".", "~$"))
        and path.name != "checkpoint"
        and generated.isdisjoint((path, path.parent))
    ]


def _select_trace_files(paths: Sequence[Path]) -> FileList:
    """Select the files with a known extension or, if there are none, all files."""
    files = sorted((path for path in paths if path.is_file()), key=_get_natural_key)
    files = [path for path in files if not _is_metadata(path)] or files
    files = [path for path in files if path.suffix.lower() in (*FORMAT_BY_SUFFIX, *ARCHIVE_SUFFIXES)] or files
    skipped = sorted(decode_path(path.name) for path in set(paths) - set(files))
    note = f"skipped what is not a trace file of a known type: {format_list(skipped, 3)}"
    return FileList(files, set(), [note] if skipped else [])


def _is_metadata(path: Path) -> bool:
    return bool(METADATA_STEM.fullmatch(path.stem)) and path.stat().st_size < MAX_METADATA_BYTES


def _get_natural_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part.lower() for index, part in enumerate(parts)]


def _describe_no_files(path: Path, matches: Sequence[Path]) -> str:
    if matches:
        return f"{path}: holds only directories; to read those, use the pattern '{path / '*' / '*'}'"
    if path.is_dir():
        return f"{path}: the directory is empty"
    is_pattern = re.search(r"[*?]", str(path))
    return f"{path}: no file matches this pattern" if is_pattern else f"{path}: no such file"


def decode_path(path: PathLike) -> str:
    """Return a path as valid Unicode, with an escape for each undecodable byte."""
    return os.fsencode(path).decode(errors="backslashreplace")


def build_file_labels(paths: Sequence[Path]) -> list[str]:
    """Return the file names without extensions, and with their directories where names repeat."""
    stems = [(Path(path.stem) if path.suffix.lower() in ARCHIVE_SUFFIXES else path).stem for path in paths]
    counts = Counter(stems)
    return [
        decode_path(stem if counts[stem] == 1 else f"{path.absolute().parent.name}/{stem}")
        for path, stem in zip(paths, stems, strict=True)
    ]
