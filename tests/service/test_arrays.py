"""What lazy arrays send and when, what they refuse, and how they meet the rest of the client."""

import copy
import pickle
import sys
import weakref

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

import tensord
from array_judge import mismatch
from tensord import DTYPES, Graph, Node, xp

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture
def w(client):
    return client.put("table", TABLE)


@pytest.fixture
def runs(client, monkeypatch):
    """The nodes and inputs of each call of `client.run`."""
    seen, run = [], client.run

    def spy(op, /, *inputs, **options):
        seen.append((op, {name: value for name, value in options.items() if name[0] == "$"}))
        return run(op, *inputs, **options)

    monkeypatch.setattr(client, "run", spy)
    return seen


def received(server):
    return server.metrics()("tensord_received_bytes_total")


def test_pooling_is_one_fused_run(server, w):
    ids = np.array([[0, 3, -1], [2, 2, 5]])
    before, runs = received(server), server.metrics()("tensord_runs_total", code="OK")
    v = w[ids].mean(axis=1)
    v = v / (v * v).sum(axis=-1, keepdims=True) ** 0.5
    assert repr(v) == "RemoteArray(<lazy>, float32, shape=(2, 4))"
    assert received(server) == before
    want = TABLE[ids].mean(axis=1)
    np.testing.assert_allclose(v.numpy(), want / np.linalg.norm(want, axis=1)[:, None], rtol=1e-6)
    assert server.metrics()("tensord_runs_total", code="OK") == runs + 1
    for each in (ids, server.client.put("ids", ids)):
        kernels = [step.kernel for step in w[each].mean(axis=1).explain().steps]
        assert kernels[-1] == "gather_reduce"
        assert "gather_rows" not in kernels


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        ("w + np.ones(3)", ValueError, r"shapes \(10, 4\) \(3,\)"),
        ("w @ w", ValueError, "4 columns, 10 rows"),
        ("w.reshape(7, -1)", ValueError, r"\(10, 4\) into shape \(7, -1\)"),
        ("w.sum(axis=2)", np.exceptions.AxisError, "axis 2"),
        ("w[[0, 10]]", IndexError, "index 10 is out of bounds for axis 0 with size 10"),
        ("w[0.5]", IndexError, "not float"),
        ("w['a']", IndexError, "not str"),
        ("w[w[0] > 0]", IndexError, "boolean index did not match"),
        ("w[(None,) * 15]", ValueError, "17 axes"),
        ("w & w", TypeError, "bitwise_and"),
        ("w + 1j", TypeError, "no dtype complex128"),
        ("w + 'a'", TypeError, "unsupported operand"),
        ("w.astype(np.int8) + 200", OverflowError, "200 out of bounds for int8"),
        ("w.astype(int) ** -1", ValueError, "negative integer powers"),
        ("w[:0].max()", ValueError, "zero-size"),
        ("bool(w)", ValueError, "not one element"),
        ("float(w)", TypeError, "has axes"),
        ("np.linalg.svd(w)", TypeError, r"numpy.linalg.svd cannot run on the server.*\.numpy\(\)"),
        ("np.gcd(w, 2)", TypeError, "numpy.gcd cannot run"),
        ("np.sum(w, where=True)", TypeError, "numpy.sum with these arguments"),
        ("np.median(w[w > 0])", ValueError, r"keep\(\) the array first"),
        ("client.delete(w + 1)", TypeError, "has no name"),
        ("client.load('p', Graph([], [], 'k', {'k': w + 1}))", TypeError, r"store\(\) it"),
        ("xp.ones(2).sum().numpy()", ValueError, "belongs to no client"),
        ("xp.ones(2, device='cuda')", ValueError, "device is a client"),
        ("pickle.dumps(w)", TypeError, "cannot be pickled"),
    ],
)
def test_a_mistake_raises_without_a_call(server, client, w, mistake, error, words):
    before = received(server)
    with pytest.raises(error, match=words):
        eval(mistake, {"np": np, "xp": xp, "pickle": pickle, "Graph": Graph}, locals())
    assert received(server) == before


def test_a_resident_index_is_checked_by_the_server(client, w):
    for bad in (10, -11):
        with pytest.raises(tensord.InvalidArgumentError, match=f"is {bad}"):
            w[client.put("ids", [0, bad])].numpy()
    with pytest.raises(tensord.InvalidArgumentError):
        w[w[:, 0] > 100][0].numpy()


