"""The Python client's own promises."""

import ctypes
import importlib.util
import pickle
import socket
import tracemalloc

import grpc
import ml_dtypes
import numpy as np
import pytest

import tensord
from harness import ROOT, wait_until
from reference import ALL, assert_same, random_array
from tensord import DTYPES, Node, Ref, _numbers
from wire import MIB

LAYOUTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "strided": lambda x: x[::-1, ::2, 1:],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_in_every_layout(client, rng, dtype):
    for name, layout in LAYOUTS.items():
        if (name, dtype) != ("big-endian", "bfloat16"):
            x = layout(random_array(rng, dtype, (3, 4, 5)))
            assert_same(client.run("identity", x), x.astype(DTYPES[dtype]))
            assert_same(client.put("x", x).numpy(), x.astype(DTYPES[dtype]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 1000, 700), (300_000, 2, 3), (1, 2, 700_001)])
def test_large_arrays_in_every_layout(client, rng, shape, layout):
    x = LAYOUTS[layout](random_array(rng, "int32", shape))
    assert_same(client.run("identity", x), x.astype(np.int32))
    assert_same(client.put("x", x).numpy(), x.astype(np.int32))


def test_large_bfloat16_and_many_middling_inputs(client, rng):
    arrays = [random_array(rng, "bfloat16", (300_000 + i,)) for i in range(10)] + [np.int8(3)]
    nodes = [Node("identity", f"x{i}", f"y{i}") for i in range(len(arrays))]
    results = client.run(nodes, *arrays, outputs=[node.outputs[0] for node in nodes])
    for y, x in zip(results, arrays, strict=True):
        assert_same(y, np.asarray(x))


def test_a_large_result_of_a_small_request_runs_once(start_cpu_server):
    server = start_cpu_server("--max-message-size", "4MiB")
    count = server.client.put("count", [0])
    nodes = [
        Node("scale", "n", "next", bias=1),
        Node("unzip", "next", "y", lod=[0, 1], len=2 * MIB),
    ]
    _, y = server.client.run(nodes, count, outputs=["next", "y"], store_as="count")
    assert (y.shape, y.sum(), count.numpy().tolist()) == ((1, 2 * MIB), 1, [1])
    assert server.metrics()("tensord_runs_total") == 1


def test_a_result_that_outgrows_its_like_still_arrives(start_cpu_server):
    server = start_cpu_server("--max-message-size", "16MiB")
    # Within gRPC's limit on a reply, past it, and past the server's.
    for op, size in [("identity", 3 * MIB), ("abs", 8 * MIB), ("neg", 20 * MIB)]:
        for count in (1, 1, size, size, 1):
            y = server.client.run(op, server.client.put("x", np.zeros(count, np.int8)))
            assert_same(y, np.zeros(count, np.int8))

    def calls(method):
        return server.metrics()("tensord_requests_total", method=method)

    wait_until(lambda: (calls("Run"), calls("RunStream")) == (6, 11), "each guess failed once")


def test_a_repeated_small_run_has_its_own_elements_and_parameters(server, rng):
    with tensord.connect(server.address) as client:
        for layout in LAYOUTS.values():
            for _ in range(4):
                x, y = (layout(random_array(rng, "int32", (3, 4, 5))) for _ in range(2))
                assert_same(client.run("bitwise_xor", x, y), (x ^ y).astype(np.int32))
        assert any(client._forms.values())
        for scale in (0.0, 0.0, 0.0, -0.0):
            y = client.run("scale", np.ones(1), scale=scale, bias=-0.0)
            assert np.signbit(y[0]) == np.signbit(scale)
        for _ in range(3):
            (only,) = client.run("split", np.ones((0, 2)), num_splits=1)
            assert only.shape == (0, 2)
        for limit in (3, 3, 3, MIB, 2, 2, 2):
            bounds = (np.array(each) for each in (0, limit, 1))
            assert_same(client.run("range", *bounds), np.arange(limit))


def test_a_store_runs_once_whatever_its_like_gave(server):
    count = server.client.put("count", [0])
    nodes = [Node("scale", "n", "next", bias=1), Node("identity", "x", "y")]
    for size in (1, 1, 8 * MIB):
        x = server.client.put("x", np.zeros(size, np.int8))
        server.client.run(nodes, n=count, x=x, outputs=["next", "y"], store_as="count")
    assert count.numpy().tolist() == [3]


@pytest.mark.parametrize("layout", ["fortran", "big-endian", "strided"])
def test_a_large_tensor_is_never_copied_whole(client, layout):
    x = LAYOUTS[layout](np.ones((64, 256, 256), np.float64))
    tracemalloc.start()
    try:
        client.put("x", DlpackOnly(x) if layout == "strided" else x)
        assert tracemalloc.get_traced_memory()[1] < 6 * MIB
        y = client.get("x")
        assert tracemalloc.get_traced_memory()[1] < y.nbytes + 6 * MIB
    finally:
        tracemalloc.stop()


