"""KServe v2 inference and discovery, through the unmodified tritonclient."""

import asyncio
import json
import queue
import subprocess
import time

import numpy as np
import pytest
import tritonclient.grpc.aio
from google.protobuf import descriptor_pb2
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc

import kserve
from harness import PATIENCE, ROOT, wait_until
from kserve import BIAS, W, X, inputs, refused, request, same, tensor, wanted
from tensord import DTYPES, Graph, Node, Spec

FIELDS = {
    "BOOL": ("bool", "bool_contents"),
    "INT8": ("int8", "int_contents"),
    "INT16": ("int16", "int_contents"),
    "INT32": ("int32", "int_contents"),
    "INT64": ("int64", "int64_contents"),
    "UINT8": ("uint8", "uint_contents"),
    "UINT16": ("uint16", "uint_contents"),
    "UINT32": ("uint32", "uint_contents"),
    "UINT64": ("uint64", "uint64_contents"),
    "FP32": ("float32", "fp32_contents"),
    "FP64": ("float64", "fp64_contents"),
}


@pytest.fixture
def peer(server):
    kserve.load_all(server.client)
    with kserve.connect(server) as client:
        yield client
    for program in server.client.programs():
        server.client.unload(program)


@pytest.fixture
def raw(server, peer):
    return service_pb2_grpc.GRPCInferenceServiceStub(server.channel)


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False, True])
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    return np.array([limits.min, 1, limits.max], dtype)


def test_the_proto_agrees_with_tritons(tool, tmp_path):
    protos, output = ROOT / "protos", tmp_path / "set"
    source = protos / "inference/grpc_service.proto"
    subprocess.run([tool("protoc"), f"-I{protos}", f"-o{output}", source], check=True)
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file
    pool = service_pb2.DESCRIPTOR.pool

    def compare(message, scope):
        name = f"{scope}.{message.name}"
        theirs = pool.FindMessageTypeByName(name)
        for field in message.field:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), other.full_name
            assert (field.label == field.LABEL_REPEATED) == other.is_repeated, other.full_name
        for nested in message.nested_type:
            compare(nested, name)

    for message in ours.message_type:
        if not message.name.startswith("SharedMemory"):  # One pair stands for four of Triton's.
            compare(message, "inference")
    (types,) = ours.enum_type
    assert {v.name: v.number for v in types.value} == dict(model_config_pb2.DataType.items())


def test_the_server_describes_itself(peer, client):
    assert peer.is_server_live()
    assert peer.is_server_ready()
    about = peer.get_server_metadata()
    assert (about.name, about.version) == ("tensord", client.info().version)
    assert {"statistics", "model_repository", "model_configuration"} <= set(about.extensions)
    ready = [("linear", ""), ("linear", "1"), ("linear", "2"), ("absent", "")]
    assert [peer.is_model_ready(*model) for model in ready] == [True, True, False, False]


def test_metadata_keeps_the_batch_axis_and_the_config_drops_it(peer):
    about = peer.get_model_metadata("linear")
    assert (about.name, about.versions, about.platform) == ("linear", ["1"], "tensord_graph")
    assert [(each.name, each.datatype, each.shape) for each in (*about.inputs, *about.outputs)] == [
        ("x", "FP32", [-1, 3]),
        ("bias", "FP32", [-1, 1]),
        ("y", "FP32", [-1, 4]),
        ("product", "FP32", [-1, 4]),
    ]
    config = peer.get_model_config("linear").config
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (4, True)
    assert [each.dims for each in (*config.input, *config.output)] == [[3], [1], [4], [4]]
    assert config.input[0].data_type == model_config_pb2.TYPE_FP32

    config = peer.get_model_config("bags").config
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    assert config.input[0].dims == [-1, -1]


def test_a_program_whose_first_axis_is_fixed_has_no_batch_axis(peer, client):
    client.load("fixed", Graph({"x": Spec("float32", (2, 3))}, kserve.ECHO.nodes), max_batch=1)
    config = peer.get_model_config("fixed").config
    assert (config.max_batch_size, config.input[0].dims) == (0, [2, 3])
    same(peer.infer("fixed", inputs(x=X)).as_numpy("y"), X)


def test_infer(peer):
    result = peer.infer("linear", inputs(bias=BIAS, x=X), model_version="1", request_id="ü7")
    same(result.as_numpy("y"), X @ W + BIAS)
    same(result.as_numpy("product"), X @ W)
    reply = result.get_response()
    assert (reply.model_name, reply.model_version, reply.id) == ("linear", "1", "ü7")
    assert len(reply.raw_output_contents) == 2
    assert not any(output.HasField("contents") for output in reply.outputs)


