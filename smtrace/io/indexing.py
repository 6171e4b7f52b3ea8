"""Indices of traces that lie end to end."""

import numpy as np


def index_frames(lengths: np.ndarray) -> np.ndarray:
    """Return each frame's index within its trace."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
