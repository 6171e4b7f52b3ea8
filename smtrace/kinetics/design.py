"""Log rates as a linear function of coefficients whose prior is standard Normal."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, null_space

from smtrace.laws import Constant, Exponential, Pair, Proportional, RateLaw

LOG_RATE_SD = 3.0  # prior of a log rate around the pooled one, and of a population's log ratio
ZERO_RATE_FACTOR = 1e-12  # a proportional rate at x = 0, over the pooled one; its logarithm must be finite


class Design(NamedTuple):
    """`offset + matrix @ coefficients` is a (pair, column) table.

    Its first columns are the log rates of the main population in each condition. The others are the log
    ratios of each further population's rates to those.
    """

    pairs: np.ndarray  # (pair, 2) source and target
    centre: np.ndarray  # (pair,) the log rate that the prior is centred on
    matrix: np.ndarray  # (pair, column, coefficient)
    offset: np.ndarray  # (pair, column)
    labels: list[tuple[int, int, str]]  # source, target, and "rate" or "slope", of each law's parameters
    law_matrix: np.ndarray  # (label, coefficient), giving log rates and slopes
    law_offset: np.ndarray  # (label,)


def build_design(
    pairs: np.ndarray,
    centre: np.ndarray,
    condition_count: int,
    *,
    population_count: int = 1,
    laws: Mapping[Pair, RateLaw] = {},
    covariates: Mapping[str, np.ndarray] = {},
    detailed_balance: bool = False,
) -> Design:
    """Return the design. `centre` is each pair's pooled log rate; a pair without a law has free rates."""
    blocks, offsets, law_blocks, law_offsets, labels = [], [], [], [], []
    extra_count = population_count - 1
    for (source, target), log_rate in zip(pairs.tolist(), centre, strict=True):
        block, offset, law_block, law_offset = _build_block(
            laws.get((source, target)), covariates, condition_count
        )
        blocks.append(block_diag(block, np.eye(extra_count)))
        offsets.append(np.pad(log_rate + offset, (0, extra_count)))
        law_blocks.append(np.pad(law_block, ((0, 0), (0, extra_count))))
        law_offsets.extend(law_offset + log_rate * np.array([1, 0])[: len(law_offset)])
        labels += [(source, target, name) for name in ("rate", "slope")[: len(law_offset)]]
    matrix = LOG_RATE_SD * block_diag(*blocks).reshape(len(pairs), condition_count + extra_count, -1)
    design = Design(
        pairs,
        centre,
        matrix,
        np.array(offsets),
        labels,
        LOG_RATE_SD * block_diag(*law_blocks),
        np.array(law_offsets),
    )
    return _impose_detailed_balance(design, condition_count) if detailed_balance else design


def _build_block(
    law: RateLaw | None, covariates: Mapping[str, np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return one pair's matrix and offset for the conditions, then those for the law's parameters."""
    match law:
        case Constant():
            return np.ones((count, 1)), np.zeros(count), np.ones((1, 1)), np.zeros(1)
        case Proportional():
            x = covariates[law.covariate]
            offset = np.log(np.maximum(x / x.mean(), ZERO_RATE_FACTOR))
            return np.ones((count, 1)), offset, np.ones((1, 1)), -np.log([x.mean()])
        case Exponential():
            x = covariates[law.covariate]
            block = np.column_stack([np.ones(count), (x - x.mean()) / x.std()])
            return block, np.zeros(count), np.array([[1, -x.mean() / x.std()], [0, 1 / x.std()]]), np.zeros(2)
    return np.eye(count), np.zeros(count), np.zeros((0, count)), np.zeros(0)


def _impose_detailed_balance(design: Design, condition_count: int) -> Design:
    """Condition the prior on equal products of rates in both directions of every cycle (Kolmogorov)."""
    index = {(source, target): number for number, (source, target) in enumerate(design.pairs.tolist())}
    if one_way := [pair for pair in index if pair[::-1] not in index]:
        raise ValueError(f"detailed_balance=True needs both directions, but only {one_way[0]} is allowed")
    edges = np.array([pair for pair in index if pair[0] < pair[1]])
    forward, backward = np.array([[index[a, b], index[b, a]] for a, b in edges.tolist()]).T
    identity = np.eye(design.pairs.max() + 1)
    cycles = null_space((identity[edges[:, 1]] - identity[edges[:, 0]]).T)
    if not cycles.size:
        return design
    matrix, offset = (
        np.tensordot(cycles.T, (values[forward] - values[backward])[:, :condition_count], 1)
        for values in (design.matrix, design.offset)
    )
    matrix, offset = matrix.reshape(offset.size, -1), offset.ravel()
    origin, basis = np.linalg.lstsq(matrix, -offset, rcond=1e-10)[0], null_space(matrix, rcond=1e-10)
    if np.abs(matrix @ origin + offset).max() > 1e-6:
        raise ValueError("rate_laws contradict detailed_balance=True: a covariate drives a cycle of states")
    return design._replace(
        matrix=design.matrix @ basis,
        offset=design.offset + design.matrix @ origin,
        law_matrix=design.law_matrix @ basis,
        law_offset=design.law_offset + design.law_matrix @ origin,
    )
