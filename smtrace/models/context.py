"""From a model's settings and the data to the numbers that its densities need."""

from dataclasses import replace
from typing import Any

import numpy as np

from smtrace.models.drift import NO_JUMP, add_baseline_jumps, stack_bases
from smtrace.models.parameters import Context, DriftBasis, Hyper, Structure, Switches, Units
from smtrace.models.priors import Priors
from smtrace.models.scales import Scales
from smtrace.models.settings import HMM, MAX_NODES, UNDECIDED_NODES, Model
from smtrace.models.site import Sizes
from smtrace.models.sites import SITES
from smtrace.models.stated_priors import build_stated_priors
from smtrace.models.terms import OFFSETS
from smtrace.models.terms.hum import count_piece_frames
from smtrace.models.unmasked_data import UnmaskedData

OUTLIER_REACHES = 2.0  # outliers spread this much wider than levels


def _get_namespace(priors: Priors) -> Any:
    """Return NumPy or, for priors with sampled hyperparameters, JAX's version of it."""
    if not priors.is_traced:
        return np
    import jax.numpy as jnp

    return jnp


def fill_priors(model: Model, scales: Scales) -> Priors:
    """Return the priors with a value, per channel, for each one that scales with the data."""
    priors, poisson, xp = model.priors, model.poisson, _get_namespace(model.priors)
    defaults = {
        "level_mean": np.maximum(scales.centre, scales.reach / 2) if poisson else scales.centre,
        "level_sd": np.maximum(scales.centre, scales.reach / 2) if poisson else scales.reach,
        "noise": scales.noise / 3,
        "drift": scales.noise / 2,
        "drift_mean": np.zeros_like(scales.noise),
        "drift_mean_sd": scales.reach,
        "own_level": scales.noise / 10,
    }
    filled = {}
    for name, default in defaults.items():
        given = default if getattr(priors, name) is None else xp.asarray(getattr(priors, name))
        if model.varying_brightness and np.ndim(given):  # only the last channel may be modelled
            given = given[-len(default) :]
        if np.ndim(given) and len(given) != len(default):
            raise ValueError(
                f"prior {name} has {len(given)} values, but the data have {len(default)} channels"
            )
        filled[name] = xp.broadcast_to(given, default.shape)
    if poisson and not priors.is_traced and min(filled["level_mean"]) <= 0:
        raise ValueError("prior level_mean must be positive for photon counts")
    return replace(priors, **filled)  # type: ignore[arg-type]


def build_hyper(model: Model, scales: Scales, units: Units) -> Hyper:
    """Return the priors as numbers in the given units."""
    priors = fill_priors(model, scales)
    (origin, unit), xp = units, _get_namespace(priors)

    def build_precision_prior(shape: float, sd: object) -> np.ndarray:
        rate = shape * xp.square(sd)
        return xp.stack([xp.full_like(rate, shape), rate])

    def convert_to_rate(shape: float, scale: float) -> np.ndarray:
        return xp.array([shape, 1 / scale])

    kappa = 0.0 if model.paper else priors.kappa
    # Zero means darkness only for intensities: several channels whose levels come near it.
    intensities = len(unit) > 1 and (np.abs(scales.centre) < 3 * scales.reach).all()
    return Hyper(
        level=xp.stack([priors.level_mean - origin, xp.asarray(priors.level_sd)]) / unit,
        precision=build_precision_prior(priors.noise_shape, priors.noise / unit),
        drift_mean=xp.array([priors.drift_mean, priors.drift_mean_sd]) / unit,
        drift_precision=build_precision_prior(priors.drift_shape, priors.drift / unit),
        offset_precision=build_precision_prior(priors.own_shape, priors.own_level / unit),
        brightness_precision=build_precision_prior(priors.own_shape, priors.own_brightness),
        alpha=convert_to_rate(*priors.alpha_prior),
        gamma=convert_to_rate(*priors.gamma_prior),
        kappa=xp.array([xp.log(priors.kappa_prior[0]), priors.kappa_prior[1]]),
        fixed=np.array([priors.alpha, priors.gamma, kappa], float),
        outlier_share=xp.array(priors.outlier_prior),
        outlier=np.stack([scales.centre - origin, OUTLIER_REACHES * scales.reach]) / unit,
        dark=((0 if intensities else scales.centre) - origin) / unit,
        roundoff=(scales.quantum / unit) ** 2 / 12 * (not model.paper),
        noise_sd=scales.noise / unit,
        offset_sd=scales.reach / unit,
        units=units,
    )


def build_structure(model: Model) -> Structure:
    """Return just the abilities that a model needs, with undecided terms off."""
    return Structure(
        paper=model.paper,
        poisson=bool(model.poisson),
        scheme=isinstance(model, HMM) and bool(model.forbidden) and not model.paper,
        blur=bool(model.blur),
        drift=model.has_term("drift") or bool(model.jump_frames),
        outliers=bool(model.outliers),
        own_levels=bool(model.own_levels),
        order=(model.noise_order or 1) if model.correlated else 0,
        sharp_jumps=bool(model.correlated) and model.sharp_jumps is not False,
        offsets=tuple(
            name
            for name, offset in OFFSETS.items()
            if getattr(model, name) and SITES[offset.site_name].is_used(model)
        ),
        tails=bool(model.tails),
        shared_noise=bool(model.shared_noise),
        varying_brightness=bool(model.varying_brightness),
    )


