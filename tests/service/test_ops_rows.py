"""The ragged and embedding operators, beside plain NumPy, on the CPU and on an emulated GPU."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensord
from tensord import DTYPES, Node

LOD = np.array([0, 0, 3, 4, 4, 9, 9])
HUGE = 2**60
SOME_DTYPES = ["float32", "float16", "float64", "int8", "int32", "uint64", "bool"]


def numbers(rng, shape, dtype):
    """Small whole numbers, so that sums are exact in every dtype."""
    lowest = 0 if DTYPES[dtype].kind in "ub" else -9
    return rng.integers(lowest, 2 if dtype == "bool" else 10, shape).astype(DTYPES[dtype])


def sequences(x, lod=LOD):
    return [x[begin:end] for begin, end in itertools.pairwise(lod)]


def same(got, want):
    assert_array_equal(got, want, strict=True)


POOLS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.sum(0) / len(rows),
    "sqrt": lambda rows: rows.sum(0) / np.sqrt(len(rows)),
    "max": lambda rows: rows.max(0),
    "min": lambda rows: rows.min(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


def pooled(x, mode, pad=0, lod=LOD):
    parts = sequences(x.astype(np.float64), lod)
    rows = [POOLS[mode](part) if len(part) else np.full(x.shape[1:], pad) for part in parts]
    return np.array(rows).astype(x.dtype)


@pytest.mark.parametrize("mode", POOLS)
def test_sequence_pool(run, rng, mode):
    for dtype, row in zip(SOME_DTYPES, itertools.cycle([(), (2, 3), (17,)])):
        x = numbers(rng, (9, *row), dtype)
        if dtype == "bool" and mode in ("sum", "mean", "sqrt"):
            with pytest.raises(tensord.InvalidArgumentError, match="x is bool"):
                run("sequence_pool", x, LOD, mode=mode)
            continue
        for attrs in ({}, {"pad_value": np.ones((), x.dtype)}):
            got = run("sequence_pool", x, LOD.astype(np.int32), mode=mode, **attrs)
            assert got.dtype == x.dtype
            assert_allclose(got, pooled(x, mode, len(attrs)), rtol=1e-6)
    nothing = np.zeros((0, 2), np.float32)
    same(run("sequence_pool", nothing, [0, 0], mode=mode, pad_value=-1), np.float32([[-1, -1]]))


def test_a_long_sequence_sums_accurately(run):
    x = np.full(100_000, 0.1, np.float32)
    assert_allclose(run("sequence_pool", x, [0, x.size], mode="mean"), x[:1], rtol=3e-6)


@pytest.mark.parametrize("row", [(), (1,), (2, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_sequence_softmax_with_a_large_offset(run, rng, dtype, row):
    x = (rng.normal(size=(9, *row)) + 1000).astype(dtype)
    x[0] = -np.inf
    x[5] = np.nan
    powers = [np.exp(part - 1000) for part in sequences(x.astype(np.float64))]
    want = np.concatenate([part / part.sum(0) for part in powers])
    got = run("sequence_softmax", x, LOD)
    assert got.dtype == x.dtype
    assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_moving_rows(run, rng, dtype):
    x = numbers(rng, (9, 2, 3), dtype)
    lengths = np.diff(LOD)
    same(run("sequence_reverse", x, LOD), np.concatenate([part[::-1] for part in sequences(x)]))
    same(run("sequence_expand", x[:6], LOD.astype(np.uint8)), np.repeat(x[:6], lengths, 0))
    for length, attrs in ((5, {}), (7, {"length": 7})):
        mask = np.arange(length) < lengths[:, None]
        want = np.ones((6, length, 2, 3), x.dtype)
        want[mask] = x
        one = np.ones((), x.dtype)
        padded, found = run(
            "sequence_pad", x, LOD, pad_value=one, outputs=["y", "lengths"], **attrs
        )
        same(padded, want)
        same(found, lengths)
        same(run("sequence_mask", lengths.astype(np.int16), **attrs), mask)
        rows, lod = run("sequence_unpad", padded, lengths, outputs=["y", "lod"])
        same(rows, x)
        same(lod, LOD)
    flat = x[:, 0, 0]
    same(run("zip", run("unzip", flat, LOD, len=6), LOD), flat)


def test_pad_value_keeps_every_digit(run):
    got = run("sequence_pad", np.int64([1]), [0, 1], length=2, pad_value=np.array(2**62 + 1))
    same(got, np.int64([[1, 2**62 + 1]]))


def test_sequence_mask_of_any_shape_and_dtype(run):
    same(run("sequence_mask", np.array([[1], [0]]), dtype="float32"), np.float32([[[1]], [[0]]]))
    same(run("sequence_mask", np.array(2)), np.array([True, True]))


def test_strided_inputs(run, rng):
    x = numbers(rng, (4, 9), "float32")
    nodes = [
        Node("transpose", "x", "t"),
        Node("sequence_pool", ["t", "lod"], "pooled", mode="max"),
        Node("sequence_reverse", ["t", "lod"], "reversed"),
    ]
    got = run(nodes, x=x, lod=LOD, outputs=["pooled", "reversed"])
    same(got[0], pooled(x.T, "max"))
    same(got[1], np.concatenate([part[::-1] for part in sequences(x.T)]))


def test_empty_tensors_with_huge_sizes(run):
    wide, tall = np.zeros((0, HUGE), np.int8), np.zeros((HUGE, 0), np.int8)
    for mode in POOLS:
        assert run("sequence_pool", wide, [0], mode=mode).shape == (0, HUGE)
        assert run("sequence_pool", tall, [0, HUGE], mode=mode).shape == (1, 0)
    assert run("sequence_reverse", tall, [0, HUGE]).shape == tall.shape
    assert run("sequence_pad", tall, [0, HUGE]).shape == (1, HUGE, 0)
    assert run("sequence_unpad", tall[None], [HUGE]).shape == tall.shape
    assert run("sequence_expand", tall[:1], [0, HUGE]).shape == tall.shape
    assert run("sequence_mask", np.int8([]), np.array(HUGE)).shape == (0, HUGE)
    assert run("sequence_unpad", np.zeros((0, 3)), np.int8([])).shape == (0,)
    assert run("zip", wide, [0]).shape == (0,)
    assert run("update_rows", tall, [HUGE - 1], tall[:1]).shape == tall.shape
    w = np.zeros((HUGE, 0), np.float16)
    same(run("nearest", w, w[:1], k=2, exclude=np.array([0]))[1], np.array([[1, 2]]))


X = np.zeros((4, 2), np.float32)
BAD_REQUESTS = [
    ("sequence_pool", [X, [1, 4]], {}, r"lod\[0\] is 1, but the first entry must be 0"),
    ("sequence_pool", [X, [0, 3, 2, 4]], {"mode": "last"}, r"lod\[2\] is 2, but lod\[1\] is 3"),
    ("sequence_softmax", [X, [0, 3]], {}, r"lod\[1\] is 3, but x has 4 rows"),
    ("sequence_reverse", [X, [0, 5, 5]], {}, r"lod\[1\] is 5, but x has 4 rows"),
    ("sequence_reverse", [X[0, 0], [0]], {}, "x is a scalar"),
    ("sequence_pool", [X, [0, 4]], {"pad_value": X}, "pad_value has shape"),
    ("sequence_pad", [X, [0, 1, 4]], {"length": 2}, r"diff\(lod\)\[1\] is 3, .*0 to 2"),
    ("sequence_pad", [X, [0, 4]], {"length": -1}, "length is -1"),
    ("sequence_pad", [X, [0, 4]], {"length": np.array(2**62)}, "too large|overflow"),
    ("sequence_pad", [X, [0, 9, 4]], {}, r"lod\[1\] is 9"),
    ("sequence_unpad", [X, [0, 3, 0, 0]], {}, r"lengths\[1\] is 3, .*0 to 2"),
    ("sequence_unpad", [X, [0, 1]], {}, "lengths describes 2 sequences"),
    ("sequence_mask", [[1, -1]], {}, r"lengths\[1\] is -1"),
    ("sequence_mask", [[1, 3]], {"length": 2}, r"lengths\[1\] is 3, but length is 2"),
    ("sequence_expand", [X, [0, 1]], {}, "lod describes 1 sequence, but x has shape"),
    ("sequence_expand", [X[:1], np.uint64([0, 2**63])], {}, rf"lod\[1\] is {2**63}"),
    ("zip", [X, [0, 1, 4, 4, 4]], {}, r"diff\(lod\)\[1\] is 3, but a row of x has 2"),
    ("update_rows", [X, [0, 4], X[:2]], {}, r"ids\[1\] is 4, but w has 4 rows \(valid: 0 to 3\)"),
    ("update_rows", [X, [-1], X[:1]], {}, r"ids\[0\] is -1"),
    ("update_rows", [X, [0], X], {}, r"rows has shape \[4,2\], but must be \[1,2\]"),
    ("update_rows", [X, [0], np.zeros((1, 2))], {}, "cast"),
    ("quantize_rows", [X], {"bits": 2}, "bits is 2"),
    ("quantize_rows", [X[:, :1]], {"bits": 4}, "must be even"),
    ("lookup_table", [X, [0]], {"bits": 8}, "must be uint8"),
    ("lookup_table", [np.zeros((2, 7), np.uint8), [0]], {"bits": 8}, "8 bytes of scale and bias"),
    ("lookup_table", [np.zeros((2, 9), np.uint8), [[0, 2]]], {"bits": 8}, r"ids\[0,1\] is 2"),
    ("nearest", [X, X[:, :1]], {"k": 1}, "must end in 2"),
    ("nearest", [X, X], {"k": -1}, "k is -1"),
    ("nearest", [X, X], {"k": 1, "exclude": np.array([[0], [1]])}, "exclude has shape"),
    ("nearest", [X, X], {"k": 1, "exclude": np.array([0, 4])}, r"exclude\[1\] is 4"),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "message"), BAD_REQUESTS)
def test_a_bad_request_names_its_fault(run, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=f"{op}: .*({message})"):
        run(op, *inputs, **attrs)


def dequantized(packed, bits):
    real = np.dtype("<f4" if bits == 8 else "<f2")
    codes, trailer = np.split(packed, [-2 * real.itemsize], axis=1)
    if bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(packed), -1)
    scale, bias = trailer.copy().view(real).astype(np.float64).T[:, :, None]
    return codes * scale + bias, scale


def test_quantized_rows_have_the_bytes_of_pytorch(run):
    """The expected bytes are from PyTorch's embedding_bag_byte_prepack and 4bit_prepack."""
    w = np.float32([[0.1, -0.7, 2.3, 0.9], [5, 5, 5, 5], [-1e-3, 0, 3e-4, 1e-3]])
    assert run("quantize_rows", w).tobytes().hex() == (
        "4400ff88c1c0403c333333bf00000000000000000000a040007fa6ff059603376f1283ba"
    )
    assert run("quantize_rows", w, bits=4).tobytes().hex() == (
        "048f67329ab90000003c004570fa5f081994"
    )


