"""The operators that move, pick, place and make elements, beside NumPy, on both devices."""

import functools

import numpy as np
import pytest

import tensord
from reference import ALL, FLOATS, assert_same, random_array, random_shape
from tensord import DTYPES, Node

LOWEST, HIGHEST = -(2**63), 2**63 - 1
OF_EACH_WIDTH = ["bool", "bfloat16", "float32", "uint64"]
COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.fixture(scope="module")
def both_devices(start_module_server):

    return start_module_server("--threads", 4, program="tensord-emulated").client


@pytest.fixture(params=["cpu", "cuda"])
def run(request, both_devices):
    return functools.partial(both_devices.run, device=request.param)


def ints(*values):
    return np.array(values, np.int64)


def after_transpose(run, op, x, *inputs, **attrs):
    """Runs the operator on x as a strided view."""
    named = {f"input{i}": value for i, value in enumerate(inputs)}
    nodes = [Node("transpose", "stored", "x"), Node(op, ["x", *named], "y", **attrs)]
    return run(nodes, stored=x.T.copy(), **named)


@pytest.mark.parametrize("dtype", OF_EACH_WIDTH)
def test_views(run, rng, dtype):
    for _ in range(6):
        x = random_array(rng, dtype, random_shape(rng, 1))
        perm = rng.permutation(x.ndim)
        axis = int(rng.integers(-x.ndim, x.ndim))
        repeats = rng.integers(0, 4, x.ndim)
        assert_same(run("transpose", x, perm=perm), x.transpose(perm))
        assert_same(run("unsqueeze", x, ints(-1, 0)), x[None, ..., None])
        assert_same(run("expand", x, ints(2, *[1] * x.ndim)), np.stack([x, x]))
        assert_same(run("shape", x, start=axis), ints(*x.shape[axis:]))
        assert_same(run("size", x), np.array(x.size))
        assert_same(after_transpose(run, "reshape", x, ints(-1)), x.reshape(-1))
        assert_same(after_transpose(run, "tile", x, repeats), np.tile(x, repeats))
        rows, columns = (int(np.prod(part)) for part in (x.shape[:axis], x.shape[axis:]))
        assert_same(after_transpose(run, "flatten", x, axis=axis), x.reshape(rows, columns))


def test_reshape_finds_the_rest_beside_an_empty_axis(run):
    assert run("reshape", np.zeros((0, 3, 4)), ints(0, -1)).shape == (0, 12)


def test_sixteen_axes(run, rng):
    x = random_array(rng, "int16", (2, 1) * 8)
    repeats = [1, 2, 2, 1] + [1] * 11 + [3]
    assert_same(run("tile", x, ints(*repeats)), np.tile(x, repeats))
    pads = [1, 0] * 5 + [0] * 6
    expected = np.pad(x, [(before, 0) for before in pads], "reflect")
    assert_same(run("pad", x, ints(*pads, *[0] * 16), mode="reflect"), expected)


def test_slice(run, rng):
    x = random_array(rng, "int16", (5, 1, 14))
    places = [LOWEST, -15, -14, -3, -1, 0, 1, 4, 13, 14, HIGHEST]
    for _ in range(60):
        axes = rng.permutation(3)[: rng.integers(1, 4)]
        starts, ends = rng.choice(places, (2, len(axes)))
        steps = rng.choice([LOWEST, -3, -1, -1, 1, 1, 2, HIGHEST], len(axes))
        key = [slice(None)] * 3
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            # ONNX clamps a start to the axis even when going backwards.
            key[axis] = slice(max(start, -x.shape[axis]), end, step)
        assert_same(run("slice", x, starts, ends, axes - 3, steps), x[tuple(key)])


@pytest.mark.parametrize("dtype", OF_EACH_WIDTH)
def test_concat(run, rng, dtype):
    for _ in range(8):
        shape = random_shape(rng, 1)
        axis = int(rng.integers(len(shape)))
        sizes = rng.integers(0, 5, rng.integers(1, 5))
        parts = [random_array(rng, dtype, (*shape[:axis], n, *shape[axis + 1 :])) for n in sizes]
        assert_same(after_transpose(run, "concat", *parts, axis=axis), np.concatenate(parts, axis))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(run, rng, mode):
    for _ in range(25):
        x = random_array(rng, "float16", rng.choice([1, 3, 4, 6], rng.integers(1, 5)))
        pads = rng.choice([-1, 0, 0, 1, 2, 3, 9], (2, x.ndim))
        pads[:, np.array(x.shape) == 1] %= 3
        cuts = zip(x.shape, *np.maximum(-pads, 0), strict=True)
        kept = x[tuple(slice(first, size - last) for size, first, last in cuts)]
        fill = {"constant_values": 7} if mode == "constant" else {}
        expected = np.pad(kept, np.maximum(pads, 0).T, mode, **fill)
        y = after_transpose(run, "pad", x, pads.ravel(), np.float16(7), mode=mode)
        assert_same(y, expected)


