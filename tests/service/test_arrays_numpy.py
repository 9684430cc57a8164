"""Seeded random expressions of remote arrays give NumPy's values, dtypes, shapes and errors."""

import operator
import re

import numpy as np
import pytest

from array_judge import ALL_DTYPES, BFLOAT16, Judge, attempt, cases, edges, pick, small
from tensord import xp

EXACT_UNARY = cases("""
    absolute; fabs; ceil; floor; trunc; rint; sign; signbit; negative; positive; conjugate; square
    invert; logical_not; isnan; isinf; isfinite; sqrt; reciprocal
""")
ROUNDED_UNARY = cases("""
    exp; exp2; expm1; log; log2; log10; log1p; sin; cos; tan; sinh; cosh; tanh; arcsin; arccos
    arctan; arcsinh; arccosh; arctanh; cbrt; deg2rad; rad2deg
""")
EXACT_BINARY = cases("""
    add; subtract; multiply; divide; floor_divide; remainder; fmod; divmod; maximum; minimum; fmax
    fmin; equal; not_equal; less; less_equal; greater; greater_equal; logical_and; logical_or
    logical_xor; bitwise_and; bitwise_or; bitwise_xor; left_shift; right_shift; copysign; nextafter
    heaviside
""")
ROUNDED_BINARY = cases("""
    power; float_power; arctan2; hypot; logaddexp
""")
OPERATORS = cases("""
    add; sub; mul; truediv; floordiv; mod; pow; and_; or_; xor; lshift; rshift
""")
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
SCALARS = [
    True,
    0,
    1,
    2,
    -3,
    200,
    70000,
    2**63,
    0.5,
    -2.0,
    np.float32(2),
    np.int8(3),
    np.float64(2),
]


@pytest.fixture
def judge(client):
    return Judge(client)


