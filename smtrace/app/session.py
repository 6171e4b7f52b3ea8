"""The state of the trace page. It holds immutable values only, and every view derives from them."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from smtrace.app.data_set import CONDITION_OPTIONS, SOURCE_OPTIONS, DataSet, Source
from smtrace.app.edits import Edits, MaskedTraces
from smtrace.app.forms import Fields, select_fields
from smtrace.app.results import Download, Result, build_fit_result
from smtrace.app.run_spec import SETTING_OPTIONS, RunSpec
from smtrace.app.runner import FitRunner, run_drawing
from smtrace.app.sources import Uploads
from smtrace.app.tasks import Tasks, describe_error
from smtrace.options import CORRECTION_OPTIONS

DATA_SET_KEY = "data_set_key"  # the hidden field that says whose reading options a form holds

type Reading = MaskedTraces | str  # the traces, or why they cannot be read


async def _read_source(source: Source) -> Reading:
    try:
        return await asyncio.to_thread(source.read_traces)
    except Exception as error:
        return describe_error(error)


class Session:
    def __init__(self, tasks: Tasks) -> None:
        self.tasks = tasks
        self.data_sets: tuple[DataSet, ...] = (DataSet(),)
        self.data_set_index = 0
        self.fields: Fields = ()
        self.result: Result | None = None
        self.runner: FitRunner | None = None  # set while a fit runs
        self.outcome = ""  # of the last fit
        self._superseded: Result | None = None  # the result that was shown when the last fit started
        self._fit_task: asyncio.Task | None = None
        self._readings: dict[Source, asyncio.Task] = {}

    @property
    def data_set(self) -> DataSet:
        return self.data_sets[self.data_set_index]

    @property
    def spec(self) -> RunSpec:
        return RunSpec(self.data_sets, self.fields)

    def get_reading(self, data_set: DataSet) -> Reading | None:
        """Return None if `data_set` has no files, or is being read."""
        task = self._readings.get(data_set.source)
        return task.result() if task and task.done() else None

    @property
    def masked(self) -> MaskedTraces | None:
        """The traces of the selected data set, if they have been read."""
        reading = self.get_reading(self.data_set)
        return reading if isinstance(reading, MaskedTraces) else None

    @property
    def outdated_reason(self) -> str:
        """Why `result` does not describe the page's data and settings; empty if it does."""
        if self.result is None:
            return ""
        if spec := self.result.spec:
            changes = {
                "files": [data.source.uploads for data in spec.data_sets]
                != [data.source.uploads for data in self.data_sets],
                "reading options, conditions or edits": spec.data_sets != self.data_sets,
                "model, priors or sampling settings": spec.fields != self.fields,
            }
            for subject in (subject for subject, is_changed in changes.items() if is_changed):
                return f"Outdated: the {subject} have changed since this fit."
        return "Outdated: a later fit was started, and has given no result." * (
            self.result is self._superseded
        )

    def _set_data_sets(self, data_sets: tuple[DataSet, ...], index: int) -> None:
        """Start reading new sources, and release the traces of those that are gone."""
        self.data_sets, self.data_set_index = data_sets, index
        self._readings = {
            source: self._readings.get(source) or self.tasks.start_task(_read_source(source))
            for source in {data_set.source for data_set in data_sets}
            if source.uploads
        }

    def _replace_data_set(self, data_set: DataSet) -> None:
        index = self.data_set_index
        self._set_data_sets((*self.data_sets[:index], data_set, *self.data_sets[index + 1 :]), index)

    def apply_fields(self, texts: Mapping[str, str]) -> None:
        """Take the text of every field of the page. Each command starts with this."""
        self.fields = select_fields(texts, SETTING_OPTIONS)
        if texts.get(DATA_SET_KEY) == str(self.data_set.key):
            source = replace(self.data_set.source, fields=select_fields(texts, SOURCE_OPTIONS))
            condition_fields = select_fields(texts, CONDITION_OPTIONS)
            self._replace_data_set(replace(self.data_set, source=source, condition_fields=condition_fields))

    def load_files(self, uploads: Uploads) -> None:
        """Replace the selected data set. Its options carry over only if it had no files yet."""
        previous = self.data_set
        source = Source(uploads, () if previous.source.uploads else previous.source.fields)
        self._replace_data_set(DataSet(source, condition_fields=previous.condition_fields))
        self.outcome = ""

    def add_data_set(self) -> None:
        """Add an empty data set, with the FRET corrections that a joint fit must share."""
        corrections = select_fields(dict(self.data_set.source.fields), CORRECTION_OPTIONS)
        self._set_data_sets((*self.data_sets, DataSet(Source(fields=corrections))), len(self.data_sets))

    def select_data_set(self, index: str) -> None:
        self.data_set_index = min(int(index), len(self.data_sets) - 1)

    def remove_data_set(self) -> None:
        remaining = tuple(data_set for data_set in self.data_sets if data_set is not self.data_set)
        self._set_data_sets(remaining or (DataSet(),), max(self.data_set_index - 1, 0))

    def set_edits(self, edits: Edits) -> None:
        self._replace_data_set(replace(self.data_set, edits=edits))

    def show_saved_result(self, result: Result) -> None:
        self.result, self.outcome = result, ""

    def start_fit(self) -> None:
        """Fit the present data sets and settings, once they are read. Later changes do not reach the fit."""
        if self.runner:
            return
        self.outcome = "Not fitted."
        spec = self.spec
        for prefix, data_set in zip(spec.list_prefixes(), spec.data_sets, strict=True):
            if not data_set.source.uploads:
                raise ValueError(
                    f"{prefix}there are no traces yet; upload files, or pick a simulated example"
                )
        self.runner = FitRunner()
        readings = [self._readings[data_set.source] for data_set in spec.data_sets]
        self._fit_task = self.tasks.start_task(self._run_fit(spec, readings, self.runner))

    def stop_fit(self) -> None:
        if self.runner:
            self.runner.stop_requested.set()

    async def _run_fit(self, spec: RunSpec, reading_tasks: list[asyncio.Task], runner: FitRunner) -> None:
        try:
            model, sampling = spec.build_model(), spec.parse_sampling()
            readings = await asyncio.gather(*reading_tasks)
            for prefix, reading in zip(spec.list_prefixes(), readings, strict=True):
                if isinstance(reading, str):
                    raise ValueError(prefix + reading)
            traces = await asyncio.to_thread(spec.build_traces, readings)
            self._superseded = self.result
            fit = asyncio.create_task(asyncio.to_thread(runner.run_fit, traces, model, **sampling))
            if (idata := await self.tasks.wait_with_progress(fit)) is None:
                self.outcome = "Stopped before the first draw."
                return
            runner.progress = ("checking and drawing", 0, 0)
            drawing = asyncio.create_task(run_drawing(build_fit_result, idata, spec, readings))
            self.result, self._superseded = await self.tasks.wait_with_progress(drawing), None
            is_complete = idata["posterior"].attrs["complete"]
            self.outcome = "Finished." if is_complete else "Stopped. The draws so far are shown."
        finally:
            self.runner = None

    async def build_download(self, includes_smd: bool) -> Download:
        """Return the archive of the result, after any fit that is running has ended."""
        if self._fit_task:
            await self._fit_task
        if self.result is None:
            raise ValueError("there is no result to download yet")
        return await run_drawing(self.result.build_download, self.outdated_reason, includes_smd)
