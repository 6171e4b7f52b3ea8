"""Conditionals of levels and drift (equations 6 and 16-19), and of each trace's own levels.

Levels and drift are strongly coupled, so they are drawn as one Gaussian: first the shared levels,
with everything that belongs to a single trace summed out, then those parts given the levels.
"""

import jax.numpy as jnp
import numpy as np

from smtrace.inference.keys import draw_normal, split_key
from smtrace.inference.matrices import compute_cholesky, draw_gaussian, solve_lower, solve_upper
from smtrace.inference.random_variates import draw_gamma, draw_positive
from smtrace.inference.regression import Quadratic
from smtrace.inference.stated_priors import accept_levels, compute_level_correction, get_level_prior
from smtrace.models.frames import Array
from smtrace.models.parameters import Context, Parameters, Structure


def update_precisions(
    key: Array, parameters: Parameters, visited: Array, context: Context, structure: Structure
) -> Parameters:
    """Draw the precisions of drift (w*, equation 17) and of own levels, then h* (equation 16).

    Values that no frame depends on are summed out; `update_levels` draws them afresh.
    `visited` is (trace, channel, level).
    """
    hyper, basis, real, p = context.hyper, context.basis, context.traces, parameters
    nodes = (basis.intervals + 1) * real[:, None]

    def add_evidence(prior: Array, values: Array, used: Array) -> Array:
        used = jnp.broadcast_to(used, values.shape)
        return prior + jnp.stack([used, used * values**2]).sum(axis=(1, 3)) / 2

    gammas = {}
    if structure.drift:
        used = jnp.arange(p.drift_weight.shape[-1]) < basis.intervals[..., None]
        gammas["drift_precision"] = add_evidence(hyper.drift_precision, p.drift_weight, used)
        if structure.paper:
            off_centre = jnp.sqrt(nodes) * (basis.node_mean - p.drift_mean)
            gammas["drift_precision"] = add_evidence(
                gammas["drift_precision"], off_centre[..., None], real[:, None, None]
            )
    if structure.own_levels and not structure.poisson:
        real_on = real[:, None, None] & context.switches.own_levels
        gammas["offset_precision"] = add_evidence(hyper.offset_precision, p.offset, visited & real_on)
        gammas["baseline_precision"] = add_evidence(hyper.offset_precision, p.baseline[..., None], real_on)
        brightness = p.brightness[:, None, None] - 1
        gammas["brightness_precision"] = add_evidence(
            hyper.brightness_precision[:, None], brightness, real_on
        )
    if not gammas:
        return parameters
    precision_key, mean_key = split_key(key)
    drawn = draw_gamma(precision_key, *jnp.concatenate(list(gammas.values()), axis=1))
    parts = jnp.split(drawn, np.cumsum([gamma.shape[1] for gamma in gammas.values()])[:-1])
    p = p._replace(
        **{name: part.reshape(getattr(p, name).shape) for name, part in zip(gammas, parts, strict=True)}
    )
    if structure.drift and structure.paper:
        mean, sd = hyper.drift_mean
        precision = sd**-2 + p.drift_precision * nodes.sum(axis=0)
        linear_term = mean / sd**2 + p.drift_precision * (nodes * basis.node_mean).sum(axis=0)
        p = p._replace(
            drift_mean=linear_term / precision + draw_normal(mean_key, mean.shape) / jnp.sqrt(precision)
        )
    return p


def draw_shared_levels(
    key: Array, trace_quadratic: Quadratic, parameters: Parameters, context: Context
) -> Array:
    """Draw (channel, level) levels, given each trace's log-likelihood in its brightened levels."""
    (mean, sd), dark = get_level_prior(context), context.hyper.dark[:, None]
    brightness, (proposal_key, accept_key) = parameters.brightness[:, None, None], split_key(key)
    precision = (brightness[..., None] ** 2 * trace_quadratic.precision).sum(axis=0)
    linear_term = (
        brightness
        * (trace_quadratic.linear_term - trace_quadratic.precision.sum(axis=-1) * (1 - brightness) * dark)
    ).sum(axis=0)
    prior_precision = jnp.eye(linear_term.shape[-1]) / sd[..., None] ** 2
    proposed = draw_gaussian(proposal_key, precision + prior_precision, linear_term + mean / sd**2)
    return accept_levels(accept_key, parameters.level.T, proposed, context)


def draw_trace_brightness(
    key: Array, trace_quadratic: Quadratic, level: Array, prior_precision: Array, context: Context
) -> tuple[Array, Array]:
    """Draw each trace's brightness. Also return each one's cost in log evidence."""
    dark = context.hyper.dark[:, None]
    height = level - dark
    precision = prior_precision + jnp.einsum("ck,tckl,cl->t", height, trace_quadratic.precision, height)
    linear_term = prior_precision + (
        height * (trace_quadratic.linear_term - trace_quadratic.precision.sum(axis=-1) * dark)
    ).sum(axis=(1, 2))
    normal = draw_normal(key, linear_term.shape)
    brightness = linear_term / precision + normal / jnp.sqrt(precision)
    cost = jnp.log(precision / prior_precision) - normal**2 + prior_precision * (brightness - 1) ** 2
    return brightness, cost / 2


