"""Write files so that nothing is lost: check early, overwrite only when asked, replace atomically."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def prepare_directory(directory: str | os.PathLike[str], names: Iterable[str], *, overwrite: bool) -> Path:
    """Create `directory` and check, before any long work, that `names` may be written in it."""
    directory = Path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise ValueError(f"cannot write to {directory}: {error.strerror}") from error
    existing_names = [name for name in names if (directory / name).exists()]
    if existing_names and not overwrite:
        raise ValueError(
            f"{directory / existing_names[0]} exists already; choose another destination, "
            "or replace it with --overwrite (overwrite=True in Python)"
        )
    return directory


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` once it is complete and on disk."""
    path = Path(path)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as temporary_directory:
        partial = Path(temporary_directory) / path.name
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
