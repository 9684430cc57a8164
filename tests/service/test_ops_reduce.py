"""Reductions, scans, normalisations, sorts and losses, on the CPU and the emulated GPU."""

import numpy as np
import pytest

import tensord
from reference import ALL, FLOATS, assert_same, is_float, random_array, random_shape
from tensord import DTYPES, Node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMBERS = [dtype for dtype in ALL if dtype != "bool"]
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
#: Longer than any line that one thread takes whole.
LONG = 2**18 + 3


def exact(x):
    return x.astype(np.float64) if is_float(x.dtype) else x


def assert_near(actual, expected, dtype, tolerance=None):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (DTYPES[dtype], expected.shape)
    if not is_float(actual.dtype):
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype))
        return
    tolerance = tolerance or TOLERANCE[dtype]
    rounded = exact(expected.astype(actual.dtype))
    np.testing.assert_allclose(exact(actual), rounded, rtol=tolerance, atol=tolerance)


def log_softmax(x, axis):
    shifted = exact(x) - exact(x).max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def standardize(x, axes, epsilon=1e-5):
    centered = exact(x) - exact(x).mean(axes, keepdims=True)
    return centered / np.sqrt((centered**2).mean(axes, keepdims=True) + epsilon)


def stable_order(x, axis, descending):
    ranks = np.unique(exact(x), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_is_reduced_over_any_axes(run, rng, dtype):
    x = random_array(rng, dtype, (3, 4, 1, 5))
    wide = exact(x)
    for axes in [(1,), (0, 3), (0, 1, 2, 3), (2,)]:
        assert_near(run("reduce_max", x, axes=axes, keepdims=0), wide.max(axes), dtype)
        assert_near(run("reduce_min", x, axes=axes), wide.min(axes, keepdims=True), dtype)
        if dtype != "bool":
            assert_near(run("reduce_sum", x, axes=axes, keepdims=0), wide.sum(axes), dtype)
    assert_same(run("arg_max", x, axis=1, keepdims=0), wide.argmax(1))
    assert_same(run("arg_min", x, axis=-1), wide.argmin(-1, keepdims=True))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_dtype_is_scanned_and_multiplied(run, rng, dtype):
    x = random_array(rng, dtype, (3, 4))
    wide = exact(x)
    assert_near(run("cum_sum", x, axis=1), wide.cumsum(1), dtype)
    assert_near(run("cum_prod", x, axis=0, reverse=1), wide[::-1].cumprod(0)[::-1], dtype)
    assert_near(run("reduce_prod", x, axes=[0], keepdims=0), wide.prod(0), dtype)
    assert_near(run("reduce_l1", x, axes=[0], keepdims=0), abs(wide).sum(0), dtype)
    assert_near(run("reduce_sum_square", x, keepdims=0), (wide * wide).sum(), dtype)


def test_the_mean_of_integers_adds_in_64_bits_and_truncates(run):
    assert_same(run("reduce_mean", np.int8([-128, -127, -128])), np.int8([-127]))
    assert_same(run("reduce_mean", np.uint64([2**63, 3])), np.uint64([2**62 + 1]))
    assert_same(run("reduce_l2", np.int32([2**30, 2**30])), np.int32([1518500249]))


def test_random_views_are_reduced_as_numpy_does(run, rng):
    for _ in range(25):
        x = random_array(rng, "float32", random_shape(rng, min_rank=1))
        perm = rng.permutation(x.ndim).tolist()
        axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
        nodes = [Node("transpose", "x", "t", perm=perm), Node("reduce_sum", "t", "y", axes=axes)]
        expected = exact(x).transpose(perm).sum(tuple(axes), keepdims=True)
        assert_near(run(nodes, x=x), expected, "float32", 1e-4)


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("reduce_mean", "float16", np.nan),
        ("reduce_mean", "int32", 0),
        ("reduce_prod", "uint8", 1),
        ("reduce_max", "int64", -(2**63)),
        ("reduce_max", "bool", False),
        ("reduce_min", "uint64", 2**64 - 1),
        ("reduce_min", "bfloat16", np.inf),
        ("reduce_log_sum_exp", "float64", -np.inf),
    ],
)
def test_the_reduction_of_nothing(run, op, dtype, expected):
    y = run(op, np.empty((2, 0), DTYPES[dtype]), axes=[1], keepdims=0)
    assert_near(y, np.full(2, expected, DTYPES[dtype]), dtype)