def build_switches(model: Model, slot_count: int) -> Switches:
    """Return the switches of a model, with its states padded to `slot_count`."""
    allowed = np.tile(np.arange(slot_count) < model.slots, (slot_count + 1, 1))
    for pair in model.forbidden if isinstance(model, HMM) else ():
        allowed[pair] = False
    level_index = np.arange(slot_count, dtype=np.int32)
    level_index[: len(model.level_index or ())] = model.level_index or ()
    structure = build_structure(model)
    flags = map(np.bool_, (model.infinite, model.poisson, structure.drift, model.outliers, model.own_levels))
    return Switches(*flags, np.int32(structure.order), allowed, level_index)  # type: ignore[call-arg]


def count_nodes(model: Model, data: UnmaskedData) -> np.ndarray:
    """Return the nodes of each (trace, channel). A trace too short to drift has one."""
    lengths, channel_count = data.lengths, data.signal.shape[1]
    if not model.has_term("drift"):
        return np.zeros((len(lengths), channel_count), int)
    if model.timescale is not None:
        counts = np.ceil((lengths[:, None] - 1) * data.dt / model.timescale - 1e-9).astype(int) + 1
        if counts.max() > MAX_NODES:
            raise ValueError(
                f"timescale {model.timescale:g} needs {counts.max():,} nodes in the longest trace, and the "
                f"limit is {MAX_NODES}; raise it above {(lengths.max() - 1) * data.dt / (MAX_NODES - 1):.3g}"
            )
    else:
        counts = np.atleast_1d(model.nodes or UNDECIDED_NODES)
        if isinstance(model.nodes, tuple) and len(counts) != channel_count:
            raise ValueError(f"nodes has {len(counts)} counts, but the data have {channel_count} channels")
    return np.minimum(counts, lengths[:, None]) * np.ones(channel_count, int)


def compute_sizes(model: Model, data: UnmaskedData) -> Sizes:
    """Return the dimensions of a model's sites, with no padding."""
    return Sizes(
        slot=model.slots,
        channel=data.signal.shape[1],
        trace=len(data.lengths),
        weight=max(int(count_nodes(model, data).max()) - 1, 1),
        jump=int(np.bincount([trace for trace, _ in model.jump_frames or ()], minlength=1).max()),
        order=build_structure(model).order,
        tone=len(model.hum_frequencies or ()),
        piece=-(-int(data.lengths.max()) // count_piece_frames(model, data.dt)),
        factor_slot=model.slots if model.poisson else 1,
    )


def build_smooth_pieces(
    model: Model, nodes: np.ndarray, lengths: np.ndarray, weight_count: int
) -> np.ndarray:
    """Return the `pieces` of a `DriftBasis` without baseline jumps."""
    pieces = stack_bases(nodes, weight_count, model.basis, smooth=not model.paper)
    # A shorter trace has had less time to drift.
    return pieces if model.paper else pieces * (lengths / lengths.max())[:, None, None, None, None]


def build_basis(model: Model, data: UnmaskedData, sizes: Sizes) -> DriftBasis:
    """Return the basis of the drift and the baseline jumps, padded to `sizes`."""
    padding = (0, sizes.trace - len(data.lengths))
    nodes, lengths = np.pad(count_nodes(model, data), [padding, (0, 0)]), np.pad(data.lengths, padding)
    intervals = np.maximum(nodes - 1, 0).astype(np.int32)
    pieces = build_smooth_pieces(model, nodes, lengths, sizes.weight)
    jump_frames = np.full((sizes.jump, sizes.trace), NO_JUMP, np.int32)
    for trace, frame in sorted(model.jump_frames or ()):
        if trace >= len(data.lengths) or frame >= lengths[trace]:
            raise ValueError(f"jump_frames has frame {frame} of trace {trace}, which the data lack")
        jump_frames[jump_frames[:, trace].argmax(), trace] = frame
    pieces = add_baseline_jumps(pieces, intervals, jump_frames, lengths)
    return DriftBasis(pieces, intervals, jump_frames, np.zeros(nodes.shape))


def build_context(model: Model, data: UnmaskedData, hyper: Hyper, sizes: Sizes) -> Context:
    """Return the context of a model, padded to `sizes`."""
    switches = build_switches(model, sizes.slot)
    return Context(
        switches,
        hyper,
        build_basis(model, data, sizes),
        {name: OFFSETS[name].build_inputs(model, data.dt, sizes) for name in build_structure(model).offsets},
        np.arange(sizes.trace) < len(data.lengths),
        build_stated_priors(model, hyper, switches.level_index, data.dt),
    )
