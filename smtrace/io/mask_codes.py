"""The reasons for which a frame is masked. The code of a reason is its index."""

import numpy as np

MASK_REASONS = (
    "kept",
    "excluded",
    "donor bleached",
    "acceptor bleached",
    "blink",
    "saturated",
    "padding",
    "donor only",
    "multiple dyes",
    "too few frames",
    "too noisy",
    "other laser",
)
(
    KEPT,
    EXCLUDED,
    DONOR_BLEACHED,
    ACCEPTOR_BLEACHED,
    BLINK,
    SATURATED,
    PADDING,
    DONOR_ONLY,
    MULTIPLE_DYES,
    TOO_FEW_FRAMES,
    TOO_NOISY,
    OTHER_LASER,
) = range(len(MASK_REASONS))


def check_mask(codes: np.ndarray) -> None:
    """Refuse a mask that holds anything but a code for each frame."""
    if codes.ndim != 1 or not np.isin(codes, range(len(MASK_REASONS))).all():
        raise ValueError(
            f"the mask must hold integers from 0 to {len(MASK_REASONS) - 1}, one for each frame; "
            "0 keeps a frame and 1 excludes it"
        )
