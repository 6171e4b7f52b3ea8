"""The optional terms of the trace models. Each module of this package that defines a `Term` adds one."""

import pkgutil
from importlib import import_module

from smtrace.models.terms.term import STAGES, Term


def _collect_terms() -> tuple[Term, ...]:
    """Return the terms in the order of the frame equation's stages."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    terms = (value for module in modules for value in vars(module).values() if isinstance(value, Term))
    return tuple(sorted(terms, key=lambda term: STAGES.index(term.stage)))


TERMS = _collect_terms()
TERMS_BY_NAME = {term.name: term for term in TERMS}
OFFSETS = {term.name: term.offset for term in TERMS if term.offset}
