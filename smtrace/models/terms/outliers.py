"""Frames that have nothing to do with the state."""

from smtrace.models.site import Site
from smtrace.models.terms.term import EffectEstimate, Term

INITIAL_SHARE = 0.002
COST = 4.0

OUTLIERS = Term(
    "outliers",
    "Some frames are spikes, unrelated to the state.",
    "outlying frames",
    stage="noise",
    sites=(Site("outlier_share", (), lambda dist, _, context: dist.Beta(*context.hyper.outlier_share)),),
    allows_counts=True,
    compute_cost=lambda sizes, frame_count: COST,
    # States absorb spikes, so the residuals do not show them; the term is cheap enough to always try.
    estimate_effect=lambda residuals: [EffectEstimate(2 * COST, {}, {"outlier_share": INITIAL_SHARE})],
)
