"""The kernel benchmark's lookups, bags and segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from kernels_workloads import BOTH, SINGLE, Row, Workload, filling, values
from torch import Tensor
from torch.nn import functional

TABLES = {"1M x 64": (1_000_000, 64), "30k x 384": (30_522, 384)}
REDUCTIONS = ["sum", "mean", "max"]


def draw_ids(rows: int, count: int, zipf: bool) -> Tensor:
    if not zipf:
        return torch.randint(rows, (count,), device="cuda")
    cumulative = (1 / torch.arange(1, rows + 1, device="cuda", dtype=torch.float64)).cumsum(0)
    draws = torch.rand(count, device="cuda", dtype=torch.float64) * cumulative[-1]
    return torch.randperm(rows, device="cuda")[torch.searchsorted(cumulative, draws)]


def draw_offsets(count: int, mean_length: int) -> Tensor:
    lengths = torch.randint(1, 2 * mean_length, (max(count, 1),), device="cuda")
    return functional.pad(lengths.cumsum(0), (1, 0))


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
    return Workload("pad_segments", [x, offsets], peers, x.nbytes + offsets.nbytes)


def lookup(shape: tuple[int, int], zipf: bool, dtype: torch.dtype, size: int) -> Workload:
    w = values(dtype, *shape)
    ids = draw_ids(len(w), size // w[0].nbytes, zipf)
    peers = [lambda: [functional.embedding(ids, w)], lambda: [w[ids]]]
    return Workload("gather_rows", [w, ids], peers, len(ids) * w[0].nbytes + ids.nbytes)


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
        "gather_reduce",
        [w, ids, offsets, *weights],
        [lambda: [pool(dtype)]],
        len(ids) * w[0].nbytes + sum(index.nbytes for index in [ids, offsets, *weights]),
        [REDUCTIONS.index(reduction)],
        lambda: [pool(torch.float64)],
    )


def segments(reduction: str, dtype: torch.dtype, size: int) -> Workload:
    offsets = draw_offsets(size // dtype.itemsize // 128 // 32, 32)
    x = values(dtype, int(offsets[-1]), 128)

    def pool(rows: Tensor) -> Sequence[Tensor]:
        return [torch.segment_reduce(rows, reduction, offsets=offsets, unsafe=True)]

    peers = [lambda: pool(x)]
    options = [REDUCTIONS.index(reduction)]
    return Workload(
        "segment_reduce", [x, offsets], peers, x.nbytes, options, lambda: pool(x.double())
    )


def nearest(count: int, dtype: torch.dtype, size: int) -> Workload:
    # Small whole numbers make every score exact, so that both sides rank alike.
    w = (filling(dtype, size, -1, 384) * 20).round()
    queries = (values(dtype, count, 384) * 20).round()
    nothing = torch.empty(count, 0, dtype=torch.int64, device="cuda")

    def exact() -> Sequence[Tensor]:
        ranked = (queries.double() @ w.double().T).sort(descending=True, stable=True)
        return [part[:, :10] for part in ranked]

    peers = [lambda: (queries @ w.T).topk(10)]
    return Workload("nearest", [w, queries, nothing], peers, w.nbytes, reference=exact)


def workloads(size: int) -> Iterator[Row]:
    yield "unzip to 128, half full", unzip, BOTH
    for operator, make in [("lookup_table", lookup), ("embedding_bag", bag)]:
        yield f"{operator}, 1M x 64", partial(make, TABLES["1M x 64"], False), BOTH
        yield f"{operator}, 30k x 384, Zipf", partial(make, TABLES["30k x 384"], True), BOTH
    large = partial(bag, TABLES["1M x 64"], False)
    yield "embedding_bag, 1M x 64, max", partial(large, reduction="max"), BOTH
    yield "embedding_bag, 1M x 64, weighted", partial(large, weighted=True), BOTH
    # PyTorch walks a bag with one warp, which would take seconds for each gigabyte.
    if size <= 32 << 20:
        yield "embedding_bag, 1M x 64, one bag", partial(large, single=True), BOTH
    for reduction in ("sum", "max"):
        yield f"segment {reduction}, about 32 x 128", partial(segments, reduction), SINGLE
    yield "nearest 10, 384 wide, 1 query", partial(nearest, 1), SINGLE
    yield "nearest 10, 384 wide, 32 queries", partial(nearest, 32), SINGLE
