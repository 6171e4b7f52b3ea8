"""Time smtrace on simulated data: `python -m benchmarks [PART ...]`. By default, every part but `memory`."""

from concurrent.futures import ProcessPoolExecutor

import click

from benchmarks.measure import measure_yardstick
from benchmarks.parts import PARTS, run_part


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--yardstick", type=float, help="Seconds; measured with hmmlearn if not given.")
@click.option("--seed", default=100)
def main(parts: tuple[str, ...], yardstick: float | None, seed: int) -> None:
    yardstick = yardstick or measure_yardstick()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process:
        for part in parts or [part for part in PARTS if part != "memory"]:
            fresh_process.submit(run_part, part, yardstick, seed).result()


main()
