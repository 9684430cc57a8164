"""The blocking client."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec

import grpc

from tensord import _custody
from tensord._calls import programs as _programs
from tensord._calls import runs as _runs
from tensord._calls import server as _server
from tensord._calls import tensors as _tensors
from tensord._connection import Headers, Tls, channel_opener, check_local, default_token
from tensord._errors import CancelledError, TensordError
from tensord._exchange import Caller, Delegated, Exchange, Result, Steps, Transfer, time_left
from tensord._replicas import ReplicaSet, all_loaded, in_threads
from tensord._shared.pool import SharedMemory

_Arguments = ParamSpec("_Arguments")


def connect(
    address: str | None = None,
    *,
    timeout: float | None = None,
    token: str | None = None,
    tls: bool | Tls = False,
    retries: int = 3,
    progress: bool = True,
    metadata: Headers | None = None,
    routing_key: str | None = None,
    shared_memory: bool | SharedMemory = False,
) -> "Client":
    """Returns a client of the server at `address`. The first call opens the connection.

    Args:
        address: "host:port" or "unix:PATH"; by default $TENSORD_ADDRESS, then localhost:50051.
        timeout: The seconds allowed to each call that sets none of its own, with its retries.
        token: Sent as "authorization: Bearer"; by default $TENSORD_TOKEN. "" sends none.
        tls: True to trust the public authorities, or a Tls.
        retries: Further attempts after an UnavailableError, where repeating the call is safe.
        progress: Whether long transfers draw a bar when standard error is a terminal.
        metadata: Headers such as "traceparent", or a function that gives them for each call.
        routing_key: For a proxy, which sends all calls with one key to one replica; by default
            $TENSORD_ROUTING_KEY. With neither, the calls that need what was stored have the key
            "default", and the others spread. "" sends none.
        shared_memory: True or a SharedMemory, to pass large tensors through memory that the server
            maps too. It needs a Unix socket, and a server that has --shared-memory.
    """
    if shared_memory:
        check_local(address)
    channel = channel_opener(address, tls)(grpc)
    token = default_token(token)
    return Client(
        channel,
        timeout=timeout,
        token=token,
        retries=retries,
        progress=progress,
        metadata=metadata,
        routing_key=routing_key,
        shared_memory=shared_memory,
    )


def connect_replicas(
    addresses: str | Sequence[str] | None = None,
    *,
    timeout: float | None = None,
    token: str | None = None,
    tls: bool | Tls = False,
    retries: int = 3,
    metadata: Headers | None = None,
) -> "Replicas":
    """Returns a client that makes each call on every replica, past any proxy.

    `addresses` is a "host:port", such as a headless Service's, or several in a list or between
    commas. Each address of each host is a replica, whose certificate must hold that host's name.
    The rest is as for `connect`.
    """
    options = {"timeout": timeout, "token": token, "retries": retries, "metadata": metadata}
    return Replicas(connect, addresses, tls, options)


def _blocking(
    call: Callable[Concatenate[Caller, _Arguments], Steps[Result]],
) -> Callable[Concatenate["Client", _Arguments], Result]:
    @functools.wraps(call)
    def method(self: "Client", /, *args: Any, **options: Any) -> Result:
        deadline = self._deadline(options.get("timeout"))
        steps = call(self, *args, **options)
        try:
            exchange = next(steps)
            while True:
                try:
                    reply = self._exchange(exchange, deadline)
                except TensordError as error:
                    exchange = steps.throw(error)
                else:
                    exchange = steps.send(reply)
        except StopIteration as end:
            result: Result = end.value
            return result

    return method


class Client(Caller):
    """Calls one server. Threads may share it. Failures raise a subclass of TensordError."""

    run = _blocking(_runs.run)
    explain = _blocking(_runs.explain)
    load = _blocking(_programs.load)
    programs = _blocking(_programs.programs)
    program = _blocking(_programs.program)
    unload = _blocking(_programs.unload)
    list_models = _blocking(_programs.list_models)
    reload_models = _blocking(_programs.reload_models)
    put = _blocking(_tensors.put)
    get = _blocking(_tensors.get)
    array = _blocking(_tensors.array)
    list = _blocking(_tensors.list)
    delete = _blocking(_tensors.delete)
    shared_array = _blocking(_tensors.shared_array)
    ops = _blocking(_server.ops)
    info = _blocking(_server.info)
    _explain_missing = _blocking(_custody.explain_missing)

    def __init__(
        self,
        channel: grpc.Channel,
        *,
        timeout: float | None = None,
        token: str = "",
        retries: int = 3,
        progress: bool = True,
        metadata: Headers | None = None,
        routing_key: str | None = None,
        shared_memory: bool | SharedMemory = False,
    ) -> None:
        """Takes over `channel`; `connect` makes the usual one, and explains the rest."""
        super().__init__(
            channel,
            lambda: channel,
            timeout,
            token,
            retries,
            progress,
            metadata,
            routing_key,
            shared_memory,
        )
        self._last = threading.local()

    def close(self) -> None:
        """Ends the connection. Calls under way in other threads raise CancelledError."""
        self._end_calls()
        self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _keep_timing(self, timing: bytes) -> None:
        self._last.timing = timing

    def _kept_timing(self) -> bytes:
        return getattr(self._last, "timing", b"")

    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def _exchange(self, exchange: Exchange | Delegated, deadline: float | None) -> Any:
        if not isinstance(exchange, Exchange):
            return exchange(time_left(deadline))
        for retried in itertools.count():
            try:
                return self._attempt(exchange, deadline and time_left(deadline))
            except grpc.RpcError as failure:
                error = self._error(failure)
            if (pause := self._backoff(exchange, error, retried, deadline)) is None:
                raise error
            time.sleep(pause)

    def _attempt(self, exchange: Exchange, timeout: float | None) -> Any:
        method, request = self._method(exchange), exchange.request
        metadata = self._metadata(exchange.needs_key)
        if exchange.read is None and not callable(request):
            return method(request, timeout, metadata)
        transfer = Transfer(exchange, self._progress)
        start = method if exchange.read else method.future
        call, starting = None, threading.Lock()

        def messages() -> Iterator[bytes]:
            # Ctrl-C may come after gRPC has begun the call and before we hold it. Failing here is
            # then the only way to cancel it.
            with starting:
                if call is None:
                    raise CancelledError("interrupted")
            yield from transfer.messages()

        try:
            with starting:
                call = start(messages() if callable(request) else request, timeout, metadata)
            if exchange.read is None:
                return call.result()
            for message in call:
                transfer.feed(message)
            return transfer.finish()
        except BaseException:
            if call is not None:
                call.cancel()  # So that the server stops too.
            if transfer.failure is not None:
                raise transfer.failure from None
            raise
        finally:
            transfer.close()


class Replicas(ReplicaSet[Client, dict[str, Any]]):
    """Calls every replica, from `connect_replicas`. Threads may share it."""

    def each(self, call: Callable[[Client], Result]) -> dict[str, Result]:
        return in_threads(self._meet(self._find()), call)

    def reload_models(self, name: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        return self.each(lambda client: all_loaded(client.reload_models(name, timeout=timeout)))

    def close(self) -> None:
        for client in self._leave():
            client.close()

    def __enter__(self) -> "Replicas":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
