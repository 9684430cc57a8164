"""Times the Python client: a tiny run beside a bare stub, and transfers beside their peers."""

import argparse
import asyncio
import contextlib
import dataclasses
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import grpc
import numpy as np
import numpy.typing as npt
import pyarrow
import pyarrow.flight
from transfer_peers import ECHO_MESSAGE_BYTES

import tensord
from tensord.v1 import SERVICE
from tensord.v1 import tensor_service_pb2 as pb

MIB = 1 << 20
Array = npt.NDArray[np.float32]
Item = TypeVar("Item")

# The bare channels get the one option that helps a download, as the client's has.
BARE_OPTIONS = [("SingleThreadedUnaryStream", 1)]


@dataclasses.dataclass
class Mover:
    """`down` gives the array that `up` sent, or else the count of bytes that it threw away."""

    name: str
    up: Callable[[], object]
    down: Callable[[], Any]
    #: Comes before `up`, and is not timed.
    prepare: Callable[[], object] = lambda: None


@contextlib.contextmanager
def serving(*command: str | Path) -> Iterator[str]:
    """Gives the address of a server."""
    pipes: Any = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, text=True, **pipes)
    assert process.stderr
    try:
        log = ""
        while not (listening := re.search(r"listening on (\S+)", log)):
            if not (line := process.stderr.readline()):
                sys.exit(f"{log}{command[0]} did not start")
            log += line
        threading.Thread(target=process.stderr.read, daemon=True).start()
        yield listening[1]
    finally:
        process.kill()
        process.wait()


def in_turns(items: Sequence[Item], rounds: int) -> Iterator[tuple[int, Item]]:
    """Round 0 is for warming up.

    Each has another order, since what new memory costs depends on what was freed just before.
    """
    shuffler = random.Random(0)
    for turn in range(rounds + 1):
        for item in shuffler.sample(items, len(items)):
            yield turn, item


def spread(values: list[float]) -> str:
    low, median, high = statistics.quantiles(values, method="inclusive")
    return f"±{(high - low) / 2 / median:.0%}"


async def tiny_runs(address: str, rounds: int, calls: int) -> None:
    x = np.arange(4, dtype=np.float32)
    request = pb.RunRequest(op="scale")
    request.inputs.add(dtype="float32", shape=x.shape, data=x.tobytes())
    request.attrs["scale"].number_value = 0.5
    method: Any = (f"/{SERVICE}/Run", pb.RunRequest.SerializeToString, pb.RunResponse.FromString)
    async with contextlib.AsyncExitStack() as stack:
        stub = stack.enter_context(grpc.insecure_channel(address)).unary_unary(*method)
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(address))
        async_stub = channel.unary_unary(*method)
        client = stack.enter_context(tensord.connect(address))
        async_client = await stack.enter_async_context(tensord.aio.connect(address))
        # Each with the stub that it is compared to.
        contenders: dict[str, tuple[Callable[[], Any], str]] = {
            "bare grpcio stub": (lambda: stub(request), "bare grpcio stub"),
            "tensord": (lambda: client.run("scale", x, scale=0.5), "bare grpcio stub"),
            "bare grpc.aio stub": (lambda: async_stub(request), "bare grpc.aio stub"),
            "tensord.aio": (lambda: async_client.run("scale", x, scale=0.5), "bare grpc.aio stub"),
        }
        medians: dict[str, list[float]] = {name: [] for name in contenders}
        for turn, name in in_turns(list(contenders), rounds):
            call, times = contenders[name][0], []
            awaited = "aio" in name
            for _ in range(calls):
                start = time.perf_counter()
                y = await call() if awaited else call()
                times.append(time.perf_counter() - start)
            data = y.outputs[0].data if isinstance(y, pb.RunResponse) else y.tobytes()
            if data != (x / 2).tobytes():
                sys.exit(f"{name} gave a wrong result")
            if turn:
                medians[name].append(statistics.median(times))

    print("| `scale` of 4 floats | a call | beside its stub |\n|---|--:|--:|")
    for name, (_, base) in contenders.items():
        ratios = [own / bare for own, bare in zip(medians[name], medians[base], strict=True)]
        shown = f"{statistics.median(medians[name]) * 1e6:.0f} µs {spread(medians[name])}"
        print(f"| {name} | {shown} | {statistics.median(ratios):.2f} |")


