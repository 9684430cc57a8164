"""Moves files in and out of a server with tensorctl, for the tests of file formats."""

import io
import re
import zipfile

import ml_dtypes
import numpy as np

DTYPES = [
    *map(np.dtype, ("f4", "f8", "f2", ml_dtypes.bfloat16)),
    *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)),
    np.dtype(bool),
]
BAD_FILE = 10


class Files:
    def __init__(self, ctl, client, folder):
        self.ctl, self.client, self.folder = ctl, client, folder
        self.notes = ""

    def save(self, name, contents):
        data = contents.encode() if isinstance(contents, str) else contents
        (self.folder / name.partition(":")[0]).write_bytes(data)

    def read(self, name, contents=None, *flags, stdin=b""):
        """The array that tensorctl finds in a file. What it remarks is left in `notes`."""
        if contents is not None:
            self.save(name, contents)
        self.notes = self.ctl("put", "x", name, *flags, stdin=stdin).err
        return self.client.get("x")

    def refusal(self, name, contents=None, *flags):
        """The message for a file that is refused, of which nothing may be stored."""
        if contents is not None:
            self.save(name, contents)
        message = self.ctl("put", "refused", name, *flags, code=BAD_FILE).err
        assert "refused" not in self.client.list()
        return message

    def write(self, name, array, *flags):
        self.client.put("x", array)
        self.ctl("get", "x", "-o", name, *flags)
        return self.folder / name


def any_bits(rng, dtype, shape):
    """Elements from the whole range of the dtype, but for NaN, whose bits text does not keep."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    data = rng.bytes(int(np.prod(shape)) * dtype.itemsize)
    array = np.frombuffer(data, dtype).reshape(shape).copy()
    with np.errstate(invalid="ignore"):
        array[array != array] = 1
    return array


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.tobytes() != expected.tobytes():
        np.testing.assert_array_equal(got, expected)
        assert np.isnan(got).any(), "the sign of a zero differs"


def assert_says(text, parts):
    """`parts` must come in this order, with anything in place of each "..."."""
    assert re.search(".*".join(map(re.escape, parts.split("..."))), text, re.DOTALL), text


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()
