"""The record of the files that `export` wrote in a directory, which distinguishes them from the user's."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from smtrace.io.output import write_atomically

MANIFEST_FILE = ".smtrace-files.json"


def _read_manifest(directory: Path) -> dict[str, str]:
    """Return the SHA-256 digest of each exported file, by name."""
    path = directory / MANIFEST_FILE
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, NotADirectoryError:
        return {}
    except ValueError, TypeError:
        raise ValueError(f"{path} is corrupt; delete it") from None


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_exported_files(directory: Path) -> set[str]:
    """Return the names of the files that `export` wrote in `directory`."""
    return set(_read_manifest(directory))


def list_unmodified_files(directory: Path) -> set[str]:
    """Return the names of the exported files in `directory` whose content has not changed since."""
    digests = _read_manifest(directory)
    return {
        path.name
        for path in directory.glob("*")
        if path.name in digests and path.is_file() and _compute_digest(path) == digests[path.name]
    }


def record_exported_files(directory: Path, names: Iterable[str]) -> None:
    """Add `names` to the manifest of `directory`, and drop the entries of deleted files."""
    digests = {
        name: digest for name, digest in _read_manifest(directory).items() if (directory / name).exists()
    }
    digests |= {name: _compute_digest(directory / name) for name in names}
    with write_atomically(directory / MANIFEST_FILE) as temporary:
        temporary.write_text(json.dumps(digests, indent=1))
