"""Zip and gzip archives, unpacked only as far as the limits allow."""

import gzip
import zipfile
from pathlib import Path

from smtrace.io.errors import NotTracesError, wrap_library_errors
from smtrace.io.limits import check_traces, check_unpacked

ARCHIVE_SUFFIXES = (".zip", ".gz")


def open_zip(path: Path, format_name: str) -> zipfile.ZipFile:
    """Open a zip file of acceptable size. `zipfile` never yields more than a member's declared size."""
    if not path.stat().st_size:
        raise NotTracesError("is empty")
    with wrap_library_errors(format_name):
        archive = zipfile.ZipFile(path)
    try:
        check_traces(len(archive.infolist()))
        check_unpacked(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    except ValueError:
        archive.close()
        raise
    return archive


def unpack_archive(path: Path, directory: Path) -> None:
    """Unpack an archive into `directory`."""
    if path.suffix.lower() == ".zip":
        with open_zip(path, "a zip archive") as archive, wrap_library_errors("a zip archive"):
            archive.extractall(directory)
        return
    with gzip.open(path) as packed, (directory / path.stem).open("wb") as unpacked:
        while True:
            with wrap_library_errors("a gzip archive"):
                block = packed.read(2**22)
            if not block:
                return
            check_unpacked(unpacked.tell() + len(block), path.stat().st_size)
            unpacked.write(block)