def test_empty_tensors_cost_nothing_however_large_their_other_sizes(run):
    x = np.empty((0, 2**60), np.float32)
    for op in ["softmax", "hardmax", "lp_normalization", "sort", "argsort", "log_cum_sum_exp"]:
        assert run(op, x[:, : 2**59], axis=1).shape == (0, 2**59)
    assert run("reduce_sum", x, axes=[1]).shape == (0, 1)
    assert run("arg_max", x, axis=1).shape == (0, 1)
    assert run("top_k", x, k=2**40)[1].shape == (0, 2**40)
    assert run("layer_normalization", x, np.float32([1])).shape == x.shape
    assert run("unique", x).shape == (0,)
    y, counts = run("unique", x, axis=1, outputs=["y", "counts"])
    assert (y.shape, counts.tolist()) == ((0, 1), [2**60])


def test_long_sums_stay_accurate(client):
    x = np.full(3 * 2**20, 0.1, np.float32)
    for shape in [(-1, 1), (-1, 3), (-1, 48)]:
        mean = client.run("reduce_mean", x.reshape(shape), axes=[0])
        np.testing.assert_allclose(mean, 0.1, rtol=1e-6)
    np.testing.assert_allclose(client.run("cum_sum", x, axis=0), exact(x).cumsum(), rtol=1e-7)


def test_nan_is_the_extreme_in_both_directions(run):
    x = np.float32([[1, np.nan, np.inf, np.nan, -np.inf]] * 2)
    for op in ["arg_max", "arg_min"]:
        assert run(op, x, axis=1, keepdims=0).tolist() == [1, 1]
        assert run(op, x.T, keepdims=0, select_last_index=1).tolist() == [3, 3]
    assert np.isnan(run("reduce_min", x, axes=[1])).all()


def test_log_sum_exp_does_not_overflow(run):
    x = np.float32([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0], [np.nan, np.inf]])
    expected = [1e4 + np.log(2), -np.inf, np.inf, np.nan]
    assert_near(run("reduce_log_sum_exp", x, axes=[1], keepdims=0), expected, "float32")
    assert_near(run("log_cum_sum_exp", x, axis=1)[:, 1], expected, "float32")


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5, 9), 1), ((2, 40, 3), 1), ((4100, 8), 0), ((LONG,), 0)]
)
def test_softmax_of_any_line_bears_a_large_offset(run, rng, shape, axis):
    x = random_array(rng, "float32", shape) + np.float32(1e6)
    expected = log_softmax(x, axis)
    assert_near(run("log_softmax", x, axis=axis), expected, "float32")
    np.testing.assert_allclose(run("softmax", x, axis=axis), np.exp(expected), rtol=1e-5)


@pytest.mark.parametrize("shape", [(20, 1), (20, 9), (LONG, 1)])
def test_the_log_of_a_near_certainty_is_not_rounded_to_zero(run, shape):
    x = np.full(shape, -40, np.float32)
    x[5] = 0
    y = run("log_softmax", x, axis=0)
    np.testing.assert_allclose(y[5], -(shape[0] - 1) * np.exp(-40), rtol=1e-5)


