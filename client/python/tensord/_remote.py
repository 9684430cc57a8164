"""Arrays that live on the server, or that it has yet to compute. Their rules are in `_lazy`."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tensord._dtypes import DTYPES, Array, dtype_name
from tensord._lazy.expr import Dim, Expr, Host, Resident, Shape, product, shape_text
from tensord._lazy.stream import Temporary
from tensord.v1 import tensor_service_pb2 as pb

if TYPE_CHECKING:
    from tensord._program import Explanation

_Axes = int | Sequence[int] | None
_Operator = Callable[["RemoteArray", Any], "RemoteArray"]


@dataclasses.dataclass(frozen=True)
class Ref:
    """A resident tensor by name. With a version, a run raises AbortedError unless it is current."""

    name: str
    version: int = 0

    def describe(self, tensor: pb.Tensor) -> bool:
        tensor.ref, tensor.version = self.name, self.version
        return True


@dataclasses.dataclass(frozen=True)
class ShapedRef(Ref):
    """Has the server check the dtype and shape that an expression was built for."""

    dtype: str = ""
    shape: tuple[int, ...] = ()

    def describe(self, tensor: pb.Tensor) -> bool:
        tensor.dtype = self.dtype
        tensor.shape.extend(self.shape)
        return super().describe(tensor)


class Device(str):
    """The name of a device, which also says whose: `xp.zeros(3, device=x.device)`."""

    client: Host | None = None


def _forward(ufunc: np.ufunc) -> _Operator:
    return lambda self, other: protocols.operate(ufunc, self, other)


def _operators(ufunc: np.ufunc) -> tuple[_Operator, _Operator, _Operator]:
    return (
        _forward(ufunc),
        lambda self, other: protocols.operate(ufunc, other, self),
        lambda self, other: protocols.in_place(ufunc, self, other),
    )


def _unary(ufunc: np.ufunc) -> Callable[["RemoteArray"], "RemoteArray"]:
    return lambda self: protocols.operate(ufunc, self)


class RemoteArray:
    """A resident tensor, or an expression of some. It computes as a NumPy array does, but lazily.

    Nothing is sent until `numpy`, `keep`, `store` or one of Python's conversions needs a value.
    There are no views, and `+=` or an assignment to items changes only this object: a resident
    tensor changes when it is stored to, and outlives its handles.

    By itself, a handle stands for whatever its name holds when it is used. An expression reads the
    version that the handle was made for, and raises AbortedError if that has been replaced.
    """

    __slots__ = ("__weakref__", "_expr")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, client: Host, info: pb.TensorInfo) -> None:
        dtype, shape = DTYPES[info.dtype], tuple(info.shape)
        self._expr = Expr("", (), dtype, shape, source=Resident(info), client=client)

    @staticmethod
    def _of(expr: Expr) -> "RemoteArray":
        array = object.__new__(RemoteArray)
        array._expr = expr
        return array

    @property
    def _shape(self) -> Shape:
        return self._expr.shape

    @property
    def _info(self) -> pb.TensorInfo:
        source = self._expr.source
        return source.info if isinstance(source, Resident) else pb.TensorInfo(device="auto")

    @property
    def name(self) -> str:
        """Empty unless this is a resident tensor as it stands."""
        return self._info.name

    @property
    def version(self) -> int:
        return self._info.version

    @property
    def device(self) -> Device:
        """Where it is; "auto" if it is yet to be computed."""
        source = self._expr.source
        device = Device(source.device if isinstance(source, Temporary) else self._info.device)
        device.client = self._expr.client
        return device

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._expr.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size that depends on data is None. While tracing, any unknown size is a lazy scalar."""
        return tuple(map(self._shown, self._shape))

    def _shown(self, size: int | Dim) -> Any:
        if isinstance(size, int):
            return size
        return build.size_operand(size) if self._expr.traced else None

    @property
    def ndim(self) -> int:
        return len(self._expr.shape)

    @property
    def size(self) -> Any:
        return self._shown(product(self._shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self._shown(product([*self._shape, self.itemsize]))

    def __repr__(self) -> str:
        kept = isinstance(self._expr.source, Temporary)
        state = "<traced>" if self._expr.traced else "<kept>" if kept else "<lazy>"
        what = repr(self.name) if self.name else state
        return f"RemoteArray({what}, {dtype_name(self.dtype)}, shape={shape_text(self._shape)})"

    # Calls of the server. Those of an asyncio client's arrays are awaited.

    def numpy(self, *, device: str = "", timeout: float | None = None) -> Array:
        """Computes and downloads it, anew each time."""
        result: Array = evaluate.download(self, device, timeout)
        return result

    def keep(self, *, device: str = "", timeout: float | None = None) -> "RemoteArray":
        """Computes it now, and holds the result on the server for as long as anything refers to it.

        Returns this array, whose shape is then known. The server frees it if the client dies.
        """
        result: RemoteArray = evaluate.keep_one(self, device, timeout)
        return result

    def store(
        self, name: str, *, device: str = "", idle_seconds: int = 0, timeout: float | None = None
    ) -> "RemoteArray":
        """Computes it into the resident tensor `name`. Returns this array, now a handle on that."""
        options = {"device": device, "idle_seconds": idle_seconds, "timeout": timeout}
        result: RemoteArray = evaluate.store(self, name, **options)
        return result

    def explain(self, *, run: bool = False, **options: Any) -> "Explanation":
        """Says how it would be computed. The keywords are those of `Client.explain`."""
        result: Explanation = evaluate.explain(self, run=run, **options)
        return result

    def to_device(self, device: Any, /, *, stream: None = None) -> "RemoteArray":
        """For a name such as "cuda", returns a kept copy there."""
        if isinstance(device, str) and not isinstance(device, Device):
            return self.copy().keep(device=device)
        return creation.placed(self, device)

    # As a handle.

    def pinned(self) -> Ref:
        """Returns an argument that makes a run fail if the name has been stored to since."""
        return Ref(name_of(self), self.version)

    def latest(self) -> "RemoteArray":
        """Returns a handle whose expressions read whatever the name holds when they are computed.

        That must still have this dtype and shape.
        """
        name_of(self)
        source, client = Resident(self._info, follows=True), self._expr.client
        return self._of(Expr("", (), self.dtype, self._shape, source=source, client=client))

    def describe(self, tensor: pb.Tensor) -> bool:
        """Fills in a request's tensor, or returns False if this has no name to go by."""
        tensor.ref = self.name
        return bool(tensor.ref)

    # Python's and NumPy's conversions, which compute the value.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"{self!r} is on the server, so it cannot be read without a copy")
        return np.asarray(evaluate.download_now(self), dtype=dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError(f"{self!r} is on the server, so it cannot be read without a copy")
        return evaluate.download_now(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU, where the download is.

    def item(self) -> Any:
        if isinstance(size := product(self._shape), int) and size != 1:
            raise ValueError(f"{self!r} is not one element; reduce it first, as by any() or all()")
        return evaluate.download_now(self).item()

    def tolist(self) -> Any:
        return evaluate.download_now(self).tolist()

    def _scalar(self) -> Any:
        if self.ndim:
            raise TypeError(f"{self!r} has axes, so it cannot be converted to a Python scalar")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"{self!r} is no integer, so it cannot be converted to an index")
        return operator.index(self._scalar())

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else repr(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(build.size_operand(self._shape[0]))

    def __iter__(self) -> Iterator["RemoteArray"]:
        return map(self.copy().__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(reductions.any(self == value))

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} cannot be pickled; pickle its .numpy(), or the name it is under")

    # Everything below is lazy.

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        from tensord import xp

        if api_version not in (None, "2021.12", "2022.12", "2023.12", xp.__array_api_version__):
            raise ValueError(f"version {api_version!r} of the Array API standard is not supported")
        return xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return protocols.array_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return protocols.array_function(function, args, options)

    def __getitem__(self, key: Any) -> "RemoteArray":
        return indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._expr = indexing.updated(self, key, value)._expr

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

    def copy(self) -> "RemoteArray":
        """Costs nothing, as no expression ever changes."""
        return self._of(self._expr)

    __copy__ = conj = copy
    real = property(copy)

    def __deepcopy__(self, memo: object) -> "RemoteArray":
        return self.copy()

    @property
    def T(self) -> "RemoteArray":  # noqa: N802
        return shaping.permute_dims(self)

    @property
    def mT(self) -> "RemoteArray":  # noqa: N802
        return shaping.matrix_transpose(self)

    def reshape(self, *shape: Any, order: str = "C") -> "RemoteArray":
        return shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> "RemoteArray":
        listed = len(axes) == 1 and not isinstance(axes[0], int | np.integer)
        return shaping.permute_dims(self, axes[0] if listed else axes or None)

    def astype(self, dtype: npt.DTypeLike, *, copy: bool = True) -> "RemoteArray":
        return elementwise.astype(self, dtype, copy=copy)

    def view(self, dtype: npt.DTypeLike) -> "RemoteArray":
        return elementwise.view(self, dtype)

    def clip(self, min: Any = None, max: Any = None) -> "RemoteArray":
        return elementwise.clip(self, min, max)

    def round(self, decimals: int = 0) -> "RemoteArray":
        return elementwise.round(self, decimals)

    def ravel(self, order: str = "C") -> "RemoteArray":
        return shaping.ravel(self, order)

    def flatten(self, order: str = "C") -> "RemoteArray":
        return shaping.ravel(self, order)

    def squeeze(self, axis: _Axes = None) -> "RemoteArray":
        return shaping.squeeze(self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> "RemoteArray":
        return shaping.swapaxes(self, axis1, axis2)

    def take(self, indices: Any, axis: int | None = None) -> "RemoteArray":
        return indexing.take(self, indices, axis)

    def nonzero(self) -> tuple["RemoteArray", ...]:
        return indexing.nonzero(self)

    def repeat(self, repeats: Any, axis: int | None = None) -> "RemoteArray":
        return sorting.repeat(self, repeats, axis)

    def argsort(self, axis: int | None = -1, **options: Any) -> "RemoteArray":
        return sorting.argsort(self, axis, **options)

    def sort(self, axis: int = -1, **options: Any) -> None:
        self._expr = sorting.sort(self, axis, **options)._expr

    def dot(self, other: Any) -> "RemoteArray":
        return products.dot(self, other)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "RemoteArray":
        return products.diagonal(self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> "RemoteArray":
        return products.trace(self, offset, axis1, axis2)

    def sum(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.sum(self, axis, **options)

    def prod(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.prod(self, axis, **options)

    def mean(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.mean(self, axis, **options)

    def var(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.var(self, axis, **options)

    def std(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.std(self, axis, **options)

    def max(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.max(self, axis, **options)

    def min(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.min(self, axis, **options)

    def any(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.any(self, axis, **options)

    def all(self, axis: _Axes = None, **options: Any) -> "RemoteArray":
        return reductions.all(self, axis, **options)

    def argmax(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return reductions.argmax(self, axis, **options)

    def argmin(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return reductions.argmin(self, axis, **options)

    def cumsum(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return reductions.cumsum(self, axis, **options)

    def cumprod(self, axis: int | None = None, **options: Any) -> "RemoteArray":
        return reductions.cumprod(self, axis, **options)


Named = str | Ref | RemoteArray


def name_of(tensor: Named) -> str:
    if isinstance(tensor, RemoteArray) and not tensor.name:
        raise TypeError(f"{tensor!r} has no name; store() gives it one, and numpy() downloads it")
    return tensor if isinstance(tensor, str) else tensor.name


# These come last because they import RemoteArray.
from tensord._lazy import (  # noqa: E402
    build,
    creation,
    elementwise,
    evaluate,
    indexing,
    products,
    protocols,
    reductions,
    shaping,
    sorting,
)
