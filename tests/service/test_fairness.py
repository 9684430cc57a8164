"""What one client can take from the others. Without tokens, a client is a connection."""

import contextlib

import grpc
import numpy as np
import pytest

import kserve
import wire
from harness import PATIENCE, wait_until
from tensord import Graph, Node
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB, OpenCall, chunked, request, runs

TINY = {"op": "scale", "inputs": [{"values": [1]}], "attrs": {"scale": 2}}
MEDIUM = {"op": "scale", "inputs": [np.ones(MIB // 2, np.float32)], "attrs": {"bias": 1}}


@pytest.fixture
def connect():
    """`connect(server)` returns a stub on a connection of its own."""
    with contextlib.ExitStack() as channels:

        def open_stub(server):
            options = [("grpc.use_local_subchannel_pool", 1)]
            return Stub(channels.enter_context(grpc.insecure_channel(server.address, options)))

        yield open_stub


def await_depth(server, queue, depth):
    def reached():
        return server.metrics()("tensord_queue_depth", queue=queue) == depth

    wait_until(reached, f"{depth} runs are in the queue {queue}")


def used(server):
    return server.metrics()("tensord_memory_used_bytes")


def growing(size, **fields):
    inputs = [np.uint8([1]), np.array([0, 1])]
    return request(op="unzip", inputs=inputs, attrs={"len": size}, **fields)


def upload(stub, size):
    first = request(op="identity", inputs=[chunked(np.empty(size, np.uint8))], encoding="text")
    return OpenCall(stub.RunStream, runs(first))


@contextlib.contextmanager
def endless_runs(server, stub, count, bags=1):
    ids = np.zeros((bags, (1 << 21) // bags), np.int32)
    calls = [stub.Run.future(request(program="bags", inputs=[ids])) for _ in range(count)]
    try:
        yield calls
    finally:
        for call in calls:
            call.cancel()
    await_depth(server, "cpu", 0)


@pytest.mark.parametrize(("threads", "count", "bags"), [(1, 3, 1), (2, 4, 1), (2, 1, 2)])
def test_long_runs_hold_up_no_shorter_one(start_cpu_server, connect, threads, count, bags):
    server = start_cpu_server("--threads", threads)
    server.client.load("bags", kserve.BAGS)
    with endless_runs(server, server.stub, count, bags) as calls:
        await_depth(server, "cpu", count)
        for stub in (server.stub, connect(server)):
            assert wire.run_one(stub, **MEDIUM, timeout=10)[-1] == 2
        assert not any(call.done() for call in calls)


def test_long_runs_do_not_close_a_programs_lane_to_others(start_cpu_server, connect):
    server = start_cpu_server("--threads", 1)
    w = np.ones((1, 1 << 18), np.float16)
    server.client.load("bags", Graph("ids", kserve.BAGS.nodes, constants={"w": w}), max_batch=2)
    with endless_runs(server, server.stub, 1) as (call,):
        await_depth(server, "cpu", 1)
        ids = np.zeros((1, 4), np.int32)
        assert wire.run_one(connect(server), program="bags", inputs=[ids], timeout=15)[0, 0] == 4
        assert not call.done()


def test_a_flood_leaves_requests_for_others(start_cpu_server, connect):
    server = start_cpu_server("--max-requests", 32)
    with contextlib.ExitStack() as uploads:
        count = 0
        while not server.stub.Run.future(request(**TINY), PATIENCE).exception():
            count += 1
            before = used(server)
            uploads.enter_context(upload(server.stub, 4096))
            wait_until(lambda before=before: used(server) >= before + 4096, "it is admitted")
        assert 28 <= count < 32
        with wire.refused("UNAVAILABLE", "--max-requests"):
            wire.run(server.stub, **TINY)
        assert wire.run_one(connect(server), **TINY).tolist() == [2]


@pytest.mark.parametrize("vice", ["stalls", "does not read"])
def test_a_slow_client_keeps_more_than_its_share_only_while_nobody_waits(
    start_cpu_server, connect, vice
):
    server = start_cpu_server("--max-memory", "128MiB", "--stall-timeout", "10m")
    slow, size = connect(server), 100 * MIB
    with upload(slow, size) if vice == "stalls" else OpenCall(slow.RunStream, runs(growing(size))):
        wait_until(lambda: used(server) >= size, "it has the memory")
        reply = server.stub.Run(growing(40 * MIB, encoding="text"), PATIENCE)
        assert reply.outputs[0].shape == [1, 40 * MIB]


def test_dripping_does_not_keep_an_upload_alive(start_cpu_server):
    server = start_cpu_server("--stall-timeout", "500ms")
    first = pb.PutTensorRequest(tensor=chunked(np.empty(MIB, np.uint8), name="x"))
    with OpenCall(server.stub.PutTensor, first) as put:
        wait_until(lambda: put.send(pb.PutTensorRequest(chunk=b"1")) or put.call.done(), "it ends")
        with wire.refused("DEADLINE_EXCEEDED", "--stall-timeout", "--min-transfer-rate"):
            put.call.result()


def test_overload_is_refused_at_once_while_other_work_is_served(start_cpu_server, connect):
    server = start_cpu_server("--threads", 1, "--max-backlog", "20ms")
    server.client.put("w", np.ones((1, 1 << 14), np.float16))
    server.client.put("ids", np.zeros((1, 1 << 11), np.int32))
    nodes = [Node("embedding_bag", ["w", "ids"], "y")]
    server.client.load("p", Graph(["w", "ids"], nodes))
    message = request(program="p", inputs=[{"ref": "w"}, {"ref": "ids"}], encoding="text")
    calls = []

    def refusal():
        calls.extend(server.stub.Run.future(message, PATIENCE) for _ in range(8))
        return next((call for call in calls if call.done() and call.exception()), None)

    error = wire.detail(wait_until(refusal, "a run is refused"))
    wire.check_error(error, "UNAVAILABLE", "--max-backlog")
    assert wire.run_one(connect(server), **MEDIUM)[-1] == 2
    assert server.health() == "SERVING"
    assert {call.code().name for call in calls} == {"OK", "UNAVAILABLE"}
    assert server.stub.Run(message, PATIENCE).outputs
