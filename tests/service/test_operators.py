"""Each operator on every dtype beside NumPy, with seeded random arguments."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import reference
import tensord
from reference import (
    ALL,
    FLOATS,
    INTEGERS,
    assert_rounded,
    assert_same,
    random_array,
    random_offsets,
    random_shape,
)
from tensord import DTYPES

ROUNDS = 16
WIDTHS = [0, 1, 3, 8, 17, 64, 100, 384]


def any_integer_dtype(rng, indices):
    fitting = [name for name in INTEGERS if np.iinfo(name).max >= np.max(indices, initial=0)]
    return indices.astype(rng.choice(fitting))


def assert_all_same(parts, expected):
    assert len(parts) == len(expected)
    for part, expected_part in zip(parts, expected, strict=True):
        assert_same(part, expected_part)


@pytest.mark.parametrize("dtype", ALL)
def test_identity(client, rng, dtype):
    assert_same(client.run("identity", reference.edge_values(dtype)), reference.edge_values(dtype))
    for _ in range(ROUNDS):
        x = random_array(rng, dtype, random_shape(rng))
        assert_same(client.run("identity", x), x)


@pytest.mark.parametrize("dtype", ALL)
def test_squeeze(client, rng, dtype):
    for _ in range(ROUNDS):
        x = random_array(rng, dtype, random_shape(rng))
        assert_same(client.run("squeeze", x), x.squeeze())
        if ones := [axis for axis, size in enumerate(x.shape) if size == 1]:
            axes = rng.choice(ones, 3)
            spelled = axes - x.ndim * rng.integers(0, 2, 3)
            assert_same(client.run("squeeze", x, axes=spelled.tolist()), x.squeeze(tuple({*axes})))
            assert_same(client.run("squeeze", x, spelled), x.squeeze(tuple({*axes})))


@pytest.mark.parametrize("dtype", ALL)
def test_split(client, rng, dtype):
    for _ in range(ROUNDS):
        x = random_array(rng, dtype, random_shape(rng, min_rank=1))
        axis = int(rng.integers(-x.ndim, x.ndim))
        total = x.shape[axis]

        cuts = random_offsets(rng, rng.integers(1, 6), total)
        sizes = np.diff(cuts)
        if rng.random() < 0.5:
            sizes[rng.integers(len(sizes))] = -1
        assert_all_same(client.run("split", x, sizes, axis=axis), np.split(x, cuts[1:-1], axis))

        count = rng.choice([n for n in range(1, 18) if total % n == 0])
        parts = client.run("split", x, num_splits=count, axis=axis)
        assert_all_same(parts, np.split(x, count, axis))

        if total:
            size = -(-total // int(rng.integers(1, total + 1)))
            expected = np.split(x, range(size, total, size), axis)
            assert_all_same(client.run("split", x, num_outputs=len(expected), axis=axis), expected)


def test_one_split_repeated_with_a_changing_axis_tensor(client):
    x = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    for axis in [0, 1, 2, 3, -4, 1, 0, -1] * 2:
        expected = np.split(x, 2, axis)
        axis_tensor = np.array([axis], np.int32)
        assert_all_same(client.run("split", x, axis=axis_tensor, num_splits=2), expected)
        resident = client.put("axis", axis_tensor)
        assert_all_same(client.run("split", x, axis=resident, num_splits=2), expected)


@pytest.mark.parametrize("dtype", ALL)
def test_unzip(client, rng, dtype):
    for _ in range(ROUNDS):
        x = random_array(rng, dtype, random_shape(rng, min_rank=1))
        lod = random_offsets(rng, rng.integers(1, 9), rng.integers(x.size + 1))
        length = int(rng.choice(WIDTHS))
        y = client.run("unzip", x, any_integer_dtype(rng, lod), len=length)
        assert_same(y, reference.unzip(x, lod, length))
        assert_same(client.run("unzip", x, lod), reference.unzip(x, lod, x.shape[-1]))


@pytest.mark.parametrize("dtype", ALL)
def test_lookup_table(client, rng, dtype):
    for _ in range(ROUNDS):
        w = random_array(rng, dtype, (rng.integers(1, 200), rng.choice(WIDTHS)))
        ids = np.asarray(rng.integers(0, len(w), random_shape(rng)))
        padding = int(rng.choice([-1, 0, len(w) - 1, len(w) + 5]))
        if padding != -1:
            ids = np.where(rng.random(ids.shape) < 0.3, padding, ids)
        y = client.run("lookup_table", w, any_integer_dtype(rng, ids), padding_idx=padding)
        assert_same(y, reference.lookup_table(w, ids, padding))


@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_embedding_bag(client, rng, dtype, mode):
    weighted, mode = mode == "weighted", mode.replace("weighted", "sum")
    for dense in [False, False, True] * 3:
        w = random_array(rng, dtype, (rng.integers(1, 20), rng.choice(WIDTHS)))
        bags, length = rng.integers(1, 8), rng.integers(0, 12)
        ids = rng.integers(0, len(w), bags * length)
        offsets = np.arange(bags + 1) * length if dense else random_offsets(rng, bags, len(ids))
        weights = random_array(rng, dtype, ids.shape) if weighted else None
        options = {"mode": mode, "padding_idx": int(rng.integers(-1, 2))}

        shape = (bags, length) if dense else ids.shape
        y = client.run(
            "embedding_bag",
            w,
            any_integer_dtype(rng, ids).reshape(shape),
            None if dense else any_integer_dtype(rng, offsets),
            weights.reshape(shape) if weighted else None,
            **options,
        )
        expected = reference.embedding_bag(w, ids, offsets, weights, **options)
        if dtype in FLOATS:
            sizes = np.abs(weights) if weighted else None
            magnitude = reference.embedding_bag(np.abs(w), ids, offsets, sizes, **options)
            assert_rounded(y, expected, dtype, magnitude)
        else:
            assert_same(y, expected)


def scale_options(rng, factors):
    for after, activation in itertools.product(
        [True, False], [None, "relu", "relu6", "leaky_relu"]
    ):
        scale, bias, alpha = (float(factor) for factor in rng.choice(factors, 3))
        slope = {"alpha": alpha} if activation == "leaky_relu" else {}
        yield dict(scale=scale, bias=bias, bias_after_scale=after, activation=activation, **slope)


@pytest.mark.parametrize("dtype", FLOATS)
def test_scale_of_floats(client, rng, dtype):
    for options in scale_options(rng, rng.uniform(-3, 3, 50)):
        for shape in (random_shape(rng), (1000 + rng.integers(64),)):
            x = random_array(rng, dtype, shape)
            exact = reference.scale(x.astype(np.float64), **options)
            magnitude = 9 * (np.abs(x.astype(np.float64)) + 3)
            assert_rounded(client.run("scale", x, **options), exact, dtype, magnitude)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_scale_of_integers_truncates_and_saturates(client, rng, dtype):
    # These factors are exact in binary, so the right answer is the same in any precision.
    for options in scale_options(rng, [-3, -1, -0.75, 0, 0.25, 0.5, 1, 1.5, 2, 100]):
        x = np.concatenate([random_array(rng, dtype, 131), reference.edge_values(dtype)])
        # Only here, float64 holds x but not every fraction of the result.
        x = x[[not 2**45 < abs(element) <= 2**55 for element in x.tolist()]]
        exact = {key: Fraction(v) if type(v) is float else v for key, v in options.items()}
        expected = [
            reference.saturate(y, dtype) for y in reference.scale(x.astype(object), **exact)
        ]
        assert_same(client.run("scale", x, **options), np.array(expected, dtype))


@pytest.mark.parametrize("source", ALL)
def test_cast_to_every_dtype(client, rng, source):
    x = np.concatenate([reference.edge_values(source), random_array(rng, source, 67)])
    for target in ALL:
        assert_same(client.run("cast", x, to=target), reference.cast(x, target))


def test_cast_takes_onnx_numbers(client):
    onnx = "float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 - -"
    for number, name in enumerate([*onnx.split(), "bfloat16"], start=1):
        if name == "-":
            with pytest.raises((tensord.InvalidArgumentError, tensord.UnimplementedError)):
                client.run("cast", [1], to=number)
        else:
            assert client.run("cast", [1], to=number).dtype == DTYPES[name]