def test_numpy_functions_stay_lazy(server, w):
    before = received(server)
    results = [np.exp(w / 9), TABLE + w, np.float32(2) * w, TABLE.T @ w, np.asarray(2) < w]
    results += [np.concatenate([TABLE, w]), xp.asarray([w[0], w[1]])]
    assert all(isinstance(result, tensord.RemoteArray) for result in results)
    assert received(server) == before
    assert np.array_equal(results[-1], TABLE[:2])
    assert not np.array_equal(w[w > 3], TABLE)
    assert np.allclose(results[0], np.exp(TABLE / 9))
    assert not np.allclose(w, TABLE + 1)


def test_conversions(w):
    assert (float(w.sum()), int(w.argmax()), bool((w < 0).any())) == (780, 39, False)
    assert (f"{w.mean():.2f}", "abc"[w.argmin()], w[1, 1:2].item()) == ("19.50", "a", 5)
    assert (len(w), len(w[w > 30]), 7 in w, 0.5 in w) == (10, 9, True, False)
    assert [row.tolist() for row in w[:2]] == TABLE[:2].tolist()
    assert mismatch(np.from_dlpack(w.T), TABLE.T) is None
    assert mismatch(np.asarray(w + 1, np.int8), TABLE.astype(np.int8) + 1) is None
    assert (w == None) is False  # noqa: E711
    host = np.ones_like(TABLE)
    host += w
    assert mismatch(host, TABLE + 1) is None


def test_the_namespace_has_the_standard_names(w):
    assert w.__array_namespace__() is xp
    standard = set(np.__all__) & set(xp.__all__)
    assert {"permute_dims", "unique_all", "vecdot", "bitwise_left_shift", "isdtype"} <= standard
    assert float(xp.sum(xp.ones(3, dtype=xp.float32, device=w.device))) == 3
    assert xp.isdtype(xp.bfloat16, "real floating")
    assert xp.finfo(w.astype(xp.bfloat16)).eps == 2**-7
    assert xp.result_type(w, 1.0, xp.int8) == np.float32
    assert xp.sort(w[0], descending=True).tolist() == [3, 2, 1, 0]
    assert [part.tolist() for part in xp.top_k(w[1], 2)] == [[7, 6], [3, 2]]
    values, counts = tensord.compute(
        *xp.unique_counts(xp.asarray([np.nan, 1, np.nan, 1]) + w[0, 0])
    )
    assert (mismatch(values, np.array([1, np.nan, np.nan])), counts.tolist()) == (None, [2, 1, 1])


def test_activations(w):
    x = (TABLE - 20) / 8
    v, e = (w - 20) / 8, np.exp(x)
    for got, want in [
        (xp.relu(v), np.maximum(x, 0)),
        (xp.sigmoid(v), e / (1 + e)),
        (xp.softmax(v), e / e.sum(1, keepdims=True)),
        (xp.log_softmax(v, 0), x - np.log(e.sum(0))),
        (xp.logsumexp(v, 1), np.log(e.sum(1))),
        (xp.gelu(v, approximate=True), x / 2 * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))),
        (xp.erf(v[5, 0] + 1), np.asarray(0.8427008, np.float32)),
        (xp.linalg.det(v[:2, :2]), np.asarray(-1 / 16, np.float32)),
    ]:
        assert mismatch(got.numpy(), want, ulps=16, scale=1) is None


def test_an_operand_may_change_afterwards(w):
    offsets, ids = np.ones(4, np.float32), [1, 2]
    v = w[ids] + offsets
    offsets[:], ids[0] = 9, 0
    assert mismatch(v.numpy(), TABLE[1:3] + 1) is None


def test_in_place_forms_change_one_object(client, w):
    same, earlier, row, copied = w, w * 1, w[0], copy.deepcopy(w)
    w += 1
    w[[0, 2]] *= 2
    want = TABLE + 1
    want[[0, 2]] *= 2
    assert same is w
    assert mismatch(w.numpy(), want) is None
    for untouched in (earlier, copied, client.array("table")):
        assert mismatch(untouched.numpy(), TABLE) is None
    assert row.tolist() == [0, 1, 2, 3]
    assert w.store("table") is w
    assert w.name == "table"
    assert mismatch(client.get("table"), want) is None


@pytest.mark.parametrize("line", ["w[0][1] = 5", "w[0][1:] += 5", "w.T[0] = 5", "w[:2][1:3] = 5"])
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="variables no longer add a reference")
def test_an_assignment_that_would_be_lost_is_refused(w, line):
    with pytest.raises(TypeError, match="no views"):
        exec(line, {"w": w})


def test_an_assignment_reaches_whatever_holds_the_array(w):
    held = {"w": w.copy()}
    held["w"][0, 0] = 7
    alone = w.copy()
    alone.__setitem__(0, 1)
    assert (held["w"].item(0, 0), alone.item(3), alone.item((1, 1))) == (7, 1, 5)
    alone.fill(2)
    assert alone.tobytes() == np.full_like(TABLE, 2).tobytes()


