"""RunStream: order, failures, temporary names and chunks."""

import numpy as np
import pytest

import tensord
import wire
from harness import PATIENCE, wait_until
from reference import assert_same, random_array
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB, OpenCall, chunked, chunks, request, runs

X = np.arange(6, dtype=np.int32)
BAD = request(op="lookup_table", inputs=[{"values": [[1]]}, {"values": [5]}], id="bad")


def store(name, source=X):
    return request(op="identity", inputs=[source], store_as=[name])


def read(name):
    return request(op="identity", inputs=[{"ref": name}])


def output(result):
    assert not result.HasField("error"), result.error
    return wire.array(result.outputs[0])


def names(server):
    return sorted(found.name for found in server.client.list())


def test_a_stream_may_be_empty(stub):
    assert wire.stream(stub) == wire.stream(stub, runs(), runs()) == []


def test_results_come_without_waiting_for_the_end(stub):
    with OpenCall(stub.RunStream) as call:
        for bias in range(3):
            assert_same(output(call.run(op="scale", inputs=[X], attrs={"bias": bias})), X + bias)
        assert call.finish() == []


def test_messages_that_are_read_ahead_keep_their_order_and_all_their_results(stub, rng):
    expected = []
    with OpenCall(stub.RunStream) as call:
        for _ in range(60):
            biases = range(len(expected), len(expected) + rng.integers(1, 100))
            message = runs(*(request(op="scale", inputs=[X], attrs={"bias": n}) for n in biases))
            expected += [X + bias for bias in biases]
            if with_chunks := rng.random() < 0.2:
                message.runs.append(request(op="neg", inputs=[chunked(X)]))
                expected.append(-X)
            call.send(message, *chunks(X.tobytes(), 16) if with_chunks else [])
        for wanted in expected:
            assert_same(output(call.next_result()), wanted)

        call.send(runs(*[request(op="neg", inputs=[X])] * 100), runs(chunk=b"surplus"))
        for _ in range(100):
            assert_same(output(call.next_result()), -X)
        with wire.refused("INVALID_ARGUMENT"):
            call.next_result()


@pytest.mark.parametrize("apart", [False, True])
def test_results_do_not_wait_for_a_long_loop_that_follows(start_cpu_server, apart):
    server = start_cpu_server("--max-iterations", 1 << 30)
    body = {
        "inputs": [{"name": name} for name in ("i", "go", "v")],
        "nodes": [{"op": "neg", "inputs": ["v"], "outputs": ["w"]}],
        "outputs": ["go", "w"],
    }
    endless = request(
        nodes=[
            {"op": "loop", "inputs": ["n", "", "x"], "outputs": ["y"], "graphs": {"body": body}}
        ],
        inputs=[wire.tensor(np.array(1 << 30), name="n"), wire.tensor(X, name="x")],
    )
    quick = [request(op="neg", inputs=[X])] * 100
    messages = [runs(*quick), runs(endless)] if apart else [runs(*quick, endless)]
    with OpenCall(server.stub.RunStream, *messages) as call:
        for _ in quick:
            assert_same(output(call.next_result()), -X)


def test_slow_and_quick_runs_answer_in_order(server):
    server.client.put("big", np.ones(4 * MIB, np.float32))
    slow = {"op": "scale", "inputs": [{"ref": "big"}], "encoding": "text"}
    quick = {"op": "scale", "inputs": [X]}
    requests = [request(**(quick if i % 100 else slow), id=str(i)) for i in range(1024)]
    results = wire.stream(server.stub, *(runs(*requests[i : i + 64]) for i in range(0, 1024, 64)))
    assert [(r.id, r.HasField("error")) for r in results] == [(r.id, False) for r in requests]


def test_random_runs_behave_as_if_made_one_after_the_other(server, rng):
    model, requests, expected = {}, [], []
    for step in range(600):
        source, target = (str(name) for name in rng.choice(["a", "b", "tmp/c", "tmp/d"], 2))
        action = rng.choice(["set", "update", "update", "read", "move"])
        if action == "set":
            size = rng.choice([1, 100_000])
            requests.append(store(target, np.full(size, step, np.int32)))
            model[target] = step
            expected.append(None)
            continue
        expected.append(
            model.get(source, "missing") if action == "read" or source not in model else None
        )
        fields = {"op": "scale", "inputs": [{"ref": source}], "attrs": {"bias": 1}}
        if action == "read":
            fields = {
                "op": "unzip",
                "inputs": [{"ref": source}, {"values": [0, 1]}],
                "attrs": {"len": 1},
            }
        elif action == "move" and source != target:
            fields |= {"store_as": [target], "release": [source]}
        else:
            fields |= {"store_as": [target]}
        requests.append(request(**fields))
        if source in model and action != "read":
            model[target] = model[source] + 1
            if "release" in fields:
                del model[source]
    results = wire.stream(server.stub, *(runs(*requests[i : i + 8]) for i in range(0, 600, 8)))
    for result, value in zip(results, expected, strict=True):
        if value == "missing":
            wire.check_error(result.error, "NOT_FOUND")
        elif value is None:
            assert result.outputs[0].ref, result
        else:
            assert output(result).item() == value


