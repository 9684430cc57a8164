"""Convolutions of loaded programs: folded batch norms, packed weights, and channels last."""

import numpy as np
import pytest

import tensord
from onnx_models import model, node, onnx_runtime

PACKED = "packed_convolution"


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def weights(rng, *shape):
    return floats(rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def statistics(rng, channels):
    values = {name: floats(rng, channels) for name in ("scale", "shift", "mean")}
    return values | {"variance": rng.uniform(0.1, 2, channels).astype(np.float32)}


def batch_norm(source, result, **attributes):
    inputs = [source, "scale", "shift", "mean", "variance"]
    return node("BatchNormalization", inputs, [result], **attributes)


def check(client, nodes, inputs, constants, outputs=("y",), tolerance=2e-5, **options):
    """Compares with ONNX Runtime, and returns the steps of the plan."""
    source = model(nodes, inputs, outputs, constants)
    program = client.load("p", source, **options)
    results = client.run(program, **inputs)
    results = [results] if len(outputs) == 1 else results
    about = f"{nodes} of {[(k, v.shape) for k, v in (inputs | constants).items()]}"
    for got, expected in zip(results, onnx_runtime(source, inputs), strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, 0, tolerance * scale, err_msg=about, strict=True)
    steps = client.explain(program, **inputs).steps
    client.unload(program)
    return steps


def kernels(steps):
    return [step.kernel for step in steps]


def packings(steps):
    return [step.detail for step in steps if step.kernel == PACKED]


def random_window(rng):
    """Returns a convolution's attributes, and an image size that it fits."""
    kernel, strides, dilations = (rng.integers(1, most + 1, 2) for most in (5, 3, 2))
    attributes = {"kernel_shape": kernel, "strides": strides}
    if rng.random() < 0.2:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "VALID"]))
    else:
        attributes |= {"dilations": dilations, "pads": rng.integers(0, 4, 4)}
    return attributes, (kernel - 1) * dilations + rng.integers(1, 12, 2)


@pytest.mark.parametrize("kind", ["plain", "grouped", "depthwise"])
def test_random_windows(client, rng, kind):
    for _ in range(25):
        attributes, size = random_window(rng)
        group, channels, filters = {
            "plain": (1, rng.integers(1, 16), rng.integers(8, 70)),
            "grouped": (rng.integers(2, 4), rng.integers(1, 20), rng.integers(8, 20)),
            "depthwise": (rng.integers(8, 80), 1, 1),
        }[kind]
        constants = {"w": weights(rng, group * filters, channels, *attributes["kernel_shape"])}
        if rng.random() < 0.5:
            constants["b"] = floats(rng, group * filters)
        nodes = [node("Conv", ["x", *constants], ["y"], group=group, **attributes)]
        x = floats(rng, rng.integers(1, 4), group * channels, *size)
        steps = check(client, nodes, {"x": x}, constants)
        assert packings(steps) == ["depthwise" if kind == "depthwise" else "direct"]


@pytest.mark.parametrize(("least", "tile", "rounds"), [(16, "4x4", 20), (257, "2x2", 3)])
def test_random_sizes_by_winograd(client, rng, least, tile, rounds):
    for _ in range(rounds):
        filters, channels = rng.integers(least, least + 70, 2)
        constants = {"w": weights(rng, filters, channels, 3, 3), "b": floats(rng, filters)}
        nodes = [node("Conv", ["x", "w", "b"], ["y"], pads=rng.integers(0, 4, 4))]
        x = floats(rng, rng.integers(1, 3), channels, *rng.integers(3, 24 if least == 16 else 9, 2))
        assert packings(check(client, nodes, {"x": x}, constants)) == [f"winograd {tile}"]