@pytest.mark.parametrize(
    "text",
    [
        "w.sum(0, np.float64)",
        "w.cumsum(1, np.int32)",
        "w[0].searchsorted([1, 9], 'right')",
        "np.column_stack([w[:, 0], w, w[:, 1]])",
        "np.fliplr(w) - np.flipud(w.conjugate())",
        "np.diag(w, -1)",
        "np.diag(w[1])",
        "np.diag(w[1], 2) + np.diag(w[2], k=-2)",
        "np.diag(w[0] > 1)",
    ],
)
def test_further_spellings_of_numpys(w, text):
    assert mismatch(eval(text).numpy(), eval(text, {"np": np, "w": TABLE})) is None


def test_rows_are_assigned_without_room_for_a_second_table(start_cpu_server):
    client = start_cpu_server("--max-memory", "48MiB").client
    w = client.put("w", np.zeros((8192, 1024), np.float32))
    w[[5, -1]] += 2
    assert w.store("w")[[4, 5, 8191], 7].tolist() == [0, 2, 2]


def test_what_is_shared_is_sent_once(runs, w):
    big = np.arange(4000.0).reshape(100, 10, 4)
    other = big.copy()
    other[-1, -1, -1] = 0
    a, b, c, again = tensord.compute(np.exp(w) * big, np.exp(w) + big, w * other, w * other)
    ((nodes, inputs),) = runs
    assert [node.op for node in nodes].count("exp") == 1
    assert len(inputs) == 3
    np.testing.assert_allclose([a, b], [np.exp(TABLE) * big, np.exp(TABLE) + big], rtol=1e-6)
    assert mismatch(c, TABLE * other) is mismatch(again, c) is None


def test_a_repeated_expression_is_the_same_graph(runs, w):
    for ids, factor in (([1, 2], 0.5), ([7, -1], 3.0)):
        assert (w[ids] * factor).sum().item() == (TABLE[ids] * factor).sum()
    assert repr(runs[0][0]) == repr(runs[1][0])


def test_long_and_branching_chains(w):
    v = w[0].astype(np.int64)
    for _ in range(3000):
        v = v + 1
    for _ in range(40):
        v = v + v
    assert v.tolist() == [(3000 + i) << 40 for i in range(4)]


def test_dropping_a_deep_chain_needs_no_deep_stack(w):
    v = w.latest()
    start = weakref.ref(v._expr.source)
    for _ in range(50_000):
        v = xp.relu(v)
    del v
    assert start() is None


def test_an_expression_reads_the_version_it_was_made_from(client, w):
    pinned, following = w + 1, w.latest() + 1
    client.put("table", -TABLE)
    for use in (pinned.numpy, pinned.keep, lambda: client.run("neg", pinned)):
        with pytest.raises(tensord.AbortedError, match=r"'table' was replaced.*latest\(\)"):
            use()
    assert mismatch(following.numpy(), 1 - TABLE) is None
    client.put("table", TABLE[:3])
    with pytest.raises(tensord.InvalidArgumentError):
        following.numpy()


def test_lazy_arrays_are_inputs_of_runs_and_programs(client, w):
    large = np.ones((300_000, 4), np.float32)
    got = client.run("add", w[1] * large, b=2 * large)
    assert mismatch(got, TABLE[1] * large + 2) is None
    assert client.run("lookup_table", w.T, ids=w[0, 1:2].astype(int)).tolist() == [
        list(TABLE[:, 1])
    ]
    program = client.load("twice", Graph("x", [Node("add", ["x", "x"], "y")]))
    assert program(w[0] + 1).tolist() == [2, 4, 6, 8]
    assert program(x=w[0].keep(), store_as="y").tolist() == [0, 2, 4, 6]
    assert client.explain("relu", -w).steps
    assert client.put("z", w[0] - 1).tolist() == [-1, 0, 1, 2]
    with pytest.raises(tensord.InvalidArgumentError, match="is 39"):
        client.run("neg", w[w[-1, -1].astype(int)], store_as="never")
    assert [found.name for found in client.list()] == ["table", "y", "z"]


def test_arrays_of_two_clients_do_not_mix(server, w):
    with tensord.connect(server.address) as other:
        with pytest.raises(ValueError, match="different clients"):
            w + other.array("table")
        with pytest.raises(ValueError, match="another client"):
            other.run("neg", w + 1)


