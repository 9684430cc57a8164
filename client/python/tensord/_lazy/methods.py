"""The operators and methods that a remote array shares with NumPy's. All of them are lazy."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tensord import _lazy  # Its modules import RemoteArray, so they are looked up at each call.
from tensord._lazy.chained import refuse_temporary
from tensord._lazy.expr import Expr

if TYPE_CHECKING:
    from tensord._remote import RemoteArray

_Axes = int | Sequence[int] | None
_Dtype = npt.DTypeLike | None
_Operator = Callable[[Any, Any], "RemoteArray"]


def _forward(ufunc: np.ufunc) -> _Operator:
    return lambda self, other: _lazy.protocols.operate(ufunc, self, other)


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    return (
        _forward(ufunc),
        lambda self, other: _lazy.protocols.operate(ufunc, other, self),
        lambda self, other: _lazy.protocols.in_place(ufunc, self, other),
    )


def _unary(ufunc: np.ufunc) -> Callable[[Any], "RemoteArray"]:
    return lambda self: _lazy.protocols.operate(ufunc, self)


class ArrayMethods:
    __slots__ = ("_expr",)
    __hash__ = None  # type: ignore[assignment]
    _expr: Expr

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        from tensord import xp

        if api_version not in (None, "2021.12", "2022.12", "2023.12", xp.__array_api_version__):
            raise ValueError(f"version {api_version!r} of the Array API standard is not supported")
        return xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return _lazy.protocols.array_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _lazy.protocols.array_function(function, args, options)

    def __getitem__(self: Any, key: Any) -> "RemoteArray":
        return _lazy.indexing.getitem(self, key)

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        refuse_temporary(self)
        self._expr = _lazy.indexing.updated(self, key, value)._expr

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__ = _forward(np.equal)  # type: ignore[assignment]
    __ne__ = _forward(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: Any) -> tuple["RemoteArray", "RemoteArray"]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple["RemoteArray", "RemoteArray"]:
        return other // self, other % self

    def __round__(self, ndigits: int = 0) -> "RemoteArray":
        return _lazy.elementwise.round(self, ndigits)

    @property
    def real(self) -> "RemoteArray":
        return _lazy.elementwise.real(self)

    @property
    def imag(self) -> "RemoteArray":
        return _lazy.elementwise.imag(self)

    @property
    def T(self) -> "RemoteArray":  # noqa: N802
        return _lazy.shaping.permute_dims(self)

    @property
    def mT(self) -> "RemoteArray":  # noqa: N802
        return _lazy.shaping.matrix_transpose(self)

    def reshape(self, *shape: Any, order: str = "C") -> "RemoteArray":
        return _lazy.shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> "RemoteArray":
        listed = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
        return _lazy.shaping.permute_dims(self, axes[0] if listed else axes or None)

    def astype(self, dtype: npt.DTypeLike, *, copy: bool = True) -> "RemoteArray":
        return _lazy.elementwise.astype(self, dtype, copy=copy)

    def view(self: Any, dtype: npt.DTypeLike) -> "RemoteArray":
        return _lazy.elementwise.view(self, dtype)

    def clip(self, min: Any = None, max: Any = None) -> "RemoteArray":
        return _lazy.elementwise.clip(self, min, max)

    def round(self, decimals: int = 0) -> "RemoteArray":
        return _lazy.elementwise.round(self, decimals)

    def ravel(self, order: str = "C") -> "RemoteArray":
        return _lazy.shaping.ravel(self, order)

    def flatten(self, order: str = "C") -> "RemoteArray":
        return _lazy.shaping.ravel(self, order)

    def squeeze(self, axis: _Axes = None) -> "RemoteArray":
        return _lazy.shaping.squeeze(self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> "RemoteArray":
        return _lazy.shaping.swapaxes(self, axis1, axis2)

    def take(self, indices: Any, axis: int | None = None) -> "RemoteArray":
        return _lazy.indexing.take(self, indices, axis)

    def nonzero(self) -> tuple["RemoteArray", ...]:
        return _lazy.indexing.nonzero(self)

    def repeat(self, repeats: Any, axis: int | None = None) -> "RemoteArray":
        return _lazy.sorting.repeat(self, repeats, axis)

    def argsort(self, axis: int | None = -1, **options: Any) -> "RemoteArray":
        return _lazy.sorting.argsort(self, axis, **options)

    def sort(self, axis: int = -1, **options: Any) -> None:
        self._expr = _lazy.sorting.sort(self, axis, **options)._expr

    def searchsorted(self, v: Any, side: str = "left") -> "RemoteArray":
        return _lazy.sorting.searchsorted(self, v, side=side)

    def fill(self, value: Any) -> None:
        self[...] = value

    def dot(self, other: Any) -> "RemoteArray":
        return _lazy.products.dot(self, other)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "RemoteArray":
        return _lazy.products.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "RemoteArray":
        return _lazy.products.trace(self, offset, axis1, axis2)

    def sum(self, axis: _Axes = None, dtype: _Dtype = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.sum(self, axis, dtype, **options)

    def prod(self, axis: _Axes = None, dtype: _Dtype = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.prod(self, axis, dtype, **options)

    def mean(self, axis: _Axes = None, dtype: _Dtype = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.mean(self, axis, dtype, **options)

    def var(self, axis: _Axes = None, dtype: _Dtype = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.var(self, axis, dtype, **options)

    def std(self, axis: _Axes = None, dtype: _Dtype = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.std(self, axis, dtype, **options)

    def max(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.max(self, axis, **options)

    def min(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.min(self, axis, **options)

    def any(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.any(self, axis, **options)

    def all(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.all(self, axis, **options)

    def argmax(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.argmax(self, axis, **options)

    def argmin(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return _lazy.reductions.argmin(self, axis, **options)

    def cumsum(self, axis: int | None = None, dtype: _Dtype = None) -> "RemoteArray":
        return _lazy.reductions.cumsum(self, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: _Dtype = None) -> "RemoteArray":
        return _lazy.reductions.cumprod(self, axis, dtype)
