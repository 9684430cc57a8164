"""Batches with bad requests, callers that go, too little memory, and a server that stops."""

import concurrent.futures

import grpc
import numpy as np
import pytest

import wire
from batching_bench import EMBED, LENGTH, ONE_THREAD, TABLE_ROWS, Bench, joined
from harness import PATIENCE, wait_until
from tensord import Node, Ref
from wire import MIB

pytest_plugins = ["batching_bench"]


def test_a_bad_request_fails_alone_and_its_error_names_its_own_index(bench):
    before = bench.metric("batch_fallbacks_total")
    inputs = [bench.ids(2) for _ in range(3)]
    inputs[1][1, 7] = TABLE_ROWS
    with bench.held():
        calls = [bench.queue(ids) for ids in inputs]
    with wire.refused("INVALID_ARGUMENT", f"ids[1,7] is {TABLE_ROWS}"):
        calls[1].result()
    for i in (0, 2):
        bench.check(calls[i].result(), inputs[i])
    assert bench.metric("batch_fallbacks_total") == before + 1


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_run_leaves_the_queue_when_its_caller_goes(bench, ending):
    ids = bench.ids()
    code = "CANCELLED" if ending == "cancel" else "DEADLINE_EXCEEDED"
    with bench.held():
        calls = [bench.queue(ids), bench.queue(ids)]
        ended = bench.metric("runs_total")
        if ending == "cancel":
            leaving = bench.queue(ids)
            leaving.cancel()
        else:
            leaving = bench.start(program="p", inputs=[ids], timeout=0.5)
        assert leaving.code().name == code
        bench.await_metric("runs_total", ended + 1)
        assert bench.metric("batch_waiting_runs") == 2
    assert joined(calls) == [2, 2]
    bench.check(calls[0].result(), ids)


def summing_batch(cpu, length):
    """Returns two runs that have begun as one batch, of 2^20 additions for each id."""
    cpu.load([Node("embedding_bag", ["ones", "ids"], "y")], ones=Ref("ones"))
    with cpu.held():
        calls = [cpu.queue(np.zeros((1, length), np.int32)) for _ in range(2)]
    cpu.await_metric("batch_waiting_runs", 0)
    return calls


@pytest.mark.release_only
def test_a_batch_goes_on_when_one_caller_goes(cpu):
    first, second = summing_batch(cpu, 2048)
    first.cancel()
    assert joined([second]) == [2]
    assert (wire.array(second.result().outputs[0]) == 2048).all()


def test_a_batch_stops_when_all_its_callers_have_gone(cpu):
    before = cpu.metric("batches_total")
    calls = summing_batch(cpu, 1 << 19)
    cpu.await_metric("queue_depth", 1)
    for call in calls:
        call.cancel()
    cpu.await_metric("queue_depth", 0)
    assert cpu.metric("batches_total") == before


def test_the_drain_finishes_what_waits(start_cpu_server):
    bench = Bench(start_cpu_server(*ONE_THREAD, "--drain-timeout", "60s"), "cpu")
    ids = bench.ids()
    with bench.held():
        calls = [bench.queue(ids) for _ in range(3)]
        bench.server.terminate()
        tiny = {"op": "identity", "inputs": [np.ones(1)]}
        wait_until(lambda: bench.start(**tiny).exception(), "new runs are refused")
    assert joined(calls) == [3] * 3
    bench.check(calls[2].result(), ids)
    assert bench.server.wait() == 0


def test_runs_go_singly_when_there_is_no_memory_for_their_batch(start_cpu_server):
    bench = Bench(start_cpu_server(*ONE_THREAD, "--max-memory", "28MiB"), "cpu")
    bench.load([*EMBED, Node("reduce_max", "y", "top", axes=[1], keepdims=False)])
    inputs = [bench.ids(10) for _ in range(3)]
    with bench.held():
        before = bench.metric("memory_used_bytes")
        calls = [bench.queue(ids) for ids in inputs]
        assert 2 * (bench.metric("memory_used_bytes") - before) + before > 28 * MIB
    assert joined(calls) == [0, 0, 0]
    for call, ids in zip(calls, inputs, strict=True):
        top = wire.array(call.result().outputs[0])
        np.testing.assert_allclose(top, np.tanh(bench.w[ids]).max(1), atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_storm_of_good_bad_and_cancelled_requests(start_server, device, pytestconfig):
    program = "tensord" if device == "cpu" else "tensord-emulated"
    bench = Bench(start_server("--threads", 2, "--time-slice", "1h", program=program), device)
    bench.load(max_batch=8)
    length = LENGTH if device == "cpu" else 6
    rounds = 6 if pytestconfig.getoption("--sanitized") else 12
    # A run that could not end in time may be refused at once.
    too_late = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE

    def client(seed):
        rng = np.random.default_rng(seed)
        for _ in range(rounds):
            ids = rng.integers(0, TABLE_ROWS, (rng.integers(1, 3), length + rng.integers(2)))
            fate = rng.choice(["good", "bad", "cancelled", "late"], p=[0.7, 0.1, 0.1, 0.1])
            is_lookup = rng.random() < 0.3
            if fate == "bad":
                ids[-1, 3] = TABLE_ROWS + seed
            fields = {"program": "p", "inputs": [ids]}
            if is_lookup:
                fields = {"op": "lookup_table", "inputs": [{"ref": "w"}, ids]}
            call = bench.start(rng.uniform(0, 0.01) if fate == "late" else PATIENCE, **fields)
            if fate == "cancelled":
                call.cancel()
            elif fate == "bad":
                words = f"ids[{len(ids) - 1},3] is {TABLE_ROWS + seed}"
                with wire.refused("INVALID_ARGUMENT", words):
                    call.result()
            elif fate == "late" and call.code() in too_late:
                continue
            elif is_lookup:
                np.testing.assert_array_equal(wire.array(call.result().outputs[0]), bench.w[ids])
            else:
                bench.check(call.result(), ids)

    def storm():
        with concurrent.futures.ThreadPoolExecutor(16) as clients:
            list(clients.map(client, range(16)))
        return bench.metric("batches_total") > 0

    wait_until(storm, "a storm has had runs joined")
    bench.await_idle()
