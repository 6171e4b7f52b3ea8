"""The background tasks of one page, and the message of the last failure."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any

from smtrace.report.controls import name_controls


def describe_error(error: BaseException) -> str:
    """Return the message for the page. Anything but bad input is also logged."""
    if isinstance(error, ValueError | OSError):
        return name_controls(str(error), "app")
    logging.getLogger("smtrace").error("unexpected error in the app", exc_info=error)
    return f"smtrace failed unexpectedly: {error!r}"


class Tasks:
    """`notify` is called whenever a task ends, and by tasks that have progress to show."""

    def __init__(self, notify: Callable[[], None] = lambda: None) -> None:
        self.notify, self.error = notify, ""
        self._running: set[asyncio.Task] = set()

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = describe_error(error)

    def start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T | None]:
        async def run_coroutine() -> T | None:
            with self.catch_errors():
                return await coroutine
            return None

        # The empty context keeps Panel from assuming that the task holds the document's lock.
        task = asyncio.create_task(run_coroutine(), context=Context())
        self._running.add(task)
        task.add_done_callback(self._finish_task)
        return task

    def _finish_task(self, task: asyncio.Task) -> None:
        self._running.discard(task)
        if not task.cancelled():
            self.notify()

    async def wait_with_progress[T](self, future: asyncio.Future[T], interval: float = 0.25) -> T:
        while not future.done():
            self.notify()
            await asyncio.wait([future], timeout=interval)
        return future.result()

    async def wait_until_idle(self) -> None:
        while self._running:
            await asyncio.wait(self._running)
