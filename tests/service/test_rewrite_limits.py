"""Rewrites and fusions cost no more than a graph's size, and keep the names of its nodes."""

import re

import numpy as np
import pytest

import tensord
from onnx_models import model, node


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.release_only
def test_a_long_chain_after_a_convolution_binds_in_little_memory(start_cpu_server, rng):
    server, length = start_cpu_server("--threads", 1), 4000
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Relu", ["c"], ["m0"])]
    nodes += [node("Min", [f"m{i}", "most"], [f"m{i + 1}"]) for i in range(length)]
    x, w = floats(rng, 1, 3, 2, 2), floats(rng, 8, 3, 1, 1)
    source = model(nodes, ["x"], [f"m{length}"], {"w": w, "most": np.array(1, np.float32)})
    program = server.client.load("p", source)
    before = server.memory_mib("VmHWM")
    expected = np.einsum("bchw,fc->bfhw", x, w[:, :, 0, 0]).clip(0, 1)
    np.testing.assert_allclose(program(x), expected, atol=1e-5)
    assert server.memory_mib("VmHWM") - before < 64
    assert [step.kernel for step in server.client.explain(program, x).steps].count("map") == 0


@pytest.mark.release_only
def test_many_products_that_ask_after_one_wide_node_load(client, rng):
    """Each asks whether its operand is a constant, and each packed one makes the answer stale."""
    count = 8000
    nodes = [node("Neg", ["nothing"], [f"n{i}"]) for i in range(count)]
    nodes += [node("Concat", [*(f"n{i}" for i in range(count)), "v"], ["joined"], axis=0)]
    nodes += [node("Identity", ["x"], ["x0"])]
    for i in range(count):
        nodes += [
            node("Add", ["joined", f"x{i}"], [f"b{i}"]),
            node("MatMul", ["x", f"b{i}"], [f"y{i}"]),
            node("MatMul", [f"y{i}", "w"], [f"x{i + 1}"]),
        ]
    constants = {"nothing": floats(rng, 0, 8), "w": np.eye(8, dtype=np.float32)}
    program = client.load("p", model(nodes, ["x", "v"], [f"x{count}"], constants), timeout=60)
    x = np.eye(8, dtype=np.float32)
    np.testing.assert_array_equal(program(x, np.ones_like(x)), x + count)


@pytest.mark.parametrize(("op", "shape"), [("MatMul", (256, 256)), ("Conv", (256, 256, 1, 1))])
def test_weights_shared_through_identity_are_packed_once(client, rng, op, shape):
    w, layers = floats(rng, *shape) / 16, 6
    nodes = [node("Identity", ["w"], [f"w{i}"]) for i in range(layers)]
    nodes += [node(op, [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(layers)]
    program = client.load("p", model(nodes, ["x0"], [f"x{layers}"], {"w": w}))
    assert program.nbytes < 1.5 * w.nbytes
    x = floats(rng, 2, *shape[1:])
    power = np.linalg.matrix_power(w if op == "MatMul" else w[:, :, 0, 0].T, layers)
    np.testing.assert_allclose(program(x).squeeze(), x.squeeze() @ power, atol=1e-4)
    assert all(step.kernel.startswith("packed") for step in client.explain(program, x).steps)


def test_weights_that_many_share_are_not_copied_for_each_factor(client, rng):
    w, factors = floats(rng, 256, 256, 1, 1) / 16, floats(rng, 12, 256, 1, 1)
    nodes, constants = [], {"w": w}
    x = expected = floats(rng, 1, 256, 1, 1)
    for i, factor in enumerate(factors):
        nodes += [node("Conv", [f"x{i}", "w"], [f"c{i}"])]
        nodes += [node("Mul", [f"c{i}", f"f{i}"], [f"x{i + 1}"])]
        constants[f"f{i}"] = factor
        expected = np.einsum("bchw,fc->bfhw", expected, w[:, :, 0, 0]) * factor
    program = client.load("p", model(nodes, ["x0"], [f"x{len(factors)}"], constants))
    assert program.nbytes < 1.5 * w.nbytes
    np.testing.assert_allclose(program(x), expected, atol=1e-3)


def test_an_error_names_the_convolution_that_took_others_in(client, rng):
    nodes = [
        node("Conv", ["x", "w"], ["c"], name="stem"),
        node("BatchNormalization", ["c", *["ones"] * 4], ["n"], name="norm"),
        node("Add", ["n", "shift"], ["y"], name="shift"),
    ]
    constants = {"w": floats(rng, 8, 3, 1, 1), "ones": np.ones(8, np.float32)}
    program = client.load("p", model(nodes, ["x"], ["y"], constants | {"shift": floats(rng, 1)}))
    (step,) = client.explain(program, floats(rng, 1, 3, 1, 1)).steps
    assert step.origin == 'conv ("stem")'
    with pytest.raises(tensord.InvalidArgumentError, match=re.escape('conv ("stem"): w has')):
        program(floats(rng, 1, 4, 2, 2))


def test_a_fault_that_is_found_while_binding_names_its_node_once(client):
    source = model([node("Gather", ["x", "ids"], ["y"])], ["x"], ["y"], {"ids": np.array([0, 7])})
    with pytest.raises(tensord.InvalidArgumentError, match=r'^gather \("y"\): indices\[1\] is 7'):
        client.load("p", source)(np.zeros(3, np.float32))
