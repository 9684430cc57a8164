"""Element-wise operators, activations and quantisation, beside NumPy and ONNX's reference."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensord
from reference import ALL, FLOATS, INTEGERS, assert_same, random_array
from tensord import DTYPES, Node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, 1e-40, -1e-40, np.inf, -np.inf, np.nan, 3e38, -3e38]


def onnx_reference(op, *inputs, **attrs):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    node = onnx.helper.make_node(op, list(feeds), ["y"], **attrs)
    return ReferenceEvaluator(node).run(None, feeds)[0]


def assert_within_ulps(actual, exact, ulps):
    rounded = exact.astype(actual.dtype)
    plain = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(actual[~plain].astype(float), rounded[~plain].astype(float))
    limits = ml_dtypes.finfo(actual.dtype)
    exponent = np.maximum(np.frexp(exact[plain])[1] - 1, limits.minexp)
    errors = np.abs(actual[plain].astype(float) - exact[plain]) / 2.0 ** (exponent - limits.nmant)
    assert errors.max() <= ulps, f"{errors.max()} ULP at {exact[plain][errors.argmax()]}"


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu(x):
    return x * (np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "reciprocal")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "erf": np.vectorize(math.erf),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize("name", [*FUNCTIONS, "gelu"])
def test_float32_functions_are_accurate_over_the_whole_range(client, rng, name):
    any_bits = rng.integers(0, 1 << 32, 10000, np.uint32).view(np.float32)
    near_zeros_of_sine = np.arange(0, 30000, 7) * (np.pi / 2)
    parts = [SPECIAL, any_bits, rng.uniform(-110, 110, 5000), rng.normal(0, 2, 10000)]
    x = np.concatenate([*parts, near_zeros_of_sine]).astype(np.float32)
    exact = FUNCTIONS.get(name, gelu)(x.astype(float))
    y = client.run(name, x)
    assert_within_ulps(y, exact, 8 if name == "gelu" else 4)
    assert_same(y[x == 0][exact[x == 0] == 0], exact[(x == 0) & (exact == 0)].astype(np.float32))
    order = rng.permutation(len(x))[:5001]
    assert_same(client.run(name, x[order]), y[order])


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_each_float_dtype(run, rng, dtype):
    x = np.concatenate([SPECIAL[:7], [np.nan], rng.normal(0, 1.5, 60)]).astype(DTYPES[dtype])
    for name, function in FUNCTIONS.items():
        assert_within_ulps(run(name, x), function(x.astype(float)), 0.51 if x.itemsize == 2 else 8)
    x = np.array([*SPECIAL, 1.5, -2.5, -0.2]).astype(DTYPES[dtype])
    exact = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "neg": np.negative}
    for name, function in {**exact, "abs": np.abs, "is_nan": np.isnan, "is_inf": np.isinf}.items():
        assert_same(run(name, x), function(x))
    assert_same(run("is_inf", x, detect_positive=False), x == -np.inf)
    assert_same(run("is_inf", x, detect_positive=False, detect_negative=False), x < x)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_arithmetic_and_comparisons_broadcast(run, rng, dtype):
    a, b = random_array(rng, dtype, (3, 1, 37)), random_array(rng, dtype, (2, 37))
    b[b == 0] = 1
    a[0, 0, :5] = b[0, :5]
    if dtype in FLOATS:
        a[1, 0, :3] = b[1, 2:5] = np.nan, np.inf, -np.inf
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "mod": np.mod}
    functions |= {"max": np.maximum, "min": np.minimum, "equal": np.equal, "less": np.less}
    functions |= {"greater": np.greater, "greater_or_equal": np.greater_equal}
    for name, function in functions.items():
        assert_same(run(name, a, b), function(a, b))
    assert_same(run("mod", a, b, fmod=1), np.fmod(a, b))
    assert_same(run("div", a, b), a / b if dtype in FLOATS else (a - np.fmod(a, b)) // b)
    assert_same(run("sign", a), np.sign(a))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_edges(run, rng, dtype):
    limits = np.iinfo(dtype)
    x = random_array(rng, dtype, (5, 1))
    counts = np.array([0, 1, limits.bits - 1, limits.bits, limits.bits + 33, -1]).astype(dtype)
    assert_same(run("bit_shift", x, counts, direction="LEFT"), x << counts)
    assert_same(run("bit_shift", x, counts, direction="RIGHT"), x >> counts)
    assert_same(run("bitwise_xor", x, counts), x ^ counts)
    assert_same(run("bitwise_not", x), ~x)
    if limits.min < 0:
        lowest = np.array([limits.min], dtype)
        assert_same(run("div", lowest, b=-1), lowest)
        assert_same(run("mod", lowest, b=-1), lowest * 0)
        assert_same(run("abs", lowest), lowest)
    for name in ("div", "mod"):
        with pytest.raises(tensord.InvalidArgumentError, match=r"b\[1\] is 0.*divisor"):
            run(name, x, np.array([limits.max, 0], dtype))


def test_pow_mixes_dtypes(run):
    odd = np.int64([(1 << 60) + 1, 1 << 60, 3, -1])
    assert_same(run("pow", np.float32([-1, -1, -2, -4]), odd), np.float32([-1, 1, -8, -0.25]))
    assert run("pow", np.int64([3, -1, 2, 0]), np.int8([39, -3, -1, 0])).tolist() == [
        3**39,
        -1,
        0,
        1,
    ]
    assert run("pow", np.int32([10, 2, 9]), np.float32([9, 40, 0.5])).tolist() == [
        10**9,
        2**31 - 1,
        3,
    ]
    assert run("pow", np.int32([-1]), np.uint64([2**64 - 1])).tolist() == [-1]
    assert_same(run("pow", np.float16([3, 1.5]), np.float64([2, 3])), np.float16([9, 3.375]))


@pytest.mark.parametrize("dtype", ALL)
def test_where_and_casts(run, rng, dtype):
    condition = random_array(rng, "bool", (4, 45))
    x, y = random_array(rng, dtype, (45,)), random_array(rng, dtype, (4, 1))
    assert_same(run("where", condition, x, y), np.where(condition, x, y))
    assert_same(run("cast_like", condition, x), condition.astype(x.dtype))
    assert_same(run("bit_cast", x, to=f"uint{8 * x.itemsize}"), x.view(f"u{x.itemsize}"))


def test_a_bool_from_bits_is_0_or_1(run):
    assert run("bit_cast", np.uint8([0, 1, 2, 255]), to="bool").tobytes() == bytes([0, 1, 1, 1])


def test_clip_shrink_and_sum_lose_nothing(run):
    assert_same(
        run("clip", np.float32([np.nan, -5, 5]), min=-1, max=2), np.float32([np.nan, -1, 2])
    )
    assert run("clip", np.int8([0, 9]), min=5, max=3).tolist() == [3, 3]
    large = np.int64([2**62 + 1, -(2**62) - 1, 1])
    assert run("clip", large, None, np.array(2**62)).tolist() == [2**62, -(2**62) - 1, 1]
    assert run("shrink", large, lambd=1.5, bias=2).tolist() == [2**62 - 1, 1 - 2**62, 0]
    assert run("sum", np.float16([2048]), *[np.float16([1])] * 20).tolist() == [2068]
    assert run("mean", *[np.float16([60000])] * 3).tolist() == [60000]


ACTIVATIONS = [
    ("relu", {}, lambda x: np.maximum(x, 0)),
    ("leaky_relu", {"alpha": 0.25}, lambda x: np.where(x < 0, x / 4, x)),
    ("elu", {"alpha": 2}, lambda x: np.where(x < 0, 2 * np.expm1(x), x)),
    ("selu", {"alpha": 2, "gamma": 3}, lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x)),
    ("celu", {"alpha": 2}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
    ("thresholded_relu", {}, lambda x: np.where(x > 1, x, 0)),
    ("hard_sigmoid", {"alpha": 0.25}, lambda x: np.clip(x / 4 + 0.5, 0, 1)),
    ("softsign", {}, lambda x: x / (1 + np.abs(x))),
    ("silu", {}, lambda x: x * sigmoid(x)),
    ("mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
    ("gelu", {}, gelu),
]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_activations_round_once_and_do_not_overflow(run, rng, dtype):
    x = np.append([np.nan, 0, 1e-6, -1e-6, 1000, -1000], rng.uniform(-3, 3, 60)).astype(
        DTYPES[dtype]
    )
    for name, attrs, formula in ACTIVATIONS:
        ulps = 0.51 if x.itemsize == 2 else 16
        assert_within_ulps(run(name, x, **attrs), formula(x.astype(float)), ulps)


@pytest.mark.parametrize(
    ("scale_shape", "attrs"),
    [
        ((), {}),
        ((10,), {}),
        ((4,), {"axis": -1}),
        ((3, 2, 4), {"block_size": 5}),
        ((3, 4, 4), {"block_size": 3}),
        ((3, 10, 1), {"block_size": 9, "axis": 2}),
    ],
)
def test_linear_quantisation(run, rng, scale_shape, attrs):
    x = rng.normal(0, 60, (3, 10, 4)).astype(np.float32)
    scale = np.asarray(rng.uniform(0.5, 2, scale_shape), np.float32)
    for dtype in ("int8", "uint16"):
        zero = random_array(rng, dtype, scale_shape)
        codes = run("quantize_linear", x, scale, zero, **attrs)
        assert_same(codes, onnx_reference("QuantizeLinear", x, scale, zero, **attrs))
        expected = onnx_reference("DequantizeLinear", codes, scale, zero, **attrs)
        assert_same(run("dequantize_linear", codes, scale, zero, **attrs), expected)


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
def test_packing(run, rng, word):
    groupings = [{"bits": bits} for bits in (1, 3, 4, 7, 8)]
    groupings += [
        {"radix": r, "group_size": g} for r, g in ((3, 5), (3, 39), (5, 1), (2, 31), (256, 7))
    ]
    for attrs in groupings:
        x = rng.integers(0, attrs.get("radix") or 1 << attrs["bits"], (2, 43, 3)).astype(np.uint8)
        words = run("pack", x, axis=1, output_type=word, **attrs)
        assert_same(words, onnx_reference("Pack", x, axis=1, output_type=word, **attrs))
        assert_same(run("unpack", words, count=43, axis=1, **attrs), x)


# The elements and bytes of a block.
GGUF = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22)}
GGUF |= {"q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "iq4_nl": (32, 18)}
GGUF |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)}
GGUF |= {"q6_k": (256, 210), "q8_k": (256, 292), "iq4_xs": (256, 136), "tq1_0": (256, 54)}
GGUF |= {"tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)}


@pytest.mark.parametrize("name", GGUF)
def test_gguf_blocks(run, rng, name):
    elements, size = GGUF[name]
    x = random_array(rng, "uint8", 6 * size)
    attrs = {"format": f"gguf:{name}", "shape": [3, 2 * elements], "output_dtype": 1}
    assert_same(
        run("dequantize_packed", x, **attrs), onnx_reference("DequantizePacked", x, **attrs)
    )


def test_empty_tensors_of_any_size(run):
    x = np.empty((0, 1 << 58), np.float32)
    for name in ("exp", "mish", "is_nan", "shrink"):
        assert run(name, x).shape == x.shape
    assert run("div", x.astype(np.int32), b=0).shape == x.shape
    scale = np.empty((0, 1 << 57), np.float32)
    assert run("quantize_linear", x, scale, block_size=2).shape == x.shape
    assert run("pack", x.astype(np.uint8), bits=2).shape == (0, 1 << 56)
    y, scale, zero = run("dynamic_quantize_linear", x)
    assert (y.shape, scale, zero) == (x.shape, 1, 0)


X = np.ones((2, 3), np.float32)
BYTES = np.full(18, 4, np.uint8)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("add", [X, X.T], {}, r"\[2,3\] and \[3,2\]"),
        ("add", [X, X.astype(float)], {}, "cast"),
        ("sum", [X, X.astype(np.float16)], {}, "cast"),
        ("exp", [BYTES], {}, "uint8"),
        ("where", [X, X, X], {}, "bool"),
        ("prelu", [X[0], X], {}, "slope"),
        ("clip", [X[0], X], {}, "min"),
        ("swiglu", [X, X[0]], {}, "shape"),
        ("celu", [X], {"alpha": 0}, "alpha"),
        ("bit_cast", [X], {"to": "int64"}, "bytes"),
        ("quantize_linear", [X, X[:, 0]], {}, r"\[3\]"),
        ("quantize_linear", [X, X], {"block_size": 2}, r"\[2,2\]"),
        ("quantize_linear", [X, X], {"block_size": -1}, "block_size"),
        ("quantize_linear", [X, X[0]], {"axis": 2}, "axis"),
        ("quantize_linear", [X, X[0], BYTES[:3]], {"output_dtype": "int8"}, "y_zero_point"),
        ("pack", [BYTES], {}, "either"),
        ("pack", [BYTES], {"bits": 2}, r"x\[0\] is 4"),
        ("pack", [BYTES], {"radix": 2, "group_size": 1 << 50}, "at most 62"),
        ("unpack", [BYTES], {"bits": 4, "count": 5}, "take 3"),
        ("unpack", [BYTES, np.array(1 << 62)], {"bits": 8}, "too many"),
        ("dequantize_packed", [BYTES], {"format": "gguf:iq1_s", "shape": [256]}, "supported"),
        ("dequantize_packed", [BYTES], {"format": "gguf:q4_0", "shape": [64]}, r"\[36\]"),
        ("dequantize_packed", [BYTES], {"format": "gguf:q4_0", "shape": [2, 16]}, "multiple"),
    ],
)
def test_bad_arguments(client, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        client.run(op, *inputs, **attrs)


def steps(client, nodes, **inputs):
    (part,) = client.explain(nodes, **inputs).parts
    return part.steps


def test_a_formula_is_one_step(client):
    nodes = [
        Node("cast", "x", "real", to="float32"),
        Node("transpose", "real", "turned"),
        Node("reshape", "turned", "split", shape=[5, 2, 3]),
        Node("add", ["split", "bias"], "sum"),
        Node("sigmoid", "sum", "gate"),
        Node("mul", ["sum", "gate"], "product"),
        Node("mul", "product", "y", b=0.5),
    ]
    (step,) = steps(client, nodes, x=np.ones((6, 5), np.int8), bias=np.ones(3, np.float32))
    assert step.detail == "t0 = add(float32(x0), x1); mul(mul(t0, sigmoid(t0)), 0.5)"


def test_what_is_broadcast_is_computed_once(client):
    nodes = [Node("exp", "row", "e"), Node("add", ["x", "e"], "y")]
    plan = steps(client, nodes, x=np.ones((50, 40), np.float32), row=np.ones(40, np.float32))
    assert [step.detail for step in plan] == ["exp(x0)", "add(x0, x1)"]


def test_a_long_chain_is_cut_into_few_steps(client):
    nodes = [Node("add", [f"v{i}", "v0"], f"v{i + 1}") for i in range(900)]
    x = np.arange(70, dtype=np.float32)
    assert len(steps(client, nodes, v0=x)) == 20
    assert_same(client.run(nodes, v0=x), 901 * x)


def random_graph(rng):
    """Returns nodes, and inputs. Each value has 360 elements until a slice takes some."""
    shapes = [(360,), (4, 90), (72, 5), (6, 4, 15), (2, 3, 12, 5), (10, 36)]
    inputs, nodes = {}, []

    def new_input(dtype, shape):
        name = f"x{len(inputs)}"
        inputs[name] = random_array(rng, dtype, shape)
        inputs[name].reshape(-1)[::37] = rng.choice(SPECIAL) if dtype in FLOATS else 0
        return name

    def pick(options):
        return options[rng.integers(len(options))]

    dtype, shape = pick(FLOATS), pick(shapes)
    value = new_input(dtype, shape)
    alike = [value]
    for i in range(rng.integers(3, 30)):
        kind, operands, attrs = rng.integers(9), [value], {}
        was = dtype, shape
        if kind == 0:
            op = pick(["tanh", "gelu", "exp", "erf", "softsign"] if dtype in FLOATS else ["abs"])
        elif kind == 1:
            op, operands = pick(["add", "sub", "mul", "max"]), [value, pick(alike)]
        elif kind == 2:
            op = pick(["add", "mul", "min"])
            operands.append(new_input(dtype, [pick([1, size]) for size in shape]))
        elif kind == 3:
            op, attrs = "scale", {"scale": pick([0.1, -2]), "bias": pick([0, 0.3, 1])}
            attrs |= {"activation": pick(["none", "relu", "relu6", "leaky_relu"])}
            attrs |= {"bias_after_scale": pick([True, False])}
        elif kind == 4:
            dtype = pick([*FLOATS, "float32", "int16", "uint32", "int64"])
            op, attrs = "cast", {"to": dtype}
        elif kind == 5:
            order = rng.permutation(len(shape)).tolist()
            op, attrs, shape = "transpose", {"perm": order}, tuple(shape[k] for k in order)
        elif kind == 6:
            shape = pick(shapes) if math.prod(shape) == 360 else shape[::-1]
            op, attrs = "reshape", {"shape": list(shape)}
        elif kind == 7 and i % 3 == 0 and shape[-1] > 2:
            start, step = pick([0, 1]), pick([1, 2])
            op, attrs = "slice", {"starts": [start], "ends": [999], "axes": [-1], "steps": [step]}
            shape = (*shape[:-1], len(range(start, shape[-1], step)))
        else:
            op, attrs = "add", {"b": 3}
        value = f"v{i}"
        nodes.append(Node(op, operands, value, **attrs))
        alike = [*alike, value] if was == (dtype, shape) else [value]
    return nodes, inputs


def test_fusion_changes_no_bit(run, rng):
    for _ in range(150 if run.keywords["device"] == "cpu" else 15):
        nodes, inputs = random_graph(rng)
        # A value that is returned cannot be fused away.
        unfused = run(nodes, outputs=[node.outputs[0] for node in nodes], **inputs)[-1]
        assert_same(run(nodes, **inputs), unfused)