def test_a_pad_may_cut_off_more_than_there_is(run):
    assert run("pad", ints(1, 2, 3), ints(-5, 4), value=9).tolist() == [9, 9]
    assert run("pad", ints(1, 2, 3), ints(LOWEST, HIGHEST)).tolist() == [0, 0]


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(run, rng, mode):
    x = random_array(rng, "uint8", (2, 18, 4, 5))
    y = run("depth_to_space", x, blocksize=3, mode=mode)
    assert_same(y[:, 1, 2::3, 0::3], x[:, 6 * 2 + 1 if mode == "DCR" else 9 + 6])
    assert_same(run("space_to_depth", y, blocksize=3, mode=mode), x)


@pytest.mark.parametrize("dtype", OF_EACH_WIDTH)
def test_triangles_and_diagonals(run, rng, dtype):
    x = random_array(rng, dtype, (2, 4, 6))
    for k in (LOWEST, -2, 0, 3, HIGHEST):
        near = max(-9, min(k, 9))
        assert_same(run("trilu", x, k=np.int64(k)), np.triu(x, near))
        assert_same(run("trilu", x, k=np.int64(k), upper=False), np.tril(x, near))
        assert_same(run("eye_like", x[0], k=np.int64(k)), np.eye(4, 6, near, x.dtype))


@pytest.mark.parametrize("dtype", OF_EACH_WIDTH)
def test_gathers(run, rng, dtype):
    for _ in range(8):
        x = random_array(rng, dtype, rng.choice([1, 2, 3, 17], rng.integers(1, 4)))
        axis = int(rng.integers(x.ndim))
        size = x.shape[axis]
        ids = np.asarray(rng.integers(-size, size, random_shape(rng)[:2], np.int8))
        assert_same(run("gather", x, ids, axis=axis), np.take(x, ids, axis))
        assert_same(after_transpose(run, "gather", x, ids, axis=axis), np.take(x, ids, axis))
        assert_same(run("gather", x, indices=-1, axis=axis), np.asarray(np.take(x, -1, axis)))

        shape = [5 if i == axis else rng.integers(1, n + 1) for i, n in enumerate(x.shape)]
        ids = rng.integers(-size, size, shape)
        key = [*np.indices(shape)]
        key[axis] = ids
        assert_same(run("gather_elements", x, ids, axis=axis), x[tuple(key)])

        columns = [rng.integers(-n, n, (len(x), 3)) for n in x.shape[: axis + 1]]
        assert_same(run("gather_nd", x, np.stack(columns, -1)), x[tuple(columns)])
        if axis > 0:
            y = run("gather_nd", x, np.stack(columns[1:], -1), batch_dims=1)
            assert_same(y, x[(np.arange(len(x))[:, None], *columns[1:])])


def scattered(x, key, updates, reduction):
    y = x.copy()
    if reduction == "none":
        for position in np.ndindex(key[0].shape):
            y[tuple(part[position] for part in key)] = updates[position]
    else:
        with np.errstate(all="ignore"):
            COMBINE[reduction].at(y, tuple(key), updates)
    return y


@pytest.mark.parametrize("dtype", ALL)
def test_scatters_apply_updates_in_order(run, rng, dtype):
    for reduction in ["none", *COMBINE]:
        x = random_array(rng, dtype, (3, 5, 4))
        ids = rng.integers(-5, 5, (rng.integers(2, 4), 19, rng.integers(3, 5)))
        updates = random_array(rng, dtype, ids.shape)
        key = [*np.indices(ids.shape)]
        key[1] = ids
        y = run("scatter_elements", x, ids, updates, axis=1, reduction=reduction)
        assert_same(y, scattered(x, key, updates, reduction))

        key = [rng.integers(-n, n, 20) for n in x.shape[: rng.integers(1, 4)]]
        updates = random_array(rng, dtype, x[tuple(key)].shape)
        y = after_transpose(run, "scatter_nd", x, np.stack(key, -1), updates, reduction=reduction)
        assert_same(y, scattered(x, key, updates, reduction))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16"])
