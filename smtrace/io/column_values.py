"""What the values of a column indicate about its content, where its name does not."""

import numpy as np

SAMPLE_SIZE = 10_000  # rows
MAX_LABEL_LEVELS = 32


def _sample_values(values: np.ndarray) -> np.ndarray:
    """Return finite values from along the entire column."""
    sample = values[:: max(len(values) // SAMPLE_SIZE, 1)].real
    return sample[np.isfinite(sample)]


def _get_leading_values(values: np.ndarray) -> np.ndarray:
    leading = values[:SAMPLE_SIZE].real.astype(float)
    return leading[np.abs(leading) < 1e300]


def _compute_steps(values: np.ndarray) -> np.ndarray:
    return np.diff(_get_leading_values(values))


def is_integer(values: np.ndarray) -> bool:
    """Return whether the column holds integers."""
    sample = _sample_values(values)
    return bool((sample == np.rint(sample)).all())


def is_evenly_increasing(values: np.ndarray) -> bool:
    """Return whether the column nearly always increases by the same step."""
    steps = _compute_steps(values)
    if len(steps) < 2 or np.count_nonzero(steps > 0) <= 0.8 * len(steps):
        return False
    median_step = np.median(steps)
    return bool(np.mean(np.abs(steps - median_step) <= 0.01 * median_step) > 0.8)


def is_increasing(values: np.ndarray) -> bool:
    """Return whether the column could be time, however uneven or coarsely rounded."""
    steps = _compute_steps(values)
    change_count = np.count_nonzero(steps)
    is_mostly_positive = change_count >= 6 and np.count_nonzero(steps > 0) > 0.9 * change_count
    return bool(is_mostly_positive) or is_evenly_increasing(values)


def is_row_counter(values: np.ndarray) -> bool:
    """Return whether the column mostly increases by exactly 1."""
    steps = _compute_steps(values)
    return len(steps) > 0 and bool(np.mean(steps == 1) > 0.5)


def find_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal finite values."""
    finite = values[np.isfinite(values)]
    starts = np.flatnonzero(np.r_[True, finite[1:] != finite[:-1]][: len(finite)])
    return finite[starts], np.diff(starts, append=len(finite))


def has_integer_runs(values: np.ndarray) -> bool:
    """Return whether the column holds integers in runs that average at least two rows."""
    if not is_integer(values):
        return False
    lengths = find_runs(values)[1]
    return 0 < 2 * len(lengths) <= lengths.sum()


def is_cyclic(values: np.ndarray) -> bool:
    """Return whether the column repeats one sequence, as the ids of a table that is sorted by time do."""
    leading = _get_leading_values(values)
    distinct_count = len(np.unique(leading))
    successor_count = len(np.unique(leading[:-1] + 1j * leading[1:]))
    return 3 * distinct_count <= len(leading) and successor_count <= 2 * distinct_count


def count_levels(values: np.ndarray) -> int:
    """Return the number of distinct values in the column."""
    return len(np.unique(_sample_values(values)))


def _compute_repeat_fraction(values: np.ndarray) -> float:
    steps = _compute_steps(values[:SAMPLE_SIZE][values[:SAMPLE_SIZE] != 0])  # zeros may be padding
    return float(np.mean(steps == 0)) if len(steps) else 0.0


def is_label(values: np.ndarray, signal: np.ndarray) -> bool:
    """Return whether the column is a state number or an idealized level beside a continuous `signal`."""
    level_count = count_levels(values)
    if level_count > MAX_LABEL_LEVELS:  # each trace of a stacked table can have its own levels
        return _compute_repeat_fraction(values) > 0.6 and _compute_repeat_fraction(signal) < 0.1
    if not level_count or is_integer(signal):
        return False
    is_state_number = is_integer(values) and np.abs(_sample_values(values)).max() <= MAX_LABEL_LEVELS
    return count_levels(signal) > (level_count if is_state_number else 10 * level_count)


def is_efficiency(values: np.ndarray, donor: np.ndarray, acceptor: np.ndarray) -> bool:
    """Return whether the column is acceptor / (donor + acceptor)."""
    rows = slice(None, None, max(len(values) // SAMPLE_SIZE, 1))
    with np.errstate(all="ignore"):
        error = _sample_values(values[rows] - acceptor[rows] / (donor[rows] * 1.0 + acceptor[rows]))
    return len(error) > 0 and bool(np.median(np.abs(error)) < 0.01)


def is_detector_pair(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns could be two detectors, and not a signal beside a ratio or a label."""
    samples = [np.abs(_sample_values(values), dtype=float) for values in (first, second)]
    if not all(map(len, samples)):
        return True
    low, high = sorted(np.quantile(sample, 0.75) for sample in samples)
    min_levels, max_levels = sorted((count_levels(first), count_levels(second)))
    has_label = min_levels <= MAX_LABEL_LEVELS and max_levels > 20 * min_levels
    return not (0 < low <= 1 and high > 50) and not has_label