@pytest.mark.parametrize(
    ("kernel", "group", "packing"), [(1, 1, "direct"), (3, 1, "winograd 4x4"), (3, 35, "depthwise")]
)
def test_a_residual_block_is_its_convolutions_alone(client, rng, kernel, group, packing):
    same = {"pads": [kernel // 2] * 4, "group": group}
    nodes = [
        node("Conv", ["x", "w0"], ["a"]),
        node("Conv", ["a", "w", "b"], ["c"], **same),
        batch_norm("c", "n", epsilon=0.01),
        node("Relu", ["n"], ["r"]),
        node("Conv", ["r", "w"], ["d"], **same),
        node("Add", ["d", "a"], ["s"]),
        node("Relu", ["s"], ["y"]),
    ]
    constants = statistics(rng, 35) | {
        "w0": weights(rng, 35, 5, 1, 1),
        "w": weights(rng, 35, 35 // group, kernel, kernel),
        "b": floats(rng, 35),
    }
    steps = check(client, nodes, {"x": floats(rng, 2, 5, 23, 18)}, constants)
    assert kernels(steps) == ["strided_copy", PACKED, PACKED, PACKED, "strided_copy"]
    assert packings(steps) == ["direct", f"{packing}, relu", f"{packing}, add, relu"]


@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (3, 1), (3, 21)])
@pytest.mark.parametrize("low", [0, -1])
def test_a_clip_from_zero_is_fused(client, rng, kernel, group, low):
    nodes = [
        node("Conv", ["x", "w"], ["c"], group=group),
        node("Clip", ["c", "low", "high"], ["y"]),
    ]
    constants = {
        "w": weights(rng, 21, 21 // group, kernel, kernel),
        "low": np.array(low, np.float32),
        "high": np.array(1, np.float32),
    }
    (packing,) = packings(check(client, nodes, {"x": floats(rng, 2, 21, 9, 7)}, constants))
    assert packing.endswith("relu, min") == (low == 0)


def test_an_addend_that_is_also_the_input_is_not_overwritten(client, rng):
    nodes = [
        node("Conv", ["x", "w"], ["a"]),
        node("Conv", ["a", "w"], ["c"]),
        node("Add", ["a", "c"], ["y"]),
    ]
    steps = check(client, nodes, {"x": floats(rng, 1, 40, 9, 9)}, {"w": weights(rng, 40, 40, 1, 1)})
    assert packings(steps) == ["direct", "direct, add"]


def test_an_addend_in_the_other_layout(client, rng):
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Add", ["x", "c"], ["y"])]
    check(client, nodes, {"x": floats(rng, 2, 9, 9, 9)}, {"w": weights(rng, 9, 9, 1, 1)})


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]}
BETWEEN = {
    "max_pool": [node("MaxPool", ["a"], ["m"], dilations=[1, 2], ceil_mode=1, **WINDOW)],
    "average_pool": [node("AveragePool", ["a"], ["m"], **WINDOW)],
    "average_with_pads": [node("AveragePool", ["a"], ["m"], count_include_pad=1, **WINDOW)],
    "lp_pool": [node("LpPool", ["a"], ["m"], **WINDOW)],
    "hard_swish": [node("HardSwish", ["a"], ["m"])],
    "leaky_relu": [node("LeakyRelu", ["a"], ["m"])],
    "gelu_in_steps": [
        node("Div", ["a", "root_two"], ["d"]),
        node("Erf", ["d"], ["e"]),
        node("Add", ["e", "one"], ["s"]),
        node("Mul", ["a", "s"], ["t"]),
        node("Mul", ["t", "one_half"], ["m"]),
    ],
    "norm_over_channels": [
        node("ReduceMean", ["a", "axes"], ["u"]),
        node("Sub", ["a", "u"], ["d"]),
        node("Mul", ["d", "d"], ["q"]),
        node("ReduceMean", ["q", "axes"], ["v"]),
        node("Add", ["v", "one"], ["e"]),
        node("Sqrt", ["e"], ["s"]),
        node("Div", ["d", "s"], ["m"]),
    ],
    "late_batch_norm": [node("Relu", ["a"], ["r"]), batch_norm("r", "m")],
    "squeeze_and_excite": [
        node("GlobalAveragePool", ["a"], ["g"]),
        node("Sigmoid", ["g"], ["s"]),
        node("Mul", ["s", "a"], ["m"]),
    ],
    "concat": [
        node("Split", ["a"], ["p", "q"], axis=1, num_outputs=2),
        node("Conv", ["a", "half"], ["h"]),
        node("Concat", ["h", "p"], ["m"], axis=1),
    ],
    "pad": [node("Pad", ["a", "margins"], ["m"])],
}