@pytest.fixture
def rounds(pytestconfig):
    """`rounds(n)` counts fewer under a sanitizer."""
    return lambda count: range(count // 5 if pytestconfig.getoption("--sanitized") else count)


def some_shape(rng, least=0, most=4):
    return tuple(
        pick(rng, [0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5]) for _ in range(rng.integers(least, most + 1))
    )


def some_axis(rng, rank):
    return int(
        rng.integers(-rank - 1, rank + 1)
        if rng.random() < 0.1 or not rank
        else rng.integers(-rank, rank)
    )


def some_axes(rng, rank):
    several = tuple(int(axis) for axis in rng.permutation(rank)[: rng.integers(rank + 1)])
    return pick(rng, [None, some_axis(rng, rank), some_axis(rng, rank), several])


def partner(rng, shape):
    """A shape that mostly broadcasts with this one."""
    kept = shape[rng.integers(len(shape) + 1) :]
    return tuple(pick(rng, [size] * 8 + [1, 1, 1, size + 1]) for size in kept)


def test_functions_of_one_array(judge):
    for name in EXACT_UNARY + ROUNDED_UNARY:
        for dtype in ALL_DTYPES:
            x = edges(dtype)
            if name == "reciprocal" and dtype.kind in "biu":
                x = x[x != 0]  # NumPy's answer is the processor's for an infinity.
            ulps = 8 * (name in ROUNDED_UNARY)
            judge.check(f"{name}({dtype})", getattr(np, name), x, ulps=ulps, scale=1e-30)
    judge.finish()


def test_functions_of_two_arrays(judge, rng, rounds):
    for name in EXACT_BINARY + ROUNDED_BINARY:
        pairs = [(pick(rng, ALL_DTYPES), pick(rng, ALL_DTYPES)) for _ in rounds(10)]
        pairs += [(np.dtype("u8"), np.dtype("i1")), (np.dtype("i8"), np.dtype("u8"))]
        for a, b in pairs + [(dtype, dtype) for dtype in ALL_DTYPES]:
            x, y = edges(a)[:, None], edges(b)
            if name == "power" and b.kind == "i":
                y = y[y >= 0]  # The client cannot refuse what it cannot see.
            ulps = 8 * (name in ROUNDED_BINARY)
            judge.check(f"{name}({a}, {b})", getattr(np, name), x, y, ulps=ulps, scale=1e-30)
    judge.finish()


def test_operators_promote_and_broadcast(judge, rng, rounds):
    for _ in rounds(1500):
        name = pick(rng, OPERATORS + COMPARISONS + ["i" + name.strip("_") for name in OPERATORS])
        x = small(rng, some_shape(rng, least=1), pick(rng, ALL_DTYPES))
        y = small(rng, partner(rng, x.shape), pick(rng, ALL_DTYPES))
        y = pick(rng, [y, y, y.tolist(), pick(rng, SCALARS), pick(rng, SCALARS)])
        sizes = zip(x.shape[::-1], np.shape(y)[::-1], strict=False)
        if name[0] == "i" and any(a != b and 1 not in (a, b) for a, b in sizes):
            continue  # The dtypes may be wrong too, and either mistake may be named.
        operands = [x, y]
        remote = [judge.hidden(x), pick(rng, [y, judge.hidden(y)])]
        if name[0] != "i" and rng.random() < 0.5:
            operands, remote = operands[::-1], remote[::-1]
        if "pow" in name and isinstance(operands[1], np.ndarray | list):
            operands[1] = abs(np.asarray(operands[1]))
            remote[1] = judge.hidden(np.asarray(operands[1]))
        if "pow" in name and not x.size:
            continue  # NumPy refuses a negative power only when it meets an element.
        label = (
            f"{name}{[getattr(each, 'dtype', each) for each in operands]} {x.shape}, {np.shape(y)}"
        )
        judge.check(label, getattr(operator, name), *operands, remote=remote, ulps=4)
    judge.finish()


def some_key(rng, shape):
    key, axis = [], 0
    common = some_shape(rng, most=2)
    while rng.random() < (0.85 if axis < len(shape) else 0.15):
        size = shape[axis] if axis < len(shape) else 2
        kind = pick(rng, "iiissssaaaammnneb")
        reach = size + (rng.random() < 0.04)
        if kind == "i":
            key.append(int(rng.integers(-reach, max(reach, 1))))
        elif kind == "s":
            bounds = [pick(rng, [None, int(rng.integers(-7, 8))]) for _ in "ab"]
            key.append(slice(*bounds, pick(rng, [None, None, 1, 2, 3, -1, -1, -2, -5, 10**20])))
        elif kind == "a":
            ids = np.asarray(rng.integers(-reach, max(reach, 1), partner(rng, common)))
            key.append(pick(rng, [ids, ids.astype("i1"), abs(ids).astype("u8") // 2, ids.tolist()]))
        elif kind == "m":
            sizes = shape[axis : axis + rng.integers(1, 3)] if reach == size else (size + 1,)
            key.append(np.asarray(rng.random(sizes) < 0.6))
            axis += len(sizes) - 1
        else:
            key.append({"n": None, "e": ..., "b": bool(rng.random() < 0.8)}[kind])
            axis = max(axis, len(shape) - 1) - 1 if kind == "e" else axis - 1
        axis += 1
    return tuple(key)


def is_valid(x, key):
    try:
        x[key]
    except IndexError:
        return False
    return True


def some_indexing(judge, rng):
    """An array and a key, and their remote forms. What is valid may be hidden from the client."""
    x = small(rng, some_shape(rng), pick(rng, ALL_DTYPES))
    if x.dtype.kind != "b":
        x = np.arange(x.size).reshape(x.shape).astype(x.dtype)
    key = some_key(rng, x.shape)
    remote, remote_key = judge.hidden(x), key
    if is_valid(x, key):
        if x[key].size:
            remote_key = [pick(rng, [item, judge.hidden(item)]) for item in key]
        if x.ndim and x[key].size and rng.random() < 0.3:
            remote = remote[judge.hidden(np.ones(len(x), bool))]  # Its length is then unknown.
    return x, key, remote, remote_key


@pytest.mark.filterwarnings("error:Out of bound index:DeprecationWarning")
def test_indexing(judge, rng, rounds):
    for _ in rounds(1500):
        x, key, remote, remote_key = some_indexing(judge, rng)
        label = f"{remote}[{key}] of {x.shape}"
        judge.check(label, lambda x, *key: x[key], x, *key, remote=[remote, *remote_key])
    judge.finish()


def test_assignment(judge, rng, rounds):
    def assigned(x, value, *key):
        x[key] = value
        return x

    for _ in rounds(800):
        x, key, remote, remote_key = some_indexing(judge, rng)
        if not is_valid(x, key):
            continue
        shape = np.shape(x[key])
        if None in remote[tuple(remote_key)].shape or len(shape) < 2:
            shape = pick(rng, [(), shape])
        else:
            shape = partner(rng, shape)
        value = pick(rng, [abs(small(rng, shape, "i2")), abs(small(rng, shape, "f4")), 1])
        operands = [remote, judge.hidden(value), *remote_key]
        label = f"{remote}[{key}] = {np.shape(value)} of {x.shape}"
        judge.check(label, assigned, x, value, *key, remote=operands)
    judge.finish()


REDUCTIONS = cases("""
    sum; prod; mean; var; std; max; min; any; all; ptp; count_nonzero; argmax; argmin; cumsum
    cumprod; median; nansum; nanmean; nanmax; nanmin
""")


def test_reductions(judge, rng, rounds):
    for _ in rounds(1200):
        name = pick(rng, REDUCTIONS)
        x = small(rng, some_shape(rng, most=3), pick(rng, ALL_DTYPES))
        if x.dtype.kind == "f" and x.size and rng.random() < 0.3:
            x.flat[rng.integers(x.size)] = np.nan
        if x.dtype == BFLOAT16 and name in ("var", "std", "median", "nanmean"):
            continue  # NumPy rounds to bfloat16 at each step of these.
        if name in ("prod", "cumprod") and x.dtype.itemsize == 2:
            x = np.asarray(
                np.sign(x)
            )  # A half float would overflow in one order and not in another.
        options = {"axis": some_axes(rng, x.ndim)}
        if name in ("median", "nanmean") and not (x.size and x.ndim and options["axis"] != ()):
            continue  # NumPy's own answers here are accidents, which differ by dtype.
        if "cum" not in name and rng.random() < 0.4:
            options["keepdims"] = True
        if name in ("var", "std") and rng.random() < 0.5:
            options["ddof"] = 1
        if name in ("sum", "cumsum") and x.dtype.kind != "f" and rng.random() < 0.3:
            options["dtype"] = pick(rng, [np.int8, np.float32, np.bool_])
        method = rng.random() < 0.5

        def call(x, name=name, options=options, method=method):
            if method and hasattr(np.ndarray, name):
                return getattr(x, name)(**options)
            return getattr(np, name)(x, **options)

        judge.check(f"{name}({x.dtype}{x.shape}, {options})", call, x, ulps=8, scale=1)
    judge.finish()


#: Of x, a y of the same shape, a w that may broadcast, two axes, some axes, a count and a shape.
FUNCTIONS = cases("""
    x.reshape(shape); x.reshape(-1, n); x.reshape(x.shape[::-1], order="F"); x.ravel(); x.T; x.mT
    x.transpose(axes); np.moveaxis(x, a, b); x.swapaxes(a, b); np.expand_dims(x, a); x.squeeze()
    np.squeeze(x[None], 0); np.broadcast_to(w, x.shape); np.broadcast_arrays(x, w); np.flip(x, axes)
    np.concatenate([x, y], a); np.concat([x, w], axis=None); np.concatenate([x, w])
    np.vstack([x, y]); np.stack([x, y], a); np.hstack([x, y]); np.unstack(x, axis=a)
    np.split(x, 2, a); np.roll(x, n); np.split(x, [1, n], a); np.roll(x, (n, -7), (a, b))
    np.tile(x, shape); np.repeat(x, n, a); x.repeat(2); np.repeat(x.ravel(), (y.ravel() > 0) * 2)
    np.tril(x, n - 1); np.triu(x, -n); np.pad(x, (1, n)); np.pad(x, n, "edge")
    np.pad(x, n, "reflect"); np.pad(x, n, mode="wrap"); np.sort(x, a)
    np.argsort(x, a, kind="stable"); np.take(x, [0, -1], a); np.nonzero(x)
    np.take_along_axis(x, np.argsort(y, a, kind="stable"), a); np.where(x, y, w)
    np.where(w, x, 2.5); np.argwhere(x); np.unique(x, True, True, True); np.unique(x)
    np.unique_counts(x); np.isin(x, w); np.unique_all(x); np.searchsorted(np.sort(x.ravel()), y)
    np.diff(x, n, a); np.diff(x, prepend=1); np.searchsorted(np.sort(x, None), w, side="right")
    np.clip(x, 1, 2); x.clip(w, 2); x.clip(max=y); x.astype(bool); abs(x).astype(y.dtype)
    np.round(x / 4, 1); x.round(); np.isclose(x, w); np.nan_to_num(x / y); x @ y.mT; x @ w; w @ x
    np.dot(x, y.T); np.inner(x, y); np.outer(x, w); np.tensordot(x, y, ([a], [a]))
    np.tensordot(x, y.T, 1); np.vecdot(x, y, axis=a); x.trace(n - 1); x.diagonal(1 - n, a, b)
    np.einsum("...i,...i->...", x, w); np.einsum("ij...,kj...", x, y); np.einsum("...ii", x)
    np.linalg.norm(x); np.linalg.norm(x, 1, a); np.linalg.norm(x, np.inf, a)
    np.linalg.vector_norm(x, axis=a, ord=3); np.linalg.matrix_norm(x, ord=1); np.linalg.cross(x, y)
    np.cumulative_sum(x, axis=a, include_initial=True); np.zeros_like(x)
    np.full_like(x, 3, y.dtype); np.add.reduce(x); np.maximum.reduce(x, a); np.multiply.outer(x, w)
    np.add(x, y, dtype="f8"); np.add(x, x, out=y); np.add(x, 1, out=x, where=y > 0)
    np.meshgrid(x, w); np.append(x, w); x.max(a, initial=1); x.view(f"u{x.itemsize}") > 0
    x[x > 0].sum(); np.mean(x, a, None, None, True); np.sum(a=x); np.tile(A=x, reps=2); x.imag
""")


NEED_SIZES = r"squeeze\(\)|unstack|split\(x, 2|trace|diagonal|\.shape"


def test_other_functions(judge, rng, rounds):
    for text in FUNCTIONS:
        code = compile(text, "<case>", "eval")
        for _ in rounds(8):
            dtypes = [dtype for dtype in ALL_DTYPES if dtype != BFLOAT16]
            x = small(rng, some_shape(rng, least=1, most=3), pick(rng, dtypes))
            y = small(rng, x.shape, pick(rng, dtypes))
            w = small(rng, partner(rng, x.shape), pick(rng, dtypes))
            given = {"a": some_axis(rng, x.ndim), "b": some_axis(rng, x.ndim)}
            given |= {"axes": some_axes(rng, x.ndim), "n": int(rng.integers(4))}
            given["shape"] = pick(rng, [x.shape[::-1], some_shape(rng, most=3)])
            if "take(" in text and not x.size:
                continue  # NumPy's take checks its indices otherwise than its indexing.

            def call(x, y, w, code=code, given=given):
                return eval(code, {"np": np, "x": x, "y": y, "w": w, **given})

            label = f"{text} {x.dtype}{x.shape} {y.dtype} {w.dtype}{w.shape} {given}"
            judge.check(label, call, x, y, w, ulps=8, scale=1)
            if x.size and not re.search(NEED_SIZES, text):
                with np.errstate(all="ignore"):
                    valid = not isinstance(attempt(call, (x, y, w)), Exception)
                if valid:  # Once more, with a first axis whose size the client does not know.
                    rows = judge.hidden(np.ones(len(x), bool))
                    remote = [judge.remote(x)[rows], judge.remote(y)[rows], judge.hidden(w)]
                    judge.check(f"masked {label}", call, x, y, w, remote=remote, ulps=8, scale=1)
    judge.finish()


CREATIONS = cases("""
    arange(5); arange(2, 11, 3); arange(5, 0, -2); arange(3, 1); arange(0.5, 2, 0.25)
    arange(4, dtype="f2"); arange(1, 2, 0); linspace(0, 1, 7); linspace(2, -3, 4, endpoint=False)
    linspace(-4, 4, 6, dtype="i4"); linspace(1, 2, 1); eye(3); eye(2, 4, k=1, dtype="i1")
    zeros((2, 0)); ones(3, dtype=bool); ones(-1); full((2, 2), 7); full(2, 0.5, dtype="f4")
    full(2, 300, dtype="u1"); asarray([[1, 2.5]]); asarray([1, 2], dtype="u2"); asarray(True)
""")


def test_creation(judge, client):
    for text in CREATIONS:
        call = f"m.{text[:-1]}, device=device)"
        judge.check(
            text,
            lambda m, device, call=call: eval(call),
            np,
            "cpu",
            remote=[xp, client],
            ulps=2,
            scale=1,
        )
    judge.finish()


STEPS = cases("""
    x + y; x - 1; x * y; 2 * x; x // 2; x % 3; -x; abs(x); x > y; x == 1; ~(x < 1); x.T; x[::-1]
    x[..., 1:]; x[None]; x[0]; x[..., [0, -1]]; x[x > 0]; x.ravel(); x.sum(-1)
    x.max(0, keepdims=True); x.astype("f4"); x.astype("i2"); np.where(x > 0, x, y); np.maximum(x, y)
    np.stack([x, x + 1], -1); np.concatenate([x, x]); np.sort(x); x.cumsum(0); x @ x.T; x.argmax(-1)
    np.clip(x, -2, 2); x.reshape(-1, 1); np.roll(x, 1, 0); np.tile(x, 2); x[:, None] * y; np.diff(x)
    x.any(0)
""")


def test_random_programs(judge, rng, rounds):
    """Chains of steps that share their parts, which the server folds and fuses."""
    for _ in rounds(150):
        shape = tuple(rng.integers(2, 5, rng.integers(1, 4)))
        pool = [small(rng, shape, pick(rng, ["f4", "f8", "i4", "i1", "u1"])) for _ in range(2)]
        first, program = list(pool), []
        while len(program) < 8:
            step = (pick(rng, STEPS), pick(rng, [-1, -2]), pick(rng, range(len(pool))))
            try:
                result = run_step(pool, *step)
            except (IndexError, TypeError, ValueError, OverflowError):
                continue
            if result.ndim and 0 < result.size < 500 and abs(result.astype("f8")).max() < 1000:
                pool.append(result)
                program.append(step)

        def run(*pool, program=program):
            for step in program:
                pool += (run_step(pool, *step),)
            return pool[-3:]

        judge.check(f"{program} of {[(x.dtype, x.shape) for x in first]}", run, *first)
    judge.finish()


def run_step(pool, text, x, y):
    return eval(text, {"np": np, "x": pool[x], "y": pool[y]})
