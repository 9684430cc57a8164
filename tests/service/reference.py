"""What the operators mean, in NumPy and exact arithmetic, and arrays to try them on."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from tensord import DTYPES

ALL = list(DTYPES)
FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = [name for name in ALL if "int" in name]


def is_float(dtype):
    return np.dtype(dtype).name in FLOATS


def random_array(rng, dtype, shape):
    """Returns integers from the whole range of the dtype, or floats of moderate size."""
    dtype = DTYPES[dtype]
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(rng.standard_normal(shape) * 4).astype(dtype)


def random_shape(rng, min_rank=0):
    """Returns a small shape, often with ones and sometimes with a zero."""
    sizes = [0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 9, 17]
    return tuple(int(size) for size in rng.choice(sizes, rng.integers(min_rank, 5)))


def random_offsets(rng, count, end):
    """Returns count + 1 offsets from 0 to `end`; repeats make empty sequences."""
    return np.concatenate([[0], np.sort(rng.integers(0, end + 1, count - 1)), [end]])


def edge_values(dtype):
    """Returns the values of a dtype at which conversions go wrong."""
    dtype = DTYPES[dtype]
    if dtype.kind == "b":
        return np.array([False, True])
    near = [
        2**bits + step for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)
    ]
    # Just above a tie of each narrower float: rounding twice would give the even neighbour.
    near += [2**top + 2 ** (top - bits) + 1 for top in (30, 62) for bits in (8, 11, 24)]
    near += [0, 1, 2, 2049, 65504, 65519, 65520]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        signed = {sign * value for value in near for sign in (1, -1)}
        return np.array(sorted(v for v in signed if limits.min <= v <= limits.max), dtype)
    limits = ml_dtypes.finfo(dtype)
    near += [0.5, 0.999, 1.5, 2.5, 2**-24, 2**-25, 1.5 * 2**-24, 2**-133, 2**-149, 1e39]
    near += [1 + 2**-bits + 2**-40 for bits in (8, 11, 24)] + [1 + 2**-8, 1 + 3 * 2**-11]
    near += [float(limits.max), float(limits.smallest_subnormal), math.inf, math.nan]
    with np.errstate(over="ignore"):
        return np.array([sign * float(v) for v in near for sign in (1, -1)]).astype(dtype)


def assert_same(actual, expected):
    """Requires the same dtype, shape and bits, except that any NaN will do for another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() == expected.tobytes():
        return
    if is_float(expected.dtype):
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(
            np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
        )
    else:
        np.testing.assert_array_equal(
            actual.view(f"u{actual.itemsize}"), expected.view(f"u{actual.itemsize}")
        )


def assert_rounded(actual, exact, dtype, magnitude):
    """Allows one rounding to `dtype`, after float32 or better arithmetic on terms of this size."""
    dtype = DTYPES[dtype]
    assert (actual.dtype, actual.shape) == (dtype, np.shape(exact))
    limits = ml_dtypes.finfo(dtype)
    arithmetic = np.finfo(np.float64 if dtype == np.float64 else np.float32).eps
    allowed = float(limits.eps) / 2 * np.abs(exact) + 8 * float(arithmetic) * magnitude
    excess = np.abs(actual.astype(np.float64) - exact) - allowed
    assert np.all(excess <= float(limits.smallest_subnormal)), f"off by {excess.max()} too much"


def saturate(value, dtype):
    limits = np.iinfo(dtype)
    return 0 if value != value else int(max(limits.min, min(limits.max, value)))


def _round_once(value, dtype):
    if value == 0 or not math.isfinite(value):
        return float(value)
    limits = ml_dtypes.finfo(dtype)
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    spacing = Fraction(2) ** (max(exponent - 1, limits.minexp) - limits.nmant)
    rounded = abs(round(Fraction(value) / spacing) * spacing)
    return math.copysign(math.inf if rounded > float(limits.max) else float(rounded), value)


def cast(x, to):
    to = DTYPES[to]
    if not is_float(x.dtype) and not is_float(to):
        return x.astype(to)
    elements = x.astype(np.float64 if is_float(x.dtype) else object).reshape(-1).tolist()
    if to.kind == "b":
        converted = [element != 0 for element in elements]
    elif to.kind in "iu":
        converted = [saturate(element, to) for element in elements]
    else:
        converted = [_round_once(element, to) for element in elements]
    return np.array(converted, to).reshape(x.shape)


def scale(x, scale=1, bias=0, bias_after_scale=True, activation=None, alpha=0.01):
    """Works on float64 arrays, and on object arrays of exact numbers."""
    y = x * scale + bias if bias_after_scale else (x + bias) * scale
    if activation:
        y = np.where(y < 0, y * alpha if activation == "leaky_relu" else 0, y)
    return np.where(y > 6, 6, y) if activation == "relu6" else y


def unzip(x, lod, length):
    y = np.zeros((len(lod) - 1, length), x.dtype)
    for row, (start, end) in zip(y, itertools.pairwise(lod), strict=True):
        piece = x.reshape(-1)[start:end][:length]
        row[: len(piece)] = piece
    return y


def lookup_table(w, ids, padding_idx=-1):
    padding = (ids == padding_idx) & (padding_idx != -1)
    return np.where(padding[..., None], np.zeros((), w.dtype), w[np.where(padding, 0, ids)])


def embedding_bag(w, ids, offsets, weights=None, mode="sum", padding_idx=-1):
    """Returns float64 for floats; for integers w's dtype, after arithmetic that wraps."""
    wide = np.float64 if is_float(w.dtype) else np.int64 if w.dtype.kind == "i" else np.uint64
    factors = np.ones(len(ids), wide) if weights is None else weights.astype(wide)
    y = np.zeros((len(offsets) - 1, w.shape[1]), wide)
    for bag, (start, end) in enumerate(itertools.pairwise(offsets)):
        kept = start + np.flatnonzero(ids[start:end] != padding_idx)
        rows = w[ids[kept]].astype(wide) * factors[kept, None]
        if len(kept):
            y[bag] = rows.max(axis=0) if mode == "max" else rows.sum(axis=0)
        if len(kept) and mode == "mean" and wide == np.float64:
            y[bag] /= len(kept)
        elif len(kept) and mode == "mean":
            y[bag] = [int(Fraction(total, len(kept))) for total in y[bag].tolist()]
    return y if wide == np.float64 else y.astype(w.dtype)
