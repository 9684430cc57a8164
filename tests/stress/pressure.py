"""A server that gets too much: overload, a heavy neighbour, and SIGTERM under load."""

import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import random
import re
import time

import grpc
import numpy as np

import tensord
import wire
from harness import PATIENCE, wait_until
from tensord import Graph, Node, Spec
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from trial import (
    Finding,
    connect,
    cores,
    from_server,
    gauges_return,
    own_cancellation_as_failure,
    percentile,
)

WIDTH = 1024
X = np.random.default_rng(0).integers(-9, 9, (64, WIDTH)).astype(np.float32)
MEMORY_MIB = 128
DEADLINE_SECONDS = 2
AT_ONCE_MS = 50


def load_rotation(server, layers):
    """Loads a program of about 2 ms a layer. Returns a request for it, and the answer's bytes."""
    nodes = [Node("matmul", [f"x{i}", "w"], f"x{i + 1}") for i in range(layers)]
    rotation = np.roll(np.eye(WIDTH, dtype=np.float32), 1, axis=1)
    graph = Graph({"x0": Spec("float32", X.shape)}, nodes, constants={"w": rotation})
    server.client.load("rotate", graph)
    return wire.request(program="rotate", inputs=[X]), np.roll(X, layers, axis=1).tobytes()


@contextlib.asynccontextmanager
async def connections(server, count):
    async with contextlib.AsyncExitStack() as stack:
        channels = [await stack.enter_async_context(connect(server.address)) for _ in range(count)]
        for channel in channels:
            await channel.channel_ready()
        yield channels


async def outcome_of(call, answer):
    """Returns "right", "wrong", a handler's status, or gRPC's own after "lost: "."""
    try:
        return "right" if (await call).outputs[0].data == answer else "wrong"
    except grpc.RpcError as failure:
        return failure.code().name if from_server(failure) else f"lost: {failure.code().name}"


class Flood:
    """Sends one request again and again, and keeps each outcome's latencies."""

    def __init__(self, channels, request, answer, timeout):
        self._stubs = itertools.cycle([Stub(channel) for channel in channels])
        self._request, self._answer, self._timeout = request, answer, timeout
        self.seconds = collections.defaultdict(list)

    async def one(self):
        start = time.monotonic()
        call = next(self._stubs).Run(self._request, timeout=self._timeout)
        outcome = await outcome_of(call, self._answer)
        self.seconds[outcome].append(time.monotonic() - start)

    async def closed(self, callers, seconds):
        """Each caller waits for its answer before it calls again."""
        end = time.monotonic() + seconds

        async def repeat():
            while time.monotonic() < end:
                await self.one()

        await asyncio.gather(*(repeat() for _ in range(callers)))

    async def open(self, rate, seconds, seed):
        """Calls arrive at random, whatever became of earlier ones."""
        draw, calls = random.Random(seed), []
        due = start = time.monotonic()
        while (now := time.monotonic()) < start + seconds:
            await asyncio.sleep(due - now)
            calls.append(asyncio.create_task(self.one()))
            due += draw.expovariate(rate)
        await asyncio.gather(*calls)

    async def goodput(self, load):
        self.seconds.clear()
        start = time.monotonic()
        await load
        return len(self.seconds["right"]) / (time.monotonic() - start)


async def probe_health(channel, outcomes):
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    while True:
        start = time.monotonic()
        try:
            serving = await check(b"", timeout=PATIENCE) == b"\x08\x01"
        except grpc.RpcError:
            serving = False
        outcomes.append((serving, time.monotonic() - start))
        await asyncio.sleep(0.05)


