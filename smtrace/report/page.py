"""Render HTML that needs no other file."""

from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from smtrace.figures import encode_image
from smtrace.report.formatting import format_count


@cache
def get_environment(*packages: str) -> Environment:
    """Return the templates of the report and of `packages`. Every value is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "smtrace.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"embedded": encode_image, "counted": format_count}
    environment.globals["version"] = version("smtrace")
    return environment


def render_template(template: str, **values: Any) -> str:
    return get_environment().get_template(template).render(**values)