@pytest.mark.parametrize("bits", [8, 4])
def test_reading_quantized_rows(run, rng, bits):
    w = rng.normal(size=(20, 34)).astype(np.float32)
    w[19, 3] = np.nan
    packed = run("quantize_rows", w, bits=bits)
    rows, scale = dequantized(packed, bits)
    assert np.all(np.abs(rows - w)[:19] <= 0.51 * scale[:19])
    assert np.isnan(rows[19]).all()

    ids = np.array([3, 0, 7, 7, 19, 1, 2, 0, 5])
    looked_up = np.where(ids[:, None] == 7, 0, rows[ids])
    got = run("lookup_table", packed, ids.reshape(3, 3), bits=bits, padding_idx=7)
    assert got.dtype == np.float32
    assert_allclose(got, looked_up.reshape(3, 3, 34), atol=1e-6)
    for mode in ("sum", "mean", "max"):
        got = run("embedding_bag", packed, ids, LOD, bits=bits, mode=mode)
        assert_allclose(got, pooled(rows[ids], mode), atol=1e-5)
    weights = rng.normal(size=9).astype(np.float32)
    got = run("embedding_bag", packed, ids, LOD, weights, bits=bits)
    assert_allclose(got, pooled(rows[ids] * weights[:, None], "sum"), atol=1e-5)


