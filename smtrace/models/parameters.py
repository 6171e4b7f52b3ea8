"""The unknowns of a model, and the fixed numbers that make a model's settings concrete."""

from collections import namedtuple
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from smtrace.models.frames import Array
from smtrace.models.offset import OffsetInputs
from smtrace.models.site import Sizes
from smtrace.models.sites import SITES, build_neutral_values
from smtrace.models.stated_priors import StatedPriors

if TYPE_CHECKING:

    class Parameters(tuple[Array, ...]):
        _fields: ClassVar[tuple[str, ...]]

        def __new__(cls, *values: Array, **named: Array) -> Self: ...
        def __getattr__(self, name: str) -> Array: ...

else:
    Parameters = namedtuple("Parameters", SITES)
    Parameters.__doc__ = "One value of every site in `SITES`. A term that is off has no effect."


class Units(NamedTuple):
    """Working units, per channel: signal = origin + unit * working value."""

    origin: np.ndarray
    unit: np.ndarray

    def compute_inverse(self) -> Units:
        """Return the units in which `to_signal` converts from signal to working values."""
        return Units(-self.origin / self.unit, 1 / self.unit)

    def to_signal(self, working: Parameters) -> Parameters:
        """Convert parameters, with any leading axes, to signal units."""
        scaled = {
            name: getattr(working, name)
            * self.unit.reshape(-1, *[1] * site.dims[::-1].index("channel")) ** site.unit_exponent
            for name, site in SITES.items()
            if site.unit_exponent
        }
        return working._replace(**{**scaled, "level": scaled["level"] + self.origin})


class Structure(NamedTuple):
    """What compiled code is able to do. It is static: each value compiles once."""

    paper: bool
    poisson: bool
    scheme: bool
    blur: bool
    drift: bool  # or baseline jumps
    outliers: bool
    own_levels: bool
    order: int  # of the autoregression, at most
    sharp_jumps: bool
    offsets: tuple[str, ...]  # the names of the terms that have an `Offset`
    tails: bool
    shared_noise: bool
    varying_brightness: bool
    optional_drift: bool = False  # whether `Switches.drift` may skip the work of `drift`

    @property
    def uses_state_pairs(self) -> bool:
        """Whether a frame's density depends on the states at both of its ends."""
        return self.blur or self.sharp_jumps

    @property
    def is_plain(self) -> bool:
        """Whether a frame is the level of its state plus white Normal noise."""
        noise_terms = self.order, self.tails, self.shared_noise, self.varying_brightness
        return not (self.blur or self.drift or any(noise_terms))

    def drop_optional_drift(self) -> Structure:
        return self._replace(drift=False, optional_drift=False) if self.optional_drift else self


class Switches(NamedTuple):
    """Which of those abilities are in use. Changing them compiles nothing."""

    infinite: Array
    poisson: Array
    drift: Array
    outliers: Array
    own_levels: Array
    order: Array
    allowed: Array  # (state + 1, state): which transitions exist; a state with none into it is padding
    level_index: Array  # (state,)


class Hyper(NamedTuple):
    """Priors as numbers. Each Gamma is (shape, rate); those of signal sizes are (2, channel)."""

    level: Array  # (2, channel): mean and standard deviation
    precision: Array
    drift_mean: Array  # (2, channel): mean and standard deviation
    drift_precision: Array
    offset_precision: Array
    brightness_precision: Array
    alpha: Array
    gamma: Array
    kappa: Array  # mean and standard deviation of the logarithm
    fixed: Array  # (3,) alpha, gamma and kappa; NaN where learned
    outlier_share: Array  # Beta
    outlier: Array  # (2, channel): location and scale of the outlier density
    dark: Array  # (channel,) the signal that brightness leaves unchanged
    roundoff: Array  # (channel,) variance of the rounding of the data
    noise_sd: Array  # (channel,) prior standard deviation of tail shifts and noise loadings
    offset_sd: Array  # (channel,) that of baseline jumps and the weights of offsets
    units: Units


class DriftBasis(NamedTuple):
    """The interpolants of all traces. A baseline jump splits its interval into two pieces."""

    pieces: Array  # (trace, channel, piece, power, weight + jump)
    intervals: Array  # (trace, channel), one fewer than the nodes; 0 where there is no drift
    jump_frames: Array  # (jump, trace): the first frame after each; NO_JUMP for padding
    node_mean: Array  # (trace, channel): the observed v* of equation 19, which is zero


class Context(NamedTuple):
    """Everything that densities need besides parameters and frames."""

    switches: Switches
    hyper: Hyper
    basis: DriftBasis
    offsets: dict[str, OffsetInputs]
    traces: Array  # (trace,) False for padding
    stated: StatedPriors | None = None


def build_neutral_parameters(sizes: Sizes, hyper: Hyper) -> Parameters:
    """Return parameters in which no term has any effect, with even rows and the fixed concentrations."""
    values = build_neutral_values(sizes)
    values["log_transition"][:] = -np.log(sizes.slot)
    for name, fixed in zip(("alpha", "gamma", "kappa"), hyper.fixed, strict=True):
        values[name] = np.where(np.isnan(fixed), values[name], fixed)
    return Parameters(**values)
