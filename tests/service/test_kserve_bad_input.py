"""KServe requests that cannot be honoured: each is refused with its cause, and none is dropped."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

import kserve
from harness import PATIENCE, wait_until
from kserve import BIAS, W, X, inputs, refused, request, same, tensor, wanted
from tensord import Graph, Node

MIB = 1 << 20
SERVICE = "/inference.GRPCInferenceService"
TWO = tensor("x", "FP32", [2])


@pytest.fixture(scope="module")
def server(start_module_server):
    limits = ("--max-values-size", "1MiB", "--max-message-size", "24MiB", "--max-memory", "64MiB")
    server = start_module_server("--devices", "cpu", "--threads", 2, *limits)
    kserve.load_all(server.client)
    server.client.load("repeat", Graph(["x", "shape"], [Node("expand", ["x", "shape"], "y")]))
    return server


@pytest.fixture
def peer(server):
    with kserve.connect(server) as client:
        yield client
        same(client.infer("echo", inputs(x=X)).as_numpy("y"), X)


@pytest.fixture
def raw(server, peer):
    return service_pb2_grpc.GRPCInferenceServiceStub(server.channel)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"x": X}, ['"bias" is missing']),
        ({"x": X, "bais": BIAS}, ['did you mean "bias"']),
        ({"x": X, "": BIAS}, ['no input ""']),
        ({"x": X.astype(np.float64), "bias": BIAS}, ["float64[2,3]", "takes float32[batch,3]"]),
        ({"x": X[:, :2], "bias": BIAS}, ["float32[2,2]"]),
        ({"x": X, "bias": BIAS[:1]}, ['input "bias"', "has 1 rows", "has 2"]),
        ({"x": X, "bias": np.array(1, np.float32)}, ["scalar", "batch"]),
        (
            {"x": np.tile(X, (3, 1)), "bias": np.tile(BIAS, (3, 1))},
            ["6 rows", "max_batch_size is 4"],
        ),
    ],
)
def test_inputs_that_break_the_signature(peer, given, words):
    with refused("INVALID_ARGUMENT", *words):
        peer.infer("linear", inputs(**given))


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"model_name": "lineer"}, "NOT_FOUND", ['did you mean "linear"']),
        ({"model_name": "n" * 100000}, "NOT_FOUND", ["nnn..."]),
        ({"model_version": "2"}, "NOT_FOUND", ["no version 2"]),
        *(({"model_version": v}, "INVALID_ARGUMENT", [v]) for v in ("v1", "0", "-1", "9" * 30)),
        ({"outputs": wanted("prodct")}, "INVALID_ARGUMENT", ['did you mean "product"']),
        ({"outputs": wanted("y", "y")}, "INVALID_ARGUMENT", ["twice"]),
        ({"outputs": wanted("y", class_count=-1)}, "INVALID_ARGUMENT", ["classification"]),
        ({"inputs": inputs(x=X) * 5}, "INVALID_ARGUMENT", ["twice"]),
        ({"request_id": "i" * 1025}, "INVALID_ARGUMENT", ["1024"]),
        ({"timeout": -1}, "INVALID_ARGUMENT", ["timeout"]),
        ({"sequence_id": 7}, "UNIMPLEMENTED", ["sequence_id"]),
        ({"sequence_id": "chat", "sequence_start": True}, "UNIMPLEMENTED", ["sequence_id"]),
    ],
)
def test_options_that_cannot_be_honoured(peer, options, code, words):
    with refused(code, *words):
        peer.infer(**{"model_name": "linear", "inputs": inputs(x=X, bias=BIAS), **options})


def test_strings_and_shared_memory(peer):
    with refused("UNIMPLEMENTED", 'input "x"', "BYTES"):
        peer.infer("echo", inputs(x=np.array([b"text"], object)))
    x = triton.InferInput("x", [2], "FP32").set_shared_memory("region", 8)
    with refused("FAILED_PRECONDITION", 'input "x"', "--shared-memory"):
        peer.infer("echo", [x])
    (y,) = wanted("y")
    y.set_shared_memory("region", 24)
    with refused("FAILED_PRECONDITION", 'output "y"', "--shared-memory"):
        peer.infer("echo", inputs(x=X), outputs=[y])


def test_an_index_out_of_range(peer):
    with refused("INVALID_ARGUMENT", "is 3", "3 rows"):
        peer.infer("lookup", inputs(ids=np.int64([0, 3])))
    same(peer.infer("lookup", inputs(ids=np.int64([0, 2]))).as_numpy("y"), W[[0, 2]])


@pytest.mark.parametrize(
    ("given", "contents", "words"),
    [
        (TWO, [bytes(7)], ["7 bytes", "FP32[2] needs 8"]),
        (TWO, [bytes(8)] * 2, ["2 entries"]),
        (TWO, [], ["fp32_contents has 0 elements"]),
        (tensor("x", "FP32", [2], fp32_contents=[1, 2]), [bytes(8)], ["one form"]),
        (tensor("x", "FP32", [2], fp32_contents=[1, 2, 3]), [], ["3 elements", "needs 2"]),
        (tensor("x", "FP32", [2], fp64_contents=[1, 2]), [], ["goes in fp32_contents"]),
        (tensor("x", "FP16", [2], fp32_contents=[1, 2]), [], ["goes in raw_input_contents"]),
        (tensor("x", "FP16", [2]), [], ["goes in raw_input_contents"]),
        (tensor("x", "INT8", [2], int_contents=[1, 128]), [], ["element 1 is 128"]),
        (tensor("x", "UINT16", [1], uint_contents=[65536]), [], ["UINT16 cannot hold"]),
        (tensor("x", "BOOL", [2]), [b"\1\2"], ["byte 1 is 2"]),
        (tensor("x", "float32", [2]), [bytes(8)], ['no datatype "float32"', "FP32"]),
        (tensor("x", "FP32", [-1, 2]), [bytes(8)], ["-1"]),
        (tensor("x", "FP32", [2**62, 4]), [b""], ['input "x"']),
        (tensor("x", "FP32", [1] * 17), [bytes(4)], ["16"]),
    ],
)
def test_malformed_tensors(raw, given, contents, words):
    with refused("INVALID_ARGUMENT", *words):
        raw.ModelInfer(request("echo", given, raw_input_contents=contents))


def test_too_few_raw_entries(raw):
    given = tensor("x", "FP32", [2, 3]), tensor("bias", "FP32", [2, 1])
    with refused("INVALID_ARGUMENT", 'input "bias"', "no entry"):
        raw.ModelInfer(request("linear", *given, raw_input_contents=[X.tobytes()]))


@pytest.mark.parametrize(
    "heavy",
    [
        request("echo", tensor("x", "FP32", [MIB], fp32_contents=np.zeros(MIB))),
        request("echo", tensor("x", "INT64", [200_000], int64_contents=[0] * 200_000)),
        request("echo", TWO, raw_input_contents=[b""] * 100_000),
        request("echo", tensor("x", "BYTES", [1], bytes_contents=[b""] * 100_000)),
        request("echo", *[{}] * 100_000),
    ],
    ids=["floats", "short integers", "raw entries", "strings", "inputs"],
)
def test_a_message_is_weighed_before_it_is_parsed(raw, heavy):
    with refused("RESOURCE_EXHAUSTED", "--max-values-size", "raw_input_contents"):
        raw.ModelInfer(heavy)


def test_replies_are_held_to_the_limits(server, peer, raw):
    def used():
        return server.client.info().devices[0].memory_used_bytes

    def repeat(size, **options):
        return peer.infer("repeat", inputs(x=np.int8([-1]), shape=np.int64([size])), **options)

    before = used()
    assert repeat(8 * MIB).as_numpy("y").sum() == -8 * MIB
    with refused("RESOURCE_EXHAUSTED", "--max-message-size"):
        repeat(30 * MIB)
    with refused("RESOURCE_EXHAUSTED", "--max-memory"):
        repeat(100 * MIB)
    # These swell far beyond the tensor's own size.
    with refused("RESOURCE_EXHAUSTED", "--max-memory"):
        repeat(MIB, outputs=wanted("y", class_count=MIB))
    x = tensor("x", "INT8", [1], int_contents=[-1])
    with refused("RESOURCE_EXHAUSTED", "--max-memory"):
        raw.ModelInfer(
            request("repeat", x, tensor("shape", "INT64", [1], int64_contents=[8 * MIB]))
        )
    wait_until(lambda: used() <= before, "all memory is given back")


def test_damaged_messages_get_one_reply_each(server, rng):
    given = tensor("x", "FP32", [2, 3]), tensor("bias", "FP32", [2, 1])
    good = request("linear", *given, id="a", raw_input_contents=[X.tobytes(), BIAS.tobytes()])
    good = good.SerializeToString()
    damaged = [good[:size] for size in range(len(good))]
    for _ in range(1000):
        changed = np.frombuffer(good, np.uint8).copy()
        changed[rng.integers(len(good), size=2)] = rng.integers(256, size=2)
        damaged.append(changed.tobytes())
    method = server.channel.stream_stream(
        f"{SERVICE}/ModelStreamInfer", None, service_pb2.ModelStreamInferResponse.FromString
    )
    *replies, last = method(iter([*damaged, good]), PATIENCE)
    assert len(replies) == len(damaged)
    assert all(reply.error_message for reply in replies[: len(good)])
    assert replies[len(good) - 1].infer_response.id == "a"
    assert last.infer_response.raw_output_contents[0] == (X @ W + BIAS).tobytes()
    with refused("INVALID_ARGUMENT", "not a valid inference.ModelInferRequest"):
        server.channel.unary_unary(f"{SERVICE}/ModelInfer")(good[:-1], PATIENCE)


@pytest.mark.parametrize(
    "method", ["get_model_metadata", "get_model_config", "get_inference_statistics"]
)
def test_asking_about_what_is_not_there(peer, method):
    ask = getattr(peer, method)
    with refused("NOT_FOUND", '"absent"'):
        ask("absent")
    with refused("NOT_FOUND", "no version 3"):
        ask("linear", "3")
    with refused("INVALID_ARGUMENT", '"latest"'):
        ask("linear", "latest")
