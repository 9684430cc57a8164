"""The kernel benchmark's copies, gathers, scatters, pooling and resizing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from kernels_workloads import BOTH, SINGLE, Call, Row, Workload, filling, values
from torch import Tensor
from torch.nn import functional


def scale(dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // dtype.itemsize)
    return Workload("affine", [x], [lambda: [x * 0.375]], x.nbytes, [0.375])


def cast(dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // 4)
    to = torch.float16 if dtype == torch.float32 else torch.float32
    return Workload("convert", [x], [lambda: [x.to(to)]], x.nbytes)


def split(widths: list[int], dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, size // dtype.itemsize // sum(widths), sum(widths))
    parts = x.split(widths, 1)
    outs = [torch.empty_like(part, memory_format=torch.contiguous_format) for part in parts]

    def at_once() -> Sequence[Tensor]:
        torch.split_with_sizes_copy(x, widths, 1, out=outs)
        return outs

    peers = [lambda: [part.contiguous() for part in parts], at_once]
    return Workload("copy", parts, peers, x.nbytes)


def concat(widths: list[int], dtype: torch.dtype, size: int) -> Workload:
    parts = [part.contiguous() for part in filling(dtype, size, -1, sum(widths)).split(widths, 1)]
    return Workload("join", parts, [lambda: [torch.cat(parts, 1)]], sum(x.nbytes for x in parts))


def permute(shape: list[int], order: list[int], dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape).permute(order)
    peers = [lambda: [x.clone(memory_format=torch.contiguous_format)]]
    return Workload("copy", [x], peers, x.nbytes)


def check(indices: Tensor, size: int) -> list[Call]:
    return [Call("check_range", [indices], [], [size])]


def gather_rows(dtype: torch.dtype, size: int) -> Workload:
    x = values(dtype, 30_522, 384)
    ids = torch.randint(len(x), (size // x[0].nbytes,), device="cuda")
    peers = [lambda: [x.index_select(0, ids)[None]], lambda: [x[ids]]]
    read = len(ids) * x[0].nbytes
    return Workload("gather", [x[None], ids[None, :, None]], peers, read, before=check(ids, len(x)))


def gather_elements(dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, -1, 1024, 1)
    ids = torch.randint(1024, x.shape, device="cuda")
    peers = [lambda: [x.gather(1, ids)]]
    return Workload("gather", [x, ids], peers, x.nbytes + ids.nbytes, before=check(ids, 1024))


def scatter_rows(adds: bool, dtype: torch.dtype, size: int) -> Workload:
    updates = filling(dtype, size, -1, 128)
    count = len(updates)
    ours = values(dtype, 2 * count, 128)
    theirs = ours.clone()
    if adds:
        ids = torch.randint(len(ours), (count,), device="cuda")
        # `index_add_` is faster, but its atomic sums change from run to run.
        peers = [lambda: [theirs.index_put_([ids], updates, accumulate=True)]]
    else:
        ids = torch.randperm(len(ours), device="cuda")[:count]
        peers = [lambda: [theirs.index_copy_(0, ids, updates)]]
    return Workload(
        "scatter",
        [ours[None], ids[None, :, None], updates[None]],
        peers,
        (3 if adds else 2) * updates.nbytes,
        [adds],
        peers[0] if adds else None,
        before=check(ids, len(ours)),
        outputs=[ours[None]],
    )


def scatter_elements(dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, -1, 1024, 1)
    ids = values(dtype, *x.shape).argsort(1)[:, :256].contiguous()
    updates = values(dtype, *ids.shape)
    peers = [lambda: [x.scatter(1, ids, updates)]]
    read = x.nbytes + ids.nbytes + updates.nbytes
    return Workload("scatter", [x, ids, updates], peers, read, before=check(ids, 1024))


def pool(averages: bool, window: list[int], dtype: torch.dtype, size: int) -> Workload:
    """`window` is the kernel's side, the stride and the padding."""
    x = filling(dtype, size, -1, 112, 112)
    peer = functional.avg_pool2d if averages else functional.max_pool2d
    peers = [lambda: [peer(x, *window)]]
    return Workload("pool", [x], peers, x.nbytes, [3 if averages else 0, *window], peers[0])


def resize(mode: str, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size // 4, -1, 64, 64)
    taps = 2 if mode == "bilinear" else 1

    def table() -> Call:
        weights = values(dtype, taps, 128)
        return Call("resize_taps", [], [weights, weights.int(), weights[0].bool()], [64])

    tables = [table(), table()]
    inputs = [x, *tables[0].outputs[:2], *tables[1].outputs[:2]]
    peers = [lambda: [functional.interpolate(x[None], (128, 128), mode=mode)[0]]]
    return Workload("resample", inputs, peers, x.nbytes, [taps], peers[0], before=tables)


def workloads(size: int) -> Iterator[Row]:
    yield "scale", scale, BOTH
    yield "cast to the other float", cast, BOTH
    for name, widths in [("4 x 256", [256] * 4), ("13 + 333 + 655", [13, 333, 655])]:
        yield f"split, {name} columns", partial(split, widths), BOTH
        yield f"concat, {name} columns", partial(concat, widths), BOTH
    yield "transpose, n x 512", partial(permute, [-1, 512], [1, 0]), BOTH
    yield "permute, heads of 32", partial(permute, [-1, 32, 12, 32], [0, 2, 1, 3]), BOTH
    yield "permute, 64 channels to last", partial(permute, [-1, 64, 196], [0, 2, 1]), SINGLE
    yield "permute, 3 channels to first", partial(permute, [-1, 4096, 3], [0, 2, 1]), SINGLE
    yield "gather, rows of 30k x 384", gather_rows, SINGLE
    yield "gather, elements in rows of 1024", gather_elements, SINGLE
    yield "scatter in place, set rows of 128", partial(scatter_rows, False), SINGLE
    yield "scatter in place, add rows of 128", partial(scatter_rows, True), SINGLE
    yield "scatter, 256 elements in rows of 1024", scatter_elements, SINGLE
    yield "max_pool 3 x 3, stride 2", partial(pool, False, [3, 2, 1]), SINGLE
    yield "average_pool 2 x 2, stride 2", partial(pool, True, [2, 2, 0]), SINGLE
    yield "resize x 2, nearest", partial(resize, "nearest-exact"), SINGLE
    yield "resize x 2, linear", partial(resize, "bilinear"), SINGLE
