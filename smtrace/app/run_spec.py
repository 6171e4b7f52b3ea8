"""Everything that determines a fit. Each part both performs its step and writes it as Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import xarray as xr

import smtrace as smt
from smtrace.app.code_generation import Code, format_call
from smtrace.app.data_set import DataSet
from smtrace.app.edits import MaskedTraces
from smtrace.app.forms import PRIOR_OPTIONS, PRIOR_PREFIX, Fields, parse_fields
from smtrace.experiments import combine_conditions
from smtrace.models.settings import Model
from smtrace.options import ALL_MODEL_OPTIONS, CORRECTION_OPTIONS, SAMPLING_OPTIONS, resolve_model_options

SETTING_OPTIONS = (*ALL_MODEL_OPTIONS, *PRIOR_OPTIONS, *SAMPLING_OPTIONS)


@dataclass(frozen=True)
class RunSpec:
    data_sets: tuple[DataSet, ...]
    fields: Fields  # of `SETTING_OPTIONS`

    def _parse_model(self) -> tuple[str, Mapping[str, Any], Mapping[str, Any]]:
        priors = parse_fields(self.fields, PRIOR_OPTIONS)
        return (
            *resolve_model_options(parse_fields(self.fields, ALL_MODEL_OPTIONS)),
            {name.removeprefix(PRIOR_PREFIX): value for name, value in priors.items()},
        )

    def parse_sampling(self) -> dict[str, Any]:
        return parse_fields(self.fields, SAMPLING_OPTIONS)

    def build_model(self) -> Model:
        constructor, settings, priors = self._parse_model()
        return attrgetter(constructor)(smt)(**settings, priors=smt.Priors(**priors))

    def list_conditions(self) -> list[str]:
        return [data_set.get_condition(index) for index, data_set in enumerate(self.data_sets)]

    def list_prefixes(self) -> list[str]:
        """Return what a message about each data set starts with."""
        return [f"{condition}: " * (len(self.data_sets) > 1) for condition in self.list_conditions()]

    def _parse_covariates(self) -> dict[str, list[float]]:
        """Return the values of each covariate, after checking that the data sets can be fitted together."""
        conditions, rows = (
            self.list_conditions(),
            [data_set.parse_covariates() for data_set in self.data_sets],
        )
        corrections = [
            parse_fields(data_set.source.fields, CORRECTION_OPTIONS) for data_set in self.data_sets
        ]
        for index, condition in enumerate(conditions):
            if condition in conditions[:index]:
                raise ValueError(
                    f"two conditions are named {condition!r}; rename one, or upload their files together"
                )
            if names := sorted(rows[index].keys() ^ rows[0].keys()):
                raise ValueError(
                    f"only one of {conditions[0]!r} and {condition!r} has the covariate {names[0]!r}"
                )
            if corrections[index] != corrections[0]:
                raise ValueError(f"{conditions[0]!r} and {condition!r} must have the same FRET corrections")
        return {name: [row[name] for row in rows] for name in rows[0]}

    def build_traces(self, readings: Sequence[MaskedTraces]) -> xr.Dataset:
        """`readings` are those of `data_sets`."""
        if len(readings) == 1:
            return readings[0].apply_edits(self.data_sets[0].edits)
        covariates, conditions = self._parse_covariates(), {}
        for condition, data_set, reading in zip(
            self.list_conditions(), self.data_sets, readings, strict=True
        ):
            try:
                conditions[condition] = reading.apply_edits(data_set.edits)
            except ValueError as error:
                raise ValueError(f"{condition}: {error}") from error
        return combine_conditions(conditions, **covariates)

    def _list_directories(self) -> list[str]:
        count = len(self.data_sets)
        return ["data"] if count == 1 else [f"data/{index + 1}" for index in range(count)]

    def write_uploads(self, parent: Path) -> None:
        for data_set, directory in zip(self.data_sets, self._list_directories(), strict=True):
            data_set.source.uploads.write_files(parent / directory)

    def format_script(self, readings: Sequence[MaskedTraces], seed: int) -> str:
        """Return a script that repeats the fit, beside the files of `write_uploads`."""
        constructor, settings, priors = self._parse_model()
        prior_setting = {"priors": format_call("smt.Priors", **priors)} if priors else {}
        sampling = self.parse_sampling() | {"seed": seed}
        paragraphs = [
            [*data_set.source.format_reading(directory), *reading.format_edits(data_set.edits)]
            for data_set, reading, directory in zip(
                self.data_sets, readings, self._list_directories(), strict=True
            )
        ]
        if len(paragraphs) > 1:
            for lines, condition in zip(paragraphs, self.list_conditions(), strict=True):
                lines.append(f"conditions[{condition!r}] = traces")
            combination = format_call(
                "traces = smt.combine_conditions", Code("conditions"), **self._parse_covariates()
            )
            paragraphs = [["conditions = {}"], *paragraphs, [combination]]
        paragraphs += [
            [
                format_call(f"model = smt.{constructor}", **settings, **prior_setting),
                format_call("idata = smt.fit", Code("traces"), Code("model"), **sampling),
            ],
            ["print(smt.diagnose(idata))", "print(smt.rates(idata))", "smt.export(idata, 'repeated')"],
        ]
        body = "\n\n".join(map("\n".join, paragraphs))
        return "import numpy as np\n" * ("np.isin" in body) + f"import smtrace as smt\n\n{body}\n"