@pytest.mark.parametrize("names", [["product"], ["product", "y"]])
def test_only_the_requested_outputs_come_back_in_order(peer, names):
    result = peer.infer("linear", inputs(x=X, bias=BIAS), outputs=wanted(*names))
    assert [output.name for output in result.get_response().outputs] == names
    assert len(result.get_response().raw_output_contents) == len(names)
    same(result.as_numpy("product"), X @ W)


def test_async_infer(peer):
    replies = queue.Queue()
    for i in range(20):
        given = inputs(x=X + i, bias=BIAS)
        peer.async_infer(
            "linear", given, lambda result, error: replies.put(result), "", None, f"{i}"
        )
    results = {r.get_response().id: r for r in (replies.get(timeout=PATIENCE) for _ in range(20))}
    for i in range(20):
        same(results[f"{i}"].as_numpy("y"), (X + i) @ W + BIAS)


def test_asyncio(server, peer):
    async def requests():
        for i in range(3):
            yield {"model_name": "echo", "inputs": inputs(x=X + i)}

    async def talk():
        async with tritonclient.grpc.aio.InferenceServerClient(server.address) as client:
            unary = await asyncio.gather(*(client.infer("echo", inputs(x=X + i)) for i in range(3)))
            return [*unary, *[result async for result, _ in client.stream_infer(requests())]]

    results = asyncio.run(talk())
    same([result.as_numpy("y") for result in results], np.stack([X, X + 1, X + 2] * 2))


@pytest.mark.parametrize("shape", [(), (0, 3), (5 << 20,)], ids=str)
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_scalar_empty_and_large_tensors(peer, shape, compression):
    x = (np.arange(np.prod(shape, dtype=int)) % 251).astype(np.uint8).reshape(shape)
    same(peer.infer("echo", inputs(x=x), compression_algorithm=compression).as_numpy("y"), x)


@pytest.mark.parametrize("datatype", FIELDS)
def test_raw_gets_raw_and_typed_gets_typed(peer, raw, datatype):
    dtype, field = FIELDS[datatype]
    x = extremes(dtype)
    same(peer.infer("echo", inputs(x=x)).as_numpy("y"), x)
    reply = raw.ModelInfer(request("echo", tensor("x", datatype, [3], **{field: x.tolist()})))
    (y,) = reply.outputs
    assert (y.datatype, y.shape, reply.raw_output_contents) == (datatype, [3], [])
    assert y.contents == service_pb2.InferTensorContents(**{field: x.tolist()})


@pytest.mark.parametrize(("dtype", "datatype"), [("float16", "FP16"), ("bfloat16", "BF16")])
def test_a_half_float_makes_the_whole_reply_raw(client, raw, dtype, datatype):
    nodes = [Node("identity", "x", "same"), Node("cast", "x", "half", to=dtype)]
    client.load("narrow", Graph("x", nodes, ["same", "half"]))
    given = tensor("x", "FP32", [2], fp32_contents=[1.5, -3])
    reply = raw.ModelInfer(request("narrow", given))
    assert [output.datatype for output in reply.outputs] == ["FP32", datatype]
    halves = np.array([1.5, -3], DTYPES[dtype]).tobytes()
    assert reply.raw_output_contents == [np.float32([1.5, -3]).tobytes(), halves]
    reply = raw.ModelInfer(request("narrow", given, outputs=[{"name": "same"}]))
    assert reply.outputs[0].contents.fp32_contents == [1.5, -3]
    echo = request("echo", tensor("x", datatype, [2]), raw_input_contents=[halves])
    assert raw.ModelInfer(echo).raw_output_contents == [halves]


def test_classification(peer, raw):
    result = peer.infer("linear", inputs(x=X, bias=BIAS), outputs=wanted("y", class_count=2))
    assert result.as_numpy("y").tolist() == [
        [b"30.000000:3", b"27.000000:2"],
        [b"94.000000:3", b"82.000000:2"],
    ]

    def top(x, count):
        result = peer.infer("echo", inputs(x=x), outputs=wanted("y", class_count=count))
        return [text.decode() for text in result.as_numpy("y")]

    assert top(np.float16([[np.nan, 2], [-1, 2]]), 9) == [
        "2.000000:1",
        "2.000000:3",
        "-1.000000:2",
        "nan:0",
    ]
    assert top(np.int64([2**62, 2**62 + 1]), 1) == [f"{2**62 + 1}:1"]
    assert top(np.float32([]), 1) == []
    classes = {"name": "y", "parameters": {"classification": {"int64_param": 1}}}
    typed = request("echo", tensor("x", "INT8", [2], int_contents=[-4, 9]), outputs=[classes])
    assert raw.ModelInfer(typed).outputs[0].contents.bytes_contents == [b"9:1"]


