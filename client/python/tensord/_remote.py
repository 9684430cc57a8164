"""Arrays that live on the server, or that it has yet to compute. Their rules are in `_lazy`."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensord._dtypes import DTYPES, Array, dtype_name
from tensord._lazy.expr import Dim, Expr, Host, Resident, Shape, product, shape_text
from tensord._lazy.methods import ArrayMethods
from tensord._lazy.stream import Temporary
from tensord.v1 import tensor_service_pb2 as pb

if TYPE_CHECKING:
    from tensord._program import Explanation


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


class RemoteArray(ArrayMethods):
    """A resident tensor, or an expression of some. It computes as a NumPy array does, but lazily.

    Nothing is sent until `numpy`, `keep`, `store` or one of Python's conversions needs a value.
    There are no views, and `+=` or an assignment to items changes only this object: a resident
    tensor changes when it is stored to, and outlives its handles.

    By itself, a handle stands for whatever its name holds when it is used. An expression reads the
    version that the handle was made for, and raises AbortedError if that has been replaced.
    """

    __slots__ = ("__weakref__",)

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
        self,
        name: str,
        *,
        device: str = "",
        idle_seconds: int = 0,
        durable: bool = False,
        timeout: float | None = None,
    ) -> "RemoteArray":
        """Computes it into the resident tensor `name`. Returns this array, now a handle on that."""
        options = {"device": device, "idle_seconds": idle_seconds, "durable": durable}
        result: RemoteArray = evaluate.store(self, name, timeout=timeout, **options)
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

    def item(self, *index: Any) -> Any:
        if len(index) == 1 and not isinstance(index[0], tuple):
            return self.ravel()[index[0]].item()
        if index:
            return self[index[0] if len(index) == 1 else index].item()
        if isinstance(size := product(self._shape), int) and size != 1:
            raise ValueError(f"{self!r} is not one element; reduce it first, as by any() or all()")
        return evaluate.download_now(self).item()

    def tolist(self) -> Any:
        return evaluate.download_now(self).tolist()

    def tobytes(self) -> bytes:
        return evaluate.download_now(self).tobytes()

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
        return bool((self == value).any())

    def __reduce__(self) -> Any:
        raise TypeError(f"{self!r} cannot be pickled; pickle its .numpy(), or the name it is under")

    def copy(self) -> "RemoteArray":
        """Costs nothing, as no expression ever changes."""
        return self._of(self._expr)

    __copy__ = conj = conjugate = copy

    def __deepcopy__(self, memo: object) -> "RemoteArray":
        return self.copy()


Named = str | Ref | RemoteArray


def name_of(tensor: Named) -> str:
    if not isinstance(tensor, Named):
        advice = "; give several as arguments of their own" if type(tensor) in (list, tuple) else ""
        raise TypeError(f"a name or a handle is needed, not {type(tensor).__name__}{advice}")
    if isinstance(tensor, RemoteArray) and not tensor.name:
        raise TypeError(f"{tensor!r} has no name; store() gives it one, and numpy() downloads it")
    return tensor if isinstance(tensor, str) else tensor.name


# These come last because they import RemoteArray. With them come all that its methods call.
from tensord._lazy import build, creation, evaluate, protocols, sorting  # noqa: E402, F401