def test_the_mean_of_a_scatter_does_not_overflow(run, rng, dtype):
    x, updates = (random_array(rng, dtype, size) for size in (9, 12))
    ids = rng.integers(0, 8, 12)
    groups = [[x[i].item(), *updates[ids == i].tolist()] for i in range(9)]
    means = [sum(g) / len(g) if dtype in FLOATS else sum(g) // len(g) for g in groups]
    expected = np.array(means, dtype)
    assert_same(run("scatter_elements", x, ids, updates, reduction="mean"), expected)
    assert_same(run("scatter_nd", x, ids[:, None], updates, reduction="mean"), expected)


@pytest.mark.parametrize("shape", [(300_000,), (9000, 40)])
def test_threads_share_a_scatter_without_changing_a_bit(both_devices, rng, shape):
    x = random_array(rng, "float32", (50, *shape[1:]))
    updates = random_array(rng, "float32", shape)
    ids = rng.integers(0, 50, shape)
    run = functools.partial(both_devices.run, device="cpu", reduction="add")
    key = [ids, *np.indices(shape)[1:]]
    assert_same(run("scatter_elements", x, ids, updates), scattered(x, key, updates, "add"))
    rows = ids.reshape(len(ids), -1)[:, :1]
    assert_same(run("scatter_nd", x, rows, updates), scattered(x, [rows[:, 0]], updates, "add"))


def test_a_circular_cache_wraps_only_along_its_axis(run, rng):
    cache, update = (random_array(rng, "float16", (5, 2, n, 3)) for n in (4, 3))
    starts = ints(0, 3, 6, HIGHEST, 2)
    expected = cache.copy()
    for i, start in enumerate(starts):
        expected[i][:, (start % 4 + np.arange(3)) % 4] = update[i]
    assert_same(run("tensor_scatter", cache, update, starts, mode="circular"), expected)


def test_reverse_sequence(run, rng):
    x = random_array(rng, "int8", (3, 5, 2))
    lengths = ints(5, 0, 3)
    expected = np.stack([[*row[:n][::-1], *row[n:]] for row, n in zip(x, lengths, strict=True)])
    assert_same(run("reverse_sequence", x, lengths, batch_axis=0, time_axis=1), expected)
    assert_same(run("reverse_sequence", x.swapaxes(0, 1), lengths), expected.swapaxes(0, 1))


def test_masks(run, rng):
    for _ in range(10):
        x = rng.choice(np.float16([0, -0.0, 1, np.nan]), random_shape(rng, 1))
        assert_same(after_transpose(run, "non_zero", x), np.array(np.nonzero(x)))
        mask = rng.random(rng.integers(x.shape[-1] + 1)) < 0.5
        assert_same(run("compress", x, mask, axis=-1), np.compress(mask, x, -1))
        mask = rng.random(x.size) < 0.5
        assert_same(run("compress", x, mask), np.compress(mask, x))
    assert run("non_zero", np.float32(3)).shape == (0, 1)


def test_one_hot_turns_nothing_on_out_of_range(run):
    values = np.int8([-1, 5])
    y = run("one_hot", np.float32([1.9, -1, 3, -4]), np.float32(3), values, axis=0)
    assert_same(y, values[[[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]],])
    assert run("one_hot", np.uint64([2**64 - 1]), ints(2), values).tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("dtype", "start", "limit", "delta"),
    [
        ("int64", LOWEST, HIGHEST, HIGHEST),
        ("int64", HIGHEST, LOWEST, LOWEST),
        ("int64", 2**60 + 1, 2**60 + 8, 3),
        ("int16", -32768, 32767, 30000),
        ("int32", 5, 5, 1),
        ("int32", 5, 9, -1),
        ("float64", 2**52 + 1, 2**52 + 6, 2),
        ("float16", 0, 3000, 1),
        ("float32", 4, -9, 1),
    ],
)
def test_range_is_exact(run, dtype, start, limit, delta):
    y = run("range", *(np.array(value, dtype) for value in (start, limit, delta)))
    assert_same(y, np.array(list(range(start, limit, delta)), dtype))


