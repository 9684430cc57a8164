"""Callers that vanish at any moment, and a stop at any moment, leave nothing behind."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tensord
import wire
from harness import PATIENCE, ROOT, environment, wait_until
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB, chunked, chunks, request, runs

X = np.ones(MIB // 2, np.int32)
KINDS = ["update", "put", "get", "many runs", "upload"]


def start_call(stub, kind, timeout):
    """Starts a call that holds memory or a name. "count" only ever holds equal elements."""
    add = {"op": "scale", "inputs": [{"ref": "count"}], "attrs": {"bias": 1}}
    if kind == "update":
        return stub.Run.future(request(**add, store_as=["count"]), timeout)
    if kind == "get":
        return stub.GetTensor(pb.GetTensorRequest(name="count"), timeout)
    if kind == "put":
        first = pb.PutTensorRequest(tensor=chunked(X, name="count"))
        rest = chunks(X.tobytes(), message_type=pb.PutTensorRequest)
        return stub.PutTensor.future(iter([first, *rest]), timeout)
    if kind == "many runs":
        several = [request(**add, store_as=[name]) for name in ("tmp/a", "count", "")]
        return stub.RunStream(iter([runs(*several)] * 2), timeout)
    upload = runs(request(op="scale", inputs=[chunked(X)], attrs={"bias": 1}))
    return stub.RunStream(iter([upload, *chunks(X.tobytes())] * 2), timeout)


def test_calls_cancelled_at_random_moments(start_cpu_server):
    server = start_cpu_server("--max-memory", "16MiB", "--threads", 3)
    server.client.put("count", X)

    def disrupt(seed):
        rng = np.random.default_rng(seed)
        for _ in range(12):
            with grpc.insecure_channel(
                server.address, [("grpc.use_local_subchannel_pool", 1)]
            ) as channel:
                stub = Stub(channel)
                for _ in range(5):
                    call = start_call(stub, rng.choice(KINDS), rng.choice([0.003, 0.02, 60.0]))
                    time.sleep(rng.random() * 0.01)
                    if rng.random() < 0.6:
                        call.cancel()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(disrupt, range(4)))
    wait_until(
        lambda: server.metrics()("tensord_memory_used_bytes") == X.nbytes, "only count is held"
    )
    count = server.client.run("scale", tensord.Ref("count"), bias=1, store_as="count").numpy()
    assert count.min() == count.max()


def test_a_client_that_is_killed_in_an_upload(server):
    script = f"""
import grpc, queue
from tensord.v1 import Stub, tensor_service_pb2 as pb
outbox = queue.SimpleQueue()
tensor = pb.Tensor(name="x", dtype="int8", shape=[{8 * MIB}], chunked=True)
outbox.put(pb.PutTensorRequest(tensor=tensor, chunk=bytes(1000)))
Stub(grpc.insecure_channel("{server.address}")).PutTensor(iter(outbox.get, None), {PATIENCE})
"""
    env = environment({"PYTHONPATH": str(ROOT / "client/python")})
    with subprocess.Popen([sys.executable, "-c", script], env=env) as uploader:
        try:
            wait_until(lambda: server.metrics()("tensord_memory_used_bytes") >= 8 * MIB, "admitted")
        finally:
            uploader.kill()
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "its memory is free")
    assert server.client.list() == []


@pytest.mark.parametrize("drain_timeout", ["1ms", "60s"])
def test_a_stop_under_load_is_clean(start_cpu_server, drain_timeout):
    server = start_cpu_server("--max-memory", "16MiB", "--drain-timeout", drain_timeout)
    server.client.put("count", X)

    def load(kind):
        try:
            while True:
                call = start_call(server.stub, kind, PATIENCE)
                call.result() if kind in ("update", "put") else list(call)
        except grpc.RpcError as failure:
            return failure.code()

    with ThreadPoolExecutor(len(KINDS)) as pool:
        codes = pool.map(load, KINDS)
        try:
            wait_until(lambda: server.metrics()("tensord_runs_total", code="OK") > 30, "it is busy")
        finally:
            server.terminate()
        assert server.wait() == 0
        assert set(codes) <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}


def test_keepalive_pings_are_permitted(server):
    options = [
        ("grpc.keepalive_time_ms", 100),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    with (
        grpc.insecure_channel(server.address, options) as channel,
        wire.OpenCall(Stub(channel).RunStream) as call,
    ):
        call.run(op="identity", inputs=[X[:1]], store_as=["tmp/x"])
        time.sleep(1.5)
        assert call.run(op="identity", inputs=[{"ref": "tmp/x"}]).outputs