def test_a_failed_run_answers_with_its_error_and_the_stream_goes_on(server):
    _, failed, last = wire.stream(server.stub, runs(store("a"), BAD, read("a")))
    wire.check_error(failed.error, "INVALID_ARGUMENT", "ids[0] is 5")
    assert (failed.id, failed.error.reason) == ("bad", "INDEX_OUT_OF_RANGE")
    assert_same(output(last), X)


def test_stop_on_error_holds_from_its_message_on(server):
    messages = [
        runs(BAD, store("before")),
        runs(store("first"), stop_on_error=True),
        runs(store("second"), BAD, store("after")),
        runs(store("later")),
    ]
    results = []
    with wire.refused("INVALID_ARGUMENT", "ids[0] is 5"):
        results.extend(wire.results(server.stub.RunStream(iter(messages), PATIENCE)))
    assert [result.HasField("error") for result in results] == [True, False, False, False]
    assert names(server) == ["before", "first", "second"]


def test_no_quick_run_takes_effect_after_a_slow_failure(server):
    ids = np.zeros(2_000_000, np.int32)
    ids[-1] = 9
    server.client.put("ids", ids)
    slow = request(op="lookup_table", inputs=[np.ones((1, 4), np.float32), {"ref": "ids"}])
    release = request(op="identity", inputs=[X], release=["ids"])
    with wire.refused("INVALID_ARGUMENT", "is 9"):
        wire.stream(server.stub, runs(slow, store("after"), release, stop_on_error=True))
    assert names(server) == ["ids"]


def test_temporary_names_belong_to_one_stream(server):
    with OpenCall(server.stub.RunStream) as one, OpenCall(server.stub.RunStream) as other:
        assert one.run(op="identity", inputs=[X], store_as=["tmp/x"]).outputs[0].ref == "tmp/x"
        wire.check_error(other.run(op="identity", inputs=[{"ref": "tmp/x"}]).error, "NOT_FOUND")
        other.run(op="identity", inputs=[X + 1], store_as=["tmp/x"])
        assert names(server) == []
        assert server.client.delete(prefix="t") == 0
        with pytest.raises(tensord.InvalidArgumentError, match="tmp/"):
            server.client.get("tmp/x")
        with wire.refused("INVALID_ARGUMENT", "tmp/"):
            server.stub.Run(read("tmp/x"), PATIENCE)
        assert_same(output(one.run(op="identity", inputs=[{"ref": "tmp/x"}])), X)
        assert_same(output(other.run(op="identity", inputs=[{"ref": "tmp/x"}])), X + 1)


@pytest.mark.parametrize("ending", ["finish", "cancel", "error"])
def test_temporary_tensors_go_when_the_stream_ends(server, ending):
    with OpenCall(server.stub.RunStream) as call:
        call.run(op="identity", inputs=[np.ones(2 * MIB, np.uint8)], store_as=["tmp/x"])
        assert server.metrics()("tensord_memory_used_bytes") >= 2 * MIB
        if ending == "finish":
            call.finish()
        elif ending == "error":
            call.send(runs(BAD, stop_on_error=True))
        else:
            call.call.cancel()
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "tmp/x is free")


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_chunks_follow_run_after_run_and_tensor_after_tensor(stub, size):
    w, ids, empty = np.arange(12.0).reshape(4, 3), np.int16([3, 0]), np.zeros((0, 2), np.int8)
    data = w.tobytes() + ids.tobytes() + X.tobytes()
    first = runs(
        request(op="lookup_table", inputs=[chunked(w), chunked(ids)]),
        request(op="identity", inputs=[chunked(empty)]),
        request(op="identity", inputs=[ids]),
        request(op="identity", inputs=[chunked(X)]),
        chunk=data[:size],
    )
    last = runs(request(op="identity", inputs=[chunked(ids)]), chunk=ids.tobytes())
    results = wire.stream(stub, first, *chunks(data[size:], size), last)
    for result, expected in zip(results, [w[ids], empty, ids, X, ids], strict=True):
        assert_same(output(result), expected)