def test_op_asks_for_shapes_once(server, client, w):
    values, ids = xp.op("nearest", w, np.ones((3, 4), np.float32), k=2)
    assert (values.shape, values.dtype, ids.dtype) == ((3, 2), np.float32, np.int64)
    before = received(server)
    again = xp.op("nearest", w * 2, -np.ones((3, 4), np.float32), k=2)[1]
    assert received(server) == before
    assert (ids - again).tolist() == [[9, 7]] * 3
    with pytest.raises(tensord.InvalidArgumentError, match="softmax"):
        xp.op("softmax", w, axis=5)
    with pytest.raises(tensord.NotFoundError, match="softmax"):
        xp.op("sofmax", w)
    with pytest.raises(ValueError, match="say how many"):
        xp.op("split", w)
    assert xp.op("sort", w, outputs="indices").dtype == np.int64


def test_op_claims_no_size_that_data_decides(client, w):
    assert [xp.op("reshape", w, sizes).shape for sizes in ([5, 8], [8, 5])] == [(5, 8), (8, 5)]
    assert xp.op("reshape", w, client.put("sizes", [2, 20])).shape == (None, None)
    found = xp.op("compress", w, w[:, 0] > 20, axis=0)
    assert found.shape == (None, None)
    assert found.keep().shape == (4, 4)


def test_a_random_array_has_one_value(client):
    a, b = (xp.op("random_normal", shape=[100], device=client) for _ in range(2))
    assert mismatch((1 * -a).numpy(), -a.numpy()) is None
    assert bool((a != b).any())


def as_array(tensor):
    values = np.array(MessageToDict(tensor.values))
    if values.dtype.kind == "U":
        values = values.astype(float)
    values = values.astype(DTYPES[tensor.dtype]) if tensor.dtype else None
    return values if values is None or not tensor.shape else values.reshape(tensor.shape)


def test_every_operator_works_lazily(client, stub):
    """Each one's example gives what a plain run of it does."""
    for info in client.ops():
        if info.example.nodes:
            continue  # Those with bodies come next.
        want = stub.Run(info.example).outputs
        attrs = {name: MessageToDict(value) for name, value in info.example.attrs.items()}
        error = None
        for inputs, named in typings(info.example.inputs):
            try:
                count = len(want) if "..." in info.outputs else None
                got = xp.op(info.name, *inputs, outputs=count, device=client, **named, **attrs)
                break
            except (tensord.InvalidArgumentError, tensord.UnimplementedError) as failure:
                error = failure
        else:
            raise AssertionError(f"{info.name}: {error}")
        got = got if isinstance(got, tuple) else (got,)
        random = "seed" in (each.name for each in info.parameters) and "seed" not in attrs
        for lazy, value, tensor in zip(got, tensord.compute(*got), want, strict=True):
            assert (lazy.dtype, value.shape) == (DTYPES[tensor.dtype], tuple(tensor.shape)), (
                info.name
            )
            assert all(a in (None, b) for a, b in zip(lazy.shape, value.shape, strict=True))
            if tensor.HasField("values") and not random:
                assert mismatch(value, as_array(tensor), ulps=4) is None, info.name


def typings(tensors):
    """An example may leave dtypes to the server. Gives each choice of float32 and int64."""
    for choice in sorted(range(2 ** len(tensors)), key=int.bit_count):
        arrays = []
        for at, tensor in enumerate(tensors):
            if not tensor.HasField("values"):
                arrays.append(None)
            elif tensor.dtype:
                arrays.append(as_array(tensor))
            else:
                array = np.array(MessageToDict(tensor.values))
                dtype = bool if array.dtype == bool else "i8" if choice >> at & 1 else "f4"
                arrays.append(array.astype(dtype).reshape(tensor.shape or array.shape))
        pairs = list(zip(tensors, arrays, strict=True))
        yield [x for t, x in pairs if not t.name], {t.name: x for t, x in pairs if t.name}


def test_operators_with_bodies(client, w):
    assert {info.name for info in client.ops() if info.example.nodes} <= {"if", "loop", "scan"}
    double = Graph(["i", "go", "v"], [Node("add", ["v", "v"], "twice")], ["go", "twice"])
    (looped,) = xp.op("loop", 3, None, w[0], body=double, outputs=1)
    assert looped.tolist() == [0, 8, 16, 24]
    add = Graph(["total", "row"], [Node("add", ["total", "row"], "next")], "next")
    (total,) = xp.op("scan", w[0] * 0, w, body=add, num_scan_inputs=1, outputs=1)
    assert total.tolist() == TABLE.sum(0).tolist()
    then, otherwise = (Graph([], [Node("constant", [], "k", value_int=k)]) for k in (1, 2))
    (chosen,) = xp.op("if", w.sum() < 0, then_branch=then, else_branch=otherwise, outputs=1)
    assert int(chosen) == 2