def test_constants(run):
    assert_same(run("constant", value_ints=[1, 2]), ints(1, 2))
    assert_same(run("constant", value_int=3), np.array(3))
    assert_same(run("constant", value_floats=[0.1]), np.float32([0.1]))
    assert_same(run("constant", value_float=0.1), np.array(0.1, np.float32))
    y = run("constant_of_shape", ints(2, 3), value=np.uint64([2**64 - 1]))
    assert_same(y, np.full((2, 3), 2**64 - 1, np.uint64))


@pytest.mark.parametrize(
    ("op", "attrs", "shape"),
    [
        ("transpose", {}, [2**60, 0]),
        ("tile", {"repeats": [5, 2]}, [0, 2**61]),
        ("pad", {"pads": [0, 1, 0, 1], "mode": "wrap"}, [0, 2**60 + 2]),
        ("slice", {"starts": [-1], "ends": [0], "axes": [1], "steps": [-1]}, [0, 2**60 - 1]),
        ("trilu", {}, [0, 2**60]),
        ("eye_like", {}, [0, 2**60]),
        ("gather", {"indices": [1, 2], "axis": 1}, [0, 2]),
        ("non_zero", {}, [2, 0]),
        ("one_hot", {"depth": 2**40, "values": [0, 1]}, [0, 2**60, 2**40]),
        ("random_normal_like", {}, [0, 2**60]),
    ],
)
def test_vast_empty_tensors(run, op, attrs, shape):
    nodes = [
        Node("constant_of_shape", "sizes", "x"),
        Node(op, "x", "y", **attrs),
        Node("shape", "y", "shape"),
    ]
    assert run(nodes, sizes=ints(0, 2**60)).tolist() == shape


def test_the_generator_is_philox(run):
    # The known answer of Philox 4x32-10 for a key and a counter of zeros.
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert run("random_uniform", shape=[4], seed=0).tolist() == [(w >> 8) / 2**24 for w in words]


@pytest.mark.parametrize("dtype", FLOATS)
def test_distributions(run, dtype):
    like = np.zeros(20_000, DTYPES[dtype])
    y = run("random_uniform_like", like, low=-3, high=-1, seed=1)
    assert y.dtype == like.dtype
    assert -3 <= y.min() < -2.98
    assert -1.02 < y.max() < -1
    y = run("random_normal_like", like, mean=2, scale=3, seed=1).astype(float)
    assert [y.mean(), y.std(), np.mean(y < -1)] == pytest.approx([2, 3, 0.1587], rel=0.05)
    assert run("bernoulli", like + like.dtype.type(0.25), dtype="bool").mean() == pytest.approx(
        0.25, abs=0.015
    )
    y, mask = run(
        "dropout", like + like.dtype.type(3), ratio=0.25, training_mode=True, outputs=["y", "mask"]
    )
    assert mask.mean() == pytest.approx(0.75, abs=0.015)
    assert_same(y, (4 * mask).astype(like.dtype))


def test_multinomial(run):
    logits = np.float32([[1000, -np.inf, 1000 + np.log(3)], [-np.inf, 5, -np.inf]])
    y = run("multinomial", logits, sample_size=4000, seed=2)
    assert y.dtype == np.int32
    assert np.bincount(y[0]).tolist() == [
        pytest.approx(1000, rel=0.1),
        0,
        pytest.approx(3000, rel=0.04),
    ]
    assert set(y[1]) == {1}


def test_numbers_depend_on_the_seed_or_else_on_the_node(run):
    seeds = [{}, {}, {"seed": 1}, {"seed": 1}, {"seed": 2}]
    nodes = [Node("random_uniform", [], f"y{i}", shape=[9], **s) for i, s in enumerate(seeds)]
    first, again = (run(nodes, outputs=[f"y{i}" for i in range(5)]) for _ in range(2))
    assert_same(np.stack(first), np.stack(again))
    assert_same(first[2], first[3])
    assert len({y.tobytes() for y in first}) == 4


