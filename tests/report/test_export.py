import math
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

import smtrace as smt
from smtrace.analysis.verdict import Finding, Verdict
from smtrace.report.export import export_summary
from smtrace.report.formatting import format_interval
from smtrace.report.page import get_environment
from smtrace.report.summary import Summary
from tests.peptide.cases import SEQUENCE, simulate_reads
from tests.simulated.fits import AWKWARD_NAMES, fit_fret_traces
from tests.simulated.ground_truth import build_flat_truth, build_truth
from tests.simulated.paths import build_transition, draw_white_noise, simulate_markov_path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    written = smt.export(fit_fret_traces(), directory)
    assert sorted(written) == sorted(directory.glob("[!.]*"))
    return directory


def read_report(directory):
    return (directory / "report.html").read_text(encoding="utf-8")


def test_tables_hold_the_numbers_of_the_result(directory):
    idata = smt.load(directory / "posterior.nc")
    rates, frames = pd.read_csv(directory / "rates.csv"), pd.read_csv(directory / "idealized.csv")
    pd.testing.assert_frame_equal(rates.drop(columns="time_unit"), smt.rates(idata))
    assert set(rates["time_unit"]) == {"s"}
    np.testing.assert_allclose(pd.read_csv(directory / "states.csv")["efficiency"], [0.8, 0.3], atol=0.02)
    np.testing.assert_array_equal(frames["state"], smt.idealize(idata)["state"])
    np.testing.assert_allclose(frames["level_acceptor"], smt.idealize(idata)["level"][:, 1], atol=0.01)
    assert pd.read_csv(directory / "dwells.csv")["frames"].sum() == (frames["mask"] == "kept").sum()
    assert pd.read_csv(directory / "masks.csv")["reason"].tolist() == ["donor bleached"]


@pytest.mark.parametrize("name", ["dwells.csv", "idealized.csv"])
def test_names_stay_text_in_tables(directory, name):
    assert pd.read_csv(directory / name)["trace"].unique().tolist() == [
        AWKWARD_NAMES[0],
        "'=1+1",
        AWKWARD_NAMES[2],
    ]


def test_report_is_self_contained_and_starts_with_the_verdict(directory):
    page = read_report(directory)
    assert re.search("<h2>(.*)</h2>", page)[1] == smt.diagnose(fit_fret_traces()).headline
    assert set(re.findall(r'(?:src|href)="(.{14})', page)) == {"data:image/png"}
    for text in (
        "Sgouralis",
        "1612.06433",
        "2,400 frames of 0.05 s",
        *smt.terms(fit_fret_traces())["reason"],
    ):
        assert text in unescape(page)


def test_names_and_notes_stay_text_in_the_report(directory):
    page = read_report(directory)
    for text in (AWKWARD_NAMES[0], "<b>a note</b>"):
        assert text not in page
        assert text in unescape(page)