class DlpackOnly:
    """Another library's tensor. It exports bfloat16 under DLPack's code, as PyTorch does."""

    def __init__(self, array, *, versioned=True):
        self._array, self._versioned = array, versioned

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **options):
        if options and not self._versioned:
            raise TypeError("unexpected keyword argument")
        if self._array.dtype != ml_dtypes.bfloat16:
            return self._array.__dlpack__(**options)
        capsule = self._array.view(np.uint16).__dlpack__(**options)
        name, code_at = (b"dltensor_versioned", 52) if options else (b"dltensor", 20)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        ctypes.c_uint8.from_address(start + code_at).value = 4
        return capsule


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("dtype", ALL)
def test_dlpack_in_every_dtype(client, rng, dtype, versioned):
    whole = random_array(rng, dtype, (3, 4, 5))
    for x in (whole, whole.T[1:, ::2], whole[0, 0, 0, ...], whole[:0]):
        foreign = DlpackOnly(x, versioned=versioned)
        assert_same(client.run("identity", foreign), x)
        assert_same(client.run("identity", x=foreign), x)
        assert_same(client.run([Node("identity", (), "y", x=foreign)]), x)
        assert_same(client.put("x", foreign).numpy(), x)


def test_dlpack_of_a_tensor_that_records_gradients_or_is_on_a_gpu(client):
    class Guarded(DlpackOnly):
        def __dlpack__(self, **options):
            raise BufferError("not like this")

    class Recording(Guarded):
        requires_grad = True

        def detach(self):
            return DlpackOnly(self._array)

    class OnGpu(DlpackOnly):
        def __dlpack_device__(self):
            return (2, 0)

        def __dlpack__(self, **options):
            assert (options.pop("dl_device"), options.pop("copy")) == ((1, 0), True)
            return super().__dlpack__(**options)

    x = np.float32([1, 2])
    assert_same(client.run("identity", Recording(x)), x)
    assert_same(client.run("identity", OnGpu(x)), x)
    with pytest.raises(TypeError, match="Guarded cannot be read through DLPack: not like this"):
        client.run("identity", Guarded(x))


def test_results_are_writable_arrays(client):
    for x in (np.float32(2), np.zeros((0, 3)), np.ones(5), np.ones(MIB)) * 2:
        y = client.run("identity", x)
        assert type(y) is np.ndarray
        assert y.flags.writeable
        assert y.shape == x.shape


def test_whether_a_result_is_a_tuple_never_depends_on_a_count(client):
    assert isinstance(client.run("split", [1, 2], num_splits=1), tuple)
    assert isinstance(client.run("identity", [1], outputs=["y"]), tuple)
    assert isinstance(client.run("split", [1, 2], num_splits=2, outputs="y1"), np.ndarray)
    assert isinstance(client.run([Node("identity", "x", "y0")], [1]), np.ndarray)


def test_parameters_in_python_and_numpy_types(client):
    for to in ("bf16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)):
        assert client.run("cast", [1], to=to).dtype == ml_dtypes.bfloat16
    y = client.run(
        "scale",
        [1.0],
        scale=ml_dtypes.bfloat16(2),
        bias=np.int8(1),
        activation=None,
        bias_after_scale=np.False_,
    )
    assert y.tolist() == [4]
    assert client.run("scale", [1.0], scale=-np.inf).tolist() == [-np.inf]
    assert client.run("squeeze", np.ones((1, 1, 1)), axes=range(2)).shape == (1,)
    assert client.run("lookup_table", [[5]], [2**62 + 1], padding_idx=2**62 + 1).tolist() == [[0]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8", "int32"])
def test_a_plain_number_takes_the_dtype_of_the_tensor_beside_it(client, dtype):
    x = np.array([1, 5], DTYPES[dtype])
    for tensor in (x, DlpackOnly(x), client.put("x", x)):
        assert_same(client.run("mul", tensor, 3), np.array([3, 15], x.dtype))
        assert_same(client.run("Sub", 7, tensor), np.array([6, 2], x.dtype))
        assert_same(client.run("clip", tensor, None, 4), np.array([1, 4], x.dtype))
        assert_same(client.run("where", [True, False], tensor, 0), np.array([1, 0], x.dtype))
    if x.dtype.kind in "iu":
        with pytest.raises(tensord.InvalidArgumentError, match="float64"):
            client.run("mul", x, 0.5)
        with pytest.raises(OverflowError):
            client.run("add", x, 2**40)
    else:
        assert_same(client.run("mul", x, 0.5), np.array([0.5, 2.5], x.dtype))


def test_only_operators_that_refuse_mixed_dtypes_give_a_number_one(client):
    x = np.int32([1, 5])
    for op, first in _numbers._FIRST_ALIKE.items():
        tensor = x.astype(np.float32) if op == "mean" else x
        condition = [np.array(True)] * first
        client.run(op, *condition, tensor, 2)
        with pytest.raises(tensord.InvalidArgumentError, match="int64"):
            client.run(op, *condition, tensor, np.int64(2))
    assert client.run("lookup_table", np.float32([[1], [2]]), 1).tolist() == [2]


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("table", "Ref"),
        (np.ones(2, np.complex64), "complex64"),
        (np.array(["a"]), "dtype"),
        (object(), "object"),
        (np.ma.masked_equal([1, 2], 2), "mask"),
    ],
)
def test_what_is_no_tensor_is_a_type_error(client, argument, words):
    with pytest.raises(TypeError, match=words):
        client.run("identity", argument)
    with pytest.raises(TypeError, match=words):
        client.put("x", argument)


