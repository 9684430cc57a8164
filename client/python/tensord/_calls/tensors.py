"""The calls on resident tensors, and the one that makes an array in shared memory."""

import builtins
import contextlib
import functools
import math
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np
import numpy.typing as npt

from tensord import _errors
from tensord._calls.sending import shared_run
from tensord._custody import explain_missing, explaining, note_stored
from tensord._dtypes import DTYPES, Array, ArrayLike, as_array, dtype_name
from tensord._exchange import Caller, Exchange, Steps, ask
from tensord._remote import Named, Ref, RemoteArray, name_of
from tensord._routing import TENSOR
from tensord._shared.placement import Placement, open_session
from tensord._shared.pool import LEAST_BYTES, Pool
from tensord._transfer import Download, Upload, check_out, deliver
from tensord.v1 import tensor_service_pb2 as pb


def put(
    self: Caller,
    name: str,
    array: ArrayLike,
    *,
    device: str = "",
    idle_seconds: int = 0,
    durable: bool = False,
    timeout: float | None = None,
) -> Steps[RemoteArray]:
    """Keeps `array` on the server under `name`, in place of what that held.

    With `durable` it is on the server's disk first, and the name stays so until deleted.
    """
    if not isinstance(name, str):
        raise TypeError(f"put takes a name and then an array, not {type(name).__name__} first")
    if isinstance(array, Ref):
        raise TypeError(f"put takes an array; to copy this one, give it array({array.name!r})")
    if isinstance(array, RemoteArray) and array.device.client is cast(object, self):
        store = functools.partial(
            array.copy().store, name, device=device, idle_seconds=idle_seconds, durable=durable
        )
        stored: RemoteArray = yield lambda timeout: store(timeout=timeout)
        return stored
    request = pb.PutTensorRequest(device=device, idle_seconds=idle_seconds, durable=durable)
    request.tensor.name = name
    upload = Upload(self._inline_bytes)
    upload.describe(as_array(array), request.tensor)

    def send() -> Steps[bytes]:
        first = request.SerializeToString()
        reply: bytes = yield Exchange.uploading(
            "PutTensor", first, upload, changes=True, label=name
        )
        return reply

    reply = None
    if self._pool is not None:
        placement = Placement(self, self._pool, upload)
        yield from placement.move_inputs()
        if placement.used:
            reply = yield from placement.attempt(send(), repeatable=False)
    if reply is None:
        reply = yield from send()
    yield from note_stored(self, TENSOR, [name], idle_seconds)
    return self._handle(pb.PutTensorResponse.FromString(reply).tensor)


def get(
    self: Caller, tensor: Named, *, out: Array | None = None, timeout: float | None = None
) -> Steps[Array]:
    """Downloads a resident tensor, into `out` if that is given."""
    ref = Ref(name_of(tensor), tensor.version if isinstance(tensor, Ref) else 0)
    if out is not None:
        check_out(out)

    def read(download: Download) -> Array:
        found = download.first(pb.GetTensorResponse).tensor
        if ref.version not in (0, found.version):
            message = f"{ref.name!r} has version {found.version}, not {ref.version}"
            raise _errors.AbortedError(message, "VERSION_MISMATCH", ref.name)
        return download.array(found, out)

    pool = self._pool
    result = None if pool is None else (yield from _get_shared(self, pool, ref, out))
    if result is None:
        request = pb.GetTensorRequest(name=ref.name).SerializeToString()
        exchange = Exchange("GetTensor", request, changes=False, read=read, label=ref.name)
        result = cast(Array, (yield from explaining(self, exchange)))
    if pool is not None:
        pool.remember(ref.name, [result.nbytes])
    return result if out is None else deliver(result, out)


def array(self: Caller, name: str, *, timeout: float | None = None) -> Steps[RemoteArray]:
    """Returns a handle on a tensor that is resident already, without downloading it."""
    if (found := (yield from _find(name))) is not None:
        return self._handle(found)
    missing = _errors.NotFoundError(f"there is no tensor {name!r}", "TENSOR_NOT_FOUND", name)
    raise (yield from explain_missing(self, missing))


def list(
    self: Caller, prefix: str = "", *, timeout: float | None = None
) -> Steps[builtins.list[RemoteArray]]:
    """Returns the resident tensors whose names start with `prefix`."""
    request = pb.ListTensorsRequest(prefix=prefix)
    found: builtins.list[RemoteArray] = []
    while True:
        page = yield from ask("ListTensors", request, pb.ListTensorsResponse)
        found += (self._handle(each) for each in page.tensors)
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def delete(
    self: Caller, *tensors: Named, prefix: str = "", timeout: float | None = None
) -> Steps[int]:
    """Deletes these tensors, and all under a non-empty `prefix`. Returns how many existed."""
    request = pb.DeleteTensorsRequest(names=[*map(name_of, tensors)], prefix=prefix)
    reply = yield from ask("DeleteTensors", request, pb.DeleteTensorsResponse, changes=True)
    self._routing.removed(TENSOR, request.names, prefix)
    return reply.deleted


def shared_array(
    self: Caller, shape: int | Sequence[int], dtype: npt.DTypeLike, *, timeout: float | None = None
) -> Steps[Array]:
    """Returns zeros in memory that the server has mapped too, until the last view is dropped.

    It and its contiguous views are not copied as inputs, or as `out`. After a restart of the server
    it is an array like any other.
    """
    if (pool := self._pool) is None:
        raise ValueError("shared_array needs a client that was connected with shared_memory=True")
    element = DTYPES.get(dtype) if isinstance(dtype, str) else None
    element = DTYPES[dtype_name(np.dtype(dtype))] if element is None else element
    sizes = [*map(operator.index, shape if isinstance(shape, Sequence | np.ndarray) else [shape])]
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {tuple(sizes)} has a negative size")
    size = math.prod(sizes) * element.itemsize
    yield from open_session(self, pool)
    memory: Array = yield lambda timeout: self._aside(pool.allocate, size, timeout)
    return memory[:size].view(element).reshape(sizes)


def _find(name: str) -> Steps[pb.TensorInfo | None]:
    # Names are sorted, so this one comes before all others that it is a prefix of.
    request = pb.ListTensorsRequest(prefix=name, page_size=1)
    page = yield from ask("ListTensors", request, pb.ListTensorsResponse)
    return page.tensors[0] if page.tensors and page.tensors[0].name == name else None


def _get_shared(caller: Caller, pool: Pool, tensor: Ref, out: Array | None) -> Steps[Array | None]:
    """Gives None where GetTensor is as good, or has the better words for what is wrong."""
    if not pool.has_met_server:
        yield from open_session(caller, pool)
    known = pool.expected(tensor.name) if out is None else [out.nbytes]
    if known and known[0] < LEAST_BYTES:
        return None
    found = yield from _find(tensor.name)
    if found is None or found.size_bytes < LEAST_BYTES:
        return None
    message = pb.RunStreamRequest(stop_on_error=True)
    request = message.runs.add(op="identity", encoding="data")
    tensor.describe(request.inputs.add())
    placement = Placement(caller, pool, Upload())
    yield from placement.offer(request, [found.size_bytes], [out])
    if placement.used:
        with contextlib.suppress(_errors.NotFoundError, _errors.AbortedError):
            if outcome := (yield from shared_run(caller, message, placement, changes=False)):
                return cast(Array, outcome[1][0])
    return None
