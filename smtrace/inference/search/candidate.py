"""A point that the search has reached, and the edits that make new ones from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from smtrace.inference.problem import Problem
from smtrace.inference.sweep import Labels
from smtrace.models.context import build_smooth_pieces, build_structure
from smtrace.models.drift import NO_JUMP, build_design
from smtrace.models.kinetics import count_substeps
from smtrace.models.level_grouping import (
    compute_separation,
    get_offset_variance,
    group_levels,
    renumber_groups,
)
from smtrace.models.moments import compute_noise_moments, compute_trace_levels, get_partial_correlations
from smtrace.models.parameters import Parameters
from smtrace.models.residuals import Residuals
from smtrace.models.settings import MAX_NODES, Model
from smtrace.models.sites import SITES
from smtrace.models.terms import TERMS, TERMS_BY_NAME
from smtrace.models.terms.outliers import INITIAL_SHARE

VISIT_RESOLUTION = 3.5  # standard deviations
POINTS_PER_INTERVAL = 8  # of a curve, when drift weights are fitted to it


def get_drift_settings(problem: Problem, intervals: int | None = None) -> dict[str, Any]:
    """Return the nodes for so many intervals in the longest trace; by default, as many as traces can bear."""
    if problem.model.nodes is not None or problem.model.timescale is not None:
        return {}
    intervals = intervals or problem.default_intervals
    if problem.traces == 1:
        return {"nodes": min(intervals + 1, MAX_NODES)}
    return {"timescale": max(int(problem.data.lengths.max()) - 1, 1) * problem.data.dt / intervals}


@dataclass(frozen=True)
class Candidate:
    """A decided model and its parameters, in working units."""

    problem: Problem
    model: Model
    parameters: Parameters
    counts: np.ndarray  # (state, state) transitions per substep
    occupancy: np.ndarray  # (state,) frames
    labels: Labels | None = None  # of the last sweep
    label_states: np.ndarray | None = None  # the state of each label, if states have merged since
    score: float = -np.inf  # approximate log evidence; -inf after an edit
    score_sd: float = 0.0  # from sweep to sweep

    def __repr__(self) -> str:
        terms, model = [term.name for term in TERMS if self.has_term(term.name)], self.model
        order = np.argsort(self.level[:, 0])
        return (
            f"score {self.score:.0f}, {terms}, {self.problem.get_sizes(model)[3:-1]}, {model.sharp_jumps}, "
            f"{self.level_count} levels {self.level[order, 0].round(1).tolist()}, "
            f"lifetimes {self.lifetime[order].round(1).tolist()}"
        )

    def has_term(self, term: str) -> bool:
        return bool(getattr(self.model, term))

    @property
    def state_count(self) -> int:
        return self.model.slots

    @cached_property
    def emission_index(self) -> np.ndarray:
        """The row of `level` and `precision` that each state reads."""
        return np.array(self.model.level_index or range(self.state_count))

    @cached_property
    def noise_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_noise_moments(self.parameters, poisson=self.has_term("poisson"))

    @property
    def level(self) -> np.ndarray:
        return self.parameters.level[self.emission_index] + self.noise_moments[0]

    @property
    def variance(self) -> np.ndarray:
        return self.noise_moments[1][self.emission_index]

    @property
    def substep_count(self) -> int:
        return count_substeps(build_structure(self.model))

    @property
    def lifetime(self) -> np.ndarray:
        """Mean frames per visit."""
        return self.occupancy / (self.counts.sum(axis=1) - np.diag(self.counts) + 1)

    @cached_property
    def level_index(self) -> np.ndarray:
        """The level that each state shows."""
        noise = self.parameters.correlation.max(), get_offset_variance(self.parameters)
        return group_levels(
            self.level, self.variance, self.lifetime, *noise, is_filtered=self.problem.data.is_filtered
        )

    @property
    def level_count(self) -> int:
        return int(self.level_index.max()) + 1

    @property
    def extra_state_count(self) -> int:
        return self.state_count - self.level_count

    @property
    def has_undetectable_state(self) -> bool:
        """Whether a state that shares a level has visits too brief to tell from the nearest other level.

        Such states exchange fast enough to imitate a level in between, and their jumps would count as rates.
        """
        is_other = self.level_index[:, None] != self.level_index
        distance = np.where(is_other, compute_separation(self.level, self.variance), np.inf).min(axis=1)
        is_shared = np.bincount(self.level_index)[self.level_index] > 1
        return bool((is_shared & (distance * np.sqrt(self.lifetime + 1e-9) < VISIT_RESOLUTION)).any())

    @cached_property
    def path(self) -> np.ndarray:
        assert self.labels is not None
        labels = self.problem.order_frames(self.labels.dominant)
        return labels if self.label_states is None else self.label_states[labels]

    @cached_property
    def drift(self) -> np.ndarray:
        """(frame, channel), with the baseline jumps."""
        if not build_structure(self.model).drift:
            return np.zeros_like(self.problem.signal)
        return self.problem.compute_drift(self.parameters, self.model)

    def subtract_offsets(self) -> np.ndarray:
        """Return the (frame, channel) signal less the terms that have an `Offset`."""
        names = build_structure(self.model).offsets
        return self.problem.signal - sum(
            self.problem.compute_offset(n, self.parameters, self.model) for n in names
        )

    @cached_property
    def trace_levels(self) -> np.ndarray:
        """(trace, channel, state)."""
        levels = compute_trace_levels(
            self.parameters, self.problem.hyper.dark, poisson=self.has_term("poisson")
        )
        return levels[..., self.emission_index] + self.noise_moments[0].T

    @cached_property
    def residuals(self) -> Residuals:
        """Outliers included; see `inlier_residuals`."""
        problem, model, brightness = self.problem, self.model, self.problem.data.brightness
        level, sd = self.trace_levels[problem.trace, :, self.path], np.sqrt(self.variance)[self.path]
        signal = self.subtract_offsets() - self.drift
        if brightness is not None and model.poisson:
            brightness = np.where(brightness > 0, brightness, np.nan)[:, None]
            signal, sd = signal / brightness, sd / np.sqrt(np.nan_to_num(brightness, nan=1))
        elif brightness is not None:
            sd = sd * brightness[:, None] ** (-self.parameters.noise_exponent / 2)
        if model.own_levels and not model.poisson:
            sd = sd / np.sqrt(self.parameters.factor[problem.trace, :, 0])
        partial = get_partial_correlations(self.parameters)[:, : build_structure(model).order]
        label, data = self.emission_index[self.path], problem.data
        return Residuals((signal - level) / sd, level, sd, label, data.lengths, partial, data.dt)

    @cached_property
    def inlier_residuals(self) -> Residuals:
        assert self.labels is not None
        is_inlier = self.problem.order_frames(self.labels.is_inlier)[:, None]
        return replace(self.residuals, values=np.where(is_inlier, self.residuals.values, np.nan))

    def replace_values(self, model: Model | None = None, **values: Any) -> Candidate:
        """Return an unscored copy. A site whose shape `model` changes is neutral, unless in `values`."""
        parameters = self.parameters._replace(
            **{name: np.asarray(value, float) for name, value in values.items()}
        )
        if model is not None:
            pairs = zip(parameters, self.problem.build_neutral_parameters(model), strict=True)
            parameters = Parameters(*(old if old.shape == new.shape else new for old, new in pairs))
        return replace(self, model=model or self.model, parameters=parameters, score=-np.inf)

    def replace_counts(self, counts: np.ndarray, occupancy: np.ndarray) -> Candidate:
        """Return a copy whose rows follow these counts."""
        rows = np.vstack([counts + 0.3 / len(counts), occupancy + 1]) * np.where(occupancy > 0, 1, 1e-6)
        edited = self.replace_values(log_transition=np.log(rows / rows.sum(axis=1)[:, None]))
        return replace(edited, counts=counts, occupancy=occupancy)

    def select_states(self, states: np.ndarray | list[int], *, tie_copies: bool = False) -> Candidate:
        """Return a copy with just these states, in this order. A state taken twice is halved, and the copy
        gets a level and noise of its own unless `tie_copies`."""
        states = np.asarray(states)
        is_copy = np.array([state in states[:index] for index, state in enumerate(states)]) & (not tie_copies)
        index = renumber_groups(np.where(is_copy, -1 - np.arange(len(states)), self.emission_index[states]))
        rows = np.zeros(len(states), int)
        rows[index] = self.emission_index[states]
        p, fraction = self.parameters, 1 / np.bincount(states)[states]
        selected = self.replace_values(
            self.model.replace_states(
                len(states), tuple(index.tolist()) if len(set(index)) < len(index) else None
            ),
            level=p.level[rows],
            precision=p.precision[rows],
            offset=p.offset[..., rows],
            factor=p.factor[..., rows] if self.has_term("poisson") else p.factor,
        )
        counts = self.counts[np.ix_(states, states)] * np.outer(fraction, fraction)
        return replace(selected.replace_counts(counts, self.occupancy[states] * fraction), labels=None)

    def add_spare_states(self, total: int) -> Candidate:
        """Return a copy with empty states up to `total`."""
        padding = (0, total - self.state_count)
        widened = self.select_states(np.pad(np.arange(self.state_count), padding))
        return widened.replace_counts(np.pad(self.counts, padding), np.pad(self.occupancy, padding))

    def match_moments(self, level: np.ndarray, variance: np.ndarray) -> Candidate:
        """Return a copy whose states have these (state, channel) means and variances."""
        levels, precision = self.parameters.level.copy(), self.parameters.precision.copy()
        if self.has_term("poisson"):
            levels[self.emission_index] = np.maximum(level, 1e-3)
            return self.replace_values(level=levels)
        at_one, at_half = (  # the variance is linear in 1 / precision
            compute_noise_moments(
                self.parameters._replace(precision=precision[:1] * 0 + value), poisson=False
            )[1]
            for value in (1, 0.5)
        )
        slope = at_half - at_one
        levels[self.emission_index] = level - self.noise_moments[0]
        precision[self.emission_index] = slope / np.maximum(variance - at_one + slope, variance / 20)
        return self.replace_values(level=levels, precision=precision)

    def replace_emission(self, state: int, level: np.ndarray, variance: np.ndarray) -> Candidate:
        """Return a copy in which one state has another level and variance."""
        is_changed = (self.emission_index == self.emission_index[state])[:, None]
        return self.match_moments(
            np.where(is_changed, level, self.level), np.where(is_changed, variance, self.variance)
        )

    def replace_term(
        self, term: str, is_on: bool, settings: dict[str, Any] | None = None, **values: Any
    ) -> Candidate:
        """Return a copy with a term switched, at its neutral values unless `values` are given."""
        settings = settings or (get_drift_settings(self.problem) if term == "drift" and is_on else {})
        model = self.model.replace_term(term, is_on, **settings)
        sizes = self.problem.get_sizes(model)
        neutral = {s.name: np.full(s.get_shape(sizes), s.neutral_value) for s in TERMS_BY_NAME[term].sites}
        switched = self.replace_values(model, **neutral | values).match_moments(self.level, self.variance)
        if (ratio := switched.substep_count / self.substep_count) == 1:
            return switched
        return switched.replace_counts(self.counts * ratio ** np.eye(self.state_count), self.occupancy)

    def replace_drift(self, curve: np.ndarray, model: Model | None = None) -> Candidate:
        """Return a copy whose drift, baseline jumps and levels move, between them, by a (frame,
        channel) curve.

        Without `model`, drift is turned on.
        """
        problem, p = self.problem, self.parameters
        if model is None:
            model = (
                self.model
                if self.model.drift
                else self.model.replace_term("drift", True, **get_drift_settings(problem))
            )
        basis, sizes = problem.get_context(model).basis, problem.get_sizes(model)
        smooth = build_smooth_pieces(model, basis.intervals + 1, problem.data.lengths, sizes.weight)
        weight, steps = (np.zeros(SITES[name].get_shape(sizes)) for name in ("drift_weight", "baseline_jump"))
        mean = np.zeros(basis.intervals.shape)
        for trace, values in enumerate(problem.data.split_traces(curve)):
            jumps = basis.jump_frames[basis.jump_frames[:, trace] < NO_JUMP, trace]
            for channel, count in enumerate(basis.intervals[trace]):
                position = np.linspace(0, 1, POINTS_PER_INTERVAL * (count + 32 * len(jumps)) + 1)
                frames = np.round(position * (len(values) - 1)).astype(int)
                columns = build_design(position, smooth[trace, channel, : max(count, 1), :, :count])
                design = np.column_stack(
                    [np.ones(len(frames)), columns, (frames[:, None] >= jumps) - 1 + jumps / len(values)]
                )
                fitted = np.linalg.lstsq(design, values[frames, channel])[0]
                mean[trace, channel], weight[trace, channel, :count] = fitted[0], fitted[1 : count + 1]
                steps[trace, channel, : len(jumps)] = fitted[count + 1 :]
        shared = np.average(mean, axis=0, weights=problem.data.lengths)
        return self.replace_values(
            model,
            drift_weight=weight,
            baseline_jump=steps,
            drift_precision=1
            / ((weight**2).sum(axis=(0, 2)) / np.maximum(basis.intervals.sum(axis=0), 1) + 1),
            level=p.level + shared,
            baseline=p.baseline + (mean - shared) * self.has_term("own_levels"),
        )


def build_candidate(
    problem: Problem, model: Model, level: np.ndarray, sd: np.ndarray, occupancy: np.ndarray, lifetime: float
) -> Candidate:
    """Return a candidate with these (state, channel) levels and noise `sd`, and neutral terms."""
    model = model.replace_states(len(level))
    parameters = problem.build_neutral_parameters(model)._replace(
        level=np.maximum(level, 1e-2) if model.poisson else level,
        precision=np.broadcast_to(sd**-2.0, level.shape),
        outlier_share=np.float64(INITIAL_SHARE * bool(model.outliers)),
    )
    stays = np.diag(occupancy) * count_substeps(build_structure(model))
    counts = stays + np.outer(occupancy, occupancy) / occupancy.sum() / lifetime
    return Candidate(problem, model, parameters, counts, occupancy).replace_counts(counts, occupancy)
