"""Give the same state the same number in every draw.

The chains hold states in slots, in any order, with strays and empty slots among them. The reported
states are those of a reference draw. In every draw each of them is matched to one slot; any other
occupied slot joins the reported state nearest to it, if one is near.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

NEAR = 3.0  # standard deviations within which a stray's frames count towards a state


class Slots(NamedTuple):
    """Draws of every slot, in working units; each begins with (draw, slot)."""

    level: np.ndarray  # (..., channel)
    variance: np.ndarray  # (..., channel)
    rows: np.ndarray  # (draw, slot, slot) per substep
    start: np.ndarray
    occupancy: np.ndarray

    def centre_levels(self) -> Slots:
        """Return the draws less each one's mean level, which the traces' own baselines leave uncertain."""
        weight = (self.occupancy[..., None] + 1e-9) / (self.occupancy + 1e-9).sum(axis=1)[:, None, None]
        return self._replace(level=self.level - (weight * self.level).sum(axis=1, keepdims=True))

    def compute_features(self) -> np.ndarray:
        """Return what besides the level tells states apart: noise, exit probability and occupancy."""
        leaving = 1 - np.diagonal(self.rows, axis1=1, axis2=2)
        rest = np.stack([np.log(leaving + 1e-6), np.log(self.occupancy + 0.5)], axis=-1)
        return np.concatenate([np.log(self.variance), rest], axis=-1)


def match_slots(slots: Slots, draw: int, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each (draw, slot)'s reported state, and its weight in that state.

    The reported states are the slots `reference` of `draw`, in that order.
    """
    features = slots.compute_features()
    level, variance = slots.level[draw, reference, None], slots.variance[draw, reference, None]
    broader = np.maximum(slots.variance[:, None] - variance, 0)  # a broader slot is further
    distance = (((slots.level[:, None] - level) ** 2 + broader) / variance).sum(axis=-1)
    unlike = ((features[:, None] - features[draw, reference, None]) ** 2).sum(axis=-1)
    cost = 10 * np.log1p(distance) + np.minimum(unlike, 50) + 20 * (slots.occupancy[:, None] == 0)
    return _solve_assignments(slots, cost, distance + 1e-2 * np.minimum(unlike, 50))


def _solve_assignments(slots: Slots, cost: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each state its cheapest slot. Any other slot goes to the nearest state, with no weight if far."""
    state, weight = distance.argmin(axis=1), slots.occupancy * (distance.min(axis=1) < NEAR**2)
    for number, costs in enumerate(cost):
        states, matched = linear_sum_assignment(costs)
        state[number, matched] = states
        weight[number, matched] = slots.occupancy[number, matched] + 1e-9  # it counts even if empty
    return state, weight


def compute_group_fractions(member: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return (draw, group, state): shares of each group's frames. `member` is (..., state, group)."""
    shares = (member * (frames[..., None] + 1e-300)).mT
    return shares / shares.sum(axis=-1, keepdims=True)


def merge_slots(slots: Slots, state: np.ndarray, weight: np.ndarray) -> Slots:
    """Return the draws of the reported states. Transitions into empty slots are left out."""
    member = (state[..., None] == np.arange(state.max() + 1)) & (weight[..., None] > 0)
    share = compute_group_fractions(member, weight)
    level = share @ slots.level
    offsets = slots.level - np.take_along_axis(level, state[..., None], axis=1)
    rows, start = share @ slots.rows @ member + 1e-300, (slots.start[:, None] @ member)[:, 0] + 1e-300
    return Slots(
        level,
        share @ (slots.variance + offsets**2),
        rows / rows.sum(axis=-1, keepdims=True),
        start / start.sum(axis=-1, keepdims=True),
        (slots.occupancy[:, None] @ member)[:, 0],
    )
