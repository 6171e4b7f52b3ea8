"""Many independent fits, one per molecule or condition, on any executor."""

import os
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from smtrace.fitting import fit
from smtrace.inference.workers import Progress, create_generator, open_workers
from smtrace.io.in_memory import extract_recordings
from smtrace.io.options import format_list
from smtrace.io.recording import Recording
from smtrace.io.results import InferenceData
from smtrace.io.traces import assemble_traces, deduplicate_names
from smtrace.masks import find_masks
from smtrace.models.settings import ICON, Model


def fit_each(
    data: Any,
    model: Model = ICON(),  # noqa: B008 (frozen)
    *,
    executor: Executor | None = None,
    seed: int | None = None,
    progress: bool | Progress = True,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, InferenceData | Exception]:
    """Fit each entry of a dict (a condition, with any number of traces), or else each trace, by itself.

    Returns each name's result, or the exception that its fit raised, after a warning that names it.
    Ctrl-C returns the fits that have finished, with a CancelledError for the others. With `checkpoint`,
    a directory that the workers can reach, the same call resumes them. Results depend on `seed`, but not on
    the executor. Other options go to `fit`.
    """
    if isinstance(data, Mapping) and not hasattr(data, "coords"):
        datasets = dict(data)
    else:
        datasets = _split_traces(
            data, options.get("dt"), masks=options.get("masks", True) and not model.paper
        )
    root_seed, stop_event = int(np.random.default_rng(seed).integers(2**62)), Event()
    is_local = executor is None or isinstance(executor, ThreadPoolExecutor)
    tasks = [
        partial(
            _fit_on_one_thread,
            dataset,
            model,
            seed=None if seed is None else int(create_generator(root_seed, index).integers(2**31)),
            progress=is_local and partial(_interrupt_if_set, stop_event),
            checkpoint=checkpoint and Path(checkpoint, str(index)),
            **options,
        )
        for index, dataset in enumerate(datasets.values())
    ]
    try:
        with open_workers(executor, progress) as workers:
            results = dict(zip(datasets, workers.run_independent(tasks, "fitting"), strict=True))
    finally:
        stop_event.set()
    if failures := [f"{name}: {result}" for name, result in results.items() if isinstance(result, Exception)]:
        warnings.warn(f"{len(failures)} of {len(results)} fits failed. {format_list(failures)}", stacklevel=2)
    return results


def _split_traces(data: Any, dt: float | None, *, masks: bool) -> dict[str, Recording]:
    """Return each trace by name. An invalid trace raises in its fit, not here."""
    recordings = extract_recordings(data, dt)
    if masks and all(recording.mask is None for recording in recordings):
        with suppress(ValueError):  # one trace alone shows neither leakage nor a camera's background
            all_traces = assemble_traces(recordings, dt=dt)
            recordings = extract_recordings(all_traces.assign(mask=find_masks(all_traces)))
    return dict(zip(deduplicate_names([recording.name for recording in recordings]), recordings, strict=True))


def _interrupt_if_set(stop_event: Event, *_: Any) -> None:
    if stop_event.is_set():
        raise KeyboardInterrupt


def _fit_on_one_thread(data: Any, model: Model, **options: Any) -> InferenceData:
    if isinstance(data, Recording):
        data = assemble_traces([data], dt=options.get("dt"))
    with ThreadPoolExecutor(1) as executor:
        return fit(data, model, executor=executor, **options)
