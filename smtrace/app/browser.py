"""The molecule browser, and the browser of fitted traces."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from smtrace.app.edits import Edits, MaskedTraces
from smtrace.app.session import Session
from smtrace.app.viewer import Cursor, Viewport, count_fitted_frames, draw_fitted_trace, draw_loaded_trace
from smtrace.app.views import Region, View, build_region, render_macro
from smtrace.io.mask_codes import MASK_REASONS
from smtrace.io.options import format_list
from smtrace.report.formatting import format_value

PAGE_SIZE = 10  # rows of the list of traces


class TraceBrowser(ABC):
    """Steps and zooms through traces. Its commands and element ids start with `prefix`."""

    prefix: str

    def __init__(self, session: Session) -> None:
        self.session, self.cursor = session, Cursor()
        self._subject: object = None

    @abstractmethod
    def get_subject(self) -> object:
        """Return what holds the traces, or None."""

    @abstractmethod
    def list_names(self) -> list[str]: ...

    @abstractmethod
    def count_frames(self) -> int: ...

    def refresh_cursor(self) -> bool:
        """Reset the zoom if the traces were replaced, and return whether there are any."""
        if (subject := self.get_subject()) is not self._subject:
            self._subject, self.cursor = subject, Cursor(self.cursor.name)
        return subject is not None

    @property
    def name(self) -> str:
        return self.cursor.resolve_name(self.list_names())

    @property
    def window(self) -> tuple[int, int]:
        return self.cursor.resolve_window(self.count_frames())

    def list_commands(self) -> dict[str, Callable[..., None]]:
        def zoom_frames(start: str, stop: str) -> None:
            window = int(float(start or 0)), int(float(stop or self.count_frames()))
            self.cursor = replace(self.cursor, window=window)

        def zoom_fractions(first: float, last: float) -> None:
            self.cursor = self.cursor.zoom_fractions(self.count_frames(), first, last)

        def step_trace(offset: str) -> None:
            self.cursor = self.cursor.step_trace(self.list_names(), int(offset))

        def select_trace(position: str) -> None:
            self.cursor = Cursor(self.list_names()[int(position)])

        def reset_zoom() -> None:
            self.cursor = Cursor(self.name)

        return {
            command.__name__: command
            for command in (zoom_frames, zoom_fractions, step_trace, select_trace, reset_zoom)
        }

    def _build_figure_view(self, key: object, draw: Callable[[], str], is_visible: bool) -> View:
        name, (start, stop) = self.name, self.window
        description = f"Trace {name}, frames {start} to {stop}"
        figure = Region(
            (self._subject, description, key),
            lambda: render_macro("image", draw(), description),
            is_figure=True,
        )
        values = {"trace": self.list_names().index(name), "start": start, "stop": stop}
        return View(
            {f"{self.prefix}-figure": figure} if is_visible else {},
            {f"{self.prefix}-{control}": value for control, value in values.items()},
        )


class FittedBrowser(TraceBrowser):
    prefix, is_corrected = "fitted", False

    def get_subject(self) -> object:
        return self.session.result

    def list_names(self) -> list[str]:
        assert self.session.result
        return self.session.result.trace_names

    def count_frames(self) -> int:
        assert self.session.result
        return count_fitted_frames(self.session.result.idata, self.name)

    def list_commands(self) -> dict[str, Callable[..., None]]:
        def toggle_drift() -> None:
            self.is_corrected = not self.is_corrected

        return super().list_commands() | {"toggle_drift": toggle_drift}

    def build_view(self, viewport: Viewport, is_visible: bool) -> View:
        if not (self.refresh_cursor() and is_visible and self.session.result):
            return View()
        idata, arguments = self.session.result.idata, (self.name, self.window, self.is_corrected, viewport)
        view = self._build_figure_view(arguments, lambda: draw_fitted_trace(idata, *arguments), is_visible)
        options = build_region("numbered_options", self.list_names())
        return view | View({"fitted-trace": options}, {"fitted-corrected": self.is_corrected})


class MoleculeBrowser(TraceBrowser):
    """Also sorts the loaded traces, and edits the one shown."""

    prefix = "loaded"
    sort_column, is_descending = "", False

    @property
    def masked(self) -> MaskedTraces:
        assert self.session.masked
        return self.session.masked

    @property
    def edits(self) -> Edits:
        return self.session.data_set.edits

    def get_subject(self) -> object:
        return self.session.masked

    def list_names(self) -> list[str]:
        names, statistics = self.masked.names, self.masked.statistics
        if self.sort_column not in statistics:
            return names
        values = statistics[self.sort_column].to_numpy(float)
        return [names[index] for index in np.argsort(-values if self.is_descending else values, stable=True)]

    def count_frames(self) -> int:
        return int(self.masked.lengths[self.masked.indices[self.name]])

    def list_commands(self) -> dict[str, Callable[..., None]]:
        set_edits = self.session.set_edits

        def sort_traces(column: str) -> None:
            self.is_descending = column == self.sort_column and not self.is_descending
            self.sort_column, self.cursor = column, Cursor()

        def turn_page(offset: str) -> None:
            names = self.list_names()
            page = names.index(self.name) // PAGE_SIZE + int(offset)
            self.cursor = Cursor(names[page % -(-len(names) // PAGE_SIZE) * PAGE_SIZE])

        return super().list_commands() | {
            "sort_traces": sort_traces,
            "turn_page": turn_page,
            "toggle_inclusion": lambda: set_edits(self.masked.toggle_inclusion(self.name, self.edits)),
            "toggle_masks": lambda: set_edits(self.edits.toggle_member("unmasked", self.name)),
            "toggle_reason": lambda code: set_edits(self.edits.toggle_member("disabled_codes", int(code))),
            "crop_trace": lambda: set_edits(self.edits.set_crop(self.name, self.window)),
            "undo_crop": lambda: set_edits(self.edits.set_crop(self.name, None)),
            "clear_edits": lambda: set_edits(Edits()),
        }

    def _build_list(self, names: list[str], position: int) -> Region:
        masked, first = self.masked, position - position % PAGE_SIZE
        columns = {column: values.to_numpy() for column, values in masked.statistics.items()}
        rows = [
            (
                index,
                name,
                masked.is_included(name, self.edits),
                masked.describe_trace(name, self.edits),
                [format_value(values[masked.indices[name]]) for values in columns.values()],
            )
            for index, name in enumerate(names[first : first + PAGE_SIZE], first)
        ]
        sorting = self.sort_column, self.is_descending
        return build_region("trace_list", list(columns), rows, position, len(names), *sorting)

    def build_view(self, viewport: Viewport, is_visible: bool) -> View:
        if not self.refresh_cursor():
            return View()
        masked, edits, names, name = self.masked, self.edits, self.list_names(), self.name
        arguments = (masked, edits, name, self.window, viewport)

        def render_options() -> str:
            marks = (masked.describe_trace(name, edits) for name in names)
            labels = [f"{name} ({mark})" if mark else name for name, mark in zip(names, marks, strict=True)]
            return render_macro("numbered_options", labels)

        description = {label: format_list(items) for label, items in masked.describe_edits(edits).items()}
        reasons = [(code, MASK_REASONS[code], count) for code, count in masked.frame_counts.items()]
        return self._build_figure_view(arguments, lambda: draw_loaded_trace(*arguments), is_visible) | View(
            {
                "loaded-trace": Region((masked, edits, names), render_options),
                "trace-list": self._build_list(names, names.index(name)),
                "edits": build_region("edit_list", description),
                "reasons": build_region("reason_checkboxes", reasons),
            },
            {
                "included": masked.is_included(name, edits),
                "masked": name not in edits.unmasked,
                **{f"reason-{code}": code not in edits.disabled_codes for code in masked.frame_counts},
            },
            {
                "cropped": name in edits.spans,
                "many-traces": len(names) > 1,
                "many-pages": len(names) > PAGE_SIZE,
            },
        )
