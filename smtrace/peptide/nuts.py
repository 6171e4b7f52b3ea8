"""A NumPyro model on the same likelihood, and NUTS on it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import biject_to
from numpyro.infer import MCMC, NUTS, init_to_value

from smtrace.peptide.likelihood import Run, as_blocks, build_run_tables, get_block_shape
from smtrace.peptide.messages import Totals, expect_blocks
from smtrace.peptide.parameters import INTENSITY_KEYS, PAIR_KEYS, get_key
from smtrace.peptide.problem import Problem, Starts, make_problem
from smtrace.runtime import double_precision

CHAINS, WARMUP = 4, 50  # only the step size is adapted
INTENSITY_PRIOR_WIDTH = 1.0  # standard deviation of the logarithm, about the start value


def model(
    reads: Any, dye_seq: str | Sequence[str], start: Starts = None, **options: Any
) -> Callable[[], None]:
    """Return a NumPyro model, to be run inside `jax.enable_x64(True)`.

    It has one site for each free parameter, named as in `summary`: uniform for a rate, and log-normal
    about the start for an intensity. `options` are `hold`, `share`, `refit_intensities`, `contaminant`,
    `contaminants` and `correction`, as in `fit`. No terms are selected, and the sites of several
    contaminants are stick-breaking weights.
    """
    return _build_model(make_problem(reads, dye_seq, start, **options))


def draw_with_nuts(
    rng: np.random.Generator, problem: Problem, approximate: np.ndarray, draws: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return (chain, draw, parameter) and the divergences. `approximate` draws give the start and metric."""
    free, sites = problem.free, tuple(map(str, problem.labels[problem.free]))
    with double_precision():
        transforms = {i: biject_to(_build_prior(problem, i).support) for i in np.flatnonzero(free).tolist()}
        unconstrained = np.array([transform.inv(approximate[:, i]) for i, transform in transforms.items()]).T
    unidentified = np.ptp(unconstrained, axis=0) == 0
    kernel = NUTS(
        _build_model(problem),
        dense_mass=[sites],
        inverse_mass_matrix={sites: np.atleast_2d(np.cov(unconstrained.T)) + np.diag(unidentified)},
        adapt_mass_matrix=False,
        init_strategy=init_to_value(values=dict(zip(sites, np.median(approximate[:, free], 0), strict=True))),
    )
    sampler = MCMC(
        kernel,
        num_warmup=WARMUP,
        num_samples=-(-draws // CHAINS),
        num_chains=CHAINS,
        chain_method=lambda chain: partial(jax.lax.map, chain),  # in turn, with one compilation
        progress_bar=False,
    )
    with double_precision():
        sampler.run(jax.random.key(rng.integers(2**31)))
        output = jax.device_get(sampler.get_samples(group_by_chain=True))
        diverging = np.asarray(sampler.get_extra_fields(group_by_chain=True)["diverging"])
    values = np.tile(problem.start, (*diverging.shape, 1))
    values[..., free] = np.stack([output[site] for site in sites], axis=-1)
    return values, diverging


def _build_prior(problem: Problem, index: int) -> dist.Distribution:
    key = get_key(problem.labels[index])
    if key in INTENSITY_KEYS:
        return dist.LogNormal(np.log(problem.start[index]), INTENSITY_PRIOR_WIDTH)
    if key == "offset":
        return dist.Normal(problem.start[index], problem.unit[index])
    return dist.Uniform(*problem.bounds[:, index]) if key in PAIR_KEYS else dist.Uniform()


def _build_model(problem: Problem) -> Callable[[], None]:
    likelihoods = [_build_log_likelihood(run) for run in problem.runs]

    def sample_site(i: int) -> Any:
        return numpyro.sample(str(problem.labels[i]), _build_prior(problem, i))

    def declare_peptide_sites() -> None:
        if jnp.result_type(float) != jnp.float64:
            raise ValueError("the peptide model needs double precision: run it inside jax.enable_x64(True)")
        values = jnp.array(
            [sample_site(i) if free else problem.start[i] for i, free in enumerate(problem.free)]
        )
        for run, (log_likelihood, run_indices) in enumerate(zip(likelihoods, problem.indices, strict=True)):
            numpyro.factor(f"reads_{run}", log_likelihood(values[run_indices]))

    return declare_peptide_sites


def _build_log_likelihood(run: Run) -> Callable[[Array], Array]:
    """Return the log-likelihood, with the E-step's score as its derivative: no tape is kept."""
    _, width = get_block_shape(run)
    count = len(run.reads)

    @jax.jit
    def run_e_step(values: Array) -> Totals:
        blocks = jnp.asarray(as_blocks(run.reads, -(-count // width), width))
        return expect_blocks(build_run_tables(run, values), run.space.graph, run.scales, blocks, count)[0]

    @jax.custom_jvp
    def log_likelihood(values: Array) -> Array:
        return run_e_step(values).log_likelihood

    @log_likelihood.defjvp
    def compute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        output = run_e_step(primals[0])
        return output.log_likelihood, output.score @ tangents[0]

    return log_likelihood
