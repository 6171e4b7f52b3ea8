"""Reproducibility, interruption, executors and compilation."""

import multiprocessing
import sys
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

import smtrace as smt
from smtrace.inference.checkpoint import remove_checkpoint
from smtrace.io.results import get_groups
from studies.experiments import simulate_experiment
from tests.masks.simulated import Experiment


def assert_results_identical(actual, expected):
    for name, group in get_groups(actual).items():
        xr.testing.assert_identical(group, get_groups(expected)[name])


def stop_at(draw_count):
    def interrupt_sampling(stage, completed_count, total):
        if stage == "sampling" and completed_count >= draw_count:
            raise KeyboardInterrupt

    return interrupt_sampling


def test_the_same_seed_gives_the_same_draws_on_any_executor(quick_fit, drifting, fitted):
    with ThreadPoolExecutor(1) as executor:
        assert_results_identical(fitted, quick_fit(drifting.traces, dt=0.1, executor=executor))
    assert not np.array_equal(
        fitted["posterior"]["level"], quick_fit(drifting.traces, seed=1)["posterior"]["level"]
    )


def test_a_picked_seed_is_recorded(quick_fit, drifting):
    first = quick_fit(drifting.traces, draws=10, seed=None)
    assert_results_identical(
        first, quick_fit(drifting.traces, draws=10, seed=first["posterior"].attrs["seed"])
    )


def test_rates_follow_the_frame_time_also_after_saving(quick_fit, drifting, fitted, tmp_path):
    smt.save(quick_fit(drifting.traces, dt=0.01), tmp_path / "fast.nc")
    np.testing.assert_allclose(
        smt.rates(smt.load(tmp_path / "fast.nc"))["rate"], 10 * smt.rates(fitted)["rate"]
    )


def test_a_change_of_units_gives_the_same_answer(quick_fit, drifting, fitted):
    other = quick_fit([1e-9 * trace + 3e-7 for trace in drifting.traces], dt=0.1)
    np.testing.assert_allclose(
        (smt.states(other)["level"] - 3e-7) * 1e9, smt.states(fitted)["level"], atol=0.005
    )
    difference = other["log_likelihood"]["signal"].mean() - fitted["log_likelihood"]["signal"].mean()
    assert float(difference) == pytest.approx(2000 * np.log(1e9), abs=2)


def test_a_trace_of_similar_length_compiles_nothing(quick_fit, fitted, forbid_compiling):
    forbid_compiling()
    quick_fit(simulate_experiment(12, lengths=(2345,)).traces, draws=30, chains=3)
    with pytest.raises(RuntimeError, match="no_tracing"):
        quick_fit(simulate_experiment(12).traces, smt.HMM(13))


