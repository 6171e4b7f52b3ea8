"""What users wait for: default fits and what follows them, in Python and on the command line."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import smtrace as smt
from benchmarks.measure import measure_seconds, run_command
from studies.experiments import build_wave_drift, simulate_experiment

FRET = {"level": ((8, 2), (5, 5), (2, 8)), "noise": 0.7, "blur": True}
INPUTS = {
    "2,000 drifting frames": {"drift": build_wave_drift(4)},
    "100,000 drifting frames": {"drift": build_wave_drift(4), "lengths": [100_000]},
    "50 x 1,000 averaged FRET frames": FRET | {"lengths": [1000] * 50},
}


def _write_traces(traces: list[np.ndarray], directory: str) -> Path:
    (data := Path(directory, "data")).mkdir()
    for number, trace in enumerate(traces):
        header = "signal" if trace.shape[1] == 1 else "donor,acceptor"
        np.savetxt(data / f"{number}.csv", trace, "%.4f", ",", header=header, comments="")
    return data


def time_python(yardstick: float, seed: int) -> Iterator[str]:
    """Warm times: each input follows a short fit of other data of its kind."""
    for name, settings in INPUTS.items():
        smt.fit(simulate_experiment(seed + 1, **settings).traces, draws=10, seed=seed, progress=False)
        with tempfile.TemporaryDirectory() as directory:
            data, results = _write_traces(simulate_experiment(seed, **settings).traces, directory), []
            steps = {
                "read": lambda: results.append(smt.read(data, dt=0.1)),  # noqa: B023
                "fit": lambda: results.append(smt.fit(results[0], seed=seed, progress=False)),  # noqa: B023
            }
            times = {step: measure_seconds(work) for step, work in steps.items()}
            idata = results[1]
            for step in (smt.diagnose, smt.states, smt.rates, smt.idealize, smt.dwells, smt.plot.summary):
                times[step.__name__] = measure_seconds(partial(step, idata))
            times["save"] = measure_seconds(partial(smt.save, idata, Path(directory, "posterior.nc")))
            times["export"] = measure_seconds(partial(smt.export, idata, Path(directory, "out")))
        listed = ", ".join(f"{step} {elapsed:.2f}" for step, elapsed in times.items())
        yield (
            f"{name}: {listed} s; the fit is {times['fit'] / yardstick:.0f} "
            f"yardsticks, ok {smt.diagnose(idata).ok}"
        )


def time_command(yardstick: float, seed: int) -> Iterator[str]:
    for name, settings in INPUTS.items():
        with tempfile.TemporaryDirectory() as directory:
            _write_traces(simulate_experiment(seed, **settings).traces, directory)
            cold, cached = (
                run_command(f"fit data --dt 0.1 --seed {seed} -o out --overwrite", directory)
                for _ in range(2)
            )
            report = run_command("report out/posterior.nc --overwrite", directory)
        yield (
            f"{name}: no cache {cold}, {cold.wall / yardstick:.0f} "
            f"yardsticks; cached {cached}; report {report}"
        )
    with tempfile.TemporaryDirectory() as directory:
        yield f"--help: {run_command('--help', directory)}"


def time_workflow(yardstick: float, seed: int) -> Iterator[str]:
    """What takes several fits, or none. Each is timed at its first call, and again."""
    data = simulate_experiment(seed, drift=build_wave_drift(4)).traces
    molecules = simulate_experiment(seed, lengths=[1000] * 16).traces
    fret = smt.as_traces(simulate_experiment(seed, **FRET, lengths=[2000] * 1000).traces)
    idata, quiet = smt.fit(data, seed=seed, progress=False), {"seed": seed, "progress": False}
    steps = {
        "compare of IHMM and ICON": partial(smt.compare, data, {"a": smt.IHMM(), "b": smt.ICON()}, **quiet),
        "sensitivity": partial(smt.sensitivity, idata, **quiet),
        "fit_each of 16 x 1,000 frames": partial(smt.fit_each, molecules, **quiet),
        "find_masks of 1,000 x 2,000 frames": partial(
            smt.find_masks, fret.assign_coords(channel=["donor", "acceptor"])
        ),
        "simulate of 100,000 frames": partial(smt.simulate, smt.ICON(6), 100_000, seed=seed),
        "replicate": partial(smt.replicate, idata, seed=seed),
    }
    for name, work in steps.items():
        yield f"{name}: {measure_seconds(work):.1f} s, then {measure_seconds(work):.1f} s"


def measure_memory(yardstick: float, seed: int) -> Iterator[str]:
    """A default fit of 10,000,000 samples."""
    traces = simulate_experiment(seed, drift=build_wave_drift(2), lengths=[10_000_000]).traces
    elapsed = measure_seconds(lambda: print(smt.diagnose(smt.fit(traces, seed=seed, progress=False))))
    yield f"10,000,000 drifting frames: {elapsed:.0f} s"
