"""Agreement with whatprot's recorded output on its own simulated reads."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from smtrace import peptide
from smtrace.peptide.parameters import complete_parameters

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "fluorosequencing"
CASES = [
    "c1_one_dye",
    "c2_two_dyes",
    "c3_high_dud",
    "c4_two_colours",
    "c5_three_colours",
    "c6_no_block",
    "c7_fret_decay",
]

pytestmark = pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="whatprot's output is not in ../shared")


def load_case(case):
    dye_seq = json.loads((DATA_DIRECTORY / "manifest.json").read_text())["cases"][case]["dye_seq"]
    return peptide.read(DATA_DIRECTORY / case / "radiometries.tsv.gz").values, dye_seq


@pytest.mark.parametrize("case", CASES)
def test_likelihood_of_each_read(case):
    reads, dye_seq = load_case(case)
    recorded = np.loadtxt(DATA_DIRECTORY / case / "loglik-first200.tsv", skiprows=1).T
    for name, reference in zip(["true-params.json", "start-params.json"], recorded, strict=True):
        models = json.loads((DATA_DIRECTORY / case / name).read_text())["channel_models"]
        mu, background, dud = (
            np.array([model[key] for model in models]) for key in ("mu", "bg_sig", "p_dud")
        )
        raw = reference - reads.shape[1] * np.log(mu).sum()
        unseen = np.prod(dud ** [dye_seq.count(str(c)) for c in range(len(models))])
        all_dud = np.log(unseen) + norm.logpdf(reads[:200], scale=background).sum(axis=(1, 2))
        truncated = raw + np.log1p(-np.exp(all_dud - raw)) - np.log1p(-unseen)
        actual = peptide.log_likelihood(reads[:200], dye_seq, DATA_DIRECTORY / case / name)
        np.testing.assert_allclose(actual, truncated, rtol=0, atol=1e-8)


@pytest.mark.parametrize("case", CASES[:6])
def test_default_fit(case):
    reads, dye_seq = load_case(case)
    directory = DATA_DIRECTORY / case
    idata = peptide.fit(reads, dye_seq, directory / "start-params.json", hold=directory / "fit-settings.json")
    actual, reference = (
        complete_parameters(source).values
        for source in (peptide.params(idata), directory / "fitted-params.json")
    )
    np.testing.assert_allclose(actual, reference, rtol=0, atol=1e-4)