X = np.zeros((2, 3), np.float32)
IMAGE = np.zeros((1, 3, 2, 2), np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("reshape", [X, ints(-1, -1)], {}, r"shape\[1\] is -1"),
        ("reshape", [X, ints(4, -1)], {}, "6 elements"),
        ("reshape", [X, ints(6, 1, 0)], {}, "no such axis"),
        ("reshape", [X[:0], ints(0, -1)], {"allowzero": True}, "both 0 and -1"),
        ("flatten", [X], {"axis": 3}, "valid: -2 to 2"),
        ("unsqueeze", [X, ints(1, -3)], {}, "axes"),
        ("unsqueeze", [X, np.arange(15)], {}, "17 axes"),
        ("transpose", [X], {"perm": [0]}, "each of the 2"),
        ("expand", [X, ints(2)], {}, "does not broadcast"),
        ("expand", [X, ints(2**62, 1, 1)], {}, "overflows"),
        ("tile", [X, ints(2)], {}, "one for each axis"),
        ("tile", [X, ints(2**62, 1)], {}, r"passes 2\^63"),
        ("slice", [X, ints(0), ints(1), None, ints(0)], {}, r"steps\[0\] is 0"),
        ("slice", [X, ints(0), ints(1, 1)], {}, "ends has 2"),
        ("slice", [X, ints(0, 0, 0), ints(1, 1, 1)], {}, "only 2 axes"),
        ("concat", [X, X.T], {"axis": 0}, r"inputs\[1\] has shape"),
        ("concat", [X, X.astype(int)], {"axis": 0}, "cast"),
        ("pad", [X, ints(1, 1)], {}, "need 4"),
        ("pad", [X, ints(-2, 0, -1, 0)], {}, "negative size"),
        ("pad", [X, ints(HIGHEST, 0, HIGHEST, 0)], {}, r"past 2\^63"),
        ("pad", [X[:0], ints(1, 0, 0, 0)], {"mode": "edge"}, "holds none"),
        ("pad", [X, ints(1, 0, 0, 0), X], {}, "one element"),
        ("center_crop_pad", [X, ints(1, -1)], {}, r"shape\[1\] is -1"),
        ("depth_to_space", [IMAGE], {"blocksize": 2}, "multiple of 4"),
        ("space_to_depth", [IMAGE], {"blocksize": 0}, "blocksize is 0"),
        ("trilu", [X[0]], {}, "rows, columns"),
        ("gather", [X, ints(0, -3)], {}, r"indices\[1\] is -3"),
        ("gather", [X], {"indices": 2}, "indices is 2"),
        ("gather", [X[:0], ints(0)], {}, r"indices\[0\] is 0"),
        ("gather", [X[:, :0], ints(2)], {}, r"indices\[0\] is 2"),
        ("gather_elements", [X, np.zeros((1, 4), int)], {}, "no larger"),
        ("gather_nd", [X, ints([0, 0], [0, 3])], {}, r"indices\[\.\.\.,1\]\[1\] is 3"),
        ("gather_nd", [X, ints(0, 0, 0)], {}, "at most 2"),
        ("gather_nd", [X, ints([0])], {"batch_dims": 1}, "must agree"),
        ("scatter", [X, ints([0, 2]), X[:1, :2]], {}, r"indices\[0,1\] is 2"),
        ("scatter_nd", [X, ints([0]), X], {}, r"need \[1,3\]"),
        ("tensor_scatter", [X, X[:, :2], ints(0, 2)], {"axis": 1}, "only from 0 to 1"),
        ("tensor_scatter", [X, X], {}, "batch"),
        ("reverse_sequence", [X, ints(1, 1, 3)], {}, r"sequence_lens\[2\] is 3"),
        ("compress", [X, np.ones(3, bool)], {"axis": 0}, "at most 2"),
        ("one_hot", [X, ints(-1), X[0, :2]], {}, "depth is -1"),
        ("constant", [], {}, "exactly one"),
        ("constant_of_shape", [ints(-1)], {}, "negative"),
        ("range", [ints(0), ints(1), ints(0)], {}, "delta is 0"),
        ("range", [ints(LOWEST), ints(HIGHEST), ints(1)], {}, "overflows"),
        ("range", np.float32([[0], [np.nan], [1]]), {}, "NaN"),
        ("random_uniform", [ints(1)], {"low": 2}, "high - low"),
        ("random_normal_like", [ints(1)], {}, "would be int64"),
        ("multinomial", [X[:, :0]], {}, "a class at least"),
        ("dropout", [X], {"ratio": 1, "training_mode": True}, "ratio is 1"),
    ],
)
def test_refusals(run, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=f"^{op}: .*{message}"):
        run(op, *inputs, **attrs)
