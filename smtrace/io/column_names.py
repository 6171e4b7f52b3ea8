"""What the name of a column, variable or axis states about its content."""

import re
import unicodedata
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache


class Role(Enum):
    """What a column holds."""

    TIME = auto()
    FRAME = auto()
    TRACE = auto()  # identifies the trace of each row, alone or with other such columns
    CONDITION = auto()
    LASER = auto()  # identifies the laser that excites each row
    LABEL = auto()
    EFFICIENCY = auto()
    DERIVED = auto()  # any other ratio of intensities
    AUXILIARY = auto()  # such as a background
    STIMULUS = auto()
    DIRECT = auto()  # acceptor emission under the acceptor's laser
    DONOR = auto()
    ACCEPTOR = auto()
    SIGNAL = auto()
    UNUSED = auto()


DYE_ROLES = (Role.DONOR, Role.ACCEPTOR)
SIGNAL_ROLES = (*DYE_ROLES, Role.SIGNAL)
CLOCK_ROLES = (Role.TIME, Role.FRAME)
ID_ROLES = (Role.TRACE, Role.CONDITION)

_TIME_UNITS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|millis|millisecs?|milliseconds?",
    "us": r"[uμ]s|[uμ]secs?|micros|microsecs?|microseconds?",
    "ns": r"ns|nsecs?|nanoseconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "frame": r"frames?",
}
_ANY_TIME_UNIT = "|".join(_TIME_UNITS.values())
_TRACE = r"traces?|molecules?|mol|particles?|spots?|sweeps?|tracks?|trajectory|traj"
# These identify traces too, but can also name a measurement, such as a peak's height.
_CONTAINER = (
    r"roi|aoi|bead|peak|pair|tether|pore|patch|cell|object|segment|episode|trial|run|replicate|repeat"
    r"|file|filename|source file|movie|video|fov|recording|experiment"
)
_NUMBER = r"no|nr|num|number|index|idx|id|name"

# Matched in order against the words of a name.
_ROLE_PATTERNS = {
    Role.LABEL: r"(.* )?(discr|states?|labels?|class|truth|ideal\w*|viterbi|path|fit|fitted|dwell)( .*)?"
    r"|(t|time) (start|end|stop)|(start|end|stop)( time)?|duration|level index"
    r"|(exposure|integration|bleach\w*)( (time|frame)s?( .*)?)?",
    Role.TIME: r"(.* )?(times?|timeat|timestamps?|datetime|zeit|temps|tiempo)( .*)?"
    rf"|t( \d+)?( ({_ANY_TIME_UNIT}))?|time({_ANY_TIME_UNIT})|ms|secs?|(milli|micro)?seconds",
    Role.FRAME: rf"(frames?|index|idx|samples?|rows?|points?|bins?)( ({_NUMBER})| ?at .*)?|unnamed 0",
    Role.TRACE: rf"({_TRACE}|{_CONTAINER})( ?({_NUMBER}))?",
    Role.CONDITION: r"condition",
    Role.LASER: r"laser|illumination|excitation",
    Role.AUXILIARY: r"(?!.*\b(corr|sub))(.* )?(bg|background)( .*)?"
    r"|(.* )?((d|dem|donor) (aexc|direct)|aexc? dem|i?ad)( .*)?",
    Role.STIMULUS: r"(.* )?(command|cmd|stimulus)( .*)?|piezz?o( \d+)?",
    Role.DIRECT: r"(.* )?(aexc?|direct|i?aa)( .*)?",
    Role.DONOR: r"(.* )?(donors?|don|dem dexc|dexc? dem|d dexc|i?dd|cy 3)( .*)?|([if] ?)?d( \d+)?",
    Role.ACCEPTOR: r"(.* )?(acceptors?|acc|aem dexc|dexc? aem|a dexc|i?da|cy 5)( .*)?|([if] ?)?a( \d+)?",
    Role.EFFICIENCY: r"(.* )?(e?fret|efficiency|eapp)( .*)?|(e|pr)( (\d+|app|raw|corr\w*|at)\b.*)?",
    Role.DERIVED: r"(.* )?(stoichiometry|ratio)( .*)?|s( (\d+|app|raw|corr\w*|at)\b.*)?",
}
_QUANTITY = (
    r"(.* )?(force|ext|extension|distance|position|length|angle|current|voltage|intensity|signal|counts?"
    r"|photons|amplitude|value|green|red|blue|ch|chan|channel)( .*)?|[xyzivf]( \d+)?"
)
_UNIT = re.compile(
    rf"[(\[].*[)\]]|(?i:{_ANY_TIME_UNIT}|a\.? ?u\.?|arb\.?( ?u\w*\.?)?|adus?|(counts?|cts|photons?)(/\w+)?"
    r"|k?cps|px|pixels?|deg|rad|bp|nt|none|n/a|unitless)|[fpnuµμmk]?(A|V|N|m|S|Hz)|[-\u2013\u2014%#]+"
)
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a name in lower case, with one space between its words and numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name[:200]))
    # An undecodable character stays in its word, or "µs" would turn into "s".
    return " ".join(re.findall(r"(?:[^\W\d_]|\ufffd)+|\d+", spaced.lower()))


