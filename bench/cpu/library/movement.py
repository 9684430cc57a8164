"""Transposes, joins, gathers and scatters."""

import numpy as np
import torch
from engine import Array

from .case import Case, floats, ints, node, row

MATRICES = [(32, 64), (512, 512), (2048, 4096)]


def positions(limit: int, *shape: int) -> Array:
    return np.random.default_rng(limit).integers(0, limit, shape)


def permute(x: Array, *perm: int) -> Case:
    return Case(
        [node("Transpose", ["x"], ["y"], perm=perm)],
        {"x": x},
        torch=lambda x: x.permute(perm).contiguous(),
        numpy=lambda x: x.transpose(perm).copy(),
    )


@row("transpose")
def transpose(size: int) -> Case:
    return permute(floats(*MATRICES[size]), 1, 0)


@row("transpose, heads")
def swap_heads(size: int) -> Case:
    return permute(floats(*[(1, 16, 4, 32), (2, 128, 16, 64), (16, 512, 12, 64)][size]), 0, 2, 1, 3)


def concat(size: int, axis: int) -> Case:
    rows, columns = MATRICES[size]
    parts = {f"x{i}": floats(rows, columns // 4, seed=i) for i in range(4)}
    return Case(
        [node("Concat", list(parts), ["y"], axis=axis)],
        parts,
        torch=lambda *parts: torch.cat(parts, axis),
        numpy=lambda *parts: np.concatenate(parts, axis),
    )


@row("concat, first axis", sequential=True)
def concat_first(size: int) -> Case:
    return concat(size, 0)


@row("concat, last axis", sequential=True)
def concat_last(size: int) -> Case:
    return concat(size, 1)


@row("pad", sequential=True)
def pad(size: int) -> Case:
    return Case(
        [node("Pad", ["x", "pads"], ["y"])],
        {"x": floats(*[(1, 8, 14, 14), (1, 64, 56, 56), (8, 64, 112, 112)][size])},
        constants={"pads": ints(0, 0, 1, 1, 0, 0, 1, 1)},
        torch=lambda x, _: torch.nn.functional.pad(x, (1, 1, 1, 1)),
        numpy=lambda x, _: np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))),
    )


# The rows of a table, their width, and how many are read or updated.
TABLES = [(64, 32, 32), (4096, 64, 4096), (65536, 128, 65536)]


@row("gather")
def gather(size: int) -> Case:
    rows, width, count = TABLES[size]
    return Case(
        [node("Gather", ["x", "ids"], ["y"])],
        {"x": floats(rows, width), "ids": positions(rows, count)},
        torch=lambda x, ids: x.index_select(0, ids),
        numpy=lambda x, ids: x.take(ids, 0),
    )


@row("gather_elements")
def gather_elements(size: int) -> Case:
    shape = MATRICES[size]
    return Case(
        [node("GatherElements", ["x", "ids"], ["y"], axis=1)],
        {"x": floats(*shape), "ids": positions(shape[1], *shape)},
        torch=lambda x, ids: x.gather(1, ids),
        numpy=lambda x, ids: np.take_along_axis(x, ids, 1),
    )


@row("scatter_elements, add")
def scatter_elements(size: int) -> Case:
    shape = MATRICES[size]
    return Case(
        [node("ScatterElements", ["x", "ids", "updates"], ["y"], axis=1, reduction="add")],
        {
            "x": floats(*shape),
            "ids": positions(shape[1], *shape),
            "updates": floats(*shape, seed=1),
        },
        torch=lambda x, ids, updates: x.scatter_add(1, ids, updates),
    )


@row("scatter_nd, add")
def scatter_nd(size: int) -> Case:
    """No row comes twice, since ONNX Runtime's threads would race for it."""
    rows, width, count = TABLES[size]
    return Case(
        [node("ScatterND", ["x", "ids", "updates"], ["y"], reduction="add")],
        {
            "x": floats(rows, width),
            "ids": np.random.default_rng(rows).permutation(rows)[:count, None].copy(),
            "updates": floats(count, width, seed=1),
        },
        torch=lambda x, ids, updates: x.index_add(0, ids[:, 0], updates),
    )
