"""Access to the datasets of an HDF5 file, for the readers of the formats that are built on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from smtrace.io.arrays import LazyArray
from smtrace.io.errors import wrap_library_errors
from smtrace.io.hdf5_links import check_self_contained


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file that refers to no data outside itself."""
    with path.open("rb") as stream:
        check_self_contained(stream)
    with wrap_library_errors("HDF5"):
        file = h5py.File(path, "r")
    with file:
        yield file


def list_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Return every dataset that has a shape, by path."""
    datasets = {}

    def collect_dataset(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            datasets[str(name)] = item

    with wrap_library_errors("HDF5"):
        file.visititems(collect_dataset)
    return datasets


def get_text_attribute(item: h5py.HLObject, name: str) -> str:
    """Return an attribute as text, or "" if it is absent or not text."""
    with wrap_library_errors("HDF5"):
        value = item.attrs.get(name)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def wrap_dataset(dataset: h5py.Dataset, field: str | None = None) -> LazyArray:
    """Return a dataset, or one field of its records, without loading it."""
    is_transposed = "MATLAB_class" in dataset.attrs  # MATLAB stores its axes in reverse

    def load_values() -> np.ndarray:
        with wrap_library_errors("HDF5"):
            values = np.asarray(dataset[field or ...])
        return values.T if is_transposed else values

    unit = get_text_attribute(dataset, "units") or get_text_attribute(dataset, "unit")
    return LazyArray(dataset.shape[::-1] if is_transposed else dataset.shape, load_values, unit)
