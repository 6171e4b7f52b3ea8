"""Priors in the user's own units. Whatever is left as None scales with the data."""

import sys
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from smtrace.models.distribution_map import DistributionMap

PerChannel = float | tuple[float, ...] | None
SIGNED = ("level_mean", "drift_mean")
STATED = ("levels", "rates")
NEVER_SAMPLED = ("alpha", "gamma", "kappa", "strictness")  # each is a site, or a setting of the search


def describe_changed_fields(settings: Any) -> str:
    """Return the `repr` of a dataclass without the fields that have their default value."""
    changed = (
        f"{field.name}={value!r}"
        for field in sorted(fields(settings), key=lambda field: field.kw_only is True)
        if (value := getattr(settings, field.name))
        != (field.default if field.default_factory is MISSING else field.default_factory())
    )
    return f"{type(settings).__name__}({', '.join(changed)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Priors:
    """Prior settings. A value in signal units is one number, or a tuple with one per channel.

    Every precision has a Gamma(shape, scale) prior, given by its `shape` and a typical standard
    deviation `sd`, so that scale = 1 / (shape * sd**2).

    Parameters
    ----------
    levels
        A NumPyro distribution for the level of single states: `{0: dist.Normal(10, 0.2)}`. States are
        numbered by rising level in the first channel, or as in a kinetic scheme.
    rates
        A NumPyro distribution for single rates, per second or else per frame: `{(0, 1): dist.Gamma(4, 2)}`.
        The other rates are then log-normal, and `alpha`, `gamma` and `kappa` do not apply.
    level_mean, level_sd
        Normal prior of each other level. By default it spans the data. For photon counts the prior is the
        Gamma with this mean and standard deviation.
    noise, noise_shape
        Prior of each state's noise. By default a third of the frame-to-frame noise, with a long tail.
    drift, drift_shape
        Prior of the drift's precision w*; `drift_shape` is the paper's a*.
    drift_mean, drift_mean_sd
        Normal prior of h* in the published model: mu*, and tau* = 1 / drift_mean_sd**2.
    alpha, gamma
        Concentrations of the rows and of the sticks. A number fixes one; None learns it.
    alpha_prior, gamma_prior
        Their Gamma priors, as (shape, scale).
    kappa, kappa_prior
        Stickiness, added to each row's own state. None learns it, under a log-normal prior given as
        (median, standard deviation of the logarithm).
    outlier_prior
        Beta prior of the share of frames that are outliers.
    own_level, own_brightness, own_shape
        Priors of how far each trace's levels (signal units) and brightness (relative) stray.
    strictness
        A factor on the evidence that a state needs to count as supported.
    """

    levels: Any = None  # a mapping, stored as a `DistributionMap`
    rates: Any = None
    level_mean: PerChannel = None
    level_sd: PerChannel = None
    noise: PerChannel = None
    noise_shape: float = 1.0
    drift: PerChannel = None
    drift_shape: float = 0.5
    drift_mean: PerChannel = None
    drift_mean_sd: PerChannel = None
    alpha: float | None = None
    alpha_prior: tuple[float, float] = (2.0, 2.0)
    gamma: float | None = None
    gamma_prior: tuple[float, float] = (1.0, 1.0)
    kappa: float | None = None
    kappa_prior: tuple[float, float] = (1.0, 0.5)
    outlier_prior: tuple[float, float] = (1.0, 200.0)
    own_level: PerChannel = None
    own_brightness: float = 0.02
    own_shape: float = 0.5
    strictness: float = 1.0

    __repr__ = describe_changed_fields

    @property
    def has_signal_units(self) -> bool:
        """Whether a prior is stated for the levels or the noise of the channels as recorded."""
        return any(getattr(self, name) is not None for name in ("levels", "level_mean", "level_sd", "noise"))

    @property
    def has_stated_priors(self) -> bool:
        return bool(self.levels or self.rates)

    @property
    def is_traced(self) -> bool:
        """Whether a value is a hyperparameter that JAX is tracing, inside a user's model."""
        return any(map(_is_traced, vars(self).values()))

    def get_highest_state(self) -> int:
        """Return the highest state number in `levels` and `rates`; -1 without them."""
        return max([-1, *(self.levels or ()), *map(max, self.rates or ())])

    def drop_stated_priors(self) -> Priors:
        return replace(self, levels=None, rates=None)

    def __post_init__(self) -> None:
        for name in STATED:
            object.__setattr__(self, name, _convert_distributions(name, getattr(self, name)))
        for name in (field.name for field in fields(self) if field.name not in STATED):
            if (given := getattr(self, name)) is None:
                continue
            if _is_traced(given):
                if name in NEVER_SAMPLED:
                    raise ValueError(f"prior {name} must be a number, not a sampled value")
                continue
            try:
                value = np.asarray(given, float)
            except TypeError, ValueError:
                raise ValueError(f"prior {name} must be numeric, not {given!r}") from None
            if name.endswith("_prior") and value.shape != (2,):
                raise ValueError(f"prior {name} must be a pair of numbers, not {given!r}")
            single = name in ("alpha", "gamma", "kappa", "strictness", "own_brightness") or name.endswith(
                "_shape"
            )
            if value.ndim > (0 if single else 1) or not np.isfinite(value).all():
                raise ValueError(f"prior {name} cannot be {given!r}: it is infinite or has too many values")
            if name not in SIGNED and (value < 0 if name == "kappa" else value <= 0).any():
                raise ValueError(f"prior {name} must be positive, not {given!r}")
            object.__setattr__(self, name, tuple(value.tolist()) if value.ndim else float(value))


def _is_traced(value: Any) -> bool:
    if (jax := sys.modules.get("jax")) is None:
        return False
    leaves = jax.tree.leaves(dict(value) if isinstance(value, Mapping) else value)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _convert_distributions(name: str, given: Any) -> DistributionMap | None:
    """Check `levels` or `rates`, and return it in its stored form."""
    if given is None or isinstance(given, DistributionMap):
        return given or None
    from numpyro.distributions import Distribution, Independent

    example = "{0: dist.Normal(10, 0.2)}" if name == "levels" else "{(0, 1): dist.LogNormal(0.7, 0.3)}"
    if not (isinstance(given, Mapping) and all(isinstance(value, Distribution) for value in given.values())):
        raise ValueError(f"prior {name} must be a dict of NumPyro distributions such as {example}")
    converted = {}
    for key, value in given.items():
        states = key if isinstance(key, tuple) and name == "rates" else (key,)
        is_valid = all(isinstance(state, Integral) and int(state) >= 0 for state in states)
        if not (is_valid and len(states) == len(set(states)) == 1 + (name == "rates")):
            raise ValueError(f"prior {name} has the key {key!r}; use state numbers, as in {example}")
        value = value.base_dist if isinstance(value, Independent) else value
        if value.event_shape or value.is_discrete or len(value.batch_shape) > (name == "levels"):
            expected = "one number, or one per channel" if name == "levels" else "one number"
            raise ValueError(f"the prior in {name} for {key} must be a continuous distribution of {expected}")
        converted[tuple(map(int, states)) if name == "rates" else int(key)] = value
    distributions = DistributionMap(converted)
    if not _is_traced(distributions):
        distributions.encode_entries()  # raises now, instead of after the fit, if it cannot be stored
    return distributions or None
