"""The sampler's view of a finished fit, rebuilt from its result."""

from dataclasses import replace

import xarray as xr

from smtrace.analysis.access import get_requested_model, get_traces, model_of
from smtrace.inference.problem import Problem
from smtrace.io.results import InferenceData
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model
from smtrace.models.unmasked_data import select_unmasked


def restore_problem(idata: InferenceData) -> Problem:
    """Return the problem on which the chains of `idata` ran."""
    model = model_of(idata)
    requested = replace(
        get_requested_model(idata),
        priors=model.priors.drop_stated_priors(),
        poisson=bool(model.poisson),
        varying_brightness=bool(model.varying_brightness),
    )
    return Problem(select_unmasked(get_traces(idata)), requested)


def convert_samples(problem: Problem, model: Model, sites: xr.Dataset) -> list[Parameters]:
    """Return the working parameters of each entry along the first dimension of `sites`."""
    arrays = {str(name): values.to_numpy().astype(float) for name, values in sites.items() if name != "path"}
    return [
        problem.convert_sites({name: values[index] for name, values in arrays.items()}, model)
        for index in range(len(arrays["level"]))
    ]
