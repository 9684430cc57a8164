"""Files of NumPy, safetensors and json are read, and what tensorctl writes is read by them."""

import base64
import gzip
import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from google.protobuf import json_format

from tensor_files import (
    BAD_FILE,
    DTYPES,
    any_bits,
    assert_same,
    assert_says,
    npy,
    zipped,
)
from tensord.v1 import tensor_service_pb2 as pb

X = np.arange(6, dtype="float32").reshape(2, 3)
SHAPES = [(), (0,), (5,), (3, 0, 2), (2, 3, 4)]
EACH_DTYPE = {dtype.name: (dtype, SHAPES[i % len(SHAPES)]) for i, dtype in enumerate(DTYPES)}


def by_hand(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_npy_of_each_dtype(files, rng, dtype):
    array = any_bits(rng, dtype, (3, 5, 2))
    assert files.write("out.npy", array).read_bytes()[-array.nbytes :] == array.tobytes()
    loaded = np.load(files.folder / "out.npy")
    assert_same(loaded.view(dtype) if dtype.name == "bfloat16" else loaded, array)

    stored = array if dtype.name == "bfloat16" else array.astype(dtype.newbyteorder(">"))
    assert_same(files.read("x.npy", npy(np.asfortranarray(stored))), array)
    assert ("bfloat16" in files.notes) == (dtype.name == "bfloat16")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_of_each_version(files, version):
    assert_same(files.read("x.npy", npy(X, version)), X)


def test_npy_of_python_2(files):
    header = "{'shape': (2L, 3L), \"fortran_order\": False, 'descr': '<f4'}\n"
    assert_same(files.read("x.npy", by_hand(header, X.tobytes())), X)


def test_any_byte_but_zero_is_true(files):
    assert_same(files.read("x.npy", npy(np.uint8([0, 1, 7]).view(bool))), np.bool([0, 1, 1]))


@pytest.mark.parametrize("shape", [(1100, 1050), (2, 2500), (2500, 3), (45, 30, 1, 3, 28, 40)])
def test_fortran_order_in_several_boxes(files, rng, shape):
    array = any_bits(rng, np.dtype("uint8"), shape)
    assert_same(files.read("x.npy", npy(np.asfortranarray(array))), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_npz(files, rng, save):
    large = rng.integers(0, 9, (300, 200))
    save(files.folder / "x.npz", X, größe=large, columns=np.asfortranarray(large), odd=X[:0])
    assert_same(files.read("x.npz:arr_0"), X)
    assert_same(files.read("x.npz:größe"), large)
    assert_same(files.read("x.npz:columns"), large)
    assert_same(files.read("x.npz:odd"), X[:0])
    assert_says(files.refusal("x.npz"), 'holds 4 tensors..."arr_0"')
    assert_says(files.refusal("x.npz:column"), 'no tensor "column"...did you mean "columns"')


def test_reads_zip64(files, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    data = zipped({"a.npy": npy(X + 1), "b.npy": npy(X), "read me.txt": "hello"})
    assert b"PK\6\6" in data
    assert_same(files.read("x.npz:b", data), X)
    assert 'skipped "read me.txt"' in files.notes


def test_reads_safetensors(files, rng):
    arrays = {name: any_bits(rng, *kind) for name, kind in EACH_DTYPE.items()}
    files.save("x.safetensors", safetensors.numpy.save(arrays, metadata={"format": "pt"}))
    for name, array in arrays.items():
        assert_same(files.read(f"x.safetensors:{name}"), array)


@pytest.mark.parametrize("output", ["x.npz", "x.npz --compress", "x.safetensors", "x.json"])
def test_writes_several(files, rng, output):
    arrays = {name: any_bits(rng, *kind) for name, kind in EACH_DTYPE.items()}
    arrays["a/large"] = rng.integers(0, 9, (300, 200))
    for name, array in arrays.items():
        files.client.put(name, array)
    files.ctl("get", *arrays, "-o", *output.split())
    path = files.folder / output.split()[0]

    if path.suffix == ".npz":
        assert (path.stat().st_size < 100000) == ("--compress" in output)
        with np.load(path) as archive:
            loaded = dict(archive)
        loaded["bfloat16"] = loaded["bfloat16"].view("bfloat16")
    elif path.suffix == ".safetensors":
        loaded = safetensors.numpy.load_file(path)
    else:
        loaded = {
            name: np.array(tensor["values"], object)
            .astype(tensor["dtype"])
            .reshape(tensor["shape"])
            for name, tensor in json.loads(path.read_text()).items()
        }
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(loaded[name], array)
    assert_same(files.read(f"{path.name}:a/large"), arrays["a/large"])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_json_of_each_dtype(files, rng, dtype):
    array = any_bits(rng, dtype, (4, 3, 5))
    lists = json.dumps(array.tolist(), indent=1)
    assert_same(files.read("x.json", lists, "--dtype", dtype.name), array)

    message = json_format.Parse(files.write("out.json", array).read_text(), pb.Tensor())
    assert_same(files.read("out.json"), array)
    message.name = "y"
    files.ctl("put", "x", json_format.MessageToJson(message))
    assert_same(files.client.get("x"), array)


def test_json_keeps_what_a_double_would_lose(files):
    path = files.write("x.json", np.int64([2**53 - 1, -(2**53)]))
    assert json.loads(path.read_text())["values"] == [2**53 - 1, str(-(2**53))]
    path = files.write("x.json", np.float32([0.1, np.nan, -np.inf]))
    assert json.loads(path.read_text())["values"] == [0.1, "NaN", "-Infinity"]


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("x.json", "0.5", np.array(0.5, "float32")),
        ("x.json", "[[], []]", np.zeros((2, 0), "float32")),
        ("x.json", '[NaN, -Infinity, "Infinity"]', np.float32([np.nan, -np.inf, np.inf])),
        ("x.json", f'[{2**53 + 1}, "{2**63 - 1}"]', np.int64([2**53 + 1, 2**63 - 1])),
        ("x.json", "[true,\r\nfalse]".encode("utf-16"), np.bool([1, 0])),
        ("x.json", '{"values": [0, 1, 2, 3, 4, 5], "shape": ["2", 3], "dtype": "f32"}', X),
        ("x.json:é😀", json.dumps({"values": [1], "é😀": [2], "note": "]"}), np.int64([2])),
        ("x.json:y", '{"outputs": [{"name": "y", "values": 2}, {"values": 3}]}', np.array(2)),
    ],
)
def test_forms_of_json(files, name, contents, expected):
    assert_same(files.read(name, contents), expected)


def test_json_with_bytes(files, rng):
    array = any_bits(rng, np.dtype("int16"), (7, 9001))
    message = pb.Tensor(dtype="int16", shape=array.shape, data=array.tobytes())
    text = json_format.MessageToJson(message).replace("/", "\\/")
    assert_same(files.read("x.json", text), array)


def test_literals_and_standard_input(files):
    assert_same(files.read("[3,1,4]"), np.int64([3, 1, 4]))
    for data in (npy(X), zipped({"x.npy": npy(X)}), b"a;b;c\n0;1;2,0\n3;4;5\n"):
        assert_same(files.read("-", stdin=data), X)


def test_converts_and_reshapes(files):
    array = np.float64([[0.1, 2**24 + 1], [-3, 1e-50]])
    got = files.read("x.npy", npy(array), "--dtype", "float32", "--shape", "1,-1")
    assert_same(got, array.astype("float32").reshape(1, 4))
    assert_says(files.refusal("x.npy", None, "--dtype", "int64"), "[0,0]: 0.1 does not fit int64")
    assert_says(files.refusal("x.npy", None, "--dtype", "float16"), "[0,1]:...too large")
    assert_says(files.refusal("x.npy", None, "--shape", "3,-1"), "4 elements do not fit")


@pytest.mark.parametrize(
    ("name", "contents", "kind"),
    [
        ("x.csv", npy(X), "npy"),
        ("x.npy", zipped({"x.npy": npy(X)}), "npz"),
        ("x.npz", safetensors.numpy.save({"x": X}), "safetensors"),
        ("x.csv", json.dumps(X.tolist()), "json"),
        ("x.json", "0.0,1.0,2.0\n3,4,5\n", "csv"),
    ],
    ids=range(5),
)
def test_contents_decide_the_format(files, name, contents, kind):
    assert_same(files.read(name, contents), X)
    assert f"read as {kind}" in files.notes


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
REFUSED = {
    "objects.npy": (npy(np.array([{}, 1], object)), "pickled Python objects"),
    "pickle.npy": (pickle.dumps(X), "it is a pickle"),
    "fields.npy": (npy(np.zeros(2, "f4,i4")), "structured array"),
    "strings.npy": (npy(np.array(["ab"])), 'strings of dtype "<U2"'),
    "complex.npy": (npy(X.astype("c8")), "complex numbers"),
    "dates.npy": (npy(np.zeros(1, "M8[s]")), "dates"),
    "short.npy": (npy(X)[:-1], "takes 24 bytes, but 23...cut short"),
    "shorter.npy": (npy(X)[:40], "cut short within its header"),
    "twice.npy": (npy(X) * 2, "several arrays"),
    "future.npy": (b"\x93NUMPY\4\0" + npy(X)[8:], "version 4.0"),
    "huge.npy": (by_hand(HEADER % f"({2**40}, {2**40})"), "huge.npy: "),
    "code.npy": (by_hand(HEADER % "(1+1,)"), 'header is damaged at "+1'),
    "short.npz": (zipped({"x.npy": npy(X)})[:-5], "cut short"),
    "flipped.npz": (flipped(zipped({"x.npy": npy(X)}), 170), "checksum is wrong"),
    "objects.npz": (zipped({"x.npy": npy(np.array([{}]))}), 'tensor "x":...pickled'),
    "bzip2.npz": (zipped({"x.npy": npy(X)}, zipfile.ZIP_BZIP2), "zip method 12"),
    "model.pt": (zipped({"model/data.pkl": "."}), "torch.save"),
    "book.csv": (zipped({"[Content_Types].xml": ""}), "spreadsheet"),
    "x.csv.gz": (gzip.compress(b"1,2"), "gzip"),
    "lfs.npy": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "raw.bin": (X.tobytes(), "it is not text"),
    "short.safetensors": (safetensors.numpy.save({"x": X})[:-1], "cut short"),
    "ragged.json": ("[[1, 2],\n [3, 4],\n [5]]", "line 3: item [2] has length 1...ragged"),
    "deeper.json": ("[1,\n[2]]", "line 2: item [1] is a list...ragged"),
    "flatter.json": ("[[],\n2]", "line 2, item [1]...ragged"),
    "deep.json": ("[" * 100000, "over 16 deep"),
    "null.json": ("[1,\nnull]", 'line 2, item [1]: "null" is not a number'),
    "short.json": ("[[1, 2],\n[3", "line 2:...cut short"),
    "spaces.json": ("[1 2]", 'a comma or ] should come before "2]"'),
    "comma.json": ("[1,]", "no comma after the last"),
    "thousands.json": ("[1,000]", '"000" begins with a zero'),
    "comment.json": ("// x\n[1]", "line 1:...no comments"),
    "lines.json": ("[1]\n[2]\n", 'line 2: "[2]" follows the end'),
    "field.json": ('{"dtype": "int8",\n"shap": [1], "values": [1]}', 'line 2:...field "shap"'),
    "twice.json": ('{"values": [1],\n"values": [2]}', 'line 2: "values" is given twice'),
    "names.json": ('{"a": [1], "a": [2]}', 'two tensors named "a"'),
    "shape.json": ('{"shape": [3], "values": [1, 2]}', "nested as [2], but shape is [3]"),
    "range.json": ('{"dtype": "int8", "values": [128]}', "does not fit int8"),
    "data.json": (
        json.dumps({"dtype": "int16", "data": base64.b64encode(b"abc").decode()}),
        "data has 3 bytes",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refuses_with_the_cause(files, name):
    contents, cause = REFUSED[name]
    message = files.refusal(name, contents)
    assert name in message
    assert_says(message, cause)


def compressed(array):
    stream = io.BytesIO()
    np.savez_compressed(stream, array)
    return stream.getvalue()


WHOLE = {
    "x.npy": npy(np.asfortranarray(X)),
    "x.npz": compressed(X),
    "x.safetensors": safetensors.numpy.save({"x": X}),
    "x.json": b'{"name": "\\u00e9", "dtype": "f32", "shape": [2, 2], "values": [[1, 2e3], [3, 4]]}',
    "x.csv": b'sep=;\n# c\n;"a";b\n0;1.234,5;"2"\n1;-3;4e1\n',
}


@pytest.mark.parametrize("name", WHOLE)
def test_damage_never_crashes(files, rng, name):
    for _ in range(12):
        data = bytearray(WHOLE[name])
        at = rng.integers(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 1000])] = rng.bytes(1)
        files.save(name, bytes(data))
        code = files.ctl("put", "x", name, code=None).code
        assert code in (0, BAD_FILE), data
        if code == 0 and name == "x.npz":
            assert_same(files.client.get("x"), X)
