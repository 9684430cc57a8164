"""Random ONNX graphs with constant weights, of the kinds that rewrites and fusions look for.

Each node is run alone by ONNX Runtime as it is added, which gives shapes and expected values.
"""

import numpy as np
from onnx import TensorProto

from onnx_models import graph, model, node, onnx_runtime

MOST_ELEMENTS = 40_000


class UnsuitableError(Exception):
    """The layer does not fit the value that was drawn for it."""


def _need(condition):
    if not condition:
        raise UnsuitableError


def _ints(*values):
    return np.array(values, np.int64)


class RandomModel:
    def __init__(self, seed, layers=10):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.values, self.inputs = [], {}, {}, {}
        self.weights = {}  # By shape, to be shared.
        shape = (self.pick(1, 1, 2, 3), self.pick(1, 3, 8, 16, 17, 40), *self.sizes(1, 11, 2))
        self.ends = [self.input(self.floats(*shape))]
        while len(self.ends) <= layers:
            x = self.ends[-1] if self.chance(0.8) else self.pick(*self.ends)
            count = len(self.nodes)
            try:
                self.ends.append(self.pick(*LAYERS)(self, x))
            except UnsuitableError:
                del self.nodes[count:]
        made = [name for n in self.nodes for name in n.output]
        read = {name for n in self.nodes for name in n.input}
        self.outputs = [name for name in made if name not in read or self.chance(0.05)]
        self.source = model(self.nodes, self.inputs, self.outputs, self.constants)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share=0.5):
        return self.rng.random() < share

    def sizes(self, least, most, count):
        return self.rng.integers(least, most + 1, count).tolist()

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def shape(self, x, rank=None):
        _need(rank in (None, self.values[x].ndim))
        return self.values[x].shape

    def axis(self, x):
        return int(self.rng.integers(len(self.shape(x))))

    def named(self, value):
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def input(self, value):
        name = self.named(value)
        self.inputs[name] = value
        return name

    def constant(self, value):
        name = self.named(np.asarray(value, np.float32 if isinstance(value, float) else None))
        self.constants[name] = self.values[name]
        return name

    def weight(self, shape, terms):
        if shape not in self.weights or self.chance():
            self.weights[shape] = self.constant(self.floats(*shape) / np.float32(np.sqrt(terms)))
        name = self.weights[shape]
        return self.add("Identity", name) if self.chance(0.2) else name

    def like(self, x):
        """An earlier value of x's shape, perhaps x itself."""
        return self.pick(*(y for y in [x, *self.ends] if self.shape(y) == self.shape(x)))

    def add(self, op, *operands, captured=(), **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        made = node(op, names, [f"v{len(self.values)}"], **attributes)
        inputs = {name: self.values[name] for name in (*names, *captured) if name}
        (result,) = onnx_runtime(model([made], inputs, made.output), inputs)
        _need(0 < result.size <= MOST_ELEMENTS and np.abs(result).max() < 1e3)
        self.nodes.append(made)
        return self.named(result)

    def activation(self, x):
        if self.chance(0.2):
            return self.add("Clip", x, 0.0, self.pick(6.0, 0.5))
        return self.add(self.pick("Relu", "Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish"), x)

    def residual(self, x):
        operands = self.rng.permutation([x, self.like(x)]).tolist()
        return self.add(self.pick("Add", "Add", "Add", "Mul", "Max"), *operands)

    def broadcast(self, x):
        shape = [size if self.chance(0.4) else 1 for size in self.shape(x)]
        other = self.floats(*shape[self.axis(x) if self.chance() else 0 :])
        return self.add(self.pick("Add", "Mul", "Sub"), *self.pick((x, other), (other, x)))

    def batch_norm(self, x):
        _need(len(self.shape(x)) > 1)
        scale, shift, mean, variance = self.floats(4, self.shape(x)[1])
        return self.add("BatchNormalization", x, scale, shift, mean, np.abs(variance) + 0.5)

    def tail(self, y):
        for layer in (self.batch_norm, self.broadcast, self.residual, self.activation):
            y = layer(y) if self.chance(0.4) else y
        return y

    def conv(self, x):
        _, channels, *size = self.shape(x, 4)
        group = self.pick(1, 1, 1, channels, 2 - channels % 2)
        filters = self.pick(channels, channels, group * self.pick(2, 8, 16, 19, 33))
        if self.chance(0.7):
            kernel = [self.pick(1, 3)] * 2
            window = {"pads": [kernel[0] // 2] * 4}
        else:
            kernel, pads = self.sizes(1, 3, 2), self.sizes(0, 2, 4)
            window = {
                "pads": pads,
                "strides": self.sizes(1, 2, 2),
                "dilations": self.sizes(1, 2, 2),
            }
            _need(min(size) >= 2 * max(kernel) - 1)
        shape = (filters, channels // group, *kernel)
        bias = self.floats(filters) if self.chance() else ""
        w = self.weight(shape, np.prod(shape[1:]))
        return self.tail(self.add("Conv", x, w, bias, group=group, **window))

    def conv_transpose(self, x):
        channels = self.shape(x, 4)[1]
        w = self.weight((channels, 8, 2, 2), channels)
        return self.tail(self.add("ConvTranspose", x, w, strides=[2, 2]))

    def pool(self, x):
        kernel = [self.sizes(1, min(size, 3), 1)[0] for size in self.shape(x, 4)[2:]]
        op = self.pick("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool")
        if op.startswith("Global"):
            return self.add("Mul", x, self.add(op, x))
        window = {"kernel_shape": kernel, "strides": self.sizes(1, 2, 2)}
        window["pads"] = [self.sizes(0, size - 1, 1)[0] for size in kernel * 2]
        if op == "AveragePool":
            window["count_include_pad"] = self.pick(0, 1)
        return self.add(op, x, **window)

    def mat_mul(self, x):
        k = self.shape(x)[-1]
        y = self.add("MatMul", x, self.weight((k, self.pick(k, k, 8, 17, 64, 70)), k))
        return self.tail(y) if len(self.shape(y)) > 1 else y

    def gemm(self, x):
        x = self.add("Flatten", x, axis=self.axis(x))
        flags = {"transA": self.pick(0, 0, 1), "transB": self.pick(0, 1)}
        m, k = self.shape(x)[:: -1 if flags["transA"] else 1]
        n = self.pick(8, 24, 65)
        w = self.weight((n, k) if flags["transB"] else (k, n), k)
        c = self.pick("", self.floats(n), self.floats(m, 1), self.floats(m, n))
        factors = {"alpha": self.pick(1.0, 0.5), "beta": self.pick(1.0, 2.0)}
        return self.add(
            "Reshape", self.tail(self.add("Gemm", x, w, c, **flags, **factors)), _ints(1, m, -1, 1)
        )

    def move(self, x):
        shape, axis = self.shape(x), self.axis(x)
        match self.rng.integers(8):
            case 0:
                return self.add("Concat", x, self.like(x), axis=axis)
            case 1:
                start, step = self.pick((0, 2), (shape[axis] // 2, 1), (-1, -1))
                return self.add("Slice", x, *map(_ints, (start, 10**6 * step, axis, step)))
            case 2:
                return self.add("Transpose", x, perm=self.rng.permutation(len(shape)).tolist())
            case 3:
                self.shape(x, 4)
                return self.add("Transpose", x, perm=self.pick([0, 2, 3, 1], [0, 3, 1, 2]))
            case 4:
                return self.add("Reshape", x, self.rng.permutation(shape))
            case 5:
                return self.add("Gather", x, self.rng.integers(shape[axis], size=3), axis=axis)
            case 6:
                mode = self.pick("constant", "edge")
                return self.add("Pad", x, _ints(*self.sizes(0, 1, 2 * len(shape))), mode=mode)
        self.shape(x, 4)
        scales = np.array([1, 1, 2, self.pick(1, 2)], np.float32)
        return self.add("Resize", x, "", scales, mode=self.pick("nearest", "linear"))

    def reduce(self, x):
        if self.chance(0.3):
            return self.add(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))
        op = self.pick("ReduceMean", "ReduceMax", "ReduceL2")
        y = self.add(op, x, _ints(*{self.axis(x), self.axis(x)}))
        return self.add("Add", x, y) if self.chance(0.7) else y

    def normalize(self, x):
        axes = _ints(self.pick(-1, -1, self.axis(x)))
        d = self.add("Sub", x, self.add("ReduceMean", x, axes)) if self.chance(0.7) else x
        squares = self.add("Pow", d, 2.0) if self.chance() else self.add("Mul", d, d)
        root = self.add("Sqrt", self.add("Add", self.add("ReduceMean", squares, axes), 0.1))
        y = self.add("Div", d, root)
        for op in ("Mul", "Add")[: self.pick(0, 1, 2, 2)]:
            y = self.add(op, y, self.pick(self.floats(self.shape(x)[-1]), self.like(x)))
        return y

    def gelu(self, x):
        erf = self.add("Erf", self.add("Div", x, float(np.sqrt(2))))
        return self.add("Mul", self.add("Mul", self.like(x), self.add("Add", erf, 1.0)), 0.5)

    def attention(self, x):
        self.shape(x, 4)
        q = self.add("Mul", self.add("Tanh", x), 0.5)
        k = self.add("Transpose", self.add("Tanh", self.like(x)), perm=[0, 1, 3, 2])
        scores = self.add("MatMul", q, k)
        for _ in range(self.pick(0, 1, 2, 3)):
            mask = self.floats(*(size if self.chance() else 1 for size in self.shape(scores)))
            op, *operands = self.pick(
                ("Div", scores, 3.0),
                (self.pick("Add", "Sub"), scores, self.input(mask)),
                ("Where", self.input(mask > 0), *self.pick((scores, -9.0), (-9.0, scores))),
            )
            scores = self.add(op, *operands)
        y = self.add("MatMul", self.add("Softmax", scores), self.like(x))
        return self.add("Transpose", y, perm=[0, 2, 1, 3]) if self.chance() else y

    def branch(self, x):
        """Its bodies read values and weights that nodes outside read too."""
        read = self.pick(*[name for n in self.nodes for name in n.input if name] or [x])
        _need(self.values[read].dtype == np.float32)
        tag = f"in{len(self.values)}"
        mean = node("ReduceMean", [read], [f"{tag}m"], keepdims=0)
        return self.add(
            "If",
            self.input(np.array(self.chance(0.8))),
            captured=(x, read),
            then_branch=graph([mean, node("Add", [x, f"{tag}m"], [f"{tag}a"])], [], [f"{tag}a"]),
            else_branch=graph([node("Neg", [x], [f"{tag}b"])], [], [f"{tag}b"]),
        )

    def widen(self, x):
        wide = self.add("Cast", x, to=TensorProto.DOUBLE)
        return self.add("Cast", self.add("Abs", wide), to=TensorProto.FLOAT)


# How often each is drawn.
SHARES = dict.fromkeys(["conv", "move"], 4) | dict.fromkeys(["pool", "mat_mul"], 2)
SHARES |= dict.fromkeys(["conv_transpose", "gemm", "reduce", "normalize", "gelu", "attention"], 1)
SHARES |= dict.fromkeys(["branch", "widen", "activation", "residual", "broadcast", "batch_norm"], 1)
LAYERS = [getattr(RandomModel, name) for name, share in SHARES.items() for _ in range(share)]
