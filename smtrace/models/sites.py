"""Every site: those that all models have (equations 4-6), then those of the terms."""

from typing import Any

import numpy as np

from smtrace.models.settings import Model
from smtrace.models.site import Site, Sizes, has_normal_noise
from smtrace.models.terms import TERMS


def compute_count_prior(level_prior: Any) -> tuple[Any, Any]:
    """Return the Gamma shape and rate that have the level prior's mean and standard deviation."""
    mean, sd = level_prior
    return (mean / sd) ** 2, mean / sd**2


def _build_stick_prior(_: Any, values: dict[str, Any], __: Any) -> Any:
    from smtrace.models.distributions import LogDirichlet

    return LogDirichlet(np.array([1.0, 0.0]) + np.array([0.0, 1.0]) * values["gamma"])


def _build_row_prior(_: Any, values: dict[str, Any], context: Any) -> Any:
    from smtrace.models.distributions import LogDirichlet
    from smtrace.models.kinetics import compute_row_concentration, compute_stick_weights

    beta = compute_stick_weights(values["log_stick"], context.switches)
    return LogDirichlet(
        compute_row_concentration(values["alpha"], values["kappa"], beta, context.switches.allowed)
    )


def _build_level_prior(dist: Any, _: dict[str, Any], context: Any) -> Any:
    prior = context.hyper.level
    default = dist.Gamma(*compute_count_prior(prior)) if context.switches.poisson else dist.Normal(*prior)
    if not (context.stated and context.stated.levels):
        return default
    from smtrace.models.distributions import PartlyStated

    shape = len(context.switches.level_index), prior.shape[1]
    return PartlyStated(default.expand(shape), context.stated.levels)


def _build_rate_prior(_: Any, __: dict[str, Any], context: Any) -> Any:
    from smtrace.models.distributions import build_rate_prior

    return build_rate_prior(context.stated)


BASE_SITES = (
    Site(
        "gamma",
        (),
        lambda dist, _, context: dist.Gamma(*context.hyper.gamma),
        neutral_value=1.0,
        is_used=lambda model: model.infinite and model.priors.gamma is None,
    ),
    Site(
        "alpha",
        (),
        lambda dist, _, context: dist.Gamma(*context.hyper.alpha),
        neutral_value=2.0,
        is_used=lambda model: model.priors.alpha is None,
    ),
    Site(
        "kappa",
        (),
        lambda dist, _, context: dist.LogNormal(*context.hyper.kappa),
        neutral_value=1.0,
        is_used=lambda model: model.priors.kappa is None and not model.paper,
    ),
    Site(  # the logarithms of each stick's break and remainder
        "log_stick",
        ("stick", "part"),
        _build_stick_prior,
        np.log(0.5),
        is_used=lambda model: model.infinite,
        is_log_simplex=True,
    ),
    # Per substep; the last row starts a trace.
    Site("log_transition", ("row", "slot"), _build_row_prior, neutral_value=-70.0, is_log_simplex=True),
    # With stated rates: per unit of time, and the source of `log_transition`.
    Site("jump_rate", ("row", "slot"), _build_rate_prior, neutral_value=1.0),
    Site("level", ("slot", "channel"), _build_level_prior, unit_exponent=1),
    Site(  # of the part of the noise that is new in each frame
        "precision",
        ("slot", "channel"),
        lambda dist, _, context: dist.Gamma(*context.hyper.precision),
        neutral_value=1.0,
        unit_exponent=-2,
        is_used=has_normal_noise,
    ),
)
STICKY_ROW_SITES = ("gamma", "alpha", "kappa", "log_stick", "log_transition")  # which stated rates replace
SITES = {site.name: site for site in (*BASE_SITES, *(site for term in TERMS for site in term.sites))}


def get_site_names(model: Model) -> list[str]:
    """Return the names of a model's latent sites other than `path`, each after those that its prior reads."""
    sites = [*BASE_SITES, *(site for term in TERMS if model.has_term(term.name) for site in term.sites)]
    unused = STICKY_ROW_SITES if model.priors.rates else ("jump_rate",)
    return [site.name for site in sites if site.is_used(model) and site.name not in unused]


def build_neutral_values(sizes: Sizes) -> dict[str, np.ndarray]:
    """Return a value for every site, at which no term has any effect."""
    return {name: np.full(site.get_shape(sizes), site.neutral_value) for name, site in SITES.items()}