def test_parameters_without_a_meaning_are_tolerated(peer, raw):
    parameters = {"tenant": "a", "retries": 3, "trace": True, "weight": 0.5}
    result = peer.infer("echo", inputs(x=X), parameters=parameters, priority=2, timeout=2**63 - 1)
    same(result.as_numpy("y"), X)
    # As Triton's C++ client spells out "no sequence".
    unset = {"sequence_id": {"int64_param": 0}, "sequence_start": {"bool_param": False}}
    reply = raw.ModelInfer(
        request("echo", tensor("x", "BOOL", [], bool_contents=[1]), parameters=unset)
    )
    assert reply.outputs[0].contents.bool_contents == [True]


def test_a_timeout_ends_the_run(peer):
    with refused("DEADLINE_EXCEEDED", "nothing was stored"):
        peer.infer("bags", inputs(ids=kserve.ENDLESS_IDS), timeout=100_000)


@pytest.mark.parametrize("timeout", [None, 10**12])
def test_cancelling_ends_the_run(server, peer, timeout):
    def cancelled():
        return server.metrics()("tensord_runs_total", code="CANCELLED")

    before = cancelled()
    given = inputs(ids=kserve.ENDLESS_IDS)
    call = peer.async_infer("bags", given, lambda result, error: None, timeout=timeout)
    wait_until(lambda: server.metrics()("tensord_queue_depth", queue="cpu"), "the run computes")
    call.cancel()
    wait_until(lambda: cancelled() == before + 1, "the run has ended")


def test_statistics_count_the_runs_of_both_protocols(peer, client):
    start = time.time()
    peer.infer("linear", inputs(x=X, bias=BIAS))
    client.program("linear")(X[:1], BIAS[:1])
    with refused("INVALID_ARGUMENT"):
        peer.infer("linear", inputs(x=X))
    (stats,) = peer.get_inference_statistics("linear").model_stats
    assert (stats.version, stats.inference_count, stats.execution_count) == ("1", 3, 2)
    sums = stats.inference_stats
    assert (sums.success.count, sums.fail.count, sums.queue.count) == (2, 1, 2)
    assert sums.success.ns > sums.compute_infer.ns > 0
    assert [(b.batch_size, b.compute_infer.count) for b in stats.batch_stats] == [(1, 1), (2, 1)]
    assert start - 1 < stats.last_inference / 1000 < time.time() + 1
    counts = {s.name: s.inference_count for s in peer.get_inference_statistics().model_stats}
    assert counts == {"bags": 0, "echo": 0, "linear": 3, "lookup": 0}


def test_calls_and_runs_are_in_the_metrics(server, peer):
    def counts():
        scrape = server.metrics()
        calls = [scrape("tensord_requests_total", method="ModelInfer", code=code) for code in codes]
        return np.array([*calls, *(scrape("tensord_runs_total", code=code) for code in codes)])

    codes = ("OK", "NOT_FOUND")
    before = counts()
    peer.infer("echo", inputs(x=X))
    with refused("NOT_FOUND"):
        peer.infer("absent", inputs(x=X))
    assert (counts() - before).tolist() == [1, 1, 1, 1]


def test_grpcurl_finds_the_service_by_reflection(server, peer, tool):
    def grpcurl(*words, flags=()):
        command = [tool("grpcurl"), "-plaintext", *flags, server.address, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "inference.GRPCInferenceService" in grpcurl("list").split()
    body = {"model_name": "lookup", "inputs": [tensor("ids", "INT64", [1], int64_contents=[2])]}
    reply = grpcurl("inference.GRPCInferenceService/ModelInfer", flags=["-d", json.dumps(body)])
    (y,) = json.loads(reply)["outputs"]
    assert list(y["contents"].values()) == [W[2].tolist()]


def test_what_triton_has_beside(peer):
    assert not peer.get_system_shared_memory_status().regions
    assert not peer.get_cuda_shared_memory_status().regions
    peer.unregister_system_shared_memory()
    peer.unregister_cuda_shared_memory()
    with refused("NOT_FOUND", '"region"'):
        peer.get_system_shared_memory_status("region")
    with refused("FAILED_PRECONDITION", "--shared-memory"):
        peer.register_system_shared_memory("region", "/key", 64)
    with refused("UNIMPLEMENTED", "CUDA shared memory"):
        peer.register_cuda_shared_memory("region", b"", 0, 64)
    with refused("UNIMPLEMENTED", "traces"):
        peer.get_trace_settings()
    with refused("UNIMPLEMENTED", "--log-level"):
        peer.get_log_settings()
