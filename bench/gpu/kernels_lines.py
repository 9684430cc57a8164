"""The kernel benchmark's operators along an axis. Shapes are [outer, length, inner]."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from kernels_workloads import SINGLE, Row, Workload, filling, values
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, int, int]


def softmax(shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape)
    peers = [lambda: [x.softmax(1)]]
    return Workload("softmax", [x], peers, x.nbytes, reference=lambda: [x.double().softmax(1)])


def normalize(centred: bool, shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape[:2])
    inputs = [x, *(values(dtype, 1, shape[1]) for _ in range(2 if centred else 1))]
    norm = functional.layer_norm if centred else functional.rms_norm

    def peer(rows: Tensor, *factors: Tensor) -> Sequence[Tensor]:
        return [norm(rows, shape[1:2], *(factor[0] for factor in factors), eps=1e-5)]

    return Workload(
        "normalize",
        inputs,
        [lambda: peer(*inputs)],
        x.nbytes,
        [not centred, 1e-5],
        lambda: peer(*(t.double() for t in inputs)),
    )


def total(shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape) + 1
    peers = [lambda: [x.sum(1)]]
    return Workload("reduce", [x], peers, x.nbytes, reference=lambda: [x.double().sum(1)])


def largest(shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape)
    return Workload("reduce", [x], [lambda: [x.amax(1)]], x.nbytes, [3])


def arg_max(shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape)
    return Workload("arg_reduce", [x], [lambda: [x.argmax(1)]], x.nbytes)


def cum_sum(shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    x = filling(dtype, size, *shape)
    squeezed = x.squeeze(2)
    peers = [lambda: [squeezed.cumsum(1)]]
    return Workload("scan", [x], peers, x.nbytes, reference=lambda: [squeezed.double().cumsum(1)])


def top_k(k: int | None, shape: Shape, dtype: torch.dtype, size: int) -> Workload:
    """Without k, a sort."""
    x = filling(dtype, size, *shape[:2])

    def ranked() -> Sequence[Tensor]:
        return [part[:, :k] for part in x.sort(descending=True, stable=True)]

    peer = ranked if k is None else lambda: x.topk(k)
    return Workload("sort", [x], [peer], x.nbytes, [True], ranked)


def workloads(size: int) -> Iterator[Row]:
    def rows(*lengths: int) -> list[tuple[str, Shape]]:
        return [(f"rows of {n}", (-1, n, 1)) for n in lengths]

    whole = ("one row", (1, -1, 1))
    columns = ("1024 columns", (1, -1, 1024))
    middle = ("columns of 128, 96 wide", (-1, 128, 96))
    operators: list[tuple[str, Callable[..., Workload], list[tuple[str, Shape]]]] = [
        ("softmax", softmax, [*rows(128, 1000, 4096, 50257), middle]),
        ("layer_norm", partial(normalize, True), rows(384, 1024, 8192)),
        ("rms_norm", partial(normalize, False), rows(4096)),
        ("sum", total, [*rows(49, 1024), whole, columns, middle]),
        ("max", largest, rows(1024)),
        ("arg_max", arg_max, [*rows(1000), whole, columns]),
        ("cum_sum", cum_sum, [*rows(1024), whole, middle]),
        ("sort", partial(top_k, None), [*rows(128, 4096), whole]),
        ("top_k 5", partial(top_k, 5), rows(1000)),
        ("top_k 50", partial(top_k, 50), [*rows(50257), whole]),
    ]
    for operator, make, shapes in operators:
        for name, shape in shapes:
            yield f"{operator}, {name}", partial(make, shape), SINGLE
