"""Sums and statistics along axes."""

import operator

import numpy as np
import numpy.typing as npt

from tensord._lazy.build import (
    Axes,
    Operand,
    cast,
    is_float,
    lift,
    node,
    size_operand,
    static,
    to_axes,
    to_dtype,
)
from tensord._lazy.creation import full
from tensord._lazy.elementwise import floating
from tensord._lazy.expr import BOOL, FLOAT32, FLOAT64, INT64, DType, product
from tensord._lazy.shaping import (
    along,
    broadcast_to,
    concat,
    cut,
    expand_dims,
    moveaxis,
    replaced,
    reshape,
)
from tensord._lazy.ufuncs import apply, where
from tensord._remote import RemoteArray

Dtype = npt.DTypeLike | None


def _axes(x: RemoteArray, axis: Axes) -> tuple[int, ...]:
    # NumPy lets a scalar be reduced along axis 0 or -1.
    return () if x.ndim == 0 and axis in (0, -1) else to_axes(axis, x.ndim)


def reduce(op: str, x: RemoteArray, axis: Axes, keepdims: bool) -> RemoteArray:
    axes = _axes(x, axis)
    shape = [
        1 if i in axes else size for i, size in enumerate(x._shape) if keepdims or i not in axes
    ]
    options = {} if axes else {"noop_with_empty_axes": True}
    return node(op, [x], x.dtype, shape, axes=sorted(axes), keepdims=bool(keepdims), **options)


def _accumulator(x: RemoteArray, dtype: Dtype) -> DType:
    if dtype is not None:
        return to_dtype(dtype)
    return x.dtype if is_float(x.dtype) else to_dtype(np.uint64 if x.dtype.kind == "u" else INT64)


def sum(
    x: Operand, /, axis: Axes = None, dtype: Dtype = None, *, keepdims: bool = False
) -> RemoteArray:
    array = lift(x)
    array = cast(array, _accumulator(array, dtype))
    return reduce("reduce_max" if array.dtype == BOOL else "reduce_sum", array, axis, keepdims)


def prod(
    x: Operand, /, axis: Axes = None, dtype: Dtype = None, *, keepdims: bool = False
) -> RemoteArray:
    array = lift(x)
    array = cast(array, _accumulator(array, dtype))
    return reduce("reduce_min" if array.dtype == BOOL else "reduce_prod", array, axis, keepdims)


def mean(
    x: Operand, /, axis: Axes = None, dtype: Dtype = None, *, keepdims: bool = False
) -> RemoteArray:
    array = floating(x) if dtype is None else cast(lift(x), to_dtype(dtype))
    return reduce("reduce_mean", array, to_axes(axis, array.ndim), keepdims)


