"""Loading, listing, running and replacing programs. ONNX files have test_onnx_import.py."""

import concurrent.futures
import itertools
import json
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format

import tensord
import wire
from harness import PATIENCE, ROOT, wait_until
from tensord import Graph, Node, Ref, Spec
from tensord.v1 import tensor_service_pb2 as pb

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS = Spec("float32", ("batch", 3))
LINEAR = Graph(
    {"x": ROWS, "bias": Spec("float32", ("batch", 1))},
    [Node("matmul", ["x", "w"], "product"), Node("add", ["product", "bias"], "y")],
    constants={"w": W},
)
BIAS = np.float32([[1], [2]])
IDENTITY = {
    "inputs": [{"name": "x"}],
    "nodes": [{"op": "identity", "inputs": ["x"], "outputs": ["y"]}],
}


@pytest.fixture(autouse=True)
def _no_programs_left(client):
    yield
    for program in client.programs():
        client.unload(program)


def load(stub, *later, **fields):
    first = json_format.ParseDict({"name": "p", **fields}, pb.LoadProgramRequest())
    return stub.LoadProgram(iter([first, *later]), PATIENCE).program


def used(client):
    return client.info().devices[0].memory_used_bytes


def test_inputs_go_by_name_or_position(client):
    linear = client.load("linear", LINEAR)
    for result in (linear(X, BIAS), linear(bias=BIAS, x=X), linear(BIAS, x=X)):
        np.testing.assert_array_equal(result, X @ W + BIAS, strict=True)
    np.testing.assert_array_equal(linear([[1, 0, 0]], [[0.5]]), W[:1] + 0.5, strict=True)


def test_the_signature_names_the_axes_that_outputs_inherit(client):
    linear = client.load("linear", LINEAR, device="cpu")
    assert linear.inputs == LINEAR.inputs
    assert linear.outputs == {"y": Spec("float32", ("batch", 4))}
    assert (linear.device, linear.nbytes >= W.nbytes) == ("cpu", True)
    doubled = client.load("doubled", Graph({"x": ROWS}, [Node("concat", ["x", "x"], "y", axis=0)]))
    assert doubled.outputs == {"y": Spec("float32", (None, 3))}
    assert client.load("any", Graph("x", [Node("identity", "x", "y")])).outputs == {"y": Spec()}
    assert [each.name for each in client.programs()] == ["any", "doubled", "linear"]
    assert client.program("linear").version == linear.version


def test_values_take_the_declared_dtype_and_constants_their_readers(stub):
    graph = {
        "inputs": [{"name": "w", "dtype": "int16", "shape": [-1, 2]}],
        "constants": [{"name": "ids", "values": [1, 0]}],
        "nodes": [{"op": "lookup_table", "inputs": ["w", "ids"], "outputs": ["y"]}],
    }
    load(stub, graph=graph)
    (y,) = wire.run(stub, program="p", inputs=[{"values": [[1, 2], [3, 4]]}]).outputs
    assert (y.name, y.dtype, wire.values(y)) == ("y", "int16", [[3, 4], [1, 2]])
    with wire.refused("INVALID_ARGUMENT", 'input "w"', "1.5"):
        wire.run(stub, program="p", inputs=[{"values": [[1.5, 2], [3, 4]]}])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": [X]}, ['"bias" is missing', "float32[batch,1]"]),
        ({"inputs": [X, {}]}, ['"bias" is missing']),
        ({"inputs": [X, BIAS, X]}, ["too many"]),
        ({"inputs": [X, wire.tensor(BIAS, name="bais")]}, ['did you mean "bias"']),
        ({"inputs": [wire.tensor(X, name="x")] * 2}, ["twice"]),
        ({"inputs": [X.astype(np.float64), BIAS]}, ["float64[2,3]", "takes float32[batch,3]"]),
        ({"inputs": [X[0], BIAS]}, ["float32[3]", "takes float32[batch,3]"]),
        ({"inputs": [X.T.copy(), BIAS]}, ["float32[3,2]"]),
        ({"inputs": [X, BIAS[:1]]}, ['"batch" is 2 in input "x"']),
        ({"inputs": [{"ref": "one_row"}, BIAS]}, ['"batch" is 1 in input "x"']),
        ({"inputs": [X, {"ref": "one_row"}]}, ["float32[1,3]", "takes float32[batch,1]"]),
        ({"inputs": [X, BIAS], "outputs": ["prodct"]}, ['did you mean "product"']),
        ({"inputs": [X, BIAS], "store_as": ["a", "b"]}, ["store_as"]),
        ({"inputs": [X, BIAS], "attrs": {"k": 1}}, ["attrs"]),
    ],
)
def test_runs_that_break_the_signature(client, stub, fields, words):
    client.load("linear", LINEAR)
    client.put("one_row", X[:1])
    with wire.refused("INVALID_ARGUMENT", *words):
        wire.run(stub, program="linear", **fields)


