"""Whether a failed fit is explained by channels in the wrong order."""

from itertools import combinations

import numpy as np

from smtrace.peptide.contaminant import estimate_scales
from smtrace.peptide.em import refit_problem
from smtrace.peptide.initialization import compute_initial_values
from smtrace.peptide.likelihood import Run
from smtrace.peptide.problem import Fit, tie_runs

SAMPLE_READS = 1_000
MIN_GAIN_PER_READ = 0.1  # of log-likelihood


def find_channel_swaps(fit: Fit) -> dict[int, tuple[int, int]]:
    """Return, by run, the pair of channels whose exchange raises the likelihood most, if it does clearly."""
    swaps = {}
    for number, run in enumerate(fit.problem.limit_reads(SAMPLE_READS).runs):
        if pairs := list(combinations(range(run.reads.shape[2]), 2)):
            reference, *swapped = (_fit_swapped(run, pair) for pair in [(0, 0), *pairs])
            if max(swapped) > reference + MIN_GAIN_PER_READ * len(run.reads):
                swaps[number] = pairs[int(np.argmax(swapped))]
    return swaps


def _fit_swapped(run: Run, pair: tuple[int, int]) -> float:
    """Return the maximum log-likelihood of the run with the channels of `pair` exchanged."""
    order = np.arange(run.reads.shape[2])
    order[list(pair)] = pair[::-1]
    reads = run.reads[..., order]
    run = run._replace(
        reads=reads, scales=estimate_scales(reads), start=np.where(run.is_free, np.nan, run.start)
    )
    try:
        return refit_problem(
            tie_runs([run._replace(start=compute_initial_values(run))], frozenset())
        ).log_likelihood
    except ValueError:  # no background noise in the sample, or an overflow
        return -np.inf
