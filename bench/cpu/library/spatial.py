"""Pooling, resizing and a recurrent layer."""

from typing import Any

import torch
from torch.nn import functional

from library.case import Case, floats, ints, node, row

IMAGES = [(1, 4, 32, 32), (1, 64, 56, 56), (8, 64, 112, 112)]


@row("max_pool")
def max_pool(size: int) -> Case:
    return Case(
        [node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])],
        {"x": floats(*IMAGES[size])},
        torch=lambda x: functional.max_pool2d(x, 3, 2, 1),
    )


@row("average_pool")
def average_pool(size: int) -> Case:
    return Case(
        [node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], strides=[2, 2])],
        {"x": floats(*IMAGES[size])},
        torch=lambda x: functional.avg_pool2d(x, 2),
    )


@row("resize")
def resize(size: int) -> Case:
    batch, channels, height, width = [(1, 3, 16, 16), (1, 32, 40, 40), (4, 64, 80, 80)][size]
    sizes = (2 * height, 2 * width)
    return Case(
        [node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear")],
        {"x": floats(batch, channels, height, width)},
        torch=lambda x, _: functional.interpolate(x, sizes, mode="bilinear"),
        constants={"sizes": ints(batch, channels, *sizes)},
    )


@row("lstm")
def lstm(size: int) -> Case:
    steps, batch, hidden = [(8, 1, 32), (32, 8, 128), (64, 32, 512)][size]
    w, r = (floats(1, 4 * hidden, hidden, seed=seed) / hidden**0.5 for seed in (1, 2))
    b = floats(1, 8 * hidden) / 4
    layer: Any = torch.nn.LSTM(hidden, hidden).requires_grad_(False)
    for ours, theirs in zip((w, r, *b.reshape(2, -1)), layer.parameters(), strict=True):
        # PyTorch's gates are input, forget, cell and output.
        theirs.copy_(torch.from_numpy(ours.reshape(4, -1)[[0, 2, 3, 1]]).reshape(theirs.shape))
    return Case(
        [node("LSTM", ["x", "w", "r", "b"], ["y"], hidden_size=hidden)],
        {"x": floats(steps, batch, hidden)},
        torch=lambda x, *_: layer(x)[0].unsqueeze(1),
        constants={"w": w, "r": r, "b": b},
        tolerance=1e-4,
    )
