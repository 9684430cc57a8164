"""if, loop and scan, on the CPU and on an emulated GPU."""

import numpy as np
import pytest

import wire
from harness import wait_until


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def target(request, start_module_server):
    program = "tensord" if request.param == "cpu" else "tensord-emulated"
    return start_module_server("--max-iterations", 2000, program=program), request.param


@pytest.fixture
def run(target):
    server, device = target

    def call(*nodes, **inputs):
        tensors = [wire.tensor(np.asarray(x), name=name) for name, x in inputs.items()]
        reply = wire.run(server.stub, nodes=list(nodes), inputs=tensors, device=device)
        return [wire.array(y) for y in reply.outputs]

    return call


def node(op, inputs, outputs="", graphs=None, **attrs):
    """Names have spaces between them, and - leaves an input out."""
    names = [name.strip("-") for name in inputs.split()]
    fields = {"op": op, "inputs": names, "outputs": outputs.split(), "attrs": attrs}
    return fields | {"graphs": graphs or {}}


def body(inputs, outputs, *nodes):
    declared = [{"name": name} for name in inputs.split()]
    return {"inputs": declared, "outputs": outputs.split(), "nodes": list(nodes)}


def loop(inputs, outputs, *parts):
    return node("loop", inputs, outputs, {"body": body(*parts)})


def branches(condition, output, then, otherwise):
    return node("if", condition, output, {"then_branch": then, "else_branch": otherwise})


def same(actual, *expected):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_only_the_chosen_branch_runs(run):
    nodes = [
        node("equal", "d zero", "bad"),
        branches("bad", "y", body("", "x"), body("", "q", node("div", "x d", "q"))),
        node("neg", "y"),
    ]
    x = np.array([6, 9])
    same(run(*nodes, x=x, d=3, zero=0), -x // 3)
    same(run(*nodes, x=x, d=0, zero=0), -x)


def test_a_loop_stops_on_its_condition_and_its_state_may_grow(run):
    grow = [
        node("concat", "v v", "w", axis=0),
        node("size", "w", "n"),
        node("less", "n limit", "on"),
    ]
    nodes = [loop("- go x", "", "i c v", "on w n", *grow)]
    x = np.float32([1, 2, 3])
    same(run(*nodes, x=x, go=True, limit=20), np.tile(x, 8), np.array([6, 12, 24]))


def test_a_loop_that_never_runs_gives_its_state_and_empty_stacks(run):
    nodes = [loop("m - x", "", "i c v", "c v h", node("cast", "v", "h", to="float16"))]
    x = np.ones((2, 3), np.float32)
    same(run(*nodes, x=x, m=0), x, np.zeros((0, 2, 3), np.float16))


def test_more_turns_than_one_block_of_a_stack(run):
    same(run(loop("m", "", "i c", "c i"), m=1100), np.arange(1100))


def test_nested_loops_read_the_outermost_names(run):
    inner = loop("n - a", "b", "j d t", "d u", node("add", "t step", "u"))
    same(run(loop("m - x", "", "i c a", "c b", inner), x=1.0, step=0.5, m=3, n=4), np.array(7.0))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("backward", "prepend"), [(0, 0), (1, 0), (1, 1)])
def test_scan_follows_its_axes_and_directions(run, rng, axis, backward, prepend):
    x = rng.integers(100, size=(2, 3, 4))
    scan = node(
        "scan",
        "zero x",
        graphs={"body": body("s item", "t t", node("add", "s item", "t"))},
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[backward],
        scan_output_axes=[axis],
        scan_output_directions=[prepend],
    )
    sums = (np.flip(x, axis) if backward else x).cumsum(axis)
    same(
        run(scan, zero=0 * x.sum(axis), x=x), x.sum(axis), np.flip(sums, axis) if prepend else sums
    )


def test_a_stored_slice_does_not_keep_what_was_scanned(server):
    scan = node("scan", "s x", "", {"body": body("s item", "item")}, num_scan_inputs=1)
    x = np.arange(64_000.0).reshape(64, 1000)
    inputs = [wire.tensor(x[0], name="s"), wire.tensor(x, name="x")]
    wire.run(server.stub, nodes=[scan], inputs=inputs, store_as=["last"])
    np.testing.assert_array_equal(server.client.get("last"), x[-1])
    wait_until(lambda: server.client.info().devices[0].memory_used_bytes < 20_000, "it is small")


def test_an_endless_loop_meets_its_limit(run):
    with wire.refused("RESOURCE_EXHAUSTED", "loop (nodes[0])", "2000 turns", "--max-iterations"):
        run(loop("- - x", "", "i c v", "c v"), x=1.0)


def test_an_endless_loop_shares_its_thread_and_ends_when_cancelled(start_cpu_server):
    server = start_cpu_server("--threads", 1, "--max-iterations", 2**30)
    endless = wire.request(nodes=[loop("- - x", "", "i c v", "c v")], inputs=[np.zeros(1)])
    call = server.stub.Run.future(endless)
    large = np.ones(1 << 19, np.float32)
    for _ in range(3):
        assert server.client.run("reduce_sum", large) == large.size
    assert not call.done()
    call.cancel()
    wait_until(lambda: server.metrics()("tensord_requests_total", code="CANCELLED"), "it has ended")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([loop("m - x", "", "i c", "c i")], "body has 2 inputs and 2 outputs, but needs 3"),
        ([loop("m - x", "a b", "i c v", "c v")], "it gives 1 outputs, but the node names 2"),
        ([loop("m - x", "", "i c v", "v v")], "the condition must be one bool"),
        ([loop("m - x", "", "i c v", "c w")], 'no input and no node\'s output is called "w"'),
        (
            [loop("m - x", "", "i c v", "c w w", node("concat", "v v", "w", axis=0))],
            "float64[8] at turn 1, but was float64[4]",
        ),
        (
            [loop("m - x", "", "i c v", "c w", node("gather", "v i", "w"))],
            "loop (nodes[0]): body: gather (nodes[0])",
        ),
        ([loop("m - x", "y", "i c v", "c y")], "cycle"),
        ([branches("m", "", body("", "x"), body("", "x x"))], "else_branch has 2"),
        ([branches("x", "", body("", "x"), body("", "x"))], "cond is float64"),
        ([node("if", "m", "", {"then_branch": body("", "x")})], "else_branch is missing"),
        ([node("neg", "x", "", {"x": body("", "x")})], "is not a graph"),
        ([node("scan", "x", "", {"body": body("v", "v")}, num_scan_inputs=2)], "valid: 1 to 1"),
        ([node("scan", "x m", "", {"body": body("a b", "a")}, num_scan_inputs=2)], "is a scalar"),
    ],
)
def test_a_mistake_is_named(run, nodes, words):
    with wire.refused("INVALID_ARGUMENT", words):
        run(*nodes, x=[1.0, 2.0], m=3)
