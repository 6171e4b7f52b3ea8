from pathlib import Path

import numpy as np
import pytest

from smtrace.masks import find_masks, mask_table
from tests.masks.simulated import build_fret_traces

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public traces in ../shared are absent")


def load_recording(pattern):
    return build_fret_traces(
        [np.loadtxt(path, comments="%", usecols=(1, 2)) for path in sorted(DATA.glob(pattern))]
    )


@pytest.mark.parametrize("level", [1, 2])
def test_kinsoft_sets_without_blinks_are_kept_whole(level):
    assert not find_masks(load_recording(f"kinsoft_train/level{level}/trace_*.txt")).any()


def test_kinsoft_blinks_are_found_and_brief():
    table = mask_table(load_recording("kinsoft_train/level3/trace_*.txt"))
    assert len(table) > 0
    assert (table["stop"] - table["start"]).max() < 10


def test_varying_brightness_is_kept():
    assert np.mean(find_masks(load_recording("kinsoft_exp/ssb_set1/*.dat")) > 0) < 0.01


def test_every_nfkb_trace_starts_lit_and_ends_bleached():
    for _, mask in find_masks(load_recording("nfkb/*.dat")).groupby("trace"):
        assert not mask[:100].any()
        assert mask[-200:].all()