@pytest.mark.parametrize("length", [3, 50, LONG])
def test_normalizations_of_any_length_bear_a_large_offset(run, rng, length):
    x = random_array(rng, "float32", (1, 2, length)) + np.float32(1e6)
    scale, bias = np.float32([2, -3]), np.float32([1, 0])
    expected = standardize(x, 2) * scale[:, None] + bias[:, None]
    assert_near(run("instance_normalization", x, scale, bias), expected, "float32")
    y = run("batch_normalization", x, scale, bias, bias, scale, training_mode=1)
    assert_near(y, expected, "float32")
    y = run("group_normalization", x, scale, bias, num_groups=1)
    assert_near(y, standardize(x, (1, 2)) * scale[:, None] + bias[:, None], "float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("scales", "biases"), [((3, 4), (4,)), ((2, 1, 4), ()), ((), (2, 3, 1))])
def test_the_scale_and_bias_of_a_layer_broadcast(run, rng, dtype, scales, biases):
    x, scale, bias = (random_array(rng, dtype, shape) for shape in [(2, 3, 4), scales, biases])
    y, mean = run("layer_normalization", x, scale, bias, axis=1, outputs=["y", "mean"])
    assert_near(y, standardize(x, (1, 2)) * exact(scale) + exact(bias), dtype)
    assert_near(mean, exact(x).mean((1, 2), keepdims=True), "float32")
    root = np.sqrt((exact(x) ** 2).mean((1, 2), keepdims=True) + 1e-5)
    assert_near(run("rms_normalization", x, scale, axis=1), exact(x) / root * exact(scale), dtype)


@pytest.mark.parametrize("p", [1, 2])
def test_a_norm_may_lie_outside_the_range_of_the_dtype(run, p):
    x = np.float32([[3e38, -3e38], [1e-44, 1e-44], [0, 0], [3, 4]])
    expected = np.nan_to_num(exact(x) / np.linalg.norm(exact(x), p, axis=1, keepdims=True))
    assert_near(run("lp_normalization", x, p=p), expected, "float32")
    assert_near(run("lp_normalization", x.T, p=p, axis=0), expected.T, "float32")


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable_for_every_dtype(run, rng, dtype, descending):
    values = random_array(rng, dtype, 9)
    if is_float(dtype):
        values[:5] = [0.0, -0.0, np.nan, np.inf, -np.inf]
    x = rng.choice(values, (2, 40, 3))
    order = stable_order(x, 1, descending)
    expected = np.take_along_axis(x, order, 1)
    assert_same(run("argsort", x, axis=1, descending=descending), order)
    assert run("sort", x, axis=1, descending=descending).tobytes() == expected.tobytes()
    best, indices = run("top_k", x, k=7, axis=-2, largest=descending)
    assert best.tobytes() == expected[:, :7].tobytes()
    assert_same(indices, order[:, :7])


@pytest.mark.parametrize(
    ("dtype", "nans"),
    [
        ("float16", np.array([0x7E00, 0xFE00, 0x7F55], np.uint16)),
        ("bfloat16", np.array([0x7FC0, 0xFFC0, 0x7FD5], np.uint16)),
        ("float32", np.array([0x7FC00000, 0xFFC00000, 0x7FD55555], np.uint32)),
    ],
)
def test_a_quiet_nan_that_is_only_moved_keeps_its_bits(run, dtype, nans):
    x = nans.view(DTYPES[dtype])
    beside_ones = np.stack([np.ones_like(x), x], 1)
    results = {
        "sort": run("sort", x),
        "top_k": run("top_k", beside_ones, k=1)[0],
        "cast": run("cast", run("cast", x, to="float32"), to=dtype),
        "where": run("where", np.ones(3, bool), x, np.ones_like(x)),
    }
    for name, y in results.items():
        assert y.tobytes() == nans.tobytes(), name


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_long_rows_are_sorted_whatever_their_pattern(client, rng, dtype):
    rising = np.arange(140_000)
    outliers = np.where(rising % 1000 < 50, 2**40, rising % 7)
    for pattern in [rising[::-1], outliers, rising * 0, rng.integers(-(2**40), 2**40, rising.size)]:
        x = np.stack([pattern, -pattern]).astype(dtype)
        order = np.argsort(x, kind="stable")
        assert_same(client.run("argsort", x), order)
        assert_same(client.run("sort", x), np.take_along_axis(x, order, 1))
        assert_same(client.run("top_k", x, k=300, largest=0)[1], order[:, :300])


UNIQUE_OUTPUTS = ["y", "indices", "inverse_indices", "counts"]


@pytest.mark.parametrize(
    ("dtype", "axis"), [("float32", None), ("bool", 0), ("int8", 1), ("uint64", -1), ("float64", 0)]
)
def test_unique_agrees_with_numpy(run, rng, dtype, axis):
    x = rng.choice(random_array(rng, dtype, 3), (3, 1, 5))
    for i in range(3):
        x = x.take(rng.integers(0, x.shape[i], x.shape[i] + 4), i)
    y, indices, inverse, counts = np.unique(x, True, True, True, axis=axis)
    expected = (y, indices, inverse.ravel(), counts)
    attrs = {} if axis is None else {"axis": axis}
    for got, want in zip(run("unique", x, outputs=UNIQUE_OUTPUTS, **attrs), expected, strict=True):
        assert_same(got, want)
    met = np.argsort(indices)
    expected = (y.take(met, axis or 0), indices[met], np.argsort(met)[inverse.ravel()], counts[met])
    results = run("unique", x, sorted=0, outputs=UNIQUE_OUTPUTS, **attrs)
    for got, want in zip(results, expected, strict=True):
        assert_same(got, want)


def test_unique_takes_all_nans_and_both_zeros_as_alike(run):
    y, counts = run("unique", np.float32([np.nan, -0.0, 1, 0, -np.nan]), outputs=["y", "counts"])
    assert (y.tobytes(), counts.tolist()) == (np.float32([-0.0, 1, np.nan]).tobytes(), [2, 1, 2])
    assert run("unique", np.float32(7)).tolist() == [7]


@pytest.mark.parametrize("ignored", [1, -100])
def test_an_ignored_label_adds_neither_loss_nor_weight(run, ignored):
    scores = np.float32([[1, 2, 3], [np.nan, 0, 0], [0, 5, 1]])
    weights = np.float32([1, 2, 3])
    losses = -log_softmax(scores, 1)[[0, 2], [2, 0]] * [3, 1]
    labels = np.int8([2, ignored, 0])
    y = run("softmax_cross_entropy_loss", scores, labels, weights, ignore_index=ignored)
    assert_near(y, losses.sum() / 4, "float32")


X = np.zeros((2, 4, 3), np.float32)
FOUR = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("reduce_sum", [X], {"axes": [3]}, "axes"),
        ("reduce_sum", [X], {"axes": [1, -2]}, "axes"),
        ("arg_max", [X[:, :0]], {"axis": 1}, "at least one element"),
        ("cum_sum", [X], {"axis": -4}, "axis"),
        ("softmax", [np.float32(1)], {}, "axis"),
        ("top_k", [X], {"k": 4}, "k is 4, but must be from 0 to 3"),
        ("top_k", [X], {"k": -1}, "k is -1"),
        ("layer_normalization", [X, FOUR], {}, r"scale has shape \[4\]"),
        ("layer_normalization", [X, FOUR[:3]], {"stash_type": "int32"}, "stash_type is int32"),
        ("group_normalization", [X, FOUR, FOUR], {"num_groups": 3}, "divide the 4 channels"),
        ("group_normalization", [X, FOUR, FOUR], {"num_groups": 0}, "must be positive"),
        ("instance_normalization", [X, FOUR, FOUR[:2]], {}, r"b has shape \[2\]"),
        ("instance_normalization", [FOUR, FOUR, FOUR], {}, r"\[batch, channels"),
        ("batch_normalization", [X, FOUR, FOUR, FOUR, FOUR[:1]], {}, "input_var has shape"),
        ("lp_normalization", [X], {"p": 3}, "p is 3"),
        ("mean_variance_normalization", [X], {}, "axes"),
        ("negative_log_likelihood_loss", [X, [0, 1]], {}, r"without the classes, \[2,3\]"),
        ("negative_log_likelihood_loss", [X[0], [0, 1, 3, 0]], {}, r"target\[2\] is 3, but"),
        ("softmax_cross_entropy_loss", [X[0], [0, -1, 0, 0]], {"ignore_index": -2}, r"labels\[1\]"),
        ("softmax_cross_entropy_loss", [X[0, :, :0], [0, 0, 0, 0]], {}, "has 0 classes"),
    ],
)
def test_bad_arguments_are_refused(run, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        run(op, *inputs, **attrs)
