"""The approximate posterior, with the decay of early detachment integrated on a grid.

The log-likelihood is far from quadratic in a poorly determined decay, which trades off against p_detach.
At a fixed decay the detachment rates are linear in the parameters, and the curvature is reliable.
"""

import numpy as np
from scipy.special import softmax

from smtrace.peptide.curvature import compute_covariance, draw_from_curvature, find_identified
from smtrace.peptide.em import refit_problem
from smtrace.peptide.parameters import get_key
from smtrace.peptide.problem import Fit

GRID_SIZE = 10
MIN_RELATIVE_ERROR = 0.1  # a decay that is more precise than this needs no grid
GRID_HALF_WIDTH = 6  # standard errors


def draw_approximate_posterior(
    rng: np.random.Generator, fit: Fit, count: int, *, may_refit: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return (draw, parameter) values, and the mask of the identified parameters."""
    problem, at = fit
    is_decay = problem.free & [get_key(label) == "p_initial_detach_decay" for label in problem.labels]
    errors = np.sqrt(compute_covariance(problem, at).diagonal()) * is_decay
    index = errors.argmax()
    if not may_refit or errors[index] <= MIN_RELATIVE_ERROR * at.values[index]:
        return draw_from_curvature(rng, problem, at, count)[0], find_identified(problem, at)

    limits = np.clip(at.values[index] + GRID_HALF_WIDTH * errors[index] * np.array([-1, 1]), 0, 1)
    edges = np.linspace(limits[0], limits[1], GRID_SIZE + 1)
    is_held = np.arange(len(at.values)) == index
    draws, log_evidence, masks = [], [], []
    for decay in (edges[:-1] + edges[1:]) / 2:
        held = problem._replace(start=np.where(is_held, decay, at.values), free=problem.free & ~is_held)
        optimum = refit_problem(held)
        values, log_weight = draw_from_curvature(rng, held, optimum, count)
        values[:, index] += (rng.random(count) - 0.5) * (edges[1] - edges[0])
        draws.append(values)
        log_evidence.append(log_weight)
        masks.append(find_identified(held, optimum))
    cell = rng.choice(GRID_SIZE, count, p=softmax(log_evidence))
    is_identified = np.array(masks)[cell].all(axis=0)
    is_identified[index] = is_identified[problem.labels == problem.labels[index].replace("_decay", "")].any()
    return np.array(draws)[cell, np.arange(count)], is_identified
