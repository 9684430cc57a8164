"""NumPy's indexing, to read and to assign."""

import dataclasses
import operator
from typing import Any

import numpy as np

from tensord._lazy.build import (
    Operand,
    cast,
    holds_remote,
    lift,
    node,
    on_host,
    size_operand,
    sized_node,
    to_size,
)
from tensord._lazy.creation import arange, asarray
from tensord._lazy.expr import BOOL, INT64, Dim, Size, broadcast, differ, product, shape_text
from tensord._lazy.shaping import (
    FAR,
    along,
    broadcast_arrays,
    broadcast_to,
    cut,
    expand_dims,
    flip,
    moveaxis,
    ravel,
    replaced,
    reshape,
    squeeze,
    stack,
)
from tensord._lazy.ufuncs import where
from tensord._remote import RemoteArray

_ALL = slice(None)

#: One item of a key: a position, a slice, an array of positions or a mask, None, or `...`.
Item = Any


def _item(item: Item) -> Item:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, list | tuple | range) and not holds_remote(item):
        item = np.asarray(item)
        item = item if item.size else item.astype(INT64)
    try:
        array = lift(item)
    except TypeError:
        if hasattr(item, "__index__") and not isinstance(item, np.ndarray):
            return operator.index(item)
    else:
        if array.dtype.kind in "biu":
            return array
    raise IndexError(
        "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays are "
        f"valid indices, not {getattr(item, 'dtype', type(item).__name__)}"
    )


def _is_mask(item: Item) -> bool:
    return isinstance(item, RemoteArray) and item.dtype == BOOL


def _is_all(item: Item) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _items(key: Any) -> list[Item]:
    return [_item(item) for item in (key if isinstance(key, tuple) else (key,))]


@dataclasses.dataclass
class _Key:
    #: Where axes of size 1 are inserted first.
    new_axes: list[int] = dataclasses.field(default_factory=list)
    #: For each axis after that, a slice, a position or an array of positions.
    items: list[Item] = dataclasses.field(default_factory=list)
    #: Whether something stands between two of the positions and arrays.
    apart: bool = False


def _parse(x: RemoteArray, items: list[Item]) -> _Key:
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    used = sum(i.ndim if _is_mask(i) else i is not None and i is not ... for i in items)
    if used > x.ndim:
        raise IndexError(
            f"too many indices for array: array is {x.ndim}-dimensional, but {used} were indexed"
        )
    picks = [at for at, item in enumerate(items) if isinstance(item, int | RemoteArray)]
    key = _Key(apart=bool(picks) and picks[-1] - picks[0] >= len(picks))
    for item in items:
        axis = len(key.items) - len(key.new_axes)
        if item is ...:
            key.items += [_ALL] * (x.ndim - used)
        elif item is None or (_is_mask(item) and item.ndim == 0):
            key.new_axes.append(len(key.items))
            key.items += [_ALL] if item is None else nonzero(_flat(item))
        elif _is_mask(item):
            for at, size in enumerate(item._shape, axis):
                if differ(size, x._shape[at]) and size != 0:
                    raise IndexError(
                        f"boolean index did not match indexed array along axis {at}; size of axis "
                        f"is {x._shape[at]} but size of corresponding boolean axis is {size}"
                    )
            sizes = x._shape[axis : axis + item.ndim]
            # Where a size is not known yet, this has the server check it.
            key.items += nonzero(item if 0 in item._shape else reshape(item, sizes))
        else:
            key.items.append(item)
    key.items += [_ALL] * (x.ndim + len(key.new_axes) - len(key.items))
    return key


def _flat(x: RemoteArray) -> RemoteArray:
    known = on_host(x)
    return ravel(x) if known is None else lift(known.reshape(-1))


def nonzero(x: Operand, /) -> tuple[RemoteArray, ...]:
    array = lift(x)
    if array.ndim == 0:
        raise ValueError("nonzero needs an array with at least one axis")
    if (known := on_host(array)) is not None:
        return tuple(asarray(rows, device=array.device) for rows in np.nonzero(known))
    table = node("non_zero", [array], INT64, (array.ndim, None))
    return tuple(table[axis] for axis in range(array.ndim))


