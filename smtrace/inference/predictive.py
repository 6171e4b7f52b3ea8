"""The density of each frame given those before it, at given values of a model's sites."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from smtrace.compilation import cache_compilation
from smtrace.inference.lanes import Lanes
from smtrace.inference.problem import Problem
from smtrace.inference.sweep import draw_path
from smtrace.models.context import build_structure
from smtrace.models.frames import Array
from smtrace.models.parameters import Context, Parameters, Structure
from smtrace.models.settings import Model
from smtrace.models.unmasked_data import UnmaskedData
from smtrace.runtime import QUICK_COMPILE, double_precision


@partial(cache_compilation, static_argnames="structure", compiler_options=QUICK_COMPILE)
def _filter_frames(parameters: Parameters, lanes: Lanes, context: Context, structure: Structure) -> Array:
    return draw_path(np.uint64(0), parameters, lanes, context, structure)[1]  # the path is not compiled


def compute_frame_log_densities(
    data: UnmaskedData, model: Model, samples: dict[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield (frame,) log densities in signal units, for each sample of the sites of a decided model."""
    problem = Problem(data, model)
    log_jacobian = problem.compute_log_jacobian()
    for index in range(len(samples["level"])):
        parameters = problem.convert_sites({name: values[index] for name, values in samples.items()}, model)
        with double_precision():
            in_lanes = _filter_frames(
                parameters, problem.lanes, problem.get_context(model), build_structure(model)
            )
        yield problem.order_frames(np.asarray(in_lanes)) + log_jacobian
