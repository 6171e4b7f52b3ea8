"""Statistics of groups that lie end to end: the frames of each trace, block or run."""

import numpy as np

from smtrace.io.indexing import index_frames

SD_PER_MEAN_DEVIATION = np.sqrt(np.pi / 2)  # of a normal distribution


class Ragged:
    """Consecutive groups, none of them empty, along the last axis of an array."""

    def __init__(self, starts: np.ndarray, size: int) -> None:
        self.starts, self.size = starts, size
        self.lengths = np.diff(starts, append=size)
        self.lasts = starts + self.lengths - 1

    @classmethod
    def from_runs(cls, *labels: np.ndarray) -> Ragged:
        """Start a group wherever one of the labels changes."""
        changes = np.logical_or.reduce([label[1:] != label[:-1] for label in labels])
        return cls(np.append(0, np.flatnonzero(changes) + 1), len(labels[0]))

    def split_blocks(self, width: int) -> tuple[Ragged, Ragged]:
        """Cut each group into blocks of about `width`; return the blocks, and the groups of blocks."""
        counts = np.maximum(self.lengths // width, 1)
        groups = Ragged(np.cumsum(counts) - counts, counts.sum())
        offsets = groups.index_elements() * groups.repeat_values(self.lengths) // groups.repeat_values(counts)
        return Ragged(groups.repeat_values(self.starts) + offsets, self.size), groups

    def repeat_values(self, per_group: np.ndarray) -> np.ndarray:
        return np.repeat(per_group, self.lengths, axis=-1)

    def index_elements(self) -> np.ndarray:
        return index_frames(self.lengths)

    def label_elements(self) -> np.ndarray:
        """Return the index of each element's group."""
        return self.repeat_values(np.arange(len(self.starts)))

    def is_at_edge(self, runs: Ragged) -> np.ndarray:
        """Return, for runs that subdivide these groups, whether each is the first or last of its group."""
        return np.isin(runs.starts, self.starts) | np.isin(runs.lasts, self.lasts)

    def get_previous(self, values: np.ndarray) -> np.ndarray:
        """Return the value before each one; the first of a group is its own predecessor."""
        return self._shift_values(values, 1, self.starts)

    def get_following(self, values: np.ndarray) -> np.ndarray:
        return self._shift_values(values, -1, self.lasts)

    def _shift_values(self, values: np.ndarray, shift: int, edges: np.ndarray) -> np.ndarray:
        shifted = np.roll(values, shift, axis=-1)
        shifted[..., edges] = values[..., edges]
        return shifted

    def dilate_flags(self, flags: np.ndarray) -> np.ndarray:
        return flags | self.get_previous(flags) | self.get_following(flags)

    def keep_final_run(self, flags: np.ndarray) -> np.ndarray:
        """Keep the flags that hold from there to the end of their group."""
        index = np.arange(self.size, dtype=np.int32)
        return index >= self.repeat_values(self.find_maxima((index + 1) * ~flags))

    def keep_initial_run(self, flags: np.ndarray) -> np.ndarray:
        """Keep the flags that hold from the start of their group up to there."""
        index = np.arange(self.size, dtype=np.int32)
        return index < self.repeat_values(self.find_minima(np.where(flags, self.size, index)))

    def sum_groups(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def find_maxima(self, values: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(values, self.starts, axis=-1)

    def find_minima(self, values: np.ndarray) -> np.ndarray:
        return np.fmin.reduceat(values, self.starts, axis=-1)

    def average_groups(
        self, values: np.ndarray, where: np.ndarray | None = None, empty: np.ndarray | float = 0.0
    ) -> np.ndarray:
        if where is None:
            return self.sum_groups(values) / self.lengths
        counts = self.sum_groups(where)
        return np.where(counts > 0, self.sum_groups(values * where) / np.maximum(counts, 1), empty)

    def find_peaks(self, values: np.ndarray) -> np.ndarray:
        """Return the highest value that two neighbours reach, which a lone spike cannot raise."""
        pairs = np.minimum(values, self.get_previous(values))
        pairs[..., self.starts] = np.minimum(values, self.get_following(values))[..., self.starts]
        return self.find_maxima(pairs)

    def estimate_sd(self, residuals: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Return a standard deviation that heavy tails barely raise."""
        return SD_PER_MEAN_DEVIATION * self.average_groups(np.abs(residuals), where)

    def estimate_noise(self, values: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """Return the standard deviation of white noise, from the changes between neighbours."""
        return self.estimate_sd(values - self.get_previous(values), where) / np.sqrt(2)
