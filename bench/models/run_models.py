"""Times real models on a tensord server, beside ONNX Runtime in this process."""

import argparse
import contextlib
import os
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from timing import Time, is_running, restart_for_peers, show_time

if __name__ == "__main__":
    restart_for_peers()

import first_answer
import onnxruntime
from export import default_folder, export
from local_server import LocalServer, first_output, local_server, run_request
from ratios import record
from samples import FLOAT32_TOLERANCE, Array, deviation, feed_for

import tensord


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    batch: int
    length: int = 1
    past: int = 0
    precision: str = ""
    tolerance: float = FLOAT32_TOLERANCE


SENTENCES = ((1, 16), (1, 128), (32, 128))
FLOAT32 = [
    *(Case(f"minilm {b}x{n}", "minilm", b, n) for b, n in SENTENCES),
    *(Case(f"{model} batch {b}", model, b) for model in ("resnet18", "resnet50") for b in (1, 16)),
    Case("distilgpt2 step after 64 tokens", "distilgpt2", 1, past=64),
]
# The largest of millions of differences lies further out than the tests' do.
REDUCED = [
    *(Case(f"int8 minilm {b}x{n}", "minilm_int8", b, n, 0, "", 0.25) for b, n in SENTENCES),
    *(
        Case(f"bfloat16 {c.name}", c.model, c.batch, c.length, c.past, "bfloat16", 0.05)
        for c in FLOAT32
        if c.model != "resnet18"
    ),
]

# Makes one call. Returns the seconds that it computed for, and those of the whole call.
Contender = Callable[[], tuple[float, float]]


def wait_for_spinning_threads(server: LocalServer) -> None:
    me = str(threading.get_native_id())
    folders = (Path("/proc/self/task"), Path(f"/proc/{server.pid}/task"))
    deadline = time.monotonic() + 5
    while any(is_running(t) for folder in folders for t in folder.iterdir() if t.name != me):
        if time.monotonic() > deadline:
            raise RuntimeError("a contender's threads never go to sleep")
        time.sleep(0.0005)


def repeat(call: Contender, seconds: float) -> list[tuple[float, float]]:
    deadline = time.perf_counter() + seconds
    times = [call()]
    while time.perf_counter() < deadline:
        times.append(call())
    return times


def race(
    contenders: Sequence[Contender], server: LocalServer, rounds: int, seconds: float
) -> list[tuple[Time, Time]]:
    """The contenders take turns, so that both meet the same noise."""
    medians: list[list[list[float]]] = [[] for _ in contenders]
    for turn in range(rounds):
        for i in range(len(contenders))[:: -1 if turn % 2 else 1]:
            wait_for_spinning_threads(server)
            # The first quarter wakes the contender's threads and brings its weights into the cache.
            times = repeat(contenders[i], seconds)
            kept = times[(len(times) + 2) // 4 :]
            medians[i].append([statistics.median(column) for column in zip(*kept, strict=True)])

    def summary(seconds: list[float]) -> Time:
        low, median, high = statistics.quantiles(seconds, method="inclusive")
        return Time(median, (high - low) / 2 / median)

    return [(summary([m[0] for m in each]), summary([m[1] for m in each])) for each in medians]


class Bench:
    def __init__(self, server: LocalServer, arguments: argparse.Namespace) -> None:
        self.server = server
        self.arguments = arguments
        self.loaded: tuple[str, str] | None = None

    def load(self, case: Case) -> None:
        if self.loaded == (case.model, case.precision):
            return
        path = export(case.model, self.arguments.models)
        with contextlib.suppress(tensord.NotFoundError):
            self.server.client.unload("model")
        self.program = self.server.client.load("model", path, precision=case.precision)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = self.arguments.threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.loaded = (case.model, case.precision)

    def row(self, case: Case) -> float:
        """Prints it, and returns how many times as fast tensord is."""
        self.load(case)
        feed = feed_for(self.program.inputs, case.batch, case.length, case.past, padded=False)
        # A decoder's cache is read from the server and stays there, as it does in generation.
        inputs: dict[str, Array | tensord.RemoteArray] = {
            name: self.server.client.put(name, x) if name.startswith("past_") else x
            for name, x in feed.items()
        }
        request = run_request("model", inputs)
        if case.past:
            request.store_as.extend(["", *list(self.program.outputs)[1:]])

        def ours() -> tuple[float, float]:
            start = time.perf_counter()
            reply = self.server.stub.Run(request)
            return reply.timing.compute_us / 1e6, time.perf_counter() - start

        def theirs() -> tuple[float, float]:
            start = time.perf_counter()
            self.session.run(None, feed)
            seconds = time.perf_counter() - start
            return seconds, seconds

        found = first_output(self.server.stub.Run(request))
        apart = deviation(found, self.session.run(None, feed)[0])
        if not apart <= case.tolerance:
            sys.exit(f"{case.name}: the results differ by {apart:.2g} of their scale")
        rounds, seconds = (3, 0.05) if self.arguments.quick else (7, 0.2)
        (compute, call), (peer, _) = race((ours, theirs), self.server, rounds, seconds)
        ratio = peer.seconds / compute.seconds
        print(
            f"| {case.name} | {show_time(compute)} | {show_time(peer)} | {ratio:.2f}\u00d7 "
            f"| ±{max(compute.spread, peer.spread):.0%} | {show_time(call)} | {apart:.1e} |",
            flush=True,
        )
        if not case.precision:
            is_int8 = case.name.startswith("int8 ")
            record("int8 models" if is_int8 else "models", case.name.removeprefix("int8 "), ratio)
        return ratio

    def table(self, title: str, cases: Sequence[Case]) -> list[float]:
        chosen = [case for case in cases if re.search(self.arguments.filter, case.name)]
        if chosen:
            print(f"\n{title}, with --threads {self.arguments.threads}:\n")
            print("| model | tensord computes | ONNX Runtime | speed | noise ", end="")
            print("| tensord's whole call | difference |\n|---|---|---|---|---|---|---|")
        return [self.row(case) for case in chosen]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True, help="the tensord program")
    parser.add_argument(
        "--models", type=Path, default=default_folder(), help="export.py's folder: %(default)s"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--filter", default="", help="a regular expression: '^minilm', 'resnet18', 'int8', 'start'"
    )
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    arguments = parser.parse_args()
    if not any(
        re.search(arguments.filter, x) for x in ["start", *(c.name for c in FLOAT32 + REDUCED)]
    ):
        parser.error(f"no row matches {arguments.filter!r}")

    print(f"Beside ONNX Runtime {onnxruntime.__version__} in process, with all its optimisations.")
    with local_server(arguments.server, arguments.threads) as server:
        bench = Bench(server, arguments)
        if ratios := bench.table("In float32", FLOAT32):
            mean = statistics.geometric_mean(ratios)
            print(f"\nGeometric mean {mean:.2f}\u00d7, lowest {min(ratios):.2f}\u00d7.")
        bench.table("In int8 on both, and in bfloat16 beside ONNX Runtime's float32", REDUCED)
    if re.search(arguments.filter, "start"):
        minilm = export("minilm", arguments.models)
        first_answer.report(
            arguments.server, minilm, arguments.threads, 1 if arguments.quick else 5
        )


if __name__ == "__main__":
    main()
