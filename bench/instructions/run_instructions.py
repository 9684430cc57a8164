"""Counts the instructions of the request path, which a busy machine hardly changes."""

import argparse
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from callgrind import Counted, counted_server

import tensord
from tensord.v1 import tensor_service_pb2 as pb

ROUNDS = 3
X = np.array([1, 2, 3, 4], np.float32)
SERVICE = "/tensord.v1.TensorService/"


@dataclass(frozen=True)
class Workload:
    name: str
    method: str
    request: bytes
    expected: bytes  # A reply holds it once for each run.
    runs: int = 1  # In a request.
    requests: int = 300


def halve() -> tuple[pb.RunRequest, bytes]:
    run = pb.RunRequest(op="scale")
    run.attrs["scale"].number_value = 0.5
    run.inputs.add(dtype="float32", shape=X.shape, data=X.tobytes())
    return run, (X / 2).tobytes()


def server_workloads(client: tensord.Client) -> Iterator[Workload]:
    run, halved = halve()
    yield Workload("tiny `Run`", SERVICE + "Run", run.SerializeToString(), halved)
    message = pb.RunStreamRequest(runs=[run] * 64).SerializeToString()
    yield Workload("tiny run, 64 to a message", SERVICE + "RunStream", message, halved, 64, 100)

    rng = np.random.default_rng(0)
    table = rng.random((10_000, 64), np.float32)
    client.put("table", table)
    ids = rng.integers(len(table), size=256)
    lookup = pb.RunRequest(op="lookup_table", inputs=[pb.Tensor(ref="table")])
    lookup.inputs.add(dtype="int64", shape=ids.shape, data=ids.tobytes())
    rows = table[ids].tobytes()
    yield Workload("lookup of 256 ids", SERVICE + "Run", lookup.SerializeToString(), rows)

    graph = pb.RunRequest()
    graph.inputs.add(name="0", dtype="float32", shape=X.shape, data=X.tobytes())
    for i in range(8):
        graph.nodes.add(op="add", inputs=[str(i), "0"], outputs=[str(i + 1)])
    yield Workload(
        "graph of 8 nodes", SERVICE + "Run", graph.SerializeToString(), (9 * X).tobytes()
    )


def send(channel: grpc.Channel, workload: Workload) -> None:
    """One call at a time, so that nothing depends on how calls meet."""
    if workload.method.endswith("Stream"):
        stream: Any = channel.stream_stream(workload.method)
        replies = list(stream(iter([workload.request] * workload.requests), timeout=120))
    else:
        call: Any = channel.unary_unary(workload.method)
        replies = [call(workload.request, 120) for _ in range(workload.requests)]
    if b"".join(replies).count(workload.expected) != workload.requests * workload.runs:
        raise SystemExit(f"{workload.name}: a result is wrong")


def measure(server: Counted, channel: grpc.Channel, workload: Workload, keep: Path | None) -> None:
    work = functools.partial(send, channel, workload)
    work()
    counts = [server.count(work) for _ in range(ROUNDS)]
    runs = workload.requests * workload.runs
    # Timers and idle threads only add.
    least = min(counts, key=lambda count: count.instructions)
    spread = max(count.instructions for count in counts) / least.instructions - 1
    print(
        f"| {workload.name} | {least.instructions / runs:,.0f} | {spread:.1%} "
        f"| {least.own / runs:,.0f} | {least.allocations / runs:.1f} |",
        flush=True,
    )
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / "-".join(re.findall(r"\w+", workload.name))).write_text(least.profile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, required=True)
    parser.add_argument("--filter", default="", help="a regular expression for the rows' names")
    parser.add_argument("--profiles", type=Path, help="a folder for each row's profile")
    args = parser.parse_args()
    print("| for each run | instructions | spread | not in a library | allocations |")
    print("|---|--:|--:|--:|--:|")

    request = halve()[0].SerializeToString()
    echo = Workload("the bare echo", "/echo.Echo/Unary", request, request)
    if re.search(args.filter, echo.name):
        with (
            counted_server(args.bin_dir / "tensord-echo", []) as server,
            grpc.insecure_channel(server.address) as channel,
        ):
            measure(server, channel, echo, args.profiles)

    flags = "--devices cpu --threads 2 --listen 127.0.0.1:0 --metrics-listen off"
    with (
        counted_server(args.bin_dir / "tensord", flags.split()) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        for workload in server_workloads(tensord.Client(channel, timeout=120)):
            if re.search(args.filter, workload.name):
                measure(server, channel, workload, args.profiles)


if __name__ == "__main__":
    main()
