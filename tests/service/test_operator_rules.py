"""The rules that hold for all operators, and their parameters' names and defaults."""

import numpy as np
import pytest

import reference
import tensord
import wire
from reference import FLOATS, assert_same, random_array
from tensord import DTYPES

TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)


def test_scale_changes_nothing_by_default(client):
    for x in (np.array([2**63 - 1, -(2**63), 2**53 + 1]), np.array([2**64 - 1], np.uint64), TABLE):
        assert_same(client.run("scale", x), x)


@pytest.mark.parametrize(
    ("dtype", "x", "factor", "expected"),
    [
        ("float16", 2**-10, 2.0**20, 2**10),
        ("float16", 2**15, 2.0**-30, 2**-15),
        ("bfloat16", 255, 1.003, 256),
        ("float32", 2.0**-100, 2.0**200, 2.0**100),
        ("float32", 2.0**100, 2.0**-200, 2.0**-100),
        ("float64", 1, 0.1, 0.1),
        ("int32", 2**31 - 1, 1 - 2**-30, 2**31 - 3),
        ("uint8", 200, -0.5, 0),
        ("int8", -7, 0.5, -3),
        ("int32", 5, float("nan"), 0),
        ("int64", -5, float("inf"), -(2**63)),
    ],
)
def test_the_factor_is_not_rounded_to_the_dtype(client, dtype, x, factor, expected):
    y = client.run("scale", np.full(70, x, DTYPES[dtype]), scale=factor)
    assert_same(y, np.full(70, expected, DTYPES[dtype]))


def test_leaky_relu_has_a_default_slope(client):
    assert client.run("scale", [-100.0, 3.0], activation="leaky_relu").tolist() == [-1, 3]


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_passes_through_activations_and_max(client, dtype):
    x = np.tile([np.nan, 1], 35).astype(DTYPES[dtype])
    for activation in ("relu", "relu6", "leaky_relu"):
        assert_same(client.run("scale", x, activation=activation), x)
    w = np.stack([x, np.zeros_like(x)])
    y = client.run("embedding_bag", w, [[0, 1, 1], [1, 0, 1], [1, 1, 0]], mode="max")
    assert_same(y, np.stack([x, x, x]))


def test_the_max_of_negative_rows_is_negative(client):
    w = np.array([[-3.0, -np.inf], [-2.0, -np.inf]])
    assert client.run("embedding_bag", w, [[0, 1]], mode="max").tolist() == [[-2, -np.inf]]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_long_bag_stays_accurate(client, dtype):
    w = np.full((1, 3), 0.1, DTYPES[dtype])
    y = client.run("embedding_bag", w, np.zeros((1, 3_000_000), np.int32), mode="mean")
    np.testing.assert_allclose(y.astype(np.float64), w.astype(np.float64), rtol=2e-5)


def test_padding_counts_for_nothing(client):
    ids = [[2, 1, 2], [2, 2, 2]]
    for mode in ("sum", "mean", "max"):
        y = client.run("embedding_bag", TABLE, ids, mode=mode, padding_idx=2)
        assert y.tolist() == [[2, 3], [0, 0]]


def test_a_padding_id_may_be_negative(client):
    assert client.run("lookup_table", TABLE, [-7, 1], padding_idx=-7).tolist() == [[0, 0], [2, 3]]


