"""The driver: the chains of one fixed model advance together, one batch at a time."""

import math
from functools import partial
from typing import Any

import numpy as np

from smtrace.inference.chain import Batch, SupportTest, advance_chain
from smtrace.inference.checkpoint import Checkpoint
from smtrace.inference.plan import SamplingPlan
from smtrace.inference.problem import Problem
from smtrace.inference.slow_directions import Directions, estimate_directions, estimate_trace_directions
from smtrace.inference.sweep import MAX_RUN_SWEEPS
from smtrace.inference.workers import Workers, create_generator

SAMPLE_STREAM = 2
RETEST_INTERVAL = 4  # rounds between tests of states that have passed one
PATHS_PER_CHAIN, MAX_PATHS = 20, 80  # a path is kept from each batch
MAX_PATH_BYTES = 150e6  # per chain
# Steps in slow directions repay their compilation from this many frames times draws, or draws per chain.
MIN_DIRECTED_WORK, MIN_DIRECTED_DRAWS = 1e7, 500


class Sampler:
    """The chains of one fit, and the batches that they have kept.

    `kinetics` holds each chain's initial values for the problem's `GroupKinetics`. Samplers that share a
    checkpoint must number their rounds apart, from `first_round`.
    """

    def __init__(
        self,
        problem: Problem,
        plan: SamplingPlan,
        workers: Workers,
        checkpoint: Checkpoint,
        *,
        support_test: SupportTest | None = None,
        kinetics: list[Any] | None = None,
        first_round: int = 0,
    ) -> None:
        self.problem, self.plan, self.workers, self.checkpoint = problem, plan, workers, checkpoint
        self.support_test, self.round_index = support_test, first_round
        self.states = list(zip(plan.parameters, kinetics or [None] * len(plan.parameters), strict=True))
        self.trusted = [frozenset(range(plan.state_count))] * len(self.states)
        self.kept: list[list[Batch]] = []  # by round, then by chain
        self.directions: tuple[Directions, Directions | None] | None = None

    @property
    def draw_count(self) -> int:
        return sum(len(batches[0].level) for batches in self.kept)

    def get_chains(self) -> list[list[Batch]]:
        """Return the kept batches by chain."""
        return [list(chain) for chain in zip(*self.kept, strict=True)]

    def _run_round(self, count: int, stage: str, completed_count: int, total: int) -> list[Batch]:
        index, is_retest = self.round_index, self.round_index % RETEST_INTERVAL == RETEST_INTERVAL - 1
        tasks = [
            partial(
                advance_chain,
                self.problem,
                self.plan.model,
                state,
                count,
                create_generator(self.checkpoint.root_seed, SAMPLE_STREAM, chain, index),
                self.support_test,
                frozenset() if is_retest else trusted,
                self.directions,
            )
            for chain, (state, trusted) in enumerate(zip(self.states, self.trusted, strict=True))
        ]
        run = partial(self.workers.run_tasks, tasks, stage, completed_count, total, size=count)
        batches = self.checkpoint.run_round(index, run, self.states[0][1])
        self.round_index += 1
        self.states = [(batch.resume, batch.resume_kinetics) for batch in batches]
        self.trusted = [frozenset(np.flatnonzero(batch.supported).tolist()) for batch in batches]
        return batches

    def sample(self, warmup: int, draws: int) -> None:
        """Discard `warmup` sweeps, then go on until `draws` are kept."""
        self.problem.plan_sweeps(self.plan.model, len(self.states) * (warmup + draws))
        for completed_count in range(0, warmup, MAX_RUN_SWEEPS):
            self._run_round(
                min(warmup - completed_count, MAX_RUN_SWEEPS), "warming up", completed_count, warmup
            )
        path_count = np.clip(MAX_PATH_BYTES / (2 * self.problem.frames), 1, PATHS_PER_CHAIN)
        size = min(
            math.ceil(draws / path_count), MAX_RUN_SWEEPS * math.ceil(draws / (MAX_RUN_SWEEPS * MAX_PATHS))
        )
        while (kept_count := self.draw_count) < draws:
            # The first rounds are short, so that an early interrupt has draws to return.
            count = min(draws - kept_count, size, max(kept_count, MAX_RUN_SWEEPS))
            self.kept.append(self._run_round(count, "sampling", kept_count, draws))

    def adapt_chains(self) -> None:
        """Count the earliest draws as warm-up after all. If it pays, also step along the directions in which
        the kept draws move slowly."""
        self._discard_draws(self.draw_count // 4)
        work = self.problem.work * self.draw_count * len(self.states)
        is_costly = (
            work > MIN_DIRECTED_WORK and self.draw_count > MAX_RUN_SWEEPS
        ) or self.draw_count > MIN_DIRECTED_DRAWS
        if self.plan.model.paper or not is_costly:
            return
        batches = [batch for chain in self.get_chains() for batch in chain]
        if self.directions is None:  # draws from sweeps alone would dominate the autocorrelation
            self.kept = self.kept[-1:]
        self.directions = (
            estimate_directions([batch.coordinates for batch in batches]),
            estimate_trace_directions([batch.trace_coordinates for batch in batches]),
        )

    def _discard_draws(self, count: int) -> None:
        remaining_count = self.draw_count - count
        while self.draw_count > remaining_count:
            self.kept.pop(0)
