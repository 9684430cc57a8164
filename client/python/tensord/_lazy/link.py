"""The runs that a call of their own cannot make: those with temporaries, or with lazy inputs."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import grpc

from tensord import _errors, _request
from tensord._duplex import Translate
from tensord._lazy.evaluate import check_computable, explaining_versions
from tensord._lazy.expr import Expr
from tensord._lazy.flatten import Flat, flatten
from tensord._lazy.stream import Reply, Stream, Temporary
from tensord._routing import Routing, names_read
from tensord._transfer import Upload
from tensord.v1 import SERVICE
from tensord.v1 import tensor_service_pb2 as pb


@dataclasses.dataclass
class _Pending:
    """Runs whose last reply is wanted, unless one fails."""

    futures: list[Future[Reply]]
    #: A stream that was opened for them alone.
    own: Stream | None = None

    @contextlib.contextmanager
    def awaited(self, timeout: float | None) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:
            for future in self.futures:
                future.cancel()
            if self.own:
                self.own.cancel()  # The shared one goes on, or its temporaries would be lost.
            if isinstance(failure, concurrent.futures.TimeoutError | asyncio.TimeoutError):
                failure.__traceback__ = None  # A cycle of frames, which would hold kept arrays.
                raise _errors.DeadlineExceededError(f"no reply within {timeout} s") from None
            raise

    def reply(self) -> Reply:
        *earlier, last = (future.result() for future in self.futures)
        for response, _ in earlier:
            if response.HasField("error"):
                with explaining_versions():
                    raise _errors.from_message(response.error)
        if last[0].HasField("error"):
            raise _errors.from_message(last[0].error)
        return last


class Link:
    """One for each client. It opens no call until one is needed. Threads may share it."""

    def __init__(
        self,
        channel: Callable[[], grpc.Channel],
        *,
        metadata: Callable[[bool], Sequence[tuple[str, str]] | None],
        routing: Routing,
        asynchronous: bool = False,
        timeout: float | None = None,
        errors: Translate = _errors.from_rpc_error,
    ) -> None:
        """`channel` gives a blocking one even if `asynchronous`, where results are awaitable."""
        self.asynchronous = asynchronous
        #: What the server has said about operators, for `xp.op`.
        self.learned: dict[Hashable, Any] = {}
        self._channel = channel
        self._metadata = metadata
        self._routing = routing
        self._timeout = timeout
        self._translate = errors
        self._lock = threading.Lock()
        self._shared: Stream | None = None

    def close(self) -> None:
        if self._shared:
            self._shared.cancel()

    def run(self, message: pb.RunStreamRequest, upload: Upload, timeout: float | None) -> Any:
        """Gives the Reply to a run with deferred inputs. Lazy ones are computed just before it."""
        return self._result(self._start(message, upload), timeout)

    def run_blocking(self, flat: Flat, **fields: Any) -> Reply:
        return self._wait(self._start(*_graph_request(flat, **fields)), self._timeout)

    def run_request(self, request: pb.RunRequest) -> pb.RunResponse:
        """Blocks, for a request that is complete."""
        message = pb.RunStreamRequest(runs=[request])
        message.runs[0].encoding = "data"
        return self._wait(self._start(message, Upload()), self._timeout)[0]

    def temporaries(self, count: int) -> list[Temporary]:
        with self._lock:
            if self._shared is None or self._shared.why_unusable():
                # Its later runs may read anything.
                self._shared = self._open(needs_key=True)
                weakref.finalize(self, self._shared.finish)
            return [Temporary(self._shared) for _ in range(count)]

    def keep(self, flat: Flat, kept: list[Temporary], device: str, timeout: float | None) -> Any:
        """Gives the Reply to a run that stores its outputs as these temporaries."""
        message, upload = _graph_request(flat, store_as=[t.name for t in kept], device=device)
        return self._result(self._start(message, upload, kept[0].stream), timeout)

    def operator(self, name: str) -> pb.OpInfo:
        call: Any = self._channel().unary_unary(f"/{SERVICE}/ListOps")
        request = pb.ListOpsRequest(op=name).SerializeToString()
        try:
            reply = call(request, timeout=self._timeout, metadata=self._metadata(False))
        except grpc.RpcError as failure:
            raise self._translate(failure) from None
        return pb.ListOpsResponse.FromString(reply).ops[0]

    def _open(self, *, needs_key: bool) -> Stream:
        call: Any = self._channel().stream_stream(f"/{SERVICE}/RunStream")
        metadata = self._metadata(needs_key)
        return Stream(lambda requests: call(requests, metadata=metadata), self._translate)

    def _start(
        self, message: pb.RunStreamRequest, upload: Upload, stream: Stream | None = None
    ) -> _Pending:
        message.stop_on_error = False
        runs = [(message, upload)]
        lazy: list[tuple[Expr, pb.Tensor]] = []
        for array, tensor in upload.deferred:
            check_computable(array._expr)
            if array._expr.client is not None and array._expr.client._link is not self:
                raise ValueError(f"{array!r} belongs to another client; download it with .numpy()")
            if not isinstance(array._expr.source, Temporary):
                lazy.append((array._expr, tensor))
        if lazy:
            flat = flatten([expr for expr, _ in lazy])
            runs.insert(0, _graph_request(flat, device=message.runs[0].device))
        for array, tensor in (each for _, sent in runs for each in sent.deferred):
            if isinstance(kept := array._expr.source, Temporary):
                if why := kept.stream.why_unusable():
                    text = f"a kept array is gone, as {why}; compute it again"
                    raise _errors.LostError(text, "TENSOR_LOST", kept.name)
                tensor.ref, stream = kept.name, kept.stream
        pending = _Pending([])
        if stream is None:
            read = (names_read(first.runs[0]) for first, _ in runs)
            stream = pending.own = self._open(needs_key=any(map(self._routing.needs_key, read)))
        # These are dropped on return, which queues their release behind the run that reads them.
        between = [Temporary(stream) for _ in lazy]
        for (_, tensor), temporary in zip(lazy, between, strict=True):
            tensor.ref = temporary.name
            runs[0][0].runs[0].store_as.append(temporary.name)
        pending.futures = [stream.submit(sent.messages(first)) for first, sent in runs]
        if pending.own:
            stream.finish()
        return pending

    def _result(self, pending: _Pending, timeout: float | None) -> Any:
        wait = self._await if self.asynchronous else self._wait
        timeout = self._timeout if timeout is None else timeout
        # A lock refuses to wait for longer, as for math.inf.
        return wait(pending, None if timeout and timeout >= threading.TIMEOUT_MAX / 2 else timeout)

    @staticmethod
    def _wait(pending: _Pending, timeout: float | None) -> Reply:
        began = time.monotonic()
        with pending.awaited(timeout):
            for future in pending.futures:
                future.result(None if timeout is None else began + timeout - time.monotonic())
        return pending.reply()

    @staticmethod
    async def _await(pending: _Pending, timeout: float | None) -> Reply:
        with pending.awaited(timeout):
            # Replies come in order, and the end of the stream fails the last one too.
            await asyncio.wait_for(asyncio.wrap_future(pending.futures[-1]), timeout)
        return pending.reply()


def _graph_request(flat: Flat, **fields: Any) -> tuple[pb.RunStreamRequest, Upload]:
    message = pb.RunStreamRequest()
    request = message.runs.add(outputs=flat.outputs, encoding="data", **fields)
    for node in flat.nodes:
        _request.add_node(request, node)
    upload = Upload()
    for name, value in flat.inputs().items():
        _request.set_tensor(request.inputs.add(name=name), value, upload)
    return message, upload
