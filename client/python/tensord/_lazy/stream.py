"""One RunStream call that many threads share, and the "tmp/" tensors that live as long as it."""

import collections
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import grpc

from tensord import _errors
from tensord._dtypes import Array
from tensord._transfer import Receiver, bare_chunk
from tensord.v1 import tensor_service_pb2 as pb

#: A run's response, and its outputs: None for each one that was stored.
Reply = tuple[pb.RunResponse, list[Array | None]]
Translate = Callable[[grpc.RpcError], _errors.TensordError]

_Job = tuple[Future[Reply], Iterator[bytes]]
_numbers = itertools.count()
_MOST_RELEASES = 1000


class Stream:
    """Runs go out in the order of `submit`, written by a thread of gRPC's and read by our own."""

    def __init__(self, start: Callable[[Iterator[bytes]], Any], translate: Translate) -> None:
        self._translate = translate
        self._process = os.getpid()
        # Runs, names to release, and None for the end. Its put() takes no lock that a thread could
        # hold already, which is what makes it safe within __del__.
        self._outbox: queue.SimpleQueue[_Job | str | None] = queue.SimpleQueue()
        self._sent: collections.deque[Future[Reply] | None] = collections.deque()
        self._lock = threading.Lock()
        self._unanswered: set[Future[Reply]] = set()  # Under the lock, as is the next.
        self._end: _errors.TensordError | None = None
        self._call = start(self._requests())
        threading.Thread(target=self._read, name="tensord-stream", daemon=True).start()

    def why_unusable(self) -> str:
        """Empty for as long as the call lasts."""
        if os.getpid() != self._process:
            return "it belongs to the process that this one was forked from"
        return f"the call that held it ended ({self._end})" if self._end else ""

    def submit(self, messages: Iterator[bytes]) -> Future[Reply]:
        """Queues one run and its chunks. Cancelling the future withdraws it, if it is not sent."""
        future: Future[Reply] = Future()
        with self._lock:
            if self._end:
                raise _copy(self._end)
            self._unanswered.add(future)
            self._outbox.put((future, messages))
        return future

    def release(self, name: str) -> None:
        """Never blocks or raises, on any thread."""
        self._outbox.put(name)

    def finish(self) -> None:
        """Ends the call after the runs that are queued. Never blocks or raises, on any thread."""
        self._outbox.put(None)

    def cancel(self) -> None:
        if os.getpid() == self._process:
            self._fail(_errors.CancelledError("the client closed it"))
            self._call.cancel()

    def _requests(self) -> Iterator[bytes]:
        dropped: list[str] = []
        while (item := self._outbox.get()) is not None:
            if isinstance(item, str):
                dropped.append(item)
                if len(dropped) < _MOST_RELEASES and not self._outbox.empty():
                    continue
            if dropped:
                self._sent.append(None)
                yield _releasing(dropped)
                dropped = []
            if not isinstance(item, str) and self._begin(item[0]):
                yield from item[1]
            del item  # Its arrays would stay until the next run.

    def _begin(self, future: Future[Reply]) -> bool:
        with self._lock:
            if self._end or not future.set_running_or_notify_cancel():
                self._unanswered.discard(future)
                return False
            self._sent.append(future)
            return True

    def _read(self) -> None:
        end: _errors.TensordError = _errors.UnavailableError("the server closed it")
        try:
            for reply in _replies(self._call):
                self._answer(reply)
                del reply
        except grpc.RpcError as failure:
            end = self._translate(failure)
        except Exception as failure:  # Such as no memory for a result. Nobody may wait for ever.
            end = _errors.InternalError(f"a reply could not be read: {failure!r}")
            self._call.cancel()
        self._fail(end)

    def _answer(self, reply: Reply) -> None:
        future = self._sent.popleft()
        with self._lock:
            if future is None or future not in self._unanswered:
                return
            self._unanswered.remove(future)
        future.set_result(reply)

    def _fail(self, end: _errors.TensordError) -> None:
        with self._lock:
            self._end = end = self._end or end
            unanswered, self._unanswered = self._unanswered, set()
        self._outbox.put(None)
        for future in unanswered:
            if future.running() or future.set_running_or_notify_cancel():
                future.set_exception(_copy(end))


class Temporary:
    """A name on a stream, released when this is dropped."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.name = f"tmp/{next(_numbers)}"
        self.device = ""

    def __del__(self) -> None:
        self.stream.release(self.name)


def _copy(error: _errors.TensordError) -> _errors.TensordError:
    """A raised error holds its callers' frames, and so their arrays: the stream keeps none."""
    return type(error)(error.message, error.reason, error.subject)


def _releasing(names: list[str]) -> bytes:
    nothing = pb.Tensor(dtype="bool", shape=[0])
    run = pb.RunRequest(op="identity", inputs=[nothing], release=names, device="cpu")
    return pb.RunStreamRequest(runs=[run]).SerializeToString()


def _replies(messages: Iterator[bytes]) -> Iterator[Reply]:
    """Gives each run's reply once its last chunk has come."""
    partial: collections.deque[tuple[Reply, Receiver]] = collections.deque()
    for serialized in messages:
        if (chunk := bare_chunk(serialized)) is None:
            message = pb.RunStreamResponse.FromString(serialized)
            partial.extend(map(_allocate, message.results))
            chunk = memoryview(message.chunk)
        while partial:
            chunk = partial[0][1].fill(chunk)
            if partial[0][1].missing:
                break
            yield partial.popleft()[0]
        if chunk:
            raise ValueError("the server sent more bytes than its tensors hold")


def _allocate(response: pb.RunResponse) -> tuple[Reply, Receiver]:
    receiver = Receiver()
    arrays = [None if tensor.ref else receiver.array(tensor) for tensor in response.outputs]
    return (response, arrays), receiver
