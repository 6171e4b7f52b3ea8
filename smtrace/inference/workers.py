"""Run tasks concurrently on any executor, with progress that can also stop them."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event
from typing import Any
from uuid import uuid4

import numpy as np
from jax._src.xla_bridge import backends_are_initialized
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from smtrace.runtime import count_cores

Progress = Callable[[str, int, int], None]  # the stage, its completed count and its total
Task = Callable[[], Any]
PROGRESS_INTERVAL = 0.25  # seconds between calls of the progress function


_forked_after_jax = Event()
if hasattr(os, "register_at_fork"):  # absent on Windows
    os.register_at_fork(
        after_in_child=lambda: _forked_after_jax.set() if backends_are_initialized() else None
    )


def _check_not_forked() -> None:
    if _forked_after_jax.is_set():
        raise ValueError(
            "this process was forked from one that had already run JAX, so a fit would deadlock; "
            'create the process pool with multiprocessing.get_context("spawn")'
        )


def _run_task(task: Task, unique_id: str) -> Any:
    """Run `task`. Without `unique_id`, Dask would run equal tasks once, even those that pick a seed."""
    _check_not_forked()
    return task()


def create_generator(seed: int, *spawn_key: int) -> np.random.Generator:
    """Return the generator for one step of a fit, independent of the worker and the order of execution."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


class Workers:
    """An executor together with a progress function."""

    def __init__(self, executor: Executor, progress: Progress) -> None:
        self.executor, self.progress = executor, progress

    def run_tasks(
        self,
        tasks: Sequence[Task],
        stage: str,
        completed_count: int,
        total: int,
        *,
        size: int = 0,
        count_parts: Callable[[], int] = int,
    ) -> list:
        """Return the tasks' results. `completed_count` rises by `size`, or by one for each task.

        `count_parts` returns how much of `size` running tasks have reported.
        """
        futures = self._submit_tasks(tasks)
        self._wait_for_tasks(futures, stage, completed_count, total, size or len(tasks), count_parts)
        return [future.result() for future in futures]

    def run_independent(self, tasks: Sequence[Task], stage: str) -> list:
        """Return each task's result or exception. An interrupt keeps those that have finished, if any."""
        futures = self._submit_tasks(tasks)
        try:
            self._wait_for_tasks(futures, stage, 0, len(tasks), len(tasks))
        except KeyboardInterrupt:
            if not any(map(_has_finished, futures)):
                raise
        return [
            (future.exception() or future.result())
            if _has_finished(future)
            else CancelledError("interrupted")
            for future in futures
        ]

    def _submit_tasks(self, tasks: Sequence[Task]) -> list[Future]:
        return [self.executor.submit(_run_task, task, uuid4().hex) for task in tasks]

    def _wait_for_tasks(
        self,
        futures: list[Future],
        stage: str,
        completed_count: int,
        total: int,
        size: int,
        count_parts: Callable[[], int] = int,
    ) -> None:
        try:
            pending = set(futures)
            while pending:
                pending = wait(pending, timeout=PROGRESS_INTERVAL).not_done
                finished_count = size * (len(futures) - len(pending)) // len(futures)
                self.progress(stage, completed_count + max(finished_count, count_parts()), total)
        finally:
            for future in futures:
                future.cancel()


def _has_finished(future: Future) -> bool:
    return future.done() and not future.cancelled()


def _is_interactive() -> bool:
    """Return whether stderr is a terminal or a notebook, where a bar is redrawn in place."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def _open_progress_bar(*, is_visible: bool) -> Iterator[Progress]:
    bar: Any = tqdm(
        disable=not is_visible,
        leave=False,
        bar_format="{desc} {bar} {n}/{total} [{elapsed}, {remaining} left]",
        total=1,
        smoothing=0,
    )

    def update_bar(stage: str, completed_count: int, total: int) -> None:
        if stage != bar.desc:  # each stage has its own rate
            bar.desc = stage
            bar.reset(total)
        bar.total = total
        bar.update(completed_count - bar.n)

    with bar:
        bar.miniters, bar.desc = 0, ""
        yield update_bar


@contextmanager
def open_workers(executor: Executor | None, progress: bool | Progress) -> Iterator[Workers]:
    """Yield workers on the given executor, or on a thread per core. Compiled code releases the GIL."""
    _check_not_forked()
    if hasattr(executor, "get_executor"):  # a Dask Client
        executor = executor.get_executor()  # type: ignore[union-attr]
    if not (executor is None or hasattr(executor, "submit")):
        raise ValueError(f"executor must be a concurrent.futures executor or a Dask Client, not {executor!r}")
    threads = ThreadPoolExecutor(count_cores())
    try:  # the matrices are small, so BLAS threads would only compete with the chains
        with (
            _open_progress_bar(is_visible=progress is True and _is_interactive()) as bar,
            threadpool_limits(1, "blas"),
        ):
            yield Workers(executor or threads, progress if callable(progress) else bar)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
