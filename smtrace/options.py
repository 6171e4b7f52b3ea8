"""The options of the command line and the app, declared once. Imports nothing heavy, since help uses it."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from smtrace.io.options import DECIMALS, EXCITATIONS, FORMATS, LAYOUTS, TIME_UNITS
from smtrace.models.terms import TERMS


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number; write it with a decimal point, as in 0.5") from None


def parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an integer") from None


def _split_numbers(text: str) -> list[str]:
    return text.strip("[]()").replace(",", " ").split() or [text]


def parse_integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, _split_numbers(text)))
    except ValueError:
        raise ValueError(f"{text!r} is not integers separated by commas") from None


def parse_counts(text: str) -> int | tuple[int, ...]:
    """Parse one integer, or one per channel."""
    counts = parse_integers(text)
    return counts[0] if len(counts) == 1 else counts


def parse_numbers(text: str) -> float | tuple[float, ...]:
    """Parse one number, or several. "1,5" is refused, because the comma could be a decimal mark."""
    if re.search(r"\d,\d", text) and not text.startswith(("[", "(")):
        raise ValueError(f"{text!r} is ambiguous; write 1.5 for one number, or 1, 5 with a space for two")
    values = tuple(map(parse_number, _split_numbers(text)))
    return values[0] if len(values) == 1 else values


def parse_names(text: str) -> list[str]:
    """Parse names separated by commas, or a Python list such as [2, 3]."""
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError):
            return [str(name) for name in ast.literal_eval(text)]
    return [name.strip() for name in text.split(",")]


@dataclass(frozen=True)
class Option:
    """A keyword argument of the library. An option that is left out keeps the library's default."""

    keyword: str
    label: str  # of the app's field
    help: str
    parser: Callable[[str], Any] = str
    metavar: str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)  # the value of each allowed text
    flag_name: str = ""  # if it is not the keyword
    flag_value: bool | None = None  # set for an option that takes no text
    placeholder: str = "auto"  # of the app's empty field
    is_repeatable: bool = False  # the app separates the values with semicolons

    @property
    def flag(self) -> str:
        return "--" + (self.flag_name or self.keyword).replace("_", "-")

    def parse_text(self, text: str) -> Any:
        if self.flag_value is not None:
            return self.flag_value
        if not self.choices:
            return self.parser(text.strip())
        if text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}")
        return self.choices[text]


