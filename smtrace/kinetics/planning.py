"""From the paths of a run with pooled rates to the kinetics model that the chains continue with."""

import hashlib
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import digamma, polygamma

from smtrace.inference.problem import GroupKinetics, Problem
from smtrace.io.traces import get_frame_times
from smtrace.kinetics.design import Design
from smtrace.kinetics.group_rates import GroupRates, RateInputs, build_inputs, build_values
from smtrace.kinetics.selection import JumpCounts, compute_variation_p_value, find_populations, fit_counts
from smtrace.laws import Constant, Exponential, Pair, Proportional, RateLaw
from smtrace.masks.detection import get_condition_index
from smtrace.masks.ragged import Ragged
from smtrace.models.settings import Model

# A comparison of conditions is wrong if it misses variation, so it needs less evidence for it.
VARIATION_P_VALUE, CONDITIONS_VARIATION_P_VALUE = 0.005, 0.25
MIN_MIXTURE_SCORE = 2.5  # standard deviations
MIN_INITIAL_SPREAD = 0.05


class Experiment(NamedTuple):
    """The conditions of the traces, and what the model says about their rates."""

    names: list[str]  # empty without conditions
    condition: np.ndarray  # (trace,)
    frame_time: np.ndarray  # (condition,)
    covariates: dict[str, np.ndarray]  # (condition,) values of those that the laws use
    laws: dict[Pair, RateLaw]
    rate_variation: bool | None
    detailed_balance: bool

    @property
    def is_required(self) -> bool:
        """Whether pooled rates cannot describe the experiment, whatever the data show."""
        return bool(self.names or self.rate_variation or self.detailed_balance)

    def compute_digest(self) -> str:
        """Return a hash of the conditions, which ties a checkpoint to them."""
        arrays = self.condition, self.frame_time, *self.covariates.values()
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def may_vary(self) -> bool:
        return self.rate_variation is not False and np.bincount(self.condition).max() > 1


def describe_experiment(traces: xr.Dataset, model: Model) -> Experiment:
    """Check the traces against the model's options, before anything is fitted."""
    condition, laws, rate_variation = get_condition_index(traces), dict(model.rate_laws), model.rate_variation
    first = np.unique(condition, return_index=True)[1]
    has_conditions = len(first) > 1
    names = traces["condition"].to_numpy()[first].astype(str).tolist() if has_conditions else []
    if "" in names:
        raise ValueError("some traces have no condition; join all of them with combine_conditions")
    if laws and not has_conditions:
        raise ValueError("rate_laws need two or more conditions; see combine_conditions")
    frame_time = get_frame_times(traces)
    if not np.allclose(frame_time, frame_time[first][condition], rtol=1e-3, atol=0):
        raise ValueError(
            f"the frame times range from {frame_time.min():g} to {frame_time.max():g}, and differ within one "
            "condition; give each frame time its own condition in combine_conditions"
        )
    if "mask" in traces and has_conditions:
        is_fitted = np.isin(range(len(first)), condition[traces["trace"].to_numpy()[traces["mask"] == 0]])
        if not is_fitted.all():
            raise ValueError(
                f"every frame of condition {names[is_fitted.argmin()]!r} is masked; see `mask_table`"
            )
    covariates = {}
    for law in laws.values():
        if not isinstance(law, Constant):
            covariates[law.covariate] = _get_covariate(traces, law, condition, first)
    has_stated_rates = bool(model.priors.rates)
    if model.paper or has_stated_rates:
        rate_variation = bool(rate_variation)
    experiment = Experiment(
        names, condition, frame_time[first], covariates, laws, rate_variation, model.detailed_balance
    )
    if experiment.is_required and (model.paper or has_stated_rates):
        raise ValueError(
            f"{'a published model' if model.paper else 'a prior on rates'} has one set of rates, so it does "
            "not combine with conditions, rate_variation or detailed_balance; fit each condition alone"
        )
    if rate_variation and not experiment.may_vary:
        raise ValueError("rate_variation=True needs two or more traces in a condition")
    return experiment


def _get_covariate(
    traces: xr.Dataset, law: Proportional | Exponential, condition: np.ndarray, first: np.ndarray
) -> np.ndarray:
    name = law.covariate
    if (
        name not in traces.coords
        or traces[name].dims != ("trace_name",)
        or traces[name].dtype.kind not in "iuf"
    ):
        raise ValueError(f"rate_laws use the covariate {name!r}; pass {name}=[...] to combine_conditions")
    values = traces[name].to_numpy().astype(float)
    if not (values == values[first][condition]).all():
        raise ValueError(f"the covariate {name!r} must have one value in each condition")
    if isinstance(law, Proportional) and (values.min() < 0 or values.max() == 0):
        raise ValueError(
            f"Proportional({name!r}) needs values from 0 up, not all 0, but has {values[first].tolist()}"
        )
    if isinstance(law, Exponential) and not np.ptp(values):
        raise ValueError(
            f"Exponential({name!r}) needs two or more different values, but all are {values[0]:g}"
        )
    return values[first]


