"""QuB's .qdf data files: a tree of named nodes. Each segment is a trace."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from smtrace.io.limits import check_traces, check_values
from smtrace.io.options import ReadOptions
from smtrace.io.table import Column, Table

SIGNATURE = b"QUB_(;-)_QFS"
NODE = struct.Struct("<3xB5I7xB")  # type, item size, count, offsets of data, child and sibling, name length
DATA_TYPES = {6: "<u2", 7: "<i2", 8: "<u4", 9: "<i4", 12: "<f4", 13: "<f8"}


class Node(NamedTuple):
    """The header of a node."""

    name: str
    type_code: int
    item_size: int
    item_count: int
    data_offset: int
    child_offset: int
    sibling_offset: int


def read_qdf(path: Path, options: ReadOptions) -> list[Table]:
    """Read the samples of each segment, divided by the file's scaling."""
    check_values(path.stat().st_size // 8, "its content")
    content = path.read_bytes()
    if not content.startswith(SIGNATURE):
        raise ValueError("does not start with QuB's signature")
    root = _read_node(content, len(SIGNATURE))
    fields = {node.name: node for node in _list_children(content, root)}
    if missing := [name for name in ("Sampling", "Scaling", "Segments") if name not in fields]:
        raise ValueError(f"is a QuB tree {root.name!r} without {missing[0]!r}, so not a data file")
    frame_time, scaling = (_read_scalar(content, fields[name]) for name in ("Sampling", "Scaling"))
    if "ADChannelCount" in fields and (count := _read_scalar(content, fields["ADChannelCount"])) != 1:
        raise ValueError(f"has {count:g} channels, but only one is supported; export them from QuB as text")
    nodes = [
        node
        for segment in _list_children(content, fields["Segments"])
        for node in _list_children(content, segment)
        if node.name == "Channels"
    ]
    if not nodes:
        raise ValueError("has no segment with samples")
    check_values(sum(node.item_count * max(node.item_size // 4, 1) for node in nodes), "its segments")
    return [
        Table(
            [Column(_read_values(content, node) / scaling)],
            f"segment {index + 1}" * (len(nodes) > 1),
            frame_time=frame_time,
            is_measured=True,
        )
        for index, node in enumerate(nodes)
    ]


def _read_node(content: bytes, offset: int) -> Node:
    if offset + NODE.size > len(content):
        raise ValueError(f"is truncated: a node starts at byte {offset:,} of {len(content):,}")
    *fields, name_length = NODE.unpack_from(content, offset)
    name = content[offset + NODE.size : offset + NODE.size + name_length]
    return Node(name.decode(errors="replace"), *fields)


def _list_children(content: bytes, parent: Node) -> Iterator[Node]:
    offset, visited_offsets = parent.child_offset, set()
    while offset:
        if offset in visited_offsets:
            raise ValueError(f"is corrupt: the children of {parent.name!r} form a cycle")
        visited_offsets.add(offset)
        check_traces(len(visited_offsets))
        yield (node := _read_node(content, offset))
        offset = node.sibling_offset


def _read_values(content: bytes, node: Node) -> np.ndarray:
    if node.type_code not in DATA_TYPES:
        raise ValueError(f"node {node.name!r} has the unsupported data type {node.type_code}")
    dtype, size = np.dtype(DATA_TYPES[node.type_code]), node.item_size * node.item_count
    if not size or size % dtype.itemsize or node.data_offset + size > len(content):
        raise ValueError(f"is truncated or corrupt: it does not hold the {size:,} bytes of {node.name!r}")
    return np.frombuffer(content, dtype, size // dtype.itemsize, node.data_offset)


def _read_scalar(content: bytes, node: Node) -> float:
    value = float(_read_values(content, node)[0])
    if not 1e-30 < value < np.inf:
        raise ValueError(f"its {node.name} is {value:g}, not a positive number")
    return value
