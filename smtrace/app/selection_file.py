"""Edits as a JSON file, which the app saves and opens and `smtrace fit --selection` reads."""

import json

from smtrace.app.edits import Crop, Edits, MaskedTraces
from smtrace.io.mask_codes import MASK_REASONS
from smtrace.io.options import format_list

NAME_LISTS = ("excluded", "accepted", "unmasked")
KEYS = (*NAME_LISTS, "crop", "masks_off")


def format_selection(masked: MaskedTraces, edits: Edits) -> str:
    edits = masked.restrict_edits(edits)
    selection = {key: sorted(getattr(edits, key)) for key in NAME_LISTS} | {
        "crop": edits.spans,
        "masks_off": [MASK_REASONS[code] for code in sorted(edits.disabled_codes)],
    }
    return json.dumps(selection, indent=1) + "\n"


def _get_strings(selection: dict, key: str) -> list[str]:
    values = selection.get(key, [])
    if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
        raise ValueError(f'"{key}" must be a list of names, not {values!r:.60}')
    return values


def _parse_crop(masked: MaskedTraces, name: str, span: object) -> Crop:
    frame_count = masked.lengths[masked.indices[name]]
    match span:
        case [int(start), int(stop)] if 0 <= start < stop <= frame_count:
            return Crop(name, start, stop)
    raise ValueError(
        f"the crop of {name!r} is {span!r:.60}; expected [start, stop] within 0 to {frame_count}"
    )


def parse_selection(content: bytes, masked: MaskedTraces) -> Edits:
    """Return the edits in `content`. A selection that names other traces than `masked` is refused."""
    try:
        selection = json.loads(content)
    except ValueError as error:
        raise ValueError(f"the selection is not JSON: {error}") from None
    if not isinstance(selection, dict) or selection.keys() - KEYS:
        raise ValueError(f"the selection must be a JSON object with no keys but {', '.join(KEYS)}")
    excluded, accepted, unmasked = (frozenset(_get_strings(selection, key)) for key in NAME_LISTS)
    if not isinstance(spans := selection.get("crop", {}), dict):
        raise ValueError('"crop" must map trace names to [start, stop]')
    if unknown := sorted(excluded.union(accepted, unmasked, spans) - masked.indices.keys()):
        raise ValueError(f"the selection names traces that are not in these files: {format_list(unknown)}")
    reasons = _get_strings(selection, "masks_off")
    if unknown := [reason for reason in reasons if reason not in MASK_REASONS]:
        raise ValueError(f'"masks_off" holds {unknown[0]!r}; expected any of {", ".join(MASK_REASONS[1:])}')
    crops = frozenset(_parse_crop(masked, name, span) for name, span in spans.items())
    return Edits(excluded, accepted, unmasked, crops, frozenset(map(MASK_REASONS.index, reasons)))
