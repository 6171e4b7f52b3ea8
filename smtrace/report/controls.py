"""Rewrite the library's messages, which name Python keywords, to name one front end's controls."""

import ast
import re
import shlex
from typing import Literal

from smtrace.options import ALL_OPTIONS, TERM_CHOICES

type FrontEnd = Literal["python", "cli", "app"]

_OPTIONS = {option.keyword: option for option in ALL_OPTIONS}
_VALUE = r"\[[^\]]*\]|\([\d, ]+\)|'[^']*'|\"[^\"]*\"|\.\.\.|[\w-]+(?:\.\d+)?"
# As in "columns=[2, 3] (--columns 2,3)", "draws=, --draws" or "nodes=".
_KEYWORD = re.compile(
    rf"(?<![\w./\\'\"-])({'|'.join(_OPTIONS)})=({_VALUE})?(?![\w/\\]|\.\w)"
    r"(?: \(--(?:'[^']*'|[^)])*\)|, --[\w-]+)?"
)
_HMM_CALL = re.compile(r"\bHMM\((\d+)\)")
_SELECTION_CALL = re.compile(r"find_masks\(traces, (include|exclude)=\[\.\.\.\]\)")
_SETTER_CALL = re.compile(r"(?:set_corrections|find_masks)\(traces, ([^)]*)\)| with set_corrections(?=\.)")
_REFERENCE = re.compile(r"`(?:smt(?:race)?\.)?([\w.]+)`|\b(plot\.\w+)")
# Where the command line and the app show what a function returns.
_LOCATIONS = {
    "mask_table": ("masks.csv", "the Masks table"),
    "counts": ("counts.csv", "counts.csv in the download"),
    "levels": ("levels.csv", "the Levels table"),
    "states": ("states.csv", "the States table"),
    "rates": ("rates.csv", "the Rates table"),
    "terms": ("the report's table of terms", "the Terms table"),
    "predictive_checks": ("the report's predictive checks", "the Predictive checks table"),
    "convergence": ("the report's convergence table", "the Convergence table"),
    "screen_molecules": ("molecules.csv", "the list of traces"),
    "plot.histogram": ("the report's histogram", "the histogram under Results"),
    "plot.trace": ("the report's traces", "the Fitted traces tab"),
}


def _format_value(source: str, separator: str) -> str:
    """Return a Python literal as a user types it."""
    try:
        value = ast.literal_eval(source)
    except ValueError, SyntaxError:
        return source
    if isinstance(value, list | tuple):
        return separator.join(map(str, value))
    if isinstance(value, bool | None):
        return next(text for text, choice in TERM_CHOICES.items() if choice is value)
    return "" if value is ... else str(value)


def name_controls(message: str, front_end: FrontEnd) -> str:
    """Return `message` with its keywords and functions replaced by the controls of `front_end`."""
    if front_end == "python":
        return message

    def replace_keyword(match: re.Match[str]) -> str:
        option = _OPTIONS[match[1]]
        value = _format_value(match[2] or "", "," if front_end == "cli" else ", ")
        if front_end == "cli":
            return f"{option.flag} {shlex.quote(value)}" if value else option.flag
        return f"“{option.label}”" + f" = {value}" * bool(value and value != option.metavar)

    def replace_reference(match: re.Match[str]) -> str:
        locations = _LOCATIONS.get(match[1] or match[2])
        if locations is None:
            return match[0]
        location, preceding = locations[front_end == "app"], match.string[: match.start()]
        return re.sub("^the", "The", location) if preceding[-2:] in ("", ". ") else location

    message = _SELECTION_CALL.sub(r"--\1" if front_end == "cli" else "“Include this trace”", message)
    message = _SETTER_CALL.sub(r"\1", message)
    message = _KEYWORD.sub(replace_keyword, _HMM_CALL.sub(r"n_states=\1", message))
    return _REFERENCE.sub(replace_reference, message)
