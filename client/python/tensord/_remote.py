"""Tensors that stay on the server."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tensord._dtypes import DTYPES, Array
from tensord.v1 import tensor_service_pb2 as pb

if TYPE_CHECKING:
    from tensord._client import Client


@dataclasses.dataclass(frozen=True)
class Ref:
    """A resident tensor by name. With a version, a run raises AbortedError unless it is current."""

    name: str
    version: int = 0


class RemoteArray:
    """A handle on a resident tensor, from `put`, `list`, `array` or a run with `store_as`.

    It stands for whatever the name holds when it is used; its attributes describe the version that
    it was made for. Dropping the handle leaves the tensor on the server.
    """

    def __init__(self, client: "Client", info: pb.TensorInfo) -> None:
        self._client = client
        self._info = info

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def version(self) -> int:
        return self._info.version

    @property
    def device(self) -> str:
        return self._info.device

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self._info.dtype]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._info.shape)

    @property
    def ndim(self) -> int:
        return len(self._info.shape)

    @property
    def size(self) -> int:
        return math.prod(self._info.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def pinned(self) -> Ref:
        """Returns an argument that makes a run fail if the name has been stored to since."""
        return Ref(self.name, self.version)

    def numpy(self, *, timeout: float | None = None) -> Array:
        """Downloads the tensor."""
        return self._client.get(self, timeout=timeout)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"{self!r} is on the server, so it cannot be read without a copy")
        return np.asarray(self.numpy(), dtype=dtype)

    def __repr__(self) -> str:
        return f"RemoteArray({self.name!r}, {self._info.dtype}, shape={self.shape})"


Named = str | Ref | RemoteArray


def name_of(tensor: Named) -> str:
    return tensor if isinstance(tensor, str) else tensor.name
