"""The model that the options of `smtrace fit` describe."""

import json
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import smtrace as smt
from smtrace.cli.parameters import pop_values
from smtrace.options import ALL_MODEL_OPTIONS, resolve_model_options

if TYPE_CHECKING:
    from smtrace.models.priors import Priors
    from smtrace.models.settings import Model


def pop_model(keywords: dict[str, Any]) -> Model:
    """Remove the model's options and `priors` from a command's `keywords`, and return the model."""
    constructor, settings = resolve_model_options(pop_values(keywords, ALL_MODEL_OPTIONS))
    if path := keywords.pop("priors"):
        settings["priors"] = _read_priors(path)
    return attrgetter(constructor)(smt)(**settings)


def _read_priors(path: Path) -> Priors:
    known = [field.name for field in fields(smt.Priors)]
    try:
        settings = json.loads(path.read_bytes())
        if not isinstance(settings, dict):
            raise ValueError('priors must be a JSON object, such as {"noise": 0.1}')
        if unknown := [name for name in settings if name not in known]:
            raise ValueError(f"there is no prior {unknown[0]!r}; choose from {', '.join(known)}")
        return smt.Priors(**settings)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
