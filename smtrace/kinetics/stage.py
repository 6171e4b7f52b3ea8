"""After a warm-up with pooled rates, switch the chains to the kinetics that the experiment needs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import Problem
from smtrace.inference.search.candidate import Candidate
from smtrace.kinetics.planning import (
    Experiment,
    KineticsPlan,
    count_jumps,
    has_dwell_mixture,
    plan_kinetics,
    select_variation,
)
from smtrace.models.context import build_structure
from smtrace.models.kinetics import count_substeps
from smtrace.models.parameters import Parameters


class Pilot(NamedTuple):
    """Where the pooled chains stand. States are numbered as they will be reported."""

    parameters: list[Parameters]
    slots: np.ndarray  # (chain, state) the slot that holds each state
    paths: np.ndarray  # (chain, frame) states, with -1 in missing frames
    level_index: np.ndarray  # (state,)


def plan_stage(
    problem: Problem, plan: SamplingPlan, pilot: Pilot, experiment: Experiment
) -> tuple[Problem, SamplingPlan, KineticsPlan | None]:
    """Return what the chains continue with. Without a `KineticsPlan` they continue as they were."""
    leaders = _find_leaders(problem, plan, pilot, experiment)
    states, merged = np.unique(leaders, return_inverse=True)
    allowed = np.ones((len(states),) * 2, bool)
    if problem.model.has_scheme:
        allowed = problem.get_context(plan.model).switches.allowed[:-1].astype(bool)
    counts = count_jumps(np.append(merged, -1)[pilot.paths], problem.trace, allowed, experiment)
    has_variation, reason = select_variation(counts, experiment)
    plan = plan._replace(reasons=plan.reasons | {"rate_variation": reason})
    if not (has_variation or experiment.is_required) or not (len(counts.pairs) or experiment.laws):
        return problem, plan, None

    if not problem.model.has_scheme:
        starts = [
            _select_states(problem, plan, *chain)
            for chain in zip(pilot.parameters, pilot.slots[:, states], strict=True)
        ]
        parameters = [(start if start.model == starts[0].model else starts[0]).parameters for start in starts]
        state_count = plan.state_count - (len(leaders) - len(states))
        plan = plan._replace(model=starts[0].model, parameters=parameters, state_count=state_count)
    else:
        plan = plan._replace(parameters=pilot.parameters)
    plan = plan._replace(model=replace(plan.model, rate_variation=has_variation))
    kinetics = plan_kinetics(
        counts, experiment, has_variation, len(states), count_substeps(build_structure(plan.model))
    )
    return kinetics.attach_to(problem), plan, kinetics


def _find_leaders(problem: Problem, plan: SamplingPlan, pilot: Pilot, experiment: Experiment) -> np.ndarray:
    """Return the state that takes over each state.

    A pooled fit splits a level into states to describe rates that differ between traces. Such states merge
    into the most occupied one, unless single traces show several lifetimes too. Laws whose pairs could
    all be levels describe levels, so then every level keeps one state.
    """
    leaders = np.arange(len(pilot.level_index))
    if not problem.is_frozen or plan.model.priors.levels:  # stated priors refer to state numbers
        return leaders
    occupancy = np.bincount(pilot.paths[0] + 1, minlength=len(leaders) + 1)[1:]
    emission = np.array(plan.model.level_index or leaders)[pilot.slots[0]]
    level_path = np.append(pilot.level_index, -1)[pilot.paths[0]]
    has_level_laws = bool(experiment.laws) and np.max(list(experiment.laws)) <= pilot.level_index.max()
    for level in np.flatnonzero(np.bincount(pilot.level_index) > 1):
        members = np.flatnonzero(pilot.level_index == level)
        is_kinetic = experiment.names or not np.ptp(emission[members])
        if has_level_laws or (is_kinetic and not has_dwell_mixture(level_path, problem.trace, level)):
            leaders[members] = members[occupancy[members].argmax()]
    return leaders


def _select_states(
    problem: Problem, plan: SamplingPlan, parameters: Parameters, slots: np.ndarray
) -> Candidate:
    size = plan.model.slots  # the pooled rows no longer enter the likelihood, so any counts serve
    return Candidate(problem, plan.model, parameters, np.eye(size), np.ones(size)).select_states(slots)
