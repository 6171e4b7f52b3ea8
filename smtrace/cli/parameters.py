"""Click parameters from the option table."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from smtrace.options import Option

DIRECTORY = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
smd_option = click.option("--smd", is_flag=True, help="Also write every frame and its state as an SMD file.")
_GIVEN = "smtrace.given"  # the key in `Context.meta` of the keywords on the command line


def _parse_value(option: Option, context: click.Context, _: click.Parameter, text: Any) -> Any:
    if text in (None, False, ()):
        return None
    context.meta.setdefault(_GIVEN, set()).add(option.keyword)
    try:
        return tuple(map(option.parse_text, text)) if option.is_repeatable else option.parse_text(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def add_options[Command: Callable[..., Any]](options: Sequence[Option]) -> Callable[[Command], Command]:
    """Return a decorator that adds `options` to a command. An option that is left out is passed as None."""

    def decorate_command(command: Command) -> Command:
        for option in reversed(options):
            command = click.option(
                option.flag,
                option.keyword,
                type=click.Choice(list(option.choices), case_sensitive=False) if option.choices else None,
                is_flag=option.flag_value is not None,
                multiple=option.is_repeatable,
                metavar=option.metavar,
                help=option.help,
                callback=partial(_parse_value, option),
            )(command)
        return command

    return decorate_command


def pop_values(keywords: dict[str, Any], options: Iterable[Option]) -> dict[str, Any]:
    """Remove `options` from a command's `keywords`, and return those that were on the command line."""
    given = click.get_current_context().meta.get(_GIVEN, ())
    values = {option.keyword: keywords.pop(option.keyword) for option in options}
    return {keyword: value for keyword, value in values.items() if keyword in given}
