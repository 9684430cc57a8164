"""What the Array API standard lets a program ask about dtypes and about the namespace."""

import types
from typing import Any

import ml_dtypes
import numpy as np

from tensord._dtypes import DTYPES
from tensord._lazy.build import is_float, to_dtype
from tensord._lazy.expr import FLOAT64, INT64, MAX_RANK, DType
from tensord._remote import RemoteArray

broadcast_shapes = np.broadcast_shapes


def _dtype_of(value: Any) -> DType:
    return value.dtype if isinstance(value, RemoteArray | np.ndarray) else to_dtype(value)


def finfo(type: Any, /) -> Any:
    describe: Any = ml_dtypes.finfo  # NumPy's refuses bfloat16.
    return describe(_dtype_of(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype_of(type))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    return bool(np.can_cast(_dtype_of(from_), to_dtype(to), casting))


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    dtype = to_dtype(dtype)
    if not isinstance(kind, str):
        return bool(dtype == kind)
    return bool(np.isdtype(FLOAT64 if is_float(dtype) else dtype, kind))


def __array_namespace_info__() -> Any:  # noqa: N807
    """A device here is a client, so none is listed."""
    defaults = {"real floating": FLOAT64, "integral": INT64, "indexing": INT64}
    return types.SimpleNamespace(
        capabilities=lambda: {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_RANK,
        },
        default_device=lambda: None,
        devices=list,
        default_dtypes=lambda *, device=None: dict(defaults),
        dtypes=lambda *, device=None, kind=None: {
            name: dtype for name, dtype in DTYPES.items() if kind is None or isdtype(dtype, kind)
        },
    )
