"""Number the states that the search found, so that priors stated for single states apply to them."""

from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.models.parameters import Parameters
from smtrace.models.priors import Priors
from smtrace.models.settings import Model
from smtrace.models.stated_priors import estimate_moments

MAX_NUMBERINGS = 5000
SPARE_STATE_Z_SCORE = 3.0  # a stated prior further than this from every level describes a spare state


def apply_stated_priors(problem: Problem, plan: SamplingPlan, priors: Priors) -> SamplingPlan:
    """Return the plan of a search that ignored `priors.levels` and `priors.rates`, with those in force."""
    if not priors.has_stated_priors:
        return plan
    if problem.model.infinite and (state := priors.get_highest_state()) >= plan.state_count:
        raise ValueError(
            f"a prior is stated for state {state}, but the search found {plan.state_count} "
            f"state{'s' * (plan.state_count > 1)}, numbered from 0; fit HMM({state + 1}) or omit that prior"
        )
    starts = [_build_candidate(problem, plan.model, parameters) for parameters in plan.parameters]
    if not problem.model.has_scheme:
        starts = [start.select_states(_order_states(start, plan.state_count, priors)) for start in starts]
        starts = [start if start.model == starts[0].model else starts[0] for start in starts]
    model = replace(starts[0].model, priors=priors)
    return plan._replace(model=model, parameters=[_move_into_support(start, model) for start in starts])


def _build_candidate(problem: Problem, model: Model, parameters: Parameters) -> Candidate:
    occupancy = np.full(model.slots, problem.frames / model.slots)
    counts = np.exp(parameters.log_transition[:-1]) * occupancy[:, None]
    return Candidate(problem, model, parameters, counts, occupancy)


def _order_states(start: Candidate, supported_count: int, priors: Priors) -> list[int]:
    """Return the slots by rising level, as results number them. A finite HMM's spare slots take the numbers
    whose stated priors match no level."""
    origin, unit = start.problem.units
    level = origin + unit * start.level
    keys = -np.diag(start.counts), start.problem.level_sign * level[:, 0]
    supported = np.lexsort([key[:supported_count] for key in keys]).tolist()
    spare = iter(range(supported_count, start.state_count))
    if start.model.infinite or not priors.levels:
        return [*supported, *spare]
    moments = {state: estimate_moments(draws) for state, draws in priors.levels.samples.items()}

    def compute_misfit(numbers: tuple[int, ...]) -> float:
        slots = dict(zip(numbers, supported, strict=True))
        return sum(
            np.mean(((level[slots[state]] - mean) / sd) ** 2) if state in slots else SPARE_STATE_Z_SCORE**2
            for state, (mean, sd) in moments.items()
        )

    numberings = islice(combinations(range(start.state_count), supported_count), MAX_NUMBERINGS)
    slots = dict(zip(min(numberings, key=compute_misfit), supported, strict=True))
    return [slots[state] if state in slots else next(spare) for state in range(start.state_count)]


def _move_into_support(start: Candidate, model: Model) -> Parameters:
    """Return the start's parameters with `jump_rate`, and with each stated value among its prior's draws."""
    problem, priors, (origin, unit) = start.problem, model.priors, start.problem.units
    level, rows = start.parameters.level.copy(), np.exp(start.parameters.log_transition)
    for state, draws in priors.levels.samples.items() if priors.levels else ():
        row = start.emission_index[state]
        if not priors.levels.is_in_support(state, origin + unit * level[row]):
            level[row] = (np.clip(origin + unit * level[row], draws.min(0), draws.max(0)) - origin) / unit
    parameters = start.parameters._replace(level=level)
    if not priors.rates:
        return parameters
    jump_rate = np.maximum(rows, 0.1 / problem.frames) * start.substep_count / problem.data.dt
    for pair, draws in priors.rates.samples.items():
        jump_rate[pair] = np.clip(jump_rate[pair], draws[draws > 0].min(), draws.max())
    return problem.derive_rows(parameters._replace(jump_rate=jump_rate), model)