def test_outputs_may_be_any_values_and_may_be_stored(client):
    linear = client.load("linear", LINEAR)
    # More kinds of run than a program keeps plans for.
    for count in [*range(1, 12), 1]:
        *products, y = linear(X, BIAS, outputs=["product"] * count + ["y"])
        np.testing.assert_array_equal(products, [X @ W] * count)
        np.testing.assert_array_equal(y, X @ W + BIAS)
    w, y = linear(X, BIAS, outputs=["w", "y"], store_as=["kept"])
    client.unload(linear)
    np.testing.assert_array_equal(w.numpy(), W)
    np.testing.assert_array_equal(y, X @ W + BIAS)


def test_large_inputs_named_out_of_order(client, rng):
    a, b = rng.random((2, 400_000), np.float32)
    difference = client.load("p", Graph(["a", "b"], [Node("sub", ["a", "b"], "y")]))
    np.testing.assert_array_equal(difference(b=b, a=a), a - b)


def test_a_constant_of_an_inputs_name_is_its_default(client):
    graph = Graph(["k", "x"], [Node("mul", ["x", "k"], "y")], constants={"k": np.float32(2)})
    times = client.load("times", graph)
    assert (list(times.inputs), times.defaults) == (["x", "k"], {"k"})
    for k in (None, np.float32(3), None):
        np.testing.assert_array_equal(times(X, k), X * (k or 2))


def test_a_ref_is_looked_up_at_each_run(client):
    graph = Graph("ids", [Node("lookup_table", ["w", "ids"], "y")], constants={"w": Ref("table")})
    lookup = client.load("lookup", graph)
    with pytest.raises(tensord.NotFoundError, match="table"):
        lookup([1])
    for table in (W, -X):
        client.put("table", table)
        np.testing.assert_array_equal(lookup([1]), table[[1]])


def test_replacing_is_atomic_while_runs_go_on(client):
    def version(n):
        nodes = [Node("add", ["x", "a"], "y"), Node("add", ["x", "b"], "z")]
        constants = {name: np.full(5000, n, np.int32) for name in "ab"}
        return client.load("p", Graph("x", nodes, ["y", "z"], constants))

    def keep_running():
        seen = []
        while not done.is_set() or not seen or seen[-1] != 29:
            (only,) = np.unique(program(np.int32(0)))
            seen.append(only)
        return seen

    program, done = version(0), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        runners = [pool.submit(keep_running) for _ in range(3)]
        versions = [version(n).version for n in range(1, 30)]
        done.set()
    assert len(set(versions)) == 29
    for runner in runners:
        assert runner.result() == sorted(runner.result())


def test_a_failed_load_leaves_the_old_program(client):
    linear = client.load("linear", LINEAR)
    with pytest.raises(tensord.NotFoundError, match='did you mean "identity"'):
        client.load("linear", Graph("x", [Node("identty", "x", "y")]))
    with pytest.raises(tensord.InvalidArgumentError, match="mat_mul"):
        client.load(
            "linear", Graph({"x": Spec("float32", (2, 3))}, [Node("matmul", ["x", "x"], "y")])
        )
    assert client.program("linear").version == linear.version


