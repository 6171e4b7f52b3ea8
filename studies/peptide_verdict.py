"""For each fault of a control run: how often the intervals hold the truth, or the verdict names the cause."""

import warnings
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd

from smtrace import peptide
from smtrace.peptide.diagnosis import diagnose_peptide_result

DYE_SEQ = ".0..0"
RATES = {"p_edman_failure": 0.06, "p_detach": 0.05, "p_initial_block": 0.07, "p_cyclic_block": 0.02}
CHANNEL = {"p_bleach": 0.05, "p_dud": 0.07, "mu": 10_000.0, "sig": 1_600.0, "bg_sig": 66.7}


class Scenario(NamedTuple):
    """How the reads are simulated and fitted, and the text that names the cause."""

    cause: str = ""
    changes: dict[str, Any] = {}  # noqa: RUF012
    channel_changes: dict[str, Any] = {}  # noqa: RUF012
    start: dict[str, Any] | None = None
    true_seq: str = DYE_SEQ
    fitted_seq: str = DYE_SEQ
    second_run: dict[str, float] | None = None


SCENARIOS = {
    "clean": Scenario(),
    "clean-joint": Scenario(second_run={}),
    "clean-two-colours": Scenario(true_seq=".01.0.1", fitted_seq=".01.0.1"),
    "early-detachment": Scenario(
        "p_initial_detach", {"p_initial_detach": 0.05, "p_initial_detach_decay": 0.3}
    ),
    "zero-start": Scenario("p_cyclic_block was", start={"p_cyclic_block": 0}),
    "offset": Scenario("offset[0]", channel_changes={"offset": 500.0}),
    "quenching": Scenario(
        "effect[0,0]", channel_changes={"interactions": [{"other_channel": 0, "effect": 0.1}]}
    ),
    "unequal-runs": Scenario("differ in p_edman_failure", second_run={"p_edman_failure": 0.12}),
    "one-dye-peptide": Scenario("are ..0 ", {"contaminants": {"..0": 0.05}}),
    "inserted-residue": Scenario("are ..0..0 ", {"contaminants": {"..0..0": 0.1}}),
    "deleted-residue": Scenario("are .0.0 ", {"contaminants": {".0.0": 0.05}}),
    "missing-dye": Scenario("are ....0 ", {"contaminants": {"....0": 0.05}}),
    "fixed-spot": Scenario("are fixed:0 ", {"contaminants": {"fixed:0": 0.03}}),
    "only-contaminant": Scenario("are ..0 ", true_seq="..0"),
    "wrong-sequence": Scenario("dye sequence", true_seq="0.0...0"),
    "swapped-channels": Scenario("channels 0 and 1", true_seq=".10.1.0", fitted_seq=".01.0.1"),
}


def fit_scenario(scenario: Scenario, rng: np.random.Generator, molecules: int) -> dict[str, float]:
    """Return the outcome of one simulation. Coverage is over the chemistry rates of the first run."""
    channels = [CHANNEL | scenario.channel_changes] * (int(max(scenario.true_seq)) + 1)
    params = RATES | scenario.changes | {"channel_models": channels}
    documents = [params] if scenario.second_run is None else [params, params | scenario.second_run]
    runs = [
        peptide.simulate(
            scenario.true_seq, document, molecules=molecules, cycles=10, seed=rng.integers(2**63)
        )
        for document in documents
    ]
    idata = peptide.fit(runs, scenario.fitted_seq, scenario.start, seed=0)
    table = peptide.summary(idata).rename(lambda label: label.removesuffix("@0"))
    truth = pd.Series(RATES | {f"{key}[0]": CHANNEL[key] for key in ("p_bleach", "p_dud")})
    table = table.loc[truth.index]
    is_good = diagnose_peptide_result(idata).ok
    is_covered = truth.between(table["lower"], table["upper"])
    return {
        "good_verdict": is_good,
        "cause_named": scenario.cause in idata["posterior"].attrs["notes"] if scenario.cause else np.nan,
        "terms_added": idata["model_tests"].sizes["test"],
        "coverage": is_covered.mean() if is_good else np.nan,
        "worst_z": ((table["estimate"] - truth).abs() / table["sd"]).max() if is_good else np.nan,
    }


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--simulations", default=20, show_default=True)
@click.option("--molecules", default=5000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(names: tuple[str, ...], simulations: int, molecules: int, seed: int) -> None:
    warnings.simplefilter("ignore", RuntimeWarning)
    for name in names or SCENARIOS:
        rng = np.random.default_rng([seed, list(SCENARIOS).index(name)])
        outcomes = pd.DataFrame(
            [fit_scenario(SCENARIOS[name], rng, molecules) for _ in range(simulations)], dtype=float
        )
        statistics = outcomes.mean().to_dict() | {"worst_z": outcomes["worst_z"].max()}
        click.echo(
            f"{name}, {simulations} fits: "
            + ", ".join(f"{key} {value:.3f}" for key, value in statistics.items())
        )


if __name__ == "__main__":
    main()