def draw_brightness(
    key: Array, trace_quadratic: Quadratic, level: Array, prior_precision: Array, context: Context
) -> tuple[Array, Array, Array]:
    """Draw each trace's brightness, then trade all of them against the levels, which the data cannot
    tell apart. Return brightness, levels and the cost in log evidence."""
    normal_key, slide_key = split_key(key)
    (mean, sd), dark, real = get_level_prior(context), context.hyper.dark[:, None], context.traces
    brightness, cost = draw_trace_brightness(normal_key, trace_quadratic, level, prior_precision, context)

    def compute_scaling_density(g: Array) -> Array:
        scaled = dark + g * (level - dark)
        misfit = (((scaled - mean) / sd) ** 2).sum() + prior_precision * (
            real * (brightness / g - 1) ** 2
        ).sum()
        correction = compute_level_correction(scaled, context).sum()
        return (level.size - real.sum()) * jnp.log(g) - misfit / 2 + correction

    g = draw_positive(slide_key, 1.0, compute_scaling_density, (prior_precision * real.sum()) ** -0.5)
    return jnp.where(real, brightness / g, brightness), dark + g * (level - dark), cost.sum()


class LocalRegression:
    """Each trace's drift, baseline jumps and own levels, as a Gaussian given its brightened levels.

    `marginal` is the trace's log-likelihood in those levels, with these local unknowns summed out.
    """

    def __init__(
        self, parameters: Parameters, data: Quadratic, context: Context, structure: Structure
    ) -> None:
        count, own, p = len(parameters.level), context.switches.own_levels, parameters
        self.parameters, self.dark = parameters, context.hyper.dark[:, None]
        self.marginal = Quadratic(data.precision[..., :count, :count], data.linear_term[..., :count])
        parts: dict[str, tuple] = {}  # for each: its prior precision, and whether it is on
        self.parts = parts
        if structure.drift:
            parts["drift_weight"] = p.drift_precision, True
            parts["baseline_jump"] = context.hyper.offset_sd**-2, True
        if structure.own_levels:
            parts |= {"offset": (p.offset_precision, own), "baseline": (p.baseline_precision, own)}
        if not parts:
            return
        self.sizes = {name: 1 if name == "baseline" else getattr(p, name).shape[-1] for name in parts}
        self.prior = jnp.hstack(
            [jnp.outer(precision, jnp.ones(self.sizes[name])) for name, (precision, _) in parts.items()]
        )

        def to_local(columns: Array) -> Array:
            """Turn a last axis of own levels and drift weights into one of local unknowns."""
            levels = columns[..., :count] * own
            entering = {
                "drift_weight": columns[..., count : count + p.drift_weight.shape[-1]],
                "baseline_jump": columns[..., count + p.drift_weight.shape[-1] :],
                "offset": levels,
                "baseline": levels.sum(-1)[..., None],
            }
            return jnp.concatenate([entering[name] for name in parts], axis=-1)

        coupling = to_local(data.precision).mT
        self.root = compute_cholesky(
            to_local(coupling) + self.prior[..., None] * jnp.eye(self.prior.shape[1])
        )
        sides = jnp.concatenate([coupling[..., :count], to_local(data.linear_term)[..., None]], axis=-1)
        self.whitened = solve_lower(self.root, sides)
        absorbed = self.whitened[..., :count].mT @ self.whitened
        self.marginal = Quadratic(
            self.marginal.precision - absorbed[..., :count], self.marginal.linear_term - absorbed[..., count]
        )

    def draw_parameters(self, key: Array, level: Array, brightness: Array) -> tuple[Parameters, Array]:
        """Return the parameters with these (channel, level) levels, this brightness and new local unknowns,
        and what those cost each trace in log evidence."""
        p = self.parameters._replace(level=level.T, brightness=brightness)
        if not self.parts:
            return p, jnp.zeros(len(brightness))
        brightened, whitened = self.dark + brightness[:, None, None] * (level - self.dark), self.whitened
        normal = draw_normal(key, whitened.shape[:-1])
        centre = whitened[..., -1] - (whitened[..., :-1] * brightened[..., None, :]).sum(axis=-1)
        local, diagonal = solve_upper(self.root, centre + normal), jnp.diagonal(self.root, axis1=-2, axis2=-1)
        cost = jnp.log(diagonal**2 / self.prior) - normal**2 + self.prior * local**2
        values = jnp.split(local, np.cumsum(list(self.sizes.values()))[:-1], axis=-1)
        drawn = {
            name: (value * on).reshape(getattr(p, name).shape)
            for (name, (_, on)), value in zip(self.parts.items(), values, strict=True)
        }
        return p._replace(**drawn), cost.sum(axis=(1, 2)) / 2


def update_levels(
    key: Array, parameters: Parameters, data: Quadratic, context: Context, structure: Structure
) -> tuple[Parameters, Array]:
    """Draw levels, drift and own levels jointly. Also return what the last two cost in log evidence."""
    level_key, brightness_key, local_key = split_key(key, 3)
    regression, own = LocalRegression(parameters, data, context, structure), context.switches.own_levels
    level = draw_shared_levels(level_key, regression.marginal, parameters, context)
    brightness = parameters.brightness
    cost: Array = 0.0
    if structure.own_levels:
        drawn = draw_brightness(
            brightness_key, regression.marginal, level, parameters.brightness_precision, context
        )
        brightness, level, cost = (
            jnp.where(own, new, old) for new, old in zip(drawn, (1.0, level, cost), strict=True)
        )
    parameters, local_cost = regression.draw_parameters(local_key, level, brightness)
    return parameters, cost + local_cost.sum()
