"""What the search hands to the sampler."""

from typing import NamedTuple

from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model


class SamplingPlan(NamedTuple):
    """A decided model, where its chains begin, and how the search came to it."""

    model: Model
    parameters: list[Parameters]  # one per chain, in working units
    state_count: int  # that the data support; they come first, and any further slots are spare
    level_count: int
    search_count: int = 2
    agreeing_count: int = 2  # searches that reached the best mode independently
    reasons: dict[str, str] = {}  # noqa: RUF012 (why each term is on or off)
    doubts: dict[str, str] = {}  # noqa: RUF012 (by term: how its other setting would change the answer)
    min_level_gain: float = 1e30  # the log density that the weakest level adds, given the path