def var(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: Dtype = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> RemoteArray:
    """`correction` and `ddof` are two names for what is taken off the count."""
    if correction and ddof:
        raise ValueError("ddof and correction can't be provided simultaneously")
    array = floating(x if dtype is None else cast(lift(x), to_dtype(dtype)))
    wide = cast(array, FLOAT64 if array.dtype == FLOAT64 else FLOAT32)
    squares = (wide - mean(wide, axis, keepdims=True)) ** 2
    if not (lost := float(correction or ddof)):
        return cast(mean(squares, axis, keepdims=keepdims), array.dtype)
    count = size_operand(product(array._shape[i] for i in to_axes(axis, array.ndim)))
    free = cast(apply(np.maximum, count - lost, 0.0), wide.dtype)
    return cast(sum(squares, axis, keepdims=keepdims) / free, array.dtype)


def std(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: Dtype = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> RemoteArray:
    return var(x, axis, dtype, correction=correction, ddof=ddof, keepdims=keepdims) ** 0.5


def _extreme(op: str, x: Operand, axis: Axes, keepdims: bool, initial: Operand) -> RemoteArray:
    array = lift(x)
    result = reduce(f"reduce_{op}", array, axis, keepdims)
    if initial is not None:
        return apply(getattr(np, f"{op}imum"), result, cast(initial, array.dtype))
    if 0 in (array._shape[i] for i in _axes(array, axis)):
        raise ValueError(f"zero-size array to reduction operation {op}imum which has no identity")
    return result


def max(
    x: Operand, /, axis: Axes = None, *, keepdims: bool = False, initial: Operand = None
) -> RemoteArray:
    return _extreme("max", x, axis, keepdims, initial)


def min(
    x: Operand, /, axis: Axes = None, *, keepdims: bool = False, initial: Operand = None
) -> RemoteArray:
    return _extreme("min", x, axis, keepdims, initial)


def ptp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def any(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return sum(x, axis, BOOL, keepdims=keepdims)


def all(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return prod(x, axis, BOOL, keepdims=keepdims)


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return sum(cast(x, BOOL), axis, keepdims=keepdims)


def logsumexp(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    """log(sum(exp(x))), without overflow."""
    return reduce("reduce_log_sum_exp", floating(x), axis, keepdims)


def nansum(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    array = lift(x)
    return sum(where(array == array, array, False), axis, keepdims=keepdims)


def nanmean(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    array = floating(x)
    wide = cast(array, FLOAT64 if array.dtype == FLOAT64 else FLOAT32)
    count = sum(array == array, axis, wide.dtype, keepdims=keepdims)
    return cast(nansum(wide, axis, keepdims=keepdims) / count, array.dtype)


def _nan_extreme(op: str, x: Operand, axis: Axes, keepdims: bool) -> RemoteArray:
    array = lift(x)
    if not is_float(array.dtype):
        return _extreme(op, array, axis, keepdims, None)
    numbers = where(array == array, array, np.inf if op == "min" else -np.inf)
    result = _extreme(op, numbers, axis, keepdims, None)
    return where(any(array == array, axis, keepdims=keepdims), result, np.nan)


def nanmax(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return _nan_extreme("max", x, axis, keepdims)


def nanmin(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    return _nan_extreme("min", x, axis, keepdims)


def median(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> RemoteArray:
    array = floating(x)
    axes = to_axes(axis, array.ndim)
    count = static(product(array._shape[i] for i in axes), "median")
    rest = [size for i, size in enumerate(array._shape) if i not in axes]
    rows = reshape(moveaxis(array, axes, range(len(rest), array.ndim)), [*rest, count])
    rows = node("sort", [rows], rows.dtype, rows._shape, axis=-1)
    result = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1)
    if count:
        result = where(rows[..., -1] != rows[..., -1], np.nan, result)
    return expand_dims(result, axes) if keepdims else result


def _along(x: Operand, axis: int | None) -> tuple[RemoteArray, int]:
    array = lift(x)
    return along(array if array.ndim else array[None], axis)


def _position(op: str, x: Operand, axis: int | None, keepdims: bool) -> RemoteArray:
    whole = lift(x)
    array, at = _along(whole, axis)
    if array._shape[at] == 0:
        raise ValueError(f"attempt to get arg{op} of an empty sequence")
    result = node(f"arg_{op}", [array], INT64, replaced(array._shape, at), axis=at, keepdims=False)
    if not keepdims or not whole.ndim:
        return result
    return expand_dims(result, range(whole.ndim) if axis is None else at)


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> RemoteArray:
    return _position("max", x, axis, keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> RemoteArray:
    return _position("min", x, axis, keepdims)


def _running(op: str, x: Operand, axis: int | None, dtype: Dtype, initial: bool) -> RemoteArray:
    array, axis = _along(x, axis)
    target = _accumulator(array, dtype)
    array = cast(cast(array, target), INT64 if target == BOOL else target)
    if initial:
        first = full(replaced(array._shape, axis, 1), int(op == "cum_prod"), array.dtype)
        array = concat([first, array], axis)
    return cast(node(op, [array], array.dtype, array._shape, axis=axis), target)


def cumsum(x: Operand, /, axis: int | None = None, dtype: Dtype = None) -> RemoteArray:
    return _running("cum_sum", x, axis, dtype, False)


def cumprod(x: Operand, /, axis: int | None = None, dtype: Dtype = None) -> RemoteArray:
    return _running("cum_prod", x, axis, dtype, False)


def _with_axis(x: Operand, axis: int | None) -> RemoteArray:
    array = lift(x)
    if axis is None and array.ndim > 1:
        raise ValueError("an array of more than one dimension needs an axis")
    return array


def cumulative_sum(
    x: Operand, /, *, axis: int | None = None, dtype: Dtype = None, include_initial: bool = False
) -> RemoteArray:
    return _running("cum_sum", _with_axis(x, axis), axis, dtype, include_initial)


def cumulative_prod(
    x: Operand, /, *, axis: int | None = None, dtype: Dtype = None, include_initial: bool = False
) -> RemoteArray:
    return _running("cum_prod", _with_axis(x, axis), axis, dtype, include_initial)


def diff(
    x: Operand, /, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> RemoteArray:
    if operator.index(n) <= 0:
        if n < 0:
            raise ValueError(f"order must be non-negative but got {n}")
        return lift(x).copy()
    array, axis = along(x, axis)
    parts = [lift(part) for part in (prepend, array, append) if part is not None]
    if len(parts) > 1:
        edge = replaced(array._shape, axis, 1)
        array = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = cut(array, axis, slice(1, None)), cut(array, axis, slice(-1))
        array = later != earlier if array.dtype == BOOL else later - earlier
    return array
