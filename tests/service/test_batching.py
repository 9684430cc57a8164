"""Runs that wait are joined: which of them, in what order, and into batches of what size."""

import contextlib

import numpy as np
import pytest

import wire
from batching_bench import EMBED, LENGTH, Bench, joined
from tensord import Graph, Node
from wire import OpenCall, request, runs

pytest_plugins = ["batching_bench"]


def test_a_run_on_an_idle_server_goes_alone(bench):
    ids = bench.ids(2)
    reply = bench.start(program="p", inputs=[ids]).result()
    bench.check(reply, ids)
    assert reply.timing.joined_runs == 0


def test_waiting_runs_share_one_execution(bench):
    before = bench.metric("batches_total"), bench.metric("batched_runs_total")
    inputs = [bench.ids(rows) for rows in (1, 3, 1, 2)]
    with bench.held():
        calls = [bench.queue(ids) for ids in inputs]
    for call, ids in zip(calls, inputs, strict=True):
        bench.check(call.result(), ids)
    assert joined(calls) == [4] * 4
    assert len({call.result().timing.compute_us for call in calls}) == 1
    after = bench.metric("batches_total"), bench.metric("batched_runs_total")
    assert after == (before[0] + 1, before[1] + 4)


def test_several_inputs_and_outputs_are_joined_and_split(cpu):
    nodes = [*EMBED, Node("mul", ["y", "factor"], "z")]
    cpu.load(nodes, ["ids", "factor"], ["y", "z", "factor"])
    inputs = [(cpu.ids(n), cpu.rng.random((n, 1, 1), np.float32)) for n in (2, 1, 3)]
    with cpu.held():
        calls = [cpu.queue(*pair) for pair in inputs]
    assert joined(calls) == [3] * 3
    for call, (ids, factor) in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)
        y, z, same = map(wire.array, call.result().outputs)
        np.testing.assert_allclose(z, y * factor, atol=1e-6, strict=True)
        np.testing.assert_array_equal(same, factor, strict=True)


@pytest.mark.parametrize(
    ("max_batch", "rows", "expected"),
    [
        (4, [1] * 6, [4, 4, 4, 4, 2, 2]),
        (4, [3, 2, 1, 2], [2, 2, 2, 2]),
        # 17 and 18 are no sizes of batches: the first is cut to 16, and the second padded to 20.
        (32, [8, 8, 1], [2, 2, 0]),
        (32, [9, 9], [2, 2]),
        (19, [9, 9], [2, 2]),
    ],
)
def test_the_sizes_of_batches(cpu, max_batch, rows, expected):
    cpu.load(max_batch=max_batch)
    inputs = [cpu.ids(n) for n in rows]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == expected
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)


def test_with_several_threads_no_batch_takes_all_that_waits(start_cpu_server):
    bench = Bench(start_cpu_server("--threads", 2, "--time-slice", "1h"), "cpu")
    ids = bench.ids()
    with bench.held():
        second = bench.endless()
        bench.await_metric("queue_depth", 2)
        calls = [bench.queue(ids)] + [bench.start(program="p", inputs=[ids]) for _ in range(19)]
        bench.await_metric("batch_waiting_runs", 20)
    assert joined(calls)[0] == max(joined(calls)) == 5
    second.cancel()


def test_only_equal_shapes_and_dtypes_are_joined_and_the_oldest_goes_first(cpu):
    rare = cpu.ids(length=LENGTH + 1)
    inputs = [rare, *(cpu.ids() for _ in range(3)), cpu.ids().astype(np.int32), rare]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == [2, 3, 3, 3, 0, 2]
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), ids)
    waits = [call.result().timing.queue_us for call in calls]
    assert waits[5] < waits[4], "the last to come went with the first"


def test_a_run_keeps_the_version_that_it_found(cpu):
    ids, old = cpu.ids(), cpu.w
    with cpu.held():
        early = [cpu.queue(ids) for _ in range(2)]
        cpu.reset()
        late = [cpu.queue(ids) for _ in range(3)]
    assert joined(early + late) == [2, 2, 3, 3, 3]
    cpu.check(early[1].result(), ids, old)
    cpu.check(late[1].result(), ids)


