"""Runs, checks and times the cases of the benchmark of models and fused operators.

Inputs and outputs stay on the GPU for both sides. A model's time is read on the host: from the
job's submission to its end, beside PyTorch's call and synchronisation. An operator's is what
each further repeat adds: to one job, and to the time between two events around PyTorch's calls,
which are queued beforehand. So neither side's host time counts.
"""

import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
from case import DTYPES, Call, Case
from local_server import LocalServer, local_server, run_request
from samples import Array

import tensord
from tensord.v1 import tensor_service_pb2 as pb

ROUNDS, CALLS = 3, 4
# Enough runs for the server to record a recurring job as a graph.
WARM_UP = 10
REPEATS = 16
# Of the largest magnitude in PyTorch's float32 result.
TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}


class Served:
    """Puts cases on a server, each program and each array once."""

    def __init__(self, server: LocalServer, device: str) -> None:
        self.server, self.device = server, device
        self._programs: dict[tuple[tensord.Graph | Path, str], tensord.Program] = {}
        self._arrays: dict[int, tuple[Array, tensord.RemoteArray]] = {}

    def request(self, case: Case, variant: str = "") -> pb.RunRequest:
        client, key = self.server.client, (case.source, case.precision)
        if key not in self._programs:
            self._programs[key] = client.load(
                case.label + variant,
                case.source,
                device=self.device,
                precision=case.precision if case.is_model else "",
            )
        program, feed = self._programs[key], case.feed()
        for x in feed.values():
            if id(x) not in self._arrays:
                self._arrays[id(x)] = x, client.put(f"in/{id(x)}", x, device=self.device)
        request = run_request(program.name, {n: self._arrays[id(x)][1] for n, x in feed.items()})
        request.store_as.extend(f"out{variant}/{i}" for i in range(len(program.outputs)))
        return request

    def run(self, request: pb.RunRequest, explain: str = "") -> pb.RunResponse:
        request.explain = explain
        reply: pb.RunResponse = self.server.stub.Run(request, timeout=120)
        return reply

    def steps(self, request: pb.RunRequest) -> list[pb.Explanation.Step]:
        return [step for part in self.run(request, "run").explanation.parts for step in part.steps]

    def job_time(self, request: pb.RunRequest) -> float:
        timing = self.run(request).timing
        return timing.queue_us + timing.compute_us + timing.transfer_us

    def repeat_time(self, once: pb.RunRequest, repeated: pb.RunRequest) -> float:
        return (self.job_time(repeated) - self.job_time(once)) / REPEATS

    def await_idle(self) -> None:
        """It compiles element-wise kernels in the background after their first run."""
        stat, before = Path(f"/proc/{self.server.pid}/stat"), -100
        while (ticks := sum(map(int, stat.read_text().split()[13:15]))) > before + 3:
            before = ticks
            time.sleep(0.2)


def repeated(graph: tensord.Graph, count: int) -> tensord.Graph:
    """Computes the last node's result that many times from the same inputs."""

    def own(names: Sequence[str], copy: int) -> list[str]:
        return [name if name in graph.inputs else f"{name}{copy}" for name in names]

    nodes = [
        tensord.Node(node.op, own(node.inputs, copy), own(node.outputs, copy), **node.attrs)
        for copy in range(count)
        for node in graph.nodes
    ]
    results = [own(graph.nodes[-1].outputs, copy)[0] for copy in range(count)]
    return tensord.Graph(graph.inputs, nodes, results)


