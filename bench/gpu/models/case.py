"""One row of the benchmark of models and fused operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from samples import Feed
from torch import Tensor

import tensord

Call = Callable[[], Tensor]
DTYPES = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
}


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    precision: str
    source: tensord.Graph | Path
    feed: Callable[[], Feed]
    # PyTorch's ways to compute the first output in a dtype, from the feed's values in that dtype.
    peers: Callable[[torch.dtype, Sequence[Tensor]], Sequence[Call]]

    @property
    def label(self) -> str:
        return f"{self.name} {self.size} {self.precision}"

    @property
    def is_model(self) -> bool:
        return isinstance(self.source, Path)
