"""Calls to every replica of a service, each over a connection of its own."""

import abc
import concurrent.futures
import dataclasses
import functools
import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tensord._connection import Tls, channel_opener, default_address
from tensord._dtypes import ArrayLike
from tensord._errors import ReplicasError, TensordError, UnavailableError, from_message
from tensord._program import onnx_pieces
from tensord._remote import Ref
from tensord.v1 import tensor_service_pb2 as pb

ClientType = TypeVar("ClientType")
#: What a call gives: the results by address, or for asyncio a coroutine that gives those.
Results = TypeVar("Results")

_MOST_THREADS = 32


@dataclasses.dataclass(frozen=True)
class Replica:
    address: str
    #: With the name that the address was found under.
    tls: bool | Tls


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError(f'a replica\'s address is {address!r}, but must be "host:port"')
    return host, int(port)


def _resolve(address: str, tls: bool | Tls) -> list[Replica]:
    if address.startswith("unix:"):
        return [Replica(address, tls)]
    host, port = _split(address)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as failure:
        raise UnavailableError(f"cannot find the replicas of {address}: {failure}") from None
    ips = {ipaddress.ip_address(each[4][0]) for each in found}
    # A pod with an address of each family must not get an update twice.
    ips = {ip for ip in ips if ip.version == 4} or ips
    if tls is not False:
        tls = Tls() if tls is True else tls
        tls = dataclasses.replace(tls, server_name=tls.server_name or host)
    return [
        Replica(f"{ip}:{port}" if ip.version == 4 else f"[{ip}]:{port}", tls)
        for ip in sorted(ips, key=int)
    ]


def conclude(outcomes: Mapping[str, Any]) -> dict[str, Any]:
    """Takes each replica's result or exception."""
    errors = {at: each for at, each in outcomes.items() if isinstance(each, BaseException)}
    failures: dict[str, TensordError] = {}
    for address, error in errors.items():
        if not isinstance(error, TensordError):
            raise error  # The caller's own mistake, such as an argument of the wrong type.
        failures[address] = error
    results = {at: each for at, each in outcomes.items() if at not in errors}
    if failures:
        raise ReplicasError(results, failures)
    return results


class ReplicaSet(abc.ABC, Generic[ClientType, Results]):
    """The calls, which are those of a client. Each gives a dict of results by address."""

    def __init__(
        self,
        connect: Callable[..., ClientType],
        addresses: str | Sequence[str] | None,
        tls: bool | Tls,
        options: Mapping[str, Any],
    ) -> None:
        if addresses is None or isinstance(addresses, str):
            addresses = default_address(addresses).split(",")
        self._names = [address.strip() for address in addresses]
        if not self._names:
            raise ValueError("the list of replicas is empty")
        for name in self._names:
            if not name.startswith("unix:"):
                _split(name)
            channel_opener(name, tls)  # Checks the rest.
        self._tls = tls
        # Bars of several threads would draw over each other.
        self._connect = functools.partial(connect, progress=False, routing_key="", **options)
        self._lock = threading.Lock()
        self._clients: dict[str, ClientType] = {}
        self._closed = False

    @abc.abstractmethod
    def each(self, call: Callable[[Any], Any]) -> Results:
        """Looks the replicas up, and makes `call(client)` for all of them at once.

        Raises:
            ReplicasError: After all have ended, if any failed. Nothing is undone on the others.
        """

    def put(self, name: str, array: ArrayLike, **options: Any) -> Results:
        return self.each(lambda client: client.put(name, array, **options))

    def update_rows(self, name: str, ids: ArrayLike, rows: ArrayLike, **options: Any) -> Results:
        """Runs the operator update_rows on the resident table `name`, and stores it there."""
        return self.run("update_rows", Ref(name), ids, rows, store_as=name, **options)

    def run(self, op: Any, /, *inputs: Any, **options: Any) -> Results:
        """Name resident tensors by `Ref`, as handles and versions are those of one replica."""
        return self.each(lambda client: client.run(op, *inputs, **options))

    def delete(self, *names: str, **options: Any) -> Results:
        return self.each(lambda client: client.delete(*names, **options))

    def load(self, name: str, source: Any, **options: Any) -> Results:
        source = _rereadable(source)
        return self.each(lambda client: client.load(name, source, **options))

    def unload(self, name: str, **options: Any) -> Results:
        return self.each(lambda client: client.unload(name, **options))

    @abc.abstractmethod
    def reload_models(self, name: str = "", *, timeout: float | None = None) -> Results:
        """Unlike a client's own, this counts a model that does not load as a failure."""

    def _find(self) -> list[Replica]:
        """Blocks."""
        found = (replica for name in self._names for replica in _resolve(name, self._tls))
        return [*{replica.address: replica for replica in found}.values()]

    def _meet(self, replicas: Sequence[Replica]) -> dict[str, ClientType]:
        with self._lock:
            if self._closed:
                raise ValueError("this client is closed")
            # The client of a replica that has left is dropped, not closed: a call may still use it.
            self._clients = {
                each.address: self._clients.get(each.address)
                or self._connect(each.address, tls=each.tls)
                for each in replicas
            }
            return dict(self._clients)

    def _leave(self) -> list[ClientType]:
        with self._lock:
            clients, self._clients, self._closed = self._clients, {}, True
        return [*clients.values()]


def _rereadable(source: Any) -> Any:
    if isinstance(source, str | os.PathLike) and not os.path.isfile(source):
        return b"".join(onnx_pieces(source)[1]())  # A pipe.
    return source


def all_loaded(models: list[pb.ModelStatus]) -> list[pb.ModelStatus]:
    for model in models:
        if model.HasField("error"):
            model.error.message = f"{model.name!r} did not load: {model.error.message}"
            raise from_message(model.error)
    return models


def in_threads(clients: Mapping[str, Any], call: Callable[[Any], Any]) -> dict[str, Any]:
    pool = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS, "tensord-replica")
    try:
        futures = {address: pool.submit(call, client) for address, client in clients.items()}
        return conclude({at: each.exception() or each.result() for at, each in futures.items()})
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the calls.
