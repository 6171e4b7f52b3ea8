"""Reject HDF5 files that refer to data outside themselves."""

from typing import IO

import h5py

from smtrace.io.errors import wrap_library_errors


def check_self_contained(stream: IO[bytes]) -> None:
    """Raise a ValueError for a soft or external link, external storage or a virtual dataset."""
    with wrap_library_errors("HDF5"), h5py.File(stream, "r") as file:
        link_types: dict[bytes, int] = {}  # the traversal follows hard links only
        file.id.links.visit(lambda name, info: link_types.update({name: info.type}), info=True)
        problem = _find_external_reference(file, link_types)
    stream.seek(0)
    if problem:
        raise ValueError(
            f"{problem}, which could expose another file; save a copy that holds the data itself"
        )


def _find_external_reference(file: h5py.File, link_types: dict[bytes, int]) -> str | None:
    for name, link_type in link_types.items():
        label = repr(name.decode(errors="replace"))
        if link_type != h5py.h5l.TYPE_HARD:
            return f"{label} is an HDF5 link"
        if isinstance(item := file[name], h5py.Dataset) and (item.external or item.is_virtual):
            return f"array {label} is a virtual dataset or has external storage"
    return None
