"""What a program is rewritten to for GPUs. The CPU can run the result too."""

import ml_dtypes
import numpy as np
import pytest

import tensord
from tensord import Graph, Node

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


@pytest.fixture(scope="module")
def client(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated").client


def floats(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def check(program, x, expected, precision, **options):
    half = HALVES.get(precision)
    tolerance = 4 * float(ml_dtypes.finfo(half).eps) if half else 1e-5
    for device in ("cuda", "cpu"):
        found = program(x, device=device, **options)
        assert (found.dtype, found.shape) == (np.float32, expected.shape)
        scale = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def sums(client, program, x):
    steps = client.explain(program, x, device="cuda").steps
    return [
        (step.kernel, step.outputs[0].dtype)
        for step in steps
        if step.kernel.startswith(("matmul", "convolution", "attention"))
    ]


def linear(name, x):
    return [
        Node("mat_mul", [x, f"w{name}"], f"p{name}"),
        Node("add", [f"b{name}", f"p{name}"], name),
    ]


@pytest.mark.parametrize("precision", ["float32", *HALVES])
def test_self_attention_is_two_products_and_one_kernel(client, rng, precision):
    constants = {f"w{name}": floats(rng, 16, 16, scale=0.25) for name in "qkvy"}
    constants |= {f"b{name}": floats(rng, 16, scale=0.25) for name in "qkvy"}
    constants["mask"] = np.float32([0, 0, 0, 0, np.finfo(np.float32).min])
    nodes = []
    for name in "qkv":
        order = [0, 2, 3, 1] if name == "k" else [0, 2, 1, 3]
        nodes += linear(name, "x")
        nodes += [
            Node("reshape", name, f"r{name}", shape=[2, 5, 2, 8]),
            Node("transpose", f"r{name}", f"t{name}", perm=order),
        ]
    nodes += [
        Node("mat_mul", ["tq", "tk"], "scores"),
        Node("add", ["scores", "mask"], "masked"),
        Node("softmax", "masked", "weights"),
        Node("mat_mul", ["weights", "tv"], "mixed"),
        Node("transpose", "mixed", "inside", perm=[0, 2, 1, 3]),
        Node("reshape", "inside", "joined", shape=[2, 5, 16]),
        *linear("y", "joined"),
    ]
    program = client.load("p", Graph("x", nodes, constants=constants), precision=precision)

    x = floats(rng, 2, 5, 16, scale=0.5)
    q, k, v = (x.astype(float) @ constants[f"w{n}"] + constants[f"b{n}"] for n in "qkv")
    heads = [y.reshape(2, 5, 2, 8) for y in (q, k, v)]
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", *heads[:2]) + constants["mask"])
    mixed = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), heads[2])
    check(program, x, mixed.reshape(x.shape) @ constants["wy"] + constants["by"], precision)
    check(program, x, k, precision, outputs="k")
    assert sums(client, program, x) == [(k, precision) for k in ("matmul", "attention", "matmul")]


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_mask_chosen_from_bools_is_still_added(client, rng, device):
    nodes = [
        Node("transpose", "k", "t", perm=[0, 1, 3, 2]),
        Node("mat_mul", ["q", "t"], "scores"),
        Node("where", ["seen", "zero", "lowest"], "mask"),
        Node("add", ["scores", "mask"], "masked"),
        Node("softmax", "masked", "weights"),
        Node("mat_mul", ["weights", "v"], "y"),
    ]
    constants = {"zero": np.float32(0), "lowest": np.float32(-np.inf)}
    graph = Graph(["q", "k", "v", "seen"], nodes, constants=constants)
    program = client.load("p", graph, precision="float16", device=device)
    q, k, v = (floats(rng, 2, 2, 4, 8) for _ in range(3))
    seen = np.tril(np.ones((2, 1, 4, 4), bool))
    k[1, 0, 3, 0] = np.nan
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) + np.where(seen, 0, -np.inf))
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert np.isnan(expected[1, 0]).all()
    np.testing.assert_allclose(program(q, k, v, seen), expected, atol=1e-5)
    assert [step.kernel for step in client.explain(program, q, k, v, seen).steps] == ["attention"]


