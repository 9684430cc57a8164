"""What a workload of the kernel benchmark is: steps, and how PyTorch does the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

SINGLE = (torch.float32,)
BOTH = (torch.float32, torch.float16)


@dataclass
class Call:
    """A primitive. kernels_bench.cc knows the names, and what the options mean."""

    primitive: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    options: Sequence[float]


@dataclass
class Workload:
    primitive: str
    inputs: Sequence[Tensor]
    # Each gives the outputs. The fastest counts.
    peers: Sequence[Callable[[], Sequence[Tensor]]]
    read_bytes: int
    options: Sequence[float] = ()
    # The right outputs, where the first peer's need not be matched bit for bit.
    reference: Callable[[], Sequence[Tensor]] | None = None
    # The steps that the operator runs first, which are timed with it.
    before: Sequence[Call] = ()
    # For a step that works in place. `read_bytes` then counts its writes too.
    outputs: Sequence[Tensor] = ()


# A name, what makes the workload for a dtype and a size, and the dtypes. The size is in bytes, of
# the larger of input and output, or of the rows that are gathered.
Row = tuple[str, Callable[[torch.dtype, int], Workload], Sequence[torch.dtype]]


def values(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def filling(dtype: torch.dtype, size: int, *shape: int) -> Tensor:
    """About `size` bytes: the axis that is given as -1 takes what the others leave."""
    free = max(1, size // dtype.itemsize // -math.prod(shape))
    return values(dtype, *(free if n == -1 else n for n in shape))
