"""Matrix products and their relatives."""

import collections
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensord._lazy import reductions
from tensord._lazy.build import (
    Axes,
    Operand,
    cast,
    lift,
    node,
    promoted,
    static,
    to_axes,
    to_dtype,
)
from tensord._lazy.elementwise import floating
from tensord._lazy.expr import BOOL, INT64, Size, broadcast, differ, product, shape_text
from tensord._lazy.shaping import moveaxis, ravel, reshape, stack
from tensord._remote import RemoteArray


def _contract(
    op: str, xs: list[RemoteArray], shape: Sequence[Size | None], **attrs: Any
) -> RemoteArray:
    if xs[0].dtype == BOOL:
        return _contract(op, [cast(x, INT64) for x in xs], shape, **attrs) != 0
    return node(op, xs, xs[0].dtype, shape, **attrs)


def matmul(x1: Operand, x2: Operand, /) -> RemoteArray:
    a, b = lift(x1), lift(x2)
    dtype = to_dtype(np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    shapes = f"{shape_text(a._shape)} and {shape_text(b._shape)}"
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError(f"matmul takes no scalars, but the shapes are {shapes}; use *")
    columns, rows = a._shape[-1], b._shape[-min(b.ndim, 2)]
    if differ(columns, rows):
        raise ValueError(f"matmul: shapes {shapes} do not fit: {columns} columns, {rows} rows")
    batch = broadcast(a._shape[:-2], b._shape[:-2])
    shape = (*batch, *a._shape[-2:-1], *(b._shape[-1:] if b.ndim > 1 else ()))
    return _contract("mat_mul", [cast(a, dtype), cast(b, dtype)], shape)


def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[Axes] = 2) -> RemoteArray:
    a, b = promoted(lift(x1), lift(x2))
    pair: Sequence[Axes] = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    left, right = to_axes(pair[0], a.ndim), to_axes(pair[1], b.ndim)
    inner = [a._shape[i] for i in left]
    if len(left) != len(right) or any(map(differ, inner, (b._shape[i] for i in right))):
        shapes = f"{shape_text(a._shape)} and {shape_text(b._shape)}"
        raise ValueError(f"shapes {shapes} do not match along axes {left} and {right}")
    a = moveaxis(a, left, range(a.ndim - len(left), a.ndim))
    b = moveaxis(b, right, range(len(right)))
    rows, columns = a._shape[: a.ndim - len(left)], b._shape[len(right) :]
    m, k, n = product(rows), product(inner), product(columns)
    flat = _contract("mat_mul", [reshape(a, (m, k)), reshape(b, (k, n))], (m, n))
    return reshape(flat, rows + columns)


def dot(x1: Operand, x2: Operand, /) -> RemoteArray:
    a, b = lift(x1), lift(x2)
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


def inner(x1: Operand, x2: Operand, /) -> RemoteArray:
    a, b = lift(x1), lift(x2)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def outer(x1: Operand, x2: Operand, /) -> RemoteArray:
    return ravel(x1)[:, None] * ravel(x2)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> RemoteArray:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    return matmul(a[..., None, :], b[..., None])[..., 0, 0]


def einsum(equation: str, /, *operands: Operand, optimize: Any = None) -> RemoteArray:
    """The server chooses the order of the products, whatever `optimize` is."""
    if not isinstance(equation, str) or not operands:
        raise ValueError('einsum takes an equation, such as "ij,jk->ik", and then its arrays')
    arrays, equation = promoted(*map(lift, operands)), equation.replace(" ", "")
    given, arrow, wanted = equation.partition("->")
    terms = given.split(",")
    if len(terms) != len(arrays):
        raise ValueError(f"{equation!r} has {len(terms)} inputs, but {len(arrays)} were given")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in [*terms, wanted]):
        raise ValueError(f"each term of {equation!r} must be letters, with one '...' at most")
    sizes: dict[str, list[tuple[Size, ...]]] = collections.defaultdict(list)
    for term, x in zip(terms, arrays, strict=True):
        head, dots, tail = term.partition("...")
        rest = x.ndim - len(head + tail)
        if rest < 0 or (rest and not dots):
            raise ValueError(f"{term!r} does not fit an array of shape {shape_text(x._shape)}")
        sizes["."].append(x._shape[len(head) : len(head) + rest])
        own: dict[str, Size] = {}
        lettered = x._shape[: len(head)] + x._shape[len(head) + rest :]
        for letter, size in zip(head + tail, lettered, strict=True):
            if differ(own.setdefault(letter, size), size):
                raise ValueError(f"the axes {letter!r} of {term!r} have different sizes")
            sizes[letter].append((size,))
    joint = {letter: broadcast(*shapes) for letter, shapes in sizes.items()}
    once = sorted(letter for letter in sizes if given.count(letter) == 1)
    result = wanted.replace("...", ".") if arrow else "".join([".", *once])
    if len(set(result)) < len(result) or not set(result) <= set(joint):
        raise ValueError(f"the output of {equation!r} repeats a letter, or has one of no input")
    if joint["."] and "." not in result:
        raise ValueError(f"the output of {equation!r} needs a '...'")
    shape = [size for letter in result for size in joint[letter]]
    return _contract("einsum", arrays, shape, equation=equation)


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> RemoteArray:
    array = moveaxis(x, (axis1, axis2), (-2, -1))
    rows, columns = (static(size, "diagonal") for size in array._shape[-2:])
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    flat = reshape(array, (*array._shape[:-2], rows * columns))
    return flat[..., row * columns + column :: columns + 1][..., :count]


def trace(
    x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> RemoteArray:
    return reductions.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> RemoteArray:
    a, b = moveaxis(x1, axis, 0), moveaxis(x2, axis, 0)
    if differ(a._shape[0], 3) or differ(b._shape[0], 3):
        raise ValueError("cross takes vectors of 3 elements")
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)


def _square(x: Operand, what: str) -> RemoteArray:
    array = lift(x)
    if array.ndim < 2 or differ(*array._shape[-2:]):
        raise np.linalg.LinAlgError(f"{what} needs square matrices, not {shape_text(array._shape)}")
    return array


def det(x: Operand, /) -> RemoteArray:
    array = floating(_square(x, "det"))
    return node("det", [array], array.dtype, array._shape[:-2])


def vector_norm(
    x: Operand, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> RemoteArray:
    array = floating(x)
    if ord in (1, 2):
        return reductions.reduce(f"reduce_l{int(ord)}", array, axis, keepdims)
    if ord == math.inf:
        return reductions.max(abs(array), axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return reductions.min(abs(array), axis, keepdims=keepdims)
    if ord == 0:
        return reductions.sum(array != 0, axis, array.dtype, keepdims=keepdims)
    return reductions.sum(abs(array) ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))


def norm(x: Operand, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> RemoteArray:
    """NumPy's, without the matrix norms that need singular values."""
    array = floating(x)
    axes = to_axes(axis, array.ndim)
    if (ord is None and (axis is None or len(axes) <= 2)) or (len(axes) == 2 and ord == "fro"):
        return vector_norm(array, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes on the server")
    sums = reductions.sum(abs(array), axes[abs(ord) != 1], keepdims=True)
    if ord > 0:
        return reductions.max(sums, axes, keepdims=keepdims, initial=0)
    return reductions.min(sums, axes, keepdims=keepdims)


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> RemoteArray:
    return norm(x, ord, (-2, -1), keepdims)