def test_an_interrupted_fit_keeps_its_draws_and_resumes(quick_fit, drifting, fitted, tmp_path):
    partial = quick_fit(drifting.traces, dt=0.1, checkpoint=tmp_path, progress=stop_at(90))
    kept_count = partial["posterior"].sizes["draw"]
    assert 0 < kept_count < 200
    assert smt.diagnose(partial).problems[0].check == "incomplete"
    np.testing.assert_array_equal(
        partial["log_likelihood"]["signal"], fitted["log_likelihood"]["signal"][:, :kept_count]
    )

    with pytest.raises(ValueError, match="other data"):
        quick_fit([drifting.traces[0][1:]], dt=0.1, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other model"):
        quick_fit(drifting.traces, smt.IHMM(), dt=0.1, checkpoint=tmp_path)
    stages = set()
    assert_results_identical(
        fitted,
        quick_fit(drifting.traces, dt=0.1, checkpoint=tmp_path, progress=lambda stage, *_: stages.add(stage)),
    )
    assert stages == {"sampling"}


def test_a_checkpoint_in_use_is_neither_shared_nor_removed(quick_fit, drifting, tmp_path):
    errors = []

    def start_second_run(stage, completed_count, total):
        if not errors:
            with ThreadPoolExecutor(1) as executor:
                errors.append(executor.submit(quick_fit, drifting.traces, checkpoint=tmp_path).exception())
                executor.submit(remove_checkpoint, tmp_path).result()

    quick_fit(drifting.traces, draws=10, checkpoint=tmp_path, progress=start_second_run)
    assert "in use by another smtrace run" in str(errors[0])
    assert (tmp_path / "checkpoint.json").exists()
    remove_checkpoint(tmp_path)
    assert not tmp_path.exists()


def test_a_step_saved_for_other_data_is_refused(quick_fit, drifting, tmp_path):
    for name, traces in {"a": drifting.traces, "b": [-drifting.traces[0]]}.items():
        quick_fit(traces, draws=10, checkpoint=tmp_path / name)
    for step in (tmp_path / "a").glob("*.npz"):
        step.copy_into(tmp_path / "b")
    with pytest.raises(ValueError, match="saved by a fit of other data"):
        quick_fit([-drifting.traces[0]], draws=10, checkpoint=tmp_path / "b")


def test_a_fit_samples_on_until_it_has_mixed(quick_fit, drifting):
    idata = quick_fit(drifting.traces, draws=10, max_draws=1000)
    assert 10 < idata["posterior"].sizes["draw"] < 1000
    assert smt.diagnose(idata).ok


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Port 8787")
def test_chains_and_independent_fits_on_a_dask_cluster(quick_fit, drifting, fitted):
    conditions = {"good": drifting.traces, "flat": np.ones(100)}
    options = {"seed": 1, "chains": 2, "draws": 150, "progress": False}
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
        assert_results_identical(fitted, quick_fit(drifting.traces, dt=0.1, executor=client))
        replicates = dict.fromkeys("ab", drifting.traces)
        unseeded = smt.fit_each(replicates, executor=client.get_executor(), **options | {"seed": None})
        assert len({idata["posterior"].attrs["seed"] for idata in unseeded.values()}) == 2
        with pytest.warns(UserWarning, match="1 of 2 fits failed. flat: .*constant"):
            remote = smt.fit_each(conditions, executor=client.get_executor(), **options)
    assert isinstance(remote["flat"], ValueError)
    assert_results_identical(remote["good"], smt.fit_each({"good": drifting.traces}, **options)["good"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_pool_is_refused_instead_of_deadlocking(quick_fit, drifting, fitted):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with pytest.raises(ValueError, match="spawn"):
            quick_fit(drifting.traces, executor=pool)
        with pytest.raises(ValueError, match="spawn"):
            pool.submit(smt.fit, drifting.traces).result(timeout=30)


def test_the_progress_bar_is_drawn_only_on_a_terminal(quick_fit, drifting, capsys, monkeypatch):
    quick_fit(drifting.traces, draws=10, progress=True)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    quick_fit(drifting.traces, draws=10, progress=True)
    assert "/" in capsys.readouterr().err


def test_interrupted_independent_fits_keep_the_finished_and_resume(drifting, tmp_path):
    def stop_after_one(stage, completed_count, total):
        if completed_count:
            raise KeyboardInterrupt

    traces = drifting.traces * 3
    options = {"seed": 1, "chains": 2, "draws": 150, "progress": False}
    with ThreadPoolExecutor(1) as executor, pytest.warns(UserWarning, match="2: interrupted"):
        interrupted = smt.fit_each(
            traces, executor=executor, checkpoint=tmp_path, **options | {"progress": stop_after_one}
        )
    assert interrupted["0"]["posterior"].attrs["complete"] and isinstance(interrupted["2"], CancelledError)
    assert (tmp_path / "0" / "checkpoint.json").exists()
    resumed = smt.fit_each(traces, checkpoint=tmp_path, **options)
    assert_results_identical(resumed["0"], interrupted["0"])
    assert_results_identical(resumed["1"], smt.fit_each(traces[:2], **options)["1"])


def test_independent_fits_share_their_masks_and_keep_their_faults(monkeypatch):
    monkeypatch.setattr("smtrace.batch.fit", lambda traces, *_, **__: traces)
    traces, _ = Experiment(donor_life=600, acceptor_life=400, leakage=0.1).simulate_traces(0)
    masks = [traces["mask"] for traces in smt.fit_each(traces, progress=False).values()]
    np.testing.assert_array_equal(np.concatenate(masks), smt.find_masks(traces))

    uneven = pd.Series(np.arange(5.0) % 2, pd.Index([0, 0.1, 0.27, 0.3, 0.44], name="time (s)"))
    with pytest.warns(UserWarning, match="1 of 2 fits failed.*uneven"):
        smt.fit_each([uneven, np.arange(5.0)], progress=False)