def _map_to_self(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


READING_OPTIONS = (
    Option("dt", "Frame time (s)", "Seconds per frame; overrides the files' own.", parse_number, "SECONDS"),
    Option("time_unit", "Time unit", "Unit of the timestamps.", choices=_map_to_self(TIME_UNITS)),
    Option("columns", "Columns", "Signal columns, by name or by number from 1.", parse_names, "A,B"),
    Option("channels", "Channels", "Names for the channels, such as donor,acceptor.", parse_names, "A,B"),
    Option("time_column", "Time column", "The column of timestamps.", metavar="COLUMN"),
    Option("layout", "Layout", "How the columns form traces.", choices=_map_to_self(LAYOUTS)),
    Option(
        "excitation",
        "Excitation",
        "Whether the rows alternate between two lasers [detected].",
        choices=_map_to_self(EXCITATIONS),
    ),
    Option("variables", "Variables", "The arrays or sheets to read.", parse_names, "A,B"),
    Option("format", "Format", "By default the file decides.", choices=_map_to_self(FORMATS)),
    Option("decimal", "Decimal mark", "Decimal mark of text files.", choices=_map_to_self(DECIMALS)),
    Option("dtype", "Binary type", "Number type of a headerless binary file, such as int16.", metavar="TYPE"),
)
CORRECTION_OPTIONS = (
    Option("background", "Background", "Donor and acceptor signals without dyes.", parse_numbers, "'D A'"),
    Option("leakage", "Leakage", "Acceptor over donor signal of a lone donor.", parse_numbers, "'X [SD]'"),
    Option("gamma", "Gamma", "Acceptor signal gained per donor signal lost.", parse_numbers, "'X [SD]'"),
    Option(
        "direct_excitation",
        "Direct excitation",
        "Acceptor signal under the donor's laser, over that under its own.",
        parse_numbers,
        "'X [SD]'",
    ),
)
MASK_OPTIONS = (
    Option(
        "laser_change",
        "Laser change (frame)",
        "The first frame that is not under donor excitation.",
        parse_integer,
        "FRAME",
        placeholder="none",
    ),
)
MODEL_OPTIONS = (
    Option(
        "model",
        "Model",
        "icon learns the states and the drift, ihmm the states alone; hmm has a given number of states "
        "[icon, or hmm if that number is given].",
        choices={"icon": "ICON", "ihmm": "IHMM", "hmm": "HMM"},
    ),
    Option("n_states", "States", "The number of states of an hmm.", parse_integer, "N", flag_name="states"),
    Option("max_states", "Maximum states", "Truncation of icon or ihmm [grows].", parse_integer, "N"),
    Option("published", "As published", "The model exactly as published, no term added.", flag_value=True),
)
TERM_CHOICES = {"on": True, "off": False, "auto": None}
SCHEME_OPTIONS = (
    Option("level_index", "Level of each state", "For an hmm, as in 0,0,1.", parse_integers, "A,B,..."),
    Option(
        "forbidden",
        "Forbidden jumps",
        "A jump that an hmm cannot make, as in 0,2; repeatable.",
        parse_integers,
        "FROM,TO",
        flag_name="forbid",
        is_repeatable=True,
    ),
    Option(
        "rate_laws",
        "Rate laws",
        "A law, as in 1-0=proportional:concentration; repeatable.",
        metavar="FROM-TO=LAW",
        flag_name="rate_law",
        is_repeatable=True,
    ),
    Option("rate_variation", "Rate variation", "Rates differ between molecules.", choices=TERM_CHOICES),
    Option("detailed_balance", "Detailed balance", "Rates obey detailed balance.", flag_value=True),
)
TERM_OPTIONS = (
    *(
        Option(
            term.name,
            term.name.replace("_", " ").capitalize(),
            term.description,
            choices=TERM_CHOICES,
        )
        for term in TERMS
    ),
    Option("nodes", "Drift nodes", "The node count, or one per channel.", parse_counts, "N[,N]"),
    Option("timescale", "Drift timescale", "Time between drift nodes.", parse_number, "TIME"),
    Option("noise_order", "Noise order", "The order of correlated noise.", parse_integer, "N"),
    Option(
        "hum_frequencies",
        "Hum frequencies",
        "In Hz, or per frame without a frame time, as in '50 150'.",
        lambda text: tuple(map(parse_number, text.replace(", ", " ").strip("[]()").split())),
        "'F ...'",
    ),
    Option("basis", "Drift basis", "Drift between nodes [cubic].", choices=_map_to_self(["cubic", "linear"])),
)
SAMPLING_OPTIONS = (
    Option("chains", "Chains", "Number of chains [4].", parse_integer, "N"),
    Option("warmup", "Warm-up", "Sweeps discarded after the search.", parse_integer, "N"),
    Option("draws", "Draws", "Draws per chain [as many as mixing needs].", parse_integer, "N"),
    Option("max_draws", "Maximum draws", "Upper limit of the draws per chain.", parse_integer, "N"),
    Option("seed", "Seed", "Fix the random draws.", parse_integer, "N"),
    Option("stride", "Stride", "Fit one frame in N [1, or more if oversampled].", parse_integer, "N"),
    Option("memory_mb", "Sample memory (MB)", "Memory for samples of paths and drift.", parse_number, "MB"),
)
ALL_MODEL_OPTIONS = (*MODEL_OPTIONS, *SCHEME_OPTIONS, *TERM_OPTIONS)
ALL_OPTIONS = (*READING_OPTIONS, *CORRECTION_OPTIONS, *MASK_OPTIONS, *ALL_MODEL_OPTIONS, *SAMPLING_OPTIONS)


def resolve_model_options(values: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return a constructor's name, such as "HMM.published", and its settings, for `ALL_MODEL_OPTIONS`."""
    settings = dict(values)
    kind = settings.pop("model", "HMM" if settings.keys() & {"n_states", "level_index"} else "ICON")
    for keyword in ("max_states",) if kind == "HMM" else ("n_states", "level_index", "forbidden"):
        if keyword in settings:
            raise ValueError(f"{keyword}= does not apply to model={kind.lower()!r}")
    if "level_index" in settings:
        settings.setdefault("n_states", len(settings["level_index"]))
    if kind == "HMM" and "n_states" not in settings:
        raise ValueError("model='hmm' needs n_states=")
    if settings.keys() & {"nodes", "timescale"}:
        settings.setdefault("drift", True)
    return kind + ".published" * settings.pop("published", False), settings
