"""Refuse a fit that would not fit in memory, before it starts."""

from smtrace.inference.problem import SLOT_COUNTS
from smtrace.models.settings import Model
from smtrace.models.unmasked_data import UnmaskedData
from smtrace.runtime import count_cores

MAX_FRAMES = 50_000_000
MAX_BYTES = 32e9


def check_memory(data: UnmaskedData, model: Model, chains: int) -> None:
    """Raise a ValueError, with an estimate of the memory needed, for a fit past the limits."""
    frames, channels = data.signal.shape
    slots = SLOT_COUNTS[0] if model.grows else model.slots
    nodes = max(model.nodes) if isinstance(model.nodes, tuple) else model.nodes or 32
    per_chain = frames * (50 + 6 * slots) + len(data.lengths) * channels * 100 * (slots + nodes) ** 2
    needed = frames * (60 + 80 * channels + 40 * chains) + min(chains, count_cores()) * per_chain
    if frames > MAX_FRAMES or needed > MAX_BYTES:
        raise ValueError(
            f"a fit of {frames:,} frames in {len(data.lengths):,} traces would need about "
            f"{needed / 1e9:.0f} GB; the limits are {MAX_FRAMES:,} frames and {MAX_BYTES / 1e9:.0f} GB. "
            "Fit it in parts, bin the frames, or use fewer states or nodes"
        )
