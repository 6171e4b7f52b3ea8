"""Work that runs off the event loop: a fit that can be stopped, and anything that uses Matplotlib."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

from smtrace import fitting
from smtrace.io.results import InferenceData

_DRAWING_THREAD = ThreadPoolExecutor(1, "smtrace-drawing")  # Matplotlib is not thread-safe


async def run_drawing[T](function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_DRAWING_THREAD, function, *arguments)


class FitRunner:
    """The progress of one fit, and the request to stop it."""

    def __init__(self) -> None:
        self.stop_requested, self._start_time = Event(), time.monotonic()
        self.progress: tuple[str, int, int] = ("starting", 0, 0)

    @property
    def fraction(self) -> float:
        return min(self.progress[1] / max(self.progress[2], 1), 1)

    def describe_progress(self) -> str:
        stage, completed_count, total = self.progress
        activity = stage.capitalize() + f": {completed_count} of {total}" * bool(total)
        hint = " A first fit of this size also compiles." * (stage == "searching" and not completed_count)
        elapsed = time.monotonic() - self._start_time
        return f"{'Stopping' if self.stop_requested.is_set() else activity} ({elapsed:.0f} s){hint}"

    def _record_progress(self, stage: str, completed_count: int, total: int) -> None:
        self.progress = stage, completed_count, total
        if self.stop_requested.is_set():
            raise KeyboardInterrupt

    def run_fit(self, *arguments: Any, **options: Any) -> InferenceData | None:
        """Return the result of `smtrace.fit`, or None if it was stopped before its first draw."""
        try:
            self._record_progress(*self.progress)
            return fitting.fit_unwarned(*arguments, progress=self._record_progress, **options)
        except KeyboardInterrupt:  # it would end the event loop
            return None
