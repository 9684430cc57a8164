"""Element-wise functions that are not NumPy's universal functions."""

import math

import numpy as np
import numpy.typing as npt

from tensord._dtypes import dtype_name
from tensord._lazy.build import (
    Operand,
    Place,
    cast,
    is_float,
    lift,
    node,
    result_type,
    to_axis,
    to_dtype,
)
from tensord._lazy.expr import BOOL, FLOAT64
from tensord._lazy.inspection import finfo
from tensord._lazy.ufuncs import apply, primitive, where
from tensord._remote import RemoteArray


def astype(
    x: Operand, dtype: npt.DTypeLike, /, *, copy: bool = True, device: Place = None
) -> RemoteArray:
    """A float that an integer dtype cannot hold saturates, and NaN gives 0."""
    x, dtype = lift(x), to_dtype(dtype)
    result = x if x.dtype == dtype and not copy else cast(x, dtype)
    return result if device is None else result.to_device(device)


def view(x: RemoteArray, dtype: npt.DTypeLike) -> RemoteArray:
    dtype = to_dtype(dtype)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} can be viewed only as a dtype of its own width, not {dtype}")
    return primitive("bit_cast", x, dtype=dtype, to=dtype_name(dtype))


def clip(x: Operand, /, min: Operand = None, max: Operand = None) -> RemoteArray:
    array = lift(x).copy()
    if array.dtype.kind in "iu":  # A bound beyond the dtype limits nothing.
        limits = np.iinfo(array.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    bounds = [
        (f, bound) for f, bound in ((np.maximum, min), (np.minimum, max)) if bound is not None
    ]
    if len(bounds) == 2:
        array = cast(array, result_type(array, min, max))
    for limit, bound in bounds:
        array = apply(limit, array, bound)
    return array


def round(x: Operand, /, decimals: int = 0) -> RemoteArray:
    """Rounds a half to the even neighbour."""
    x = lift(x)
    if x.dtype.kind in "iu":
        return x.copy() if decimals >= 0 else cast(round(cast(x, FLOAT64), decimals), x.dtype)
    if decimals == 0:
        return apply(np.rint, x)
    if x.dtype == BOOL:
        raise TypeError("bools cannot be rounded to decimals")
    scale = 10.0 ** abs(decimals)
    return apply(np.rint, x * scale) / scale if decimals > 0 else apply(np.rint, x / scale) * scale


def real(x: Operand, /) -> RemoteArray:
    return lift(x).copy()


def imag(x: Operand, /) -> RemoteArray:
    return where(False, x, cast(0, lift(x).dtype))


def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> RemoteArray:
    x, y = (cast(each, result_type(a, b, 1.0)) for each in (a, b))
    close = ((abs(x - y) <= atol + rtol * abs(y)) & apply(np.isfinite, y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


def nan_to_num(
    x: Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> RemoteArray:
    x = lift(x)
    if not is_float(x.dtype):
        return cast(x, x.dtype)
    largest = float(finfo(x.dtype).max)
    finite = where(x == math.inf, largest if posinf is None else posinf, x)
    finite = where(x == -math.inf, -largest if neginf is None else neginf, finite)
    return where(apply(np.isnan, x), nan, finite)


def floating(x: Operand) -> RemoteArray:
    """Converts integers and bools to float64, as NumPy's mean does."""
    array = lift(x)
    return array if is_float(array.dtype) else cast(array, FLOAT64)


def relu(x: Operand, /) -> RemoteArray:
    array = lift(x)
    return primitive("relu", array) if is_float(array.dtype) else apply(np.maximum, array, False)


def sigmoid(x: Operand, /) -> RemoteArray:
    return primitive("sigmoid", floating(x))


def erf(x: Operand, /) -> RemoteArray:
    return primitive("erf", floating(x))


def gelu(x: Operand, /, *, approximate: bool = False) -> RemoteArray:
    """With `approximate`, the form with tanh."""
    return primitive("gelu", floating(x), approximate="tanh" if approximate else "none")


def softmax(x: Operand, /, axis: int = -1) -> RemoteArray:
    x = floating(x)
    return node("softmax", [x], x.dtype, x._shape, axis=to_axis(axis, x.ndim))


def log_softmax(x: Operand, /, axis: int = -1) -> RemoteArray:
    x = floating(x)
    return node("log_softmax", [x], x.dtype, x._shape, axis=to_axis(axis, x.ndim))