@pytest.mark.parametrize("name", BETWEEN)
def test_channels_stay_last_between_convolutions(client, rng, name):
    nodes = [node("Conv", ["x", "w"], ["a"]), *BETWEEN[name], node("Conv", ["m", "w"], ["y"])]
    constants = statistics(rng, 42) | {
        "w": weights(rng, 42, 42, 1, 1),
        "half": weights(rng, 21, 42, 1, 1),
        "root_two": np.array(np.sqrt(2), np.float32),
        "one": np.array(1, np.float32),
        "one_half": np.array(0.5, np.float32),
        "axes": np.int64([1]),
        "margins": np.int64([0, 0, 1, 2, 0, 0, 3, 0]),
    }
    constants = {k: v for k, v in constants.items() if any(k in each.input for each in nodes)}
    steps = check(client, nodes, {"x": floats(rng, 2, 42, 11, 8)}, constants)
    assert "strided_copy" not in kernels(steps)[1:-1]
    assert ("pool_channels" in kernels(steps)) == ("pool" in name or "average" in name)


READERS = {
    "softmax": [node("Softmax", ["a"], ["y"], axis=1)],
    "flatten": [node("Tanh", ["a"], ["t"]), node("Flatten", ["t"], ["y"])],
    "lrn": [node("LRN", ["a"], ["y"], size=3)],
    "positions": [node("MaxPool", ["a"], ["m", "y"], kernel_shape=[2, 2])],
    "cast": [node("Cast", ["a"], ["y"], to=11)],
    "mat_mul": [node("Abs", ["a"], ["t"]), node("MatMul", ["t", "a"], ["y"])],
    "cum_sum": [node("Neg", ["a"], ["t"]), node("CumSum", ["t", "axis"], ["y"])],
}


@pytest.mark.parametrize("name", READERS)
def test_other_operators_read_channels_last(client, rng, name):
    nodes = [node("Conv", ["x", "w"], ["a"]), *READERS[name]]
    constants = {"w": weights(rng, 9, 3, 1, 1), "axis": np.array(2)}
    assert PACKED in kernels(check(client, nodes, {"x": floats(rng, 2, 3, 6, 6)}, constants))


@pytest.mark.parametrize("spatial", [1, 2, 3])
def test_what_scales_and_shifts_channels_is_folded(client, rng, spatial):
    ones = [1] * spatial
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        batch_norm("c", "n"),
        node("Mul", ["factors", "n"], ["m"]),
        node("Add", ["m", "offsets"], ["y"]),
    ]
    constants = statistics(rng, 4) | {
        "w": weights(rng, 4, 3, *[2] * spatial),
        "factors": floats(rng, 4, *ones),
        "offsets": floats(rng, 1, 4, *ones),
    }
    steps = check(client, nodes, {"x": floats(rng, 2, 3, *[5] * spatial)}, constants)
    assert kernels(steps) == ["convolution"]


@pytest.mark.parametrize("shape", [(8,), (8, 1), (8, 1, 1, 1), (1, 1, 8, 1, 1)])
def test_factors_along_other_axes_are_not_folded(client, rng, shape):
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Mul", ["c", "factors"], ["y"])]
    constants = {"w": weights(rng, 8, 3, 1, 1), "factors": floats(rng, *shape)}
    assert "map" in kernels(check(client, nodes, {"x": floats(rng, 8, 3, 8, 8)}, constants))


def test_a_result_that_is_wanted_too_is_kept(client, rng):
    nodes = [node("Conv", ["x", "w"], ["c"]), batch_norm("c", "y")]
    constants = statistics(rng, 8) | {"w": weights(rng, 8, 3, 2, 2)}
    steps = check(client, nodes, {"x": floats(rng, 1, 3, 5, 5)}, constants, outputs=("y", "c"))
    assert packings(steps) == ["direct"]