def test_what_cannot_be_joined_runs_alone(cpu):
    cpu.load(max_batch=4)
    ids, many = cpu.ids(), cpu.ids(5)
    cpu.client.put("ids", ids)
    cpu.client.put("old", ids)
    kinds = [
        {"inputs": [many]},
        {"inputs": [ids], "release": ["old"]},
        {"inputs": [ids], "explain": "run"},
        {"inputs": [{"ref": "ids"}]},
    ]
    with cpu.held():
        calls = [cpu.start(program="p", **kind) for kind in kinds * 2]
        cpu.await_metric("queue_depth", 1 + len(calls))
        assert cpu.metric("batch_waiting_runs") == 0
    assert joined(calls) == [0] * len(calls)
    for call, sent in zip(calls, [many, ids, ids, ids] * 2, strict=True):
        cpu.check(call.result(), sent)
    cpu.client.delete("ids")


def test_a_small_run_is_answered_while_others_wait(cpu):
    small = cpu.ids(length=3)
    with cpu.held():
        waiting = cpu.queue(cpu.ids())
        cpu.check(cpu.start(program="p", inputs=[small]).result(), small)
        assert not waiting.done()
    waiting.result()


def test_streams_keep_their_order_and_their_temporaries(cpu):
    ids = cpu.ids()
    tables = [cpu.w, -cpu.w]
    cpu.client.load("q", Graph(["w", "ids"], EMBED), max_batch=8)

    def messages(table):
        return runs(
            request(op="identity", inputs=[table], store_as=["tmp/w"], id="put"),
            request(program="p", inputs=[ids], id="shared"),
            request(program="q", inputs=[{"ref": "tmp/w"}, ids], id="own"),
            request(op="identity", inputs=[np.ones(1)], id="last"),
        )

    with contextlib.ExitStack() as stack:
        with cpu.held():
            streams = [
                stack.enter_context(OpenCall(cpu.stub.RunStream, messages(t))) for t in tables
            ]
            # What came before a run that waits is not held back.
            assert [stream.next_result().id for stream in streams] == ["put", "put"]
            cpu.await_metric("batch_waiting_runs", 2)
        for stream, table in zip(streams, tables, strict=True):
            shared, own, last = stream.finish()
            assert [shared.id, own.id, last.id] == ["shared", "own", "last"]
            assert (shared.timing.joined_runs, own.timing.joined_runs) == (2, 0)
            cpu.check(shared, ids)
            cpu.check(own, ids, table)
    cpu.client.unload("q")


@pytest.mark.parametrize("op", ["lookup_table", "gather"])
def test_lookups_on_one_table_are_joined_on_a_gpu(gpu, op):
    inputs = [gpu.ids(length=length)[0] for length in (LENGTH, 11, 1, 300)]
    with gpu.held(op=op, inputs=[{"ref": "w"}, inputs[0]]):
        calls = [gpu.queue({"ref": "w"}, ids, op=op) for ids in inputs]
    assert joined(calls) == [4] * 4
    for call, ids in zip(calls, inputs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), gpu.w[ids], strict=True)


def test_bags_of_equal_length_are_joined(cpu):
    inputs = [(cpu.ids(n, 80), cpu.rng.random((n, 80), np.float32)) for n in (9, 10)]
    with cpu.held():
        calls = [cpu.queue({"ref": "w"}, ids, {}, by, op="embedding_bag") for ids, by in inputs]
    assert joined(calls) == [2, 2]
    for call, (ids, by) in zip(calls, inputs, strict=True):
        expected = (cpu.w[ids] * by[..., None]).sum(1)
        np.testing.assert_allclose(wire.array(call.result().outputs[0]), expected, atol=1e-4)


def test_a_gather_along_another_axis_is_not_taken_for_a_lookup(gpu):
    # The result of each is square, so that its first axis looks like that of the ids.
    square = gpu.rng.random((160, 160), np.float32)
    gpu.client.put("square", square, device=gpu.device)
    inputs = gpu.rng.integers(0, 160, (2, 160))
    gather = {"op": "gather", "attrs": {"axis": 1}}
    with gpu.held(**gather, inputs=[{"ref": "square"}, inputs[0]]):
        calls = [gpu.queue({"ref": "square"}, ids, **gather) for ids in inputs]
    for call, ids in zip(calls, inputs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), square[:, ids])
    gpu.client.delete("square")
