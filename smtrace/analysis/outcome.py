"""The outcome of one predictive check."""

from typing import NamedTuple

MAX_P_VALUE = 1e-5  # a fit has tens of checks, and must almost never fail one by chance


class Outcome(NamedTuple):
    """A misfit is reported only if it is both beyond doubt and larger than its limit."""

    check: str
    where: str
    size: float
    limit: float
    p_value: float
    message: str  # what was seen and its likely cause, should the misfit be reported
    advice: str
    # For a misfit of the noise, the log-likelihood that modelling it would add. None if it bears
    # on rates directly.
    gain: float | None = None

    @property
    def is_misfit(self) -> bool:
        return bool(self.size > self.limit and self.p_value < MAX_P_VALUE)
