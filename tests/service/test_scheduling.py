"""Limits, admission, deadlines, cancellation and the drain."""

import contextlib
import os
from pathlib import Path

import grpc
import numpy as np
import pytest

import tensord
import wire
from harness import PATIENCE, wait_until
from tensord import Node
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB, OpenCall, chunked, chunks, request, runs

TINY = {"op": "scale", "inputs": [{"values": [1]}], "attrs": {"scale": 2}}
# Under --max-memory 64MiB there is room for one run of this size, but not for two.
LARGE = np.ones(36 * MIB, np.uint8)
GROWING = {"op": "unzip", "inputs": [np.uint8([1]), np.array([0, 1])], "attrs": {"len": LARGE.size}}


def used(server):
    return server.metrics()("tensord_memory_used_bytes")


def await_queue(server, depth):
    def reached():
        return server.metrics()("tensord_queue_depth", queue="admission") == depth

    wait_until(reached, f"{depth} runs wait for admission")


@contextlib.contextmanager
def unfinished_upload(server, x=LARGE, timeout=PATIENCE):
    """Holds an admitted run open, as its chunks have yet to be sent."""
    before = used(server)
    first = runs(request(op="identity", inputs=[chunked(x)], encoding="text"))
    with OpenCall(server.stub.RunStream, first, timeout=timeout) as call:
        wait_until(lambda: used(server) >= before + x.nbytes, "the upload is admitted")
        yield call


def complete(upload, x=LARGE):
    upload.send(*chunks(x.tobytes()))
    assert upload.next_result().outputs[0].shape == list(x.shape)


@pytest.fixture
def small_server(start_cpu_server):
    return start_cpu_server("--max-memory", "64MiB", "--max-queue-wait", "60s")


def test_what_can_never_fit_is_refused_at_once(small_server):
    client = small_server.client
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-memory"):
        client.put("x", np.broadcast_to(np.uint8(0), 65 * MIB))
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-memory"):
        client.run("cast", np.zeros(9 * MIB, np.uint8), to="float64")
    hidden = [
        Node("unzip", ["x", "lod"], "big", len=65 * MIB),
        Node("unzip", ["big", "lod"], "y", len=1),
    ]
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-memory"):
        client.run(hidden, np.uint8([1]), [0, 1])
    wait_until(lambda: used(small_server) == 0, "all memory is free")


def test_resident_tensors_count_until_deleted(small_server):
    client = small_server.client
    client.put("first", LARGE)
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-memory"):
        client.put("second", LARGE)
    client.delete("first")
    assert client.put("second", LARGE).nbytes == LARGE.nbytes


def test_a_large_run_waits_for_memory_while_small_ones_pass(small_server):
    with unfinished_upload(small_server) as upload:
        waiting = small_server.stub.Run.future(request(**GROWING, store_as=["y"]), PATIENCE)
        await_queue(small_server, 1)
        assert wire.run_one(small_server.stub, **TINY).tolist() == [2]
        assert not waiting.done()
        complete(upload)
    assert waiting.result().outputs[0].ref == "y"
    assert waiting.result().timing.queue_us > 0


def test_waiting_too_long_is_unavailable_and_nothing_ran(start_cpu_server):
    server = start_cpu_server("--max-memory", "64MiB", "--max-queue-wait", "100ms")
    with unfinished_upload(server), wire.refused("UNAVAILABLE") as error:
        wire.run(server.stub, **GROWING, store_as=["y"])
    assert error.reason == "OVERLOADED"
    assert server.client.list() == []


def test_requests_are_counted_as_well_as_bytes(start_cpu_server):
    server = start_cpu_server("--max-requests", 2, "--max-queue-wait", "100ms")
    x = np.ones(4096, np.uint8)
    with unfinished_upload(server, x) as first, unfinished_upload(server, x):
        with wire.refused("UNAVAILABLE") as error:
            wire.run(server.stub, **TINY)
        assert error.reason == "OVERLOADED"
        complete(first, x)
        first.finish()
        assert wire.run_one(server.stub, **TINY).tolist() == [2]


