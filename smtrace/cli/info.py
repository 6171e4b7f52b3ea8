"""`smtrace info`: how some files are read."""

from typing import Any

import click

from smtrace.cli.reading import add_reading_options, read_traces

MAX_LISTED = 10


@click.command()
@add_reading_options
@click.option("--all", "show_all", is_flag=True, help=f"List every trace, not only the first {MAX_LISTED}.")
def info(show_all: bool, **reading: Any) -> None:
    """Show the traces, channels and frame time of FILES.

    FILES are files, directories or quoted patterns, read together just as `smtrace fit` reads them.
    """
    import numpy as np
    import pandas as pd

    from smtrace.io.traces import get_frame_times, split_traces

    traces = read_traces(**reading)
    signals, dt = split_traces(traces), traces.attrs["dt"]
    lengths = np.array([len(signal) for signal in signals])
    missing = np.array([np.isnan(signal).any(axis=1).sum() for signal in signals])
    frame_times = get_frame_times(traces)
    is_in_seconds = traces.attrs["time_unit"] == "s"

    click.echo(f"traces      {len(signals):,}")
    click.echo(f"frames      {lengths.sum():,} ({missing.sum():,} with missing values)")
    if np.ptp(frame_times):
        click.echo(f"frame time  {frame_times.min():.6g} to {frame_times.max():.6g} s")
    elif is_in_seconds:
        click.echo(f"frame time  {dt:.6g} s ({lengths.sum() * dt:,.6g} s in all)")
    else:
        click.echo("frame time  unknown, so time is in frames; give --dt SECONDS")
    click.echo(f"signal unit {traces.attrs['signal_unit'] or 'unknown'}")
    if "direct_excitation" in traces:
        click.echo("direct excitation of the acceptor is stored beside the signal")

    channels = pd.DataFrame(traces["signal"].to_numpy(), columns=traces["channel"].to_numpy(), copy=False)
    summary = channels.agg(["min", "mean", "max"]).T.rename_axis("channel").reset_index()
    per_trace = pd.DataFrame(
        {
            "trace": traces["trace_name"].to_numpy(),
            **({"condition": traces["condition"].to_numpy()} if "condition" in traces.coords else {}),
            "frames": lengths,
            "missing": missing,
            "start (s)" if is_in_seconds else "start": traces["time"].to_numpy()[lengths.cumsum() - lengths],
        }
    )
    listed = per_trace if show_all else per_trace.head(MAX_LISTED)
    for table in (summary, listed):
        click.echo("\n" + table.to_string(index=False, float_format="{:.6g}".format))
    if len(listed) < len(per_trace):
        click.echo(f"and {len(per_trace) - len(listed):,} more; --all lists them")
