"""The text of the app's fields, and its conversion to keyword arguments."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from smtrace.models.priors import Priors
from smtrace.options import Option, parse_numbers
from smtrace.report.formatting import format_setting

type Fields = tuple[tuple[str, str], ...]  # the keyword and text of each field that is filled in

PRIOR_PREFIX = "prior_"
PRIOR_OPTIONS = tuple(
    Option(
        PRIOR_PREFIX + field.name,
        field.name,
        "",
        parse_numbers,
        placeholder=" ".join(map(format_setting, np.atleast_1d(field.default).tolist())),
    )
    for field in dataclasses.fields(Priors)
    if field.name not in ("levels", "rates")  # these take NumPyro distributions
)


def select_fields(texts: Mapping[str, str], options: Iterable[Option]) -> Fields:
    return tuple(
        (option.keyword, text) for option in options if (text := texts.get(option.keyword, "").strip())
    )


def parse_fields(fields: Fields, options: Iterable[Option]) -> dict[str, Any]:
    """Return the value of each of `options` that is filled in."""
    texts, values = dict(fields), {}
    for option in options:
        if (text := texts.get(option.keyword)) is None:
            continue
        try:
            values[option.keyword] = (
                tuple(map(option.parse_text, text.split(";")))
                if option.is_repeatable
                else option.parse_text(text)
            )
        except ValueError as error:
            raise ValueError(f"“{option.label}”: {error}") from None
    return values
