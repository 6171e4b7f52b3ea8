"""What a path leaves of the signal: the input of every detector, in the search and in the checks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smtrace.io.indexing import index_frames
from smtrace.models.autoregression import whiten_residuals

CLIP = 4.0  # standard deviations; keeps a few spikes from deciding a statistic


@dataclass(frozen=True)
class Residuals:
    """Arrays are (frame, channel) unless noted, with the traces end to end."""

    values: np.ndarray  # in standard deviations; NaN where a frame is missing or an outlier
    level: np.ndarray  # of each frame's state
    sd: np.ndarray
    label: np.ndarray  # (frame,) the index of that level
    lengths: np.ndarray  # (trace,)
    partial_correlation: np.ndarray  # (channel, lag), as fitted
    dt: float

    @cached_property
    def frame_index(self) -> np.ndarray:
        return index_frames(self.lengths)

    @cached_property
    def jump_indices(self) -> np.ndarray:
        """The first frame after each change of level."""
        return np.flatnonzero((np.diff(self.label, prepend=0) != 0) & (self.frame_index > 0))

    @cached_property
    def continues(self) -> np.ndarray:
        """Whether each frame is in the dwell of the frame before."""
        continues = self.frame_index > 0
        continues[self.jump_indices] = False
        return continues

    @cached_property
    def settled(self) -> np.ndarray:
        """`values` without the two frames around each jump, which a filter may have mixed."""
        values = self.values.copy()
        values[self.jump_indices] = values[self.jump_indices - 1] = np.nan
        return values

    @cached_property
    def innovations(self) -> np.ndarray:
        """`settled`, less what the fitted autoregression predicts, with unit variance."""
        return whiten_residuals(self.settled, self.continues, self.partial_correlation)

    @cached_property
    def innovation_sd(self) -> np.ndarray:
        """The (channel,) typical size of an innovation, in the units of `level`."""
        typical = np.nanmedian(self.sd[:: 1 + len(self.sd) // 1000], axis=0)
        return typical * np.sqrt(1 - self.partial_correlation**2).prod(axis=1)

    def sample_innovations(self, max_count: int) -> np.ndarray:
        """Return evenly spaced `innovations` of frames that have every channel."""
        complete = self.innovations[~np.isnan(self.innovations).any(axis=1)]
        return complete[:: 1 + len(complete) // max_count]


def compute_overdispersion(series: np.ndarray, size: int) -> float:
    """Return by how many standard errors the means of runs of `size` vary more than those of white noise."""
    block_count = len(series) // max(size, 1)
    if block_count <= 3 or size < 2 or not series.var():
        return 0.0
    means = series[: block_count * size].reshape(block_count, size).mean(axis=1)
    return float((size * means.var() / series.var() - 1) * np.sqrt(block_count / 2 / (1 - 1 / size)))
