"""Priors that contradict the data are named."""

import numpyro.distributions as dist
import pytest

import smtrace as smt
from smtrace.analysis.access import get_traces
from tests.simulated.fits import fit_fret_traces, run_quick_fit
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path

pytestmark = pytest.mark.slow
STATED = {"levels": {0: dist.Normal(0.05, 0.1)}, "rates": {(0, 1): dist.LogNormal(0, 0.2)}}


def find_conflicts(traces, **priors):
    verdict = smt.diagnose(run_quick_fit(traces, model=smt.ICON(priors=smt.Priors(**priors))))
    return [problem.message for problem in verdict.problems if problem.check == "prior"]


@pytest.mark.parametrize(
    ("priors", "expected"),
    [
        ({"level_sd": 1}, "level_sd=1"),
        ({"noise": 150, "noise_shape": 5000}, "noise=150"),
        ({"kappa": 20_000}, "kappa=20000"),
    ],
)
def test_a_conflicting_prior_is_named(priors, expected):
    """The simulated FRET has levels from 200 to 800, noise of 60, and dwells of 20 frames."""
    (message,) = find_conflicts(get_traces(fit_fret_traces()), **priors)
    assert expected in message


def test_priors_that_agree_with_the_data_pass():
    priors = {"level_mean": 500, "level_sd": 200, "noise": 60, "noise_shape": 5000, "kappa": 20}
    assert not find_conflicts(get_traces(fit_fret_traces()), **priors)


def test_a_stated_level_or_rate_is_named_only_if_it_conflicts():
    traces = smt.as_traces(
        simulate_markov_path(build_transition(20, 20), 2000) + 0.2 * draw_white_noise(2000), dt=DT
    )
    assert not find_conflicts(traces, **STATED)
    (message,) = find_conflicts(traces, **STATED | {"levels": {0: dist.Normal(0.2, 0.01)}})
    assert "Normal(0.2, 0.01) in levels for state 0" in message
    (message,) = find_conflicts(traces, **STATED | {"rates": {(0, 1): dist.LogNormal(1.5, 0.1)}})
    assert "LogNormal(1.5, 0.1) in rates for (0, 1)" in message
