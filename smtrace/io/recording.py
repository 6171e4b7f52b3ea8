"""One trace, before it is validated and joined to the others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

FRET_CHANNELS = ("donor", "acceptor")
DIRECT_EXCITATION = "direct_excitation"


class Recording(NamedTuple):
    """One trace. Whatever the source does not state stays at its default."""

    name: str
    signal: np.ndarray  # (frame,) or (frame, channel)
    channels: tuple[str, ...] | None = None
    time: np.ndarray | None = None  # a timestamp per row, in `time_unit`
    step: float | None = None  # the stated time between frames, in `time_unit`
    time_unit: str | None = None  # a key of `options.SECONDS`, or "frame"
    signal_unit: str = ""
    notes: tuple[str, ...] = ()  # what was assumed or omitted, for the user
    mask: np.ndarray | None = None  # a code per row; 0 keeps it
    direct_excitation: np.ndarray | None = None  # acceptor emission under the acceptor's laser, per row
    coordinates: Mapping[str, Any] = {}  # scalars, such as `source_file` and `condition`
    may_alternate: bool = False  # whether the rows could alternate between two lasers

    def select_rows(self, rows: slice | np.ndarray) -> Recording:
        """Return the recording with only these rows."""
        fields = {name: getattr(self, name) for name in ("signal", "time", "mask", DIRECT_EXCITATION)}
        return self._replace(**{name: values[rows] for name, values in fields.items() if values is not None})
