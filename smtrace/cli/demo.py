"""`smtrace demo`: fit a simulated drifting trace, and compare the estimates with the truth."""

from pathlib import Path
from typing import Any

import click

from smtrace.cli.fit import preload_report, print_outcome
from smtrace.cli.parameters import DIRECTORY

TRACE_FILE = "simulated-trace.csv"
FRAMES, DT, NOISE = 2500, 0.02, 0.22
LEVELS = (0.0, 1.0, 2.2)
RATES = ((0, 1.6, 0.6), (1.2, 0, 1.0), (0.8, 1.4, 0))  # per second, from row to column


@click.command()
@click.option(
    "-o", "--output", type=DIRECTORY, default="smtrace-demo", show_default=True, help="Directory for results."
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the trace and the draws."
)
@click.option("--overwrite", is_flag=True, help="Replace results that are not an earlier demo's.")
def demo(output: Path, seed: int, overwrite: bool) -> None:
    """Fit a simulated trace that drifts by more than its levels span, with default settings."""
    import numpy as np
    import pandas as pd

    from smtrace.fitting import fit_unwarned
    from smtrace.models.settings import HMM
    from smtrace.report.export import claim_directory, export_summary
    from smtrace.report.files import write_table
    from smtrace.report.summary import TRACE_FILES, Summary
    from smtrace.simulation import simulate

    with claim_directory(output, TRACE_FILES, overwrite=overwrite or (output / TRACE_FILE).exists()):
        phase = np.linspace(0, 1, FRAMES)
        drift = np.sin(7 * phase) + 3 * phase
        truth = simulate(
            HMM(len(LEVELS)),
            FRAMES,
            dt=DT,
            seed=seed,
            level=LEVELS,
            noise=NOISE,
            rate=RATES,
            drift=drift - drift.mean(),
        )
        table = pd.DataFrame({"time (s)": truth["time"].round(6), "signal": truth["signal"][:, 0]})
        write_table(table, output / TRACE_FILE)
        click.echo(
            f"Fitting a simulated trace of {FRAMES:,} frames. The first run also compiles the sampler."
        )
        preload_report()
        idata = fit_unwarned(truth["signal"].to_numpy(), dt=DT, seed=seed)
        export_summary(summary := Summary(idata, "cli"), output)
    print_outcome(summary, output, _compare_with_truth(idata, truth))


def _compare_with_truth(idata: Any, truth: Any) -> str:
    import numpy as np
    import pandas as pd

    from smtrace.analysis.idealize import idealize
    from smtrace.analysis.tables import levels, rates
    from smtrace.report.formatting import format_interval, format_table

    level_table, ideal = levels(idata), idealize(idata)
    if len(level_table) != len(LEVELS):
        text = format_table(level_table).to_string(index=False)
        return f"The true levels are {LEVELS}, but the fit has\n{text}"
    rows: dict[str, tuple] = {"number of states": (len(LEVELS), level_table["n_states"].sum())}
    for index, row in enumerate(level_table[["level", "level_lower", "level_upper"]].to_numpy()):
        rows[f"level {index}"] = LEVELS[index], format_interval(*row)
    for source, target, *row in rates(idata, "levels").itertuples(index=False):
        rows[f"rate {source} to {target} (per s)"] = RATES[source][target], format_interval(*row)
    table = pd.DataFrame(rows.values(), list(rows), ["true", "found (95% interval)"], dtype=object)
    accuracy = np.mean(ideal["level_index"].to_numpy() == truth["true_state"].to_numpy())
    error = np.std(ideal["drift"].to_numpy() - truth["true_drift"].to_numpy())
    return (
        f"{table.to_string()}\n\n{accuracy:.1%} of the frames are on the right level. The drift spans "
        f"{np.ptp(truth['true_drift'].to_numpy()):.1f}, and is found to within {error:.3f} (rms)."
    )