@pytest.mark.parametrize("ending", ["deadline", "cancel"])
def test_queued_work_is_dropped_when_its_caller_goes(small_server, ending):
    with unfinished_upload(small_server) as upload:
        timeout = 1 if ending == "deadline" else PATIENCE
        waiting = small_server.stub.Run.future(request(**GROWING, store_as=["y"]), timeout)
        await_queue(small_server, 1)
        if ending == "cancel":
            waiting.cancel()
        else:
            assert waiting.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        await_queue(small_server, 0)
        complete(upload)
    wait_until(lambda: used(small_server) == 0, "all memory is free")
    assert small_server.client.list() == []


def test_more_work_than_fits_takes_turns_within_the_limit(small_server):
    futures = [
        small_server.stub.Run.future(request(**GROWING, encoding="text"), PATIENCE)
        for _ in range(12)
    ]
    while not all(future.done() for future in futures):
        assert used(small_server) <= 64 * MIB
    assert all(future.result().outputs[0].shape == [1, LARGE.size] for future in futures)


def test_a_stream_that_is_not_read_holds_bounded_memory(small_server):
    small_server.client.put("x", np.ones(2 * MIB, np.uint8))
    doubling = request(op="scale", inputs=[{"ref": "x"}], attrs={"scale": 2})
    with OpenCall(small_server.stub.RunStream, runs(*[doubling] * 60)) as call:
        wait_until(lambda: used(small_server) > 2 * MIB, "results pile up")
        for _ in range(20):
            assert wire.run_one(small_server.stub, **TINY).tolist() == [2]
            assert used(small_server) <= 64 * MIB
        assert [result.outputs[0].data[-1] for result in call.finish()] == [2] * 60


def test_a_stream_never_waits_for_memory_that_its_own_unsent_results_hold(start_cpu_server):
    server = start_cpu_server("--max-memory", "8MiB", "--max-queue-wait", "2s")

    def growing(size):
        return request(**{**GROWING, "attrs": {"len": size}})

    requests = [growing(30_000)] * 300 + [growing(7 * MIB)] * 2
    results = wire.stream(server.stub, runs(*requests * 2))
    assert [result.error.message for result in results] == [""] * 604


def test_a_stalled_upload_is_ended_but_an_idle_stream_is_not(start_cpu_server):
    server = start_cpu_server("--stall-timeout", "300ms")
    with OpenCall(server.stub.RunStream) as idle:
        idle.run(**TINY)
        first = pb.PutTensorRequest(tensor=chunked(LARGE, name="x"))
        with (
            OpenCall(server.stub.PutTensor, first) as put,
            pytest.raises(grpc.RpcError, match="--stall-timeout"),
        ):
            put.call.result()
        first = runs(request(op="identity", inputs=[chunked(LARGE)]))
        with (
            OpenCall(server.stub.RunStream, first) as run,
            pytest.raises(grpc.RpcError, match="--stall-timeout"),
        ):
            run.next_result()
        wait_until(lambda: used(server) == 0, "all memory is free")
        assert wire.values(idle.run(**TINY).outputs[0]) == [2]


def test_a_stalled_download_gives_its_memory_back(start_cpu_server):
    server = start_cpu_server("--stall-timeout", "1s")
    growing = request(**{**GROWING, "attrs": {"len": 200 * MIB}})
    with OpenCall(server.stub.RunStream, runs(growing)):
        wait_until(lambda: used(server) >= 200 * MIB, "the result waits for its reader")
        wait_until(lambda: used(server) == 0, "the result is dropped")


def test_each_limit_names_its_flag(start_cpu_server):
    server = start_cpu_server(
        *("--max-nodes", 3, "--max-outputs", 4, "--max-tensors", 2),
        *("--max-message-size", "2MiB", "--max-values-size", "64KiB"),
    )
    client, stub = server.client, server.stub
    chain = [Node("scale", f"v{i}", f"v{i + 1}", bias=1) for i in range(4)]
    assert client.run(chain[:3], [0]).tolist() == [3]
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-nodes"):
        client.run(chain, [0])

    assert len(client.run("split", np.arange(20), num_splits=4)) == 4
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-outputs"):
        client.run("split", np.arange(20), num_splits=5)

    client.put("a", [1])
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-tensors"):
        client.run("split", [1, 2], num_splits=2, store_as=["b", "c"])
    assert [found.name for found in client.list()] == ["a"]
    client.put("b", [1])
    client.put("b", [2])
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-tensors"):
        client.put("c", [1])

    assert wire.run_one(stub, op="identity", inputs=[np.ones(MIB, np.uint8)]).size == MIB
    with wire.refused("RESOURCE_EXHAUSTED", "--max-values-size"):
        wire.run(stub, op="identity", inputs=[{"values": [1] * 10_000}])
    # gRPC itself refuses a message that is too large, swollen or not, before the server sees it.
    for compression in (None, grpc.Compression.Gzip):
        oversized = request(op="identity", inputs=[np.zeros(3 * MIB, np.uint8)], encoding="text")
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            stub.Run(oversized, PATIENCE, compression=compression)