async def flood_tenfold(server, settings, threads):
    request, answer = load_rotation(server, 10 * threads)
    seconds, probes = settings.duration(30, 0), []
    async with connections(server, 17) as (prober, *channels):
        flood = Flood(channels, request, answer, PATIENCE if settings.short else DEADLINE_SECONDS)
        await flood.closed(2 * threads, seconds / 20)
        peak = await flood.goodput(flood.closed(2 * threads, seconds / 4))
        probing = asyncio.create_task(probe_health(prober, probes))
        if settings.short:
            load = asyncio.gather(*(flood.one() for _ in range(200)))
        else:
            load = flood.open(10 * peak, seconds, settings.seed)
        goodput = await flood.goodput(load)
        while not probes:
            await asyncio.sleep(0.01)
        probing.cancel()
    return peak, goodput, flood.seconds, probes


def overload(settings):
    # The other cores make the load.
    threads = min(max(cores() // 2, 1), 4)
    flags = ["--threads", threads, "--max-memory", f"{MEMORY_MIB}MiB"]
    flags += ["--max-requests", 8] if settings.short else ["--max-backlog", "250ms"]
    with settings.serve(*flags) as server:
        idle = server.memory_mib("VmRSS")
        peak, goodput, seconds, probes = asyncio.run(flood_tenfold(server, settings, threads))
        counts = {outcome: len(found) for outcome, found in seconds.items() if found}
        shed = counts.keys() == {"right", "UNAVAILABLE"}
        yield Finding(shed, "each call right or `UNAVAILABLE`", str(counts))
        failed = sum(not serving for serving, _ in probes)
        slowest = max(waited for _, waited in probes)
        yield Finding(
            not failed and (settings.short or slowest < 1),
            "health answers",
            f"{failed} of {len(probes)} probes failed; slowest {slowest * 1e3:.0f} ms",
        )
        if not settings.short:
            offered = sum(counts.values()) / settings.duration(30, 0)
            yield Finding(
                goodput >= 0.8 * peak and offered >= 9 * peak,
                "80% of peak goodput at 10 times the load",
                f"{goodput / peak:.0%} of {peak:.0f} a second, at {offered / peak:.1f} times",
            )
            median, p99 = (percentile(seconds["UNAVAILABLE"], at) * 1e3 for at in (0.5, 0.99))
            yield Finding(
                p99 < AT_ONCE_MS,
                f"refusals' p99 under {AT_ONCE_MS} ms",
                f"median {median:.1f} ms, p99 {p99:.1f} ms",
            )
            grown = server.memory_mib("VmHWM") - idle
            must = f"memory within the cap of {MEMORY_MIB} MiB"
            yield Finding(grown <= MEMORY_MIB, must, f"peak {grown:.0f} MiB above idle")
        server.client.unload("rotate")
        yield gauges_return(server)


def send_matmuls(address, size, right, wrong, stop):
    """The operands are [size, 2 size] and [2 size, size]."""
    column, row = np.arange(size, dtype=np.float32)[:, None] % 5, np.arange(size, dtype="f") % 3
    a, b = column.repeat(2 * size, 1), np.tile(row, (2 * size, 1))
    with tensord.connect(address, token="", retries=0, timeout=600) as client:
        while not stop.is_set():
            product = client.run("matmul", a, b)
            (right if np.array_equal(product, column * row * (2 * size)) else wrong).value += 1


def neighbour(settings):
    context = multiprocessing.get_context("spawn")
    right, wrong, stop = context.Value("i"), context.Value("i"), context.Event()
    size, wanted = (256, 2) if settings.short else (4096, 3)
    tiny = wire.request(op="neg", inputs=[X[0, :4]])
    answer, seconds, mistakes = (-X[0, :4]).tobytes(), [], 0
    with settings.serve("--max-memory", "2GiB") as server:
        heavy = context.Process(
            target=send_matmuls, args=(server.address, size, right, wrong, stop)
        )
        heavy.start()
        try:
            wait_until(lambda: server.metrics()("tensord_received_bytes_total"), "it has begun")
            end = time.monotonic() + settings.duration(30, 0)
            while heavy.is_alive() and (
                time.monotonic() < end or right.value + wrong.value < wanted or len(seconds) < 100
            ):
                start = time.monotonic()
                mistakes += server.stub.Run(tiny, PATIENCE).outputs[0].data != answer
                seconds.append(time.monotonic() - start)
                time.sleep(0.002)
        finally:
            stop.set()
            heavy.join()
    yield Finding(
        heavy.exitcode == 0 and not mistakes and not wrong.value,
        "both get right answers",
        f"{mistakes + wrong.value} wrong in {len(seconds):,} tiny calls and "
        f"{right.value + wrong.value} matmuls of {size * size * 16 >> 20} MiB",
    )
    if not settings.short:
        median, p99, most = (percentile(seconds, share) * 1e3 for share in (0.5, 0.99, 1))
        showed = f"median {median:.2f} ms, p99 {p99:.1f} ms, slowest {most:.0f} ms"
        yield Finding(p99 < 20, "tiny calls' p99 under 20 ms", showed)


async def load_until_stopped(server, clients, pause):
    """Returns each request's outcome by its id, and how many were right after the signal."""
    request, answer = load_rotation(server, 2)
    tiny = wire.request(op="identity", inputs=[X[0]]), X[0].tobytes()
    outcomes, ids = {}, (f"request-{number}." for number in itertools.count())

    def named(template):
        message = pb.RunRequest(id=next(ids))
        message.MergeFrom(template)
        return message

    async def unary(stub, template, expected):
        message = named(template)
        outcomes[message.id] = await outcome_of(stub.Run(message, timeout=PATIENCE), expected)
        return outcomes[message.id] == "right"

    async def streamed(stub, template, expected):
        messages = [named(template) for _ in range(3)]
        replies, rest = [], "lost: OK"
        try:
            with own_cancellation_as_failure():
                async for reply in stub.RunStream(iter([wire.runs(*messages)]), timeout=PATIENCE):
                    replies.append(reply)
        except grpc.RpcError as failure:
            rest = failure.code().name if from_server(failure) else f"lost: {failure.code().name}"
        outcomes.update((message.id, rest) for message in messages)
        with contextlib.suppress(AssertionError):  # A result that was cut off stays lost.
            for result in wire.results(replies):
                right = result.outputs and result.outputs[0].data == expected
                outcomes[result.id] = "right" if right else "wrong"
        return all(outcomes[message.id] == "right" for message in messages)

    async def repeat(channel, call, work):
        stub = Stub(channel)
        while await call(stub, *work):
            pass

    def count_right():
        return sum(outcome == "right" for outcome in outcomes.values())

    async with connections(server, clients) as channels:
        kinds = itertools.cycle(itertools.product([unary, streamed], [(request, answer), tiny]))
        running = asyncio.gather(*(repeat(channel, *next(kinds)) for channel in channels))
        while count_right() < clients and not running.done():
            await asyncio.sleep(0.005)
        await asyncio.sleep(pause)
        before = count_right()
        server.terminate()
        await running
    return outcomes, count_right() - before


def sigterm(settings):
    """The log names each run that the server took. Its caller must have had the answer."""
    rounds, clients = (2, 12) if settings.short else (20, 48)
    draw = random.Random(settings.seed)
    accepted, late, lost, statuses = 0, 0, [], []
    for _ in range(rounds):
        with settings.serve("--log-level", "debug") as server:
            outcomes, after = asyncio.run(load_until_stopped(server, clients, draw.random() / 4))
            statuses.append(server.wait())
            logged = set(re.findall(r"request-\d+\.", server.log()))
        accepted, late = accepted + len(logged), late + after
        for name, outcome in outcomes.items():
            # A call that no handler saw may meet a closed port, but must not hang.
            closed = outcome.startswith("lost") and "DEADLINE" not in outcome
            answered = outcome == "right" if name in logged else closed
            if not answered and outcome != "UNAVAILABLE":
                lost.append(outcome)
    yield Finding(
        not lost and late > 0,
        "every accepted request is answered",
        f"{len(lost)} of {accepted:,} lost in {rounds} stops; {late:,} finished after the signal"
        + (f"; {dict(collections.Counter(lost))}" if lost else ""),
    )
    yield Finding(not any(statuses), "exit 0", f"{statuses.count(0)} of {rounds}")