def test_unknown_programs_get_suggestions(client, stub):
    client.load("linear", LINEAR)
    with wire.refused("NOT_FOUND", 'did you mean "linear"') as error:
        wire.run(stub, program="linaer")
    assert (error.reason, error.subject) == ("PROGRAM_NOT_FOUND", "linaer")
    client.unload("linear")
    with pytest.raises(tensord.NotFoundError):
        client.unload("linear")


def with_input(**fields):
    return {"graph": {**IDENTITY, "inputs": [{"name": "x", **fields}]}}


def with_constant(**fields):
    return {"graph": {**IDENTITY, "constants": [fields]}}


@pytest.mark.parametrize(
    ("code", "fields", "word"),
    [
        ("INVALID_ARGUMENT", {}, "graph and onnx"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "onnx": "AAAA"}, "only one"),
        ("INVALID_ARGUMENT", {"graph": {}}, "no nodes"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "name": ""}, "name"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "name": "n" * 513}, "512"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "max_batch": -1}, "max_batch"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "precision": "int8"}, "tf32"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "device": "tpu"}, "cuda"),
        ("INVALID_ARGUMENT", {"graph": IDENTITY, "weights": {"a": "b"}}, "ONNX"),
        ("INVALID_ARGUMENT", {"graph": {"nodes": [{"op": "identity"}]}}, "need names"),
        ("INVALID_ARGUMENT", {"graph": {**IDENTITY, "inputs": [{"name": "x"}] * 2}}, "two"),
        ("INVALID_ARGUMENT", with_input(name=""), "no name"),
        ("INVALID_ARGUMENT", with_input(dtype="real"), "float32"),
        ("INVALID_ARGUMENT", with_input(shape=[-2]), "-2"),
        ("INVALID_ARGUMENT", with_input(shape=[1] * 17), "16"),
        ("INVALID_ARGUMENT", with_input(shape=[1], any_rank=True), "any_rank"),
        ("INVALID_ARGUMENT", with_input(shape=[1], axis_names=["a", "b"]), "axis_names"),
        ("INVALID_ARGUMENT", with_constant(values=1), "no name"),
        ("INVALID_ARGUMENT", with_constant(name="c", dtype="int8", values=300), "300"),
        ("INVALID_ARGUMENT", with_constant(name="c", dtype="int8", shape=[2**40]), '"c"'),
        ("INVALID_ARGUMENT", with_constant(name="c", dtype="int8", chunked=True), "ref"),
        ("INVALID_ARGUMENT", with_constant(name="c", ref="tmp/t"), "tmp/"),
        ("FAILED_PRECONDITION", {"graph": IDENTITY, "durable": True}, "data folder"),
        ("FAILED_PRECONDITION", {"graph": IDENTITY, "device": "cuda"}, "cuda"),
    ],
)
def test_loads_that_are_refused(client, stub, code, fields, word):
    with wire.refused(code, word):
        load(stub, **fields)
    assert not client.programs()


def test_later_messages_hold_only_pieces(stub):
    with wire.refused("INVALID_ARGUMENT", "only onnx"):
        load(stub, pb.LoadProgramRequest(device="cpu"), graph=IDENTITY)
    assert load(stub, graph=IDENTITY, max_batch=8, precision="BFloat16").name == "p"


def test_programs_are_charged_while_loaded(start_cpu_server):
    client = start_cpu_server("--max-memory", "64MiB").client
    table = np.ones((1024, 2048), np.float32)
    nodes = [Node("neg", "w", "folded"), Node("add", ["x", "folded"], "y")]
    graph = Graph("x", nodes, constants={"w": table})
    program = client.load("p0", graph)
    assert program.nbytes >= table.nbytes
    np.testing.assert_array_equal(program(np.float32(3)), table * 2)
    wait_until(lambda: used(client) == program.nbytes, "only the program holds memory")

    def fill():
        for n in range(1, 10):
            client.load(f"p{n}", graph)

    with pytest.raises(tensord.ResourceExhaustedError, match="max-memory"):
        fill()
    for each in client.programs():
        client.unload(each)
    wait_until(lambda: used(client) == 0, "all memory is given back")