@pytest.mark.parametrize("encoding", ["data", "values"])
def test_a_reply_too_large_is_refused_before_anything_is_stored(start_cpu_server, encoding):
    server = start_cpu_server("--max-message-size", "2MiB")
    server.client.put("x", np.ones(3 * MIB, np.uint8))
    split = {"op": "split", "inputs": [{"ref": "x"}], "attrs": {"split": [1, -1]}}
    with wire.refused("RESOURCE_EXHAUSTED", "data", "RunStream"):
        wire.run(server.stub, **split, store_as=["y"], release=["x"], encoding=encoding)
    assert [found.name for found in server.client.list()] == ["x"]


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def endless_run(server, bags):
    """Returns a request for 10^12 additions, which no test waits for."""
    server.client.put("w", np.ones((1, 1 << 17), np.float16))
    server.client.put("ids", np.zeros((bags, (1 << 23) // bags), np.int32))
    return request(op="embedding_bag", inputs=[{"ref": "w"}, {"ref": "ids"}], store_as=["y"])


@pytest.mark.parametrize(("ending", "bags"), [("deadline", 256), ("cancel", 256), ("cancel", 1)])
def test_running_work_stops_between_pieces_and_starves_nobody(server, ending, bags):
    endless = endless_run(server, bags)
    resident, before = server.metrics()("tensord_resident_bytes"), cpu_seconds(server)
    running = server.stub.Run.future(endless, 0.5 if ending == "deadline" else PATIENCE)
    if ending == "cancel":
        wait_until(lambda: cpu_seconds(server) > before + 0.2, "the run computes")
        assert server.client.run("scale", np.ones(MIB, np.float32), bias=1, timeout=20)[-1] == 2
        assert running.cancel()
    else:
        assert running.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_until(lambda: used(server) < resident + 65536, "the run has let go of its memory", 10)
    assert [found.name for found in server.client.list("y")] == []


def test_the_drain_step_by_step(start_cpu_server):
    server = start_cpu_server("--drain-delay", "1500ms", "--drain-timeout", "60s")
    x = np.ones(MIB, np.uint8)
    with unfinished_upload(server, x) as admitted, OpenCall(server.stub.RunStream) as idle:
        idle.run(**TINY)
        assert server.health() == "SERVING"
        server.terminate()
        wait_until(lambda: server.health() == "NOT_SERVING", "health reports the drain")
        assert wire.run_one(server.stub, **TINY).tolist() == [2]

        def refusal():
            return server.stub.Run.future(request(**TINY), PATIENCE).exception()

        wire.check_error(wire.detail(wait_until(refusal, "runs are refused")), "UNAVAILABLE")
        with pytest.raises(tensord.UnavailableError):
            server.client.put("x", x)
        assert server.process.poll() is None
        complete(admitted, x)
        for stream in (admitted, idle):
            with wire.refused("UNAVAILABLE"):
                stream.next_result()
        assert server.wait() == 0


def test_the_drain_gives_up_after_its_timeout(start_cpu_server):
    server = start_cpu_server("--drain-timeout", "200ms")
    endless = endless_run(server, 256)
    before = cpu_seconds(server)
    running = server.stub.Run.future(endless, PATIENCE)
    wait_until(lambda: cpu_seconds(server) > before + 0.1, "the run computes")
    with unfinished_upload(server, timeout=3 * PATIENCE):
        server.terminate()
        assert server.wait() == 0
    assert running.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def test_a_stored_attribute_counts_as_resident_memory(start_cpu_server):
    server = start_cpu_server()
    wire.run(server.stub, op="identity", attrs={"x": [1.5] * 1000}, store_as=["constant"])
    assert server.client.get("constant").tolist() == [1.5] * 1000
    wait_until(
        lambda: server.metrics()("tensord_memory_used_bytes", device="cpu") == 4000,
        "the tensor alone is counted",
    )
