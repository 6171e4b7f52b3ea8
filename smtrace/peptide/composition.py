"""The distribution of random peptides that resemble a library's: a mixture of simple generators.

A generator emits independent symbols: a site of some channel, a plain residue, or the end. Real proteins
have long and low-complexity peptides that one generator would make far too rare, and reads of those would
be assigned to the library with false confidence. So the generators span lengths, densities and colours.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from smtrace.peptide.library import Library
from smtrace.peptide.schedules import factorize_rows

# Factors on the library's mean odds: of a site among the residues, of a further site, and of one channel.
DENSITY_FACTORS, LENGTH_FACTORS, CHANNEL_FACTORS = (0.4, 1.2, 6.0), (0.7, 2.0, 8.0), (0.15, 8.0)
PSEUDO_PEPTIDES, EM_ITERATIONS = 0.2, 40


class Composition(NamedTuple):
    """Generators as (density class, generator), with the probability of each symbol."""

    weight: np.ndarray
    sites: np.ndarray  # (density class, generator, channel)
    plain: np.ndarray
    end: np.ndarray

    def compute_log_joint(self, site_counts: np.ndarray, plain_counts: np.ndarray) -> np.ndarray:
        """Return log P(generator, sequence) as (density class, generator, sequence)."""
        constant = np.log(self.weight * self.end / (1 - self.plain))[..., None]
        return constant + np.log(self.sites) @ site_counts.T + np.log(self.plain)[..., None] * plain_counts

    def compute_visibility(self, p_dud: np.ndarray) -> np.ndarray:
        """Return each generator's probability of at least one live dye."""
        live = self.sites @ (1 - p_dud)
        return live / (live + self.end)


def estimate_composition(library: Library, site_counts: np.ndarray) -> Composition:
    """Centre the generators on the library's means, and fit their weights to its peptides by EM."""
    counts, plain_counts, channel_count = (
        library.peptide_counts,
        _count_plain(library, site_counts),
        site_counts.shape[1],
    )
    totals = counts @ site_counts + 1
    site_odds, further_odds = totals.sum() / (counts @ plain_counts + 1), totals.sum() / counts.sum()
    factors = [np.ones(channel_count)]
    if channel_count > 1:
        factors += [
            factor ** np.eye(channel_count)[c] for c, factor in product(range(channel_count), CHANNEL_FACTORS)
        ]
    colours = np.tile(totals * factors / (factors @ totals)[:, None], (len(LENGTH_FACTORS), 1))
    p_site = 1 - 1 / (1 + site_odds * np.array(DENSITY_FACTORS)[:, None])
    p_end = np.repeat(1 / (1 + further_odds * np.array(LENGTH_FACTORS)), len(factors))
    end = p_site * p_end
    composition = Composition(
        np.ones_like(end), (p_site - end)[..., None] * colours, 1 - p_site + 0 * end, end
    )

    first, inverse = factorize_rows([*site_counts.T, plain_counts])
    log_joint = composition.compute_log_joint(site_counts[first], plain_counts[first]).reshape(end.size, -1)
    p_labelled = 1 - (end / (1 - composition.plain)).reshape(-1, 1)  # the library holds no other peptides
    likelihood, frequency = softmax(log_joint - np.log(p_labelled), axis=0), np.bincount(inverse, counts)
    weight = np.ones(end.size)
    for _ in range(EM_ITERATIONS):
        weight = weight * (likelihood @ (frequency / (weight @ likelihood))) + PSEUDO_PEPTIDES
    weight /= p_labelled[:, 0]
    return composition._replace(weight=(weight / weight.sum()).reshape(end.shape))


def compute_sequence_priors(
    library: Library, site_counts: np.ndarray, composition: Composition, p_dud: np.ndarray
) -> np.ndarray:
    """Return the probability that a random peptide is each sequence, over that of its being visible."""
    plain_counts = _count_plain(library, site_counts)
    first, inverse = factorize_rows([*site_counts.T, plain_counts])
    probability = np.exp(composition.compute_log_joint(site_counts[first], plain_counts[first])).sum(
        axis=(0, 1)
    )
    return probability[inverse] / np.vdot(composition.weight, composition.compute_visibility(p_dud))


def _count_plain(library: Library, site_counts: np.ndarray) -> np.ndarray:
    return np.array([len(dye_seq) for dye_seq in library.dye_seqs]) - site_counts.sum(axis=1)
