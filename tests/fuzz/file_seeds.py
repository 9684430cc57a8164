"""Seeds for the fuzzers of files: those of the tests of tensorctl's formats."""

import json
import zipfile

import numpy as np
import safetensors.numpy

import test_files_csv as tables
import test_files_formats as formats
from tensor_files import DTYPES, npy, zipped

CUBE = np.arange(24).reshape(2, 3, 4)


def _encoded(contents):
    return contents.encode() if isinstance(contents, str) else contents


def _refused(*extensions):
    return [
        _encoded(case[0]) for name, case in formats.REFUSED.items() if name.endswith(extensions)
    ]


def npy_seeds():
    yield from _refused(".npy", ".npz", ".pt")
    yield from (npy(np.ones(shape, dtype)) for dtype, shape in formats.EACH_DTYPE.values())
    yield from (npy(np.asfortranarray(CUBE.astype(code))) for code in ("u1", ">i2", "<f4", ">f8"))
    yield from (npy(CUBE, version) for version in ((2, 0), (3, 0)))
    members = {"a.npy": npy(np.asfortranarray(formats.X)), "b.npy": npy(CUBE > 3), "c.txt": b"c"}
    yield from (zipped(members, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    # What a writer makes of sizes and counts that pass these limits: the records of ZIP64.
    limits = zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT
    zipfile.ZIP64_LIMIT = zipfile.ZIP_FILECOUNT_LIMIT = 1
    try:
        large = zipped(members)
    finally:
        zipfile.ZIP64_LIMIT, zipfile.ZIP_FILECOUNT_LIMIT = limits
    yield large


def safetensors_seeds():
    save = safetensors.numpy.save
    yield from _refused(".safetensors")
    yield from (save({"x": np.ones(shape, dtype)}) for dtype, shape in formats.EACH_DTYPE.values())
    yield save({"w": formats.X, "é/b": CUBE > 3, "": np.zeros((0, 2))}, {"format": "np"})
    # The least that the server maps.
    yield save({"mapped": np.ones(1 << 14, np.float32)})


def csv_seeds():
    """The first eight bytes choose the extension and the flags: see RunCsv."""
    cases = [*tables.SAME.values(), *tables.ASKED.values(), [formats.WHOLE["x.csv"]]]
    yield from (b"00000000" + _encoded(case[0]) for case in cases)
    yield from (flags + tables.GERMAN.encode() for flags in (b"02221000", b"10000221", b"34042007"))
    texts = [*_refused(".json"), formats.WHOLE["x.json"], b'{"a": [[true], [false]], "b": -1.5e3}']
    for dtype in DTYPES:
        texts.append(json.dumps({"dtype": dtype.name, "values": [[0, 1], [1, 0]]}).encode())
    texts.append(b'{"outputs": [{"dtype": "int16", "shape": ["2"], "data": "AQACAA=="}]}')
    yield from (b"20000000" + text for text in texts)
