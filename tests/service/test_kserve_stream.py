"""ModelStreamInfer."""

import queue

import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

import kserve
from harness import PATIENCE, wait_until
from kserve import W, X, inputs, refused, request, same, tensor, wanted
from tensord import Graph, Node, Spec


@pytest.fixture
def peer(server):
    kserve.load_all(server.client)
    with kserve.connect(server) as client:
        yield client


def lookup(index, **fields):
    return request("lookup", tensor("ids", "INT64", [1], int64_contents=[index]), **fields)


def endless(ids=kserve.ENDLESS_IDS[:, : 1 << 16], **fields):
    given = tensor("ids", "INT32", ids.shape)
    return request("bags", given, raw_input_contents=[ids.tobytes()], **fields)


def open_stream(server, **options):
    """Returns a function that sends a request, or closes for None; and the call."""
    requests = queue.Queue()
    stub = service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    return requests.put, stub.ModelStreamInfer(iter(requests.get, None), PATIENCE, **options)


def runs(server, code):
    return server.metrics()("tensord_runs_total", code=code)


def test_an_error_goes_in_its_own_reply_and_the_stream_goes_on(peer):
    with kserve.stream(peer) as receive:
        peer.async_stream_infer("lookup", inputs(ids=np.int64([1])), request_id="first")
        peer.async_stream_infer("lookup", inputs(ids=np.int64([9])))
        peer.async_stream_infer("absent", inputs(x=X))
        peer.async_stream_infer("echo", inputs(x=X), sequence_id=3)
        peer.async_stream_infer("echo", inputs(x=X), enable_empty_final_response=True)
        (first, _), *failures, (last, _) = [receive() for _ in range(5)]
    same(first.as_numpy("y"), W[[1]])
    assert first.get_response().id == "first"
    codes = [error.message().partition(":")[0] for _, error in failures]
    assert codes == ["INVALID_ARGUMENT", "NOT_FOUND", "UNIMPLEMENTED"]
    same(last.as_numpy("y"), X)
    assert last.get_response().parameters["triton_final_response"].bool_param


def test_a_failure_names_its_request(server, peer):
    send, call = open_stream(server)
    heavy = request("echo", id="heavy", raw_input_contents=[b""] * 600_000)
    for message in (lookup(9, id="bad"), heavy, lookup(2, id="good"), None):
        send(message)
    replies = [(reply.infer_response.id, reply.error_message.partition(":")[0]) for reply in call]
    assert replies == [("bad", "INVALID_ARGUMENT"), ("heavy", "RESOURCE_EXHAUSTED"), ("good", "")]


def test_requests_run_side_by_side_and_replies_keep_their_order(server, peer):
    send, call = open_stream(server)
    send(endless(id="slow", parameters={"timeout": {"int64_param": 300_000}}))
    for i in range(1000):
        send(lookup(i % 3, id=str(i)))
    send(None)
    slow, *replies = call
    assert (slow.infer_response.id, slow.error_message[:17]) == ("slow", "DEADLINE_EXCEEDED")
    assert [reply.infer_response.id for reply in replies] == [str(i) for i in range(1000)]
    rows = [reply.infer_response.outputs[0].contents.fp32_contents for reply in replies]
    same(np.float32(rows), W[np.arange(1000) % 3])


def test_a_stream_reads_only_so_far_ahead_and_cancelling_ends_its_runs(server, peer):
    done, cancelled = runs(server, "OK"), runs(server, "CANCELLED")
    send, call = open_stream(server)
    send(endless())
    for _ in range(400):
        send(lookup(0))
    wait_until(lambda: runs(server, "OK") >= done + 255, "the requests behind it have run")
    same(peer.infer("echo", inputs(x=X)).as_numpy("y"), X)
    assert runs(server, "OK") == done + 255 + 1
    call.cancel()
    send(None)
    wait_until(lambda: runs(server, "CANCELLED") > cancelled, "the run has ended")
    wait_until(lambda: server.metrics()("tensord_open_calls") == 0, "the call has ended")


