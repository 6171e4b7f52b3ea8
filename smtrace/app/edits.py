"""A user's edits to traces, and the traces that they leave to be fitted."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import smtrace as smt
from smtrace.app.code_generation import Code, format_call
from smtrace.experiments import screen_molecules
from smtrace.io.mask_codes import MASK_REASONS
from smtrace.masks.screening import SCREENING_CODES


class Crop(NamedTuple):
    name: str
    start: int
    stop: int


@dataclass(frozen=True)
class Edits:
    """Edits by trace name. Masks are found before them, so a crop does not move a mask."""

    excluded: frozenset[str] = frozenset()
    accepted: frozenset[str] = frozenset()  # although screening rejects them
    unmasked: frozenset[str] = frozenset()
    crops: frozenset[Crop] = frozenset()
    disabled_codes: frozenset[int] = frozenset()  # of masks, in all traces

    def __bool__(self) -> bool:
        return self != Edits()

    @cached_property
    def spans(self) -> dict[str, tuple[int, int]]:
        return {crop.name: (crop.start, crop.stop) for crop in sorted(self.crops)}

    def toggle_member(self, field: str, member: str | int) -> Edits:
        return replace(self, **{field: getattr(self, field) ^ {member}})

    def set_crop(self, name: str, span: tuple[int, int] | None) -> Edits:
        others = frozenset(crop for crop in self.crops if crop.name != name)
        return replace(self, crops=others | {Crop(name, *span)} if span else others)


class MaskedTraces:
    """Traces as read, with the masks and rejections that `fit` would apply to them."""

    def __init__(self, traces: xr.Dataset, **mask_options: Any) -> None:
        self.has_stored_mask, self._mask_options = "mask" in traces and not mask_options, mask_options
        find_masks = partial(smt.find_masks, traces, **mask_options)
        self.traces = traces if self.has_stored_mask else traces.assign(mask=find_masks())
        self.names: list[str] = traces["trace_name"].to_numpy().tolist()
        self.indices = {name: index for index, name in enumerate(self.names)}
        self._trace, codes = traces["trace"].to_numpy(), self.traces["mask"].to_numpy()
        self.lengths = np.bincount(self._trace)
        self._starts = self.lengths.cumsum() - self.lengths
        rejection_codes = np.maximum.reduceat(codes * np.isin(codes, SCREENING_CODES), self._starts)
        self.rejections = {
            self.names[index]: MASK_REASONS[rejection_codes[index]]
            for index in np.flatnonzero(rejection_codes * (not self.has_stored_mask))
        }
        # The codes with every rejection overruled.
        self._accepted_codes = find_masks(include=self.rejections).to_numpy() if self.rejections else codes
        self.statistics = screen_molecules(self.traces).select_dtypes("number")  # a row per trace
        self.statistics.insert(0, "frames", self.lengths)
        self.frame_counts = {
            code: int(count) for code, count in enumerate(np.bincount(self._accepted_codes)) if code and count
        }

    def restrict_edits(self, edits: Edits) -> Edits:
        """Return the edits that have an effect on these traces."""
        return Edits(
            edits.excluded.intersection(self.names),
            edits.accepted.intersection(self.rejections),
            edits.unmasked.intersection(self.names),
            frozenset(crop for crop in edits.crops if crop.name in self.indices),
            edits.disabled_codes.intersection(self.frame_counts),
        )

    def is_rejected(self, name: str, edits: Edits) -> bool:
        return name in self.rejections and name not in edits.accepted

    def is_included(self, name: str, edits: Edits) -> bool:
        return name not in edits.excluded and not self.is_rejected(name, edits)

    def toggle_inclusion(self, name: str, edits: Edits) -> Edits:
        if name not in self.rejections:
            return edits.toggle_member("excluded", name)
        accepted = edits.accepted - {name} if self.is_included(name, edits) else edits.accepted | {name}
        return replace(edits, accepted=accepted, excluded=edits.excluded - {name})

    def _get_frames(self, name: str) -> slice:
        index = self.indices[name]
        return slice(self._starts[index], self._starts[index] + self.lengths[index])

    def _compute_codes(self, name: str, edits: Edits) -> np.ndarray:
        if self.is_rejected(name, edits):
            return self.traces["mask"].to_numpy()[self._get_frames(name)]
        codes = self._accepted_codes[self._get_frames(name)]
        return codes * ~(np.isin(codes, list(edits.disabled_codes)) | (name in edits.unmasked))

    def get_trace(self, name: str, edits: Edits) -> xr.Dataset:
        """Return one trace, uncropped, with its edited mask."""
        trace = self.traces.isel(frame=self._get_frames(name), trace_name=[self.indices[name]])
        trace = trace.assign(mask=("frame", self._compute_codes(name, edits)))
        return trace.assign_coords(trace=("frame", np.zeros(trace.sizes["frame"], np.int32)))

    def apply_edits(self, edits: Edits) -> xr.Dataset:
        """Return the traces to fit. Rejected ones stay, masked, so that the result reports them."""
        edits = self.restrict_edits(edits)
        if not any(self.is_included(name, edits) for name in self.names):
            raise ValueError("every trace is excluded; include at least one")
        codes = np.concatenate([self._compute_codes(name, edits) for name in self.names])
        keep = [name for name in self.names if name not in edits.excluded]
        return smt.select_traces(self.traces.assign(mask=("frame", codes)), keep, edits.spans or None)

    def format_edits(self, edits: Edits) -> list[str]:
        """Return Python lines that turn `traces`, as read, into the result of `apply_edits`."""
        edits = self.restrict_edits(edits)
        options = self._mask_options | ({"include": sorted(edits.accepted)} if edits.accepted else {})
        lines: list[str] = [format_call("traces['mask'] = smt.find_masks", Code("traces"), **options)]
        lines *= not self.has_stored_mask
        if edits.disabled_codes or edits.unmasked:
            reasons = ", ".join(MASK_REASONS[code] for code in sorted(edits.disabled_codes)) or "no reason"
            lines += [
                "names = traces['trace_name'].values[traces['trace']]",
                f"is_unmasked = traces['mask'].isin({sorted(edits.disabled_codes)})  # {reasons}",
                format_call("is_unmasked |= np.isin", Code("names"), sorted(edits.unmasked)),
            ]
            if rejected := sorted(self.rejections.keys() - edits.accepted):
                lines.append(format_call("is_unmasked &= ~np.isin", Code("names"), rejected) + "  # rejected")
            lines.append("traces['mask'] = traces['mask'].where(~is_unmasked, 0)")
        selection: dict[str, Any] = {"crop": edits.spans} if edits.crops else {}
        if edits.excluded:
            lines.append(f"excluded = {sorted(edits.excluded)!r}")
            lines.append("keep = [name for name in traces['trace_name'].values if name not in excluded]")
            selection["keep"] = Code("keep")
        if selection:
            lines.append(format_call("traces = smt.select_traces", Code("traces"), **selection))
        return lines

    def describe_edits(self, edits: Edits) -> dict[str, list[str]]:
        """Return the traces or mask reasons that each kind of edit concerns."""
        edits = self.restrict_edits(edits)
        description = {
            "Excluded": sorted(edits.excluded),
            "Included despite screening": sorted(edits.accepted),
            "Cropped": [f"{name} (frames {start} to {stop})" for name, start, stop in sorted(edits.crops)],
            "Unmasked": sorted(edits.unmasked),
            "Masks turned off": [MASK_REASONS[code] for code in sorted(edits.disabled_codes)],
        }
        return {label: items for label, items in description.items() if items}

    def describe_trace(self, name: str, edits: Edits) -> str:
        """Return the marks of one trace in a list, such as "excluded, cropped"."""
        marks = {
            "excluded": name in edits.excluded,
            f"rejected: {self.rejections.get(name)}": self.is_rejected(name, edits),
            f"overruled: {self.rejections.get(name)}": name in self.rejections and name in edits.accepted,
            "cropped": name in edits.spans,
            "unmasked": name in edits.unmasked,
        }
        return ", ".join(mark for mark, applies in marks.items() if applies)
