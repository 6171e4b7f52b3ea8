"""Seeded property tests of the parsers: what is written is read back, and corruption is a ValueError."""

import json
import linecache
import re
import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smtrace import read
from tests.io import layouts

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
seeds = st.integers(0, 2**32 - 1)


def assert_valid_or_rejected(path, **options):
    try:
        traces = read(path, **options)
    except ValueError as error:
        cause = error
        while (
            cause.__cause__
            and "cannot be" not in str(cause)
            and not re.search("values are not|cells, but", str(cause))
        ):
            cause = cause.__cause__
        frame = cause.__traceback__
        while frame.tb_next:
            frame = frame.tb_next
        line = linecache.getline(frame.tb_frame.f_code.co_filename, frame.tb_lineno)
        assert "smtrace" in frame.tb_frame.f_globals["__name__"] and "raise" in line, (
            f"a library's own error reached the user: {error}"
        )
    else:
        assert not np.isinf(traces.signal).any() and np.isfinite(traces.time).all()
        assert 0 < traces.dt < np.inf and traces.trace[-1] == traces.sizes["trace_name"] - 1


@seeded
@given(
    seed=seeds,
    frames=st.integers(3, 60),
    dt=st.sampled_from([1e-5, 0.002, 0.1, 0.25]),
    scale=st.sampled_from([1e-12, 1.0, 1e3, 1e9]),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Run 12\n", "# 3 mW, 20 C\n\n"]),
    named=st.booleans(),
)
def test_text_is_read_back(write_file, seed, frames, dt, scale, marks, end, title, named):
    separator, decimal = marks
    signal = np.random.default_rng(seed).normal(size=(frames, 2)) * scale
    rows = [[f"{v:.9e}".replace(".", decimal) for v in row] for row in np.c_[np.arange(frames) * dt, signal]]
    traces = read(
        write_file([["t", "donor", "acceptor"]] * named + rows, top=title, separator=separator, end=end)
    )
    assert_allclose(traces.signal, signal, rtol=1e-8)
    assert (traces.dt, list(traces.channel)) == (pytest.approx(dt), ["donor", "acceptor"])


@seeded
@given(seed=seeds, dt=st.floats(1e-6, 0.9), start=st.integers(0, 10**5), drop_probability=st.floats(0, 0.4))
def test_dropped_frames_keep_their_index(write_file, seed, dt, start, drop_probability):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(100) >= drop_probability)
    traces = read(write_file(np.c_[(start + kept) * dt, rng.normal(size=len(kept))]))
    assert_array_equal(np.flatnonzero(np.isfinite(traces.signal)), kept - kept[0])
    assert traces.dt == pytest.approx(dt, rel=1e-6)


TOKENS = [*'0123456789,,;\t\t \n\n\n.-e"#%(', "nan", "inf", "1e308", "time", "donor", "acceptor", "mol", "ms"]
layout_options = st.sampled_from([None, None, "channels", "traces", "pairs", "stacked", "rows"])


@seeded
@given(tokens=st.lists(st.sampled_from(TOKENS), max_size=40), layout=layout_options)
def test_any_text(write_file, tokens, layout):
    assert_valid_or_rejected(write_file("".join(tokens)), layout=layout)


@seeded
@given(
    edits=st.lists(st.tuples(st.integers(0, 300), st.sampled_from(TOKENS)), max_size=4), named=st.booleans()
)
def test_corrupt_text(write_file, fret, edits, named):
    text = write_file(fret[:15], separator=",", top="time,donor,acceptor\n" * named).read_text()
    for index, token in edits:
        text = text[:index] + token + text[index + 1 :]
    assert_valid_or_rejected(write_file(text))


@seeded
@given(frames=st.integers(-2, 6), series=st.integers(-2, 6), body=st.binary(max_size=48), fits=st.booleans())
def test_any_ha_file(tmp_path, frames, series, body, fits):
    size = 2 * abs(frames * series)
    content = struct.pack("<ih", frames, series) + (body.ljust(size)[:size] if fits else body)
    (tmp_path / "a.traces").write_bytes(content)
    assert_valid_or_rejected(tmp_path / "a.traces")


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "donor", "time"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["donor", "x"]), inner),
    max_leaves=5,
)


@seeded
@given(field=st.integers(0, 11), value=json_values)
def test_json_with_any_field_replaced(write_file, field, value):
    channel = {"channel_type": "donor", "data": [1, 5, 2], "exposure_time": 0.1}
    trace = {"channels": [channel], "metadata": {}}
    entry = {"id": "a", "index": [1, 2, 3], "values": [[1, 2], [5, 1], [2, 2]], "attr": {}}
    openfret, smd = {"traces": [trace]}, {"columns": ["donor", "acceptor"], "data": [entry]}
    fields = [(part, key) for part in (channel, trace, openfret, entry, smd) for key in part]
    part, key = fields[field]
    part[key] = value
    assert_valid_or_rejected(write_file(json.dumps(openfret if field < 6 else smd), "a.json"))


@pytest.mark.parametrize("file_format", ["spartan", "qdf", "atf"])
def test_corrupt_header_is_read_or_refused(tmp_path, file_format):
    rng = np.random.default_rng(0)
    cube = layouts.simulate_cube(rng, 2, 12)
    if file_format == "qdf":
        layouts.write_qdf(path := tmp_path / "a.qdf", cube[..., 0])
    else:
        path, _ = getattr(layouts, f"write_{file_format}")(tmp_path, cube)
    content = np.fromfile(path, np.uint8)
    header_size = {"spartan": 50, "qdf": len(content), "atf": 170}[file_format]
    for _ in range(150):
        corrupt = content[: None if rng.random() < 0.8 else rng.integers(1, len(content))].copy()
        corrupt[rng.integers(min(header_size, len(corrupt)), size=2)] = rng.choice(
            [0, 1, 9, 10, 34, 49, 255], 2
        )
        corrupt.tofile(path)
        assert_valid_or_rejected(path, format=file_format)
