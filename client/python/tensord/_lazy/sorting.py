"""Sorting, and what is built on it: searches, sets and repeats."""

from typing import Any, NamedTuple

import numpy as np

from tensord._lazy.build import (
    Operand,
    is_float,
    lift,
    node,
    on_host,
    promoted,
    size_array,
    size_operand,
    to_size,
    wrap,
)
from tensord._lazy.creation import arange, placed, zeros
from tensord._lazy.expr import INT64, OUTPUT, Dim, Expr, Size, measured, product
from tensord._lazy.flatten import COUNT
from tensord._lazy.indexing import take_along_axis
from tensord._lazy.shaping import (
    along,
    broadcast_to,
    concat,
    cut,
    expand_dims,
    ravel,
    replaced,
    reshape,
)
from tensord._lazy.ufuncs import where
from tensord._remote import RemoteArray


def sort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> RemoteArray:
    """Always stable. NaN is the largest value."""
    array, axis = along(x, axis)
    return node("sort", [array], array.dtype, array._shape, axis=axis, descending=bool(descending))


def argsort(
    x: Operand,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> RemoteArray:
    """Always stable. NaN is the largest value."""
    array = lift(x)
    array, axis = along(array if array.ndim else array[None], axis)
    return node("argsort", [array], INT64, array._shape, axis=axis, descending=bool(descending))


def _output(of: RemoteArray, index: int, dtype: Any, shape: tuple[Size | None, ...]) -> RemoteArray:
    return wrap(measured(Expr(OUTPUT, (of._expr,), dtype, (), (("index", index),)), shape))


def top_k(
    x: Operand, k: int, /, axis: int = -1, *, largest: bool = True
) -> tuple[RemoteArray, RemoteArray]:
    """The k largest or smallest elements along an axis, best first, and their positions."""
    array, axis = along(x, axis)
    count, length = to_size(k), array._shape[axis]
    if isinstance(count, int) and (count < 0 or (isinstance(length, int) and count > length)):
        raise ValueError(f"k is {k}, but axis {axis} has {array.shape[axis]} elements")
    attrs = {"axis": axis, "largest": bool(largest), COUNT: 2}
    both = node("top_k", [array, size_array(count)], array.dtype, (), **attrs)
    shape = replaced(array._shape, axis, count)
    return _output(both, 0, array.dtype, shape), _output(both, 1, INT64, shape)


def searchsorted(
    x1: Operand, x2: Operand, /, side: str = "left", sorter: Operand = None
) -> RemoteArray:
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    table, values = promoted(lift(x1), lift(x2))
    if table.ndim != 1:
        raise ValueError(f"the sorted array must have one axis, not {table.ndim}")
    if sorter is not None:
        table = take_along_axis(table, sorter)
    size = table._shape[0]
    length = size_operand(size)
    below = placed(zeros(values._shape, INT64, device=table.device), values.device)
    table = concat([table, zeros(1, table.dtype)])  # So that every probe has something to read.
    for bit in reversed(range(40 if isinstance(size, Dim) else size.bit_length())):
        further = below + (1 << bit)
        probe = table[(further - 1).clip(None, length)]
        before = _sorts_before(probe, values) if side == "left" else ~_sorts_before(values, probe)
        below = where(before & (further <= length), further, below)
    return below


def _sorts_before(a: RemoteArray, b: RemoteArray) -> RemoteArray:
    return (a < b) | ((a == a) & (b != b)) if is_float(a.dtype) else a < b


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> RemoteArray:
    values, table = promoted(lift(x1), ravel(x2))
    table = sort(table)
    found = searchsorted(table, values, "right") > searchsorted(table, values)
    return (found & (values == values)) != bool(invert)


class UniqueAll(NamedTuple):
    values: RemoteArray
    indices: RemoteArray
    inverse_indices: RemoteArray
    counts: RemoteArray


class UniqueCounts(NamedTuple):
    values: RemoteArray
    counts: RemoteArray


class UniqueInverse(NamedTuple):
    values: RemoteArray
    inverse_indices: RemoteArray


def _unique(array: RemoteArray, keys: RemoteArray, axis: int | None) -> UniqueAll:
    """Tells elements, or slices along `axis`, apart by their `keys`."""
    attrs = {COUNT: 4} if axis is None else {COUNT: 4, "axis": axis}
    found = node("unique", [keys], keys.dtype, (), **attrs)
    first = _output(found, 1, INT64, (None,))
    inverse = _output(found, 2, INT64, (None,))
    counts = _output(found, 3, INT64, first._shape)
    if axis is not None and keys is array:
        return UniqueAll(cut(array, axis, first), first, inverse, counts)
    return UniqueAll(ravel(array)[first], first, reshape(inverse, array._shape), counts)


def unique_all(x: Operand, /) -> UniqueAll:
    """Sorted. As the Array API standard has it, each NaN is a value of its own."""
    array = lift(x)
    if not is_float(array.dtype):
        return _unique(array, array, None)
    flat = ravel(array)
    rank = _unique(flat, flat, None).inverse_indices
    count = size_operand(flat._shape[0])
    return _unique(array, where(flat == flat, rank, arange(count) + count), None)


def unique_values(x: Operand, /) -> RemoteArray:
    return unique_all(x).values


def unique_counts(x: Operand, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique(
    x: Operand,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    """NumPy's, for which all NaNs are one value."""
    array = lift(x)
    found = _unique(array, array, None if axis is None else along(array, axis)[1])
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(each for each, want in zip(found, wanted, strict=True) if want)
    return results if len(results) > 1 else results[0]


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> RemoteArray:
    array, axis = along(x, axis)
    counts, length = lift(repeats), array._shape[axis]
    if counts.dtype.kind not in "iub":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.ndim > 1:
        raise ValueError(f"repeats must be one number or a flat list, not {counts.ndim} axes")
    counts, known = counts.astype(np.int64), on_host(counts)
    if counts.ndim == 0:
        count = to_size(counts) if known is None else int(known)
        wide = expand_dims(array, axis + 1)
        wide = broadcast_to(wide, replaced(wide._shape, axis + 1, count))
        return reshape(wide, replaced(array._shape, axis, product([length, count])))
    if known is not None and isinstance(length, int):
        return cut(array, axis, np.repeat(np.arange(length), known))
    # Position i of the result reads the element whose running count first passes i.
    counts = broadcast_to(counts, [length])
    places = arange(counts.sum())
    return cut(array, axis, searchsorted(counts.cumsum(), places, side="right"))
