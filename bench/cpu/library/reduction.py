"""Reductions, scans, softmax, normalisation and sorting."""

import numpy as np
import torch

from library.case import Case, floats, ints, node, row

MATRICES = [(16, 256), (512, 512), (4096, 2048)]


def sum_over(shape: tuple[int, ...], axis: int) -> Case:
    return Case(
        [node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)],
        {"x": floats(*shape)},
        constants={"axes": ints(axis)},
        torch=lambda x, _: x.sum(axis),
        numpy=lambda x, _: x.sum(axis),
    )


@row("reduce_sum, first axis")
def sum_first(size: int) -> Case:
    return sum_over(MATRICES[size], 0)


@row("reduce_sum, middle axis")
def sum_middle(size: int) -> Case:
    return sum_over([(4, 16, 64), (16, 128, 128), (64, 512, 256)][size], 1)


@row("reduce_sum, last axis", sequential=True)
def sum_last(size: int) -> Case:
    return sum_over(MATRICES[size], 1)


@row("reduce_sum, all", sequential=True)
def sum_all(size: int) -> Case:
    # Positive, since the tolerance is a share of the one result.
    x = floats(*MATRICES[size])
    return Case(
        [node("ReduceSum", ["x"], ["y"], keepdims=1)],
        {"x": np.abs(x, out=x)},
        torch=lambda x: x.sum((0, 1), keepdim=True),
        numpy=lambda x: x.sum(keepdims=True),
        tolerance=1e-4,
    )


@row("reduce_max")
def reduce_max(size: int) -> Case:
    return Case(
        [node("ReduceMax", ["x", "axes"], ["y"], keepdims=0)],
        {"x": floats(*MATRICES[size])},
        constants={"axes": ints(1)},
        torch=lambda x, _: x.amax(1),
        numpy=lambda x, _: x.max(1),
    )


@row("arg_max")
def arg_max(size: int) -> Case:
    return Case(
        [node("ArgMax", ["x"], ["y"], axis=1, keepdims=0)],
        {"x": floats(*MATRICES[size])},
        torch=lambda x: x.argmax(1),
        numpy=lambda x: x.argmax(1),
    )


@row("cum_sum")
def cum_sum(size: int) -> Case:
    return Case(
        [node("CumSum", ["x", "axis"], ["y"])],
        {"x": floats(*MATRICES[size])},
        constants={"axis": np.array(1, np.int64)},
        torch=lambda x, _: x.cumsum(1),
        numpy=lambda x, _: x.cumsum(1),
    )


@row("softmax")
def softmax(size: int) -> Case:
    return Case(
        [node("Softmax", ["x"], ["y"], axis=-1)],
        {"x": floats(*MATRICES[size])},
        torch=lambda x: x.softmax(-1),
    )


@row("layer_normalization")
def layer_normalization(size: int) -> Case:
    rows, width = [(8, 384), (384, 768), (8192, 1024)][size]
    return Case(
        [node("LayerNormalization", ["x", "scale", "bias"], ["y"])],
        {"x": floats(rows, width)},
        constants={"scale": floats(width), "bias": floats(width, seed=1)},
        torch=lambda x, scale, bias: torch.nn.functional.layer_norm(x, (width,), scale, bias),
    )


@row("top_k")
def top_k(size: int) -> Case:
    shape, k = [((4, 1000), 5), ((8, 32000), 50), ((8, 1_000_000), 100)][size]
    return Case(
        [node("TopK", ["x", "k"], ["values", "indices"])],
        {"x": floats(*shape)},
        constants={"k": ints(k)},
        torch=lambda x, _: tuple(x.topk(k)),
    )


def sort_of(*shape: int) -> Case:
    # ONNX Runtime can sort only as a TopK, which gives the positions too.
    return Case(
        [node("Sort", ["x"], ["y"])],
        {"x": floats(*shape)},
        torch=lambda x: x.sort().values,
        numpy=np.sort,
        onnx_nodes=[],
    )


@row("sort, rows")
def sort_rows(size: int) -> Case:
    return sort_of(*[(16, 256), (256, 1024), (1024, 4096)][size])


@row("sort, flat")
def sort_flat(size: int) -> Case:
    return sort_of([4096, 1 << 18, 1 << 22][size])
