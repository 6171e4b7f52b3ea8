"""What a term supplies to the offset stage of the frame equation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from smtrace.models.frames import Array
from smtrace.models.site import Site, Sizes

WHOLE_TRACE = 2**31 - 1  # frames in a piece


class OffsetInputs(NamedTuple):
    """The numbers that make an offset concrete. Changing them compiles nothing."""

    constants: Array  # (component,) such as a frequency
    component_count: Array = np.int32(1)  # the rest are padding
    piece_frames: Array = np.int32(WHOLE_TRACE)  # over which the weights are constant


class Offset(NamedTuple):
    """A weighted sum of known columns, which adds to each trace and channel.

    The weights are a site from `build_weight_site`, which must reshape to (trace, channel, component, piece,
    column). `compute_columns` takes each frame's index in its trace, a component's constant, and a dtype; it
    must work in NumPy and in JAX. `build_inputs` takes the model, the frame time, and the padded sizes.
    """

    site_name: str
    column_count: int
    compute_columns: Callable[[Array, Array, Any], Sequence[Array]]
    build_inputs: Callable[[Any, float, Sizes], OffsetInputs] = lambda model, dt, sizes: OffsetInputs(
        np.array([dt])
    )

    def get_weights(self, parameters: Any, inputs: OffsetInputs) -> Array:
        """Return the (trace, channel, component, piece, column) weights."""
        site = getattr(parameters, self.site_name)
        return site.reshape(*site.shape[:2], len(inputs.constants), -1, self.column_count)


def build_weight_site(name: str, dims: tuple[str, ...] = (), **fields: Any) -> Site:
    """Return the site of an offset's weights, with `dims` after trace and channel."""
    return Site(
        name,
        ("trace", "channel", *dims),
        lambda dist, _, context: dist.Normal(0, context.hyper.offset_sd.reshape(-1, *[1] * len(dims))),
        unit_exponent=1,
        **fields,
    )
