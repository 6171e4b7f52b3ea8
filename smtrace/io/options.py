"""The options that resolve what a file does not state, and their spelling in messages."""

from collections.abc import Sequence
from dataclasses import dataclass

# The command line imports this module for its help, so it imports nothing heavy.
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
TIME_UNITS = (*SECONDS, "frame", "ignore")
LAYOUTS = ("channels", "traces", "pairs", "stacked", "rows")
DECIMALS = (".", ",")
EXCITATIONS = ("alternating", "continuous")
FORMATS = {
    "text": (".txt", ".dat", ".csv", ".tsv", ".asc"),
    "xlsx": (".xlsx", ".xlsm"),
    "ha": (".traces",),
    "spartan": (".rawtraces",),
    "json": (".json",),
    "hdf5": (".h5", ".hdf5", ".hdf", ".smd"),
    "netcdf": (".nc", ".nc4", ".cdf"),
    "mat": (".mat", ".mltraces", ".mash"),
    "npy": (".npy",),
    "npz": (".npz",),
    "abf": (".abf",),
    "atf": (".atf",),
    "qdf": (".qdf",),
    "tdms": (".tdms",),
    "binary": (".bin", ".raw"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `smtrace.read` that apply to each file."""

    dt: float | None = None
    columns: tuple[str | int, ...] = ()
    time_column: str | int | None = None
    time_unit: str | None = None
    layout: str | None = None
    variables: tuple[str, ...] = ()
    format: str | None = None
    decimal: str | None = None
    dtype: str | None = None
    excitation: str | None = None

    def __post_init__(self) -> None:
        allowed_values = {
            "time_unit": TIME_UNITS,
            "layout": LAYOUTS,
            "format": tuple(FORMATS),
            "decimal": DECIMALS,
            "excitation": EXCITATIONS,
        }
        for name, values in allowed_values.items():
            if getattr(self, name) not in (None, *values):
                raise ValueError(f"{name} must be one of {values}, not {getattr(self, name)!r}")


def format_option(name: str, *values: str | int) -> str:
    """Spell an option for Python and for the command line: columns=[2, 3] (--columns 2,3)."""
    python = values[0] if len(values) == 1 else list(values)
    shell = ",".join(map(str, values))
    is_shell_safe = all(character.isalnum() or character in ",._/-" for character in shell)
    return f"{name}={python!r} (--{name.replace('_', '-')} {shell if is_shell_safe else repr(shell)})"


def format_list(items: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` items for a message, and count the others."""
    omitted_count = len(items) - max_count
    return ", ".join(items[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