def host_time(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def event_time(call: Call, count: int) -> float:
    if not torch.cuda.is_initialized():
        return host_time(lambda: [call() for _ in range(count)])
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(300_000 * (count + 1))
    start.record()
    results = [call() for _ in range(count)]  # Kept, as the server keeps its own.
    end.record()
    end.synchronize()
    del results
    return float(start.elapsed_time(end)) * 1000


def repeat_time(call: Call) -> float:
    return (event_time(call, 1 + REPEATS) - event_time(call, 1)) / REPEATS


def interleaved(timers: Sequence[Callable[[], float]]) -> list[float]:
    """Medians. The first call of each turn only warms the caches."""
    times: list[list[float]] = [[] for _ in timers]
    for _ in range(ROUNDS):
        for timer, kept in zip(timers, times, strict=True):
            kept += [timer() for _ in range(CALLS + 1)][1:]
    return [statistics.median(kept) for kept in times]


def peers_of(case: Case, precision: str, device: str) -> Sequence[Call]:
    """Also sets PyTorch's precision, for as long as they are called."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    dtype = DTYPES[precision]
    inputs = [torch.from_numpy(x).to(device) for x in case.feed().values()]
    return case.peers(dtype, [x.to(dtype) if x.is_floating_point() else x for x in inputs])


def measure(served: Served, case: Case, request: pb.RunRequest) -> tuple[bool, str]:
    """Whether the result is right, and the figures as cells of a table."""
    expected = peers_of(case, "float32", served.device)[0]()
    peers = peers_of(case, case.precision, served.device)
    if isinstance(case.source, Path):
        timers = [partial(served.job_time, request), *(partial(host_time, p) for p in peers)]
    else:
        many = served.request(replace(case, source=repeated(case.source, 1 + REPEATS)), "many")
        timers = [partial(served.repeat_time, request, many)]
        timers += [partial(repeat_time, peer) for peer in peers]
    for _ in range(WARM_UP):
        timers[0]()
    ours, *theirs = interleaved(timers)
    whole = statistics.median(host_time(partial(served.run, request)) for _ in range(CALLS))
    found = torch.from_numpy(served.server.client.get("out/0").copy()).to(served.device)
    apart = float((found - expected).abs().max() / expected.abs().max())
    right = found.shape == expected.shape and apart <= TOLERANCES[case.precision]
    return right, (
        f"{ours:.0f} | {min(theirs):.0f} | {min(theirs) / ours:.2f} | {whole:.0f} | "
        f"{apart:.0e}{'' if right else ' WRONG'}"
    )


def warm_up(
    served: Served, cases: Sequence[Case], await_files: Callable[[], object]
) -> dict[str, pb.RunRequest]:
    """Loads and runs each case once on both sides, and returns its request by its label."""

    def serve(group: Sequence[Case]) -> dict[str, pb.RunRequest]:
        if group[0].is_model:
            await_files()
        requests = {case.label: served.request(case) for case in group}
        for request in requests.values():
            served.run(request)
        return requests

    groups = [list(group) for _, group in groupby(cases, lambda case: case.name)]
    with ThreadPoolExecutor() as pool:
        served_groups = pool.map(serve, groups)
        for case in cases:
            for peer in peers_of(case, case.precision, served.device):
                peer()
        requests = {label: r for group in served_groups for label, r in group.items()}
    served.await_idle()
    return requests


def profile(steps: Sequence[pb.Explanation.Step]) -> str:
    counts = Counter(step.kernel for step in steps)
    times = {kernel: sum(s.time_us for s in steps if s.kernel == kernel) for kernel in counts}
    order = sorted(times, key=lambda kernel: -times[kernel])
    return ", ".join(f"{counts[kernel]} {kernel} {times[kernel]:.0f}" for kernel in order)


def report(
    program: Path,
    device: str,
    cases: Sequence[Case],
    await_files: Callable[[], object],
    steps: bool,
) -> bool:
    """Prints a Markdown table, and returns whether every result was right."""
    if device != "cpu" and not torch.cuda.is_available():
        print("Skipped: this PyTorch finds no GPU.")
        return True
    torch.set_grad_enabled(False)
    all_right = True
    with local_server(program, os.cpu_count() or 1, devices=device) as server:
        served = Served(server, device)
        requests = warm_up(served, cases, await_files)
        chip = "The CPU" if device == "cpu" else torch.cuda.get_device_name(device)
        print(f"{chip}, PyTorch {torch.__version__}\n")
        print("| what | size | precision | µs | PyTorch µs | speed-up | with gRPC, µs | error |")
        print("|---|---|---|--:|--:|--:|--:|--:|")
        for case in cases:
            request = requests[case.label]
            right, cells = measure(served, case, request)
            all_right &= right
            more = f" {profile(served.steps(request))}" if steps else ""
            print(f"| {case.name} | {case.size} | {case.precision} | {cells} |{more}", flush=True)
        # Such as a library that was given up, which makes the figures those of another path.
        warnings = [line for line in server.log if " warning " in line]
        print("", *warnings, sep="\n")
    return all_right
