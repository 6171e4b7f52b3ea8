import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import smtrace as smt
from smtrace import fitting
from smtrace.cli import main
from smtrace.cli.fit import fit
from smtrace.cli.model_options import pop_model
from smtrace.io.locking import lock_directory
from smtrace.models.terms import TERMS
from tests.peptide.cases import SEQUENCE, simulate_reads
from tests.simulated.ground_truth import build_flat_truth
from tests.simulated.paths import build_transition, draw_white_noise, simulate_markov_path

FIT = "fit trace.csv -o out --chains 2 --seed 1"


def run_command(arguments, status=0):
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signal = simulate_markov_path(build_transition(20, 20), 2000) + 0.15 * draw_white_noise(2000)
    pd.DataFrame({"time (s)": np.arange(2000) / 10, "signal": signal}).to_csv("trace.csv", index=False)
    return tmp_path


def interrupt_fit_at(monkeypatch, stage, min_count):
    def press_ctrl_c(current_stage, completed_count, total):
        if current_stage == stage and completed_count >= min_count:
            raise KeyboardInterrupt

    original_fit = fitting.fit_unwarned
    monkeypatch.setattr(
        fitting,
        "fit_unwarned",
        lambda *arguments, **options: original_fit(*arguments, **options | {"progress": press_ctrl_c}),
    )


def test_help_imports_no_slow_library():
    """The list of terms, from which the options derive, needs NumPy."""
    script = (
        "import sys; from smtrace.cli import main; main(['fit', '--help'], standalone_mode=False); "
        "assert not {'jax', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_fit_prints_and_writes_rates_and_then_keeps_them(directory):
    output = run_command(FIT)
    assert output.index("passed its checks") < output.index("rate (per s)")
    np.testing.assert_allclose(pd.read_csv("out/rates.csv")["rate"], 0.5, rtol=0.35)
    assert not (directory / "out/checkpoint").exists()
    assert "exists already" in run_command(FIT, 2)


def test_ctrl_c_writes_the_draws_so_far_and_the_same_command_resumes(directory, monkeypatch):
    command = f"{FIT} --draws 400 --quiet"
    with monkeypatch.context() as patch:
        interrupt_fit_at(patch, "sampling", 100)
        assert "interrupted" in run_command(command, 3)
    assert 0 < smt.load("out/posterior.nc")["posterior"].sizes["draw"] < 400
    assert "Do not trust" in (directory / "out/report.html").read_text(encoding="utf-8")
    assert "made with other model" in run_command(f"{command} --states 2", 2)
    assert run_command(command) == ""
    unbroken = smt.fit(smt.read("trace.csv"), chains=2, draws=400, seed=1, progress=False)
    np.testing.assert_array_equal(
        smt.load("out/posterior.nc")["posterior"]["level"], unbroken["posterior"]["level"]
    )
    assert not (directory / "out/checkpoint").exists()


def test_ctrl_c_before_any_draw_leaves_no_files(directory, monkeypatch):
    interrupt_fit_at(monkeypatch, "searching", 0)
    run_command(FIT, 1)
    assert not list((directory / "out").glob("[!.]*"))


def test_destination_is_checked_before_sampling(monkeypatch):
    monkeypatch.setattr(fitting, "fit_unwarned", lambda *arguments, **options: pytest.fail("sampled"))
    assert "cannot write to" in run_command("fit trace.csv -o trace.csv/out", 2)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("", smt.ICON()),
        ("--model ihmm --max-states 5 --blur on --own-levels off", smt.IHMM(5, blur=True, own_levels=False)),
        ("--published --nodes 5,20 --basis linear", smt.ICON.published(nodes=(5, 20), basis="linear")),
        ("--states 2 --nodes 7", smt.HMM(2, drift=True, nodes=7)),
        ("--states 2 --drift auto", smt.HMM(2, drift=None)),
        ("--timescale 3 --priors priors.json", smt.ICON(timescale=3.0, priors=smt.Priors(noise=(0.1, 2)))),
        (
            "--level-index 0,0,1 --forbid 0,2 --forbid 2,0",
            smt.HMM(3, level_index=(0, 0, 1), forbidden=((0, 2), (2, 0))),
        ),
    ],
)
def test_options_describe_the_model(directory, options, model):
    (directory / "priors.json").write_text('{"noise": [0.1, 2]}')
    with fit.make_context("fit", f"trace.csv -o out {options}".split()) as context:
        assert pop_model(context.params) == model


