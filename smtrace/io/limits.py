"""How much data smtrace takes. Readers check a declared size here before they allocate it."""

MAX_VALUES = 100_000_000
MAX_TRACES = 100_000
MAX_CHANNELS = 16
MAX_COMPRESSION_RATIO = 200  # how many times its own size an archive may unpack to
MIN_UNPACKED_LIMIT = 100_000_000  # bytes, whatever the compression ratio
MAX_UNPACKED_BYTES = 4_000_000_000
MAX_IMPLICIT_CHANNELS = 4  # an axis longer than this, and than the other one, is taken to run over frames


def check_values(count: int | float, description: str) -> None:
    """Reject more numbers than the limit, with the memory that they would need."""
    if count > MAX_VALUES:
        raise ValueError(
            f"{description}: {count:,.0f} values would need {count * 8 / 1e9:,.1f} GB of memory before "
            f"fitting; the limit is {MAX_VALUES:,} values. Split or downsample the data"
        )


def check_frames(frame_count: int, max_frames: int) -> None:
    """Reject more frames than a fit takes."""
    if frame_count > max_frames:
        raise ValueError(
            f"a fit of {frame_count:,} frames would need about {frame_count * 400 / 1e9:,.0f} GB; "
            f"the limit is {max_frames:,} frames. Fit it in parts, bin the frames, or give stride= (--stride)"
        )


def check_traces(count: int) -> None:
    """Reject more traces than the limit."""
    if count > MAX_TRACES:
        raise ValueError(f"{count:,} traces; the limit is {MAX_TRACES:,}. Split the data")


def check_unpacked(size: int, packed_size: int) -> None:
    """Reject compressed data that has a far higher compression ratio than traces do."""
    if size > compute_unpacked_limit(packed_size):
        raise ValueError(
            f"unpacks from {packed_size / 1e6:,.1f} MB to {size / 1e6:,.0f} MB or more, past the "
            f"{compute_unpacked_limit(packed_size) / 1e6:,.0f} MB allowed for its size. If you trust it, "
            "unpack it or save it uncompressed"
        )


def compute_unpacked_limit(packed_size: int) -> int:
    """Return how many bytes `packed_size` compressed bytes may become."""
    return min(max(MAX_COMPRESSION_RATIO * packed_size, MIN_UNPACKED_LIMIT), MAX_UNPACKED_BYTES)
