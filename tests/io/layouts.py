"""Writers of simulated data in each supported layout, from the descriptions in docs/formats.md.

Each takes a directory and a (molecule, frame, dye) array, and returns the path and any options to read it.
"""

import json
import struct
from itertools import pairwise

import h5py
import nptdms
import numpy as np
import openpyxl
import scipy.io
import xarray as xr

DT = 0.05
DYES = ["donor", "acceptor"]


def simulate_cube(rng, molecule_count=3, frame_count=40):
    """Two-state FRET, in quarters so that float32 and text hold it exactly."""
    state = np.cumsum(rng.random((molecule_count, frame_count)) < 0.15, axis=1) % 2
    levels = np.array([[900.0, 300.0], [350.0, 850.0]])
    return np.round(4 * (levels[state] + rng.normal(0, 40, (*state.shape, 2)))) / 4


def get_times(cube):
    return (np.arange(cube.shape[1]) * DT).round(6)


def build_cells(items):
    cells = np.empty(len(items), object)
    for index, item in enumerate(items):
        cells[index] = item
    return cells


def write_spartan(directory, cube, *, version=5, extra_channels=None, name="a.traces", first_time=0):
    channels = {"donor": cube[..., 0], "acceptor": cube[..., 1], "fret": cube[..., 1] / cube.sum(-1)}
    channels |= extra_channels or {}
    names = "\x1f".join(channels).encode() + b"\x1f" * (version == 4)
    header = struct.pack("<I4sHBBII", 0, b"TRCS", version, 9, len(channels), *cube.shape[:2])
    time = 1 + np.arange(cube.shape[1]) if first_time else get_times(cube) * 1000
    samples = np.concatenate([time, *(values.T.ravel() for values in channels.values())]).astype("<f4")
    name_field = struct.pack("<I", len(names)) + names if version > 3 else b""
    (directory / name).write_bytes(header + name_field + samples.tobytes() + b"metadata")
    return directory / name, {}


def write_vbfret(directory, cube):
    variables = {
        "data": build_cells(cube),
        "FRET": build_cells(cube[..., 1] / cube.sum(-1)),
        "labels": build_cells([f"m{index}" for index in range(len(cube))]),
    }
    scipy.io.savemat(directory / "a.mat", variables)
    return directory / "a.mat", {"dt": DT}


def write_vbfret_session(directory, cube):
    data = {"raw": build_cells(cube), "raw_bkup": build_cells(np.tile(cube, (1, 2, 1)))}
    scipy.io.savemat(directory / "a.mat", {"vbFRET_saved_session": "x", "session_settings": {"dat": data}})
    return directory / "a.mat", {"dt": DT}


def write_ebfret_session(directory, cube, *, crops=None, excluded=()):
    frame_count = cube.shape[1]
    fields = ("label", "time", "signal", "donor", "acceptor", "crop", "exclude")
    series = np.empty(len(cube), [(field, object) for field in fields])
    for index, (donor, acceptor) in enumerate(cube.swapaxes(1, 2)):
        crop = dict(zip(("min", "max"), (crops or {}).get(index, (1, frame_count)), strict=True))
        time, fret = 1.0 + np.arange(frame_count), acceptor / (donor + acceptor)
        series[index] = (f"m{index}", time, fret, donor, acceptor, crop, index in excluded)
    scipy.io.savemat(directory / "a.mat", {"series": series})
    return directory / "a.mat", {"dt": DT}


def write_ebfret_export(directory, cube):
    fret = cube[..., 1] / cube.sum(-1)
    state = 1 + (fret > 0.5)
    molecule = np.broadcast_to(1 + np.arange(len(cube))[:, None], state.shape)
    rows = np.dstack([molecule, cube, fret, state, 0.3 * state + 0.001 * molecule]).reshape(-1, 6)
    np.savetxt(directory / "a.dat", rows, "%.7e")
    return directory / "a.dat", {"dt": DT}


def write_mash(directory, cube, *, direct=None, **fields):
    lasers = np.stack(
        [cube, np.stack([0 * cube[..., 0], cube[..., 0] if direct is None else direct], -1)], -1
    )
    intensities = lasers.swapaxes(0, 1).reshape(cube.shape[1], -1, 2)
    project = {
        "intensities": intensities + 100,
        "intensities_bgCorr": intensities,
        "nb_channel": 2,
        "excitations": [532, 640],
        "sampling_time": DT / 2,
    }
    scipy.io.savemat(directory / "a.mash", project | fields, appendmat=False)
    return directory / "a.mash", {}


