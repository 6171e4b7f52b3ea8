"""Figures of traces and fits. A panel draws on `ax`, or else on a new pyplot figure, and returns it."""

from smtrace.plot.distributions import counts, histogram, transitions
from smtrace.plot.experiments import contrasts, dwell_histogram, molecule_rates, rate_laws
from smtrace.plot.kinetics import dwells, rates
from smtrace.plot.overview import summary
from smtrace.plot.priors import prior_predictive
from smtrace.plot.style import state_colours
from smtrace.plot.traces import trace

__all__ = [
    "contrasts",
    "counts",
    "dwell_histogram",
    "dwells",
    "histogram",
    "molecule_rates",
    "prior_predictive",
    "rate_laws",
    "rates",
    "state_colours",
    "summary",
    "trace",
    "transitions",
]