def test_only_layers_that_are_alike_are_joined(client, rng):
    widths = {"a": 8, "b": 24, "c": 16, "d": 8, "odd": 5}
    constants = {f"w{name}": floats(rng, 6, width) for name, width in widths.items()}
    constants |= {f"b{name}": floats(rng, widths[name]) for name in "ab"}
    nodes = [*linear("a", "x"), *linear("b", "x")]
    nodes += [Node("mat_mul", ["x", f"w{name}"], name) for name in ("c", "d", "odd")]
    nodes.append(Node("concat", list(widths), "y", axis=-1))
    program = client.load("p", Graph("x", nodes, constants=constants))
    for x in (floats(rng, 6), floats(rng, 2, 3, 6), floats(rng, 0, 6)):
        parts = [x @ constants[f"w{name}"] + constants.get(f"b{name}", 0) for name in widths]
        check(program, x, np.concatenate(parts, -1), "float32")
    assert len(sums(client, program, floats(rng, 3, 6))) == 3
    with pytest.raises(tensord.InvalidArgumentError, match=r"mat_mul \(nodes\[\d\]\).*\[3,7\]"):
        program(floats(rng, 3, 7))


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("residual", ["sum", "normal"])
def test_a_residual_and_its_norm_are_one_step_between_products(client, rng, precision, residual):
    c = {name: floats(rng, 12, 12, scale=0.25) for name in ("wa", "wb")}
    c |= {name: floats(rng, 12) for name in ("ba", "bb", "scale", "shift")}
    nodes = [
        *linear("a", "x"),
        Node("add", ["x", "a"], "sum"),
        Node("layer_normalization", ["sum", "scale", "shift"], "normal"),
        *linear("b", "normal"),
        Node("add", ["b", residual], "y"),
    ]
    program = client.load("p", Graph("x", nodes, constants=c), precision=precision)

    x = floats(rng, 2, 3, 12)
    total = x + x.astype(float) @ c["wa"] + c["ba"]
    centred = total - total.mean(-1, keepdims=True)
    normal = centred / np.sqrt(total.var(-1, keepdims=True) + 1e-5) * c["scale"] + c["shift"]
    kept = total if residual == "sum" else normal
    check(program, x, normal @ c["wb"] + c["bb"] + kept, precision)
    steps = [step.kernel for step in client.explain(program, x, device="cuda").steps]
    assert steps == ["convert", "matmul", "normalize_sum", "matmul", "map"]


def correlate(x, w):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *[(w.shape[2] // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("bchwij,fcij->bfhw", windows, w)


@pytest.mark.parametrize("precision", ["float32", "tf32", *HALVES])
def test_a_residual_block_keeps_its_channels_last(client, rng, precision):
    shapes = {"w0": (8, 3, 3, 3), "b0": (8,), "w1": (4, 8, 1, 1), "w2": (8, 4, 3, 3), "b2": (8,)}
    c = {name: floats(rng, *shape, scale=0.25) for name, shape in shapes.items()}
    nodes = [
        Node("conv", ["x", "w0", "b0"], "stem", pads=[1] * 4),
        Node("relu", "stem", "active"),
        Node("max_pool", "active", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        Node("conv", ["pooled", "w1"], "narrow"),
        Node("conv", ["narrow", "w2", "b2"], "wide", pads=[1] * 4),
        Node("add", ["wide", "pooled"], "sum"),
        Node("relu", "sum", "y"),
    ]
    program = client.load("p", Graph("x", nodes, constants=c), precision=precision)

    x = floats(rng, 2, 3, 6, 8)
    stem = correlate(x, c["w0"]) + c["b0"][:, None, None]
    pooled = np.maximum(stem, 0).reshape(2, 8, 3, 2, 4, 2).max((3, 5))
    wide = correlate(correlate(pooled, c["w1"]), c["w2"]) + c["b2"][:, None, None]
    check(program, x, np.maximum(wide + pooled, 0), precision)
    check(program, x, stem, precision, outputs="stem")
    check(program, x[:0], wide[:0], precision)
    kernel = "convolution" if precision == "float32" else "convolution_nhwc"
    dtype = precision if precision in HALVES else "float32"
    assert sums(client, program, x) == [(kernel, dtype)] * 3
    if precision != "float32":
        steps = client.explain(program, x, device="cuda").steps
        assert "pool_channels" in [step.kernel for step in steps]
        assert [step.kernel for step in steps if "relu" in step.detail] == [kernel] * 2
        assert not [step for step in steps if "add" in step.detail]
    with pytest.raises(tensord.InvalidArgumentError, match=r"conv \(nodes\[0\]\).*\[8,3,3,3\]"):
        program(x[:, :2])
