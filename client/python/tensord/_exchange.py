"""One gRPC call, and what both clients do around it: deadline, retries, errors and progress."""

import abc
import dataclasses
import functools
import itertools
import random
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from tensord import _errors
from tensord._connection import Headers, metadata_source, token_metadata
from tensord._lazy.expr import Host
from tensord._lazy.link import Link
from tensord._lazy.tracing import Tracer
from tensord._progress import Progress
from tensord._remote import RemoteArray
from tensord._routing import Routing
from tensord._shared.pool import LEAST_BYTES, Pool, SharedMemory
from tensord._transfer import CHUNK_BYTES, Download, Upload, have_malloc_keep_chunks
from tensord.v1 import SERVICE
from tensord.v1 import tensor_service_pb2 as pb

Result = TypeVar("Result")
_Reply = TypeVar("_Reply", bound=Message)

FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 2.0
# gRPC's deadlines overflow; this is three years.
_FOREVER = 1e8

# Its own generator, so that a retry neither disturbs nor follows the program's seed.
_jitter = random.SystemRandom()


@dataclasses.dataclass(slots=True)
class Exchange:
    """A gRPC call that can be made any number of times."""

    method: str
    #: The only message, or a function that gives all of them anew. One message looks the same on
    #: the wire whether or not the method streams, and needs no writing thread.
    request: bytes | Callable[[], Iterator[bytes]]
    #: Whether making it twice could differ from making it once.
    changes: bool
    #: For a streamed reply: reads the first message, and gives the result that the chunks fill.
    #: Without it the result is the only message.
    read: Callable[[Download], Any] | None = None
    #: For the progress bar: the bytes to send, and what they are.
    size: int = 0
    label: str = ""
    #: Whether it must reach the replica that has this client's tensors.
    needs_key: bool = True
    #: Whether the client asks for its own sake, and does without an answer rather than try again.
    optional: bool = False

    @classmethod
    def uploading(cls, method: str, first: bytes, upload: Upload, **rest: Any) -> "Exchange":
        if not upload.chunked:
            return cls(method, first, **rest)
        size = sum(array.nbytes for array, _ in upload.chunked)
        return cls(method, lambda: itertools.chain([first], upload.chunks()), size=size, **rest)


#: Work on lazy arrays or shared memory, given the seconds left. For asyncio it is awaited.
Delegated = Callable[[float], Any]
Steps = Generator[Exchange | Delegated, Any, Result]


def ask(
    method: str, request: Message, reply: type[_Reply], *, changes: bool = False
) -> Steps[_Reply]:
    """A call with one message each way."""
    return reply.FromString((yield Exchange(method, request.SerializeToString(), changes)))


class Transfer:
    """The messages of one attempt at an exchange that streams. `close` ends its progress bars."""

    def __init__(self, exchange: Exchange, progress: bool) -> None:
        self._exchange = exchange
        self._progress = progress
        self._sending = Progress(f"sending {exchange.label}", exchange.size if progress else 0)
        self._receiving = Progress("", 0)
        self._download: Download | None = None
        self._result: Any = None
        #: Why `messages` failed, which gRPC would not pass on from its writing thread.
        self.failure: Exception | None = None

    def messages(self) -> Iterator[bytes]:
        assert callable(self._exchange.request)
        try:
            sent = 0
            for message in self._exchange.request():
                yield message
                sent += len(message)
                self._sending.show(sent)
        except Exception as failure:
            self.failure = failure
            raise

    def feed(self, message: bytes) -> None:
        assert self._exchange.read
        if self._download is not None:
            self._download.feed(message)
            self._receiving.show(self._receiving.total - self._download.missing)
            return
        self._sending.close()
        self._download = Download([message])
        self._result = self._exchange.read(self._download)
        if self._progress:
            self._receiving = Progress(f"receiving {self._exchange.label}", self._download.missing)

    def finish(self) -> Any:
        if self._download is None:
            raise _errors.InternalError("the server ended the call without a reply")
        self._download.finish()
        return self._result

    def close(self) -> None:
        self._sending.close()
        self._receiving.close()


def _translate(token: str, failure: grpc.RpcError) -> _errors.TensordError:
    """A proxy may quote the token that it refuses."""
    error = _errors.from_rpc_error(failure)
    if not token:
        return error
    message, subject = (text.replace(token, "[token]") for text in (error.message, error.subject))
    return type(error)(message, error.reason, subject)


