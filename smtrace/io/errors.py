"""The errors that readers distinguish."""

from collections.abc import Iterator
from contextlib import contextmanager


class NotTracesError(ValueError):
    """The file holds something other than traces. In a directory it is skipped, with a note."""


@contextmanager
def wrap_library_errors(format_name: str) -> Iterator[None]:
    """Report a corrupt file as a ValueError; file libraries raise almost any type for one."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"cannot be read as {format_name}: {str(error) or type(error).__name__}") from error