def test_a_chunked_input_may_decide_a_shape(stub):
    sizes = np.array([2, 4])
    split = runs(request(op="split", inputs=[X, chunked(sizes)]))
    (result,) = wire.stream(stub, split, *chunks(sizes.tobytes(), 5))
    assert [wire.array(part).tolist() for part in result.outputs] == [[0, 1], [2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("NOT_FOUND", {"op": "nope"}),
        ("INVALID_ARGUMENT", {"op": "squeeze", "attrs": {"axes": [0]}}),
        ("FAILED_PRECONDITION", {"op": "identity", "device": "cuda"}),
    ],
)
def test_the_chunks_of_a_failed_run_are_discarded(stub, code, fields):
    big = np.ones(3 * MIB + 1, np.uint8)
    both = runs(
        request(**fields, inputs=[chunked(big)]), request(op="identity", inputs=[chunked(X)])
    )
    failed, good = wire.stream(stub, both, *chunks(big.tobytes() + X.tobytes()))
    wire.check_error(failed.error, code)
    assert_same(output(good), X)


@pytest.mark.parametrize(
    "following",
    [
        pytest.param([], id="no bytes"),
        pytest.param(chunks(bytes(23)), id="missing bytes"),
        pytest.param(chunks(bytes(25)), id="surplus bytes"),
        pytest.param([*chunks(bytes(23)), runs(store("y"), chunk=b"\0")], id="runs too early"),
    ],
)
def test_surplus_or_missing_bytes_end_the_call_and_store_nothing(server, following):
    with wire.refused("INVALID_ARGUMENT", "byte"):
        wire.stream(server.stub, runs(store("x", chunked(X))), *following)
    assert names(server) == []


def test_a_chunk_that_belongs_to_no_run_ends_the_call(stub):
    with wire.refused("INVALID_ARGUMENT", "byte"):
        wire.stream(stub, runs(request(op="identity", inputs=[X])), *chunks(b"stray"))


def test_chunks_of_an_unknowable_size_end_the_call(server):
    unknowable = pb.Tensor(dtype="float33", shape=[6], chunked=True)
    with wire.refused("INVALID_ARGUMENT", "float33"):
        wire.stream(server.stub, runs(store("x", unknowable), store("y")), *chunks(bytes(24)))
    assert "x" not in names(server)


def test_an_upload_that_breaks_off_stores_nothing(server):
    big = np.ones(8 * MIB, np.uint8)
    with OpenCall(server.stub.RunStream, runs(store("x", chunked(big))), *chunks(bytes(MIB))):
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes") >= big.nbytes, "admitted")
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") == 0, "its memory is free")
    assert names(server) == []


@pytest.mark.parametrize("parts", [1, 3, 40, 900])
def test_no_message_passes_4_mib_however_the_result_is_divided(server, rng, parts):
    x = random_array(rng, "uint8", (parts, 12 * MIB // parts))
    server.client.put("x", x)
    split = request(op="split", inputs=[{"ref": "x"}], attrs={"num_splits": parts})
    small = request(op="identity", inputs=[X])
    first, middle, last = wire.stream(server.stub, runs(split, small, split))
    assert not middle.outputs[0].chunked
    for result in (first, last):
        assert b"".join(part.data for part in result.outputs) == x.tobytes()


def test_many_middling_results_of_one_message_are_spread_over_several(server):
    x = server.client.put("x", np.arange(7500, dtype=np.float32)).numpy()
    for encoding, count in (("data", 400), ("values", 80)):
        reading = request(op="identity", inputs=[{"ref": "x"}], encoding=encoding)
        results = wire.stream(server.stub, runs(*[reading] * count))
        assert len(results) == count
        assert_same(output(results[-1]), x)


def test_values_too_large_for_a_message_are_refused_before_anything_is_stored(server):
    server.client.put("x", np.ones((2, MIB), np.float32))
    split = {"op": "split", "inputs": [{"ref": "x"}], "attrs": {"num_splits": 2}}
    (result,) = wire.stream(server.stub, runs(request(**split, encoding="values", store_as=["y"])))
    wire.check_error(result.error, "RESOURCE_EXHAUSTED", "data")
    assert names(server) == ["x"]


def test_huge_output_names_cannot_make_a_message_pass_4_mib(stub):
    nodes = [{"op": "identity", "inputs": ["x"], "outputs": ["y"]}]
    for fields in (
        {"nodes": [{**nodes[0], "outputs": ["y" * 5 * MIB]}]},
        {"nodes": nodes, "store_as": ["z" * 5 * MIB]},
    ):
        (result,) = wire.stream(stub, runs(request(**fields, inputs=[X])))
        assert result.error.reason


def test_a_huge_id_cannot_make_a_message_pass_4_mib(stub):
    (result,) = wire.stream(stub, runs(request(op="identity", inputs=[X], id="i" * 5 * MIB)))
    assert result.outputs or "id" in result.error.message