def time_left(deadline: float | None) -> float:
    """Raises if there is none, as gRPC may still send a call whose deadline has passed."""
    left = _FOREVER if deadline is None else deadline - time.monotonic()
    if left <= 0:
        raise _errors.DeadlineExceededError("the timeout passed before the call was made")
    return left


class Caller(Tracer, abc.ABC):
    """The part of a client that does not depend on how it waits."""

    def __init__(
        self,
        channel: Any,
        blocking_channel: Callable[[], grpc.Channel],
        timeout: float | None,
        token: str,
        retries: int,
        progress: bool,
        metadata: Headers | None,
        routing_key: str | None,
        shared_memory: bool | SharedMemory,
    ) -> None:
        if retries < 0:
            raise ValueError(f"retries is {retries}, but must be 0 or more")
        have_malloc_keep_chunks()
        self._channel = channel
        self._default_timeout = timeout
        self._routing = Routing(routing_key)
        self._metadata = metadata_source(token_metadata(token), metadata, self._routing)
        # Not a method, which would tie the client into a cycle with its link.
        self._error = functools.partial(_translate, token.strip())
        self._retries = retries
        self._progress = progress
        self._closed = False
        self._methods: dict[tuple[str, bool, bool], Any] = {}
        self._gives_small_results: dict[tuple[str, int], bool] = {}
        # For `repeats`: a request without its inputs, then what comes before the elements of each.
        self._forms: dict[Hashable, list[bytes]] = {}
        self._link = Link(
            blocking_channel,
            asynchronous=not isinstance(channel, grpc.Channel),
            metadata=self._metadata,
            routing=self._routing,
            timeout=self._timeout(None),
            errors=self._error,
        )
        self._pool: Pool | None = None
        self._inline_bytes = CHUNK_BYTES
        if shared_memory is not False:
            self._pool = Pool(shared_memory, blocking_channel, self._metadata, self._error)
            self._inline_bytes = LEAST_BYTES - 1

    @property
    def last_timing(self) -> pb.Timing:
        """The server's times for this thread's or task's last successful run."""
        return pb.Timing.FromString(self._kept_timing())

    @abc.abstractmethod
    def _keep_timing(self, timing: bytes) -> None: ...

    @abc.abstractmethod
    def _kept_timing(self) -> bytes: ...

    @abc.abstractmethod
    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function that blocks, as the work of a Delegated."""

    def _end_calls(self) -> None:
        """Refuses further calls, and ends those that hold temporaries and regions."""
        self._closed = True
        self._link.close()
        if self._pool is not None:
            self._pool.close()

    def _handle(self, info: pb.TensorInfo) -> RemoteArray:
        return RemoteArray(cast(Host, self), info)  # Each subclass adds the calls.

    def _timeout(self, timeout: float | None) -> float | None:
        timeout = self._default_timeout if timeout is None else timeout
        return timeout if timeout is not None and timeout < _FOREVER else None

    def _deadline(self, timeout: float | None) -> float | None:
        timeout = self._timeout(timeout)
        return None if timeout is None else time.monotonic() + timeout

    def _method(self, exchange: Exchange) -> Any:
        if self._closed:
            raise ValueError("this client is closed")
        key = (exchange.method, callable(exchange.request), exchange.read is not None)
        if key not in self._methods:
            kind = "_".join("stream" if streams else "unary" for streams in key[1:])
            self._methods[key] = getattr(self._channel, kind)(f"/{SERVICE}/{exchange.method}")
        return self._methods[key]

    def _backoff(
        self, exchange: Exchange, error: _errors.TensordError, retried: int, deadline: float | None
    ) -> float | None:
        """Returns the seconds to wait before another attempt, or None if there may be none."""
        # Only the server gives a reason, and then nothing ran. A lost connection leaves that open.
        safe = isinstance(error, _errors.UnavailableError) and (
            error.reason or not exchange.changes
        )
        if isinstance(error, _errors.UnavailableError):
            self._routing.reached("")
        if not safe or exchange.optional or retried >= self._retries:
            return None
        pause = min(FIRST_BACKOFF * 2.0 ** min(retried, 16), LONGEST_BACKOFF)
        pause *= _jitter.uniform(0.5, 1.5)
        return pause if deadline is None or time.monotonic() + pause < deadline else None
