"""What the workloads share: checked answers, the choice of Triton's setup, and the rounds."""

import argparse
import concurrent.futures
import dataclasses
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import servers
import tritonclient.grpc
from servers import Figures, Target

CLIENTS = 32
MODES = {"sync": [], "async": ["--async"], "streaming": ["--async", "--streaming"]}

#: Arrays of int64 by name, each with a first axis of 1.
Request = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Load:
    """Requests, the answers to them, and how perf_analyzer is to send them."""

    title: str
    requests: Sequence[Request]
    output: str
    expected: Sequence[Any]
    tolerance: float
    #: Of one server's turn, and of the trial of one setup.
    seconds: float
    trial_seconds: float
    flags: Sequence[str] = ()


def check_answers(target: Target, load: Load) -> None:
    """Sends many at once, so that they are joined as they are under load."""
    with tritonclient.grpc.InferenceServerClient(target.address) as client:

        def infer(request: Request) -> Any:
            inputs = [
                tritonclient.grpc.InferInput(name, x.shape, "INT64").set_data_from_numpy(x)
                for name, x in request.items()
            ]
            return client.infer(target.model, inputs).as_numpy(load.output)

        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
            for got, wanted in zip(pool.map(infer, load.requests), load.expected, strict=True):
                if got.shape != wanted.shape or not np.allclose(got, wanted, 0, load.tolerance):
                    sys.exit(f"{target.model} at {target.address} gives wrong answers")


def _print_rows(title: str, ours: Sequence[Figures], theirs: Sequence[Figures]) -> Figures:
    """Returns the medians of the rounds' ratios, tensord's over Triton's."""
    names = ["requests a second", "median latency, ms", "99th percentile, ms", "rows a batch"]
    medians = []
    for name, field in zip(names, dataclasses.fields(Figures), strict=True):
        a, b = ([getattr(each, field.name) for each in side] for side in (ours, theirs))
        ratios = [x / y for x, y in zip(a, b, strict=True)]
        medians.append(statistics.median(ratios))
        print(
            f"| {title}: {name} | {statistics.median(a):.1f} | {statistics.median(b):.1f} "
            f"| {medians[-1]:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )
    return Figures(*medians)


@dataclasses.dataclass
class Bench:
    options: argparse.Namespace
    work: Path
    env: dict[str, str]
    notes: list[str] = dataclasses.field(default_factory=list)

    def analyze(self, target: Target, load: Load, seconds: float, mode: str = "") -> Figures:
        steps = [
            {name: {"content": x[0].tolist(), "shape": x.shape[1:]} for name, x in request.items()}
            for request in load.requests
        ]
        data = self.work / "input.json"
        data.write_text(json.dumps({"data": steps}))
        flags = ["--concurrency-range", str(CLIENTS), *MODES[mode or self.options.mode]]
        return servers.analyze(target, data, [*flags, *load.flags], seconds, self.env)

    def compare(self, load: Load, ours: Target, setups: Mapping[str, Target]) -> Figures:
        """Prints the rows of tensord beside the fastest of Triton's setups. Returns the ratios."""
        check_answers(ours, load)
        trials = {}
        for setup, target in setups.items():
            check_answers(target, load)
            trials[setup] = self.analyze(target, load, load.trial_seconds).per_second
        best = max(trials, key=trials.__getitem__)

        targets = [ours, setups[best]]
        rounds: dict[Target, list[Figures]] = {target: [] for target in targets}
        for number in range(self.options.rounds):
            for target in reversed(targets) if number % 2 else targets:
                rounds[target].append(self.analyze(target, load, load.seconds))
        tried = "; ".join(f"{setup}: {rate:.0f}" for setup, rate in trials.items())
        self.notes.append(
            f"{load.title}: turns of {load.seconds:g} s. Triton ran with {best}. "
            f"Requests a second in its trials: {tried}."
        )
        return _print_rows(load.title, *rounds.values())
