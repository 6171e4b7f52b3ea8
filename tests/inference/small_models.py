"""Experiments small enough to enumerate, or to simulate thousands of times."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.stats import norm

import smtrace as smt
from smtrace.inference.lanes import BLOCK_ROWS, to_lanes
from smtrace.inference.messages import Path
from smtrace.inference.packing import pack_parameters, unpack_parameters
from smtrace.inference.problem import Problem
from smtrace.models.context import build_structure
from smtrace.models.program import declare_sites
from smtrace.models.scales import Scales
from smtrace.models.sites import get_site_names
from smtrace.models.unmasked_data import UnmaskedData
from smtrace.runtime import QUICK_COMPILE

# Proper, light-tailed priors, under which a few frames say something about every parameter.
PRIORS = {
    "level_mean": 3.0,
    "level_sd": 1.2,
    "noise": 0.6,
    "noise_shape": 3,
    "drift": 0.5,
    "drift_shape": 3,
    "drift_mean": 0.3,
    "own_level": 0.4,
    "own_brightness": 0.3,
    "own_shape": 3,
    "outlier_prior": (2, 12),
    "kappa_prior": (1, 0.7),
    "gamma_prior": (3, 0.5),
}
LANES = 16
PLAIN = {"priors": smt.Priors(**PRIORS)}
NOISE_TERMS = dict(outliers=True, tails=True, shared_noise=True, **PLAIN)


def compile_quickly(function):
    return jax.jit(function, compiler_options=QUICK_COMPILE)


def compute_z_limit(comparisons):
    """The z-score that correct code exceeds, in any of so many comparisons, once in a thousand runs."""
    return norm.isf(0.001 / 2 / comparisons)


class FixedScaleData(UnmaskedData):
    """Data whose scales, and so priors and working units, do not depend on the signal."""

    def prepare_for(self, model):
        prepared = super().prepare_for(model)
        sizes = (np.full(prepared.signal.shape[1], size) for size in (0.0, 1.0, 1.0, 0.0))
        return prepared._replace(scales=Scales(*sizes))


class SmallModel:
    """A model on short traces with one missing value, which fill two lanes.

    With `is_padded`, sweeps get the padded shapes and spare terms that `fit` would compile.
    """

    def __init__(self, model, lengths=(7, 4), channels=1, *, is_padded=False):
        signal = np.random.default_rng(0).uniform(1, 5, (sum(lengths), channels))
        signal[2, 0] = np.nan
        self.settings, self.names = model, get_site_names(model)
        self.data = FixedScaleData(signal, np.array(lengths), None, 1.0, None, False)
        self.problem = problem = Problem(self.data, model)
        self.timeline, self.neutral = problem.timeline, problem.build_neutral_parameters(model)
        self.structure, self.context, self.padding = build_structure(model), problem.get_context(model), None
        if is_padded:
            self.structure, self.padded_sizes, self.context, self.padding = problem.get_program(model)

    def declare_model(self):
        declare_sites(self.settings, self.data, observed=False)

    def simulate_sites(self, key, given=None):
        """Draw every site that is not given."""
        model = handlers.substitute(handlers.uncondition(self.declare_model), given or {})
        trace = handlers.trace(handlers.seed(model, key)).get_trace()
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}

    def trace_model(self, sites):
        return handlers.trace(handlers.substitute(self.declare_model, sites)).get_trace()

    def compute_log_density(self, sites):
        return log_density(self.declare_model, (), {}, sites)[0]

    def build_inputs(self, sites):
        """Return the sweep's parameters, lanes and context. The observed node mean is data like
        the signal."""
        parameters = jax.tree.map(jnp.asarray, self.neutral._replace(**{n: sites[n] for n in self.names}))
        parameters = self.problem.derive_rows(parameters, self.settings)
        if self.padding:
            packed = jnp.asarray(self.padding.neutral).at[self.padding.index].set(pack_parameters(parameters))
            parameters = unpack_parameters(packed, self.padded_sizes)
        signal, brightness = jnp.asarray(sites["signal"]), self.problem.data.brightness
        if signal.shape != self.problem.signal.shape:
            signal = signal[:, 1:] / brightness[:, None]
        frames = self.timeline.build_frames(signal, np.isnan(self.problem.signal), brightness)
        basis = self.context.basis
        context = self.context._replace(
            basis=basis._replace(node_mean=sites.get("node_mean", basis.node_mean))
        )
        return jax.tree.map(jnp.asarray, (parameters, to_lanes(frames, shape=(1, LANES)), context))

    def get_sites(self, parameters):
        """Return the sites among the parameters that a sweep drew."""
        exact = self.padding.crop_parameters(pack_parameters(parameters)) if self.padding else parameters
        return {name: getattr(exact, name) for name in self.names}

    def get_path_site(self, in_lanes):
        return self.problem.order_steps(in_lanes).astype(jnp.int32)

    def arrange_path(self, path):
        after = jnp.zeros(BLOCK_ROWS * LANES, path.dtype).at[np.flatnonzero(self.problem.is_step)].set(path)
        steps = jnp.stack([jnp.roll(after, 1), after, after]).astype(jnp.int8)
        return Path(*steps.reshape(3, LANES, BLOCK_ROWS).mT.reshape(3, 1, -1))
