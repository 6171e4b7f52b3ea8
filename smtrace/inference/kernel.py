"""The sweep as a NumPyro kernel, alone or as a block beside NUTS."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS, CustomGibbs, Gibbs, init_to_value
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from smtrace.inference.problem import Problem
from smtrace.inference.search.multistart import build_problems, find_plan
from smtrace.inference.sweep import sweep
from smtrace.inference.user_model import (
    ModelTrace,
    Sites,
    find_changed_sites,
    find_coupled_sites,
    get_shift,
    is_sample,
    trace_sample_sites,
)
from smtrace.inference.workers import open_workers
from smtrace.io.traces import as_traces
from smtrace.models.context import build_structure
from smtrace.models.frames import Array
from smtrace.models.settings import Model
from smtrace.models.sites import get_site_names
from smtrace.models.unmasked_data import select_unmasked

# Given the path, these sites are independent of the others, which describe the emission.
KINETIC_SITES = frozenset({"path", "log_transition", "log_stick", "alpha", "gamma", "kappa"})
POISSON_SHIFT_ERROR = (
    "shift requires Normal noise, but the model has poisson=True; set poisson=False or omit shift"
)


class SweepState(NamedTuple):
    z: Sites
    rng_key: Array


class Sweep(MCMCKernel):
    """The Gibbs sweep of a model on some data, as an `MCMCKernel`. It needs `numpyro.enable_x64()`.

    Making one runs the search for the main mode, which decides the model's open terms. Draws are the
    model's own sites in signal units, with slots unaligned. `MCMC.run` needs no model arguments.

    Attributes
    ----------
    model
        The model with nothing left to decide. Call this one inside a model of your own. Its default data
        are `traces`.
    traces
        The data, as `as_traces` returns them.
    initial_values
        The sites at the main mode, where every chain starts unless `init_params` is given.
    """

    def __init__(self, model: Model, data: Any, *, dt: float | None = None, seed: int = 0) -> None:
        if not jax.config.values["jax_enable_x64"]:
            raise ValueError("the sweep needs double precision; call numpyro.enable_x64() first")
        self.traces = as_traces(data, dt=dt)
        unmasked = select_unmasked(self.traces)
        requested = replace(
            model, varying_brightness=bool(model.varying_brightness)
        )  # `shift` needs both channels
        problems = build_problems(unmasked, requested)
        with open_workers(None, progress=False) as workers:
            plan = find_plan(problems, requested, 1, seed, workers)
        self.model, self._problem = replace(plan.model), Problem(unmasked, plan.model)
        self.plan, self.requested_model, self.seed = plan, model, seed  # for `collect_draws`
        object.__setattr__(self.model, "default_data", self.traces)
        self.problem = searched = next(
            problem for problem in problems if problem.model.poisson == plan.model.poisson
        )
        run = searched.run_sweeps(seed, 1, plan.parameters[0], plan.model)
        start = searched.units.to_signal(run.parameters)._asdict()
        self.initial_values: Sites = {name: jnp.asarray(start[name]) for name in get_site_names(self.model)}
        self.initial_values["path"] = jnp.asarray(searched.order_steps(run.labels.after), jnp.int32)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_update"}

    @cached_property
    def _update(self) -> Callable[[Array, Sites, Array], Sites]:
        return jax.jit(self._sweep_sites)

    def _sweep_sites(self, key: Array, sites: Sites, shift: Array) -> Sites:
        problem = self._problem
        if problem.is_projected and jnp.ndim(shift):
            raise ValueError("shift requires varying_brightness=False")
        lanes = problem.build_lanes(
            (jnp.asarray(problem.signal) - shift / problem.units.unit).astype(problem.dtype)
        )
        inputs = problem.convert_sites(sites, problem.model), lanes, problem.get_context(problem.model)
        parameters, lanes, context = jax.tree.map(jnp.asarray, inputs)
        parameters, _, labels = sweep(
            jax.random.bits(key, dtype=jnp.uint64), parameters, lanes, context, build_structure(problem.model)
        )
        drawn = problem.units.to_signal(parameters)._asdict()
        return {name: drawn[name] for name in get_site_names(self.model)} | {
            "path": problem.order_steps(labels.after).astype(jnp.int32)
        }

    @property
    def sample_field(self) -> str:
        return "z"

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Sites | None, model_args: Any, model_kwargs: Any
    ) -> SweepState:
        self._check_model_arguments(*model_args, **model_kwargs or {})
        if unknown := sorted(set(init_params or {}) - set(self.initial_values)):
            raise ValueError(f"init_params has {unknown}, but the sites are {list(self.initial_values)}")
        chain_shape = () if is_prng_key(rng_key) else (len(rng_key),)  # chain_method="vectorized"
        values = self.initial_values | (init_params or {})
        sites = {
            name: jnp.broadcast_to(jnp.asarray(values[name], default.dtype), chain_shape + default.shape)
            for name, default in self.initial_values.items()
        }
        return SweepState(sites, rng_key)

    def _check_model_arguments(self, data: Any = None, *, dt: float | None = None, **options: Any) -> None:
        if options:
            raise ValueError(f"Sweep takes no {', '.join(options)} in MCMC.run; use Sweep.build_kernel")
        given = select_unmasked(as_traces(self.traces if data is None else data, dt=dt))
        expected = self._problem.unmasked
        if not (
            np.array_equal(given.signal, expected.signal, equal_nan=True)
            and np.array_equal(given.lengths, expected.lengths)
            and (dt is None or given.dt == expected.dt)
        ):
            raise ValueError(
                "MCMC.run got other data or another dt than this Sweep was made for; "
                "make a new Sweep(model, data), whose search and default priors depend on the data"
            )

    def sample(self, state: SweepState, model_args: Any, model_kwargs: Any) -> SweepState:
        def advance_state(state: SweepState) -> SweepState:
            next_key, key = jax.random.split(state.rng_key)
            return SweepState(self._update(key, state.z, 0.0), next_key)

        return advance_state(state) if is_prng_key(state.rng_key) else jax.vmap(advance_state)(state)

    def build_kernel(self, model: Callable[[], Any], **nuts_options: Any) -> Gibbs:
        """Return a kernel for a model of your own, which takes no arguments and calls `self.model`.

        The sweep updates its sites, with the `shift` that `model` passes, and NUTS updates yours. If your
        sites read a level or another emission site, or if one of those has another prior or a sampled
        hyperparameter, NUTS updates the emission sites too, and `jump_rate` under `Priors(rates=...)`. Doing
        so for the path or the other transition sites raises ValueError.
        """
        swept, model_trace = set(self.initial_values), trace_sample_sites(model, self.initial_values)
        latent = {name: site["value"] for name, site in model_trace.items() if not site["is_observed"]}
        self._check_sites(model_trace)
        coupled = find_changed_sites(model_trace, self.model, get_shift(model_trace))
        if "signal" in coupled:
            raise ValueError("model must call sweep.model on the data that the Sweep was made for")
        coupled |= find_coupled_sites(model, latent, swept)
        if kinetic := sorted(coupled & KINETIC_SITES):
            raise ValueError(
                f"model reads the sites {kinetic} or changes their prior, which the sweep cannot account "
                "for; state what is known of the kinetics in the Priors of the model given to Sweep"
            )
        names = [name for name in self.initial_values if not coupled or name in KINETIC_SITES]
        if self.model.poisson and np.any(get_shift(model_trace)):
            raise ValueError(POISSON_SHIFT_ERROR)
        update = CustomGibbs(partial(self._update_block, partial(_compute_shift, model)))
        nuts = NUTS(model, **{"init_strategy": init_to_value(values=self.initial_values)} | nuts_options)
        return Gibbs([(update, partial(self._initialize_block, names)), (nuts, None)])

    def block(
        self, shift: Callable[[Sites], Array] | None = None
    ) -> tuple[CustomGibbs, Callable[[ModelTrace], list[str]]]:
        """Return this sweep as a block of `numpyro.infer.Gibbs`, for kernels other than `build_kernel`'s.

        `shift` computes, from the other blocks' sites, the same `shift` that your model passes to
        `self.model`. Declare your sites before that call: the block cannot see whether a later site reads
        the sweep's sites, so it refuses one.
        """
        if shift and self.model.poisson:
            raise ValueError(POISSON_SHIFT_ERROR)
        return CustomGibbs(partial(self._update_block, shift)), partial(self._select_block_sites, shift)

    def _update_block(
        self, shift: Callable[[Sites], Array] | None, *, rng_key: Array, gibbs_sites: Sites, hmc_sites: Sites
    ) -> Sites:
        sites = hmc_sites | gibbs_sites
        swept = {name: sites[name] for name in self.initial_values}
        drawn = self._update(rng_key, swept, shift(sites) if shift else 0.0)
        return {name: drawn[name] for name in gibbs_sites}

    def _check_sites(self, model_trace: ModelTrace) -> None:
        for name, value in self.initial_values.items():
            site = model_trace.get(name)
            if not site or not is_sample(site) or site["is_observed"] or site["fn"].shape() != value.shape:
                raise ValueError(
                    f"the model has no latent site {name!r} of shape {value.shape}; "
                    "it must call sweep.model on the data that the Sweep was made for"
                )

    def _select_block_sites(self, shift: Callable[[Sites], Array] | None, trace: ModelTrace) -> list[str]:
        """Check the model, whose trace `Gibbs.init` passes, and return the names of the block's sites."""
        self._check_sites(trace)
        names = [name for name, site in trace.items() if is_sample(site)]
        values = {name: trace[name]["value"] for name in names}
        if later := names[names.index("signal") + 1 :]:
            raise ValueError(
                f"the sites {later} follow sweep.model, so they may read its sites, which Sweep.block would "
                "ignore; use sweep.build_kernel(model), or declare them before sweep.model"
            )
        is_concrete = not isinstance(values["level"], jax.core.Tracer)  # parallel chains trace `init`
        if is_concrete and (
            changed := find_changed_sites(trace, self.model, shift(values) if shift else 0.0)
        ):
            raise ValueError(
                f"the density of {sorted(changed)} in the model differs from the sweep's: the data, shift or "
                "priors are not the same; use sweep.build_kernel(model)"
            )
        return self._initialize_block(list(self.initial_values), trace)

    def _initialize_block(self, names: list[str], model_trace: ModelTrace) -> list[str]:
        """Write the main mode into `model_trace`, from which `Gibbs.init` starts, and return `names`."""
        for name, value in self.initial_values.items():
            model_trace[name]["value"] = value
        return names


def _compute_shift(model: Callable[[], Any], sites: Sites) -> Array:
    return get_shift(trace_sample_sites(model, sites))
