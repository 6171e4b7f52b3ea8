"""From ssubsteps to rows, and from rows to what can happen within one frame."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from smtrace.models.frames import Array
from smtrace.models.parameters import Structure, Switches

# With frame averaging or a scheme, the chain takes this many substeps per frame, so that one frame can
# hold several jumps.
SUBSTEPS = 4
# Stands in for a Dirichlet concentration of zero, whose draws would have no logarithm.
MIN_CONCENTRATION = 1e-30

# A frame that holds a jump spends a uniform fraction of its time in the new state. That fraction is modelled
# as an even mixture of three Normals, which keeps every conditional Gaussian.
FRACTION_CENTRES = np.array([0.18, 0.5, 0.82])
FRACTION_VARIANCE = 0.125**2
# An excursion of duration u starts and ends in one frame, and spans a substep, in proportion to
# (1 - u) * min(1, SUBSTEPS * u). These are that density's masses on the thirds of a frame.
EXCURSION_WEIGHTS = np.array([0.423, 0.433, 0.144])


def compute_stick_weights(log_stick: Array, switches: Switches) -> Array:
    """Return beta: the truncated GEM weights (equation 4), or even weights for a finite HMM."""
    in_use = switches.allowed[-1]
    is_broken = jnp.append(in_use[1:], False)  # the last state in use takes the remainder
    remainder = jnp.concatenate([jnp.zeros(1), jnp.cumsum(log_stick[:, 1])])
    gem = jnp.exp(remainder + is_broken * jnp.append(log_stick[:, 0], 0.0))
    return in_use * jnp.where(switches.infinite, gem, 1 / in_use.sum())


def compute_row_concentration(alpha: Array, kappa: Array, beta: Array, allowed: Array) -> Array:
    """Return the (state + 1, state) Dirichlet concentrations of the rows (equation 5, made sticky)."""
    concentration = alpha * beta + kappa * jnp.eye(*allowed.shape)
    return jnp.maximum(concentration * allowed, MIN_CONCENTRATION)


class Kinetics(NamedTuple):
    """Probabilities of what a chain does in one frame."""

    start: Array  # (state,)
    frame: Array  # (source, target)
    direct: Array  # (source, target): `frame`, less the excursions from its diagonal
    powers: Array  # (substep + 1, source, target): the substep matrix to each power
    excursions: (
        Array  # (substep + 1, state, away): leave for `away` first, and be back after so many substeps
    )


def count_substeps(structure: Structure) -> int:
    """Return how many times the rows apply in one frame."""
    return SUBSTEPS if structure.blur or structure.scheme else 1


def compute_kinetics(log_transition: Array, structure: Structure) -> Kinetics:
    """Return what the rows imply for a whole frame."""
    substep, start = jnp.exp(log_transition[:-1]), jnp.exp(log_transition[-1])
    if count_substeps(structure) == 1:
        return Kinetics(start, substep, substep, None, None)
    same = jnp.eye(len(substep))
    powers, excursions = [same], [jnp.zeros_like(substep)]
    for _ in range(SUBSTEPS):
        excursions.append(jnp.diag(substep)[:, None] * excursions[-1] + (1 - same) * substep * powers[-1].T)
        powers.append(powers[-1] @ substep)
    direct = jnp.where(structure.blur & (same == 1), substep**SUBSTEPS, powers[-1])
    return Kinetics(start, powers[-1], direct, jnp.stack(powers), jnp.stack(excursions) * structure.blur)
