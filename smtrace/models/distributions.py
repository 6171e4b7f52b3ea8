"""NumPyro distributions for rows in logarithms and for the hidden path."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, LogNormal, constraints

from smtrace.models.frames import Array, Timeline
from smtrace.models.kinetics import Kinetics
from smtrace.models.stated_priors import DEFAULT_RATE_PRIOR, StatedPriors


class LogDirichlet(Distribution):
    """The logarithm of a Dirichlet vector, which stays exact where the vector itself would be 0.

    The density is with respect to the logarithms of the ratios to the last entry.
    """

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, concentration: Array) -> None:
        self.concentration = concentration
        super().__init__(batch_shape=concentration.shape[:-1], event_shape=concentration.shape[-1:])

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.nn.log_softmax(
            jax.random.loggamma(key, jnp.asarray(self.concentration), self.shape(sample_shape))
        )

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        total = gammaln(self.concentration.sum(-1))
        return total + (self.concentration * value - gammaln(self.concentration)).sum(-1)


def compute_log_density(distribution: Distribution, value: Array) -> Array:
    """Return the log density, which is -inf outside the support. NumPyro omits that test while tracing."""
    is_inside = distribution.support(value)
    inside = jnp.where(is_inside, value, distribution.support.feasible_like(value))
    return jnp.where(is_inside, distribution.log_prob(inside), -jnp.inf)


class PartlyStated(Distribution):
    """A matrix of independent values that follow `default`, but for the rows or entries in `stated`."""

    pytree_data_fields = ("default", "stated")

    def __init__(self, default: Distribution, stated: dict[Any, Distribution]) -> None:
        self.default, self.stated = default, stated
        super().__init__(event_shape=default.batch_shape)

    @property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.independent(self.default.support, 2)

    def _locate_entry(self, index: Any) -> tuple:
        return (..., *index) if isinstance(index, tuple) else (..., index, slice(None))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        default_key, *keys = jax.random.split(key, 1 + len(self.stated))
        values = self.default.sample(default_key, sample_shape)
        for entry_key, (index, distribution) in zip(keys, self.stated.items(), strict=True):
            shape = values[self._locate_entry(index)].shape
            values = values.at[self._locate_entry(index)].set(distribution.expand(shape).sample(entry_key))
        return values

    def compute_entry_densities(self, value: Array) -> Array:
        densities = self.default.log_prob(value)
        for index, distribution in self.stated.items():
            location = self._locate_entry(index)
            densities = densities.at[location].set(compute_log_density(distribution, value[location]))
        return densities

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        return self.compute_entry_densities(value).sum(axis=(-2, -1))


def build_rate_prior(stated: StatedPriors) -> PartlyStated:
    """Return the prior of the site `jump_rate`."""
    default = LogNormal(jnp.log(DEFAULT_RATE_PRIOR[0] / stated.frame_time), DEFAULT_RATE_PRIOR[1])
    return PartlyStated(default.expand(stated.rate_precision.shape), stated.rates)


class ExperimentDistribution(Distribution):
    """A distribution over whole experiments, which draws and scores one at a time."""

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, int(np.prod(sample_shape)))
        return jax.vmap(self.draw_experiment)(keys).reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        batch = jnp.shape(value)[: -self.event_dim]
        return jax.vmap(self.score_experiment)(jnp.reshape(value, (-1, *self.event_shape))).reshape(batch)

    def draw_experiment(self, key: Array) -> Array:
        raise NotImplementedError

    def score_experiment(self, value: Array) -> Array:
        raise NotImplementedError


class MarkovPath(ExperimentDistribution):
    """The state at each step of a timeline (equations 1-2), starting afresh in each trace."""

    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(self, kinetics: Kinetics, timeline: Timeline) -> None:
        rows = jnp.vstack([kinetics.frame, kinetics.start])
        self.log_rows = jnp.log(jnp.maximum(rows, jnp.finfo(rows.dtype).tiny))  # log(0) would spoil gradients
        self.first = timeline.first
        super().__init__(event_shape=(timeline.size,))

    def draw_experiment(self, key: Array) -> Array:
        def draw_step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            first, noise = inputs
            state = jnp.argmax(self.log_rows[jnp.where(first, -1, state)] + noise).astype(jnp.int32)
            return state, state

        noise = jax.random.gumbel(key, (len(self.first), self.log_rows.shape[1]))
        return jax.lax.scan(draw_step, jnp.int32(0), (self.first, noise))[1]

    def score_experiment(self, value: Array) -> Array:
        return self.log_rows[jnp.where(self.first, -1, jnp.roll(value, 1)), value].sum()
