"""Makes seeded graphs at random, each node with NumPy's way of computing it."""

import dataclasses
import math

import numpy as np

SIZES = (0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 17, 33)
MOST_ELEMENTS = 3000
FLOATS = ("float32", "float32", "float32", "float64", "float16")
INTEGERS = ("int32", "int64", "uint8")


def wide(function):
    """Computes floats in float64, and rounds once."""

    def rounded(x, *others):
        if x.dtype.kind != "f":
            return np.asarray(function(x, *others)).astype(x.dtype)
        return np.asarray(function(*(np.asarray(a, "f8") for a in (x, *others)))).astype(x.dtype)

    return rounded


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def cast(x, dtype):
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        whole = [
            0 if v != v else int(min(max(v, limits.min), limits.max)) for v in x.ravel().tolist()
        ]
        return np.array(whole, dtype).reshape(x.shape)
    return x.astype(dtype)


SMOOTH = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=["f8"]),
    "neg": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
}
ROUGH = {"sqrt": np.sqrt, "log": np.log, "floor": np.floor, "reciprocal": np.reciprocal}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}


@dataclasses.dataclass
class Step:
    op: str
    inputs: list
    output: str
    attrs: dict
    compute: object


class RandomGraph:
    """`loose` holds what fusion may round otherwise; nothing discontinuous reads those."""

    def __init__(self, seed, length):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.values, self.steps, self.loose = {}, {}, [], set()
        shape = [self.pick(SIZES[seed % 4 != 0 :]) for _ in range(self.rng.integers(4))]
        self.main = [self.input(shape, self.pick(FLOATS if seed % 5 else INTEGERS))]
        makers = [self.unary] * 3 + [self.binary] * 4 + [self.view] * 3
        makers += [self.select, self.convert, self.scale, self.reduce, self.along, self.concat]
        makers += [self.gather, self.dense_layer, self.pooled_lookup, self.reshape_by_shape]
        with np.errstate(all="ignore"):
            while len(self.steps) < length:
                x = self.pick(self.main[-3:])
                y = self.pick(makers)(x, self.values[x])
                if y and self.values[y].size <= MOST_ELEMENTS and self.values[y].ndim <= 5:
                    self.main.append(y)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def given(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.values[name] = np.asarray(array)
        return name

    def input(self, shape, dtype):
        if np.dtype(dtype).kind != "f":
            return self.given(self.rng.integers(-100, 100, shape).astype(dtype))
        x = np.asarray(self.rng.standard_normal(shape))
        if self.rng.random() < 0.3:
            special = self.rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
            x = np.where(self.rng.random(shape) < 0.1, special, x)
        return self.given(x.astype(dtype))

    def add(self, op, inputs, compute, loose=False, **attrs):
        name = f"v{len(self.steps)}"
        self.steps.append(Step(op, inputs, name, attrs, compute))
        self.values[name] = np.asarray(compute(*(self.values[x] for x in inputs)))
        if loose or self.loose.intersection(inputs):
            self.loose.add(name)
        return name

    def partner(self, x):
        """An earlier value, or a new input, that broadcasts against x."""
        alike = [
            n
            for n in self.main
            if (self.values[n].shape, self.values[n].dtype) == (x.shape, x.dtype)
        ]
        if self.rng.random() < 0.4:
            return self.pick(alike)
        shape = [self.pick((size, size, 1 if size != 1 else 3)) for size in x.shape]
        return self.input(shape[self.rng.integers(x.ndim + 1) :], x.dtype)

    def axis(self, x):
        return int(self.rng.integers(-x.ndim, x.ndim))

    def unary(self, name, x):
        if x.dtype.kind != "f":
            return self.add("abs", [name], np.abs)
        op, function = self.pick([*SMOOTH.items(), *([] if name in self.loose else ROUGH.items())])
        return self.add(op, [name], wide(function))

    def binary(self, name, x):
        ops = list(BINARY.items())
        operands = list(map(str, self.rng.permutation([name, self.partner(x)])))
        if x.dtype.kind == "f" and self.loose.isdisjoint(operands):
            ops.append(("div", np.divide))
        op, function = self.pick(ops)
        return self.add(op, operands, function)

    def select(self, name, x):
        other = self.partner(x)
        if not self.loose.isdisjoint([name, other]):
            return None
        return self.add("where", [self.add("less", [name, other], np.less), name, other], np.where)

    def convert(self, name, x):
        dtype = self.pick(FLOATS + INTEGERS)
        return name not in self.loose and self.add(
            "cast", [name], lambda x: cast(x, dtype), to=dtype
        )

    def scale(self, name, x):
        compute = wide(lambda x: x * 0.5 + 2)
        return x.dtype.kind == "f" and self.add("scale", [name], compute, scale=0.5, bias=2)

    def view(self, name, x):
        kind = self.rng.integers(5)
        if kind == 0 or x.ndim == 0:
            shape = [self.pick((1, 2, 3)), *(self.pick((1, 4)) if n == 1 else n for n in x.shape)]
            return self.add("expand", [name], lambda x: np.broadcast_to(x, shape), shape=shape)
        if kind in (1, 2):
            perm = self.rng.permutation(x.ndim).tolist()
            return self.add("transpose", [name], lambda x: x.transpose(perm), perm=perm)
        axis = self.axis(x) % x.ndim
        if kind == 3:
            shape = (math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
            return self.add("flatten", [name], lambda x: x.reshape(shape), axis=axis)
        start, end, step = self.pick(
            [(1, 99, 1), (0, 99, 2), (0, -1, 1), (-1, -99, -1), (99, 0, -3)]
        )
        part = (*[slice(None)] * axis, slice(start, end, step))
        attrs = {"starts": [start], "ends": [end], "axes": [axis], "steps": [step]}
        return x.shape[axis] < 90 and self.add("slice", [name], lambda x: x[part], **attrs)

    def reshape_by_shape(self, name, x):
        if x.ndim < 2:
            return None
        shape = self.add("shape", [name], lambda x: np.array(x.shape, np.int64))
        attrs = {"starts": [-1], "ends": [-99], "steps": [-1]}
        backwards = self.add("slice", [shape], lambda sizes: sizes[::-1], **attrs)
        return self.add("reshape", [name, backwards], np.reshape, allowzero=1)

    def reduce(self, name, x):
        if x.size == 0 or x.ndim == 0 or x.dtype == np.uint8:
            return None
        axes = sorted({self.axis(x) % x.ndim for _ in range(2)})
        op, function = self.pick([("reduce_sum", np.sum), ("reduce_max", np.max)])
        keep = bool(self.rng.integers(2))
        compute = wide(lambda x: function(x, tuple(axes), keepdims=keep))
        return self.add(op, [name], compute, x.dtype.kind == "f", axes=axes, keepdims=keep)

    def along(self, name, x):
        if x.ndim == 0 or x.dtype.kind != "f":
            return None
        axis = self.axis(x)
        op, compute = self.pick(
            [
                ("softmax", wide(lambda x: softmax(x, axis))),
                ("cum_sum", wide(lambda x: x.cumsum(axis))),
                ("sort", lambda x: np.sort(x, axis, kind="stable")),
            ]
        )
        return self.add(op, [name], compute, axis=axis)

    def concat(self, name, x):
        if x.ndim == 0:
            return None
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.pick(SIZES[:6])
        parts = [name, self.input(shape, x.dtype), name]
        return self.add("concat", parts, lambda *parts: np.concatenate(parts, axis), axis=axis)

    def gather(self, name, x):
        if x.size == 0 or x.ndim == 0:
            return None
        axis = self.axis(x)
        shape = [self.pick(SIZES[:7]) for _ in range(self.rng.integers(3))]
        ids = self.given(self.rng.integers(-x.shape[axis], x.shape[axis], shape))
        return self.add("gather", [name, ids], lambda x, ids: x.take(ids, axis), axis=axis)

    def dense_layer(self, name, x):
        if x.ndim == 0 or x.dtype.name not in ("float32", "float64"):
            return None
        width = self.pick(SIZES)
        w, bias = self.input([x.shape[-1], width], x.dtype), self.input([width], x.dtype)
        # A plain sum, since a BLAS may skip zeros and with them their NaNs.
        compute = wide(lambda x, w: (x[..., None] * w).sum(-2))
        y = self.add("add", [self.add("mat_mul", [name, w], compute, loose=True), bias], np.add)
        op = self.pick(["relu", "tanh", "sigmoid"])
        return self.add(op, [y], wide(SMOOTH[op]))

    def pooled_lookup(self, name, x):
        if x.ndim != 2 or len(x) == 0 or x.dtype.kind != "f":
            return None
        ids = self.given(self.rng.integers(len(x), size=(self.pick(SIZES[:8]), 3)))
        rows = self.add("lookup_table", [name, ids], lambda w, ids: w[ids])
        op, function = self.pick([("reduce_mean", np.mean), ("reduce_max", np.max)])
        return self.add(op, [rows], wide(lambda x: function(x, 1)), True, axes=[1], keepdims=0)
