"""New arrays. They belong to the client in `device`, or else to that of the arrays they meet."""

import math
import operator

import numpy as np
import numpy.typing as npt

from tensord._lazy.build import (
    Operand,
    Place,
    cast,
    client_of,
    holds_remote,
    lift,
    node,
    result_type,
    size_operand,
    to_dtype,
    to_shape,
    to_size,
    wrap,
)
from tensord._lazy.expr import ALIAS, FLOAT64, INT64, Dim, Expr, constant
from tensord._lazy.shaping import broadcast_arrays, broadcast_to, ravel, reshape
from tensord._lazy.ufuncs import where
from tensord._remote import RemoteArray

Dtype = npt.DTypeLike | None


def placed(x: RemoteArray, device: Place) -> RemoteArray:
    expr, client = x._expr, client_of(device)
    if client is None or client is expr.client:
        return x
    if isinstance(expr.source, np.ndarray):
        return wrap(constant(expr.source, client))
    return wrap(Expr(ALIAS, (expr,), expr.dtype, expr.shape, client=client))


def asarray(
    obj: Operand, /, dtype: Dtype = None, *, device: Place = None, copy: bool | None = None
) -> RemoteArray:
    """What is on the host is copied now, and uploaded with each run that reads it."""
    target = None if dtype is None else to_dtype(dtype)
    if copy is False and not (
        isinstance(obj, RemoteArray) and (dtype is None or target == obj.dtype)
    ):
        raise ValueError("this cannot become a remote array of that dtype without a copy")
    if isinstance(obj, int | float | list | tuple) and not holds_remote(obj):
        obj = np.asarray(obj, target)
    x = lift(obj)
    if copy or (target is not None and target != x.dtype):
        x = cast(x, x.dtype if target is None else target)
    return placed(x, device)


def from_dlpack(x: Operand, /, *, device: Place = None, copy: bool | None = None) -> RemoteArray:
    return asarray(x if isinstance(x, RemoteArray) else np.from_dlpack(x), device=device, copy=copy)


def full(
    shape: Operand, fill_value: Operand, dtype: Dtype = None, *, device: Place = None
) -> RemoteArray:
    return broadcast_to(asarray(fill_value, dtype, device=device), to_shape(shape))


def zeros(shape: Operand, dtype: Dtype = None, *, device: Place = None) -> RemoteArray:
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Operand, dtype: Dtype = None, *, device: Place = None) -> RemoteArray:
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: Operand, /, fill_value: Operand, dtype: Dtype = None, *, device: Place = None
) -> RemoteArray:
    like = lift(x)
    dtype = like.dtype if dtype is None else dtype
    return full(like._shape, fill_value, dtype, device=like.device if device is None else device)


def zeros_like(x: Operand, /, dtype: Dtype = None, *, device: Place = None) -> RemoteArray:
    return full_like(x, 0, dtype, device=device)


def ones_like(x: Operand, /, dtype: Dtype = None, *, device: Place = None) -> RemoteArray:
    return full_like(x, 1, dtype, device=device)


def arange(
    start: Operand,
    /,
    stop: Operand = None,
    step: Operand = 1,
    dtype: Dtype = None,
    *,
    device: Place = None,
) -> RemoteArray:
    if stop is None:
        start, stop = 0, start
    if not isinstance(step, RemoteArray) and step == 0:
        raise ZeroDivisionError("the step of arange is zero")
    exact = result_type(start, stop, step).kind in "biu"
    plain = type(start) is int and type(step) is int and (start, step) == (0, 1)
    length: Operand
    if not holds_remote((start, stop, step)):
        length = len(range(start, stop, step)) if exact else math.ceil((stop - start) / step)
        length = max(length, 0)
    elif plain and exact and stop._expr.weak:
        length = to_size(stop)
    else:
        span = cast(stop, INT64 if exact else FLOAT64) - start
        length = to_size((-(-span // step)).astype(INT64).clip(0))
    bounds = [cast(bound, INT64) for bound in (0, size_operand(length), 1)]
    values = node("range", bounds, INT64, [length])
    if not plain or not exact:
        values = cast(values, INT64 if exact else FLOAT64) * step + start
    return placed(values if dtype is None else cast(values, to_dtype(dtype)), device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    *,
    dtype: Dtype = None,
    device: Place = None,
    endpoint: bool = True,
) -> RemoteArray:
    if operator.index(num) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    places = arange(num, device=device)
    values = places * ((stop - start) / max(num - endpoint, 1)) + start
    if endpoint and num > 1:
        values = where(places == num - 1, stop, values)
    if dtype is None:
        return values
    return cast(values // 1 if to_dtype(dtype).kind in "iu" else values, to_dtype(dtype))


def eye(
    n_rows: Operand,
    n_cols: Operand = None,
    /,
    k: int = 0,
    dtype: Dtype = None,
    *,
    device: Place = None,
) -> RemoteArray:
    like = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype, device=device)
    return node("eye_like", [like], like.dtype, like._shape, k=operator.index(k))


def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[RemoteArray, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes: list[list[int | Dim]] = [
        [-1 if i == axis else 1 for i in sorted(axes)] for axis in axes
    ]
    return broadcast_arrays(*map(reshape, map(ravel, arrays), shapes))
