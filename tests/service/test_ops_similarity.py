"""cosine_similarity beside NumPy, on the CPU and on an emulated GPU."""

import re

import numpy as np
import pytest

import tensord
from reference import FLOATS, assert_rounded, assert_same, random_array


def cosines(a, b):
    a, b = (x.astype(np.float64) for x in (a, b))
    a, b = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
    return a @ (b.swapaxes(-1, -2) if b.ndim > 1 else b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((5, 384), (7, 384)),
        ((33,), (33,)),
        ((9,), (2, 4, 9)),
        ((2, 4, 9), (9,)),
        ((2, 1, 3, 17), (4, 5, 17)),
        ((3, 1), (2, 1)),
        ((0, 8), (3, 8)),
    ],
)
def test_every_row_meets_every_other(run, rng, dtype, first, second):
    a, b = random_array(rng, dtype, first), random_array(rng, dtype, second)
    assert_rounded(run("cosine_similarity", a, b), cosines(a, b), dtype, magnitude=1)


def test_parallel_vectors_never_pass_one(run, rng):
    a = random_array(rng, "float32", (60, 19))
    y = run("cosine_similarity", a, np.concatenate([a, -a]))
    assert (y.min(), y.max()) == (-1, 1)


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_lengths_whose_squares_float32_cannot_hold(run, rng, size):
    a = random_array(rng, "float32", (3, 20)) * np.float32(size)
    assert_rounded(run("cosine_similarity", a, a), cosines(a, a), "float32", magnitude=1)


def test_zeros_give_zero_and_nan_stays_in_its_row(run):
    a = np.array([[0, 0], [np.nan, 1], [0, 2]], np.float32)
    assert_same(run("cosine_similarity", a, a[2]), np.array([0, np.nan, 1], np.float32))
    assert_same(run("cosine_similarity", a[:, :0], a[:2, :0]), np.zeros((3, 2), np.float32))


def test_its_best_rows_are_those_of_nearest(run, rng):
    table, query = random_array(rng, "float32", (50, 16)), random_array(rng, "float32", 16)
    scores, ids = run("nearest", table, query, k=5, metric="cosine")
    np.testing.assert_allclose(run("cosine_similarity", query, table)[ids], scores, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ((2, 3), (2, 4), "a has shape [2,3] and b [2,4], but both must end in the same width"),
        ((), (1,), "both must end in the same width"),
        ((2, 1, 4), (3, 1, 4), "axes before the last two must broadcast"),
    ],
)
def test_shapes_that_do_not_fit_are_named(client, first, second, words):
    with pytest.raises(tensord.InvalidArgumentError, match=re.escape(words)):
        client.run("cosine_similarity", np.ones(first), np.ones(second))
