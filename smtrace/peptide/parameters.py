"""The parameters of one run as a vector, and their mapping to and from whatprot's JSON layout."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smtrace.peptide.reads import MAX_CHANNELS
from smtrace.peptide.sequence import count_required_channels

RUN_KEYS = (
    "p_edman_failure",
    "p_detach",
    "p_initial_detach",
    "p_initial_detach_decay",
    "p_initial_block",
    "p_cyclic_block",
    "p_contaminant",
)
EARLY_DETACH_KEYS = ("p_initial_detach", "p_initial_detach_decay")
INTENSITY_KEYS = ("mu", "sig", "bg_sig")
CHANNEL_KEYS = ("p_bleach", "p_dud", *INTENSITY_KEYS, "offset")
PAIR_KEYS = ("effect", "flat_effect")  # indexed by (channel, other channel)
EMISSION_KEYS = (*INTENSITY_KEYS, "offset", *PAIR_KEYS)
KEYS = RUN_KEYS + CHANNEL_KEYS + PAIR_KEYS
EXTENSION_KEYS = (*EARLY_DETACH_KEYS, "p_contaminant", "offset", *PAIR_KEYS)  # absent means 0
MAX_JSON_BYTES = 1_000_000

type Document = Mapping[str, Any] | str | os.PathLike[str]
type Holds = Document | Iterable[str]
type Values = dict[str, Any]  # a parameter vector, split by `unpack_values`


class Parameters(NamedTuple):
    """A parameter document. `values` follows `list_names`, with NaN where no value was given."""

    values: np.ndarray
    channel_count: int
    contaminants: dict[str, float]  # the fraction of molecules, by dye sequence

    @property
    def by_key(self) -> Values:
        return unpack_values(self.values, self.channel_count)


def list_names(channel_count: int) -> list[str]:
    """Return the name of each entry of the vector, such as p_detach, p_dud[0] or effect[0,1]."""
    channels = range(channel_count)
    return [
        *RUN_KEYS,
        *(f"{key}[{channel}]" for key in CHANNEL_KEYS for channel in channels),
        *(f"{key}[{channel},{other}]" for key in PAIR_KEYS for channel in channels for other in channels),
    ]


def get_key(label: str) -> str:
    """Return the key of a name or label: p_dud for p_dud[0]@1."""
    return label.partition("@")[0].partition("[")[0]


def unpack_values(vector: Any, channel_count: int) -> Values:
    """Return views of the first axis of a NumPy or JAX array by key. A run key has length 1.

    The entries after the named ones, the stick-breaking weights of the contaminants, are under "fraction".
    """
    views, start = {}, 0
    for key in KEYS:
        shape = (1,) if key in RUN_KEYS else (channel_count,) * (1 + (key in PAIR_KEYS))
        views[key] = vector[start : (start := start + math.prod(shape))].reshape(*shape, *vector.shape[1:])
    return views | {"fraction": vector[start:]}


def select_names(selection: Iterable[str], channel_count: int) -> np.ndarray:
    """Return a mask of the vector. A key without an index selects every channel."""
    selection, names = list(selection), list_names(channel_count)
    _check_keys(selection, [*KEYS, *names], "parameter names")
    return np.array([get_key(name) in selection or name in selection for name in names])


def resize_channels(vector: np.ndarray, channel_count: int, new_count: int) -> np.ndarray:
    """Return the entries of `vector` that belong to the first `new_count` channels."""
    return vector[np.isin(list_names(channel_count), list_names(new_count))]


def parse_parameters(source: Document | None, default_channel_count: int = 1) -> Parameters:
    """Validate a mapping or JSON file in whatprot's layout. Any key may be absent."""
    document, origin = load_document({} if source is None else source, "parameters")
    _check_object(document, [*RUN_KEYS, "channel_models", "contaminants", "unidentified", "problems"], origin)
    models = _get_list(document, "channel_models", origin) or [{}] * default_channel_count
    if len(models) > MAX_CHANNELS:
        raise ValueError(
            f"{origin}: channel_models has {len(models)} entries, but the limit is {MAX_CHANNELS}"
        )
    parameters = Parameters(
        np.full(len(list_names(len(models))), np.nan), len(models), _parse_contaminants(document, origin)
    )
    value = parameters.by_key
    for key in RUN_KEYS:
        value[key][0] = _parse_entry(document, key, f"{origin}: {key}")
    for channel, model in enumerate(models):
        location = f"{origin}: channel_models[{channel}]"
        _check_object(model, [*CHANNEL_KEYS, "interactions"], location)
        for key in CHANNEL_KEYS:
            value[key][channel] = _parse_entry(model, key, f"{origin}: {key}[{channel}]")
        value["effect"][channel], value["flat_effect"][channel] = _parse_interactions(
            _get_list(model, "interactions", location), len(models), location
        )
    if value["p_detach"] + value["p_initial_detach"] > 1:
        raise ValueError(f"{origin}: p_detach + p_initial_detach is a probability, but exceeds 1")
    return parameters


