from io import BytesIO

import arviz as az
import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import smtrace as smt
from tests.simulated.fits import AWKWARD_NAMES, fit_drifting_trace, fit_fret_traces
from tests.simulated.ground_truth import build_flat_truth, build_hopping_truth, build_truth
from tests.simulated.paths import DT, build_transition, draw_white_noise, simulate_markov_path


@pytest.fixture
def ax():
    return Figure().subplots()


def list_texts(figure):
    """Draw the figure, which is when bad mathtext fails, and return its text."""
    figure.savefig(BytesIO(), format="raw", dpi=40)
    return [text.get_text() for text in figure.findobj(Text)]


def get_line_values(ax, colour):
    lines = [line for line in ax.lines if to_hex(line.get_color()) == to_hex(colour)]
    values = np.concatenate([line.get_ydata() for line in lines])
    return values[~np.isnan(values)]


@pytest.mark.parametrize(
    ("build_result", "expected"),
    [
        (fit_fret_traces, ["FRET efficiency", "acceptor", "Time (s)"]),
        (build_flat_truth, ["No jump was seen"]),
        (lambda: build_hopping_truth(*[10] * 9, channels=4), ["From", "To"]),
        (
            lambda: build_hopping_truth(3, 300, 20, 9, channels=2, level_index=[0, 0, 1, 2]),
            ["Channel 1", "level 0"],
        ),
    ],
)
def test_summary_of_a_reopened_file(build_result, expected, tmp_path):
    smt.save(build_result(), tmp_path / "result.nc")
    assert set(expected) <= set(list_texts(smt.plot.summary(az.from_netcdf(tmp_path / "result.nc"))))


@pytest.mark.parametrize("corrected", [False, True])
def test_path_is_the_level_plus_drift_in_each_states_colour(ax, corrected):
    assert smt.plot.trace(fit_drifting_trace(), corrected=corrected, ax=ax) is ax
    table = smt.trace_table(fit_drifting_trace())
    for state, rows in table.groupby("state"):
        expected = rows["level"] + (not corrected) * rows["drift"]
        np.testing.assert_allclose(
            get_line_values(ax, smt.plot.state_colours(fit_drifting_trace())[state])[::2], expected
        )


def test_a_level_has_the_colour_of_its_first_state():
    idata = build_hopping_truth(5, 50, 10, level_index=[0, 0, 1])
    first, _, last = smt.plot.state_colours(idata)
    assert smt.plot.state_colours(idata, "levels") == [first, last]


def test_masks_are_shaded_where_they_lie(ax):
    smt.plot.trace(fit_fret_traces(), ax=ax)
    assert not np.isnan(ax.lines[0].get_ydata()).any()
    (span,) = ax.collections[-1].get_paths()
    np.testing.assert_allclose(
        span.get_extents().intervalx,
        (smt.mask_table(fit_fret_traces()).loc[0, ["start", "stop"]].astype(int) - 0.5) * DT,
    )


def test_a_million_frames_become_few_points_that_keep_their_spikes(ax):
    path = simulate_markov_path(build_transition(5000, 5000), 1_000_000)
    signal = path + 0.1 * draw_white_noise(len(path))
    signal[[123_457, 777_777, 5]] = 50, -40, np.nan
    smt.plot.trace(build_truth(signal, path, [0, 1], 0.1, build_transition(5000, 5000)), ax=ax)
    assert max(len(line.get_xdata()) for line in ax.lines) <= 4000
    time, drawn = ax.lines[0].get_data()
    assert (drawn.max(), drawn.min()) == (50, -40)
    assert time[drawn.argmax()] == pytest.approx(123_457 * DT, abs=500 * DT)


def test_unfitted_traces_windows_and_lone_frames(ax):
    smt.plot.trace(
        [draw_white_noise(9), np.array([1, 2, np.nan, 4, np.nan, 6, 7.0])], 1, window=(1, 6), ax=ax
    )
    assert ax.get_xlim() == (0.5, 6.5)
    assert ax.get_xlabel() == "Time (frames)"
    assert ax.lines[1].get_ydata().tolist() == [2, 4]


def test_summary_leaves_out_most_of_a_masked_end():
    idata = build_truth(draw_white_noise(1000), [0] * 100 + [-1] * 900, [0], 1.0, np.ones((1, 1)))
    assert 100 * DT < smt.plot.summary(idata).axes[0].get_xlim()[1] < 150 * DT


def test_a_trace_that_is_masked_throughout(ax):
    idata = build_truth(
        [draw_white_noise(50), draw_white_noise(50)], [-1] * 50 + [0] * 50, [0], 1.0, np.ones((1, 1))
    )
    assert "excluded" in list_texts(smt.plot.trace(idata, ax=ax).figure)


@pytest.mark.parametrize("channel", [None, 0])
def test_names_are_not_read_as_mathematics(ax, channel):
    name = AWKWARD_NAMES[2]
    traces = smt.as_traces({name: draw_white_noise((20, 2))}).assign_coords(channel=[name, "_b"])
    drawn = list_texts(
        smt.plot.trace(traces.assign_attrs(signal_unit="$^$"), name, channel=channel, ax=ax).figure
    )
    assert sum(name in text.replace(r"\$", "$") for text in drawn) == 2


def test_arrows_run_from_source_to_target_with_their_rate(ax):
    transition = np.array([[0.9, 0.1], [0.0, 1.0]])
    smt.plot.rates(build_truth(draw_white_noise(100), [0] * 50 + [1] * 50, [0, 1], 1.0, transition), ax=ax)
    source, _, arrow = ax.patches
    assert arrow.get_edgecolor() == source.get_facecolor()
    assert arrow.get_path().vertices[0, 0] < 0 < arrow.get_path().vertices[2, 0]
    assert [text.get_text() for text in ax.texts] == ["0", "1", "2.0"]


def test_panels_draw_their_tables():
    idata, axes = fit_drifting_trace(), Figure().subplots(4)
    observed = smt.plot.histogram(idata, log=True, ax=axes[0]).patches[0].get_data().values
    np.testing.assert_array_equal(observed, smt.histogram(idata)["observed"])
    image = smt.plot.transitions(idata, ax=axes[1]).images[0].get_array()
    np.testing.assert_array_equal(image, smt.transition_density(idata).pivot(index="after", columns="before"))
    model = smt.plot.dwells(idata, ax=axes[2]).lines[0].get_ydata()
    np.testing.assert_array_equal(model, smt.survival(idata)["model"][: len(model)])
    assert sum(bar.get_height() for bar in smt.plot.counts(idata, ax=axes[3]).patches) == pytest.approx(2)


def test_only_a_panel_without_axes_uses_pyplot_and_no_setting_changes():
    pyplot.switch_backend("agg")
    settings, figures = dict(mpl.rcParams), pyplot.get_fignums()
    assert smt.plot.summary(build_flat_truth())._repr_png_()[1:4] == b"PNG"
    assert pyplot.get_fignums() == figures
    assert smt.plot.counts(build_flat_truth()) is pyplot.gca()
    pyplot.close()
    assert dict(mpl.rcParams) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trace": 3}, "no trace 3"),
        ({"channel": "red"}, "no channel 'red'"),
        ({"window": (900, None)}, "holds no frame"),
    ],
)
def test_invalid_arguments_are_named(ax, options, message):
    with pytest.raises(ValueError, match=message):
        smt.plot.trace(fit_fret_traces(), ax=ax, **options)
