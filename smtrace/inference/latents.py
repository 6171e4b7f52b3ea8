"""Given the path, draw what happened inside each frame. The frame equation is then linear and Normal."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from smtrace.inference.keys import draw_normal, draw_uniform, split_key
from smtrace.inference.lanes import Lanes, get_block, load_frames
from smtrace.inference.messages import Path
from smtrace.inference.random_variates import choose_index
from smtrace.models.arrays import compute_exponential, materialize_array
from smtrace.models.frames import Array, Frames
from smtrace.models.kinetics import EXCURSION_WEIGHTS, FRACTION_CENTRES
from smtrace.models.signal import Emission, Observed

MAX_LOG_ODDS = 50  # of an outlier; larger odds make no difference


class FrameLatents(NamedTuple):
    """What happened within each frame. A field that the structure has no use for is None."""

    target: Array  # the state that the frame moves to, whose noise it has
    is_inlier: Array
    source: Array = None  # the state that it starts in
    fraction: Array = None  # of the frame spent in `target`
    order: Array = None  # of its predictor, at most
    component: Array = None  # of the tails; for photon counts, of the fraction
    shared: Array = None  # the channels' shared standard Normal

    def get_states(self) -> tuple[Array, Array]:
        """Return the source and the target."""
        target = self.target.astype(jnp.int32)
        return target if self.source is None else self.source.astype(jnp.int32), target

    def get_dominant_state(self) -> Array:
        """Return the state that holds most of each frame."""
        return (
            self.target if self.fraction is None else jnp.where(self.fraction < 0.5, self.source, self.target)
        )

    def get_fraction(self) -> Array:
        return 1.0 if self.fraction is None else self.fraction


class FrameNoise(NamedTuple):
    """A block's noise given its latents, as (channel, frame): `residual - explained` is Normal."""

    observed: Observed
    residual: Array
    explained: Array  # by the tail component's shift and the shared noise
    weight: Array  # its precision over that of the state; 0 in outliers and missing values
    precision: Array  # of the state


def compute_frame_noise(
    emission: Emission, frames: Frames, latents: FrameLatents, drift: Array
) -> FrameNoise:
    """Return the noise of a block."""
    observed, (source, target) = emission.observe_frames(frames, drift, latents.order), latents.get_states()
    end = emission.get_state(target, frames.trace)
    begin = end if latents.source is None else emission.get_state(source, frames.trace)
    explained, scale = emission.get_tail(
        None if latents.component is None else latents.component.astype(jnp.int32)
    )
    if latents.shared is not None:
        explained = explained + scale * latents.shared * emission.noise_loading
    residual = emission.compute_residual(observed, begin, end, latents.get_fraction())
    weight = observed.is_observed * latents.is_inlier / scale**2
    return FrameNoise(observed, residual, explained, weight, end.precision)


def sum_blocks(
    emission: Emission, lanes: Lanes, latents: FrameLatents, add_block: Callable[..., Any], totals: Any
) -> Any:
    """Return `totals` after `add_block(totals, frames, latents, drift)` has been applied for every block."""

    def visit_block(block: Array, totals: Any) -> Any:
        frames = load_frames(lanes, block, emission.structure.order)
        return add_block(
            totals, frames, get_block(latents, block), materialize_array(emission.compute_drift(frames))
        )

    return lax.fori_loop(0, lanes.blocks, visit_block, totals)


def draw_latents(key: Array, emission: Emission, frames: Frames, drift: Array, path: Path) -> FrameLatents:
    """Draw a block's outliers, fractions, tail components and shared noise."""
    structure, (option_key, fraction_key, shared_key) = emission.structure, split_key(key, 3)
    shape, dtype = frames.trace.shape, emission.dtype
    order = emission.get_order(path.age) if structure.sharp_jumps else None
    observed, end = (
        emission.observe_frames(frames, drift, order),
        emission.get_state(path.visited, frames.trace),
    )
    begin = emission.get_state(path.before, frames.trace) if structure.uses_state_pairs else end
    is_moving = path.before != path.visited
    if structure.blur:
        jumps = materialize_array(emission.compute_jump_components(observed, begin, end))
        is_excursion = path.visited != path.after
        log_options = [
            log_density + jnp.log(jnp.where(is_excursion, weight, 1 / len(FRACTION_CENTRES))).astype(dtype)
            for log_density, weight in zip(jumps.log_densities, EXCURSION_WEIGHTS.tolist(), strict=True)
        ]
        if structure.tails:
            stays = emission.compute_components(observed, end, end).log_densities
            log_options = [jnp.where(is_moving, *pair) for pair in zip(log_options, stays, strict=True)]
    else:
        log_options = emission.compute_components(observed, begin, end).log_densities

    log_options, component_count = materialize_array(log_options), len(log_options)
    peak = reduce(jnp.maximum, log_options)
    options = [compute_exponential(log_option - peak) for log_option in log_options]
    if structure.outliers:
        options.append(
            compute_exponential(jnp.minimum(emission.compute_log_outlier(frames) - peak, MAX_LOG_ODDS))
        )
        if structure.sharp_jumps:  # in a frame with no move, the age already says whether it is an outlier
            options[-1] = jnp.where(is_moving, options[-1], jnp.where(path.age < 0, jnp.inf, 0))
    option = choose_index(options, materialize_array(draw_uniform(option_key, shape, dtype)))
    component = jnp.minimum(option, component_count - 1)
    latents = FrameLatents(path.visited, option < component_count, order=order)
    if structure.uses_state_pairs:
        latents = latents._replace(source=path.before)
    if structure.blur:
        noise = jnp.sqrt(jumps.fraction_variance) * draw_normal(fraction_key, shape, dtype)
        fraction = lax.select_n(component, *((mean + noise).astype(dtype) for mean in jumps.fraction_means))
        latents = latents._replace(fraction=fraction)
        component = component if structure.poisson else jnp.where(is_moving, 0, component)
    if structure.tails or structure.poisson:
        latents = latents._replace(component=component)
    if structure.shared_noise:
        shift, scale = emission.get_tail(component)
        residual = emission.compute_residual(observed, begin, end, latents.get_fraction())
        linear_term = emission.project_shared_noise(observed.is_observed * (residual - shift) / scale, end)
        precision = emission.compute_shared_precision(observed, end)
        shared = linear_term / precision + draw_normal(shared_key, shape, dtype) / jnp.sqrt(precision)
        latents = latents._replace(shared=shared)
    return jax.tree.map(lambda field: field.astype(jnp.int8) if field.dtype.kind == "i" else field, latents)
