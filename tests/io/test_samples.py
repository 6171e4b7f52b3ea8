"""Public files from other programs, which are kept outside the repository."""

from pathlib import Path

import numpy as np
import pytest

from smtrace import read

DATA = Path(__file__).parents[3] / "shared" / "data"
FRET = "donor acceptor"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public sample files are not at ../shared/data")


@pytest.mark.parametrize(
    ("source", "options", "count", "frames", "channels", "dt"),
    [
        ("deepchannel/out*.csv", {}, 3, 299_997, "0", 1e-4),
        ("deepchannel/raw*.csv", {}, 1, 10_001, "0", 1e-5),
        ("deepchannel/*.abf", {}, 1, 99_999, "Ch0", 1.00136e-4),
        ("deepfret_isms", {}, 4, 1600, FRET, None),
        ("ebfret/*.dat", {}, 350, 39_595, FRET, None),
        ("ebfret/*.gz", {}, 350, 39_245, FRET, None),
        ("ha_traces/*.traces", {}, 505, 505 * 2004, FRET, None),
        ("ha_traces/*.nc", {}, 5, 500, "0 1", 0.1000318),
        ("ha_traces/*.dat", {}, 1, 788, FRET, None),
        ("kinsoft_exp/actr_10ms", {"time_unit": "ms"}, 19, 226_100, FRET, 0.01),
        ("kinsoft_exp/actr_1ms.npz", {}, 19, 2_261_000, "0 1", None),
        ("kinsoft_exp/ssb_set1", {}, 134, 36_604, FRET, 0.1),
        ("kinsoft_train/level1", {}, 50, 51_880, FRET, 0.2),
        ("kinsoft_train/level2", {}, 50, 50_272, FRET, 0.1),
        ("kinsoft_train/level3", {}, 150, 36_441, FRET, 0.2),
        ("mash_fret/dataset*", {}, 3, 692, FRET, 0.1),
        ("mash_fret/2chan*", {}, 1, 100, FRET, 0.2),
        ("nanopore_mosaic", {"dtype": "float64"}, 1, 100_000, "0", None),
        ("nfkb", {}, 10, 26_034, FRET, 0.1),
        ("openfret/condition_*/*", {}, 11, 16_500, FRET, None),
        ("openfret/converted*", {}, 11, 16_500, "donor", None),
        ("openfret/simreps*", {}, 10, 12_000, FRET, None),
        ("rnaseh", {}, 1, 9740, "force", None),
        ("smbevo", {}, 1, 10_000, "data", None),
        ("tmaven_smd/*.txt", {"layout": "pairs"}, 4, 320, FRET, None),
        ("tmaven_smd/*.hdf5", {}, 6, 6 * 1700 - 1, FRET, None),
        ("woodside_riboswitch", {}, 1, 400_000, "Ext_15", None),
    ],
)
def test_sample_is_read_or_names_the_missing_option(source, options, count, frames, channels, dt):
    for name in options:
        with pytest.raises(ValueError, match="--" + name.replace("_", "-")):
            read(DATA / source)
    traces = read(DATA / source, **options)
    assert (traces.sizes["trace_name"], traces.sizes["frame"]) == (count, frames)
    assert list(traces.channel) == channels.split() and np.isfinite(traces.signal).all()
    assert (traces.dt, traces.time_unit) == ((pytest.approx(dt), "s") if dt else (1, "frame"))


@pytest.mark.parametrize(
    ("source", "skip", "columns"),
    [
        ("deepfret_isms/Trace.txt", 7, (3, 4)),
        ("deepfret_isms/iSMSNoALEX.txt", 5, (0, 1)),
        ("kinsoft_train/level1/trace_1.txt", 1, (1, 2)),
        ("mash_fret/2chan2exc_mol1of9.txt", 1, (2, 3)),
        ("mash_fret/dataset_2chan1exc_mol1of25.txt", 1, (2, 4)),
    ],
)
def test_donor_and_acceptor_columns(source, skip, columns):
    expected = np.loadtxt(DATA / source, skiprows=skip, usecols=columns)
    np.testing.assert_allclose(read(DATA / source).signal, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("source", "options", "lengths", "channels", "dt"),
    [
        ("papylio.nc", {}, [300] * 3, FRET, 0.1),
        ("ebfret_cropped.json", {}, [200, 100, 300], FRET, None),
        ("ebfret_cropped_late.json", {}, [100], FRET, None),
        ("more_molecules_than_frames.mat", {"layout": "rows"}, [50] * 60, FRET, None),
        ("cells_equal_two.mat", {}, [300] * 2, 1, None),
        ("cells_equal.mat", {}, [300] * 3, 1, None),
        ("mat73_cells.mat", {}, [300] * 3, 2, None),
        ("bluelake.h5", {}, [1000], 2, 12.8e-6),
        ("bluelake_lf.h5", {}, [200], 1, 1 / 15),
        ("openfret_alex.json", {}, [300] * 3, FRET, 0.1),
        ("tmaven_zero_padded.hdf5", {}, [300, 200], 1, None),
        ("tmaven_lowercase.hdf5", {}, [100] * 3, FRET, None),
        *((f"vbfret_{kind}.mat", {}, [300] * 3, FRET, None) for kind in ("raw", "idealized", "session")),
        ("spartan.traces", {}, [300] * 3, FRET, 0.1),
        ("spartan_HaMMy0001.dat", {}, [300], FRET, None),
        ("spartan_vbFRET.dat", {}, [300] * 3, FRET, None),
        ("ascam_piezo.mat", {}, [300] * 3, 1, 25e-6),
        ("two_sweeps_two_signals.atf", {}, [300] * 2, 1, 1e-4),
        ("abf1_float.abf", {}, [2000], 1, 1e-4),
        ("utf16.txt", {}, [300], 1, 50e-6),
        ("cp1252.txt", {"time_unit": "us"}, [300], 1, 50e-6),
        ("2015_09_10_0001.abf", {}, [9600] * 13, 1, 5e-5),
        ("2020_07_29_0062.abf", {"columns": 1}, [184_320], 1, 1e-4),
        ("File_axon_7.abf", {}, [1615] * 12, 1, 0.00248),
        ("raw1.tdms", {}, [2000], 7, 20e-6),
        ("2chan2exc.mash", {}, [100] * 9, FRET, 0.2),
        ("2chan2exc_mol10on10.txt", {}, [100], FRET, 0.2),
    ],
)
def test_lab_file(source, options, lengths, channels, dt):
    [path] = DATA.glob(f"lab_files/*/{source}")
    for name, value in options.items():
        with pytest.raises(ValueError, match=f"{name}={value!r}"):
            read(path)
    traces = read(path, **options)
    assert np.bincount(traces.trace).tolist() == lengths and np.isfinite(traces.signal).all()
    assert channels in (traces.sizes["channel"], " ".join(traces.channel.values))
    assert (traces.dt, traces.time_unit) == ((pytest.approx(dt), "s") if dt else (1, "frame"))


def test_mash_project_agrees_with_its_text_export():
    project = read(DATA / "lab_files/public/2chan2exc.mash")
    export = read(DATA / "mash_fret/2chan2exc_mol1of9.txt")
    for name in ("signal", "direct_excitation"):  # MASH-FRET's resampling repeats the first frame
        np.testing.assert_allclose(project[name][:99], export[name][1:], atol=1e-6)
