"""The ragged and embedding operators. ONNX Runtime has no ragged ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from engine import Array
from report import CHAINS_EAGER, EMBEDDING
from torch.nn import functional

from library.case import Case, floats, ints, node, row

# Sequences of 1 to LONGEST rows, and their width.
BATCHES = [(8, 16), (256, 64), (4096, 128)]
LONGEST = 32
# Rows and width of a table, and bags of BAG ids.
TABLES = [(1000, 16, 8), (10_000, 64, 256), (1_000_000, 64, 4096)]
BAG = 32


def offsets(sequences: int) -> Array:
    lengths = np.random.default_rng(sequences).integers(1, LONGEST + 1, sequences)
    lengths[0] = LONGEST
    return np.concatenate([[0], np.cumsum(lengths)])


def random_ids(rows: int, bags: int) -> Array:
    return np.random.default_rng(rows).integers(rows, size=(bags, BAG))


def torch_pad(x: Any, lod: Any, value: float = 0) -> Any:
    return torch.ops.aten._jagged_to_padded_dense_forward(x, [lod], [LONGEST], value)


@row("sequence_pool", EMBEDDING)
def sequence_pool(size: int) -> Case:
    lod = offsets(BATCHES[size][0])
    ids = torch.arange(int(lod[-1]))
    return Case(
        [node("sequence_pool", ["x", "lod"], ["y"], mode="sum")],
        {"x": floats(int(lod[-1]), BATCHES[size][1]), "lod": lod},
        # Several times faster than segment_reduce.
        torch=lambda x, lod: torch.embedding_bag(x, ids, lod, False, 0, False, None, True)[0],
        numpy=lambda x, lod: np.add.reduceat(x, lod[:-1]),
        onnx_nodes=[],
    )


@row("sequence_softmax", EMBEDDING)
def sequence_softmax(size: int) -> Case:
    def with_numpy(x: Array, lod: Array) -> Array:
        lengths = np.diff(lod)
        powers: Array = np.exp(x - np.repeat(np.maximum.reduceat(x, lod[:-1]), lengths))
        powers /= np.repeat(np.add.reduceat(powers, lod[:-1]), lengths)
        return powers

    def with_torch(x: Any, lod: Any) -> Any:
        padded = torch_pad(x[:, None], lod, -np.inf)[..., 0].softmax(1)
        return torch.ops.aten._padded_dense_to_jagged_forward(padded[..., None], [lod], len(x))

    lod = offsets([64, 16_384, 262_144][size])
    return Case(
        [node("sequence_softmax", ["x", "lod"], ["y"])],
        {"x": floats(int(lod[-1])), "lod": lod},
        torch=with_torch,
        numpy=with_numpy,
        onnx_nodes=[],
    )


@row("sequence_pad", EMBEDDING)
def sequence_pad(size: int) -> Case:
    def with_numpy(x: Array, lod: Array) -> Array:
        y = np.zeros((len(lod) - 1, LONGEST, x.shape[1]), x.dtype)
        y[np.arange(LONGEST) < np.diff(lod)[:, None]] = x
        return y

    lod = offsets(BATCHES[size][0])
    return Case(
        [node("sequence_pad", ["x", "lod"], ["y"], length=LONGEST)],
        {"x": floats(int(lod[-1]), BATCHES[size][1]), "lod": lod},
        torch=torch_pad,
        numpy=with_numpy,
        onnx_nodes=[],
    )


@row("sequence_expand", EMBEDDING)
def sequence_expand(size: int) -> Case:
    return Case(
        [node("sequence_expand", ["x", "lod"], ["y"])],
        {"x": floats(*BATCHES[size]), "lod": offsets(BATCHES[size][0])},
        torch=lambda x, lod: x.repeat_interleave(lod.diff(), 0),
        numpy=lambda x, lod: x.repeat(lod[1:] - lod[:-1], 0),
        onnx_nodes=[],
    )


@row("embedding_bag, 8 bits", EMBEDDING)
def quantized_bags(size: int) -> Case:
    rows, width, bags = TABLES[size]
    quantized = torch.ops.quantized
    w = quantized.embedding_bag_byte_prepack(torch.from_numpy(floats(rows, width))).numpy()
    return Case(
        [node("embedding_bag", ["w", "ids", "offsets"], ["y"], bits=8)],
        {"w": w, "ids": random_ids(rows, bags).ravel(), "offsets": np.arange(bags + 1) * BAG},
        torch=lambda w, ids, offsets: quantized.embedding_bag_byte_rowwise_offsets(
            w, ids, offsets, include_last_offset=True
        ),
        onnx_nodes=[],
    )


def nearest(rows: int, width: int, queries: int) -> Case:
    k = 10
    return Case(
        [node("nearest", ["w", "q"], ["scores", "ids"], k=k)],
        {"w": floats(rows, width), "q": floats(queries, width, seed=1)},
        torch=lambda w, q, _: tuple((q @ w.T).topk(k)),
        constants={"k": ints(k)},
        onnx_nodes=[
            node("Gemm", ["q", "w"], ["all"], transB=1),
            node("TopK", ["all", "k"], ["scores", "ids"]),
        ],
    )


@row("nearest, 1 query", EMBEDDING)
def nearest_to_one(size: int) -> Case:
    return nearest(*[(256, 16), (4096, 64), (200_000, 128)][size], queries=1)


@row("nearest, 64 queries", EMBEDDING)
def nearest_to_many(size: int) -> Case:
    return nearest(*[(256, 16), (4096, 64), (100_000, 128)][size], queries=64)


def lookup_pool_normalise(size: int, pool: Callable[[Any, Any], Any]) -> Case:
    rows, width, bags = TABLES[size]
    rest = [
        node("ReduceMean", ["rows", "axes"], ["pooled"], keepdims=0),
        node("LpNormalization", ["pooled"], ["y"], axis=-1),
    ]
    return Case(
        [node("lookup_table", ["w", "ids"], ["rows"]), *rest],
        {"w": floats(rows, width), "ids": random_ids(rows, bags)},
        torch=lambda w, ids, _: functional.normalize(pool(w, ids)),
        constants={"axes": ints(1)},
        onnx_nodes=[node("Gather", ["w", "ids"], ["rows"]), *rest],
        opset=21,
    )


@row("lookup, pool and normalise", CHAINS_EAGER)
def as_three_operators(size: int) -> Case:
    return lookup_pool_normalise(size, lambda w, ids: functional.embedding(ids, w).mean(1))


@row("lookup, pool and normalise, PyTorch fused by hand", CHAINS_EAGER)
def with_embedding_bag(size: int) -> Case:
    return lookup_pool_normalise(size, lambda w, ids: functional.embedding_bag(ids, w, mode="mean"))
