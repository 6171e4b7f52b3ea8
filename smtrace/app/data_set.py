"""Files, reading options and edits as one immutable value."""

import os
import tempfile
from dataclasses import dataclass, field
from itertools import count
from keyword import iskeyword
from pathlib import Path

import smtrace as smt
from smtrace.app.code_generation import Code, format_call
from smtrace.app.edits import Edits, MaskedTraces
from smtrace.app.forms import Fields, parse_fields
from smtrace.app.sources import Uploads
from smtrace.experiments import set_corrections
from smtrace.options import CORRECTION_OPTIONS, MASK_OPTIONS, READING_OPTIONS, Option, parse_number


def _parse_covariates(text: str) -> dict[str, float]:
    covariates = {}
    for item in filter(str.strip, text.split(";")):
        name, separator, value = map(str.strip, item.partition("="))
        if not (separator and name.isidentifier()) or iskeyword(name) or name in covariates:
            raise ValueError(f"{item.strip()!r} must be a new one-word name and a number, as in force = 12.5")
        covariates[name] = parse_number(value)
    return covariates


CONDITION_OPTIONS = (
    Option("condition", "Condition", "The name of this data set's condition.", placeholder="such as 5 nM"),
    Option(
        "covariates",
        "Covariates",
        "Its values, as in concentration = 5; force = 12.5. Every condition needs the same names.",
        _parse_covariates,
        placeholder="force = 12.5",
    ),
)
SOURCE_OPTIONS = (*READING_OPTIONS, *CORRECTION_OPTIONS, *MASK_OPTIONS)


@dataclass(frozen=True)
class Source:
    """Everything that determines the traces as read."""

    uploads: Uploads = field(default_factory=Uploads)
    fields: Fields = ()  # of `SOURCE_OPTIONS`

    def read_traces(self) -> MaskedTraces:
        options, corrections, mask_options = (
            parse_fields(self.fields, group) for group in (READING_OPTIONS, CORRECTION_OPTIONS, MASK_OPTIONS)
        )
        with tempfile.TemporaryDirectory() as temporary:
            self.uploads.write_files(directory := Path(temporary, "data"))
            try:
                traces = smt.read(directory, **options)
            except ValueError as error:
                raise ValueError(str(error).replace(f"{directory}{os.sep}", "")) from error
        return MaskedTraces(set_corrections(traces, **corrections) if corrections else traces, **mask_options)

    def format_reading(self, directory: str) -> list[str]:
        """Return Python lines that read `traces` from the uploaded files in `directory`."""
        lines: list[str] = [
            format_call("traces = smt.read", directory, **parse_fields(self.fields, READING_OPTIONS))
        ]
        if corrections := parse_fields(self.fields, CORRECTION_OPTIONS):
            lines.append(format_call("traces = smt.set_corrections", Code("traces"), **corrections))
        return lines


@dataclass(frozen=True)
class DataSet:
    """`key` tells the page's form of one data set from that of the next; changes made in place keep it."""

    source: Source = field(default_factory=Source)
    edits: Edits = field(default_factory=Edits)
    condition_fields: Fields = ()
    key: int = field(default_factory=count().__next__, compare=False)

    def get_condition(self, index: int) -> str:
        """Return the name of the condition of the data set at `index`."""
        return dict(self.condition_fields).get("condition", f"condition {index + 1}")

    def parse_covariates(self) -> dict[str, float]:
        return parse_fields(self.condition_fields, CONDITION_OPTIONS).get("covariates", {})