def test_a_batch_norm_that_divides_by_zero_is_not_folded(client, rng):
    nodes = [node("Conv", ["x", "w"], ["c"]), batch_norm("c", "y", epsilon=0.0)]
    constants = statistics(rng, 8) | {"w": weights(rng, 8, 3, 2, 2)}
    constants["variance"][3] = 0
    program = client.load("p", model(nodes, ["x"], ["y"], constants))
    assert np.isinf(client.run(program, floats(rng, 1, 3, 5, 5))[:, 3]).all()
    client.unload(program)


@pytest.mark.parametrize("channels", [20, 260])
def test_an_infinity_or_nan_reaches_only_its_own_windows(client, rng, channels):
    nodes = [node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    x = floats(rng, 2, channels, 9, 8)
    x[0, 3, 2, 2], x[0, 5, 7, 6] = np.inf, np.nan
    steps = check(client, nodes, {"x": x}, {"w": weights(rng, channels, channels, 3, 3)})
    assert packings(steps)[0].startswith("winograd")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize(("channels", "kernel"), [(24, 1), (24, 3), (260, 3)])
def test_half_float_weights(client, rng, precision, channels, kernel):
    nodes = [node("Conv", ["x", "w"], ["y"])]
    constants = {"w": weights(rng, channels, channels, kernel, kernel)}
    inputs = {"x": floats(rng, 1, channels, 6, 6)}
    tolerance = 1e-2 if precision == "bfloat16" else 2e-3
    steps = check(client, nodes, inputs, constants, tolerance=tolerance, precision=precision)
    if packings(steps) == ["winograd 4x4"]:
        check(client, nodes, inputs, constants, precision=precision)
    else:
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            check(client, nodes, inputs, constants, precision=precision)


def test_empty_images(client, rng):
    constants = {"w": weights(rng, 16, 16, 3, 3), "b": floats(rng, 16)}
    nodes = [node("Conv", ["x", "w", "b"], ["y"], pads=[2] * 4)]
    program = client.load("p", model(nodes, ["x"], ["y"], constants))
    assert client.run(program, floats(rng, 0, 16, 5, 4)).shape == (0, 16, 7, 6)
    only_bias = np.broadcast_to(constants["b"][:, None, None], (1, 16, 2, 6))
    np.testing.assert_array_equal(client.run(program, floats(rng, 1, 16, 0, 4)), only_bias)
    client.unload(program)


@pytest.mark.parametrize(
    ("shape", "dtype", "bias", "attributes"),
    [
        ((1, 5, 6, 6), np.float32, 8, {}),
        ((1, 4, 6), np.float32, 8, {}),
        ((4, 6), np.float32, 8, {}),
        ((1, 4, 2, 6), np.float32, 8, {}),
        ((1, 4, 6, 6), np.float64, 8, {}),
        ((1, 4, 6, 6), np.float32, 7, {}),
        ((1, 4, 6, 6), np.float32, 8, {"strides": [1, 0]}),
        ((1, 4, 6, 6), np.float32, 8, {"kernel_shape": [2, 2]}),
        ((1, 4, 6, 6), np.float32, 8, {"group": 2}),
    ],
)
def test_bad_arguments_are_refused_in_the_words_of_conv(
    client, rng, shape, dtype, bias, attributes
):
    x = np.zeros(shape, dtype)
    constants = {"w": weights(rng, 8, 4, 3, 3), "b": floats(rng, bias)}
    nodes = [tensord.Node("conv", ["x", "w", "b"], "y", **attributes)]
    with pytest.raises(tensord.InvalidArgumentError) as plain:
        client.run(nodes, x=x, **constants)
    with pytest.raises(tensord.InvalidArgumentError) as packed:
        client.run(client.load("p", tensord.Graph("x", nodes, constants=constants)), x)
    assert str(packed.value).endswith(str(plain.value))
