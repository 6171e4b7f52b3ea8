from itertools import product

import numpy as np
import pytest

from smtrace.masks.dark_segments import find_viterbi_path
from smtrace.masks.ragged import Ragged


@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_best_of_all_paths_in_each_trace(seed):
    rng = np.random.default_rng(seed)
    lengths, cost = rng.integers(1, 13, 40), 4.0
    log_ratio = rng.uniform(-1.1, 1.1, lengths.sum())
    traces = Ragged.from_runs(np.repeat(np.arange(40), lengths))
    expected = []
    for own in np.split(log_ratio, traces.starts[1:]):
        paths = np.array(list(product([0, 1], repeat=len(own))))
        expected.extend(paths[np.argmax(paths @ own - cost / 2 * np.abs(np.diff(paths)).sum(axis=1))])
    np.testing.assert_array_equal(find_viterbi_path(log_ratio, traces, cost), expected)
