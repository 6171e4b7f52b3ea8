import numpy as np
import pytest

import smtrace as smt
from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import Problem
from smtrace.inference.search.greedy_search import build_initial_model
from smtrace.kinetics.planning import describe_experiment, has_dwell_mixture
from smtrace.kinetics.stage import Pilot, plan_stage
from smtrace.models.kinetics import SUBSTEPS
from smtrace.models.settings import ADDED_TERMS
from smtrace.models.unmasked_data import select_unmasked

SIGNAL = np.random.default_rng(0).normal(size=50)
PAIR = {"a": SIGNAL, "b": SIGNAL}


@pytest.mark.parametrize(
    ("axis_sizes", "expected"), [((30, 1), False), ((1, 20), True)], ids=["between", "within"]
)
def test_only_lifetimes_that_differ_within_traces_are_a_mixture(axis_sizes, expected):
    rng = np.random.default_rng(0)
    lengths = rng.geometric(1 / rng.choice([8, 60], axis_sizes), (30, 20))
    path = np.repeat(np.arange(lengths.size) % 2, lengths.ravel())
    assert has_dwell_mixture(path, np.repeat(np.arange(30), lengths.sum(axis=1)), 1) == expected


def test_a_scheme_keeps_its_forbidden_pairs_and_substeps():
    model = smt.HMM(3, forbidden=[(0, 2), (2, 0)], detailed_balance=True, **dict.fromkeys(ADDED_TERMS, False))
    paths = [np.tile([0, 1, 2, 1], 10).repeat(length) for length in (20, 10)]
    signals = [np.random.default_rng(0).normal(path, 0.2) for path in paths]
    traces = smt.combine_conditions(dict(zip("ab", signals, strict=True)))
    problem = Problem(select_unmasked(traces), model)
    plan = SamplingPlan(model, [problem.build_neutral_parameters(model)], 3, 3)
    pilot = Pilot(plan.parameters, np.arange(3)[None], np.concatenate(paths)[None], np.arange(3))
    *_, kinetics = plan_stage(problem, plan, pilot, describe_experiment(traces, model))
    assert kinetics.design.pairs.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    np.testing.assert_allclose(np.exp(kinetics.inputs.log_substep), 1 / SUBSTEPS)
    rates = np.exp(kinetics.design.offset + kinetics.design.matrix @ kinetics.values["coefficients"])
    np.testing.assert_allclose(rates[0], [1 / 20, 1 / 10], rtol=0.05)


@pytest.mark.parametrize(("pair", "expected_count"), [((0, 1), 2), ((1, 2), 3)])
def test_hidden_states_stay_only_if_a_law_could_not_be_between_levels(pair, expected_count):
    rng, model = np.random.default_rng(0), smt.ICON(rate_laws={pair: smt.laws.Constant()})
    states = np.tile([0, 2, 1, 2], 100)
    path = states.repeat(rng.geometric(np.array([0.01, 0.3, 0.1])[states]))
    traces = smt.combine_conditions({name: rng.normal(path == 2, 0.1) for name in "ab"})
    problem = Problem(select_unmasked(traces), model)
    decided = build_initial_model(problem).replace_states(3, (0, 0, 1))
    plan = SamplingPlan(decided, [problem.build_neutral_parameters(decided)], 3, 2)
    pilot = Pilot(plan.parameters, np.arange(3)[None], np.tile(path, 2)[None], np.array([0, 0, 1]))
    assert (
        plan_stage(problem, plan, pilot, describe_experiment(traces, model))[1].state_count == expected_count
    )


def build_model(law):
    return smt.HMM(2, rate_laws={(0, 1): law})


@pytest.mark.parametrize(
    ("traces", "model", "message"),
    [
        (SIGNAL, build_model(smt.laws.Constant()), "two or more conditions"),
        (SIGNAL, smt.HMM(2, rate_variation=True), "two or more traces"),
        (smt.combine_conditions(PAIR), build_model(smt.laws.Exponential("force")), "pass force="),
        (smt.combine_conditions(PAIR, x=[1, 1]), build_model(smt.laws.Exponential("x")), "different values"),
        (smt.combine_conditions(PAIR, x=[-1, 1]), build_model(smt.laws.Proportional("x")), "from 0 up"),
        (smt.combine_conditions(PAIR), smt.HMM.published(2), "one set of rates"),
    ],
)
def test_a_model_that_does_not_suit_the_traces_is_refused_before_the_fit(traces, model, message):
    with pytest.raises(ValueError, match=message):
        smt.fit(traces, model)


def test_a_wholly_masked_condition_is_refused():
    traces = smt.combine_conditions(PAIR)
    with pytest.raises(ValueError, match="every frame of condition 'b' is masked"):
        smt.fit(traces.assign(mask=traces["trace"].astype(np.int8)))
