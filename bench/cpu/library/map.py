"""Element-wise operators, alone and in a chain."""

import numpy as np
import onnx
import torch
from report import CHAINS_EAGER

from library.case import Case, floats, node, row

SHAPES = [(16, 256), (256, 1024), (16384, 1024)]


@row("add", sequential=True)
def add(size: int) -> Case:
    inputs = {"a": floats(*SHAPES[size]), "b": floats(*SHAPES[size], seed=1)}
    return Case([node("Add", ["a", "b"], ["y"])], inputs, torch=torch.add, numpy=np.add)


@row("add a bias", sequential=True)
def add_bias(size: int) -> Case:
    inputs = {"a": floats(*SHAPES[size]), "b": floats(SHAPES[size][1])}
    return Case([node("Add", ["a", "b"], ["y"])], inputs, torch=torch.add, numpy=np.add)


@row("gelu")
def gelu(size: int) -> Case:
    inputs = {"x": floats(*SHAPES[size])}
    return Case([node("Gelu", ["x"], ["y"])], inputs, torch=torch.nn.functional.gelu)


@row("exp")
def exp(size: int) -> Case:
    inputs = {"x": floats(*SHAPES[size])}
    return Case([node("Exp", ["x"], ["y"])], inputs, torch=torch.exp, numpy=np.exp)


@row("tanh")
def tanh(size: int) -> Case:
    inputs = {"x": floats(*SHAPES[size])}
    return Case([node("Tanh", ["x"], ["y"])], inputs, torch=torch.tanh, numpy=np.tanh)


@row("where", sequential=True)
def where(size: int) -> Case:
    c, a, b = (floats(*SHAPES[size], seed=seed) for seed in range(3))
    inputs = {"c": c > 0, "a": a, "b": b}
    return Case([node("Where", ["c", "a", "b"], ["y"])], inputs, torch=torch.where, numpy=np.where)


@row("cast to float16", sequential=True)
def cast(size: int) -> Case:
    return Case(
        [node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT16)],
        {"x": floats(*SHAPES[size])},
        torch=lambda x: x.half(),
        numpy=lambda x: x.astype(np.float16),
    )


@row("chain of eight", CHAINS_EAGER)
def chain(size: int) -> Case:
    nodes = [
        node("Mul", ["x", "gain"], ["scaled"]),
        node("Add", ["scaled", "bias"], ["shifted"]),
        node("Sigmoid", ["shifted"], ["gate"]),
        node("Mul", ["gate", "shifted"], ["gated"]),
        node("Sub", ["gated", "x"], ["change"]),
        node("Abs", ["change"], ["size"]),
        node("Sqrt", ["size"], ["root"]),
        node("Max", ["root", "gate"], ["y"]),
    ]

    def eager(x: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        shifted = x * gain + bias
        gate = shifted.sigmoid()
        return torch.maximum((gate * shifted - x).abs().sqrt(), gate)

    constants = {"gain": np.array(1.5, np.float32), "bias": floats(SHAPES[size][1])}
    inputs = {"x": floats(*SHAPES[size])}
    # A root near 0 magnifies the last bits of the sigmoid.
    return Case(nodes, inputs, torch=eager, constants=constants, tolerance=1e-3)
