"""Functions that move elements and compute none."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensord._lazy.build import (
    Axes,
    Operand,
    cast,
    lift,
    node,
    promoted,
    size_array,
    sized_node,
    static,
    to_axes,
    to_axis,
    to_dtype,
    to_shape,
)
from tensord._lazy.expr import (
    Dim,
    Shape,
    Size,
    broadcast,
    differ,
    product,
    quotient,
    shape_text,
)
from tensord._remote import RemoteArray

#: Past either end of any axis.
FAR = 2**62


def replaced(shape: Shape, axis: int, *sizes: Size | None) -> tuple[Size | None, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(x: Operand, axis: int | None) -> tuple[RemoteArray, int]:
    """An axis of None stands for that of the flattened array."""
    array = lift(x)
    return (ravel(array), 0) if axis is None else (array, to_axis(axis, array.ndim))


def reshape(
    x: Operand, /, shape: Operand, order: str = "C", *, copy: bool | None = None
) -> RemoteArray:
    array, sizes = lift(x), to_shape(shape)
    if order == "F":
        return permute_dims(reshape(permute_dims(array), sizes[::-1]))
    if order != "C":
        raise ValueError(f'order must be "C" or "F", not {order!r}')
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    whole, given = product(array._shape), product(s for i, s in enumerate(sizes) if i not in free)
    result: Sequence[Size | None] = sizes
    wrong = differ(whole, given)
    if free:
        rest = quotient(whole, given)
        wrong = given == 0 or (rest is None and isinstance(whole, int) and isinstance(given, int))
        result = replaced(sizes, free[0], rest)
        sizes = (*sizes[: free[0]], -1 if rest is None else rest, *sizes[free[0] + 1 :])
    if wrong:
        old, new = shape_text(array._shape), shape_text(sizes)
        raise ValueError(f"cannot reshape an array of shape {old} into shape {new}")
    if sizes == array._shape:
        return array.copy()
    return sized_node("reshape", array, result, {"shape": sizes}, allowzero=True)


def ravel(x: Operand, /, order: str = "C") -> RemoteArray:
    return reshape(x, -1, order)


def permute_dims(x: Operand, /, axes: Sequence[int] | None = None) -> RemoteArray:
    """Without `axes`, reverses them."""
    array = lift(x)
    order = to_axes(axes, array.ndim)[:: -1 if axes is None else 1]
    if len(order) != array.ndim:
        raise ValueError(f"axes {axes} don't match an array of {array.ndim} axes")
    if order == tuple(range(array.ndim)):
        return array.copy()
    return node("transpose", [array], array.dtype, [array._shape[i] for i in order], perm=order)


def moveaxis(x: Operand, source: Axes, destination: Axes) -> RemoteArray:
    array = lift(x)
    sources, places = to_axes(source, array.ndim), to_axes(destination, array.ndim)
    if len(sources) != len(places):
        raise ValueError("source and destination must have the same number of axes")
    order = [axis for axis in range(array.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(array, order)


def swapaxes(x: Operand, axis1: int, axis2: int) -> RemoteArray:
    array = lift(x)
    a, b = to_axis(axis1, array.ndim), to_axis(axis2, array.ndim)
    return permute_dims(array, [{a: b, b: a}.get(axis, axis) for axis in range(array.ndim)])


def matrix_transpose(x: Operand, /) -> RemoteArray:
    array = lift(x)
    if array.ndim < 2:
        raise ValueError(f"a matrix transpose needs 2 axes or more, and this has {array.ndim}")
    return swapaxes(array, -1, -2)


def expand_dims(x: Operand, /, axis: int | Sequence[int] = 0) -> RemoteArray:
    array = lift(x)
    rank = array.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = to_axes(axis, rank), iter(array._shape)
    shape = [1 if i in axes else next(sizes) for i in range(rank)]
    return node("unsqueeze", [array], array.dtype, shape, axes=axes) if axes else array.copy()


def squeeze(x: Operand, /, axis: Axes = None) -> RemoteArray:
    array = lift(x)
    if axis is None:
        axis = [i for i, size in enumerate(array._shape) if static(size, "squeeze") == 1]
    axes = to_axes(axis, array.ndim)
    if any(differ(array._shape[i], 1) for i in axes):
        raise ValueError(f"cannot squeeze axis {axis} of shape {shape_text(array._shape)}: not 1")
    shape = [size for i, size in enumerate(array._shape) if i not in axes]
    return node("squeeze", [array], array.dtype, shape, axes=axes) if axes else array.copy()


def broadcast_to(x: Operand, /, shape: Operand) -> RemoteArray:
    array, sizes = lift(x), to_shape(shape)
    pairs = list(zip(array._shape[::-1], sizes[::-1], strict=False))
    if (
        array.ndim > len(sizes)
        or any(isinstance(size, int) and size < 0 for size in sizes)
        or any(old != 1 and differ(old, new) for old, new in pairs)
    ):
        old, new = shape_text(array._shape), shape_text(sizes)
        raise ValueError(f"could not broadcast an array of shape {old} to shape {new}")
    if sizes == array._shape:
        return array.copy()
    result = sized_node("expand", array, sizes, {"shape": sizes})
    if any(old not in (1, new) for old, new in pairs):
        # The server's expand also lets the target's 1 give way, which NumPy does not.
        return sized_node("reshape", result, sizes, {"shape": sizes}, allowzero=True)
    return result


def broadcast_arrays(*arrays: Operand) -> tuple[RemoteArray, ...]:
    lifted = [lift(x) for x in arrays]
    shape = broadcast(*(x._shape for x in lifted))
    if None in shape:
        joint = lifted[0].astype(bool)
        for x in lifted[1:]:
            joint = joint | x.astype(bool)  # Only its shape is read, so it is never computed.
        shape = joint._shape
    return tuple(broadcast_to(x, shape) for x in lifted)


def concat(
    arrays: Sequence[Operand], /, axis: int | None = 0, *, dtype: npt.DTypeLike | None = None
) -> RemoteArray:
    lifted = [lift(x) if axis is not None else ravel(x) for x in arrays]
    if not lifted:
        raise ValueError("need at least one array to concatenate")
    parts = promoted(*lifted) if dtype is None else [cast(x, to_dtype(dtype)) for x in lifted]
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = to_axis(axis or 0, parts[0].ndim)
    shape = list(parts[0]._shape)
    for part in parts[1:]:
        if part.ndim != len(shape) or any(
            differ(size, part._shape[i]) for i, size in enumerate(shape) if i != axis
        ):
            shapes = " and ".join(shape_text(x._shape) for x in (parts[0], part))
            raise ValueError(f"shapes {shapes} must match in all but axis {axis}")
        shape = [a if isinstance(a, int) else b for a, b in zip(shape, part._shape, strict=True)]
    lengths = [part._shape[axis] for part in parts]
    known = [length for length in lengths if isinstance(length, int)]
    total = sum(known) if len(known) == len(parts) else None
    return node("concat", parts, parts[0].dtype, replaced(tuple(shape), axis, total), axis=axis)


def stack(
    arrays: Sequence[Operand], /, axis: int = 0, *, dtype: npt.DTypeLike | None = None
) -> RemoteArray:
    parts = [lift(x) for x in arrays]
    if len({part.ndim for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concat([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


def at_least(x: Operand, rank: int) -> RemoteArray:
    array = lift(x)
    return expand_dims(array, range(max(rank - array.ndim, 0)))


def vstack(arrays: Sequence[Operand], /) -> RemoteArray:
    return concat([at_least(x, 2) for x in arrays])


def hstack(arrays: Sequence[Operand], /) -> RemoteArray:
    parts = [at_least(x, 1) for x in arrays]
    return concat(parts, int(bool(parts) and parts[0].ndim > 1))


def cut(x: RemoteArray, axis: int, key: Any) -> RemoteArray:
    return x[(slice(None),) * axis + (key,)]


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[RemoteArray, ...]:
    array, axis = along(x, axis)
    return tuple(cut(array, axis, i) for i in range(static(array._shape[axis], "unstack")))


def split(x: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[RemoteArray]:
    """Cuts into so many equal parts, or before each of these positions."""
    array, axis = along(x, axis)
    edges: list[int | None]
    if isinstance(indices_or_sections, int | np.integer):
        count, length = int(indices_or_sections), static(array._shape[axis], "split")
        if count <= 0 or length % count:
            raise ValueError(f"an axis of {length} cannot be split into {count} equal parts")
        edges = [i * length // count for i in range(count + 1)]
    else:
        edges = [0, *indices_or_sections, None]
    return [cut(array, axis, slice(a, b)) for a, b in itertools.pairwise(edges)]


def flip(x: Operand, /, axis: Axes = None) -> RemoteArray:
    array = lift(x)
    axes = to_axes(axis, array.ndim)
    if not axes:
        return array.copy()
    n = len(axes)
    bounds = {"starts": [-1] * n, "ends": [-FAR] * n, "axes": axes, "steps": [-1] * n}
    return node("slice", [array], array.dtype, array._shape, **bounds)


def roll(x: Operand, /, shift: int | Sequence[int], axis: Axes = None) -> RemoteArray:
    array = lift(x).copy()
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array._shape)
    for steps, each in np.broadcast(shift, axis):
        i, shape = to_axis(each, array.ndim), array._shape
        length = shape[i]
        edge = -int(steps) % (size_array(length) if isinstance(length, Dim) else max(length, 1))
        parts = [cut(array, i, slice(edge, None)), cut(array, i, slice(edge))]
        array = node("concat", parts, array.dtype, shape, axis=i)
    return array


def tile(x: Operand, repetitions: Operand, /) -> RemoteArray:
    counts = to_shape(repetitions)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    array = at_least(x, len(counts))
    counts = (1,) * (array.ndim - len(counts)) + counts
    shape = [product(pair) for pair in zip(array._shape, counts, strict=True)]
    return sized_node("tile", array, shape, {"repeats": counts}) if counts else array


def _triangle(x: Operand, k: int, upper: bool) -> RemoteArray:
    array = lift(x)
    if array.ndim == 0:
        raise TypeError("a scalar has no triangle")
    if array.ndim == 1:
        array = broadcast_to(array, array._shape * 2)
    return node("trilu", [array], array.dtype, array._shape, k=operator.index(k), upper=upper)


def tril(x: Operand, /, k: int = 0) -> RemoteArray:
    return _triangle(x, k, False)


def triu(x: Operand, /, k: int = 0) -> RemoteArray:
    return _triangle(x, k, True)


def pad(
    x: Operand, pad_width: Operand, mode: str = "constant", *, constant_values: Operand = 0
) -> RemoteArray:
    """The modes are constant, with one value, and edge, reflect and wrap."""
    array = lift(x)
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if widths.dtype.kind not in "iu":
        raise TypeError("pad_width must be of integral type")
    if (widths < 0).any():
        raise ValueError("pad_width can't contain negative values")
    value = cast(constant_values, array.dtype)
    if mode not in ("constant", "edge", "reflect", "wrap") or value.ndim:
        raise ValueError("pad takes the modes constant (with one value), edge, reflect and wrap")
    shape: list[Size | None] = []
    for size, more in zip(array._shape, widths.sum(axis=1).tolist(), strict=True):
        if size == 0 and more and mode != "constant":
            raise ValueError(f"can't extend an empty axis in mode {mode}")
        shape.append(size + more if isinstance(size, int) else None if more else size)
    pads = lift(widths.T.astype(np.int64).reshape(-1))
    return node("pad", [array, pads, value], array.dtype, shape, mode=mode)
