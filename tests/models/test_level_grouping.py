import numpy as np
import pytest

from smtrace.models.level_grouping import group_levels


@pytest.mark.parametrize(
    ("level", "lifetime", "correlation", "offset_sd", "groups"),
    [
        pytest.param([0, 2.5], [3, 3], 0.0, 0, [0, 1], id="brief states in white noise"),
        pytest.param([0, 0.8], [3, 3], 0.0, 0, [0, 0], id="brief states within the noise"),
        pytest.param([0, 0.8], [200, 200], 0.4, 0, [0, 1], id="long dwells within the noise"),
        pytest.param([0, 6, 16], [90, 1.2, 90], 0.5, 0, [0, 0, 1], id="the rise of a filtered jump"),
        pytest.param([0, 6, 16], [90, 1.2, 90], 0.0, 0, [0, 1, 2], id="an unfiltered intermediate"),
        pytest.param([0, 6, 16], [90, 6, 90], 0.5, 0, [0, 1, 2], id="an intermediate that outlasts the rise"),
        pytest.param([0, 16, 30], [90, 90, 1.2], 0.5, 0, [0, 1, 2], id="a brief state beyond the others"),
    ],
)
def test_which_states_share_a_level(level, lifetime, correlation, offset_sd, groups):
    level = np.array(level, float)[:, None]
    actual = group_levels(level, np.ones_like(level), np.array(lifetime, float), correlation, offset_sd**2)
    assert actual.tolist() == groups


def test_scatter_between_traces_groups_substates_but_leaves_two_levels():
    level, variance, lifetime = np.array([[0.0], [1.5], [4.0]]), np.ones((3, 1)), np.full(3, 10.0)
    assert group_levels(level, variance, lifetime, 0).tolist() == [0, 1, 2]
    for offset_variance in (0.4, 25.0):
        assert group_levels(level, variance, lifetime, 0, offset_variance).tolist() == [0, 0, 1]
