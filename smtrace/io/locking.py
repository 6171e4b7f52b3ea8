"""An exclusive lock on an output directory, across processes and threads."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

LOCK_FILE = ".smtrace.lock"


@contextmanager
def lock_directory(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Lock an existing `directory`, or raise ValueError at once. The lock is re-entrant within a thread.

    The operating system releases it if the process is killed.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(
                FileLock(Path(directory).resolve() / LOCK_FILE, blocking=False, is_singleton=True)
            )
        except Timeout:
            raise ValueError(
                f"{directory} is in use by another smtrace run; wait for it, or choose another directory"
            ) from None
        yield
