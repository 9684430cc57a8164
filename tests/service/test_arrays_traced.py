"""Functions that are traced into programs."""

import collections
import concurrent.futures

import numpy as np
import pytest

import tensord
from array_judge import cases, mismatch, small
from tensord import Spec, xp
from tensord._lazy import tracing

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(autouse=True)
def _no_programs_are_left(client):
    yield
    for program in client.programs():
        client.unload(program)


def test_it_is_traced_once_for_each_signature(client):
    seen = []

    @client.trace
    def power(x, n=2):
        """Multiplies."""
        seen.append((x.dtype.name, x.shape, n))
        return x if n == 1 else x * power(x, n - 1)

    assert power([1, 2]).tolist() == power(np.array([1, 2]), n=2).tolist() == [1, 4]
    assert power(x=np.array([3, 4], ">i8")).tolist() == [9, 16]
    assert power(np.float32(3), 1) == 3
    assert seen == [("int64", (2,), 2), ("int64", (2,), 1), ("float32", (), 1)]
    assert (power.__name__, power.__doc__, len(client.programs())) == ("power", "Multiplies.", 2)
    power.unload()
    assert client.programs() == []


DYNAMIC = cases("""
    x.reshape(x.shape[0], -1); x.reshape(-1, 2); x.reshape(x.shape[0] * 3, 4) + x.reshape(-1, 4)
    x.sum(0) / x.shape[0]; x * x.shape[0] ** -0.5; x / np.sqrt(x.shape[0]); x + x.size; x[::-1]
    x[-1]; x[1:]; x[-2:-9:-1]; x[: x.shape[0] // 2]; x[x.shape[0] - 1]; x[:, 0] @ x[:, 1].T
    x.var(0, ddof=-1); x[m.arange(x.shape[0]), 0]; m.zeros((x.shape[0], 2)) + 1; m.eye(x.shape[0])
    np.roll(x, 2, 0); m.arange(1, x.shape[0], 2); np.concatenate([x, x]); np.tile(x, (2, 1, 1))
    np.repeat(x, 2, 0); x[x > 0]; np.ones_like(x); np.einsum("bij,cij->bc", x, x)
    np.tensordot(x, x, (0, 0)); np.diff(x, 1, 0); m.asarray(TABLE)[: x.shape[0]]
    np.searchsorted(np.sort(x[:, 0, 0]), [0, 1]); x * (x.shape == (-x).shape)
""")


def test_one_program_serves_every_batch_size(client, rng):
    traces = []

    def results(x, m=xp):
        traces.append(m)
        return [eval(text, {"np": np, "x": x, "m": m, "TABLE": TABLE}) for text in DYNAMIC]

    traced = client.trace(batch=True)(results)
    for rows in (3, 1, 7):
        x = small(rng, (rows, 3, 4), np.float32)
        for text, got, want in zip(DYNAMIC, traced(x), results(x, np), strict=True):
            assert mismatch(got, np.asarray(want), ulps=4) is None, (text, rows)
    assert traces.count(xp) == len(client.programs()) == 1


def test_named_axes_and_a_name_for_other_clients(client, rng):
    w = client.put("table", TABLE)

    @client.trace(batch=["ids", "mask"], dynamic={"ids": {1: "length"}, "mask": {-1: "length"}})
    def pool(ids, mask, weights):
        pooled = (w[ids] * mask[..., None]).sum(1) * weights
        return {"pooled": pooled, "ids": ids}

    weights = np.ones(4, np.float32)
    program = pool.load("pool", [[1]], [[True]], weights)
    assert program.inputs["mask"] == Spec("bool", ("batch", "length"))
    assert program.inputs["weights"] == Spec("float32", (4,))
    assert list(program.outputs) == ["pooled", "ids_"]
    ids, mask = rng.integers(-10, 10, (5, 3)), rng.random((5, 3)) < 0.5
    want = (TABLE[ids] * mask[..., None]).sum(1)
    assert mismatch(program(ids, mask, weights)[0], want) is None
    assert mismatch(pool(ids, mask, weights)["pooled"], want) is None
    with pytest.raises(tensord.InvalidArgumentError, match="length"):
        pool(ids, mask[:, :1], weights)
    with pytest.raises(ValueError, match="has no parameter 'idz'"):
        client.trace(batch="idz")(lambda ids: ids)


