"""Levels, brightness and noise that differ from trace to trace."""

import math
from typing import Any

from smtrace.models.site import Site, has_normal_noise
from smtrace.models.terms.term import EffectEstimate, Term

FACTOR_SHAPE_PRIOR = (math.log(100.0), 1.5)  # log-normal: traces differ by about a tenth
COST = 8.0


def _build_brightness_prior(dist: Any, values: dict[str, Any], context: Any) -> Any:
    sd = values["brightness_precision"] ** -0.5
    return dist.LogNormal(0, sd) if context.switches.poisson else dist.Normal(1, sd)


def _build_offset_sites(name: str, dims: tuple[str, ...]) -> tuple[Site, Site]:
    """Return a per-trace offset, and the precision of its Normal prior."""
    precision, shape = f"{name}_precision", (-1, *[1] * (len(dims) - 2))
    return (
        Site(
            precision,
            ("channel",),
            lambda dist, _, context: dist.Gamma(*context.hyper.offset_precision),
            neutral_value=1.0,
            unit_exponent=-2,
            is_used=has_normal_noise,
        ),
        Site(
            name,
            dims,
            lambda dist, values, _: dist.Normal(0, values[precision].reshape(shape) ** -0.5),
            unit_exponent=1,
            is_used=has_normal_noise,
        ),
    )


OWN_LEVELS = Term(
    "own_levels",
    "Levels differ between traces.",
    "differences between traces in level, brightness and noise",
    stage="levels",
    sites=(
        Site("factor_shape", (), lambda dist, *_: dist.LogNormal(*FACTOR_SHAPE_PRIOR), neutral_value=100.0),
        Site(
            "factor",
            ("trace", "channel", "factor_slot"),
            lambda dist, values, _: dist.Gamma(values["factor_shape"], values["factor_shape"]),
            neutral_value=1.0,
        ),
        Site(
            "brightness_precision",
            (),
            lambda dist, _, context: dist.Gamma(*context.hyper.brightness_precision),
            neutral_value=100.0,
        ),
        Site("brightness", ("trace",), _build_brightness_prior, neutral_value=1.0),
        *_build_offset_sites("offset", ("trace", "channel", "slot")),
        *_build_offset_sites("baseline", ("trace", "channel")),
    ),
    allows_counts=True,
    compute_cost=lambda sizes, frame_count: COST,
    estimate_effect=lambda residuals: [EffectEstimate(2 * COST, {}, {})],  # cheap enough to always try
    is_applicable=lambda trace_count, channel_count: trace_count > 1,
)