@pytest.mark.parametrize("term", TERMS, ids=lambda term: term.name)
def test_every_term_has_an_option(term):
    with fit.make_context(
        "fit", ["trace.csv", "-o", "out", f"--{term.name.replace('_', '-')}", "on"]
    ) as context:
        assert getattr(pop_model(context.params), term.name) is True
    assert "".join(term.description.split()) in "".join(run_command("fit --help").split())


@pytest.mark.parametrize(
    ("options", "priors", "message"),
    [
        ("--model hmm", "", "needs --states"),
        ("--model icon --states 3", "", "--states does not apply"),
        ("--nodes many", "", "not integers"),
        ("--published --blur on", "", "no added terms"),
        ("--chains 0", "", "chains must be"),
        ("--priors absent.json", "", "absent.json"),
        ("--priors priors.json", '{"nois": 1}', "no prior 'nois'"),
        ("--priors priors.json", '{"noise": -1}', "must be positive"),
        ("--priors priors.json", "[1]", "JSON object"),
        ("--priors priors.json", "{", "priors.json: Expecting"),
    ],
)
def test_bad_options_exit_with_2(directory, options, priors, message):
    (directory / "priors.json").write_text(priors)
    assert message in run_command(f"{FIT} {options}", 2)


def test_report_replaces_only_unmodified_files_of_its_own_result(directory):
    smt.export(build_flat_truth(), "out")
    smt.save(build_flat_truth(), "out/other.nc")
    assert "exists already" in run_command("report out/other.nc", 2)
    assert "cannot be opened" in run_command("report trace.csv", 2)
    run_command("report out")
    (directory / "out/rates.csv").write_text("annotated")
    assert "rates.csv exists already" in run_command("report out/posterior.nc", 2)
    assert (directory / "out/rates.csv").read_text() == "annotated"


def test_report_of_a_peptide_fit_keeps_the_users_params_file(directory):
    smt.save(smt.peptide.fit(simulate_reads(molecules=1500), SEQUENCE, seed=0), "posterior.nc")
    (directory / "params.json").write_text("initial values")
    assert "params.json exists already" in run_command("report posterior.nc", 2)
    assert (directory / "params.json").read_text() == "initial values"
    run_command("report posterior.nc --overwrite")
    assert "Fluorosequencing" in (directory / "report.html").read_text(encoding="utf-8")


def test_second_run_into_a_directory_is_refused_before_sampling(directory, monkeypatch):
    monkeypatch.setattr(fitting, "fit_unwarned", lambda *arguments, **options: pytest.fail("sampled"))
    (directory / "out").mkdir()
    with lock_directory("out"), ThreadPoolExecutor() as thread:
        assert "in use by another" in thread.submit(run_command, f"{FIT} --overwrite", 2).result()


def test_fit_into_the_data_directory_with_a_latin_1_file_name(directory):
    (directory / "day1").mkdir()
    (directory / "trace.csv").rename(directory / "day1" / os.fsdecode(b"caf\xe9.csv"))
    expected = smt.read("day1")
    run_command("fit day1 -o day1 --chains 2 --seed 1 --smd")
    assert "caf" in (directory / "day1/report.html").read_text(encoding="utf-8")
    assert smt.read("day1").identical(expected)
    assert smt.read("day1/idealized.smd.json.gz").sizes["frame"] == 2000
    assert (directory / "day1/idealized.dwt").read_text().startswith("Segment")


def test_results_do_not_replace_an_input(directory):
    (directory / "trace.csv").rename("levels.csv")
    assert "is an input" in run_command("fit levels.csv -o . --overwrite", 2)


def test_demo_replaces_an_earlier_demo_and_nothing_else(directory):
    smt.save(build_flat_truth(), "smtrace-demo/posterior.nc")
    assert "exists already" in run_command("demo", 2)
    (directory / "smtrace-demo/simulated-trace.csv").write_text("from an earlier demo")
    output = run_command("demo")
    assert "found (95% interval)" in output
    np.testing.assert_allclose(pd.read_csv("smtrace-demo/levels.csv")["level"], [0, 1, 2.2], atol=0.1)
    assert smt.read("smtrace-demo/simulated-trace.csv").attrs["dt"] == pytest.approx(0.02)
    assert (directory / "smtrace-demo/summary.png").read_bytes()[1:4] == b"PNG"
