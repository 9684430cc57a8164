"""Plans as a client sees them."""

import numpy as np
import pytest

import tensord
import wire
from tensord import Graph, Node

X = np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64)
CHAIN = [Node("mul", ["x", "x"], "a"), Node("exp", "a", "b"), Node("sub", ["b", "x"], "y")]


def test_a_chain_is_one_step_that_names_all_its_nodes(client):
    plan = client.explain(CHAIN, x=X)
    (step,) = plan.steps
    assert sorted(origin.split()[0] for origin in [step.origin, *step.fused]) == [
        "exp",
        "mul",
        "sub",
    ]
    assert [(output.dtype, output.shape) for output in step.outputs] == [("float32", [64, 64])]
    assert not step.HasField("time_us")
    assert [(part.device, part.num_steps) for part in plan.parts] == [("cpu", 1)]
    assert X.nbytes <= plan.peak_bytes < 2 * X.nbytes
    for words in (step.kernel, step.detail, "float32[64,64]", "fused with", "peak memory"):
        assert words in str(plan)


def test_a_plan_alone_runs_and_changes_nothing(client, stub):
    client.put("old", X)
    bad_ids = np.int64([99])
    fields = {"op": "lookup_table", "inputs": [X, bad_ids], "store_as": ["y"], "release": ["old"]}
    reply = wire.run(stub, explain="plan", **fields)
    assert reply.explanation.parts[0].steps
    assert (list(reply.outputs), reply.device) == ([], "cpu")
    assert [each.name for each in client.list()] == ["old"]


def test_a_run_gives_its_outputs_and_times(stub):
    reply = wire.run(stub, op="exp", inputs=[X], explain="RUN")
    np.testing.assert_allclose(wire.array(reply.outputs[0]), np.exp(X), rtol=1e-6)
    (step,) = reply.explanation.parts[0].steps
    assert step.time_us > 0
    assert not wire.run(stub, op="exp", inputs=[X]).HasField("explanation")


def test_the_chunks_of_a_plan_are_skipped(stub):
    explained = wire.request(op="exp", inputs=[wire.chunked(X)], explain="plan")
    following = wire.request(op="neg", inputs=[wire.chunked(X)])
    data = np.zeros_like(X).tobytes() + X.tobytes()
    first, second = wire.stream(stub, wire.runs(explained, following), *wire.chunks(data, 5000))
    assert first.explanation.parts
    np.testing.assert_array_equal(wire.array(second.outputs[0]), -X)


def test_a_loops_body_is_listed_once_with_its_runs(client):
    body = Graph(["i", "go", "v"], [Node("tanh", "v", "next")], ["go", "next"])
    nodes = [Node("loop", ["n", "", "x"], "y", body=body)]
    plan = client.explain(nodes, n=np.int64(5), x=X, run=True)
    (part,) = [part for part in plan.parts if any("tanh" in step.origin for step in part.steps)]
    assert (part.runs, "loop" in part.within) == (5, True)


def test_what_depends_on_data_is_noted(client):
    nodes = [Node("non_zero", "x", "where"), Node("neg", "where", "y")]
    assert client.explain(nodes, x=X).note
    ran = client.explain(nodes, x=X, run=True)
    assert not ran.note
    assert len(ran.parts) > 1


def test_a_programs_constants_are_folded(client):
    nodes = [Node("exp", "c", "folded"), Node("add", ["x", "folded"], "y")]
    program = client.load("p", Graph("x", nodes, constants={"c": X}))
    (step,) = client.explain(program, X).steps
    assert "exp" not in " ".join([step.origin, *step.fused, step.detail])
    client.unload(program)


def test_a_long_plan_is_cut_and_says_so(client):
    count = 8000
    nodes = [Node("cum_sum", f"v{i}", f"v{i + 1}", axis=0) for i in range(count)]
    plan = client.explain(nodes, v0=X[0])
    assert plan.parts[0].num_steps >= count > len(plan.steps) > 1000
    assert f"the last {plan.parts[0].num_steps - len(plan.steps)} steps" in plan.note
    assert plan.message.ByteSize() < wire.MIB


def test_steps_on_a_gpu(start_server, last_gpu):
    client = start_server("--threads", 2, program="tensord-emulated").client
    for run in (False, True):
        plan = client.explain(CHAIN, x=X[:2], device=last_gpu, run=run)
        assert [part.device for part in plan.parts] == [last_gpu]


def test_bad_requests_are_refused_as_a_run_would_be(client, stub):
    with wire.refused("INVALID_ARGUMENT", "plan, run"):
        wire.run(stub, op="exp", inputs=[X], explain="yes")
    with pytest.raises(tensord.InvalidArgumentError, match="add"):
        client.explain("add", X, X[:3, :3])
