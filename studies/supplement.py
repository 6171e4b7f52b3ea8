"""Figures S1 and S2 of the ICON supplement on a simulated trace, and the iHMM on the same trace.

python -m studies.supplement [--figure docs/supplement.png] [--seed 0] [--cycles 0.6]
"""

import argparse
import warnings

import numpy as np
from matplotlib.figure import Figure

import smtrace as smt
from studies.experiments import build_wave_drift, simulate_experiment

MODELS = {
    "cubic, M = 10": smt.ICON.published(nodes=10),
    "linear, M = 10": smt.ICON.published(nodes=10, basis="linear"),
    "cubic, M = 5": smt.ICON.published(nodes=5),
    "cubic, M = 20": smt.ICON.published(nodes=20),
    "iHMM": smt.IHMM.published(),
}
ROWS = {"Basis (S1)": [0, 1], "Nodes (S2)": [2, 0, 3], "Without drift": [4]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", help="where to save the figure, if anywhere")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cycles", type=float, default=0.6, help="of the fastest sine in the drift")
    options = parser.parse_args()
    warnings.simplefilter("ignore", smt.UntrustedFitWarning)
    data, fits = (
        simulate_experiment(options.seed, drift=build_wave_drift(3, options.cycles), lengths=(1500,)),
        [],
    )
    for name, model in MODELS.items():
        idata = smt.fit(data.traces, model, seed=options.seed, draws=300, progress=False)
        fits.append(ideal := smt.idealize(idata))
        error = float(np.std(ideal["drift"] - data.drift))
        agreement = float((ideal["state"] == fits[0]["state"]).mean())
        print(
            f"{name:15} {len(smt.states(idata))} states, drift error {error:.3f}, "
            f"same state as the first in {agreement:.3f} of frames"
        )

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for (title, numbers), (left, right) in zip(ROWS.items(), figure.subplots(3, 2, sharex=True), strict=True):
        right.plot(data.drift, "k--", linewidth=1, label="simulated")
        for number in numbers:
            left.plot(fits[number]["level"], linewidth=0.9, color=f"C{number}")
            right.plot(fits[number]["drift"], color=f"C{number}", label=list(MODELS)[number])
        left.set(title=title, ylabel="level")
        right.set(ylabel="drift")
        right.legend(frameon=False, fontsize="small")
    figure.supxlabel("frame")
    if options.figure:
        figure.savefig(options.figure, dpi=90)


if __name__ == "__main__":
    main()
