"""The CPU's kernel for whole recurrent layers, beside ONNX Runtime."""

import numpy as np
import pytest

from onnx_models import model, node, onnx_runtime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def layer(rng, op, ways, steps, batch, hidden, *, whole):
    """The inputs in ONNX's order: with `whole`, the optional ones too."""
    width = GATES[op] * hidden
    inputs = {
        "x": floats(rng, steps, batch, 6),
        "w": floats(rng, ways, width, 6) / 2,
        "r": floats(rng, ways, width, hidden) / hidden**0.5,
    }
    if whole:
        inputs["b"] = floats(rng, ways, 2 * width)
        inputs["lengths"] = rng.integers(1, steps + 1, batch).astype(np.int32)
        for state in ["h", "c"] if op == "LSTM" else ["h"]:
            inputs[state] = floats(rng, ways, batch, hidden)
    return inputs


def check(client, op, attrs, inputs, outputs):
    """Returns the kernels that ran."""
    results = ["y", "y_h", "y_c"][: 3 if op == "LSTM" else 2]
    one = node(op, list(inputs), results, hidden_size=inputs["r"].shape[2], **attrs)
    source = model([one], inputs, outputs or results)
    program = client.load("layer", source)
    found = program(**inputs)
    found = [found] if isinstance(found, np.ndarray) else found
    for ours, theirs in zip(found, onnx_runtime(source, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5, strict=True)
    return [step.kernel for step in client.explain(program, **inputs).steps]


# Alone, with the batch shared between threads, and with each time step shared.
@pytest.mark.parametrize("sizes", [(4, 2, 5), (40, 7, 50), (5, 2, 330)])
@pytest.mark.parametrize(("op", "attrs"), CELLS)
def test_the_usual_layers_are_one_step_for_each_direction(client, rng, op, attrs, sizes):
    for direction, ways, whole in [("forward", 1, False), ("bidirectional", 2, True)]:
        inputs = layer(rng, op, ways, *sizes, whole=whole)
        kernels = check(client, op, attrs | {"direction": direction}, inputs, None)
        assert kernels.count("recurrence") == ways


@pytest.mark.parametrize("output", ["y", "y_h", "y_c"])
def test_one_result_is_enough(client, rng, output):
    inputs = layer(rng, "LSTM", 1, 5, 3, 20, whole=True)
    assert "recurrence" in check(client, "LSTM", {"direction": "reverse"}, inputs, [output])


@pytest.mark.parametrize(
    "attrs", [{"clip": 0.5}, {"input_forget": 1}, {"activations": ["Sigmoid", "Tanh", "Relu"]}, {}]
)
def test_other_layers_are_unrolled(client, rng, attrs):
    inputs = layer(rng, "LSTM", 1, 5, 3, 20, whole=True)
    if not attrs:
        inputs["peepholes"] = floats(rng, 1, 60)
    assert "recurrence" not in check(client, "LSTM", attrs, inputs, None)


def test_the_batch_may_come_first(client, rng):
    x, w, r = layer(rng, "GRU", 1, 6, 3, 20, whole=False).values()
    y, last = client.run("gru", x, w, r)
    turned = client.run("gru", x.swapaxes(0, 1), w, r, layout=1)
    np.testing.assert_array_equal(turned[0], np.moveaxis(y, 2, 0))
    np.testing.assert_array_equal(turned[1], last.swapaxes(0, 1))
    plan = client.explain("gru", x.swapaxes(0, 1), w, r, layout=1)
    assert "recurrence" in [step.kernel for step in plan.steps]
