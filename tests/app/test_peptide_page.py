import json
import zipfile
from io import BytesIO

import numpy as np
import pytest

from smtrace.app.peptide_run import TASK_KEYWORDS, TASKS
from smtrace.cli.peptide import peptide
from tests.peptide.cases import RATES, SEQUENCE, simulate_reads


@pytest.mark.parametrize("task", TASKS)
def test_every_field_is_an_option_of_its_command(task):
    flags = {flag for parameter in peptide.commands[task].params for flag in parameter.opts}
    assert {f"--{keyword.replace('_', '-')}" for keyword in TASK_KEYWORDS[task]} <= flags


@pytest.mark.slow
def test_error_rates_then_classification(user):
    np.save(reads := BytesIO(), simulate_reads(molecules=1500).to_numpy())
    user.upload_files({"control.npy": reads.getvalue()}, "peptides.load_radiometries")
    user.send_command("peptides.start_run")
    assert user.get_text("alert") == "give either “Peptide” or “Dye sequences”"
    user.set_settings(peptide_dyeseqstring=SEQUENCE, peptide_seed="0")
    user.send_command("peptides.start_run", wait=False)
    user.send_command("peptides.stop_run")
    assert user.get_text("peptide-status") == "Stopped."
    user.send_command("peptides.start_run")
    assert user.get_text("peptide-status") == "Finished.", user.get_text("alert")
    assert "Edman" in user.get_text("peptide-report")

    user.send_command("peptides.use_error_rates")
    user.upload_files({"two.fasta": b">one\nACAACR\n>two\nAAAACAAR\n"}, "peptides.load_fasta")
    user.set_settings(peptide_task="classify", peptide_labels="C")
    assert user.get_text("peptide-notice").startswith("Outdated")
    user.send_command("peptides.download_results")
    assert user.downloads[0].name.endswith("-outdated.zip")
    with zipfile.ZipFile(BytesIO(user.downloads[0].content)) as archive:
        estimate = json.loads(archive.read("results/params.json"))["p_detach"]
        assert archive.read("inputs/radiometries/control.npy") == reads.getvalue()
    assert estimate == pytest.approx(RATES["p_detach"], abs=0.02)

    user.send_command("peptides.start_run")
    assert user.get_text("peptide-status") == "Finished.", user.get_text("alert")
    assert user.get_text("peptide-notice") == ""
    assert user.page.peptides.result.outputs["calls.csv"].count(SEQUENCE.encode()) > 1000
