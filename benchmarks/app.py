"""Time the molecule browser on 1,000 simulated FRET traces: `python -m benchmarks.app`."""

import asyncio
import statistics
import time

import numpy as np

from benchmarks.measure import measure_yardstick
from smtrace.app.component import App
from smtrace.app.sources import Uploads
from tests.app.driver import simulate_fret_csv

TRACE_COUNT, FRAME_COUNT, STEP_COUNT = 1000, 1000, 15


async def measure_steps() -> list[float]:
    """Return the CPU seconds from each Next command until its figure is ready to send."""
    app, messages = App(), []
    app._send_msg = messages.append
    names = tuple(f"molecule{index}.csv" for index in range(TRACE_COUNT))
    contents = tuple(simulate_fret_csv(FRAME_COUNT, seed) for seed in range(TRACE_COUNT))
    app.page.run_command("load_files", Uploads(names, contents))
    await app.page.tasks.wait_until_idle()
    command = {"id": "", "name": "loaded.step_trace", "arguments": ["1"], "fields": {}}
    durations = []
    for index in range(1, STEP_COUNT + 1):
        messages.clear()
        start_time = time.process_time()
        await app._handle_msg(command | {"width": 930, "pixelRatio": 1})
        await app.page.tasks.wait_until_idle()
        durations.append(time.process_time() - start_time)
        assert any(f"Trace molecule{index}," in part["regions"].get("loaded-figure", "") for part in messages)
    return durations


if __name__ == "__main__":
    durations, yardstick = asyncio.run(measure_steps()), measure_yardstick()
    median = statistics.median(durations)
    print(
        f"next trace: {median:.3f} s (at most {np.max(durations):.3f}), {median / yardstick:.2f} yardsticks"
    )