def test_what_it_closes_over(client):
    w, offset = client.put("table", TABLE), np.ones(4, np.float32)
    scale = (w[0] + 1).keep()
    embed = client.trace(batch=True, max_batch=8)(lambda ids: w[ids].mean(1) * scale + offset)
    assert embed([[1, 3]]).tolist() == (TABLE[2:3] * [1, 2, 3, 4] + 1).tolist()
    client.put("table", TABLE * 0)
    assert embed([[1, 3], [0, 0]]).tolist() == [[1] * 4] * 2
    assert "gather_reduce" in [step.kernel for step in embed.explain([[1, 3]]).steps]
    with pytest.raises(ValueError, match="kept array"):
        embed.load("embed", [[1, 3]])
    client.put("table", TABLE[:, :1])
    with pytest.raises(tensord.InvalidArgumentError):
        embed([[1, 3]])


def test_structures_remote_arguments_and_methods(client):
    Pair = collections.namedtuple("Pair", "low high")

    class Model:
        @client.trace
        def bounds(self, parts, *, timeout, unused=TABLE):
            joined = xp.concat(list(parts.values())) * timeout
            return Pair(joined.min(), joined.max()), None, [joined, joined]

    w = client.put("table", TABLE)
    parts = {"lazy": w[1] - 9, "kept": w[0].keep(), "host": TABLE[2]}
    pair, nothing, (joined, again) = Model().bounds(parts, timeout=np.float32(2))
    assert (pair.low, pair.high, nothing) == (-10, 22, None)
    assert joined.tolist() == again.tolist() == [-10, -8, -6, -4, 0, 2, 4, 6, 16, 18, 20, 22]
    with pytest.raises(TypeError, match=r"parts\.a is a set"):
        Model().bounds({"a": {1}}, timeout=1)


def test_any_operator_follows_a_dynamic_axis(client, rng):
    shapes = []

    @client.trace(dynamic={"x": {0: "batch", 2: "length"}})
    def pooled(x):
        y = xp.op("max_pool", x * 2, kernel_shape=[2], strides=[2])
        shapes.extend([bool(y.shape[0] == x.shape[0]), y.shape[1], type(y.shape[2])])
        return y

    for shape in ((1, 3, 2), (4, 3, 6)):
        x = small(rng, shape, np.float32)
        assert mismatch(pooled(x), 2 * np.maximum(x[..., ::2], x[..., 1::2])) is None
    assert shapes == [True, 3, tensord.RemoteArray]


def test_it_is_loaded_again_if_the_server_lost_it(client):
    traces = []
    double = client.trace(lambda x: traces.append(x) or x * 2)
    for _ in range(2):
        assert double([4]).tolist() == [8]
        client.unload(*client.programs())
    assert len(traces) == 1
    with pytest.raises(tensord.TracingError):
        traces[0].numpy()
    with pytest.raises(tensord.TracingError, match="left over from another trace"):
        client.trace(lambda x: x + traces[0])([1])


def test_equal_functions_share_a_program_and_others_do_not(client):
    functions = [client.trace(lambda x, k=k: x * k) for k in (2, 2, 3)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda f: f([5])[0], functions * 4)) == [10, 10, 15] * 4
    assert len(client.programs()) == 2


def test_old_signatures_are_unloaded(client, monkeypatch):
    monkeypatch.setattr(tracing, "MOST_PROGRAMS", 3)
    times = client.trace(lambda x, k: x * k)
    assert [times([2], k)[0] for k in (1, 2, 3, 4, 5, 1)] == [2, 4, 6, 8, 10, 2]
    assert len(client.programs()) == 3


@pytest.mark.parametrize(
    "body",
    [
        "x if x.sum() > 0 else -x",
        "x * len(x)",
        "[row for row in x]",
        "x * float(x[0])",
        "x if x.shape[0] == 2 else -x",
        "np.asarray(x)",
        "x.keep()",
        "client.run('neg', x)",
    ],
)
def test_python_cannot_read_what_depends_on_an_argument(client, body):
    traced = client.trace(batch=True)(lambda x: eval(body, {"np": np, "x": x, "client": client}))
    with pytest.raises(tensord.TracingError, match=r"traced function.*xp\.where"):
        traced([1, 2])
    assert client.programs() == []


def test_the_server_recognises_traced_formulas(client):
    @client.trace(batch=True)
    def attend(x):
        d = x - x.mean(-1, keepdims=True)
        q = d / np.sqrt((d**2).mean(-1, keepdims=True) + 1e-5)
        return xp.softmax(q @ q.mT / 8) @ q

    steps = attend.explain(np.ones((2, 4, 64, 64), np.float32)).steps
    assert [step.kernel for step in steps] == ["normalize", "attention"]
