"""What every function of arrays starts from: operands, promotion, casts and new nodes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensord._dtypes import DTYPES, Array, as_array, dtype_name
from tensord._lazy.expr import (
    ALIAS,
    INT64,
    Dim,
    DType,
    Expr,
    Host,
    Shape,
    Size,
    constant,
    measured,
    size_from,
)
from tensord._remote import Device, RemoteArray

#: A RemoteArray, or anything that `Client.run` takes as an array.
Operand = Any
Axes = int | Sequence[int] | None
#: A client, or the `device` of one of its arrays.
Place = Host | str | None

wrap = RemoteArray._of


def to_dtype(dtype: npt.DTypeLike) -> DType:
    """Raises TypeError for one that the server lacks."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    return DTYPES[dtype_name(np.dtype(dtype))]


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"  # The kind of bfloat16 is not "f".


def client_of(device: Place) -> Host | None:
    if isinstance(device, Device):
        return device.client
    if isinstance(device, str):
        raise ValueError(
            f"device is a client or an array's device, not {device!r}; "
            f"to choose where it runs, use .numpy(device={device!r}) or .keep(device={device!r})"
        )
    return device


def holds_remote(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_remote, value))
    return isinstance(value, RemoteArray)


def lift(value: Operand) -> RemoteArray:
    """Makes an array of an operand. What is on the host is copied, so it may change afterwards."""
    if isinstance(value, RemoteArray):
        return value
    if holds_remote(value):
        parts = promoted(*map(lift, value))
        if len({part.ndim for part in parts}) > 1 or len({_known(part) for part in parts}) > 1:
            raise ValueError(f"the items have different shapes: {[p.shape for p in parts]}")
        rows = [node("unsqueeze", [p], p.dtype, (1, *p._shape), axes=[0]) for p in parts]
        return node("concat", rows, parts[0].dtype, (len(parts), *parts[0]._shape), axis=0)
    array = as_array(value)
    return wrap(constant(np.array(array, to_dtype(array.dtype), order="C")))


def _known(x: RemoteArray) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in x._shape)


def on_host(x: RemoteArray) -> Array | None:
    """Returns the elements of an array that is only a copy of one on the host."""
    source = x._expr.source
    return source if isinstance(source, np.ndarray) else None


def node(
    op: str,
    inputs: Sequence[RemoteArray],
    dtype: DType,
    shape: Sequence[Size | None],
    /,
    **attrs: Any,
) -> RemoteArray:
    """Applies one of the server's operators. None in `shape` is a size that depends on data."""
    frozen = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in attrs.items())
    known = tuple(size for size in shape if size is not None)
    expr = Expr(op, tuple(x._expr for x in inputs), dtype, known, frozen)
    return wrap(expr if len(known) == len(shape) else measured(expr, shape))


def sized_node(
    op: str,
    x: RemoteArray,
    shape: Sequence[Size | None],
    lists: dict[str, Sequence[Size]],
    **attrs: Any,
) -> RemoteArray:
    """Applies an operator whose parameters after `x` are these lists of sizes, in this order."""
    if all(isinstance(size, int) for sizes in lists.values() for size in sizes):
        return node(op, [x], x.dtype, shape, **{k: tuple(v) for k, v in lists.items()}, **attrs)
    return node(op, [x, *map(_size_list, lists.values())], x.dtype, shape, **attrs)


def _size_list(sizes: Sequence[Size]) -> RemoteArray:
    parts = [
        node("unsqueeze", [size_array(size)], INT64, (1,), axes=[0])
        if isinstance(size, Dim)
        else node("constant", [], INT64, (1,), value_ints=[size])
        for size in sizes
    ]
    return node("concat", parts, INT64, (len(parts),), axis=0)


def size_array(size: Size) -> RemoteArray:
    return wrap(size.expr() if isinstance(size, Dim) else constant(np.asarray(size, INT64)))


def size_operand(size: Size) -> Operand:
    """A size as something to compute with, which promotes as a Python int."""
    return weakened(wrap(size.expr())) if isinstance(size, Dim) else size


def weakened(x: RemoteArray) -> RemoteArray:
    e = x._expr
    return x if e.weak else wrap(Expr(ALIAS, (e,), e.dtype, e.shape, weak=True))


def to_size(size: Operand) -> Size:
    if isinstance(size, Dim):
        return size
    if isinstance(size, RemoteArray):
        if size.ndim or size.dtype.kind not in "iu":
            raise TypeError(f"a size is one integer, not {size!r}")
        return size_from(size._expr if size.dtype == INT64 else cast(size, INT64)._expr)
    if size is None:
        raise TypeError("a size is None, as it depends on data; keep() that array to learn it")
    return operator.index(size)


def to_shape(shape: Operand) -> Shape:
    several = isinstance(shape, Sequence) or getattr(shape, "ndim", 0) > 0
    return tuple(map(to_size, shape if several else [shape]))


def to_axis(axis: int, rank: int) -> int:
    return int(normalize_axis_index(operator.index(axis), rank))


def to_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """None stands for all."""
    if axes is None:
        return tuple(range(rank))
    listed: Any = axes
    return tuple(normalize_axis_tuple(listed, rank))


def static(size: Size, what: str) -> int:
    if isinstance(size, Dim):
        raise ValueError(
            f"{what} needs a size that is known beforehand, and this one depends on data or on "
            "a dynamic axis; outside a traced function, keep() the array first"
        )
    return size


def python_type(value: Operand) -> type | None:
    """Returns int or float for an operand that adapts to the dtype of the others."""
    if type(value) in (int, float):
        return type(value)
    if isinstance(value, RemoteArray) and value._expr.weak:
        return float if is_float(value.dtype) else int
    return None


def cast(value: Operand, dtype: DType) -> RemoteArray:
    """Returns a new array. A Python integer that does not fit raises OverflowError."""
    if type(value) in (int, float, bool):
        return wrap(constant(np.asarray(value, dtype)))
    x = lift(value)
    if x.dtype != dtype:
        return node("cast", [x], dtype, x._shape, to=dtype_name(dtype))
    return wrap(Expr(ALIAS, (x._expr,), dtype, x._shape) if x._expr.weak else x._expr)


def result_type(*arrays_and_dtypes: Operand) -> DType:
    """The dtype that NumPy's promotion gives."""

    def stand_in(value: Operand) -> Any:
        if kind := python_type(value):
            return kind(0)
        if isinstance(value, RemoteArray | np.ndarray | np.generic):
            return value.dtype
        return to_dtype(value) if isinstance(value, str | type | np.dtype) else lift(value).dtype

    return to_dtype(np.result_type(*map(stand_in, arrays_and_dtypes)))


def promoted(*values: Operand) -> list[RemoteArray]:
    operands = [value if python_type(value) else lift(value) for value in values]
    dtype = result_type(*operands)
    return [cast(operand, dtype) for operand in operands]
