"""What the rest of the package knows about a term."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from smtrace.models.offset import Offset
from smtrace.models.residuals import Residuals
from smtrace.models.site import Site, Sizes

# Per frame. A noise term that gains less changes error bars by under a tenth, and only slows the sweep.
NEGLIGIBLE_GAIN = 0.003
STAGES = ("offset", "levels", "filter", "noise")  # of the frame equation


class EffectEstimate(NamedTuple):
    """A term as the residuals of a model without it suggest."""

    gain: float  # in log-likelihood
    settings: dict[str, Any]  # fields of `Model`
    values: dict[str, Any]  # initial values of the term's sites


class Term(NamedTuple):
    """An optional part of the frame equation."""

    name: str  # the field of `Model`, the option, and the row of `terms`
    description: str  # one sentence of help
    methods_text: str  # completes "The model allowed for ..."
    stage: str  # one of `STAGES`
    sites: tuple[Site, ...] = ()
    offset: Offset | None = None  # which puts the term in the frame equation and the sweep
    settings: tuple[str, ...] = ()  # further fields of `Model`, each of which turns the term on
    allows_counts: bool = False  # whether it combines with `poisson`
    # The log evidence that it must gain, given the sizes and the frame count, beyond what sweeps charge.
    compute_cost: Callable[[Sizes, int], float] = lambda sizes, frame_count: 0.0
    estimate_effect: Callable[[Residuals], Iterable[EffectEstimate]] = lambda residuals: ()
    # For a term that spare states can imitate: its turn in the search, which tries larger effects first.
    search_rank: int | None = None
    is_applicable: Callable[[int, int], bool] = lambda trace_count, channel_count: True
