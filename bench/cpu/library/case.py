"""How a row is written:

    @row("softmax")
    def softmax(size: int) -> Case:
        x = floats(*[(16, 256), (512, 512), (8192, 1024)][size])
        return Case(
            [node("Softmax", ["x"], ["y"], axis=-1)], {"x": x}, torch=lambda x: x.softmax(-1)
        )

`size` is 0, 1 or 2: small (some KiB), medium (about 1 MiB, within the caches) and large (16 MiB
or more; for matmul and its like, tens of milliseconds).
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from engine import Array, aligned
from report import OTHER

node = onnx.helper.make_node


@dataclass
class Case:
    # For tensord, and unless `onnx_nodes` is given for ONNX Runtime. The last one's outputs count.
    nodes: Sequence[Any]
    inputs: Mapping[str, Array]
    # The fastest known way in each peer, or None if it has none. Each takes the inputs and then
    # the constants, in order, and returns a dense tensor or a tuple of them.
    torch: Callable[..., Any] | None = None
    numpy: Callable[..., Any] | None = None
    # Weights, axes and sizes: initializers to ONNX Runtime, and a program's constants to tensord.
    constants: Mapping[str, Array] = field(default_factory=dict)
    # Empty if ONNX Runtime cannot do it.
    onnx_nodes: Sequence[Any] | None = None
    opset: int = 23
    # As a share of the largest element of the result. Integers must be equal.
    tolerance: float = 1e-5


Maker = Callable[[int], Case]


@dataclass(frozen=True)
class Row:
    make: Maker
    # A chain's is CHAINS_EAGER; it is also set beside torch.compile.
    group: str
    # Whether it only reads and writes in order, so that memcpy is the measure of its large size.
    sequential: bool


ROWS: dict[str, Row] = {}


def row(name: str, group: str = OTHER, sequential: bool = False) -> Callable[[Maker], Maker]:
    def add(make: Maker) -> Maker:
        ROWS[name] = Row(make, group, sequential)
        return make

    return add


def floats(*shape: int, seed: int = 0) -> Array:
    """Standard normal float32, the same for the same arguments."""
    values = aligned(shape)
    random = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    random.standard_normal(out=values, dtype=np.float32)
    return values


def ints(*values: int) -> Array:
    return np.array(values, np.int64)