def count_jumps(
    paths: np.ndarray, trace: np.ndarray, allowed: np.ndarray, experiment: Experiment
) -> JumpCounts:
    """Return each trace's mean counts in `(sample, frame)` paths, in which -1 marks a missing frame."""
    state_count, trace_count = len(allowed), len(experiment.condition)
    counts = np.zeros(trace_count * state_count**2)
    for path in paths:
        is_pair = (trace[1:] == trace[:-1]) & (path[1:] >= 0) & (path[:-1] >= 0)
        cells = (trace[1:].astype(int) * state_count + path[:-1]) * state_count + path[1:]
        counts += np.bincount(cells[is_pair], minlength=len(counts)) / len(paths)
    counts = counts.reshape(trace_count, state_count, state_count)
    pairs = np.argwhere(allowed & ~np.eye(state_count, dtype=bool))
    exposure = counts.sum(axis=-1)[:, pairs[:, 0]] * experiment.frame_time[experiment.condition, None]
    return JumpCounts(pairs, counts[:, *pairs.T], exposure, experiment.condition)


def has_dwell_mixture(path: np.ndarray, trace: np.ndarray, level: int) -> bool:
    """Return whether the dwells in `level` have several lifetimes within single traces.

    Differences between traces do not count: Moran's statistic compares each dwell with its trace's mean.
    """
    runs = Ragged.from_runs(trace, path)
    label = path[runs.starts]
    is_complete = (label == level) & ~Ragged.from_runs(trace).is_at_edge(runs)
    is_complete &= (np.roll(label, 1) >= 0) & (np.roll(label, -1) >= 0)
    if not is_complete.any():
        return False
    durations = runs.lengths[is_complete] - np.random.default_rng(0).random(is_complete.sum())
    dwells = Ragged.from_runs(trace[runs.starts][is_complete])
    statistic, count = (
        np.log(durations / dwells.repeat_values(dwells.sum_groups(durations))).sum(),
        dwells.lengths,
    )
    mean = count @ (digamma(1) - digamma(count))
    variance = count @ (polygamma(1, 1) - count * polygamma(1, count))
    return bool(mean - statistic > MIN_MIXTURE_SCORE * np.sqrt(variance) + 1e-6)


def select_variation(counts: JumpCounts, experiment: Experiment) -> tuple[bool, str]:
    """Return whether rates vary between molecules, and the reason."""
    if experiment.rate_variation is not None:
        return experiment.rate_variation, "set by the model"
    if not (experiment.may_vary and len(counts.pairs)):
        return False, "there are no molecules with rates to compare"
    p_value = compute_variation_p_value(counts)
    threshold = CONDITIONS_VARIATION_P_VALUE if experiment.names else VARIATION_P_VALUE
    reason = f"a test of equal rates for all molecules gives p = {p_value:.2g}; the threshold is {threshold}"
    return p_value < threshold, reason


class KineticsPlan(NamedTuple):
    experiment: Experiment
    design: Design
    model: GroupRates
    inputs: RateInputs
    values: dict[str, np.ndarray]  # initial
    trace_group: np.ndarray  # (trace,)
    is_fitted: np.ndarray  # (trace,) whether a trace has fitted frames

    def attach_to(self, problem: Problem) -> Problem:
        return problem.attach_kinetics(GroupKinetics(self.model, self.inputs, self.trace_group))


def plan_kinetics(
    counts: JumpCounts, experiment: Experiment, has_variation: bool, state_count: int, substep_count: int
) -> KineticsPlan:
    """Choose the populations, and start the rates near their mode."""
    pairs = set(map(tuple, counts.pairs.tolist()))
    if unknown := [pair for pair in experiment.laws if pair not in pairs]:
        raise ValueError(
            f"rate_laws name the pair {unknown[0]}, which the fit's {state_count} states lack or forbid; "
            "set the states with HMM(n_states, rate_laws=...)"
        )
    is_fitted = counts.exposure.sum(axis=1) > 0
    population = np.zeros(len(is_fitted), int)
    if has_variation:
        population[is_fitted] = find_populations(counts.select_molecules(is_fitted))
    design = counts.build_design(
        population_count=population.max() + 1,
        laws=experiment.laws,
        covariates=experiment.covariates,
        detailed_balance=experiment.detailed_balance,
    )
    mode = fit_counts(counts, design, has_variation, population)
    spread, deviation = np.maximum(mode.spread, MIN_INITIAL_SPREAD), mode.deviation
    deviation = deviation + np.random.default_rng(0).normal(0, 0.3, deviation.shape)
    if not has_variation:
        population = np.zeros(len(experiment.frame_time), int)
        spread, deviation = 0 * spread, np.zeros((len(population), len(pairs)))
    plan = build_plan(experiment, design, has_variation, is_fitted, substep_count)
    return plan._replace(
        values=build_values(mode.coefficients, spread, deviation, population, plan.inputs, state_count)
    )


def build_plan(
    experiment: Experiment, design: Design, has_variation: bool, is_fitted: np.ndarray, substep_count: int
) -> KineticsPlan:
    """Return a plan without initial values. A group is a trace if rates vary, and otherwise a condition."""
    trace_group, condition = experiment.condition, np.arange(len(experiment.frame_time))
    if has_variation:
        trace_group, condition = np.arange(len(is_fitted)), experiment.condition
    inputs = build_inputs(design, condition, experiment.frame_time / substep_count)
    return KineticsPlan(experiment, design, GroupRates(has_variation), inputs, {}, trace_group, is_fitted)
