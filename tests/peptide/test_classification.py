from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from smtrace import peptide
from smtrace.analysis.verdict import UntrustedFitWarning
from smtrace.peptide.background import compute_background_densities
from smtrace.peptide.composition import Composition, compute_sequence_priors
from smtrace.peptide.library import as_library
from smtrace.peptide.scanning import prepare_scan
from tests.peptide.cases import draw_proteins, make_params, make_three_colour_params
from tests.peptide.enumeration import draw_params, enumerate_likelihood

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/fluorosequencing/classify"
SEQUENCES = ["0", "0", ".1", "10.2", "2..0", "00", "1.....1", ".0.1", "2"]
PARAMS = make_three_colour_params()


def simulate_labelled(library, molecules, seed, params=PARAMS):
    reads = peptide.simulate_mixture(library, params, molecules=molecules, cycles=10, seed=seed)
    return reads.values, pd.Series(library.dye_seqs, library.ids).reindex(reads["true_id"].values).to_numpy()


@pytest.mark.parametrize(
    ("interactions", "background", "cycles"),
    [("none", 0.3, 5), ("self", 0.005, 5), ("all", 0.1, 4), ("none", 0.005, 15)],
)
def test_calls_match_enumeration_over_dyes(interactions, background, cycles):
    params = draw_params(np.random.default_rng(cycles), 3)
    for channel, model in enumerate(params["channel_models"]):
        model["interactions"] = {
            "none": [],
            "self": [model["interactions"][channel]],
            "all": model["interactions"],
        }[interactions]
        model |= {"bg_sig": background * model["mu"], "sig": 0.12 * model["mu"]}
    library = as_library(SEQUENCES)
    reads = peptide.simulate_mixture(library, params, molecules=60, cycles=cycles, seed=0).values
    likelihood = np.array(
        [enumerate_likelihood(reads, name, params, seen_only=False) for name in library.dye_seqs]
    )
    total, weighted = library.weights @ likelihood, library.weights[:, None] * likelihood
    log_mu = cycles * sum(np.log(model["mu"]) for model in params["channel_models"])
    for cut, tolerance in ((0, 1e-6), (3e-5, 5e-3)):
        calls = peptide.classify_reads(reads, SEQUENCES, params, cut=cut)
        picked = likelihood[library.ids.searchsorted(calls["best_id"]), np.arange(len(reads))]
        for actual, expected in [
            (calls["log_z"], np.log(total) + log_mu),
            (calls["score"], likelihood.max(axis=0) / total),
            (calls["score"], picked / total),
            (calls["library_posterior"], weighted.max(axis=0) / total),
        ]:
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="the exact scores are not in ../shared")
@pytest.mark.parametrize(
    ("name", "cut", "count"), [("small", 0, 150), ("small", 3e-5, 2000), ("large", 3e-5, 200)]
)
def test_scores_equal_the_recorded_ones(name, cut, count):
    directory = DATA_DIRECTORY / name
    reads = peptide.read(directory / "reads.tsv.gz")[:count]
    calls = peptide.classify_reads(
        reads, directory / "dye-seqs.tsv.gz", DATA_DIRECTORY / "params.json", cut=cut
    )
    expected = pd.read_csv(directory / "exact.csv.gz")[:count]
    np.testing.assert_allclose(
        calls[["score", "library_posterior"]], expected[["score", "posterior"]], atol=5e-3 if cut else 1e-6
    )


def test_random_peptide_density_is_the_sum_over_sequences():
    params = make_params(p_bleach=0, p_dud=0.3, p_initial_detach=0.1)
    library = as_library(
        "".join(prefix) + "0" for length in range(11) for prefix in product(".0", repeat=length)
    )
    composition = Composition(
        np.ones((1, 1)), np.full((1, 1, 1), 0.2), np.full((1, 1), 0.2), np.full((1, 1), 0.6)
    )
    reads = peptide.simulate_mixture(["0", ".0", "00", "0.0"], params, molecules=40, cycles=4, seed=0).values
    _, _, encoded = prepare_scan(reads, library, params, 0)
    library.weights[:] = compute_sequence_priors(
        library, encoded.site_counts, composition, encoded.value["p_dud"]
    )
    expected = peptide.classify_reads(reads, library, params, cut=0)["log_z"] - 4 * np.log(10_000)
    np.testing.assert_allclose(
        compute_background_densities(reads, encoded.value, composition)[0], expected, atol=0.02
    )


def test_posteriors_are_calibrated_with_foreign_reads_and_outliers():
    library, foreign = (peptide.build_library(draw_proteins(count, seed=count)) for count in (10, 300))
    parts = (
        simulate_labelled(library, 9000, 0, PARAMS | {"p_contaminant": 0.03}),
        simulate_labelled(foreign, 1000, 1),
    )
    reads, truth = map(np.concatenate, zip(*parts, strict=True))
    calls = peptide.classify_reads(reads, library, PARAMS)
    is_correct = calls["dye_seq"].to_numpy() == truth
    for _, rows in calls.groupby(pd.qcut(calls["posterior"], 4)):
        error = is_correct[rows.index].sum() - rows["posterior"].sum()
        assert abs(error) < 4 * np.sqrt(rows["posterior"] @ (1 - rows["posterior"]))
    accepted_count = calls["accepted"].sum()
    assert accepted_count > 1000
    assert abs((~is_correct[calls["accepted"]]).mean() - 0.05) < 4 * np.sqrt(0.05 / accepted_count)
    assert calls["contaminant"][pd.isna(truth)].mean() > 0.95
    assert calls.attrs["origins"]["other_peptides"] == pytest.approx(
        (~np.isin(parts[1][1], library.dye_seqs)).sum() / len(reads), abs=0.015
    )


def test_extreme_reads_are_contaminants_and_change_no_other_score():
    reads, _ = simulate_labelled(as_library(SEQUENCES), 200, 0)
    expected = peptide.classify_reads(reads, SEQUENCES, PARAMS)["score"]
    reads[0], reads[1], reads[2, ::2], reads[3] = 1e12, -1e9, 60_000, 0
    calls = peptide.classify_reads(reads, SEQUENCES, PARAMS)
    assert calls["contaminant"][:3].all() and not calls["accepted"][:4].any()
    assert calls.drop(columns="log_z").notna().all(axis=None)
    np.testing.assert_allclose(calls["score"][4:], expected[4:], atol=1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (make_three_colour_params(mu=100.0, sig=16.0), "fit no peptide"),
        (PARAMS | {"problems": ["Run 0 fails."]}, "cannot be trusted: Run 0 fails"),
        (PARAMS | {"unidentified": ["p_dud[0]"]}, "arbitrary values"),
    ],
)
def test_unsuitable_parameters_warn(params, message):
    with pytest.warns(UntrustedFitWarning, match=message):
        peptide.classify_reads(simulate_labelled(as_library(SEQUENCES), 100, 0)[0], SEQUENCES, params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reads": np.ones((2, 21, 3))}, "21 cycles, but the limit"),
        ({"reads": np.ones((2, 10, 2))}, "2 channel.*the library needs 3"),
        ({"params": make_params()}, "channel_models has 1 entries"),
        ({"library": ["0", "ACK"]}, "'ACK' is not a dye sequence"),
        ({"fdr": 5}, "fdr is 5"),
        ({"cut": -1}, "cut is -1"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        peptide.classify_reads(
            **{"reads": np.ones((2, 10, 3)), "library": SEQUENCES, "params": PARAMS} | change
        )
