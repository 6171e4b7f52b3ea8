"""Parameters as one padded vector: few shapes to compile for, and one transfer for each call."""

import math
from functools import lru_cache

import numpy as np

from smtrace.models.frames import Array
from smtrace.models.parameters import Parameters
from smtrace.models.site import Sizes
from smtrace.models.sites import SITES, build_neutral_values


def pack_parameters(parameters: Parameters) -> Array:
    """Return all values end to end. NumPy or JAX."""
    xp = parameters.level.__array_namespace__()
    return xp.concat([xp.ravel(value) for value in parameters])


@lru_cache(maxsize=256)
def _locate_sites(sizes: Sizes) -> list[tuple[slice, tuple[int, ...]]]:
    shapes = [SITES[name].get_shape(sizes) for name in Parameters._fields]
    ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
    return [(slice(end - math.prod(shape), end), shape) for end, shape in zip(ends, shapes, strict=True)]


def unpack_parameters(packed: Array, sizes: Sizes) -> Parameters:
    """Invert `pack_parameters` along the last axis. NumPy or JAX."""
    leading = packed.shape[:-1]
    return Parameters(*(packed[..., span].reshape(leading + shape) for span, shape in _locate_sites(sizes)))


class Padding:
    """Converts between parameters of exact `sizes` and a vector of `padded` ones."""

    def __init__(self, sizes: Sizes, padded: Sizes) -> None:
        self.sizes, self.rows = (
            sizes,
            np.append(np.arange(sizes.slot), padded.slot),
        )  # the last starts a trace
        self.neutral = pack_parameters(Parameters(**build_neutral_values(padded)))

        def crop_site(name: str, values: np.ndarray) -> np.ndarray:
            spans = (self.rows if dim == "row" else slice(sizes.get_length(dim)) for dim in SITES[name].dims)
            return values[tuple(spans)]

        indices = unpack_parameters(np.arange(len(self.neutral)), padded)
        self.index = pack_parameters(Parameters(*map(crop_site, Parameters._fields, indices, strict=True)))

    def pad_parameters(self, parameters: Parameters) -> np.ndarray:
        packed = self.neutral.copy()
        packed[self.index] = pack_parameters(parameters)
        return packed

    def crop_parameters(self, packed: np.ndarray) -> Parameters:
        return unpack_parameters(packed[..., self.index], self.sizes)