def flight_mover(client: Any, x: Array, batch_bytes: int) -> Mover:
    descriptor = pyarrow.flight.FlightDescriptor.for_command(b"x")

    def up() -> None:
        table = pyarrow.table({"x": x})
        writer, _ = client.do_put(descriptor, table.schema)
        with writer:
            writer.write_table(table, max_chunksize=batch_bytes // x.itemsize)

    def down() -> Any:
        return client.do_get(pyarrow.flight.Ticket(b"x")).read_all()["x"].to_numpy()

    batches = "one batch" if batch_bytes >= x.nbytes else f"batches of {batch_bytes // MIB} MiB"
    return Mover(f"Arrow Flight, {batches}", up, down)


def echo_mover(channel: Any, size: int) -> Mover:
    message = bytes(ECHO_MESSAGE_BYTES)
    send, fetch = channel.stream_unary("/Echo/Up"), channel.unary_stream("/Echo/Down")

    def up() -> None:
        if int(send(message for _ in range(size // len(message)))) != size:
            sys.exit("the echo server lost bytes")

    return Mover(
        "raw grpcio to grpcio, nothing kept", up, lambda: sum(map(len, fetch(b"%d" % size)))
    )


def bare_mover(channel: Any, size: int) -> Mover:
    """The most that any client on grpcio could get: its messages are ready, and it keeps none."""
    tensor = pb.Tensor(name="x", dtype="uint8", shape=[size], chunked=True)
    chunk = pb.PutTensorRequest(chunk=bytes(MIB)).SerializeToString()
    messages = [pb.PutTensorRequest(tensor=tensor).SerializeToString(), *[chunk] * (size // MIB)]
    put = channel.stream_unary(f"/{SERVICE}/PutTensor")
    get = channel.unary_stream(f"/{SERVICE}/GetTensor")

    def down() -> int:
        replies = get(pb.GetTensorRequest(name="x").SerializeToString())
        next(replies)
        return sum(len(reply) - (len(chunk) - MIB) for reply in replies)

    return Mover("raw grpcio to tensord, nothing kept", lambda: put(iter(messages)), down)


def shared_array_mover(client: tensord.Client, x: Array) -> Mover:
    """For a program that keeps its arrays in shared memory to begin with."""
    source, target = (client.shared_array(x.shape, x.dtype) for _ in range(2))
    return Mover(
        "tensord, shared arrays",
        lambda: client.put("x", source),
        lambda: client.get("x", out=target),
        lambda: np.copyto(source, x),
    )


def transfers(address: str, local: str, size: int, rounds: int) -> None:
    """`local` is the Unix socket of a server that has shared memory."""
    x = np.random.default_rng(0).random(size // 4, np.float32)
    peers = Path(__file__).with_name("transfer_peers.py")

    async def connect(address: str, shared_memory: bool) -> tensord.aio.AsyncClient:
        return tensord.aio.connect(address, progress=False, shared_memory=shared_memory)

    def blocking(name: str, address: str, shared_memory: bool = False) -> Mover:
        c = tensord.connect(address, progress=False, shared_memory=shared_memory)
        stack.enter_context(c)
        return Mover(name, lambda: c.put("x", x), lambda: c.get("x"))

    def awaited(name: str, address: str, shared_memory: bool = False) -> Mover:
        c = wait(connect(address, shared_memory))
        stack.callback(lambda: wait(c.close()))
        return Mover(name, lambda: wait(c.put("x", x)), lambda: wait(c.get("x")))

    with contextlib.ExitStack() as stack:
        flight_address = stack.enter_context(serving(sys.executable, peers, "flight"))
        echo_address = stack.enter_context(serving(sys.executable, peers, "echo"))
        flight = stack.enter_context(pyarrow.flight.connect(f"grpc://{flight_address}"))
        echo = stack.enter_context(grpc.insecure_channel(echo_address, BARE_OPTIONS))
        bare = stack.enter_context(grpc.insecure_channel(address, BARE_OPTIONS))
        sharing = stack.enter_context(tensord.connect(local, shared_memory=True))
        wait = stack.enter_context(contextlib.closing(asyncio.new_event_loop())).run_until_complete
        movers = [
            blocking("tensord", address),
            awaited("tensord.aio", address),
            blocking("tensord, Unix socket", local),
            blocking("tensord, shared memory", local, shared_memory=True),
            awaited("tensord.aio, shared memory", local, shared_memory=True),
            shared_array_mover(sharing, x),
            *(flight_mover(flight, x, batch) for batch in (MIB, 4 * MIB, size)),
            echo_mover(echo, size),
            bare_mover(bare, size),
        ]
        seconds: dict[str, list[tuple[float, float]]] = {mover.name: [] for mover in movers}
        for turn, mover in in_turns(movers, rounds):
            x[:: MIB // 4] += 1  # So that a stale copy cannot pass.
            mover.prepare()
            start = time.perf_counter()
            mover.up()
            middle = time.perf_counter()
            y = mover.down()
            end = time.perf_counter()
            if not (y == size if isinstance(y, int) else np.array_equal(y, x)):
                sys.exit(f"{mover.name} gave a wrong result")
            del y
            if turn:
                seconds[mover.name].append((middle - start, end - middle))

    print(f"| {size // MIB} MiB | up | down | up and down |\n|---|--:|--:|--:|")
    for name, pairs in seconds.items():
        up, down = ([size / MIB / each for each in column] for column in zip(*pairs, strict=True))
        rates = (f"{statistics.median(each):,.0f} MiB/s {spread(each)}" for each in (up, down))
        print(
            f"| {name} | {' | '.join(rates)} | {statistics.median(map(sum, pairs)) * 1e3:.0f} ms |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True, help="the tensord program")
    parser.add_argument("--quick", action="store_true", help="few rounds, of 64 MiB")
    arguments = parser.parse_args()
    flags = ["--devices", "cpu", "--metrics-listen", "off", "--listen"]
    print(f"grpcio {grpc.__version__}, pyarrow {pyarrow.__version__}, NumPy {np.__version__}\n")
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir="/dev/shm") as folder,
        serving(arguments.server, *flags, "127.0.0.1:0") as address,
        serving(
            arguments.server, *flags, f"unix:{folder}/sock", "--shared-memory", folder
        ) as local,
    ):
        asyncio.run(tiny_runs(address, rounds=10 if arguments.quick else 60, calls=100))
        print()
        transfers(address, local, *((64 * MIB, 3) if arguments.quick else (256 * MIB, 9)))


if __name__ == "__main__":
    main()