def _check_bounds(positions: Any, axis: int, size: int) -> None:
    for position in (int(np.min(positions)), int(np.max(positions))):
        if not -size <= position < size:
            raise IndexError(f"index {position} is out of bounds for axis {axis} with size {size}")


def _sliced(x: RemoteArray, items: list[Item]) -> RemoteArray:
    """Applies the slices, and leaves an axis of size 1 for each position."""
    shape: list[Size | None] = list(x._shape)
    rows: list[tuple[Size, Size, int, int]] = []
    for axis, (item, size) in enumerate(zip(items, x._shape, strict=True)):
        if isinstance(item, int):
            rows.append((item, item + 1 or FAR, axis, 1))
            shape[axis] = 1
        elif not isinstance(item, slice) or _is_all(item):
            continue
        elif isinstance(size, int) and not holds_remote((item.start, item.stop)):
            kept = range(*item.indices(size))
            shape[axis] = len(kept)
            if kept != range(size):
                step = kept.step if len(kept) > 1 else 1
                end = kept[-1] + (1 if step > 0 else -1) if kept else 0
                rows.append((kept[0] if kept else 0, end if end >= 0 else -FAR, axis, step))
        else:
            start, stop = item.start, item.stop
            step = 1 if item.step is None else operator.index(item.step)
            if step == 0:
                raise ValueError("slice step cannot be zero")
            if step < 0:  # The server clamps the bounds of a backward slice otherwise than Python.
                x = flip(x, axis)
                start, stop = (None if at is None else -1 - at for at in (start, stop))
            if start is not None or stop is not None or abs(step) > 1:
                rows.append((_bound(start, 0), _bound(stop, FAR), axis, min(abs(step), FAR)))
                shape[axis] = None
    if not rows:
        return x.copy()
    columns = zip(("starts", "ends", "axes", "steps"), zip(*rows, strict=True), strict=True)
    return sized_node("slice", x, shape, dict(columns))


def _bound(at: Operand, default: int) -> Size:
    size = default if at is None else to_size(at)
    return size if isinstance(size, Dim) else max(-FAR, min(size, FAR))


def getitem(x: RemoteArray, index: Any) -> RemoteArray:
    key = _parse(x, _items(index))
    x = expand_dims(x, key.new_axes)
    arrays = {axis: item for axis, item in enumerate(key.items) if isinstance(item, RemoteArray)}
    try:
        picked = broadcast(*(array._shape for array in arrays.values()))
    except ValueError:
        shapes = " ".join(shape_text(array._shape) for array in arrays.values())
        raise IndexError(f"indexing arrays could not be broadcast together: {shapes}") from None
    for axis, (item, size) in enumerate(zip(key.items, x._shape, strict=True)):
        known = on_host(item) if axis in arrays else item if isinstance(item, int) else None
        if known is not None and isinstance(size, int) and (0 not in picked or not np.ndim(known)):
            _check_bounds(known, axis - sum(new < axis for new in key.new_axes), size)

    # A position on an axis of unknown size is gathered, so that the server checks it.
    for axis, item in enumerate(key.items):
        if isinstance(item, int) and isinstance(x._shape[axis], Dim):
            shape = replaced(x._shape, axis, 1)
            x = node("gather", [x, lift([item])], x.dtype, shape, axis=axis)
            key.items[axis] = 0
    dropped = [axis for axis, item in enumerate(key.items) if isinstance(item, int)]
    x = squeeze(_sliced(x, key.items), dropped)
    if not arrays:
        return x
    axes = [axis - sum(gone < axis for gone in dropped) for axis in arrays]
    if len(arrays) == 1:
        result, at = _gather(x, next(iter(arrays.values())), axes[0]), axes[0]
    else:
        tuples = stack(broadcast_arrays(*map(_as_int64, arrays.values())), -1)
        x = moveaxis(x, axes, range(len(axes)))
        shape = (*tuples._shape[:-1], *x._shape[len(axes) :])
        result, at = node("gather_nd", [x, tuples], x.dtype, shape), 0
    to = 0 if key.apart else axes[0]
    return moveaxis(result, range(at, at + len(picked)), range(to, to + len(picked)))