def test_what_is_no_parameter_is_a_type_error(client):
    with pytest.raises(TypeError, match="bias"):
        client.run("scale", [1], bias={"a": 1})


def test_handles(client):
    x = np.arange(6, dtype=np.int16).reshape(2, 3)
    put = client.put("x", x)
    stored = client.run("identity", put, store_as="x2")
    for handle in (put, stored, client.array("x"), *client.list("x")):
        described = (handle.dtype, handle.shape, handle.ndim, handle.size, handle.nbytes)
        assert described == (x.dtype, (2, 3), 2, 6, 12)
        assert handle.device == "cpu"
        assert_same(np.asarray(handle), x)
    assert repr(put) == "RemoteArray('x', int16, shape=(2, 3))"

    client.put("x", [1])
    assert put.numpy().tolist() == [1]
    with pytest.raises(tensord.AbortedError):
        client.get(put.pinned())
    assert client.delete(put, Ref("nope")) == 1
    with pytest.raises(tensord.NotFoundError):
        client.array("x")


def test_list_follows_every_page(client):
    for batch in range(6):
        names = [f"t/{batch}/{i}" for i in range(500)]
        client.run("split", np.arange(500), num_splits=500, store_as=names)
    assert len({found.name for found in client.list("t/")}) == 3000


def test_a_temporary_name_is_refused_rather_than_lost(client):
    with pytest.raises(tensord.InvalidArgumentError, match="tmp/"):
        client.run("identity", [1], store_as="tmp/x")


def test_each_status_has_its_class():
    classes = [getattr(tensord, name) for name in tensord.__all__ if name.endswith("Error")]
    codes = [
        error.code
        for error in classes
        if error.__base__ is tensord.TensordError and error is not tensord.ReplicasError
    ]
    assert sorted(codes, key=str) == sorted(set(grpc.StatusCode) - {grpc.StatusCode.OK}, key=str)


@pytest.mark.parametrize("count", [1, MIB])
def test_an_error_carries_reason_and_subject(client, count):
    with pytest.raises(tensord.InvalidArgumentError) as caught:
        client.run("lookup_table", [[1]], np.full(count, 4))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.subject) == ("INDEX_OUT_OF_RANGE", "ids")
    assert str(error).startswith("lookup_table: ids[0] is 4")


def test_an_address_that_refuses_or_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with tensord.connect("{}:{}".format(*closed.getsockname()), retries=0) as client:
            with pytest.raises(tensord.UnavailableError) as caught:
                client.run("identity", [1])
            assert caught.value.reason == ""
        with tensord.connect("{}:{}".format(*mute.getsockname()), timeout=0.05) as client:
            for call in (
                client.info,
                client.list,
                lambda: client.get("x"),
                lambda: client.put("x", [1]),
                lambda: client.run("identity", [1]),
                lambda: client.run("identity", np.ones(MIB), timeout=0.01),
            ):
                with pytest.raises(tensord.DeadlineExceededError):
                    call()


def test_an_abandoned_download_is_cancelled(server):
    stale = server.client.put("x", [1]).pinned()
    server.client.put("x", np.ones(64 * MIB, np.uint8))
    with pytest.raises(tensord.AbortedError) as caught:
        server.client.get(stale)
    server.client.delete("x")
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "x is free")
    assert caught.value.subject == "x"


def test_the_message_classes_match_the_protos(tool):
    spec = importlib.util.spec_from_file_location("generate", ROOT / "client/python/generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    modules = generate.render(tool("protoc"))
    stale = [path.name for path, text in modules.items() if path.read_text() != text]
    assert modules
    assert not stale, "run ./dev python client/python/generate.py"


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        ("client.run('concat', [x, x], axis=0)", TypeError, r'run\("concat", \*arrays\)'),
        ("client.run('sum', (tensord.Ref('a'), x))", TypeError, "one stacked tensor"),
        ("client.put(x, 'name')", TypeError, "a name and then an array"),
        ("client.put('b', tensord.Ref('a'))", TypeError, r"array\('a'\)"),
        ("client.delete(['a', 'b'])", TypeError, "not list; give several as arguments"),
        ("client.get(x)", TypeError, "a name or a handle is needed, not ndarray"),
        ("tensord.connect('localhost')", ValueError, "host:port"),
        ("tensord.connect('[::1]')", ValueError, "host:port"),
    ],
)
def test_a_near_miss_says_what_would_do(client, mistake, error, words):
    with pytest.raises(error, match=words):
        eval(mistake, {"client": client, "tensord": tensord, "x": np.ones(2)})
