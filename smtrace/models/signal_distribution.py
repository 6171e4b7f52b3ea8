"""The NumPyro distribution of the signal given the path."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from numpyro.distributions import constraints

from smtrace.models.distributions import ExperimentDistribution
from smtrace.models.frames import Array, Frames, Timeline
from smtrace.models.kinetics import EXCURSION_WEIGHTS, FRACTION_CENTRES, FRACTION_VARIANCE, Kinetics
from smtrace.models.signal import Emission


def _compute_log_weight(weight: Array) -> Array:
    return jnp.log(weight + jnp.finfo(weight.dtype).tiny)  # log(0) would spoil gradients


class Signal(ExperimentDistribution):
    """The (frame, channel) signal given the path. What is missing in `frames` stays NaN.

    With `total`, the signal has two channels that add up to it, and `emission` describes the second at the
    mean brightness.
    """

    support = constraints.independent(constraints.real, 2)

    def __init__(
        self,
        emission: Emission,
        kinetics: Kinetics,
        path: Array,
        timeline: Timeline,
        frames: Frames,
        total: Array,
    ) -> None:
        self.emission, self.timeline, self.frames, self.total = emission, timeline, frames, total
        self.drift, self.offsets = emission.compute_drift(frames), emission.sum_offsets(frames)
        self.shown = np.flatnonzero(timeline.shown)
        structure, is_end = emission.structure, jnp.arange(len(kinetics.start))[:, None] == path
        self.begin = (
            jnp.where(timeline.first, path, jnp.roll(path, 1)) if structure.uses_state_pairs else path
        )
        # The probability, given the ends of a frame, of staying and of each (component, state) move.
        self.stay = 1.0 * (self.begin == path)
        self.moves = (is_end * (1 - self.stay))[None]
        if structure.blur:
            is_still, frame = self.stay, kinetics.frame[path, path]
            self.stay = is_still * kinetics.direct[path, path] / frame
            away = is_still * kinetics.excursions[-1][path].T / frame
            self.moves = self.moves / len(FRACTION_CENTRES) + EXCURSION_WEIGHTS[:, None, None] * away
        super().__init__(event_shape=(len(self.shown), len(frames.signal) + (total is not None)))

    def score_experiment(self, value: Array) -> Array:
        emission, structure = self.emission, self.emission.structure
        log_jacobian: Array = 0.0
        is_missing = jnp.isnan(self.frames.signal)
        if self.total is not None:
            log_jacobian = -jnp.where(is_missing, 0, jnp.log(self.frames.brightness)).sum()
            value = value[:, 1:] / self.frames.brightness[self.shown, None]
        signal = jnp.where(
            is_missing, np.nan, self.timeline.to_steps(value.astype(emission.dtype)) - self.offsets
        )
        lags = tuple(jnp.roll(signal, lag + 1, axis=1) for lag in range(structure.order))
        frames = self.frames._replace(signal=signal, lags=lags)
        orders, source = (
            emission.observe_orders(frames, self.drift),
            emission.get_state(self.begin, frames.trace),
        )

        def score_stay(order: int) -> Array:
            components = emission.compute_components(orders[min(order, structure.order)], source, source)
            return logsumexp(jnp.stack(components.log_densities), axis=0) + _compute_log_weight(self.stay)

        others = [emission.compute_log_outlier(frames)] * structure.outliers
        if structure.uses_state_pairs:
            observed = orders[emission.get_order(-1) if structure.sharp_jumps else -1]
            jumps = emission.compute_jump_components(observed, source, emission.get_all_states(frames.trace))
            others.append(
                logsumexp(jnp.stack(jumps.log_densities) + _compute_log_weight(self.moves), axis=(0, 1))
            )
        if not structure.sharp_jumps:
            return logsumexp(jnp.stack([score_stay(structure.order), *others]), axis=0).sum() + log_jacobian

        def advance_ages(log_ages: Array, frame: tuple[Array, Array]) -> tuple[Array, None]:
            stayed, reset = log_ages + frame[0], logsumexp(log_ages) + frame[1]
            return jnp.hstack([reset, stayed[:-2], jnp.logaddexp(*stayed[-2:])]), None

        stays = jnp.stack([score_stay(emission.get_order(age)) for age in range(structure.order + 1)], axis=1)
        start = _compute_log_weight(jnp.zeros(structure.order + 1, stays.dtype).at[0].set(1))
        by_age = jax.lax.scan(advance_ages, start, (stays, logsumexp(jnp.stack(others), axis=0)))[0]
        return logsumexp(by_age) + log_jacobian

    def draw_experiment(self, key: Array) -> Array:
        emission, structure, frames = self.emission, self.emission.structure, self.frames
        route_key, fraction_key, noise_key, flag_key, outlier_key = jax.random.split(key, 5)
        source = target = emission.get_state(self.begin, frames.trace)
        is_moving = jnp.zeros(self.timeline.size, bool)
        fraction: Array = 1.0
        if structure.uses_state_pairs:
            weights = jnp.vstack([self.moves.reshape(-1, self.timeline.size), self.stay])
            route = jax.random.categorical(route_key, jnp.log(weights), axis=0).astype(jnp.int32)
            is_moving, (component, other) = route < len(weights) - 1, jnp.divmod(route, self.moves.shape[1])
            target = emission.get_state(jnp.where(is_moving, other, self.begin), frames.trace)
        if structure.blur:
            sd = np.sqrt(FRACTION_VARIANCE) * (not structure.poisson)
            centre = jnp.take(FRACTION_CENTRES, component, mode="clip")
            fraction = centre + sd * jax.random.normal(fraction_key, centre.shape)
        is_missing = jnp.isnan(frames.signal)
        is_outlier = jax.random.uniform(flag_key, is_moving.shape) < emission.outlier_share
        replacement = jnp.where(is_missing, np.nan, emission.draw_outliers(outlier_key, is_missing.shape))
        zeroed = frames._replace(signal=jnp.zeros(is_missing.shape, emission.dtype))
        if structure.poisson:
            rate = emission.observe_frames(zeroed, 0.0).gain * (
                source.mean + fraction * (target.mean - source.mean)
            )
            count_key = jax.random.key(jax.random.bits(noise_key), impl="threefry2x32")  # no other will do
            counts = jax.random.poisson(count_key, rate)
            return jnp.where(is_missing | is_outlier, replacement, counts).T[self.shown]

        def solve_frames(lags: tuple[Array, ...], order: Array, inputs: tuple) -> Array:
            frames, drift, source, target, fraction, noise, is_replaced, replacement = inputs
            observed = emission.observe_frames(frames._replace(lags=lags), drift, order)
            signal = (noise - emission.compute_residual(observed, source, target, fraction)) / observed.scale
            return jnp.where(is_replaced, replacement, signal).astype(emission.dtype)

        def draw_frame(past: tuple, frame: tuple) -> tuple[tuple, Array]:
            (lags, age), (is_reset, inputs) = past, frame
            age = jnp.where(is_reset, -1, age)
            signal = solve_frames(lags, emission.get_order(age) if structure.sharp_jumps else None, inputs)
            return ((signal, *lags[:-1]), age + 1), signal

        noise = self._draw_noise(noise_key, target.precision, is_moving)
        drift, fraction = (
            jnp.broadcast_to(self.drift, noise.shape),
            jnp.broadcast_to(fraction, is_moving.shape),
        )
        inputs = zeroed, drift, source, target, fraction, noise, is_missing | is_outlier, replacement
        if structure.order:
            by_frame = jax.tree.map(
                lambda a: jnp.moveaxis(a, -1, 0)[..., None], (is_moving | is_outlier, inputs)
            )
            start = (zeroed.signal[:, :1],) * structure.order, jnp.zeros(1, int)
            signal = jax.lax.scan(draw_frame, start, by_frame)[1][..., 0].T
        else:
            signal = solve_frames((), None, inputs)
        signal = (signal + self.offsets).T[self.shown]
        if self.total is None:
            return signal
        second = signal[:, 0] * frames.brightness[self.shown]
        return jnp.stack([self.total - second, second], axis=1)

    def _draw_noise(self, key: Array, precision: Array, is_moving: Array) -> Array:
        emission, (white_key, shared_key, tail_key) = self.emission, jax.random.split(key, 3)
        noise = jax.random.normal(white_key, precision.shape) / jnp.sqrt(precision)
        if emission.structure.shared_noise:
            noise += emission.noise_loading * jax.random.normal(shared_key, is_moving.shape)
        if not emission.structure.tails:
            return noise
        component = jax.random.categorical(tail_key, emission.tail_log_weight, shape=is_moving.shape)
        shift, scale = emission.get_tail(jnp.where(is_moving & emission.structure.blur, 0, component))
        return shift + scale * noise
