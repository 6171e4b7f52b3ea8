"""The forward pass of one group of channels under many schedules, which share their common prefixes."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

TILE_VALUES = 2**19  # states x schedules x reads of one step
MIN_TILE_READS = 8

type Counts = tuple[int, ...]  # by channel of the group
type MatrixGetter = Callable[[int, int, bool], np.ndarray]  # (index in the group, sites, is a site removed)


class Branch(NamedTuple):
    """Schedules of one cycle that extend a layer of the cycle before."""

    parent: Counts
    digit: int
    selection: np.ndarray | slice  # of the parent layer's schedules
    size: int


class Layer(NamedTuple):
    """The schedules, up to one cycle, that have removed the same numbers of sites."""

    codes: np.ndarray
    branches: list[Branch]


class ScheduleTree:
    """Schedules by depth, in layers that are keyed by their removed sites."""

    def __init__(self, max_removed: Counts, depth: int, codes: np.ndarray | None) -> None:
        """Build the tree of `codes`, or of every schedule within `max_removed`."""
        self.base = len(max_removed) + 1
        self.layers = [{(0,) * len(max_removed): Layer(np.zeros(1, np.int64), [])}]
        for cycle in range(depth):
            required = None if codes is None else np.unique(codes % self.base ** (cycle + 1))
            parts: dict[Counts, list[tuple[np.ndarray, Branch]]] = {}
            for parent, layer in self.layers[-1].items():
                for digit in range(self.base):
                    removed = tuple(count + (digit == index) for index, count in enumerate(parent, 1))
                    if digit and removed[digit - 1] > max_removed[digit - 1]:
                        continue
                    children = layer.codes + digit * self.base**cycle
                    selection: np.ndarray | slice = slice(None)
                    if required is not None:
                        is_required = required.take(required.searchsorted(children), mode="clip") == children
                        if not is_required.all():
                            children, selection = children[is_required], np.flatnonzero(is_required)
                    if len(children):
                        parts.setdefault(removed, []).append(
                            (children, Branch(parent, digit, selection, len(children)))
                        )
            self.layers.append(
                {
                    removed: Layer(
                        np.concatenate([part[0] for part in entries]), [part[1] for part in entries]
                    )
                    for removed, entries in parts.items()
                }
            )
        self.codes = [np.concatenate([layer.codes for layer in layers.values()]) for layers in self.layers]
        self._orders = [codes.argsort() for codes in self.codes]

    def find_rows(self, codes: np.ndarray, depth: int) -> np.ndarray:
        """Return the row of each code, cut to `depth` cycles, in the output of `compute_sums`."""
        order = self._orders[depth]
        return order[self.codes[depth].searchsorted(codes % self.base**depth, sorter=order)]

    def compute_sums(
        self, initial: np.ndarray, density: np.ndarray, get_matrix: MatrixGetter, min_depth: int
    ) -> dict[int, np.ndarray]:
        """Return the forward sums as (schedule, read), for each depth from `min_depth` on.

        `initial` has an axis of live dyes for each channel, and `density` is (image, those axes..., read).
        """
        read_count = density.shape[-1]
        sums = {
            depth: np.empty((len(self.codes[depth]), read_count), density.dtype)
            for depth in range(min_depth, len(self.layers))
        }
        tile_size = max(TILE_VALUES // (len(self.codes[-1]) * initial.size), MIN_TILE_READS)
        for start in range(0, read_count, tile_size):
            tile = slice(start, start + tile_size)
            for depth, messages in enumerate(self._iterate_messages(initial, density[..., tile], get_matrix)):
                row = 0
                for message in messages.values() if depth >= min_depth else ():
                    rows = slice(row, row := row + message.shape[-2])
                    np.add.reduce(message.reshape(-1, *message.shape[-2:]), out=sums[depth][rows, tile])
        return sums

    def _iterate_messages(
        self, initial: np.ndarray, density: np.ndarray, get_matrix: MatrixGetter
    ) -> Iterator[dict[Counts, np.ndarray]]:
        """Yield the (live dyes by channel..., schedule, read) messages of each layer, depth by depth."""
        density = np.ascontiguousarray(density)[..., None, :]
        messages = dict.fromkeys(self.layers[0], initial[..., None, None] * density[0])
        yield messages
        for layers, image in zip(self.layers[1:], density[1:], strict=True):
            previous, messages = messages, {}
            for removed, layer in layers.items():
                shape = [size - count for size, count in zip(initial.shape, removed, strict=True)]
                messages[removed] = message = np.empty(
                    (*shape, len(layer.codes), image.shape[-1]), image.dtype
                )
                emission, row = image[*map(slice, shape)], 0
                for parent, digit, selection, size in layer.branches:
                    moved = previous[parent][..., selection, :]
                    for axis, state_count in enumerate(moved.shape[:-2]):
                        matrix = get_matrix(axis, state_count - 1, digit == axis + 1)
                        moved = matrix @ moved.reshape(math.prod(shape[:axis]), state_count, -1)
                    rows = slice(row, row := row + size)
                    np.multiply(moved.reshape(*shape, size, -1), emission, out=message[..., rows, :])
            yield messages


@lru_cache(maxsize=256)
def build_complete_tree(max_removed: int, depth: int) -> ScheduleTree:
    """Return the tree of every schedule of one channel."""
    return ScheduleTree((max_removed,), depth, None)
