import numpy as np
import pytest


@pytest.fixture
def fret():
    """A simulated trace of 40 frames: time (s), donor, acceptor."""
    rng = np.random.default_rng(0)
    return np.column_stack([np.arange(40) * 0.05, rng.normal(600, 400, (40, 2))]).round(2)


@pytest.fixture
def write_file(tmp_path):
    """Write text, or rows of cells, to a file and return its path."""

    def write_rows(rows, name="trace.txt", *, top="", separator="\t", end="\n"):
        text = rows if isinstance(rows, str) else "".join(separator.join(map(str, row)) + end for row in rows)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((top + text).encode())
        return path

    return write_rows