def _as_int64(positions: RemoteArray) -> RemoteArray:
    # A uint64 of 2^63 or more must stay out of range, and not wrap into a negative position.
    return cast(positions.clip(None, FAR) if positions.dtype == np.uint64 else positions, INT64)


def _gather(x: RemoteArray, positions: RemoteArray, axis: int) -> RemoteArray:
    shape = replaced(x._shape, axis, *positions._shape)
    if x.ndim != 2 or axis != 0:
        return node("gather", [x, positions], x.dtype, shape, axis=axis)
    # lookup_table fuses with a reduction after it, but takes no position from the end.
    rows, known = size_operand(x._shape[0]), on_host(positions)
    if known is not None and isinstance(rows, int):
        if known.size and known.min() < 0:
            positions = lift(known.astype(INT64) % rows)
    elif positions.dtype.kind == "i":
        wide = cast(positions, INT64)
        positions = where((wide < 0) & (wide >= -rows), wide + rows, wide)
    return node("lookup_table", [x, positions], x.dtype, shape)


def updated(x: RemoteArray, index: Any, value: Operand) -> RemoteArray:
    """Returns what `x[index] = value` leaves. Of repeated positions, the last wins."""
    items = _items(index)
    target = getitem(x, tuple(items))
    new = asarray(value, x.dtype)
    extra = new.ndim - target.ndim
    if extra > 0 and all(size == 1 for size in new._shape[:extra]):
        new = squeeze(new, range(extra))
    spread = broadcast_to(new, target._shape)
    if all(item is ... or _is_all(item) for item in items):
        return asarray(spread, device=x.device)
    while items[-1] is ... or _is_all(items[-1]):
        if sum(item is ... for item in items[:-1]):
            break
        items.pop()
    first = items[0]
    if len(items) == 1 and _is_mask(first) and new.ndim < target.ndim and 0 not in first._shape:
        mask = reshape(first, x._shape[: first.ndim] + (1,) * (x.ndim - first.ndim))
        return where(mask, new, x)
    if len(items) == 1 and first is not None and not (_is_mask(first) and first.ndim != 1):
        # Whole rows. Stored over x, this scatter writes in place and costs only those rows.
        plain = isinstance(first, int | RemoteArray) and not _is_mask(first)
        rows = lift(first) if plain else arange(size_operand(x._shape[0]))[first]
        return node("scatter_nd", [x, expand_dims(rows, -1), spread], x.dtype, x._shape)
    places = reshape(arange(size_operand(product(x._shape))), x._shape)[tuple(items)]
    flat = ravel(x)
    inputs = [flat, expand_dims(places, -1), spread]
    return reshape(node("scatter_nd", inputs, x.dtype, flat._shape), x._shape)


def take(x: Operand, indices: Operand, /, axis: int | None = None) -> RemoteArray:
    array, axis = along(x, axis)
    positions = _item(indices)
    return cut(array, axis, cast(positions, INT64) if _is_mask(positions) else positions)


def take_along_axis(x: Operand, indices: Operand, /, axis: int | None = -1) -> RemoteArray:
    (array, axis), positions = along(x, axis), lift(indices)
    if positions.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {positions.dtype}")
    if positions.ndim != array.ndim:
        raise ValueError("the indices and the array must have the same number of dimensions")
    size = array._shape[axis]
    others = [(*y._shape[:axis], 1, *y._shape[axis + 1 :]) for y in (array, positions)]
    try:
        joint = broadcast(*others)
    except ValueError as error:
        raise IndexError(f"shape mismatch: {error}") from None
    if (known := on_host(positions)) is not None and known.size and 0 not in joint:
        _check_bounds(known, axis, size if isinstance(size, int) else FAR)
    shape = tuple(a if a is not None else b for a, b in zip(joint, others[0], strict=True))
    array = broadcast_to(array, replaced(shape, axis, size))
    positions = broadcast_to(positions, replaced(shape, axis, positions._shape[axis]))
    return node("gather_elements", [array, positions], array.dtype, positions._shape, axis=axis)
