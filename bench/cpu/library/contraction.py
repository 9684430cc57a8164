"""Products, convolutions and attention. Weights are constants, which ONNX Runtime packs ahead."""

import numpy as np
import torch
from torch.nn import functional

from library.case import Case, floats, node, row


def product(a: tuple[int, ...], b: tuple[int, ...]) -> Case:
    inputs = {"a": floats(*a), "b": floats(*b, seed=1)}
    return Case([node("MatMul", ["a", "b"], ["y"])], inputs, torch.matmul, np.matmul)


@row("matmul, square")
def square(size: int) -> Case:
    side = (32, 256, 1024)[size]
    return product((side, side), (side, side))


@row("matmul, batched")
def batched(size: int) -> Case:
    batch, m, k = [(4, 16, 16), (12, 128, 64), (96, 256, 64)][size]
    return product((batch, m, k), (batch, k, m))


def by_weights(rows: int, side: int) -> Case:
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    constants = {"w": floats(side, side)}
    return Case(nodes, {"x": floats(rows, side)}, torch.matmul, np.matmul, constants)


@row("matmul, 1 row by weights")
def one_row(size: int) -> Case:
    return by_weights(1, (64, 512, 4096)[size])


@row("matmul, 16 rows by weights")
def some_rows(size: int) -> Case:
    return by_weights(16, (64, 512, 4096)[size])


@row("gemm, bias and relu")
def linear(size: int) -> Case:
    m, n, k = [(8, 64, 64), (128, 384, 384), (512, 3072, 768)][size]
    return Case(
        [node("Gemm", ["x", "w", "b"], ["s"], transB=1), node("Relu", ["s"], ["y"])],
        {"x": floats(m, k)},
        torch=lambda x, w, b: functional.linear(x, w, b).relu_(),
        numpy=lambda x, w, b: np.maximum(x @ w.T + b, 0),
        constants={"w": floats(n, k, seed=1), "b": floats(n)},
    )


def convolution(size: int, kernel: int, depthwise: bool = False) -> Case:
    batch, channels, side = [(1, 8, 16), (1, 64, 56), (8, 128, 56)][size]
    group, pad = channels if depthwise else 1, kernel // 2
    return Case(
        [node("Conv", ["x", "w", "b"], ["y"], pads=[pad] * 4, group=group)],
        {"x": floats(batch, channels, side, side)},
        torch=lambda x, w, b: functional.conv2d(x, w, b, padding=pad, groups=group),
        constants={"w": floats(channels, channels // group, kernel, kernel), "b": floats(channels)},
    )


@row("conv 3x3")
def conv_3x3(size: int) -> Case:
    return convolution(size, 3)


@row("conv 1x1")
def conv_1x1(size: int) -> Case:
    return convolution(size, 1)


@row("conv 3x3, depthwise")
def conv_depthwise(size: int) -> Case:
    return convolution(size, 3, depthwise=True)


def attend(size: int, causal: bool) -> Case:
    shape = [(1, 2, 16, 32), (1, 12, 128, 64), (1, 12, 1024, 64)][size]
    return Case(
        [node("Attention", ["q", "k", "v"], ["y"], is_causal=int(causal))],
        {name: floats(*shape, seed=seed) for seed, name in enumerate("qkv")},
        torch=lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    )


@row("attention")
def attention(size: int) -> Case:
    return attend(size, causal=False)


@row("attention, causal")
def causal_attention(size: int) -> Case:
    return attend(size, causal=True)
