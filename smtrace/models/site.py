"""The one description of a parameter, from which its shape, prior, unit and result dimensions derive."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Sizes(NamedTuple):
    """The length of each dimension that sites have."""

    slot: int
    channel: int
    trace: int
    weight: int = 1  # of the drift of one trace
    jump: int = 0  # baseline jumps in one trace
    order: int = 0  # of the autoregression
    tone: int = 0
    piece: int = 1  # segments of one trace, in each of which a tone has one amplitude
    factor_slot: int = 1

    def get_length(self, dim: str) -> int:
        derived = {"stick": self.slot - 1, "row": self.slot + 1, "lag": max(self.order - 1, 0)}
        fixed = {"part": 2, "component": 3, "wide_component": 2}
        return (self._asdict() | derived | fixed)[dim]


class Site(NamedTuple):
    """A NumPyro site.

    `prior` takes the module `numpyro.distributions`, the values of the earlier sites, and the `Context`.
    `is_used` takes a `Model` whose term is on.
    """

    name: str
    dims: tuple[str, ...]
    prior: Callable[[Any, dict[str, Any], Any], Any]
    neutral_value: float | tuple[float, ...] = 0.0  # at which it has no effect
    unit_exponent: int = 0  # of the signal's unit
    is_used: Callable[[Any], bool] = lambda _: True
    is_log_simplex: bool = False  # whether its last axis holds the logarithms of probabilities that sum to 1

    def get_shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(map(sizes.get_length, self.dims))


def has_normal_noise(model: Any) -> bool:
    return not model.poisson