@lru_cache(maxsize=4096)
def get_name_role(name: str) -> Role | None:
    """Return the role that a name without its unit suggests, if any."""
    words = normalize_name(name)
    return next((role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, words)), None)


def split_unit(title: str) -> tuple[str, str]:
    """Split a title such as "current (pA)" into its name and unit. A dye in brackets is not a unit."""
    title = unicodedata.normalize("NFC", title).replace("\uff08", "(").replace("\uff09", ")").strip()
    match = _BRACKETED.search(title)
    if not match or (len(match[1]) > 2 and get_name_role(match[1]) in DYE_ROLES):
        return title, ""
    return title[: match.start()].strip(), match[1].strip(" -")


def is_unit(text: str) -> bool:
    """Return whether the text is a physical unit, or a placeholder for one."""
    return bool(_UNIT.fullmatch(text))


def is_quantity(name: str) -> bool:
    """Return whether the name is that of a commonly measured signal."""
    return bool(re.fullmatch(_QUANTITY, normalize_name(name)))


def is_column_title(title: str) -> bool:
    """Return whether the text names a known role or quantity, or ends in a unit."""
    name, unit = split_unit(title)
    return bool(unit or get_name_role(name) or is_quantity(name))


def is_trace_title(title: str) -> bool:
    """Return whether the text names a clock or a signal, as a column of a trace does."""
    name = split_unit(title)[0]
    return get_name_role(name) in (*CLOCK_ROLES, *DYE_ROLES, Role.EFFICIENCY) or is_quantity(name)


def is_container(name: str) -> bool:
    """Return whether the name is one, such as "peak", that could be a trace id or a measurement."""
    return bool(re.fullmatch(_CONTAINER, normalize_name(name)))


def get_stem(name: str) -> str:
    """Return a name without its numbers, so that "donor 1" and "Donor_2" compare equal."""
    return " ".join(word for word in normalize_name(name).split() if not word.isdigit())


def is_trace_numbering(names: Sequence[str]) -> bool:
    """Return whether names such as "mol 1", "mol 2" number the traces of a set."""
    stems = set(map(get_stem, names))
    # Two beads or peaks can be the channels of one molecule.
    containers = _CONTAINER if len(names) > 2 else "roi|aoi" if len(names) == 2 else ""
    pattern = rf"(.* )?({_TRACE}|arr)( .*)?|{containers}|"
    return len(stems) == 1 and bool(re.fullmatch(pattern, stems.pop()))


@lru_cache(maxsize=1024)
def find_time_unit(text: str) -> str | None:
    """Return the time unit that a name or a unit attribute states, if any."""
    for word in normalize_name(text).split():
        for unit, pattern in _TIME_UNITS.items():
            if re.fullmatch(rf"(time)?({pattern})", word):
                return unit
    return None
