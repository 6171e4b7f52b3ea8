"""What `diagnose` returns."""

from dataclasses import dataclass, field
from html import escape
from textwrap import fill
from typing import Any, Literal, NamedTuple


class Finding(NamedTuple):
    """Something that the user should know about a fit."""

    check: str  # a short, stable name, such as "r_hat"
    message: str  # what was seen, and its likely cause
    advice: str = ""  # what to do next
    affects: Literal["levels", "rates"] = "levels"  # a problem with the levels puts the rates in doubt too

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether a fit can be trusted. `problems` say why not; `notes` do not count against it."""

    summary: str
    problems: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    checks: Any = field(default=None, compare=False)  # of a trace fit: the table of `predictive_checks`
    convergence: Any = field(default=None, compare=False)  # and that of `convergence`

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def levels_ok(self) -> bool:
        """Whether the number of levels and their values can be trusted."""
        return all(problem.affects != "levels" for problem in self.problems)

    @property
    def rates_ok(self) -> bool:
        """Whether the rates between levels can be trusted, which requires the levels too."""
        return self.ok

    @property
    def headline(self) -> str:
        if self.levels_ok and not self.ok:
            return "The levels passed their checks. Do not trust the rates yet."
        return "The fit passed its checks." if self.ok else "Do not trust this fit yet."

    def __repr__(self) -> str:
        points = [f"Problem: {problem}" for problem in self.problems] + [
            f"Note: {note}" for note in self.notes
        ]
        lines = [fill(point, 100, initial_indent="- ", subsequent_indent="  ") for point in points]
        return "\n".join([fill(f"{self.headline} {self.summary}", 100), *lines])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


class UntrustedFitWarning(UserWarning):
    """`fit` returned a result that `diagnose` does not pass."""