def scores_of(w, queries, metric):
    w, queries = w.astype(np.float64), queries.astype(np.float64)
    if metric == "l2":
        return np.linalg.norm(queries[:, None] - w, axis=-1)
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(w, axis=1))
    return (queries[:, None] * w).sum(-1) / (norms if metric == "cosine" else 1)


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_nearest_gives_equal_rows_in_the_order_of_their_ids(run, rng, metric, count):
    w = rng.normal(size=(40, 27)).astype(np.float32)[rng.integers(40, size=300)]
    queries = rng.normal(size=(count, 27)).astype(np.float32)
    scores = scores_of(w, queries, metric)
    order = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")
    exclude = np.stack([order[:, 2], np.full(count, -1), order[:, 0]], 1)
    want = np.delete(order, [0, 2], 1)[:, :25]
    got, ids = run("nearest", w, queries, k=25, metric=metric, exclude=exclude)
    same(ids, want)
    assert_allclose(got, np.take_along_axis(scores, want, 1), rtol=1e-5)


def test_nearest_by_distance_with_a_large_offset(run, rng):
    w = (rng.normal(size=(50, 16)) + 1e4).astype(np.float32)
    scores, ids = run("nearest", w, w[:8], k=2, metric="l2")
    same(ids[:, 0], np.arange(8))
    assert_allclose(scores, np.sort(scores_of(w, w[:8], "l2"))[:, :2], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_nearest_with_too_few_rows(run, dtype):
    w, query = dtype([[1], [3], [2]]), dtype([1])
    scores, ids = run("nearest", w, query, k=4, exclude=np.int32([1]))
    same(scores, dtype([2, 1, -np.inf, -np.inf]))
    same(ids, np.array([2, 0, -1, -1]))
    scores, ids = run("nearest", w[:0], query, k=1, metric="l2")
    same(scores, dtype([np.inf]))
    same(ids, np.array([-1]))
    assert run("nearest", w, query, k=0)[1].shape == (0,)


def test_nearest_never_holds_all_scores(start_cpu_server, rng):
    client = start_cpu_server("--max-memory", "16MiB", "--threads", 2).client
    w = rng.normal(size=(20_000, 4)).astype(np.float32)
    same(client.run("nearest", w, w[:1000], k=1, metric="l2")[1][:, 0], np.arange(1000))


@pytest.mark.parametrize("dtype", SOME_DTYPES)
def test_update_rows(run, rng, dtype):
    w, rows = numbers(rng, (5, 2, 3), dtype), numbers(rng, (2, 2, 2, 3), dtype)
    ids = np.uint8([[4, 1], [4, 0]])
    want = w.copy()
    want[[1, 4, 0]] = rows.reshape(4, 2, 3)[1:]
    same(run("update_rows", w, ids, rows), want)
    want = w.copy()
    np.add.at(want, ids, rows)
    same(run("update_rows", w, ids, rows, mode="add"), want)


def lookup_then(node, **attrs):
    return [Node("lookup_table", ["w", "ids"], "rows", **attrs), node]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
@pytest.mark.parametrize("padding", [1, -5])
def test_a_fused_lookup_counts_padding_as_zeros(run, rng, dtype, padding):
    w = numbers(rng, (4, 5), dtype)
    ids = np.array([0, padding, 2, padding, padding, padding, 3, 2, 0])
    rows = np.where(ids[:, None] == padding, 0, w[ids % 4]).astype(dtype)
    for mode in ("sum", "mean", "max", "min", "sqrt"):
        pool = Node("sequence_pool", ["rows", "lod"], "y", mode=mode)
        got = run(lookup_then(pool, padding_idx=padding), w=w, ids=ids, lod=LOD)
        assert_allclose(got, pooled(rows, mode), rtol=1e-6)
        if mode != "sqrt":
            reduce = Node(f"reduce_{mode}", "rows", "y", axes=[1], keepdims=0)
            got = run(lookup_then(reduce, padding_idx=padding), w=w, ids=ids.reshape(3, 3))
            assert_allclose(got, pooled(rows, mode, lod=[0, 3, 6, 9]), rtol=1e-6)


def test_a_lookup_is_not_fused_with_other_reductions(run, rng):
    w, ids = numbers(rng, (4, 3), "float32"), rng.integers(4, size=(3, 3))
    for axes in ([0], [2], [0, 1], [1, 2]):
        reduce = Node("reduce_sum", "rows", "y", axes=axes, keepdims=0)
        same(run(lookup_then(reduce), w=w, ids=ids), w[ids].sum(tuple(axes)))
    mean = Node("reduce_mean", "rows", "y", axes=[1])
    same(run(lookup_then(mean), w=w, ids=ids, outputs=["rows", "y"])[0], w[ids])
    assert np.isnan(run(lookup_then(mean), w=w, ids=ids[:, :0])).all()


def test_a_fused_lookup_reports_the_same_errors(run):
    pool = lookup_then(Node("sequence_pool", ["rows", "lod"], "y"))
    bad_id = r"lookup_table.*: ids\[1\] is 4, but w has 4 rows \(valid: 0 to 3\)"
    for ids, lod, message in [
        ([0, 4], [0, 2], bad_id),
        ([0, 4], [0, 3], bad_id),
        ([0, 1], [0, 3], r"sequence_pool.*: lod\[1\] is 3, but x has 2 rows"),
    ]:
        with pytest.raises(tensord.InvalidArgumentError, match=message):
            run(pool, w=X, ids=np.array(ids), lod=np.array(lod))
    with pytest.raises(tensord.InvalidArgumentError, match=r"lookup_table.*: ids\[0,1\] is 4"):
        run(lookup_then(Node("reduce_max", "rows", "y", axes=[1])), w=X, ids=np.array([[0, 4]]))


@pytest.mark.parametrize(
    ("dtype", "bits"), [("float32", 0), ("float16", 0), ("int32", 0), ("uint8", 8)]
)
def test_a_fused_lookup_never_holds_its_rows(start_cpu_server, dtype, bits):
    client = start_cpu_server("--max-memory", "8MiB").client
    w = np.ones((2, 512), np.float32)
    w = client.run("quantize_rows", w) if bits else w.astype(dtype)
    ids = np.zeros((2, 8192), np.int32)
    reduce = Node("reduce_max", "rows", "y", axes=[-2], keepdims=0)
    assert_array_equal(client.run(lookup_then(reduce, bits=bits), w=w, ids=ids), np.ones((2, 512)))
    pool = Node("sequence_pool", ["rows", "lod"], "y", mode="mean")
    got = client.run(
        lookup_then(pool, bits=bits), w=w, ids=ids.ravel(), lod=np.array([0, ids.size])
    )
    assert_array_equal(got, np.ones((1, 512)))
