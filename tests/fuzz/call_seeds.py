"""Seeds for the fuzzers whose inputs are scripts of calls, as calls.cc describes them."""

import struct

import numpy as np
from tritonclient.grpc import service_pb2 as triton

import kserve
import model_folder
import wire
from operator_seeds import serialized
from tensord.v1 import tensor_service_pb2 as pb

SAME_CALL, BESIDE, IN_SLICES, SLOW, HANGS_UP, TRITON_GRPC_ERROR = (1 << bit for bit in range(6))
STREAM, PUT, LOAD, RUN, GET, LIST, DELETE, LIST_PROGRAMS, UNLOAD = range(9)
INFER, STREAM_INFER, READY, METADATA, CONFIG, STATISTICS, INDEX, SERVER, SERVER_READY = range(9)

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def call(method, *messages, flags=0):
    return b"".join(
        struct.pack("<BBH", method, flags | (SAME_CALL if at else 0), len(data)) + data
        for at, data in enumerate(map(serialized, messages))
    )


def put(name, x, size=16, **fields):
    first = pb.PutTensorRequest(tensor=wire.chunked(x, name=name), **fields)
    return call(PUT, first, *wire.chunks(x.tobytes(), size, pb.PutTensorRequest))


def chunks_seeds():
    request, runs, chunks = wire.request, wire.runs, wire.chunks
    for x, size in ((X, 7), (X > 2, 6), (np.arange(200, dtype=np.int64), 600), (X[:0], 1)):
        fetch = [call(GET, pb.GetTensorRequest(name="t", encoding=e)) for e in ("values", "chunks")]
        yield put("t", x, size) + b"".join(fetch)
        pair = request(op="equal", inputs=[wire.chunked(x)] * 2, encoding="chunks")
        for flags in (0, SLOW | IN_SLICES, HANGS_UP):
            yield call(STREAM, runs(pair), *chunks(x.tobytes() * 2, size), flags=flags)
    negate, wrong = (request(op=op, inputs=[wire.chunked(X)]) for op in ("neg", "det"))
    explained = request(op="neg", inputs=[wire.chunked(X)], explain="plan")
    for stop in (False, True):
        first = runs(negate, wrong, explained, chunk=X.tobytes(), stop_on_error=stop)
        yield call(STREAM, first, *chunks(X.tobytes() * 2, 30))
    keep = request(op="abs", inputs=[X], store_as=["tmp/a"])
    use = request(op="add", inputs=[{"ref": "tmp/a"}, X], release=["tmp/a"], store_as=["b"])
    yield call(STREAM, runs(keep), runs(use)) + call(LIST, pb.ListTensorsRequest(page_size=1))
    yield put("a/1", X, idle_seconds=9) + call(DELETE, pb.DeleteTensorsRequest(prefix="a/"))
    yield call(PUT, pb.PutTensorRequest(tensor=wire.tensor(X, name="t"), device="cpu"))

    table, ids = {"ref": "t"}, np.int64([1, 0])
    update = request(op="update_rows", inputs=[table, ids, X], store_as=["t"])
    lookup = request(op="lookup_table", inputs=[table, ids])
    beside = [call(RUN, each, flags=BESIDE | SLOW) for each in (lookup, update, lookup, lookup)]
    yield put("t", X) + call(RUN, update) + call(GET, pb.GetTensorRequest(name="t"))
    yield put("t", X) + call(RUN, lookup) + b"".join(beside)

    onnx, run = model_folder.times(2), request(program="p", inputs=[X])
    pieces = [pb.LoadProgramRequest(onnx=onnx[at : at + 50]) for at in range(0, len(onnx), 50)]
    load = call(LOAD, pb.LoadProgramRequest(name="p", max_batch=8), *pieces)
    yield load + call(RUN, run) + call(RUN, run, flags=BESIDE) * 3
    yield load + call(LIST_PROGRAMS, b"") + call(UNLOAD, pb.UnloadProgramRequest(name="p"))
    weights = pb.LoadProgramRequest(name="p", onnx=onnx, weights={"factor": "f"})
    yield put("f", np.float32(3)[...]) + call(LOAD, weights) + call(RUN, run)
    graph = pb.Graph(
        inputs=[{"name": "x", "dtype": "float32", "shape": [-1, 3], "axis_names": ["n", ""]}],
        constants=[wire.tensor(X.T.copy(), name="w"), {"name": "t", "ref": "t"}],
        nodes=[
            {"op": "mat_mul", "inputs": ["x", "w"], "outputs": ["h"]},
            {"op": "mat_mul", "inputs": ["h", "t"], "outputs": ["y"]},
        ],
        outputs=["y", "h"],
    )
    streamed = runs(request(program="p", inputs=[wire.chunked(X)]), chunk=X.tobytes())
    for settings in ({}, {"precision": "bfloat16", "device": "cpu", "max_batch": 4}):
        load = call(LOAD, pb.LoadProgramRequest(name="p", graph=graph, **settings))
        yield put("t", X) + load + call(STREAM, streamed) + call(RUN, run, flags=BESIDE)


def kserve_seeds():
    """For the models in the folder beside this file."""
    request, tensor = kserve.request, kserve.tensor
    heads = [tensor("x", "FP32", [2, 3]), tensor("bias", "FP32", [2, 1])]
    linear = {"raw_input_contents": [X.tobytes(), bytes(8)]}
    classes = [{"name": "product", "parameters": {"classification": {"int64_param": 2}}}]
    hurry = {"timeout": {"uint64_param": 10**9}, "sequence_id": {"int64_param": 0}}
    shared = [{"name": "y", "parameters": {"shared_memory_region": {"string_param": "r"}}}]
    requests = [
        request("linear", *heads, id="one", model_version="1", **linear),
        request("linear", *heads, outputs=[*classes, {"name": "y"}], parameters=hurry, **linear),
        request("linear", *heads, outputs=shared, **linear),
        request("lookup", tensor("ids", "INT64", [2, 3], int64_contents=[0, 1, 2, 2, 1, 0])),
        request("echo", tensor("x", "FP16", [600]), raw_input_contents=[bytes(1200)]),
    ]
    fields = {"BOOL": "bool", "INT8": "int", "UINT16": "uint", "UINT64": "uint64", "FP64": "fp64"}
    for datatype, field in {**fields, "FP32": "fp32"}.items():
        x = tensor("x", datatype, [1, 2], **{f"{field}_contents": [1, 0]})
        requests += [request("echo", x), request("echo", x, outputs=[{**classes[0], "name": "y"}])]
    for at, each in enumerate(requests):
        yield call(INFER, each, flags=IN_SLICES)
        flags = (0, SLOW, HANGS_UP, TRITON_GRPC_ERROR)[at % 4]
        yield call(STREAM_INFER, requests[0], each, each, flags=flags)
    for name in ("linear", "lookup", "echo"):
        about = triton.ModelReadyRequest(name=name, version="1")
        yield from (call(method, about) for method in (READY, METADATA, CONFIG, STATISTICS))
    yield call(INDEX, triton.RepositoryIndexRequest(ready=True))
    yield call(SERVER, b"") + call(SERVER_READY, b"") + call(STATISTICS, b"")
