"""A call that many threads share, and on which names live until they are released or it ends."""

import abc
import collections
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, ClassVar, Generic, TypeVar

import grpc

from tensord import _errors

Reply = TypeVar("Reply")
Translate = Callable[[grpc.RpcError], _errors.TensordError]


class Duplex(abc.ABC, Generic[Reply]):
    """Requests go out in the order of `submit`, on a thread of gRPC's. Our own reads replies."""

    #: How many names one message may release.
    _MOST_RELEASES: ClassVar[int] = 1

    def __init__(self, start: Callable[[Iterator[bytes]], Any], translate: Translate) -> None:
        self._translate = translate
        self._process = os.getpid()
        # Requests, names to release, and None for the end. Its put() takes no lock that a thread
        # could hold already, which is what makes it safe within __del__.
        self._outbox: queue.SimpleQueue[tuple[Future[Reply], Iterator[bytes]] | str | None]
        self._outbox = queue.SimpleQueue()
        self._sent: collections.deque[Future[Reply] | None] = collections.deque()
        self._lock = threading.Lock()
        self._unanswered: set[Future[Reply]] = set()  # Under the lock, as is the next.
        self._end: _errors.TensordError | None = None
        self._call = start(self._requests())
        threading.Thread(target=self._read, name="tensord-stream", daemon=True).start()

    @abc.abstractmethod
    def _releasing(self, names: list[str]) -> bytes:
        """A message that gets one reply."""

    @abc.abstractmethod
    def _replies(self, messages: Iterator[bytes]) -> Iterator[Reply]: ...

    def why_unusable(self) -> str:
        """Empty for as long as the call lasts."""
        if os.getpid() != self._process:
            return "it belongs to the process that this one was forked from"
        return f"the call that held it ended ({self._end})" if self._end else ""

    def submit(self, messages: Iterator[bytes]) -> Future[Reply]:
        """Queues the messages of one request. Cancelling the future withdraws it, unless sent."""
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
        """Ends the call after what is queued. Never blocks or raises, on any thread."""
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
                if len(dropped) < self._MOST_RELEASES and not self._outbox.empty():
                    continue
            if dropped:
                self._sent.append(None)
                yield self._releasing(dropped)
                dropped = []
            if not isinstance(item, str) and self._begin(item[0]):
                yield from item[1]
            del item  # Its arrays would stay until the next request.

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
            for reply in self._replies(self._call):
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


def _copy(error: _errors.TensordError) -> _errors.TensordError:
    """A raised error holds its callers' frames, and so their arrays: the stream keeps none."""
    return type(error)(error.message, error.reason, error.subject)
