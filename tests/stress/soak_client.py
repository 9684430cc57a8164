"""One client of the soak: it draws actions, and cuts some short by cancel, deadline or reset."""

import asyncio
import collections
import contextlib
import dataclasses
import random
import socket
import struct
import time

import grpc
import numpy as np
from tritonclient.grpc import service_pb2_grpc

from tensord.v1 import Stub
from trial import connect, from_server, own_cancellation_as_failure

#: An undisturbed call that takes longer counts as a hang.
HANG_SECONDS = 120
DISRUPTIONS = {"none": 80, "cancel": 9, "deadline": 8, "reset": 3}
Code = grpc.StatusCode


class WrongAnswerError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Target:
    """What a client must know of the server. Each token is a tenant, with names of its own."""

    address: str
    devices: tuple[str, ...] = ("",)
    tokens: tuple[str, ...] = ("",)
    authority: bytes | None = None
    durable: bool = False


@dataclasses.dataclass
class Tally:
    #: By (action, outcome).
    outcomes: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    calls: int = 0
    wrong: list[str] = dataclasses.field(default_factory=list)

    def add(self, other):
        self.outcomes += other.outcomes
        self.calls += other.calls
        self.wrong += other.wrong

    def count(self, outcome):
        return sum(count for (_, found), count in self.outcomes.items() if found == outcome)


class Client:
    def __init__(self, target, number, seed):
        self.target, self.number = target, number
        self.tenant = number % len(target.tokens)
        self.random = random.Random(f"{seed}/{number}")
        self.rng = np.random.default_rng([seed, number])
        self.tally = Tally()
        #: What actions remember of this client's writes.
        self.memory = {}
        self._timeout = HANG_SECONDS
        self._calls = []
        self._usual_seconds = collections.defaultdict(lambda: 0.01)

    @contextlib.asynccontextmanager
    async def connected(self, address=None):
        authority = self.target.authority
        credentials = authority and grpc.ssl_channel_credentials(authority)
        before = getattr(self, "_stubs", None)
        async with connect(address or self.target.address, credentials) as channel:
            self._stubs = Stub(channel), service_pb2_grpc.GRPCInferenceServiceStub(channel)
            try:
                yield self
            finally:
                self._stubs = before

    def _start(self, method, request):
        ours, kserve = self._stubs
        metadata = []
        if token := self.target.tokens[self.tenant]:
            metadata.append(("authorization", f"Bearer {token}"))
        if self.random.random() < 0.1:
            trace, span = self.random.randbytes(16).hex(), self.random.randbytes(8).hex()
            metadata.append(("traceparent", f"00-{trace}-{span}-01"))
        start = getattr(kserve if method.startswith("Model") else ours, method)
        request = iter(request) if isinstance(request, list) else request
        self._calls.append(start(request, timeout=self._timeout, metadata=metadata))
        self.tally.calls += 1
        return self._calls[-1]

    async def call(self, method, request):
        """Returns the one reply to a message, or to a list of them."""
        call = self._start(method, request)
        with own_cancellation_as_failure():
            return self.received(await call)

    async def stream(self, method, request):
        """Returns all the replies."""
        with own_cancellation_as_failure():
            return [self.received(reply) async for reply in self._start(method, request)]

    def received(self, message):
        """Where a test of the checks damages replies."""
        return message

    def device(self, elements=0):
        """Draws a device. An emulated GPU is too slow for large tensors."""
        return "cpu" if elements > 20_000 else self.random.choice(self.target.devices)

    async def work(self, actions, more):
        """Performs actions, which map to their weights, for as long as `more(count)` holds."""
        async with self.connected():
            while more(self.tally.outcomes.total()):
                (action,) = self.random.choices(list(actions), list(actions.values()))
                (disruption,) = self.random.choices(list(DISRUPTIONS), list(DISRUPTIONS.values()))
                await self.perform(action, disruption)

    async def perform(self, action, disruption="none"):
        name, start = action.__name__, time.monotonic()
        # Anywhere within the action, however loaded the machine is.
        moment = self._usual_seconds[name] * self.random.random()
        self._timeout = moment if disruption == "deadline" else HANG_SECONDS
        try:
            if disruption == "reset":
                budget = int(2 ** self.random.uniform(8, 20))
                async with (
                    breaking_relay(self.target.address, budget, 3 * moment) as address,
                    self.connected(address),
                ):
                    await action(self)
            else:
                await asyncio.wait_for(action(self), moment if disruption == "cancel" else None)
            outcome = "right"
            if disruption == "none":
                self._usual_seconds[name] = time.monotonic() - start
        except TimeoutError:
            outcome = disruption
        except grpc.RpcError as failure:
            outcome = _excuse(failure, disruption, time.monotonic() - start) or self._wrong(
                name, f"{failure.code().name} under disruption {disruption}: {failure.details()}"
            )
        except (WrongAnswerError, AssertionError, ValueError) as error:
            outcome = self._wrong(name, repr(error))
        finally:
            while self._calls:
                self._calls.pop().cancel()
        self.tally.outcomes[name, outcome] += 1

    def _wrong(self, name, what):
        self.tally.wrong.append(f"client {self.number}, {name}: {what[:300]}")
        return "wrong"


def _excuse(failure, disruption, seconds):
    """Returns the outcome that explains a failed call, if there is one."""
    if not from_server(failure):
        return disruption if disruption in ("deadline", "reset") else None
    if failure.code() == Code.UNAVAILABLE and "overloaded" in failure.details():
        return "overloaded"
    # Many clients share one busy process, so one may really fall a second behind.
    if "more than its share of the memory" in failure.details() and seconds >= 1:
        return "too slow"
    late = disruption == "deadline" and failure.code() in (Code.DEADLINE_EXCEEDED, Code.CANCELLED)
    return disruption if late else None


@contextlib.asynccontextmanager
async def breaking_relay(address, budget, seconds):
    """Yields an address that leads to `address`, until `budget` bytes or `seconds` have passed.

    Both sides then get a TCP reset, wherever they are in a handshake or a frame.
    """
    host, _, port = address.rpartition(":")
    writers, broken = [], False

    def reset():
        nonlocal broken
        broken = True
        while writers:
            writer = writers.pop()
            with contextlib.suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, no_linger
                )
            writer.transport.abort()

    async def pump(reader, writer):
        nonlocal budget
        with contextlib.suppress(OSError):
            while not broken and budget > 0 and (data := await reader.read(min(budget, 1 << 16))):
                budget -= len(data)
                writer.write(data)
                await writer.drain()
        reset()

    async def join(near_reader, near_writer):
        writers.append(near_writer)
        far_reader, far_writer = await asyncio.open_connection(host, port)
        writers.append(far_writer)
        asyncio.get_running_loop().call_later(seconds, reset)
        await asyncio.gather(pump(near_reader, far_writer), pump(far_reader, near_writer))

    relay = await asyncio.start_server(join, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{relay.sockets[0].getsockname()[1]}"
    finally:
        relay.close()
        reset()
