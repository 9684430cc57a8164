"""Arrays to and from the wire: small ones inside their message, large ones as chunks after it."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from tensord._dtypes import DTYPES, Array, dtype_name
from tensord._errors import InternalError
from tensord.v1 import tensor_service_pb2 as pb

#: The most tensor bytes in one message; well inside gRPC's default limit of 4 MiB.
CHUNK_BYTES = 1 << 20
#: The room in a graph, which has no chunks.
ALL_INLINE = sys.maxsize

# `chunk` is field 2 of every streamed message. Framing it here saves the two copies that protobuf
# would make in each direction.
_CHUNK_FIELD = 2

_Reply = TypeVar("_Reply", pb.RunStreamResponse, pb.GetTensorResponse)


def field_header(number: int, size: int) -> bytes:
    """What comes before `size` bytes in a field whose number is below 16."""
    header = bytearray([number << 3 | 2])
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)


def bare_chunk(message: bytes) -> memoryview | None:
    """Returns the chunk of a message that holds nothing else."""
    if message and message[0] == _CHUNK_FIELD << 3 | 2:
        for start in range(2, min(len(message), 6)):
            if message[:start] == field_header(_CHUNK_FIELD, len(message) - start):
                return memoryview(message)[start:]
    return None


def _bytes_of(array: Array) -> memoryview:
    """Views a dense array as bytes. The buffer protocol alone would refuse bfloat16."""
    return np.asarray(array).reshape(-1).view(np.uint8).data


def is_dense(array: Array) -> bool:
    """Whether its bytes are already those of the wire."""
    return array.flags.c_contiguous and array.dtype == DTYPES[dtype_name(array.dtype)]


def _dense(array: Array) -> Array:
    return np.asarray(array, dtype=DTYPES[dtype_name(array.dtype)], order="C")


def _pieces(array: Array) -> Iterator[Array]:
    """Cuts an array in row-major order, so that a strided one is never copied whole."""
    row_bytes = array.nbytes // len(array)
    if row_bytes > CHUNK_BYTES:
        for row in array:
            yield from _pieces(row)
    else:
        rows = CHUNK_BYTES // row_bytes
        for start in range(0, len(array), rows):
            yield array[start : start + rows]


class Upload:
    """The arrays of one call."""

    def __init__(self, room: int = CHUNK_BYTES) -> None:
        """The first message takes up to `room` bytes of them."""
        self._room = room
        #: The others, each with the part of that message that describes it.
        self.chunked: list[tuple[Array, pb.Tensor]] = []
        #: Remote arrays without a name, which the client's link has yet to fill in.
        self.deferred: list[tuple[Any, pb.Tensor]] = []
        self._defers = room != ALL_INLINE

    def defer(self, array: object, tensor: pb.Tensor) -> None:
        if not self._defers:
            raise TypeError(f"{array!r} cannot be a graph's constant; store() it under a name")
        self.deferred.append((array, tensor))

    def describe(self, array: Array, tensor: pb.Tensor) -> None:
        """Fills `tensor`, with its bytes if the message has room. Call in the order of the wire."""
        name = tensor.dtype = dtype_name(array.dtype)
        tensor.shape.extend(array.shape)
        if array.nbytes > self._room:
            tensor.chunked = True
            self.chunked.append((np.atleast_1d(array), tensor))
        elif array.size:
            tensor.data = array.astype(DTYPES[name], copy=False).tobytes()
            self._room -= array.nbytes

    def messages(self, first: Message) -> Iterator[bytes]:
        yield first.SerializeToString()
        yield from self.chunks()

    def chunks(self) -> Iterator[bytes]:
        for array, _ in self.chunked:
            for piece in _pieces(array):
                yield field_header(_CHUNK_FIELD, piece.nbytes) + _bytes_of(_dense(piece))


def inline_array(tensor: pb.Tensor) -> Array:
    dtype, shape, data = DTYPES[tensor.dtype], tensor.shape[:], tensor.data
    if len(data) != (expected := math.prod(shape) * dtype.itemsize):
        raise InternalError(f"the server sent {len(data)} bytes in place of {expected}")
    return np.ndarray(shape, dtype, data).copy() if data else np.empty(shape, dtype)


def check_out(out: object) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out takes NumPy arrays, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("an array of out is read-only")
    dtype_name(out.dtype)


def check_fit(dtype: str, shape: tuple[int, ...], out: Array) -> None:
    if (dtype, shape) != (dtype_name(out.dtype), out.shape):
        raise ValueError(
            f"the result is {dtype}{[*shape]}, but its array in out is "
            f"{dtype_name(out.dtype)}{[*out.shape]}"
        )


def deliver(result: Array, out: Array) -> Array:
    """Returns `out`, holding the result."""
    if result is not out:
        check_fit(dtype_name(result.dtype), result.shape, out)
        np.copyto(out, result)
    return out


def have_malloc_keep_chunks() -> None:
    """Spares a transfer a page fault for most pages of its messages.

    glibc gives free memory back to the system beyond twice the largest block, up to 32 MiB, that
    the process has ever freed. If that is a chunk, it does so again every few messages.
    """
    np.empty(16 * CHUNK_BYTES, np.uint8)


class Receiver:
    """Makes the arrays of one reply, and fills the large ones from the chunks that follow it."""

    def __init__(self) -> None:
        self._unfilled: list[memoryview] = []
        #: The bytes still to come in chunks.
        self.missing = 0

    def arrays(self, response: pb.RunResponse) -> list[Array | None]:
        """Gives None for an output that was stored, or lies in shared memory."""
        return [
            None if tensor.ref or tensor.HasField("shared") else self.array(tensor)
            for tensor in response.outputs
        ]

    def array(self, tensor: pb.Tensor, spare: Array | None = None) -> Array:
        """Call in the order of the wire. Chunks go to `spare` if that suits them."""
        if not tensor.chunked:
            return inline_array(tensor)
        shape, dtype = tuple(tensor.shape), DTYPES[tensor.dtype]
        if spare is not None and is_dense(spare) and (spare.shape, spare.dtype) == (shape, dtype):
            array = spare
        else:
            array = np.empty(shape, dtype)
        if array.size:
            self._unfilled.append(_bytes_of(array))
            self.missing += array.nbytes
        return array

    def fill(self, chunk: memoryview) -> memoryview:
        """Returns what is left of the chunk."""
        while chunk and self._unfilled:
            target = self._unfilled[0]
            size = min(len(chunk), len(target))
            target[:size] = chunk[:size]
            chunk = chunk[size:]
            self.missing -= size
            self._unfilled[:1] = [target[size:]] if size < len(target) else []
        return chunk


class Download(Receiver):
    """Reads the replies of one call: those it is given at first, then those it is fed.

    Each array is whole once `finish` has returned.
    """

    def __init__(self, replies: Iterable[bytes]) -> None:
        super().__init__()
        self._replies = iter(replies)
        self._type: type[pb.RunStreamResponse | pb.GetTensorResponse]
        self._first_chunk = b""

    def first(self, message_type: type[_Reply]) -> _Reply:
        self._type = message_type
        message = next(self._replies, None)
        if message is None:
            raise InternalError("the server ended the call without a reply")
        reply = message_type.FromString(message)
        self._first_chunk = reply.chunk
        return reply

    def feed(self, message: bytes) -> None:
        self._take(memoryview(self._first_chunk))
        self._first_chunk = b""
        self._take(bare_chunk(message) or memoryview(self._type.FromString(message).chunk))

    def finish(self) -> None:
        for message in self._replies:
            self.feed(message)
        self._take(memoryview(self._first_chunk))
        if self.missing:
            raise InternalError(f"the server's reply ended {self.missing} bytes early")

    def _take(self, chunk: memoryview) -> None:
        if self.fill(chunk):
            raise InternalError("the server sent more bytes than its tensors hold")