def complete_parameters(source: Document) -> Parameters:
    """Parse parameters that must describe a complete model."""
    parameters = parse_parameters(source)
    values, names = parameters.values, np.array(list_names(parameters.channel_count))
    values[np.isnan(values) & select_names(EXTENSION_KEYS, parameters.channel_count)] = 0
    if np.isnan(values).any():
        raise ValueError(f"the parameters lack {', '.join(names[np.isnan(values)])}")
    return parameters


def check_channels(reads: np.ndarray, required_count: int, parameters: Parameters, subject: str) -> None:
    """Raise if the reads lack a channel that `subject` labels, or the parameters lack one of the reads'."""
    _, cycle_count, channel_count = reads.shape
    hint = "; the axes must be (read, cycle, channel)" if cycle_count <= required_count else ""
    if channel_count < required_count or cycle_count == required_count < channel_count:
        raise ValueError(
            f"the reads have {channel_count} channel(s), but {subject} needs {required_count}{hint}"
        )
    if parameters.channel_count < channel_count:
        raise ValueError(
            f"the reads have {channel_count} channel(s), but channel_models has "
            f"{parameters.channel_count} entries{hint}"
        )


def parse_holds(source: Holds, channels: int) -> np.ndarray:
    """Return a mask of held entries from names, or from a mapping or file of whatprot's fit settings."""
    if isinstance(source, str) and get_key(source) in KEYS:
        source = [source]
    if not isinstance(source, Mapping | str | os.PathLike):
        return select_names(source, channels)
    document, origin = load_document(source, "fit settings")
    lists = ("channel_settings", "channel_models")
    held = _parse_held_keys(document, RUN_KEYS, origin, others=lists)
    for key in lists:
        settings = _get_list(document, key, origin)
        if len(settings) > channels:
            raise ValueError(f"{origin}: {key} has {len(settings)} entries for {channels} channel(s)")
        for c, setting in enumerate(settings):
            held += [
                f"{name}[{c}]" for name in _parse_held_keys(setting, CHANNEL_KEYS, f"{origin}: {key}[{c}]")
            ]
    return select_names(held, channels)


def to_document(parameters: Parameters) -> dict[str, Any]:
    """Return complete parameters in whatprot's layout. Zero offsets and interactions are omitted."""
    value = parameters.by_key
    models = []
    for channel, effects in enumerate(zip(value["effect"], value["flat_effect"], strict=True)):
        model: dict[str, Any] = {key: float(value[key][channel]) for key in CHANNEL_KEYS}
        model["interactions"] = [
            {"other_channel": other, "effect": float(effect), "flat_effect": float(flat)}
            for other, (effect, flat) in enumerate(zip(*effects, strict=True))
            if effect or flat
        ]
        models.append({key: entry for key, entry in model.items() if entry or key in ("p_bleach", "p_dud")})
    document = {key: value[key].item() for key in RUN_KEYS} | {"channel_models": models}
    return document | ({"contaminants": parameters.contaminants} if parameters.contaminants else {})


