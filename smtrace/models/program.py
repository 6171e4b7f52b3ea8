"""The one NumPyro program behind all models: a loop over the sites, then the path and the signal."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from smtrace.io.traces import as_traces
from smtrace.models.context import build_context, build_hyper, build_structure, compute_sizes
from smtrace.models.distributions import MarkovPath
from smtrace.models.frames import Array, Timeline
from smtrace.models.kinetics import compute_kinetics, count_substeps
from smtrace.models.parameters import Parameters, Units, build_neutral_parameters
from smtrace.models.scales import Scales
from smtrace.models.settings import Model, check_count
from smtrace.models.signal import Emission
from smtrace.models.signal_distribution import Signal
from smtrace.models.sites import SITES, get_site_names
from smtrace.models.stated_priors import compute_rate_rows
from smtrace.models.unmasked_data import UnmaskedData, select_unmasked


def trace_model(
    model: Model,
    data: Any = None,
    *,
    frames: int | Sequence[int] | None = None,
    channels: int = 1,
    dt: float | None = None,
    observed: bool = True,
    shift: Array = 0.0,
) -> None:
    """Declare a model's sites, in signal units.

    Parameters
    ----------
    data
        Anything that `fit` takes. It sets the shapes and the default priors.
    frames, channels
        Without data: the length of each trace, and the number of channels.
    observed
        False leaves the site `signal` unobserved, for `Predictive` to draw.
    shift
        A (frame, channel) signal of your own, added to the model's. It may depend on your own sites.
    """
    if model.default_data is not None and frames is None and dt is None:
        data = _apply_default_data(model.default_data, data)
    if (data is None) == (frames is None):
        raise ValueError("give a model either data or frames=, the length of each trace")
    if data is not None:
        return declare_sites(model, select_unmasked(as_traces(data, dt=dt)), observed=observed, shift=shift)
    if model.varying_brightness:
        raise ValueError("varying_brightness=True takes each frame's total from data; give data, not frames=")
    lengths = np.ravel(np.array(frames))
    for length in lengths:
        check_count("frames", length, 1, 100_000_000)
    check_count("channels", channels, 1, 16)
    signal, is_kept = np.zeros((lengths.sum(), channels)), np.ones(lengths.sum(), bool)
    blank = UnmaskedData(signal, lengths, Scales.build_default(channels), dt or 1.0, is_kept, fret=False)
    return declare_sites(model, blank, observed=False, shift=shift)


def _apply_default_data(default: Any, data: Any) -> Any:
    """Return a model's default traces, with their mask, unless `data` has another signal or its own mask."""
    default = default() if callable(default) else default
    if data is None:
        return default
    traces = as_traces(data)
    is_same = all(np.array_equal(traces[name], default[name], equal_nan=True) for name in ("trace", "signal"))
    return default if is_same and "mask" not in traces else traces


def declare_sites(model: Model, data: UnmaskedData, *, observed: bool, shift: Array = 0.0) -> None:
    """Declare the sites of a model for unmasked data."""
    modelled, structure = data.prepare_for(model), build_structure(model)
    sizes = compute_sizes(model, modelled)
    signal_units = Units(np.zeros(sizes.channel), np.ones(sizes.channel))
    context = build_context(model, modelled, build_hyper(model, modelled.scales, signal_units), sizes)
    values = build_neutral_parameters(sizes, context.hyper)._asdict()
    for name in get_site_names(model):
        prior, shape = SITES[name].prior(dist, values, context), values[name].shape
        values[name] = numpyro.sample(name, prior.expand(shape[: len(shape) - prior.event_dim]).to_event())
    if model.priors.rates:
        substep_time = data.dt / count_substeps(structure)
        rows = compute_rate_rows(jnp.asarray(values["jump_rate"]), context.switches.allowed, substep_time)
        values["log_transition"] = numpyro.deterministic("log_transition", rows)
    parameters = Parameters(**{name: jnp.asarray(value) for name, value in values.items()})
    if structure.paper and structure.drift:
        # Equations 16-19: independent nodes are a zero-sum part plus their mean, which is observed as 0.
        sd = (parameters.drift_precision * (context.basis.intervals + 1)) ** -0.5
        numpyro.sample(
            "node_mean", dist.Normal(parameters.drift_mean, sd).to_event(), obs=context.basis.node_mean
        )

    timeline = Timeline(data.lengths, lead_in=not model.paper)
    kinetics = compute_kinetics(parameters.log_transition, structure)
    numpyro.deterministic("transition", kinetics.frame)
    path = jnp.asarray(numpyro.sample("path", MarkovPath(kinetics, timeline)))
    signal = jnp.asarray(modelled.signal)
    frames = timeline.build_frames(signal, np.isnan(modelled.signal), modelled.brightness)
    total = data.signal.sum(axis=1) if modelled.signal.shape != data.signal.shape else None
    emission = Emission(parameters, context, structure, signal.dtype)
    unshifted = Signal(emission, kinetics, path, timeline, frames, total)
    if structure.drift:
        numpyro.deterministic("drift", unshifted.drift.T[unshifted.shown])
    shifted = dist.TransformedDistribution(
        unshifted, dist.transforms.AffineTransform(shift, 1.0), validate_args=False
    )
    numpyro.sample("signal", shifted, obs=jnp.asarray(data.signal) if observed else None)
