"""Side by side with the peers that install from PyPI."""

import logging
import time
from collections.abc import Iterator, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import NUTS, init_to_value

import smtrace as smt
from benchmarks.measure import get_core_clock, measure_seconds
from smtrace.inference.problem import Problem
from smtrace.inference.sweep import draw_path
from smtrace.models.context import build_structure
from smtrace.models.unmasked_data import select_unmasked
from smtrace.runtime import QUICK_COMPILE, double_precision
from studies.experiments import simulate_experiment

TRUTH = {
    "level": np.array([0, 1, 2.1]),
    "noise": np.full(3, 0.25),
    "transition": 0.95 * np.eye(3) + 0.05 / 3,
}
NUTS_WARMUP, NUTS_DRAWS = 300, 1000


def compare_dynamax(yardstick: float, seed: int) -> Iterator[str]:
    """Emissions, filtering and backward sampling of 100,000 frames, both in single precision."""
    from dynamax.hidden_markov_model import hmm_posterior_sample

    traces = simulate_experiment(seed, lengths=[100_000]).traces
    for states in (3, 16):
        problem = Problem(select_unmasked(smt.as_traces(traces)), smt.HMM.published(states))
        level, rows = np.linspace(-4, 4, states), 0.95 * np.eye(states + 1, states) + 0.05 / states
        parameters = problem.build_neutral_parameters(problem.model)._replace(
            level=level[:, None], log_transition=np.log(rows / rows.sum(axis=1)[:, None])
        )

        @jax.jit
        def run_reference(signal: jax.Array, rows: jax.Array, level: jax.Array) -> jax.Array:
            return hmm_posterior_sample(jax.random.key(0), rows[-1], rows[:-1], -0.5 * (signal - level) ** 2)[
                1
            ]

        def time_best(call: partial) -> float:
            return min(
                measure_seconds(lambda: jax.block_until_ready(call()), get_core_clock()) for _ in range(4)
            )

        slow = time_best(partial(run_reference, problem.signal, np.exp(parameters.log_transition), level))
        with double_precision():
            actual = jax.jit(draw_path, static_argnums=4, compiler_options=QUICK_COMPILE)
            fast = time_best(
                partial(
                    actual,
                    np.uint64(0),
                    parameters,
                    problem.lanes,
                    problem.get_context(problem.model),
                    build_structure(problem.model),
                )
            )
        yield (
            f"{states} states: {fast * 1e4:.0f} ns a frame, dynamax "
            f"{slow * 1e4:.0f}, {slow / fast:.1f}x (side by side)"
        )


def _declare_marginal_hmm(signal: jax.Array) -> None:
    rows = numpyro.sample("transition", dist.Dirichlet(jnp.ones((3, 3))).to_event(1))
    level = numpyro.sample("level", dist.Normal(1, 2).expand([3]).to_event(1))
    noise = numpyro.sample("noise", dist.LogNormal(-1, 1).expand([3]).to_event(1))

    def filter_frame(predicted: jax.Array, evidence: jax.Array) -> tuple[jax.Array, jax.Array]:
        joint = predicted * evidence
        return (joint[:, None] * rows).sum(axis=0) / joint.sum(), joint.sum()

    evidence = jnp.exp(dist.Normal(level, noise).log_prob(signal))
    numpyro.factor("signal", jnp.log(jax.lax.scan(filter_frame, jnp.full(3, 1 / 3), evidence)[1]).sum())


def _compute_min_ess(draws: Mapping) -> float:
    return min(effective_sample_size(np.asarray(draws[name])).min() for name in TRUTH)


def _measure_nuts_speed(signal: np.ndarray, seed: int) -> tuple[float, float]:
    """Return effective draws per CPU second, of the whole run and after its warm-up. Both are compiled."""
    kernel = NUTS(_declare_marginal_hmm, init_strategy=init_to_value(values=TRUTH))
    state = kernel.init(jax.random.key(seed), NUTS_WARMUP, model_args=(signal,), model_kwargs={})
    step = jax.jit(lambda state: kernel.sample(state, (signal,), {}))
    jax.block_until_ready(step(step(state)))
    clock, kept = [time.process_time()], []
    for _ in range(NUTS_WARMUP + NUTS_DRAWS):
        kept.append((state := jax.block_until_ready(step(state))).z)
        clock.append(time.process_time())
    stacked = jax.tree.map(lambda *values: np.stack(values)[None], *kept[NUTS_WARMUP:])
    ess = _compute_min_ess(jax.vmap(jax.vmap(kernel.postprocess_fn((signal,), {})))(stacked))
    return ess / (clock[-1] - clock[0]), ess / (clock[-1] - clock[NUTS_WARMUP])


def _measure_gibbs_speed(signal: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the same for `fit`: of a run as long as NUTS's, and of the draws that a longer one adds."""

    def measure_fit(draws: int) -> tuple[float, float]:
        started = time.process_time()
        idata = smt.fit(signal, smt.HMM.published(3), chains=1, draws=draws, seed=seed, progress=False)
        elapsed = time.process_time() - started
        return _compute_min_ess(idata["posterior"]), elapsed

    measure_fit(10)
    (ess, elapsed), (long_ess, long_spent) = measure_fit(NUTS_DRAWS), measure_fit(10 * NUTS_DRAWS)
    return ess / elapsed, 0.9 * long_ess / (long_spent - elapsed)


def compare_nuts(yardstick: float, seed: int) -> Iterator[str]:
    """Effective draws of the worst parameter per CPU second, on 10,000 frames. NUTS starts at the truth."""
    speeds = []
    for own_seed in range(seed, seed + 7):
        (signal,) = simulate_experiment(own_seed, lengths=[10_000]).traces
        with double_precision():
            speeds.append([_measure_gibbs_speed(signal, own_seed), _measure_nuts_speed(signal, own_seed)])
    for name, (actual, nuts) in zip(
        ("whole run", "after search or warm-up"), np.transpose(speeds), strict=True
    ):
        ratios = ", ".join(f"{ratio:.0f}x" for ratio in np.sort(actual / nuts))
        yield f"{name}: median {np.median(actual):.0f}/s, NUTS {np.median(nuts):.1f}; by trace {ratios}"


def compare_hmmlearn(yardstick: float, seed: int) -> Iterator[str]:
    """CPU time to choose the states: a compiled default fit, or BIC over 1 to 7 with one start each."""
    from hmmlearn.hmm import GaussianHMM

    def scan_states(signal: np.ndarray, implementation: str) -> int:
        models = (
            GaussianHMM(n, n_iter=100, random_state=0, implementation=implementation) for n in range(1, 8)
        )
        return min(models, key=lambda model: model.fit(signal).bic(signal)).n_components

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for frames, repeat_count in ((2_000, 5), (20_000, 3), (200_000, 1)):
        fit = partial(smt.fit, seed=seed, progress=False)
        signals = [
            simulate_experiment(seed + index, lengths=[frames]).traces[0] for index in range(repeat_count + 1)
        ]
        fit(signals.pop())
        runs = fit, *(partial(scan_states, implementation=name) for name in ("log", "scaling"))
        actual, log, scaling = (
            np.mean([measure_seconds(partial(run, signal), time.process_time) for signal in signals])
            for run in runs
        )
        yield (
            f"{frames:,} frames of 3 states: {actual:.2f} s; hmmlearn's "
            f"default {log:.2f} s, {log / actual:.1f}x; "
            f"its scaling implementation {scaling:.2f} s, {scaling / actual:.1f}x"
        )
