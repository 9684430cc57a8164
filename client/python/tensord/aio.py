"""The client for asyncio, with the calls of the blocking one.

>>> async with tensord.aio.connect("localhost:50051") as c:
...     y = await c.run("scale", np.arange(4.0), scale=0.5)
"""

import asyncio
import functools
import itertools
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec

import grpc
import grpc.aio

from tensord import _custody
from tensord._calls import programs as _programs
from tensord._calls import runs as _runs
from tensord._calls import server as _server
from tensord._calls import tensors as _tensors
from tensord._connection import Headers, Tls, channel_opener, check_local, default_token
from tensord._errors import CancelledError, TensordError
from tensord._exchange import Caller, Delegated, Exchange, Result, Steps, Transfer, time_left
from tensord._replicas import ReplicaSet, all_loaded, conclude
from tensord._shared.pool import SharedMemory

__all__ = ["AsyncClient", "AsyncReplicas", "connect", "connect_replicas"]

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
) -> "AsyncClient":
    """As `tensord.connect`. The client belongs to the event loop that is running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("call tensord.aio.connect inside the loop that will use it") from None
    if shared_memory:
        check_local(address)
    return AsyncClient(
        channel_opener(address, tls),
        timeout,
        default_token(token),
        retries,
        progress,
        metadata,
        routing_key,
        shared_memory,
    )


def connect_replicas(
    addresses: str | Sequence[str] | None = None,
    *,
    timeout: float | None = None,
    token: str | None = None,
    tls: bool | Tls = False,
    retries: int = 3,
    metadata: Headers | None = None,
) -> "AsyncReplicas":
    """As `tensord.connect_replicas`. It belongs to the event loop that first uses it."""
    options = {"timeout": timeout, "token": token, "retries": retries, "metadata": metadata}
    return AsyncReplicas(connect, addresses, tls, options)


def _awaitable(
    call: Callable[Concatenate[Caller, _Arguments], Steps[Result]],
) -> Callable[Concatenate["AsyncClient", _Arguments], Coroutine[Any, Any, Result]]:
    @functools.wraps(call)
    async def method(self: "AsyncClient", /, *args: Any, **options: Any) -> Result:
        deadline = self._deadline(options.get("timeout"))
        steps = call(self, *args, **options)
        try:
            exchange = next(steps)
            while True:
                try:
                    reply = await self._exchange(exchange, deadline)
                except TensordError as error:
                    exchange = steps.throw(error)
                else:
                    exchange = steps.send(reply)
        except StopIteration as end:
            result: Result = end.value
            return result

    return method


class AsyncClient(Caller):
    """Calls one server. The tasks of one loop may share it; cancelling a task cancels its call."""

    run = _awaitable(_runs.run)
    explain = _awaitable(_runs.explain)
    load = _awaitable(_programs.load)
    programs = _awaitable(_programs.programs)
    program = _awaitable(_programs.program)
    unload = _awaitable(_programs.unload)
    list_models = _awaitable(_programs.list_models)
    reload_models = _awaitable(_programs.reload_models)
    put = _awaitable(_tensors.put)
    get = _awaitable(_tensors.get)
    array = _awaitable(_tensors.array)
    list = _awaitable(_tensors.list)
    delete = _awaitable(_tensors.delete)
    shared_array = _awaitable(_tensors.shared_array)
    ops = _awaitable(_server.ops)
    info = _awaitable(_server.info)
    _explain_missing = _awaitable(_custody.explain_missing)

    def __init__(
        self,
        open_channel: Callable[[Any], Any],
        timeout: float | None,
        token: str,
        retries: int,
        progress: bool,
        metadata: Headers | None,
        routing_key: str | None,
        shared_memory: bool | SharedMemory,
    ) -> None:
        """Use `connect`."""
        # Temporaries and shared memory are held through this one, which connects on first use.
        blocking = self._blocking_channel = open_channel(grpc)
        channel = open_channel(grpc.aio)
        super().__init__(
            channel,
            lambda: blocking,
            timeout,
            token,
            retries,
            progress,
            metadata,
            routing_key,
            shared_memory,
        )
        self._timings: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
        self._calling: set[Any] = set()  # The tasks that are within a call.

    async def close(self) -> None:
        """Ends the connection. Calls under way in other tasks raise tensord.CancelledError."""
        self._end_calls()
        # Not their calls: a write waits for ever if its call is cancelled before it has begun.
        while self._calling:
            self._calling.pop().cancel()
        self._blocking_channel.close()
        await self._channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _keep_timing(self, timing: bytes) -> None:
        self._timings[asyncio.current_task()] = timing

    def _kept_timing(self) -> bytes:
        return self._timings.get(asyncio.current_task(), b"")

    def _aside(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return asyncio.to_thread(function, *arguments)

    async def _exchange(self, exchange: Exchange | Delegated, deadline: float | None) -> Any:
        if not isinstance(exchange, Exchange):
            return await exchange(time_left(deadline))
        for retried in itertools.count():
            try:
                return await self._attempt(exchange, deadline and time_left(deadline))
            except grpc.RpcError as failure:
                error = self._error(failure)
            if (pause := self._backoff(exchange, error, retried, deadline)) is None:
                raise error
            await asyncio.sleep(pause)

    async def _attempt(self, exchange: Exchange, timeout: float | None) -> Any:
        method = self._method(exchange)
        request = () if callable(exchange.request) else (exchange.request,)
        unary = bool(request) and exchange.read is None
        transfer = None if unary else Transfer(exchange, self._progress)
        call = method(*request, timeout=timeout, metadata=self._metadata(exchange.needs_key))
        task = asyncio.current_task()
        self._calling.add(task)
        try:
            if transfer is None:
                return await call
            if not request:
                await _write(call, transfer.messages())
            if exchange.read is None:
                return await call
            while (message := await call.read()) is not grpc.aio.EOF:
                transfer.feed(message)
            return transfer.finish()
        except asyncio.CancelledError:
            # `close` did this, and the task goes on unless someone else has cancelled it too.
            # Before Python 3.11 it cannot tell.
            if self._closed and not getattr(task, "uncancel", lambda: 0)():
                raise CancelledError("the client was closed") from None
            raise
        finally:
            self._calling.discard(task)
            call.cancel()
            if transfer is not None:
                transfer.close()


class AsyncReplicas(ReplicaSet[AsyncClient, Coroutine[Any, Any, dict[str, Any]]]):
    """Calls every replica, from `connect_replicas`. Cancelling a task cancels all its calls."""

    async def each(self, call: Callable[[AsyncClient], Awaitable[Result]]) -> dict[str, Result]:
        async def ask(client: AsyncClient) -> Result:
            return await call(client)

        clients = self._meet(await asyncio.to_thread(self._find))
        outcomes = await asyncio.gather(*map(ask, clients.values()), return_exceptions=True)
        return conclude(dict(zip(clients, outcomes, strict=True)))

    async def reload_models(
        self, name: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        async def reload(client: AsyncClient) -> Any:
            return all_loaded(await client.reload_models(name, timeout=timeout))

        return await self.each(reload)

    async def close(self) -> None:
        for client in self._leave():
            await client.close()

    async def __aenter__(self) -> "AsyncReplicas":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


async def _write(call: Any, messages: Iterator[bytes]) -> None:
    """Sends the messages, unless the call ends first.

    When that fails a write, grpc.aio sets a status of its own, INTERNAL, before or after the real
    one arrives. The real one says whether to retry, so the first is kept and a second waited for.
    """
    first: list[grpc.aio.AioRpcError] = []
    call.add_done_callback(lambda ended: first.append(_status_of(ended)))
    try:
        for message in messages:
            await call.write(message)
        await call.done_writing()
    except asyncio.InvalidStateError:
        return  # It has ended, and reading will say how.
    except (grpc.RpcError, grpc.aio.InternalError):
        await call.code()
        ending = first[0] if first else _status_of(call)
        for pause in (0.001, 0.004, 0.016, 0.064, 0.256, 1):
            if ending.code() != grpc.StatusCode.INTERNAL or ending.trailing_metadata():
                break
            await asyncio.sleep(pause)
            ending = _status_of(call)
        raise ending from None


def _status_of(call: Any) -> grpc.aio.AioRpcError:
    """Reads the status of a call that has ended, whose coroutines therefore never wait."""

    def now(coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            coroutine.send(None)
        except StopIteration as end:
            return end.value

    trailers = now(call.trailing_metadata())
    return grpc.aio.AioRpcError(
        now(call.code()), grpc.aio.Metadata(), trailers, now(call.details())
    )
