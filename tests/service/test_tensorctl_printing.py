"""tensorctl prints a tensor as NumPy does, and lets no text steer the terminal."""

import json

import grpc
import ml_dtypes
import numpy as np
import pytest

from mock_server import mock_server, refuse
from tensord.v1 import tensor_service_pb2 as pb

FLOATS = [np.float16, np.float32, np.float64]
SHAPES = [(), (1,), (7,), (40,), (1000,), (1001,), (3, 4), (2, 30), (6, 200), (200, 7), (2, 3, 4)]
SHAPES += [(7, 2, 80), (2, 1, 2, 13), (0,), (3, 0), (1,) * 15 + (9,)]

HOSTILE = "a\x1b]0;title\x07\x9b31m\r\n\x7f\u202eé"
SPELT_OUT = r"a\x1b]0;title\x07\u009b31m\x0d\x0a\x7f\u202eé"


@pytest.fixture
def assert_printed(ctl, client):
    def check(arrays):
        names = [f"t{i}" for i in range(len(arrays))]
        for name, array in zip(names, arrays, strict=True):
            client.put(name, array)
        printed = ctl("get", *names).out
        for name, array in zip(names, arrays, strict=True):
            shown = array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
            expected = f"{name}: {array.dtype}[{','.join(map(str, array.shape))}]\n{shown!s}\n"
            assert printed[: len(expected)] == expected
            printed = printed[len(expected) :]
        assert printed == ""

    return check


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [*FLOATS, ml_dtypes.bfloat16])
def test_floats_of_every_size_and_shape(assert_printed, rng, dtype):
    arrays = []
    for shape in SHAPES:
        for scale in (1, 1e-3, 300, 1e7, 10.0 ** rng.integers(-40, 40)):
            x = rng.uniform(0.1, 1, shape) * rng.choice([1, 1, -1], shape)
            x = np.array(np.round(x, rng.integers(1, 12)) * scale)
            if x.size > 1 and rng.random() < 0.4:
                x.flat[rng.integers(0, 3, 2) % x.size] = rng.choice(
                    [np.nan, np.inf, -np.inf, -0.0], 2
                )
            arrays.append(x.astype(dtype))
    assert_printed(arrays)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_at_the_edges_of_each_form(assert_printed, rng, dtype):
    info = np.finfo(dtype)
    edges = [0, -0.0, 1, 1e-4, 9.9e-5, 999, 1e3, 999999, 1e6, 1e8, 1e16, 0.999999999, 1 / 3]
    edges += [info.max, info.tiny, info.smallest_subnormal, np.nan, -np.inf]
    arrays = [np.array(x, dtype) for edge in edges for x in (edge, [edge], [edge, 1], [edge, 0.1])]
    powers = np.ldexp(dtype(1), np.arange(max(info.minexp - 10, -300), min(info.maxexp, 300)))
    arrays += [powers, *(np.array(x) for x in powers[:40])]
    arrays += [np.frombuffer(rng.bytes(n * info.bits // 8), dtype) for n in (1, 2, 3, 1000) * 5]
    assert_printed(arrays)


def test_integers_and_bools(assert_printed, rng):
    arrays = [np.array(rng.random(shape) < 0.5) for shape in SHAPES] + [np.ones(3, bool)]
    for dtype in [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]:
        info = np.iinfo(dtype)
        arrays.append(np.array([info.min, info.max], dtype))
        for shape in SHAPES:
            x = rng.integers(info.min, info.max, shape, dtype)
            arrays.append(np.array(x >> int(rng.integers(info.bits)), dtype))
    assert_printed(arrays)


def test_a_tensor_that_comes_in_chunks_is_elided(assert_printed, rng):
    assert_printed([rng.standard_normal((70, 90, 101)), np.arange(1_000_003)])


def test_a_tensor_that_cannot_be_elided_is_not_printed(ctl, client):
    client.put("cube", np.zeros((5,) * 10, np.uint8))
    assert "use -o FILE" in ctl("get", "cube", code=2).err


def test_a_name_cannot_steer_the_terminal(ctl, client, tmp_path):
    np.savez(tmp_path / "x.npz", **{HOSTILE: np.ones(1), "b": np.ones(1)})
    assert f"stored @{SPELT_OUT}: " in ctl("put", "--all", "", "x.npz").out
    assert ctl("ls").out.startswith(SPELT_OUT + "  ")
    assert ctl("get", HOSTILE, "b").out.startswith(SPELT_OUT + ": ")
    listing = ctl("ls", "--json")
    assert listing.json()[0]["name"] == HOSTILE
    (tmp_path / "x.csv").write_text(f"1,2\n3,{HOSTILE}\n")
    _, on_screen = ctl.on_terminal("get", HOSTILE, "b", "--json", streams=["stdout"])
    for text in [
        listing.out,
        on_screen,
        ctl("put", "x", "x.npz", code=10).err,
        ctl("put", "x", "x.csv", code=10).err,
        ctl("put", "x", b"\x1b\xff\xc2.npy", code=10).err,
    ]:
        assert text.replace("\r\n", "").replace("\n", "").isprintable(), text


def test_a_servers_text_cannot_steer_the_terminal(ctl):
    def fail(_, context):
        yield refuse(context, grpc.StatusCode.INTERNAL, HOSTILE, HOSTILE)

    def ops(*_):
        op = {"name": HOSTILE, "doc": HOSTILE, "example": {"op": HOSTILE}, "outputs": [HOSTILE]}
        yield pb.ListOpsResponse(ops=[op | {"parameters": [{"name": HOSTILE, "doc": HOSTILE}]}])

    def info(*_):
        yield pb.GetServerInfoResponse(version=HOSTILE, limits={HOSTILE: 1})

    def explain(*_):
        yield pb.RunStreamResponse(results=[{"explanation": {"text": [HOSTILE]}}])

    with mock_server(ListTensors=fail, ListOps=ops, GetServerInfo=info, RunStream=explain) as at:
        assert ctl("-a", at, "ls", code=1).err == f"tensorctl: {SPELT_OUT}\n"
        assert json.loads(ctl("-a", at, "ls", "--json", code=1).err)["error"]["reason"] == HOSTILE
        for line in ["ops", "ops x", "info", "explain x"]:
            text = ctl("-a", at, *line.split()).out
            assert SPELT_OUT in text
            assert text.replace("\n", "").isprintable()


def test_binary_formats_are_kept_off_a_terminal(ctl):
    code, shown = ctl.on_terminal(
        "run", "neg", "1", "--format", "npy", streams=["stdout", "stderr"]
    )
    assert (code, "standard output is a terminal" in shown) == (2, True)