def test_tensors_without_elements_work_at_once_however_large(stub):
    huge = 2**40

    def shapes(op, shape, *others, **attrs):
        inputs = [{"dtype": "float32", "shape": shape}, *others]
        return [list(y.shape) for y in wire.run(stub, op=op, inputs=inputs, attrs=attrs).outputs]

    assert shapes("identity", [huge, 0, huge]) == [[huge, 0, huge]]
    assert shapes("scale", [huge, 0], bias=1) == [[huge, 0]]
    assert shapes("cast", [0, huge], to="float64") == [[0, huge]]
    assert shapes("squeeze", [huge, 1, 0]) == [[huge, 0]]
    assert shapes("split", [huge, 0], num_splits=2) == [[huge // 2, 0]] * 2
    assert shapes("split", [huge, 0], num_splits=2, axis=1) == [[huge, 0]] * 2
    assert shapes("unzip", [0, huge], {"values": [0]}) == [[0, huge]]
    assert shapes("lookup_table", [huge, 0], {"values": [huge - 1]}) == [[1, 0]]
    assert shapes("lookup_table", [0, huge], {"dtype": "int64", "shape": [0]}) == [[0, huge]]
    assert shapes("lookup_table", [0, 4], {"dtype": "int64", "shape": [huge, 0]}) == [[huge, 0, 4]]
    assert shapes("embedding_bag", [5, 0], {"dtype": "int64", "shape": [huge, 0]}) == [[huge, 0]]


def test_large_work_equals_numpy_and_has_the_same_bits_on_any_number_of_threads(
    start_cpu_server, rng
):
    w = random_array(rng, "float32", (5000, 200))
    ids = rng.integers(0, len(w), 60_000)
    # One bag is long enough to be worth sharing between threads.
    offsets = np.append(reference.random_offsets(rng, 500, 20_000), len(ids))
    lod = reference.random_offsets(rng, 4000, w.size)
    sums = []
    for threads in (1, 3):
        client = start_cpu_server("--threads", threads).client
        table = client.put("w", w)
        assert_same(client.run("lookup_table", table, ids[:9000]), w[ids[:9000]])
        assert_same(client.run("scale", table, scale=0.5, bias=1), w * 0.5 + 1)
        assert_same(client.run("cast", table, to="float16"), w.astype(np.float16))
        assert_same(client.run("unzip", table, lod, len=300), reference.unzip(w, lod, 300))
        parts = client.run("split", table, split=[1, 150, -1], axis=1)
        assert_same(np.concatenate(parts, axis=1), w)
        sums.append(client.run("embedding_bag", table, ids, offsets))
    assert_same(*sums)
    magnitude = reference.embedding_bag(np.abs(w), ids, offsets)
    reference.assert_rounded(
        sums[0], reference.embedding_bag(w, ids, offsets), "float32", magnitude
    )


@pytest.mark.parametrize("op", ["lookup_table", "LookupTable", "LOOKUP_TABLE", "embedding"])
def test_names_ignore_case_and_underscores(client, op):
    y = client.run(op, W=TABLE, IDS=np.array([0, 2]), PaddingIdx=2)
    assert y.tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("name", ["x", "data", "input"])
def test_onnx_names_for_x(client, name):
    x = {name: TABLE}
    assert_same(client.run("squeeze", **x), TABLE)
    assert_same(client.run("scale", **x), TABLE)
    assert_same(client.run("split", num_splits=1, **x)[0], TABLE)
    assert_same(client.run("unzip", lod=np.array([0, 2, 4, 6]), **x), TABLE)


def test_a_numeric_parameter_may_be_an_attribute_or_a_tensor(client):
    for form in (lambda value: value, np.array):
        assert client.run("scale", [4.0], scale=form(0.5), bias=form(1)).tolist() == [3]
        assert client.run("unzip", [7, 8], lod=form([0, 2]), len=form(3)).tolist() == [[7, 8, 0]]
        y = client.run("lookup_table", TABLE, ids=form([2, 1]), padding_idx=form(1))
        assert y.tolist() == [[4, 5], [0, 0]]
        first, rest = client.run("split", TABLE, split=form([1, 1]), axis=form(-1))
        assert (first.tolist(), rest.tolist()) == ([[0], [2], [4]], [[1], [3], [5]])


def test_a_changing_factor_tensor_is_read_each_time(client):
    for factor in (2, 3, 2, 0.5):
        assert client.run("scale", [4.0], scale=client.put("f", factor)).tolist() == [4 * factor]


def test_bool_has_no_arithmetic(client):
    with pytest.raises(tensord.InvalidArgumentError, match="bool"):
        client.run("scale", [True])
    with pytest.raises(tensord.UnimplementedError, match="float32"):
        client.run("embedding_bag", [[True]], [[0]])
