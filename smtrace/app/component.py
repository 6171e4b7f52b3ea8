"""The Panel component that carries commands from app.js to a `Page`, and its view back."""

from base64 import b64encode
from importlib.resources import files
from itertools import count
from typing import Any

import panel as pn

from smtrace.app.page import Page
from smtrace.app.results import Download
from smtrace.app.runner import run_drawing
from smtrace.app.sources import Uploads
from smtrace.app.tasks import describe_error
from smtrace.app.transfer import UploadBuffer
from smtrace.app.viewer import Viewport
from smtrace.app.views import Region, build_region
from smtrace.io.results import InferenceData

MIN_FIGURE_WIDTH, MAX_FIGURE_WIDTH, MAX_PIXEL_RATIO = 280, 1600, 2


class App(pn.custom.JSComponent):
    """One user's files, settings and latest result."""

    _esm = files("smtrace.app").joinpath("templates/app.js").read_text(encoding="utf-8")

    def __init__(self) -> None:
        super().__init__(sizing_mode="stretch_width", margin=0)
        self.page = Page(self._publish_view, self._send_download)
        self._buffer, self._serials = UploadBuffer(), count()
        self._request_id = ""  # of the last command
        self._sent_keys: dict[str, Any] = {}  # of the regions that the browser has
        self._is_drawing = False

    @property
    def idata(self) -> InferenceData | None:
        """The latest result."""
        result = self.page.session.result
        return result.idata if result else None

    def close(self) -> None:
        """Stop any work that is still running."""
        self.page.session.stop_fit()
        self.page.peptides.stop_run()

    async def _handle_msg(self, data: dict[str, Any]) -> None:  # type: ignore[override]
        """Run a command. As a coroutine it runs on the event loop, the only thread that changes the page."""
        self._request_id = data["id"]
        try:
            self._run_request(data)
        except Exception as error:  # the browser sends nothing more until it has a reply
            alert = build_region("message", describe_error(error), "verdict")
            self._send_regions({"alert": (alert, alert.render())}, request=self._request_id)

    def _run_request(self, data: dict[str, Any]) -> None:
        page, name, arguments = self.page, data["name"], data["arguments"]
        if name == "connect":
            self._sent_keys.clear()
            self._send_msg({"layout": page.render_layout(), "request": self._request_id})
            return
        if name == "append_chunk":
            self._buffer.append_chunk(*arguments)
            self._send_msg({"request": self._request_id})
            return
        width = min(max(int(data["width"]) or page.viewport.width, MIN_FIGURE_WIDTH), MAX_FIGURE_WIDTH)
        page.viewport = Viewport(width, min(max(data["pixelRatio"], 1), MAX_PIXEL_RATIO))
        page.apply_fields(data["fields"])
        if name == "finish_upload":
            self._finish_upload(*arguments)
        elif name != "refresh":
            page.run_command(name, *arguments)
        self._publish_view()

    def _finish_upload(self, command: str, names: list[str], sizes: list[int]) -> None:
        try:
            self.page.run_command(command, self._buffer.pop_uploads(names, sizes))
        except ValueError as error:  # the earlier files must not pass for these
            self.page.run_command(command, Uploads())
            self.page.tasks.error = str(error)

    def _publish_view(self) -> None:
        """Send the regions that changed. Figures follow one at a time, and superseded ones are skipped."""
        view = self.page.build_view()
        changed = {
            element: region
            for element, region in view.regions.items()
            if element not in self._sent_keys or self._sent_keys[element] != region.key
        }
        figures = {element: region for element, region in changed.items() if region.is_figure}
        self._send_regions(
            {
                element: (region, region.render())
                for element, region in changed.items()
                if element not in figures
            },
            request=self._request_id,
            values=view.values,
            flags=[flag for flag, value in (view.flags | {"drawing": figures}).items() if value],
        )
        if figures and not self._is_drawing:
            self._is_drawing = True
            self.page.tasks.start_task(self._draw_figure(*figures.popitem()))

    def _send_regions(self, rendered: dict[str, tuple[Region, str]], **message: Any) -> None:
        self._sent_keys |= {element: region.key for element, (region, _) in rendered.items()}
        regions = {element: html for element, (_, html) in rendered.items()}
        self._send_msg({"serial": next(self._serials), "regions": regions, **message})

    async def _draw_figure(self, element: str, region: Region) -> None:
        html = ""
        try:
            html = await run_drawing(region.render)
        finally:
            self._is_drawing = False
            self._send_regions({element: (region, html)})

    def _send_download(self, download: Download) -> None:
        self._send_msg({"download": {"name": download.name, "content": b64encode(download.content).decode()}})