def write_mat73(path, variables):
    """Write lists as cells, dicts as structs, text as char and the rest as double."""

    def write_item(group, name, value):
        if isinstance(value, dict):
            item, matlab_class = group.create_group(name), "struct"
            for key, field in value.items():
                write_item(item, key, field)
        elif isinstance(value, list):
            cells = [write_item(references, str(next(counter)), cell).ref for cell in value]
            item = group.create_dataset(name, data=np.array(cells, h5py.ref_dtype)[:, None])
            matlab_class = "cell"
        elif isinstance(value, str):
            item = group.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2"))
            matlab_class = "char"
        else:
            item, matlab_class = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        references, counter = file.create_group("#refs#"), iter(range(10**6))
        for name, value in variables.items():
            write_item(file, name, value)


def write_mat73_cells(directory, cube):
    write_mat73(directory / "a.mat", {"data": list(cube), "lifetime": np.arange(len(cube)) + 3.5, "by": "me"})
    return directory / "a.mat", {"dt": DT, "channels": DYES}


def write_mat73_vbfret(directory, cube):
    labels = [f"m{index}" for index in range(len(cube))]
    write_mat73(directory / "a.mat", {"data": list(cube), "FRET": list(cube[..., 0]), "labels": labels})
    return directory / "a.mat", {"dt": DT}


def write_dye_cells(directory, cube):
    times = build_cells([get_times(cube) + index for index in range(len(cube))])
    variables = {"donor": build_cells(cube[..., 0]), "acceptor": build_cells(cube[..., 1]), "time": times}
    scipy.io.savemat(directory / "a.mat", variables)
    return directory / "a.mat", {}


def write_tmaven(directory, cube, *, padding=7, **lists):
    with h5py.File(directory / "a.hdf5", "w") as file:
        file["set/data/raw"] = np.pad(cube, [(0, 0), (0, padding), (0, 0)])
        file["set"].attrs["format"] = "Smd"
        for name, values in lists.items():
            file[f"set/tMAVEN/{name}"] = values
    return directory / "a.hdf5", {"dt": DT}


def build_papylio(cube, illumination=0):
    return xr.Dataset(
        {
            "intensity": (("molecule", "channel", "frame"), cube.swapaxes(1, 2), {"units": "a.u."}),
            "intensity_raw": (("molecule", "channel", "frame"), cube.swapaxes(1, 2) + 100),
            "FRET": (("molecule", "frame"), cube[..., 1] / cube.sum(-1)),
        },
        {
            "channel": [0, 1],
            "time": ("frame", get_times(cube), {"units": "s"}),
            "illumination": ("frame", np.broadcast_to(illumination, cube.shape[1])),
        },
    )


def write_papylio(directory, cube):
    build_papylio(cube).to_netcdf(directory / "a.nc", engine="h5netcdf")
    return directory / "a.nc", {}


def write_smd_json(directory, cube):
    frames = list(range(101, 101 + cube.shape[1]))
    crop = {"crop_min": frames[0], "crop_max": frames[-1]}
    entries = [{"index": frames, "values": values.tolist(), "attr": crop} for values in cube]
    (directory / "a.json").write_text(json.dumps({"columns": DYES, "data": entries}))
    return directory / "a.json", {"dt": DT}


def write_openfret(directory, cube):
    def build_channel(name, wavelength, values):
        fields = {"channel_type": name, "excitation_wavelength": wavelength, "exposure_time": DT}
        return {**fields, "data": values.tolist()}

    traces = [
        {"channels": [*map(build_channel, ["acceptor", *DYES], [640, 532, 532], [d + a, d, a], strict=True)]}
        for d, a in cube.swapaxes(1, 2)
    ]
    (directory / "a.json").write_text(json.dumps({"traces": traces}))
    return directory / "a.json", {}


def write_tdms(directory, cube):
    properties = {"wf_increment": DT, "unit_string": "counts"}
    with nptdms.TdmsWriter(directory / "a.tdms") as writer:
        writer.write_segment(
            [
                nptdms.ChannelObject(f"run {index}", name, values.copy(), properties)
                for index, trace in enumerate(cube)
                for name, values in zip(DYES, trace.T, strict=True)
            ]
        )
    return directory / "a.tdms", {}


