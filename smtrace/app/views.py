"""What a page shows, as data that app.js applies to the document."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from smtrace.report.page import get_environment


class Region(NamedTuple):
    """The HTML of one element. It is rendered again only when `key`, which it derives from, changes."""

    key: Any
    render: Callable[[], str]
    is_figure: bool = False  # then it is rendered off the event loop


@dataclass
class View:
    regions: dict[str, Region] = field(default_factory=dict)  # by element id
    values: dict[str, Any] = field(default_factory=dict)  # of controls, by element id
    flags: dict[str, Any] = field(default_factory=dict)  # true ones satisfy data-visible-if and its like

    def __or__(self, other: View) -> View:
        return View(self.regions | other.regions, self.values | other.values, self.flags | other.flags)


def render_macro(name: str, *arguments: Any) -> str:
    """Return the HTML of a macro of regions.html."""
    return str(getattr(get_environment("smtrace.app").get_template("regions.html").module, name)(*arguments))


def build_region(macro: str, *arguments: Any) -> Region:
    return Region((macro, arguments), lambda: render_macro(macro, *arguments))


def build_static_region(html: str) -> Region:
    return Region(html, lambda: html)
