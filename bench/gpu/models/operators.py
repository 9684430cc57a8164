"""Fused element-wise chains, linear layers, attention and convolutions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from case import Call, Case
from samples import Array, Feed
from torch import Tensor
from torch.nn import functional

from tensord import Graph, Node

Shapes = Mapping[str, tuple[int, ...]]


@cache
def noise(name: str, shape: tuple[int, ...], dtype: str) -> Array:
    """The same array for the same arguments, so that it is uploaded once."""
    if dtype != "float32":
        narrow: Array = torch.from_numpy(noise(name, shape, "float32")).half().numpy()
        return narrow
    values = np.random.default_rng([*name.encode()]).random(shape, np.float32)
    values -= 0.5
    values *= 4
    return values


def both(
    name: str, size: str, shapes: Shapes, nodes: Sequence[Node], peer: Callable[..., Tensor]
) -> Iterator[Case]:
    def peers(_: torch.dtype, inputs: Sequence[Tensor]) -> list[Call]:
        return [lambda: peer(*inputs)]

    for dtype in ("float32", "float16"):

        def feed(dtype: str = dtype) -> Feed:
            return {input: noise(input, shape, dtype) for input, shape in shapes.items()}

        yield Case(name, size, dtype, Graph(list(shapes), nodes), feed, peers)


def chains() -> Iterator[Case]:
    full, row, size = (8192, 4096), (4096,), "8192x4096"
    yield from both(
        "gelu(x * a + b) + y",
        size,
        {"x": full, "a": row, "b": row, "y": full},
        [
            Node("mul", ["x", "a"], "t"),
            Node("add", ["t", "b"], "u"),
            Node("gelu", "u", "v"),
            Node("add", ["v", "y"], "out"),
        ],
        lambda x, a, b, y: functional.gelu(x * a + b) + y,
    )
    yield from both(
        "x * sigmoid(x) * y",
        size,
        {"x": full, "y": full},
        [Node("sigmoid", "x", "t"), Node("mul", ["x", "t"], "u"), Node("mul", ["u", "y"], "out")],
        lambda x, y: x * torch.sigmoid(x) * y,
    )
    yield from both(
        "relu(x - y) * a",
        size,
        {"x": full, "y": full, "a": row},
        [Node("sub", ["x", "y"], "t"), Node("relu", "t", "u"), Node("mul", ["u", "a"], "out")],
        lambda x, y, a: torch.relu(x - y) * a,
    )


def linear(m: int, k: int, n: int, activation: str) -> Iterator[Case]:
    return both(
        f"{activation}(x w + b)",
        f"{m}x{k}x{n}",
        {"x": (m, k), "w": (n, k), "b": (n,)},
        [Node("gemm", ["x", "w", "b"], "t", transB=1), Node(activation, "t", "out")],
        lambda x, w, b: getattr(functional, activation)(functional.linear(x, w, b)),
    )


def attention(
    batch: int, heads: int, queries: int, keys: int, depth: int, causal: bool = False
) -> Iterator[Case]:
    held = (batch, heads, keys, depth)
    return both(
        "causal attention" if causal else "attention",
        f"{batch}x{heads}x{queries}x{keys}x{depth}",
        {"q": (batch, heads, queries, depth), "k": held, "v": held},
        [Node("attention", ["q", "k", "v"], "out", is_causal=int(causal))],
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    )


def convolution(batch: int, channels: int, side: int, filters: int, taps: int) -> Iterator[Case]:
    return both(
        f"relu(conv {taps}x{taps} + b)",
        f"{batch}x{channels}x{side}x{side} to {filters}",
        {"x": (batch, channels, side, side), "w": (filters, channels, taps, taps), "b": (filters,)},
        [Node("conv", ["x", "w", "b"], "t", pads=[taps // 2] * 4), Node("relu", "t", "out")],
        lambda x, w, b: torch.relu(functional.conv2d(x, w, b, padding=taps // 2)),
    )


def cases() -> Iterator[Case]:
    yield from chains()
    yield from linear(16, 1024, 4096, "relu")
    yield from linear(4096, 1024, 4096, "relu")
    yield from linear(4096, 384, 1536, "gelu")
    yield from attention(32, 12, 128, 128, 32)
    yield from attention(8, 12, 512, 512, 64)
    yield from attention(2, 16, 2048, 2048, 128, causal=True)
    yield from attention(8, 12, 1, 1024, 64)
    yield from convolution(32, 64, 56, 64, 3)
    yield from convolution(32, 256, 14, 1024, 1)
