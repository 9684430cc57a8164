"""The part of the standard's linear algebra that needs no factorisation, and NumPy's `norm`."""

from typing import Any as _Any

from tensord._lazy import products as _products
from tensord._lazy.products import (
    cross,
    det,
    matmul,
    matrix_norm,
    norm,
    outer,
    tensordot,
    vecdot,
    vector_norm,
)
from tensord._lazy.shaping import matrix_transpose
from tensord._remote import RemoteArray as _RemoteArray

__all__ = [
    "cross",
    "det",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_transpose",
    "norm",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def diagonal(x: _Any, /, *, offset: int = 0) -> _RemoteArray:
    return _products.diagonal(x, offset, -2, -1)


def trace(x: _Any, /, *, offset: int = 0, dtype: _Any = None) -> _RemoteArray:
    return _products.trace(x, offset, -2, -1, dtype)