def write_atf(directory, cube, *, units=("pA", "pA"), signals=DYES):
    titles = [f'"Trace #{index + 1} ({unit})"' for index in range(len(cube)) for unit in units]
    lines = [
        "ATF\t1.0",
        f"2\t{1 + len(titles)}",
        '"AcquisitionMode=Episodic Stimulation"',
        "\t".join(['"Signals="', *[f'"{name}"' for name in signals] * len(cube)]),
        "\t".join(['"Time (s)"', *titles]),
    ]
    np.savetxt(
        directory / "a.atf", np.c_[get_times(cube), *cube], "%g", "\t", header="\n".join(lines), comments=""
    )
    return directory / "a.atf", {}


def write_npz(directory, cube):
    np.savez(directory / "a.npz", donor=cube[..., 0], acceptor=cube[..., 1], time_s=get_times(cube))
    return directory / "a.npz", {}


def write_npy(directory, cube):
    np.save(directory / "a.npy", cube)
    return directory / "a.npy", {"dt": DT, "channels": DYES}


def write_hdf5_groups(directory, cube):
    with h5py.File(directory / "a.h5", "w") as file:
        for index, trace in enumerate(cube):
            file[f"mol{index}"] = np.rec.fromarrays([get_times(cube), *trace.T], names=["time", *DYES])
    return directory / "a.h5", {}


def write_workbook(directory, cube):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for index, trace in enumerate(cube):
        sheet = book.create_sheet(f"mol {index}")
        for row in [["Hairpin run"], [], ["Time", "Cy3", "Cy5"], ["ms", "ADU", "ADU"]]:
            sheet.append(row)
        for row in np.c_[get_times(cube) * 1000, trace].tolist():
            sheet.append(row)
    book.save(directory / "a.xlsx")
    return directory / "a.xlsx", {}


def write_spartan_hammy(directory, cube):
    for index, trace in enumerate(cube):
        line = " ".join(f"{value:g}" for value in np.c_[1 + np.arange(len(trace)), trace].ravel())
        (directory / f"HaMMy{index}.dat").write_text(line)
    return directory, {"dt": DT}


def write_spartan_vbfret(directory, cube):
    header = "".join(f"movie{index:04}\t" * 2 for index in range(len(cube)))
    np.savetxt(directory / "a.dat", np.hstack(cube), "%g", "\t", header=header, comments="")
    return directory / "a.dat", {"dt": DT}


def write_qdf(path, segments, scaling=100.0):
    content = bytearray(b"QUB_(;-)_QFS")

    def append_node(name, values=None, children=()):
        offset = len(content)
        content.extend(bytes(32) + name.encode())
        data_offset = len(content)
        content.extend(b"" if values is None else values.tobytes())
        child_offsets = [append_node(*child) for child in children]
        for child, sibling in pairwise(child_offsets):
            struct.pack_into("<I", content, child + 20, sibling)
        fields = (
            (0, 0, 0)
            if values is None
            else ({"i": 9, "f": 13}[values.dtype.kind], values.itemsize, values.size)
        )
        struct.pack_into(
            "<3xB4I11xB", content, offset, *fields, data_offset, *[*child_offsets, 0][:1], len(name)
        )
        return offset

    nodes = [("Segment", None, [("StartTime", np.zeros(1)), ("Channels", s.astype("<i4"))]) for s in segments]
    scalars = [
        ("Sampling", np.array([DT])),
        ("Scaling", np.array([scaling])),
        ("ADChannelCount", np.ones(1, "<i4")),
    ]
    append_node("DataFile", None, [*scalars, ("Segments", None, nodes)])
    path.write_bytes(content)


CUBE_WRITERS = [
    *(write_spartan, write_spartan_hammy, write_spartan_vbfret, write_vbfret, write_vbfret_session),
    *(write_ebfret_session, write_ebfret_export, write_smd_json, write_mash, write_mat73_cells),
    *(write_mat73_vbfret, write_dye_cells, write_tmaven, write_papylio, write_openfret, write_tdms),
    *(write_atf, write_npz, write_npy, write_hdf5_groups, write_workbook),
]