def test_awkward_channels_tiny_units_and_states_that_share_a_level(tmp_path):
    transition = build_transition(4, 40, 10)
    path = simulate_markov_path(transition, 600)
    traces = smt.as_traces(1e-12 * (path[:, None] // 2 + 0.1 * draw_white_noise((600, 3)))).assign_coords(
        channel=AWKWARD_NAMES
    )
    smt.export(build_truth(traces, path, [0, 0, 1e-12], 1e-13, transition, level_index=[0, 0, 1]), tmp_path)
    assert "<script>" not in read_report(tmp_path)
    assert "Apparent rates between levels" in read_report(tmp_path)
    assert pd.read_csv(tmp_path / "idealized.csv")["level_=1+1"].max() == pytest.approx(1e-12, abs=0)


def test_one_state_is_exported_and_nothing_is_replaced_unasked(tmp_path):
    (tmp_path / "rates.csv").write_text("mine")
    with pytest.raises(ValueError, match=r"rates\.csv exists already"):
        smt.export(build_flat_truth(), tmp_path)
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["mine"]
    smt.export(build_flat_truth(), tmp_path, overwrite=True)
    assert pd.read_csv(tmp_path / "rates.csv").empty
    assert "there are no rates" in read_report(tmp_path)


def test_a_full_disk_leaves_the_posterior_and_the_old_table_whole(tmp_path, monkeypatch):
    def fill_disk(table, path, **options):
        path.write_text("half")
        raise OSError("No space left on device")

    (tmp_path / "states.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_disk)
    with pytest.raises(OSError, match="No space"):
        smt.export(build_flat_truth(), tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"posterior.nc", "states.csv"}
    assert (tmp_path / "states.csv").read_text() == "old"
    assert len(smt.states(smt.load(tmp_path / "posterior.nc"))) == 1


def test_peptide_report_says_when_the_fit_did_not_converge(tmp_path):
    with pytest.warns(Warning, match="did not converge"):
        idata = smt.peptide.fit(simulate_reads(molecules=1500), SEQUENCE, max_iterations=1, seed=0)
    names = [path.name for path in smt.export(idata, tmp_path)]
    assert names == ["posterior.nc", "check.png", "estimates.csv", "params.json", "report.html"]
    page = read_report(tmp_path)
    assert (
        page.index("Do not trust")
        < page.index("p_edman_failure")
        < page.index("10.1371/journal.pcbi.1012258")
    )


def test_only_results_are_exported(tmp_path):
    with pytest.raises(ValueError, match="not a result"):
        smt.export(smt.as_traces(draw_white_noise(9)), tmp_path)


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.52345, 0.41234, 0.66789), "0.52 (0.41 to 0.67)"),
        ((-0.0001, -0.021, 0.02), "0.000 (-0.021 to 0.020)"),
        ((1e9 + 1.234, 1e9 + 1.1, 1e9 + 1.4), "1000000001.23 (1000000001.1 to 1000000001.4)"),
        ((2.347e-12, 2.2e-12, 2.5e-12), "2.35e-12 (2.2e-12 to 2.5e-12)"),
        ((53.21, 12.3, math.inf), "53 (12 to inf)"),
        ((math.inf,) * 3, "inf"),
        ((1.0, 1.0, 1.0), "1"),
    ],
)
def test_digits_follow_the_interval(numbers, text):
    assert format_interval(*numbers) == text


def test_report_states_what_the_intervals_depend_on_and_shows_no_count_as_a_probability(directory):
    page = read_report(directory)
    assert "conditional on the terms, drift nodes and number of states" in page
    assert not re.search(r"probability (of the number|[01]\.\d)", page, re.IGNORECASE)


def test_verdict_box_separates_the_levels_from_the_rates():
    verdict = Verdict("", (Finding("dwells", "Misfit.", affects="rates"),), (), checks=pd.DataFrame())
    html = get_environment().get_template("parts.html").module.verdict_box(verdict)
    assert "Levels: <b>passed</b> · Rates: <b>not trusted</b>" in html


def test_checks_run_once_for_the_whole_export(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "smtrace.report.summary.diagnose", lambda idata: calls.append(1) or smt.diagnose(idata)
    )
    export_summary(summary := Summary(build_flat_truth(), "cli"), tmp_path)
    assert summary.verdict.checks is not None
    assert len(calls) == 1


def test_unknown_result_type_is_refused(tmp_path):
    idata = build_flat_truth()
    idata["posterior"].attrs["result_type"] = "spectra"
    with pytest.raises(ValueError, match="result_type 'spectra' has no report"):
        smt.export(idata, tmp_path)


def test_report_has_the_equilibrium_corrections_and_molecules(directory):
    page = read_report(directory)
    for stem, title in {
        "equilibrium": "Equilibrium",
        "corrections": "FRET corrections",
        "molecules": "Molecules",
    }.items():
        assert f"<h2>{title}</h2>" in page
        assert len(pd.read_csv(directory / f"{stem}.csv")) >= 2


def test_report_lists_crops_exclusions_and_an_assumed_time_unit(tmp_path):
    for name in "abc":
        pd.DataFrame({"time": np.arange(100) / 10, "signal": draw_white_noise(100)}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    traces = smt.select_traces(smt.read(tmp_path), ["a", "c"], {"c": (10, 60)})
    idata = build_truth(traces, np.zeros(150), [0], 1.0, np.ones((1, 1)))
    idata["posterior"].attrs["notes"] = traces.attrs["notes"]
    summary = Summary(idata)
    assert summary.description["Files"] == "a.csv, c.csv"
    assert summary.description["Cropped"] == "c (frames 10 to 60)"
    assert summary.data_notes == traces.attrs["notes"].splitlines()
    assert "seconds" in summary.data_notes[0]
    assert "excluded 1 of 3 traces: b" in summary.data_notes
