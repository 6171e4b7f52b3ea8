"""The frame equation (equations 9, 15, 21), with every term.

With `a` the level at the start of a frame, `b` the level that it moves to, `f` the fraction of the frame
spent there, and `x` the signal less drift, baseline jumps and offsets such as hum:

    x[t] - a - sum_l ar[l] * (x[t - l] - a) = f * (b - a) * jump_gain + noise / brightness**(exponent / 2)
    noise = tail_shift[j] + TAIL_SCALES[j] * (noise_loading * z + white noise)

`jump_gain` is 1 for sharp jumps and `1 - sum(ar)` for filtered ones. The tail component `j` and the standard
Normal `z` are drawn once per frame, for all channels.

Arrays end in (channel, frame) and broadcast over any axes before those.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy

from smtrace.models.arrays import compute_log_gamma, gather_entries, materialize_array, sum_channels
from smtrace.models.autoregression import compute_predictors
from smtrace.models.drift import POWERS, locate_interval
from smtrace.models.frames import Array, Frames
from smtrace.models.kinetics import FRACTION_CENTRES, FRACTION_VARIANCE
from smtrace.models.moments import compute_trace_levels, get_partial_correlations
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.terms import OFFSETS
from smtrace.models.terms.tails import TAIL_SCALES

MIN_RATE = 1e-12  # keeps the logarithm of a count rate finite in single precision


class StateEmission(NamedTuple):
    """The level and noise of a state."""

    mean: Array
    precision: Array
    log_scale: Array  # the normalising term of the Normal density

    def select_states(self, index: Any) -> StateEmission:
        return StateEmission(*(field[index] for field in self))


class Observed(NamedTuple):
    """Frames less their offset and autoregressive prediction, times `scale`; zero where missing."""

    value: Array  # (channel, frame)
    is_observed: Array  # (channel, frame) 1 or 0
    gain: Array  # (channel, frame) the coefficient of a steady level in `value`
    scale: Array  # (channel, frame) which gives every frame of a state the same noise
    log_base: Array  # (frame,) the part of the log density that no state changes


class Components(NamedTuple):
    """A frame's mixture components: of the noise's tails or, in an averaged jump, of the fraction `f`."""

    exponents: list[Array]  # a density is `factor * exp(exponent)`
    fraction_means: list[Array]  # given the frame
    fraction_variance: Array = 0.0
    factor: Array = 1.0  # at most 1

    @property
    def log_densities(self) -> list[Array]:
        return [exponent + jnp.log(self.factor) for exponent in self.exponents]


class Emission:
    """The emission model at one value of the parameters, in the precision of the frames."""

    def __init__(
        self, parameters: Parameters, context: Context, structure: Structure, dtype: np.dtype
    ) -> None:
        self.structure, self.dtype, self.context = structure, dtype, context
        switches, hyper = context.switches, context.hyper
        mean, precision = parameters.level.T[None], parameters.precision.T[None]
        if structure.own_levels:
            mean = compute_trace_levels(parameters, hyper.dark, poisson=structure.poisson)
            precision = precision * parameters.factor
        log_scale = 0.5 * (jnp.log(precision / (2 * np.pi)) - precision * hyper.roundoff[:, None])
        tables = mean, precision, log_scale  # they become (state, channel, trace)
        self.states = StateEmission(*(table.T[switches.level_index].astype(dtype) for table in tables))
        self.outlier = hyper.outlier[..., None].astype(dtype)
        self.outlier_share = parameters.outlier_share.astype(dtype)
        self.noise_exponent = parameters.noise_exponent.astype(dtype)
        self.noise_loading = parameters.noise_loading[:, None].astype(dtype)
        self.tail_log_weight = parameters.tail_log_weight.astype(dtype)
        self.tail_shift = jnp.pad(parameters.tail_shift, ((1, 0), (0, 0)))[..., None].astype(dtype)
        self.offset_weights = {  # (component, column, channel, trace, piece)
            name: OFFSETS[name].get_weights(parameters, inputs).transpose(2, 4, 1, 0, 3).astype(dtype)
            for name, inputs in context.offsets.items()
        }
        if structure.order:
            coefficients, scales = compute_predictors(get_partial_correlations(parameters))
            gains = scales * (1 - coefficients.sum(axis=-1))
            self.predictors = materialize_array(
                [table.astype(dtype)[..., None] for table in (coefficients, gains, scales, jnp.log(scales))]
            )
        if structure.drift:
            weight = jnp.concatenate([parameters.drift_weight, parameters.baseline_jump], axis=-1)
            self.polynomials = jnp.einsum("tcipw,tcw->cpti", context.basis.pieces, weight).astype(dtype)

    def locate_pieces(self, frames: Frames) -> list[tuple[Array, Array]]:
        """Return, for each channel, each frame's piece of the drift and its position between the nodes."""
        basis = self.context.basis
        passed_count = sum(
            frames.frame_index >= gather_entries(jump, frames.trace) for jump in basis.jump_frames
        )
        located = (
            locate_interval(frames.position, gather_entries(row, frames.trace)) for row in basis.intervals.T
        )
        return [(interval + jnp.int32(passed_count), within) for interval, within in located]

    def compute_drift(self, frames: Frames) -> Array:
        """Return the (channel, frame) drift of equation 20, with the baseline jumps."""
        if not self.structure.drift:
            return 0.0
        if self.structure.optional_drift:
            zeros = jnp.zeros(frames.signal.shape, self.dtype)
            return jax.lax.cond(self.context.switches.drift, self._evaluate_drift, lambda _: zeros, frames)
        return self._evaluate_drift(frames)

    def _evaluate_drift(self, frames: Frames) -> Array:
        channels = []
        for polynomial, (piece, within) in zip(
            self.polynomials, materialize_array(self.locate_pieces(frames)), strict=True
        ):
            total = 0.0
            for power in reversed(range(POWERS)):
                total = total * within + gather_entries(polynomial[power], frames.trace, piece)
            channels.append(total)
        return jnp.stack(channels)

    def compute_columns(self, name: str, component: Array, frame_index: Array) -> Sequence[Array]:
        """Return the columns of one component of an offset."""
        constant = jnp.asarray(self.context.offsets[name].constants)[component]
        columns = OFFSETS[name].compute_columns(jnp.asarray(frame_index), constant, self.dtype)
        return materialize_array([column.astype(self.dtype) for column in columns])

    def sum_offsets(self, frames: Frames) -> Array:
        """Return the (channel, frame) sum of the offsets."""

        def add_component(name: str, component: Array, total: Array) -> Array:
            piece = materialize_array(frames.frame_index // self.context.offsets[name].piece_frames)
            weights = gather_entries(self.offset_weights[name][component], frames.trace, piece)
            columns = self.compute_columns(name, component, frames.frame_index)
            return total + sum(weight * column for weight, column in zip(weights, columns, strict=True))

        total = jnp.zeros(frames.signal.shape, self.dtype)
        for name, inputs in self.context.offsets.items():
            total = jax.lax.fori_loop(0, inputs.component_count, partial(add_component, name), total)
        return total

    def get_all_states(self, trace: Array) -> StateEmission:
        """Return every state's emission as (state, channel, frame)."""
        if not self.structure.own_levels:
            return self.states
        return materialize_array(StateEmission(*(gather_entries(table, trace) for table in self.states)))

    def get_state(self, state: Array, trace: Array) -> StateEmission:
        """Return the (channel, frame) emission of one state per frame."""
        channel = jnp.arange(len(self.noise_loading), dtype=state.dtype)[:, None]
        if self.structure.own_levels:
            fields = (gather_entries(table, state, channel, trace) for table in self.states)
        else:
            fields = (gather_entries(table[..., 0].T, state) for table in self.states)
        return StateEmission(*map(materialize_array, fields))

    def count_lags(self, frames: Frames) -> Array:
        """Return how many lags a frame may use. They reach across no baseline jump or end of a piece."""
        count = frames.lag_count.astype(jnp.int32)
        for inputs in self.context.offsets.values():
            count = jnp.minimum(count, frames.frame_index % inputs.piece_frames)
        for jump in self.context.basis.jump_frames:
            elapsed = frames.frame_index - gather_entries(jump, frames.trace)
            count = jnp.where(elapsed >= 0, jnp.minimum(count, elapsed), count)
        return materialize_array(count)

    def compute_log_brightness_scale(self, frames: Frames) -> Array:
        """Return the logarithm of the factor by which a frame's brightness narrows its Normal noise."""
        if not self.structure.varying_brightness:
            return jnp.zeros((), self.dtype)
        return 0.5 * self.noise_exponent * jnp.log(frames.brightness)

    def observe_orders(self, frames: Frames, drift: Array) -> list[Observed]:
        """Prepare frames for `compute_components`, with a predictor of at most each order from 0."""
        is_observed = (~jnp.isnan(frames.signal)).astype(self.dtype)
        signal = jnp.where(jnp.isnan(frames.signal), 0, frames.signal)
        log_base = jnp.zeros(signal.shape[-1], self.dtype) + self.structure.outliers * jnp.log1p(
            -self.outlier_share
        )
        if self.structure.poisson:
            exposure = frames.brightness if self.structure.varying_brightness else 1.0
            log_base += sum(xlogy(signal, exposure) - compute_log_gamma(signal + 1))
            return [Observed(signal, is_observed, is_observed * exposure, is_observed * exposure, log_base)]
        log_scale = self.compute_log_brightness_scale(frames)
        scale, centred = is_observed * jnp.exp(log_scale), signal - drift
        log_base += sum(is_observed) * log_scale
        if not self.structure.order:
            return [Observed(scale * centred, is_observed, scale, scale, log_base)]

        lag_count, (coefficients, *constants) = self.count_lags(frames), self.predictors
        lags = [jnp.where(lag_count > lag, values - drift, 0) for lag, values in enumerate(frames.lags)]
        scale, centred, lags, log_base = materialize_array((scale, centred, lags, log_base))
        orders, current = [], None
        for order in range(self.structure.order + 1):
            error = centred - sum(coefficients[:, order, lag] * lags[lag] for lag in range(order))
            gain, ratio, log_ratio = (table[:, order] for table in constants)
            terms = ratio * error, gain, ratio, log_ratio
            current = [
                jnp.where(lag_count >= order, *pair) for pair in zip(terms, current or terms, strict=True)
            ]
            value, gain, ratio = (scale * term for term in current[:3])
            orders.append(Observed(value, is_observed, gain, ratio, log_base + sum(is_observed * current[3])))
        return orders

    def observe_frames(self, frames: Frames, drift: Array, order: Array = None) -> Observed:
        """Like `observe_orders`, for the highest order or for an `order` per frame."""
        *lower, observed = self.observe_orders(frames, drift)
        if order is not None:
            for limit, other in enumerate(lower):
                observed = jax.tree.map(lambda a, b: jnp.where(order == limit, a, b), other, observed)  # noqa: B023
        return materialize_array(observed)

    def get_order(self, age: Array) -> Array:
        """Return the order of a frame with sharp jumps, whose noise is predicted within a dwell only.

        `age` counts the frames since the last jump or outlier, and is -1 in such a frame. A jump is
        predicted from the frame before it, and is itself a lag unless frames average the signal.
        """
        return (age < 0) + (age >= 0) * (age + (not self.structure.blur))

    def get_jump_gain(self, observed: Observed) -> Array:
        """Return the coefficient of a change of level in `observed.value`."""
        return observed.scale if self.structure.sharp_jumps else observed.gain

    def compute_residual(
        self, observed: Observed, source: StateEmission, target: StateEmission, fraction: Array
    ) -> Array:
        """Return the scaled noise of frames that spend `fraction` in `target`."""
        residual = observed.value - observed.gain * source.mean
        if target is source:
            return residual
        return residual - fraction * self.get_jump_gain(observed) * (target.mean - source.mean)

    def get_tail(self, component: Array) -> tuple[Array, Array]:
        """Return the (channel, frame) shift and (frame,) scale of each frame's tail component."""
        if not self.structure.tails:
            return 0.0, 1.0
        shift = sum((component == number) * row for number, row in enumerate(self.tail_shift))
        return shift, gather_entries(np.array(TAIL_SCALES, self.dtype), component)

    def project_shared_noise(self, residual: Array, state: StateEmission) -> Array:
        """Return the linear term in `z` of the log density of a residual."""
        return sum_channels(
            lambda r, tau, load: tau * load * r, residual, state.precision, self.noise_loading
        )

    def compute_shared_precision(self, observed: Observed, state: StateEmission) -> Array:
        """Return the precision of `z` given a frame."""
        return 1 + self.project_shared_noise(observed.is_observed * self.noise_loading, state)

    def _build_metric(self, observed: Observed, state: StateEmission) -> tuple[Callable[..., Array], Array]:
        """Return the inner product under the noise's precision, with `z` summed out, and the normaliser."""
        log_norm = observed.log_base + sum_channels(jnp.multiply, observed.is_observed, state.log_scale)

        def compute_product(u: Array, v: Array) -> Array:
            return sum_channels(lambda a, b, tau: tau * a * b, u, v, state.precision)

        if not self.structure.shared_noise:
            return compute_product, log_norm
        variance = materialize_array(1 / self.compute_shared_precision(observed, state))

        def compute_shared_product(u: Array, v: Array) -> Array:
            return compute_product(u, v) - variance * self.project_shared_noise(
                u, state
            ) * self.project_shared_noise(v, state)

        return compute_shared_product, materialize_array(log_norm + 0.5 * jnp.log(variance))

    def compute_components(
        self, observed: Observed, source: StateEmission, target: StateEmission
    ) -> Components:
        """Return the densities, outliers aside, of frames spent wholly in `target`. They add up."""
        if self.structure.poisson:
            return Components([self._compute_count_density(observed, target.mean)], [1.0])
        compute_product, log_norm = self._build_metric(observed, target)
        residual = self.compute_residual(observed, source, target, 1.0)
        if not self.structure.tails:
            return Components([log_norm - 0.5 * compute_product(residual, residual)], [1.0])
        densities, channel_count = [], sum_channels(lambda flag: flag, observed.is_observed)
        for log_weight, shift, scale in zip(self.tail_log_weight, self.tail_shift, TAIL_SCALES, strict=True):
            centred = residual - observed.is_observed * shift
            log_prior = log_weight - channel_count * float(np.log(scale))
            densities.append(log_norm + log_prior - 0.5 / scale**2 * compute_product(centred, centred))
        return Components(densities, [1.0] * len(densities))

    def compute_jump_components(
        self, observed: Observed, source: StateEmission, target: StateEmission
    ) -> Components:
        """Return the densities of frames that move from `source` to `target`, whose noise they have.

        With `blur` there is one for each of `FRACTION_CENTRES`, to be weighted, and the noise has no tails.
        """
        if not self.structure.blur:
            return self.compute_components(observed, source, target)
        centres = FRACTION_CENTRES.tolist()
        if self.structure.poisson:
            rates = (source.mean + centre * (target.mean - source.mean) for centre in centres)
            return Components([self._compute_count_density(observed, rate) for rate in rates], centres)
        # As a function of the fraction f, the log density is unmoved + slope * f - curvature * f**2 / 2.
        compute_product, log_norm = self._build_metric(observed, target)
        residual = self.compute_residual(observed, source, source, 0.0)
        step = self.get_jump_gain(observed) * (target.mean - source.mean)
        unmoved = log_norm - 0.5 * compute_product(residual, residual)
        slope, curvature = materialize_array((compute_product(step, residual), compute_product(step, step)))
        factor = materialize_array(jax.lax.rsqrt(1 + FRACTION_VARIANCE * curvature))
        narrowing = factor**2
        variance = FRACTION_VARIANCE * narrowing
        common = materialize_array(unmoved + 0.5 * variance * slope**2)
        exponents = [common + narrowing * centre * (slope - 0.5 * curvature * centre) for centre in centres]
        return Components(
            exponents, [narrowing * centre + variance * slope for centre in centres], variance, factor
        )

    def _compute_count_density(self, observed: Observed, rate: Array) -> Array:
        log_rate = materialize_array(jnp.log(jnp.maximum(rate, MIN_RATE)))
        return observed.log_base + sum_channels(
            lambda count, exposure, rate, log_rate: count * log_rate - exposure * rate,
            observed.value,
            observed.gain,
            rate,
            log_rate,
        )

    def compute_log_outlier(self, frames: Frames) -> Array:
        """Return the logarithm of the outlier share times each frame's outlier density."""
        if not self.structure.outliers:
            return jnp.full(frames.signal.shape[-1], -jnp.inf, self.dtype)
        location, scale = self.outlier
        signal = jnp.where(jnp.isnan(frames.signal), 0, frames.signal)
        if self.structure.poisson:  # geometric
            density = -signal * jnp.log1p(1 / scale) - jnp.log1p(scale)
        else:  # Cauchy
            density = -jnp.log(np.pi * scale * (1 + ((signal - location) / scale) ** 2))
        by_channel = jnp.where(jnp.isnan(frames.signal), 0, density)
        return materialize_array(reduce(jnp.add, by_channel) + jnp.log(self.outlier_share))

    def draw_outliers(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Return (channel, frame) values from the outlier density."""
        location, scale = self.outlier
        if self.structure.poisson:
            return jnp.floor(jax.random.exponential(key, shape) / jnp.log1p(1 / scale))
        return location + scale * jax.random.cauchy(key, shape)
