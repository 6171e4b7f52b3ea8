"""Everything that the front ends show of a trace result. Each part is computed once, when first used."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_draws, get_group, terms
from smtrace.analysis.densities import histogram, transition_density
from smtrace.analysis.diagnose import diagnose
from smtrace.analysis.dwells import dwells, survival
from smtrace.analysis.tables import counts, levels, rates, states
from smtrace.analysis.trace_table import trace_table
from smtrace.analysis.verdict import Finding, Verdict
from smtrace.experiments.tables import DESCRIPTIONS as EXPERIMENT_TABLES
from smtrace.experiments.tables import build_experiment_tables
from smtrace.io.results import InferenceData
from smtrace.masks import mask_table
from smtrace.report.controls import FrontEnd, name_controls
from smtrace.report.export import POSTERIOR
from smtrace.report.formatting import format_setting, format_table
from smtrace.report.provenance import describe_run
from smtrace.report.sections import Section

MAX_ROWS = 200  # of a table that is also exported
INTERVALS = "Posterior medians, with 95% intervals in brackets."


def _build_rounded_trace_table(idata: InferenceData) -> pd.DataFrame:
    """Return `trace_table`, without the digits that would only make the file large."""
    table, dt = trace_table(idata), get_group(idata, "posterior").attrs["dt"]
    signal_decimals = 4 - int(np.floor(np.log10(np.median(get_draws(idata, "noise"), axis=0).min() or 1)))
    decimals = {"probability": 3, "efficiency": 5, "time": 6 - int(np.log10(dt))}
    decimals |= dict.fromkeys(["level", "drift"], signal_decimals)
    return table.round(
        {name: decimals[kind] for name in table if (kind := name.partition("_")[0]) in decimals}
    )


# The tables that are exported, by file stem.
TABLES: dict[str, Callable[[InferenceData], pd.DataFrame]] = {
    "states": states,
    "levels": levels,
    "rates": rates,
    "level_rates": partial(rates, between="levels"),
    "dwells": partial(dwells, paths="idealized"),
    "idealized": _build_rounded_trace_table,
    "masks": mask_table,
    "counts": counts,
    "histogram": histogram,
    "survival": survival,
    "transition_density": transition_density,
}
DWT_FILE, SMD_FILE = "idealized.dwt", "idealized.smd.json.gz"
# Every file that a trace result may have.
REPORT_FILES = (
    *(f"{stem}.csv" for stem in (*TABLES, *EXPERIMENT_TABLES)),
    *(DWT_FILE, SMD_FILE, "summary.png", "summary.pdf", "report.html"),
)
TRACE_FILES = (POSTERIOR, *REPORT_FILES)


class Summary:
    """The verdict and tables of `idata`. Messages name the controls of `front_end`."""

    def __init__(
        self, idata: InferenceData, front_end: FrontEnd = "python", *, includes_smd: bool = False
    ) -> None:
        self.idata, self.front_end, self.includes_smd = idata, front_end, includes_smd
        self.notice = ""  # shown above the verdict
        self._tables: dict[str, pd.DataFrame] = {}

    def get_table(self, stem: str) -> pd.DataFrame:
        if stem not in self._tables:
            self._tables[stem] = TABLES[stem](self.idata)
        return self._tables[stem]

    def _name_controls(self, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        rewrite = partial(name_controls, front_end=self.front_end)
        return tuple(
            finding._replace(message=rewrite(finding.message), advice=rewrite(finding.advice))
            for finding in findings
        )

    @cached_property
    def verdict(self) -> Verdict:
        verdict = diagnose(self.idata)
        return replace(
            verdict, problems=self._name_controls(verdict.problems), notes=self._name_controls(verdict.notes)
        )

    @cached_property
    def description(self) -> dict[str, str]:
        return describe_run(self.idata)

    @cached_property
    def data_notes(self) -> list[str]:
        """What was assumed or left out when the traces were read and selected."""
        notes = get_group(self.idata, "posterior").attrs["notes"].splitlines()
        return [name_controls(note, self.front_end) for note in notes]

    def list_further_notes(self) -> list[str]:
        """Return the `data_notes` that the verdict does not repeat."""
        shown = " ".join(map(str, self.verdict.notes)).casefold()
        return [note for note in self.data_notes if note.casefold() not in shown]

    def _build_section(self, stem: str, title: str, caption: str, labels: str = "") -> Section:
        table = format_table(self.get_table(stem))
        return Section(title, f"{caption} {INTERVALS}", table, labels, ("source", "target", labels[:-1]))

    @cached_property
    def estimates(self) -> list[Section]:
        """States have their own tables only where they differ from the levels."""
        build = self._build_section
        sections = [build("levels", "Levels", "Occupancy is the fraction of the fitted frames.", "levels")]
        if len(self.get_table("states")) > len(self.get_table("levels")):
            sections += [
                build("states", "States", "States that share a level differ in their kinetics.", "states"),
                build(
                    "level_rates",
                    "Apparent rates between levels",
                    "Jumps per unit of time spent in the source level.",
                    "levels",
                ),
            ]
        has_rates = len(self.get_table("rates")) > 0
        rate_section = build("rates", "Rates between states", "“<” marks an upper bound.", "states")
        no_rates = rate_section._replace(caption="There is one state, so there are no rates.")
        return [*sections, rate_section if has_rates else no_rates]

    @cached_property
    def experiment_tables(self) -> dict[str, pd.DataFrame]:
        return build_experiment_tables(self.idata)

    @cached_property
    def experiments(self) -> list[Section]:
        """Whichever apply of the equilibrium, contrasts, rate laws, corrections and the like."""
        sections = []
        for stem, table in self.experiment_tables.items():
            caption = table.attrs["caption"] + f" {INTERVALS}" * any(name.endswith("lower") for name in table)
            if len(table) > MAX_ROWS:
                caption += f" These are the first {MAX_ROWS} rows of {stem}.csv."
            text = format_table(table.head(MAX_ROWS))
            sections.append(Section(table.attrs["title"], caption, text, "levels", ("level",)))
        return sections

    @cached_property
    def checks(self) -> list[Section]:
        outcomes = self.verdict.checks
        outcomes = outcomes[["check", "where", "size", "limit", "p_value"]].assign(
            outcome=np.where(outcomes["failed"], "failed", "passed")
        )
        term_table = terms(self.idata).rename(index=lambda name: name.replace("_", " "))
        sections = [
            Section(
                "Terms",
                "The optional parts of the model, and why each was or was not used.",
                format_table(term_table),
            ),
            Section(
                "Predictive checks",
                "A check compares the data with the model's predictions. It fails if the size of the misfit "
                "is above the limit, statistically significant, and could change the levels or the rates."
                if len(outcomes)
                else "The data are too few or too coarse to check.",
                format_table(outcomes),
            ),
            Section(
                "Convergence",
                "R-hat near 1 means that the chains agree. ESS is the effective number of draws.",
                format_table(self.verdict.convergence.rename_axis("quantity")),
            ),
        ]
        support = self.get_table("counts")[["levels", "states"]].query("levels + states > 0")
        if (support > 0).sum().max() > 1:
            caption = (
                "The fraction of the draws in which a test supported each number of levels and states. "
                "These are not posterior probabilities."
            )
            sections.append(Section("Support tests", caption, format_table(support)))
        return sections

    @cached_property
    def masks(self) -> list[Section]:
        table = self.get_table("masks").assign(frames=lambda rows: rows["stop"] - rows["start"])
        totals = table.groupby("reason").agg(traces=("trace", "nunique"), frames=("frames", "sum"))
        if table.empty:
            return [Section("Masks", "No frame was masked.", totals)]
        caption = "Frames count from the start of the fitted trace, and stop is exclusive. masks.csv has all."
        segments = table[["trace", "reason", "start", "stop"]].head(MAX_ROWS)
        return [
            Section("Masks", "Frames that were not fitted.", format_table(totals)),
            Section("Masked segments", caption, format_table(segments)),
        ]

    @cached_property
    def priors(self) -> Section:
        priors = json.loads(get_group(self.idata, "posterior").attrs["model"])["priors"]
        rows = [
            (name, format_setting(value)) for name, value in priors.items() if value not in (None, [], {})
        ]
        caption = "As sampled, in the units of the signal; defaults are scaled to the data."
        return Section("Priors", caption, pd.DataFrame(rows, columns=["setting", "value"]))
