"""How a rate depends on the covariates of `combine_conditions`. Pass them as a model's `rate_laws`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

__all__ = ["Constant", "Exponential", "Proportional", "parse_rate_laws"]


@dataclass(frozen=True)
class Constant:
    """The same `rate` in every condition."""

    def __str__(self) -> str:
        return "constant"


@dataclass(frozen=True)
class _CovariateLaw:
    covariate: str

    def __post_init__(self) -> None:
        if not (isinstance(self.covariate, str) and self.covariate):
            raise ValueError(f"covariate must be a name given to combine_conditions, not {self.covariate!r}")

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}:{self.covariate}"


class Proportional(_CovariateLaw):
    """`rate` * x, as for the binding of a ligand at concentration x."""


class Exponential(_CovariateLaw):
    """`rate` * exp(`slope` * x), as for a force or a voltage x."""


type RateLaw = Constant | Proportional | Exponential
type Pair = tuple[int, int]


def parse_rate_laws(texts: Iterable[str]) -> dict[Pair, RateLaw]:
    """Return the laws of texts such as "1-0=proportional:concentration" and "0-1=constant"."""
    laws: dict[Pair, RateLaw] = {}
    for text in texts:
        pattern = r"(\d+)-(\d+)=(?:constant|(proportional|exponential):(.+))"
        if not (match := re.fullmatch(pattern, text.strip(), re.IGNORECASE)):
            raise ValueError(
                f"the rate law {text!r} must be SOURCE-TARGET=constant, SOURCE-TARGET=proportional:COVARIATE "
                "or SOURCE-TARGET=exponential:COVARIATE"
            )
        source, target, kind, covariate = match.groups()
        if (pair := (int(source), int(target))) in laws:
            raise ValueError(f"the pair {source}-{target} has two rate laws")
        law_type = Proportional if (kind or "").lower() == "proportional" else Exponential
        laws[pair] = law_type(covariate) if kind else Constant()
    return laws


def normalize_rate_laws(laws: Any) -> tuple[tuple[Pair, RateLaw], ...]:
    """Return a dict of laws, its items, or the texts of `format_rate_laws`, as sorted, hashable items."""
    if isinstance(laws, list | tuple) and all(isinstance(item, str) for item in laws):
        laws = parse_rate_laws(laws)
    elif isinstance(laws, tuple) and all(isinstance(item, tuple) and len(item) == 2 for item in laws):
        laws = dict(laws)
    if not isinstance(laws, Mapping):
        raise ValueError(f"rate_laws must be a dict from (source, target) to a law, not {laws!r}")
    for pair, law in laws.items():
        is_pair = isinstance(pair, tuple) and len(pair) == 2 and pair[0] != pair[1]
        if not (is_pair and all(isinstance(state, Integral) and int(state) >= 0 for state in pair)):
            raise ValueError(f"the keys of rate_laws must be pairs of two different states, not {pair!r}")
        if not isinstance(law, Constant | Proportional | Exponential):
            raise ValueError(
                f"rate_laws[{pair}] must be Constant(), Proportional(name) or Exponential(name), not {law!r}"
            )
    return tuple(((int(source), int(target)), laws[source, target]) for source, target in sorted(laws))


def format_rate_laws(laws: Iterable[tuple[Pair, RateLaw]]) -> list[str]:
    """Return the texts that `parse_rate_laws` reads."""
    return [f"{source}-{target}={law}" for (source, target), law in laws]
