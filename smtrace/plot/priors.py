"""A prior against the data."""

import numpy as np
from matplotlib.figure import Figure

from smtrace.analysis.views import get_frame_slice, get_view
from smtrace.io.results import InferenceData
from smtrace.plot.style import LABEL_SIZE, add_legend_above, format_time_unit, prepare_axes

REPLICATE_COUNT = 5
MAX_FRAMES = 500


def prior_predictive(prior: InferenceData, trace: int | str = 0, channel: int | str = 0) -> Figure:
    """Plot the start of one trace beside traces drawn from the prior, and the priors of levels and rates.

    `prior` is a result of `sample_prior` or `add_predictive_groups`.
    """
    from matplotlib import pyplot

    if "prior_predictive" not in prior:
        raise ValueError(
            "this result has no prior_predictive group; use sample_prior or add_predictive_groups"
        )
    observed, draws, replicates = (
        prior[name].to_dataset() for name in ("observed_data", "prior", "prior_predictive")
    )
    view, frames = get_view(observed, channel), get_frame_slice(observed, trace)
    frames = slice(frames.start, min(frames.stop, frames.start + MAX_FRAMES))
    signal, unit = view.project_values(observed["signal"].to_numpy()), format_time_unit(observed.attrs)
    signals = view.project_values(replicates["signal"].to_numpy()[0, :REPLICATE_COUNT, frames])

    figure = pyplot.figure(figsize=(9, 6.5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(3, 2), squeeze=False)[:, 0]
    axes = top.subplots(2, 3, sharex=True, sharey=True).ravel()
    for index, (ax, values) in enumerate(zip(axes, [signal[frames], *signals], strict=False)):
        prepare_axes(ax, f"Time ({unit})", view.label).label_outer()
        ax.plot(observed["time"][frames], values, lw=0.5, color="C0" if index else "k")
        ax.set_title(f"Prior draw {index}" if index else "Data", fontsize=LABEL_SIZE, loc="left")

    level_axes, rate_axes = bottom.subplots(1, 2)
    level = view.project_values(draws["level"].to_numpy()[0])
    ends = np.nanquantile(level, [0.01, 0.99]), np.nanquantile(signal, [0.001, 0.999])
    edges = np.linspace(np.min(ends), np.max(ends), 80)
    prepare_axes(level_axes, view.label, "Density").hist(
        signal[np.isfinite(signal)], edges, density=True, color="0.8", label="data"
    )
    for state, values in enumerate(level.T[:4]):
        level_axes.hist(values, edges, density=True, histtype="step", label=f"level {state}")
    rate, state_count = draws["rate"].to_numpy()[0], draws.sizes["state"]
    prepare_axes(rate_axes, f"Exit rate (per {observed.attrs['time_unit']})", "Draws").set_xscale("log")
    for state in range(min(state_count, 4) if state_count > 1 else 0):
        exits = np.maximum(-rate[:, state, state], 1e-6 / observed.attrs["dt"])
        rate_axes.hist(
            exits, np.geomspace(exits.min(), exits.max() * 1.01, 40), histtype="step", label=f"state {state}"
        )
    for ax in (level_axes, rate_axes):
        add_legend_above(ax)
    return figure