def test_a_load_that_is_abandoned_changes_nothing(client, stub):
    first = pb.LoadProgramRequest(name="p", onnx=bytes(2 * wire.MIB))
    with wire.OpenCall(stub.LoadProgram, first):
        wait_until(lambda: used(client) >= 2 * wire.MIB, "the piece is counted")
    wait_until(lambda: used(client) < wire.MIB, "the piece is given back")
    assert not client.programs()


def test_a_program_runs_on_its_device_unless_the_run_names_another(start_server, last_gpu):
    server = start_server("--threads", 2, program="tensord-emulated")
    server.client.load("linear", LINEAR, device=last_gpu)
    for device, expected in (("", last_gpu), ("cpu", "cpu")):
        reply = wire.run(server.stub, program="linear", inputs=[X, BIAS], device=device)
        assert reply.device == expected
        np.testing.assert_array_equal(wire.array(reply.outputs[0]), X @ W + BIAS)


def test_bodies_with_constants_in_a_run_and_in_a_program(client):
    body = Graph(
        ["i", "go", "total"],
        [Node("mul", ["total", "two"], "twice"), Node("add", ["twice", "x"], "next")],
        ["go", "next"],
        {"two": np.float32(2)},
    )
    nodes = [Node("loop", ["n", "", "x"], "y", body=body)]
    program = client.load("p", Graph(["n", "x"], nodes))
    for runnable, n in itertools.product((nodes, program), (0, 3)):
        result = client.run(runnable, n=np.int64(n), x=X)
        np.testing.assert_array_equal(result, X * (2 ** (n + 1) - 1), strict=True)


def test_a_nodes_tensor_keeps_its_dtype_and_may_be_resident(client):
    for fill in (np.int8([7]), client.put("fill", np.int8([7]))):
        nodes = [Node("constant_of_shape", "size", "y", value=fill)]
        for runnable in (nodes, client.load("p", Graph("size", nodes))):
            np.testing.assert_array_equal(
                client.run(runnable, size=[2]), np.int8([7, 7]), strict=True
            )


def test_bodies_nest_only_so_deep(client):
    def nested(depth):
        inner = [Node("identity", "x", "y0")]
        for level in range(1, depth + 1):
            other = Graph((), [Node("identity", "x", f"z{level}")])
            inner = [Node("if", "c", f"y{level}", then_branch=Graph((), inner), else_branch=other)]
        return inner

    np.testing.assert_array_equal(client.run(nested(16), c=True, x=X), X)
    with pytest.raises(tensord.InvalidArgumentError, match="16 deep"):
        client.run(nested(17), c=True, x=X)


def test_an_error_says_where_in_a_body_a_constant_stands(stub):
    branch = {"constants": [{"name": "c", "dtype": "int8", "values": 300}], "outputs": ["c"]}
    graphs = {"then_branch": branch, "else_branch": branch}
    node = {"op": "if", "inputs": ["go"], "outputs": ["y"], "graphs": graphs}
    with wire.refused("INVALID_ARGUMENT", 'nodes[0].graphs["else_branch"].constants["c"]', "300"):
        wire.run(stub, nodes=[node], inputs=[{"name": "go", "values": True}])


def test_the_examples_of_the_manual_run(server, tool):
    manual = (ROOT / "docs/programs.md").read_text()
    script = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1]
    printed = subprocess.check_output(
        ["bash", "-euc", script.replace("localhost:50051", server.address)],
        env={"PATH": f"{Path(tool('grpcurl')).parent}:{os.environ['PATH']}"},
        text=True,
        timeout=PATIENCE,
    )
    assert "peak memory" in printed
    loop = json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    assert wire.run_one(server.stub, **loop).tolist() == [8, 16]
