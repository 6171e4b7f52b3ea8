"""Selects the reader of a file: by the `format` option, else by its signature, else by its extension."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from smtrace.io.errors import NotTracesError
from smtrace.io.options import FORMATS, ReadOptions
from smtrace.io.table import Table

type Reader = Callable[[Path, ReadOptions], list[Table]]

FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in FORMATS.items() for suffix in suffixes}

# The module and function of each format. A format's library is imported only when a file needs it.
READERS = {
    "text": ("text", "read_text"),
    "xlsx": ("workbook", "read_workbook"),
    "ha": ("binary", "read_ha"),
    "spartan": ("spartan", "read_spartan"),
    "binary": ("binary", "read_binary"),
    "json": ("json_documents", "read_json"),
    "hdf5": ("hdf5", "read_hdf5"),
    "netcdf": ("hdf5", "read_netcdf"),
    "mat": ("matlab", "read_mat"),
    "npy": ("npy", "read_npy"),
    "npz": ("npy", "read_npz"),
    "abf": ("axon", "read_abf"),
    "atf": ("axon", "read_atf"),
    "qdf": ("qdf", "read_qdf"),
    "tdms": ("tdms", "read_tdms"),
}
SIGNATURE_BYTES = 128
# Each pattern includes a byte that a text file with the same first word would not have.
SIGNATURES = {
    "spartan": rb"\0\0\0\0TRCS",
    "abf": rb"ABF[ 2].*\0",
    "atf": rb"ATF\s+\d\.\d+\s",
    "qdf": rb"QUB_\(;-\)_QFS",
    "tdms": rb"TDSm.*\0",
    "mat": rb"MATLAB.{118}(.\0|\0.)(IM|MI)",
    "npy": rb"\x93NUMPY",
    "netcdf": rb"CDF[\1\2]",
    "hdf5": rb"\x89HDF\r\n",
}
UNSUPPORTED_SIGNATURES = {
    rb"DAT[12A]\0\0\0\0": "HEKA files; export the traces from PatchMaster as text or MAT",
    rb"PQTTTR\0": "PicoQuant PTU files of photon times; bin the photons into a table of counts",
    rb"\xd0\xcf\x11\xe0": ".xls and other legacy Office files; save the table as .xlsx or CSV",
    rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis": ".ods and other OpenDocument files; save as .xlsx",
    rb"\x80[\2-\5](\x95|[c\]}(])": "Python pickles, which could run code; save the arrays with numpy.savez",
}
OTHER_CONTENT_SIGNATURES = {
    rb"\x89PNG": "a PNG picture",
    rb"\xff\xd8\xff": "a JPEG picture",
    rb"GIF8[79]a": "a GIF picture",
    rb"II[*+]\0|MM\0[*+]": "a TIFF picture or movie",
    rb"%PDF-": "a PDF document",
    rb"Segment: *\d+ Dwells:": "a QuB list of dwells",
}


def find_reader(path: Path, requested_format: str | None) -> Reader:
    """Return the function that reads the file."""
    module, function = READERS[requested_format or _detect_format(path)]
    return getattr(import_module(f"smtrace.io.formats.{module}"), function)


def _detect_format(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    suffix_format = FORMAT_BY_SUFFIX.get(path.suffix.lower(), "text")
    for name, signature in SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return suffix_format if name == "hdf5" and suffix_format in ("netcdf", "mat") else name
    if suffix_format in ("ha", "binary"):  # these have no signature, so any first bytes are valid
        return suffix_format
    for signature, cause in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"smtrace does not read {cause}")
    for signature, description in OTHER_CONTENT_SIGNATURES.items():
        if re.match(signature, head):
            raise NotTracesError(f"is {description}, not a file of traces")
    return "ha" if suffix_format == "spartan" else suffix_format  # early SPARTAN files have no signature
