"""Draw long traces with few points, keeping every spike."""

import numpy as np

COLUMNS = 2000  # more than a page has pixels across


class Decimator:
    """Turns values along evenly spaced times into points. Past two frames a column, only extremes remain."""

    def __init__(self, time: np.ndarray, dt: float) -> None:
        self.is_full_resolution = len(time) <= 2 * COLUMNS
        self.time = time
        self.starts = np.arange(0, len(time), 1 if self.is_full_resolution else -(-len(time) // COLUMNS))
        edges = np.append(time[self.starts], time[-1] + dt) - dt / 2
        self.sides = edges.repeat(2)[1:-1]  # the left and right side of each column
        self.centres = (edges[1:] + edges[:-1]) / 2

    def reduce_min(self, values: np.ndarray) -> np.ndarray:
        return np.fmin.reduceat(values, self.starts)

    def reduce_max(self, values: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(values, self.starts)

    def reduce_mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, dtype=float) / np.diff(self.starts, append=len(values))

    def build_steps(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a line that holds each frame's value for the whole frame."""
        return self.sides, np.column_stack([self.reduce_min(values), self.reduce_max(values)]).ravel()

    def build_line(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a line through the frames."""
        return (self.time, values) if self.is_full_resolution else self.build_steps(values)
