"""A copy of the package gains one module, `new_term/settling.py`, and no other edit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
AMPLITUDE = 0.6
CHECK_RESULTS = f"""
import numpy as np, smtrace as smt
idata = smt.load("out/posterior.nc")
assert smt.model_of(idata).settling is True and len(smt.levels(idata)) == 2
amplitude = idata["sites"]["settling_amplitude"]
assert abs(amplitude.mean() - {AMPLITUDE}) < 4 * amplitude.std() < 0.15
np.testing.assert_allclose(idata["trajectory"]["settling"][0], amplitude.mean(), rtol=0.02)
assert smt.model_of(smt.load(r"{ROOT / "tests/fitting/saved/format-2.nc"}")).settling is False
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def run_python(tmp_path):
    for name in ("smtrace", "tests/inference"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copy(ROOT / "tests/models/new_term/settling.py", tmp_path / "smtrace/models/terms")

    def run_in_copy(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        process = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_in_copy


def test_the_term_is_selected_fitted_saved_reloaded_and_reported(run_python, tmp_path):
    rng, frame_index = np.random.default_rng(0), np.arange(2000)
    signal = np.cumsum(rng.random(2000) < 0.03) % 2 + rng.normal(0, 0.15, 2000)
    np.savetxt(tmp_path / "trace.txt", signal + AMPLITUDE * np.exp(-frame_index / 200))
    run_python("-m", "smtrace.cli", "fit", "trace.txt", "--model", "ihmm", "--seed", "0", "-o", "out")
    assert "a transient at the start of each trace" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "--settling" in run_python("-m", "smtrace.cli", "fit", "--help")
    run_python("-c", CHECK_RESULTS)


def test_the_term_passes_the_geweke_test(run_python):
    output = run_python("-m", "pytest", "tests/inference/test_geweke.py", "-m", "slow", "-k", "settling")
    assert "1 passed" in output