def load_document(source: Document, description: str) -> tuple[Any, str]:
    """Return the content, and what messages call it."""
    if hasattr(source, "children"):  # the result of a fit
        from smtrace.peptide.summaries import params

        source = params(source)
    if isinstance(source, Mapping):
        return source, description
    try:
        with Path(source).open("rb") as file:
            text = file.read(MAX_JSON_BYTES + 1)
        if len(text) > MAX_JSON_BYTES:
            raise ValueError(f"larger than the limit of {MAX_JSON_BYTES:,} bytes")
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys, parse_int=float), str(source)
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{source}: cannot be read as JSON {description}: {error}") from error


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} appears twice")
        members[key] = value
    return members


def _check_keys(keys: Iterable[str], known: list[str], location: str) -> None:
    for key in keys:
        if key not in known:
            close = get_close_matches(str(key), known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"known are {', '.join(known)}"
            raise ValueError(f"{location}: unknown key {key!r}; {hint}")


def _check_object(document: Any, known: list[str], location: str) -> None:
    if not isinstance(document, Mapping):
        raise ValueError(f"{location}: expected an object with keys such as {known[0]!r}")
    _check_keys(document, known, location)


def _get_list(document: Mapping[str, Any], key: str, location: str) -> list[Any]:
    entries = document.get(key, [])
    if not isinstance(entries, list | tuple):
        raise ValueError(f"{location}: {key} must be a list")
    return list(entries)


def _parse_number(value: Any, location: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{location} is {value!r}, but must be a finite number")
    return float(value)


def _parse_entry(holder: Mapping[str, Any], key: str, location: str) -> float:
    if key not in holder:
        return math.nan
    value = _parse_number(holder[key], location)
    if key in INTENSITY_KEYS and value <= 0:
        raise ValueError(f"{location} is {value:g}, but must be positive")
    if key not in EMISSION_KEYS and not 0 <= value <= 1:
        raise ValueError(f"{location} is {value:g}, outside [0, 1]")
    return value


def _parse_contaminants(document: Mapping[str, Any], origin: str) -> dict[str, float]:
    entries = document.get("contaminants", {})
    if not isinstance(entries, Mapping):
        raise ValueError(f'{origin}: contaminants must map dye sequences to fractions, as in {{"..0": 0.05}}')
    if entries:
        count_required_channels(*entries)
    fractions = {name: _parse_entry(entries, name, f"{origin}: contaminants[{name!r}]") for name in entries}
    if sum(fractions.values()) > 1:
        raise ValueError(f"{origin}: the fractions in contaminants sum to more than 1")
    return fractions


def _parse_interactions(entries: list[Any], channel_count: int, location: str) -> np.ndarray:
    """Return one channel's (effect, flat_effect) by other channel."""
    effects, remaining = np.full((2, channel_count), np.nan), set(range(channel_count))
    for entry in entries:
        _check_object(entry, ["other_channel", *PAIR_KEYS], f"{location}: interactions")
        other = _parse_number(entry.get("other_channel"), f"{location}: other_channel")
        if other not in remaining:
            raise ValueError(f"{location}: other_channel {other:g} is repeated or is not a channel")
        remaining.remove(int(other))
        for row, key in zip(effects, PAIR_KEYS, strict=True):
            row[int(other)] = _parse_entry(entry, key, f"{location}: {key}")
            if row[int(other)] >= 1:
                raise ValueError(f"{location}: {key} is {row[int(other)]:g}, but must be below 1")
    return effects


def _parse_held_keys(
    document: Any, keys: Iterable[str], location: str, others: Iterable[str] = ()
) -> list[str]:
    flags = {f"hold_{key}": key for key in keys}
    _check_object(document, [*flags, *others], location)
    for flag in flags:
        if not isinstance(document.get(flag, False), bool):
            raise ValueError(f"{location}: {flag} is {document[flag]!r}, but must be true or false")
    return [key for flag, key in flags.items() if document.get(flag)]
