"""Weights that are packed when a program is loaded, and the precision that it may ask for."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import tensord
from onnx_models import graph, model, node

HALVES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16}


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def kernels(client, program, *inputs, **options):
    return [step.kernel for step in client.explain(program, *inputs, **options).steps]


def close(found, expected, tolerance=1e-5):
    assert found.dtype == np.float32
    assert found.shape == expected.shape
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def linear(w):
    return model([node("MatMul", ["x", "w"], ["y"])], ["x"], ["y"], {"w": w})


@pytest.mark.parametrize(("k", "n"), [(1, 8), (7, 16), (33, 70), (1100, 129)])
def test_any_left_operand(client, rng, k, n):
    w = floats(rng, k, n)
    program = client.load("linear", linear(w))
    for batch in ((), (1,), (5,), (2, 3), (160,), (0,), (2, 0)):
        x = floats(rng, *batch, k)
        close(program(x), x.astype(float) @ w)
    assert kernels(client, program, floats(rng, 4, k)) == ["packed_matmul"]


@pytest.mark.parametrize("c_shape", [(), (20,), (6, 1), (6, 20)])
@pytest.mark.parametrize(("trans", "alpha", "beta"), [(0, 1.0, 1.0), (1, 0.5, 2.0), (1, 1.0, 0.0)])
def test_gemm(client, rng, c_shape, trans, alpha, beta):
    x, w, c = floats(rng, 6, 9), floats(rng, 9, 20), floats(rng, *c_shape)
    gemm = node("Gemm", ["x", "w", "c"], ["y"], transA=trans, transB=trans, alpha=alpha, beta=beta)
    program = client.load("gemm", model([gemm], ["x", "c"], ["y"], {"w": w.T if trans else w}))
    given = x.T if trans else x
    close(program(given, c), alpha * x @ w + beta * c)
    assert "packed_matmul" in kernels(client, program, given, c)


def test_bias_residual_and_activation_are_one_step(client, rng):
    x, w, bias = floats(rng, 2, 5, 24), floats(rng, 24, 24), floats(rng, 24)
    nodes = [
        node("MatMul", ["x", "w"], ["product"]),
        node("Add", ["bias", "product"], ["biased"]),
        node("Add", ["biased", "x"], ["sum"]),
        node("Relu", ["sum"], ["y"]),
    ]
    program = client.load("layer", model(nodes, ["x"], ["y"], {"w": w, "bias": bias}))
    close(program(x), np.maximum(x @ w + bias + x, 0))
    assert kernels(client, program, x) == ["packed_matmul"]
    close(program(x, outputs="product"), x @ w)


def test_weights_are_held_once(client, rng):
    w = floats(rng, 512, 512) / 16
    nodes = [
        node("Transpose", ["w"], ["t"]),
        node("MatMul", ["x", "t"], ["h"]),
        node("MatMul", ["h", "t"], ["y"]),
    ]
    program = client.load("shared", model(nodes, ["x"], ["y"], {"w": w}))
    assert w.nbytes < program.nbytes < 1.1 * w.nbytes
    x = floats(rng, 3, 512)
    close(program(x), x @ w.T @ w.T)
    before = client.info().devices[0].memory_used_bytes
    close(program(x, outputs="h"), x @ w.T)
    assert client.info().devices[0].memory_used_bytes < before + 0.1 * w.nbytes
    with pytest.raises(
        tensord.InvalidArgumentError, match="merged into weights when the program was"
    ):
        program(x, outputs="t")


def test_weights_stay_for_their_other_readers(client, rng):
    weights = {name: floats(rng, 16, 16) for name in ("output", "table", "captured")}
    branch = graph([node("Neg", ["captured"], ["negated"])], [], ["negated"])
    nodes = [node("MatMul", ["x", name], [f"x_{name}"]) for name in weights]
    nodes += [
        node("Gather", ["table", "ids"], ["rows"]),
        node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch),
    ]
    outputs = [*(f"x_{name}" for name in weights), "output", "rows", "chosen"]
    program = client.load("tied", model(nodes, ["x", "ids", "flag"], outputs, weights))
    x = floats(rng, 2, 16)
    expected = [x @ w for w in weights.values()]
    expected += [weights["output"], weights["table"][[3]], -weights["captured"]]
    for found, wanted in zip(program(x, np.array([3]), np.array(True)), expected, strict=True):
        close(found, wanted)


def test_a_default_can_still_be_replaced(client, rng):
    x, w, other = floats(rng, 2, 16), floats(rng, 16, 16), floats(rng, 16, 16)
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    program = client.load("default", model(nodes, ["x", "w"], ["y"], {"w": w}))
    close(program(x), x @ w)
    close(program(x, w=other), x @ other)


def test_bad_operands_are_named(client, rng):
    program = client.load("linear", linear(floats(rng, 9, 16)))
    with pytest.raises(tensord.InvalidArgumentError, match=r"a has shape \[2,8\] and b \[9,16\]"):
        program(floats(rng, 2, 8))
    with pytest.raises(tensord.InvalidArgumentError, match="b is float32, but a is float64"):
        program(np.zeros((2, 9)))
    nodes = [node("Gemm", ["x", "w"], ["y"], transB=1)]
    program = client.load("linear", model(nodes, ["x"], ["y"], {"w": floats(rng, 16, 9)}))
    with pytest.raises(
        tensord.InvalidArgumentError, match=r"after trans_a and trans_b, .* \[9,16\]"
    ):
        program(floats(rng, 2, 8))


@pytest.mark.parametrize("x_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("w_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("k", "zero_shape"), [(1, None), (64, ()), (131, (37,))])
def test_integer_products_are_exact(client, rng, x_dtype, w_dtype, k, zero_shape):
    def draw(dtype, shape):
        limits = np.iinfo(dtype)
        return np.asarray(rng.choice([limits.min, limits.max, 1, 100], shape), dtype)

    x, x_zero, constants = draw(x_dtype, (2, 4, k)), draw(x_dtype, ()), {}
    constants["w"] = draw(w_dtype, (k, 37))
    if zero_shape is not None:
        constants["w_zero"] = draw(w_dtype, zero_shape)
    product = node("MatMulInteger", ["x", "w", "x_zero", *list(constants)[1:]], ["y"])
    program = client.load("bytes", model([product], ["x", "x_zero"], ["y"], constants))
    centred = constants["w"].astype(np.int32) - constants.get("w_zero", 0)
    expected = (x.astype(np.int32) - x_zero) @ centred
    np.testing.assert_array_equal(program(x, x_zero), expected, strict=True)
    assert "packed_integer_matmul" in kernels(client, program, x, x_zero)


# Neighbours whose magnitudes add up to 128 may be multiplied as bytes, and those of 129 may not.
@pytest.mark.parametrize("second", [64, 65])
@pytest.mark.parametrize("x_dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("k", "zero_shape"), [(2, None), (64, ()), (131, (4,))])
def test_products_with_small_weights_are_exact(client, rng, second, x_dtype, k, zero_shape):
    limits = np.iinfo(x_dtype)
    x = rng.choice([limits.min, limits.max, limits.max], (2, 4, k)).astype(x_dtype)
    w = (rng.choice([-1, 1], (k, 37)) * np.resize([64, second], (k, 1))).astype(np.int8)
    w_zero = rng.integers(-3, 4, 37, np.int8)
    inputs = {"x": x}
    if zero_shape is not None:
        inputs["x_zero"] = rng.integers(limits.min, limits.max, zero_shape, x_dtype)
    names = ["x", "w", "" if zero_shape is None else "x_zero", "w_zero"]
    constants = {"w": w, "w_zero": w_zero}
    source = model([node("MatMulInteger", names, ["y"])], list(inputs), ["y"], constants)
    program = client.load("small", source)
    centred = x.astype(np.int32) - np.int32(inputs.get("x_zero", 0))[..., None]
    expected = centred @ (w.astype(np.int32) - w_zero)
    np.testing.assert_array_equal(program(**inputs), expected, strict=True)
    assert "packed_integer_matmul" in kernels(client, program, **inputs)


def test_weights_that_nodes_compute_are_packed(client, rng):
    w = floats(rng, 40, 32).astype(np.float16)
    nodes = [
        node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        node("MatMul", ["x", "wide"], ["y"]),
    ]
    program = client.load("widened", model(nodes, ["x"], ["y"], {"w": w}))
    x = floats(rng, 3, 40)
    close(program(x), x @ w.astype(np.float32))
    assert kernels(client, program, x) == ["packed_matmul"]


@pytest.mark.parametrize("precision", HALVES)
def test_half_precision_rounds_the_weights_on_the_cpu(client, rng, precision):
    x, w = floats(rng, 7, 600), floats(rng, 600, 400)
    program = client.load("half", linear(w), precision=precision)
    close(program(x), x @ w.astype(HALVES[precision]).astype(float))
    assert program.nbytes < 0.6 * w.nbytes


def test_unoptimised_programs_are_not_packed(start_cpu_server, rng):
    client = start_cpu_server("--optimize=off").client
    program = client.load("linear", linear(floats(rng, 16, 16)))
    assert kernels(client, program, floats(rng, 2, 16)) == ["matmul"]


@pytest.fixture(scope="module")
def beside_gpus(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated").client


def test_a_program_for_the_cpu_still_runs_on_a_gpu(beside_gpus, rng):
    x, w = floats(rng, 3, 20), floats(rng, 20, 24)
    program = beside_gpus.load("linear", linear(w), device="cpu")
    assert kernels(beside_gpus, program, x) == ["packed_matmul"]
    assert kernels(beside_gpus, program, x, device="cuda") == ["matmul"]
    for device in ("", "cpu", "cuda", "auto"):
        close(program(x, device=device), x @ w)


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("home", ["cuda", "cpu"])
def test_half_precision_rounds_operands_and_results(beside_gpus, rng, precision, home):
    x, w, bias = floats(rng, 1, 3, 4, 4), floats(rng, 8, 3, 1, 1), floats(rng, 8)
    v = floats(rng, 4, 16)
    nodes = [node("Conv", ["x", "w", "bias"], ["h"]), node("MatMul", ["h", "v"], ["y"])]
    source = model(nodes, ["x"], ["y"], {"w": w, "bias": bias, "v": v})
    program = beside_gpus.load("half", source, device=home, precision=precision)
    half = HALVES[precision]
    plan = beside_gpus.explain(program, x, device="cuda")
    sums = [step for step in plan.steps if step.kernel in ("convolution_nhwc", "matmul")]
    assert [step.outputs[0].dtype for step in sums] == [precision] * 2
    assert [step.origin for step in sums] == ['conv ("h")', 'mat_mul ("y")']
    expected = (np.einsum("bchw,fc->bfhw", x, w[:, :, 0, 0]) + bias[:, None, None]) @ v
    close(program(x, device="cuda"), expected, 4 * float(ml_dtypes.finfo(half).eps))
