"""The server's element types as NumPy's, and what may stand for an array."""

from collections.abc import Mapping
from typing import Any, Protocol

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tensord._dlpack import from_dlpack

Array = npt.NDArray[Any]


class SupportsDlpack(Protocol):
    def __dlpack_device__(self) -> Any: ...


ArrayLike = npt.ArrayLike | SupportsDlpack

#: Each dtype of the server by its name, in the wire's byte order.
DTYPES: Mapping[str, np.dtype[Any]] = {
    "float32": np.dtype("<f4"),
    "float64": np.dtype("<f8"),
    "float16": np.dtype("<f2"),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "int8": np.dtype("i1"),
    "int16": np.dtype("<i2"),
    "int32": np.dtype("<i4"),
    "int64": np.dtype("<i8"),
    "uint8": np.dtype("u1"),
    "uint16": np.dtype("<u2"),
    "uint32": np.dtype("<u4"),
    "uint64": np.dtype("<u8"),
    "bool": np.dtype("?"),
}

# NumPy works `dtype.name` out anew each time, which costs more than encoding a small tensor.
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def dtype_name(dtype: np.dtype[Any]) -> str:
    name = _NAMES.get(dtype) or dtype.name
    if name not in DTYPES:
        raise TypeError(f"tensord has no dtype {dtype}; convert to one of {', '.join(DTYPES)}")
    return name


def as_array(value: object) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, str):
        raise TypeError(f"a string is not a tensor; for a resident one pass tensord.Ref({value!r})")
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; pass array.filled(value)")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | np.generic):
        try:
            return from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as refusal:
            if not hasattr(value, "__array__"):
                kind = type(value).__name__
                raise TypeError(
                    f"this {kind} cannot be read through DLPack: {refusal}"
                ) from refusal
    return np.asarray(value)
