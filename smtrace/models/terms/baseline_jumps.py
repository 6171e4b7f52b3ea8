"""Steps of the baseline, at frames that the search locates."""

import math

from smtrace.models.offset import build_weight_site
from smtrace.models.terms.term import Term

LOG_RARITY = 6.0  # of a baseline jump beside a new state, so that the steps of a staircase stay states


def compute_jump_cost(frame_count: int) -> float:
    """Return the log evidence that each jump must gain: for its position, and for being rare."""
    return math.log(frame_count) + LOG_RARITY


BASELINE_JUMPS = Term(
    "baseline_jumps",
    "The baseline moves suddenly, and all levels with it.",
    "sudden steps of the baseline",
    stage="offset",
    sites=(build_weight_site("baseline_jump", ("jump",), is_used=lambda model: bool(model.jump_frames)),),
    settings=("jump_frames",),
)
