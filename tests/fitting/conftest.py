import pytest

import smtrace as smt
from smtrace.fitting import fit_unwarned
from studies.experiments import build_wave_drift, simulate_experiment


@pytest.fixture(scope="session")
def quick_fit():
    """A short fit that leaves the verdict to the test."""

    def run_fit(data, model=smt.ICON(), **options):  # noqa: B008
        return fit_unwarned(
            data, model, **{"chains": 2, "draws": 200, "seed": 0, "progress": False} | options
        )

    return run_fit


@pytest.fixture(scope="session")
def drifting():
    return simulate_experiment(11, drift=build_wave_drift(5))


@pytest.fixture(scope="session")
def fitted(quick_fit, drifting):
    return quick_fit(drifting.traces, dt=0.1)
