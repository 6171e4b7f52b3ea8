import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import smtrace
from smtrace import peptide
from smtrace.cli import main
from tests.peptide.cases import compute_z_scores, draw_proteins, make_params, make_three_colour_params

FIT = "fit -x .0..0 -R reads.tsv"


def run_command(arguments, status=0):
    result = CliRunner().invoke(main, ["peptide", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "true.json").write_text(json.dumps(make_params()))
    run_command("simulate -P true.json -t 10 -g 1500 -x .0..0 -R reads.tsv --seed 0")
    return tmp_path


def test_fit_writes_whatprot_parameters_without_importing_arviz_or_numpyro(directory):
    script = (
        "import sys; from smtrace.cli import main; main(standalone_mode=False); "
        "assert not {'arviz', 'numpyro', 'smtrace.inference'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "peptide", *FIT.split(), "-o", "out"], check=True)
    written, idata = json.loads((directory / "out/params.json").read_text()), smtrace.load("out/posterior.nc")
    assert written == peptide.params(idata)
    assert {*make_params(), "p_initial_detach", "p_initial_detach_decay"} <= set(written)
    assert set(written["channel_models"][0]) == set(make_params()["channel_models"][0])
    assert abs(compute_z_scores(idata, make_params())).max() < 4
    assert "Converged after 0 iterations" in run_command(f"{FIT} -P out/params.json -L 1e-5")


def test_whatprot_flags_for_holds_and_bootstrap(directory):
    (directory / "holds.json").write_text('{"hold_p_detach": true}')
    output = run_command(f"{FIT} -P true.json -F holds.json -L 1e-5 -M 5 -b 3 -c 0.9 -Y rounds.csv")
    assert "90% intervals by bootstrap" in output
    rounds = pd.read_csv("rounds.csv")
    assert rounds.columns[-4:].tolist() == ["p_cyclic_block", "ch0:p_bleach", "ch0:p_dud", "log(L)"]
    assert rounds["p_detach"].tolist() == [0.05] * 3
    assert rounds["ch0:p_dud"].nunique() == 3


def test_joint_fit_writes_parameters_for_each_run(directory):
    run_command("simulate -P true.json -t 10 -g 1500 -x .0..0 -R more.npy --seed 1")
    run_command(f"{FIT} -x .0..0 -R more.npy --share p_detach -o out")
    first, second = (json.loads((directory / f"out/params-{i}.json").read_text()) for i in range(2))
    assert first["p_detach"] == second["p_detach"]
    assert first["p_edman_failure"] != second["p_edman_failure"]


def test_unconverged_fit_exits_with_3():
    assert run_command(f"{FIT} -M 1e-9", status=3).startswith("NOT converged")


def test_wrong_sequence_exits_with_3_and_marks_the_parameters(directory):
    output = run_command("fit -x .0..0 -R reads.tsv --mock-cycles 0 -o good")
    assert "passed its checks" in output and "problems" not in (directory / "good/params.json").read_text()
    run_command("simulate -P true.json -t 10 -g 1500 -x 0..0 -R other.tsv --seed 0")
    assert "Do not trust" in run_command("fit -x .0..0 -R other.tsv -o bad", status=3)
    assert "are 0..0" in json.loads((directory / "bad/params.json").read_text())["problems"][0]
    page = (directory / "bad/report.html").read_text()
    assert "Do not trust" in page and "Dye intensity, channel 0" in page and "probability per cycle" in page


@pytest.mark.parametrize(
    "arguments",
    [
        "simulate -P true.json -t 10 -g 5 -x 0 -R f -Y ./f",
        "simulate -P true.json -t 10 -g 5 -x 0 -R true.json --overwrite",
        f"{FIT} -b 3 -o o -Y o/estimates.csv",
        f"{FIT} -b 3 -Y reads.tsv --overwrite",
    ],
)
def test_colliding_paths_are_refused(directory, arguments):
    before = {path: path.read_bytes() for path in directory.iterdir()}
    assert "give each file its own name" in run_command(arguments, status=2)
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


def test_destination_is_checked_before_the_reads(directory):
    run_command(f"{FIT} -o out")
    assert "exists already" in run_command("fit -x .0..0 -R absent.tsv -o out", status=2)
    assert "cannot write" in run_command("fit -x .0..0 -R absent.tsv -o reads.tsv/out", status=2)
    assert "absent.tsv: No such file" in run_command(
        "fit -x .0..0 -R absent.tsv -o out --overwrite", status=2
    )
    assert "exists already" in run_command("simulate -P true.json -t 10 -g 5 -x 0 -R reads.tsv", status=2)


def test_simulate_mixes_sequences_by_their_counts(directory):
    (directory / "true.json").write_text(json.dumps(make_params(p_dud=0, sig=100)))
    (directory / "seqs.tsv").write_text("1\n2\n0\t1\t7\n0.00\t3\t9\n")
    run_command("simulate rad -P true.json -t 4 -g 2000 -S seqs.tsv -R mixed.tsv.gz -Y ids.tsv --seed 0")
    count, *ids = np.loadtxt("ids.tsv", dtype=int)
    dyes = np.rint(peptide.read("mixed.tsv.gz")[:, 0, 0] / 10_000)
    assert count == 2000
    np.testing.assert_array_equal(np.where(dyes == 1, 7, 9), ids)
    assert abs(ids.count(7) - 500) < 4 * np.sqrt(2000 * 0.25 * 0.75)
    run_command("fit -S seqs.tsv -R mixed.tsv.gz -o out")
    assert json.loads((directory / "out/params.json").read_text())["contaminants"] == {
        "0": pytest.approx(0.25, abs=0.04)
    }
    (directory / "seqs.tsv").write_text("1\n3\n0\t1\t7\n")
    assert "announces 3 sequences" in run_command(
        "simulate -P true.json -t 4 -g 9 -S seqs.tsv -R x.tsv", status=2
    )


def test_from_fasta_to_calls_and_abundance(directory):
    (directory / "p.fasta").write_text(
        "".join(f">{name} x\n{text}\n" for name, text in draw_proteins(4).items())
    )
    (directory / "p.json").write_text(json.dumps(make_three_colour_params()))
    (directory / "amounts.tsv").write_text("protein0\t6\nprotein1\t3\nprotein2\t1\n")
    digest = "--fasta p.fasta --protease trypsin --labels DE,C,Y"
    assert "Of 4 proteins, 4 have a unique" in run_command(f"library {digest} -o lib")
    run_command(
        f"simulate -P p.json {digest} --amounts amounts.tsv -t 8 -g 2000 -R mix.tsv -Y ids.tsv --seed 0"
    )

    inputs = "-P p.json -S lib/dye-seqs.tsv -R mix.tsv"
    run_command(f"classify hybrid {inputs} -T absent.tsv -k 10000 -s 0.5 -H 1000 -p 5 -Y picks.csv -o calls")
    picks, calls = pd.read_csv("picks.csv"), pd.read_csv("calls/calls.csv")
    assert picks.columns.tolist() == ["radmat_iz", "best_pep_iz", "best_pep_score"]
    assert picks["best_pep_iz"].equals(calls["best_id"])
    assert (calls["map_id"] == np.loadtxt("ids.tsv")[1:])[calls["accepted"]].mean() > 0.9
    assert "add -S" in run_command("classify nn -P p.json -R mix.tsv -T tracks.tsv -Y other.csv", status=2)

    assert "passed its checks" in run_command(
        f"abundance -P p.json -R mix.tsv {digest} -o out --draws 400 --seed 0"
    )
    table = pd.read_csv("out/abundance.csv", index_col="protein")
    np.testing.assert_allclose(table["abundance"], [0.6, 0.3, 0.1, 0], atol=0.06)
    assert "which protein" in run_command(f"abundance {inputs} -o refused", status=2)