def test_the_requests_of_one_stream_are_joined_whichever_outputs_they_want(start_cpu_server, rng):
    server = start_cpu_server("--threads", 2, "--time-slice", "1h")
    server.client.load("bags", kserve.BAGS)
    peer = kserve.connect(server)
    w = rng.standard_normal((1024, 1024), np.float32)
    nodes = [Node("matmul", ["x", "w"], "y"), Node("relu", "y", "z")]
    graph = Graph({"x": Spec("float32", ("batch", 1024))}, nodes, ["y", "z"], {"w": w})
    server.client.load("wide", graph, max_batch=16)
    x = rng.standard_normal((48, 1, 1024), np.float32)
    # The endless runs hold both threads until all the others wait.
    send, blocker = open_stream(server)
    send(endless())
    send(endless())
    wait_until(lambda: server.metrics()("tensord_queue_depth", queue="cpu") == 2, "both compute")
    received = server.metrics()("tensord_received_bytes_total")
    with kserve.stream(peer) as receive:
        for i, row in enumerate(x):
            peer.async_stream_infer("wide", inputs(x=row), outputs=wanted("yz"[i % 2]))
        wait_until(
            lambda: server.metrics()("tensord_received_bytes_total") > received + x.nbytes,
            "all have come",
        )
        blocker.cancel()
        send(None)
        for i, y in enumerate(x @ w):
            result, _ = receive()
            expected = np.maximum(y, 0) if i % 2 else y
            np.testing.assert_allclose(result.as_numpy("yz"[i % 2]), expected, atol=1e-3)
    (stats,) = peer.get_inference_statistics("wide").model_stats
    assert stats.inference_count == len(x)
    assert 3 <= stats.execution_count <= 8
    assert sum(b.batch_size * b.compute_infer.count for b in stats.batch_stats) == len(x)


def test_replies_that_wait_their_turn_keep_no_memory_from_earlier_requests(start_cpu_server):
    server = start_cpu_server(
        *("--threads", 1, "--time-slice", "1h", "--max-memory", "7MiB", "--max-queue-wait", "5s")
    )
    w = np.ones((1, 1 << 18), np.float32)
    server.client.load("lookup", Graph("ids", kserve.LOOKUP.nodes, constants={"w": w}))
    server.client.load("bags", kserve.BAGS)
    hold, blocker = open_stream(server)
    hold(endless(kserve.ENDLESS_IDS[:1]))
    wait_until(lambda: server.metrics()("tensord_queue_depth", queue="cpu"), "the pool is busy")
    server.await_computing()
    received = server.metrics()("tensord_received_bytes_total")
    # Only one reply of 3 MiB fits at a time, and only the first request is parsed in the pool.
    ids = {"raw_input_contents": [bytes(24)]}
    padding = {"padding": {"string_param": "x" * (1 << 18)}}
    messages = [
        request("lookup", tensor("ids", "INT64", [3]), id=str(i), parameters=more, **ids)
        for i, more in enumerate([padding, {}, {}, {}])
    ]
    send, call = open_stream(server)
    for message in [*messages, None]:
        send(message)
    received += sum(message.ByteSize() for message in messages)
    wait_until(lambda: server.metrics()("tensord_received_bytes_total") == received, "all came")
    blocker.cancel()
    hold(None)
    replies = [(reply.infer_response.id, reply.error_message) for reply in call]
    assert replies == [(str(i), "") for i in range(4)]


def test_a_client_may_ask_that_an_error_ends_the_stream(server, peer):
    send, call = open_stream(server, metadata=[("triton_grpc_error", "true")])
    for message in (lookup(1, id="good"), lookup(9), lookup(2), None):
        send(message)
    assert next(call).infer_response.id == "good"
    with refused("INVALID_ARGUMENT", "is 9"):
        next(call)


def test_a_drain_answers_what_was_read_and_then_closes_the_stream(start_cpu_server):
    server = start_cpu_server("--drain-delay", "1h")
    kserve.load_all(server.client)
    send, call = open_stream(server)
    with kserve.connect(server) as peer:
        server.terminate()
        wait_until(lambda: not peer.is_server_ready(), "the server is not ready")
        assert (peer.is_server_live(), peer.is_model_ready("lookup")) == (True, False)
    send(endless(id="slow", parameters={"timeout": {"int64_param": 1_000_000}}))
    send(lookup(1, id="behind"))
    wait_until(lambda: runs(server, "OK") == 1, "the second request has run")
    server.terminate()
    assert [next(call).infer_response.id for _ in range(2)] == ["slow", "behind"]
    with refused("UNAVAILABLE", "shutting down"):
        next(call)
    send(None)
    assert server.wait() == 0
