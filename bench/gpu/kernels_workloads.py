"""What the kernel benchmark runs: each step, and the ways in which PyTorch can do the same."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

TABLES = {"1M x 64": (1_000_000, 64), "30k x 384": (30_522, 384)}
REDUCTIONS = ["sum", "mean", "max"]


class Primitive(enum.IntEnum):
    STRIDED_COPY = 0
    CONVERT = 1
    AFFINE = 2
    GATHER_ROWS = 3
    GATHER_REDUCE = 4
    PAD_SEGMENTS = 5


@dataclass
class Workload:
    primitive: Primitive
    inputs: Sequence[Tensor]
    # Each gives the outputs. The fastest counts.
    peers: Sequence[Callable[[], Sequence[Tensor]]]
    read_bytes: int
    scale: float = 1.0
    reduction: str = "sum"
    # In higher precision, where the first peer's outputs need not be matched bit for bit.
    reference: Callable[[], Tensor] | None = None


def values(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def draw_ids(rows: int, count: int, zipf: bool) -> Tensor:
    if not zipf:
        return torch.randint(rows, (count,), device="cuda")
    cumulative = (1 / torch.arange(1, rows + 1, device="cuda", dtype=torch.float64)).cumsum(0)
    draws = torch.rand(count, device="cuda", dtype=torch.float64) * cumulative[-1]
    return torch.randperm(rows, device="cuda")[torch.searchsorted(cumulative, draws)]


def draw_offsets(count: int, mean_length: int) -> Tensor:
    lengths = torch.randint(1, 2 * mean_length, (max(count, 1),), device="cuda")
    return functional.pad(lengths.cumsum(0), (1, 0))


def scale(dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // dtype.itemsize)
    return Workload(Primitive.AFFINE, [x], [lambda: [x * 0.375]], x.nbytes, scale=0.375)


def cast(dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // 4)
    to = torch.float16 if dtype == torch.float32 else torch.float32
    return Workload(Primitive.CONVERT, [x], [lambda: [x.to(to)]], x.nbytes)


def split(widths: list[int], dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // dtype.itemsize // sum(widths), sum(widths))
    parts = x.split(widths, 1)
    outs = [torch.empty_like(part, memory_format=torch.contiguous_format) for part in parts]

    def at_once() -> Sequence[Tensor]:
        torch.split_with_sizes_copy(x, widths, 1, out=outs)
        return outs

    peers = [lambda: [part.contiguous() for part in parts], at_once]
    return Workload(Primitive.STRIDED_COPY, parts, peers, x.nbytes)


def unzip(dtype: torch.dtype, size: int) -> Workload:
    length = 128
    offsets = draw_offsets(size // dtype.itemsize // length, length // 2)
    x = values(dtype, int(offsets[-1]))
    columns = torch.arange(length, device="cuda")

    def by_index() -> Sequence[Tensor]:
        places = offsets[:-1, None] + columns
        return [torch.where(places < offsets[1:, None], x[places.clamp(max=len(x) - 1)], 0)]

    def jagged() -> Sequence[Tensor]:
        pad = torch.ops.aten._jagged_to_padded_dense_forward
        return [pad(x[:, None], [offsets], [length])]

    has_jagged = hasattr(torch.ops.aten, "_jagged_to_padded_dense_forward")
    peers = [by_index, jagged] if has_jagged else [by_index]
    return Workload(Primitive.PAD_SEGMENTS, [x, offsets], peers, x.nbytes + offsets.nbytes)


def lookup(shape: tuple[int, int], zipf: bool, dtype: torch.dtype, size: int) -> Workload:
    w = values(dtype, *shape)
    ids = draw_ids(len(w), size // w[0].nbytes, zipf)
    peers = [lambda: [functional.embedding(ids, w)], lambda: [w[ids]]]
    return Workload(Primitive.GATHER_ROWS, [w, ids], peers, len(ids) * w[0].nbytes + ids.nbytes)


def bag(
    shape: tuple[int, int],
    zipf: bool,
    dtype: torch.dtype,
    size: int,
    reduction: str = "sum",
    weighted: bool = False,
    single: bool = False,
) -> Workload:
    w = values(dtype, *shape)
    count = size // w[0].nbytes
    offsets = torch.tensor([0, count], device="cuda") if single else draw_offsets(count // 32, 32)
    ids = draw_ids(len(w), int(offsets[-1]), zipf)
    weights = [values(dtype, len(ids))] if weighted else []

    def pool(precision: torch.dtype) -> Tensor:
        return functional.embedding_bag(
            ids,
            w.to(precision),
            offsets,
            mode=reduction,
            per_sample_weights=weights[0].to(precision) if weights else None,
            include_last_offset=True,
        )

    return Workload(
        Primitive.GATHER_REDUCE,
        [w, ids, offsets, *weights],
        [lambda: [pool(dtype)]],
        len(ids) * w[0].nbytes + sum(index.nbytes for index in [ids, offsets, *weights]),
        reduction=reduction,
        reference=lambda: pool(torch.float64),
    )


def workloads(size: int) -> Iterator[tuple[str, Callable[[torch.dtype, int], Workload]]]:
    """Each with its name. `size` is of the larger of input and output, or of the rows gathered."""
    yield "scale", scale
    yield "cast to the other float", cast
    yield "split, 4 x 256 columns", partial(split, [256] * 4)
    yield "split, 13 + 333 + 655 columns", partial(split, [13, 333, 655])
    yield "unzip to 128, half full", unzip
    for operator, make in [("lookup_table", lookup), ("embedding_bag", bag)]:
        for table, shape in TABLES.items():
            yield f"{operator}, {table}, uniform", partial(make, shape, False)
            yield f"{operator}, {table}, Zipf", partial(make, shape, True)
    large = partial(bag, TABLES["1M x 64"], False)
    yield "embedding_bag, 1M x 64, max", partial(large, reduction="max")
    yield "embedding_bag, 1M x 64, weighted", partial(large, weighted=True)
    # PyTorch walks a bag with one warp, which would take seconds for each gigabyte.
    if size <= 32 << 20:
        yield "embedding_bag, 1M x 64, one bag", partial(large, single=True)
