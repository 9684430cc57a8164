"""MiniLM on short sentences from 32 clients of perf_analyzer: tensord beside PyTriton."""

import argparse
import concurrent.futures
import dataclasses
import importlib.metadata
import itertools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import peer
import servers
import tritonclient.grpc
from huggingface_hub import hf_hub_download
from servers import Figures, Target
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CLIENTS = 32
PADDED_LENGTH = 16
MODES = {"sync": [], "async": ["--async"], "streaming": ["--async", "--streaming"]}

SENTENCES = [
    " ".join(parts)
    for parts in itertools.product(
        ["How do I", "Where can my sister", "Why would anyone", "Should we"],
        ["return", "repair", "pay for", "get rid of"],
        ["a bicycle?", "these shoes?", "an old washing machine?", "the blue lamp from Oslo?"],
    )
]

Request = dict[str, Any]


def tokenize(padded: bool) -> list[Request]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    encoder = tokenizer.compile()
    requests = []
    for sentence in np.random.default_rng(0).permutation(SENTENCES):
        ids = list(encoder.encode(str(sentence)).ids)
        padding = [0] * (PADDED_LENGTH - len(ids) if padded else 0)
        rows = ids + padding, [1] * len(ids) + padding, [0] * len(ids) + padding
        requests.append(dict(zip(peer.INPUTS, np.array(rows, np.int64)[:, None], strict=True)))
    return requests


def write_input_data(requests: Sequence[Request], path: Path) -> Path:
    steps = [
        {name: {"content": x[0].tolist(), "shape": x.shape[1:]} for name, x in request.items()}
        for request in requests
    ]
    path.write_text(json.dumps({"data": steps}))
    return path


def check_answers(target: Target, requests: Sequence[Request], expected: Sequence[Any]) -> None:
    """Sends many at once, so that they are joined as they are under load."""
    with tritonclient.grpc.InferenceServerClient(target.address) as client:

        def infer(request: Request) -> Any:
            inputs = [
                tritonclient.grpc.InferInput(name, x.shape, "INT64").set_data_from_numpy(x)
                for name, x in request.items()
            ]
            return client.infer(target.model, inputs).as_numpy(peer.OUTPUT)

        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
            for got, wanted in zip(pool.map(infer, requests), expected, strict=True):
                if got.shape != wanted.shape or not np.allclose(got, wanted, rtol=0, atol=1e-4):
                    sys.exit(f"{target.model} does not give ONNX Runtime's answers")


def print_rows(what: str, ours: Sequence[Figures], theirs: Sequence[Figures]) -> None:
    titles = ["requests a second", "median latency, ms", "99th percentile, ms", "rows a batch"]
    for title, field in zip(titles, dataclasses.fields(Figures), strict=True):
        a, b = ([getattr(each, field.name) for each in side] for side in (ours, theirs))
        ratios = [x / y for x, y in zip(a, b, strict=True)]
        print(
            f"| {what}: {title} | {statistics.median(a):.1f} | {statistics.median(b):.1f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


@dataclasses.dataclass
class Bench:
    options: argparse.Namespace
    work: Path
    env: dict[str, str]
    reference: Any
    ours: Target
    peer_address: str

    def analyze(self, target: Target, data: Path, mode: str, seconds: float) -> Figures:
        flags = ["--concurrency-range", str(CLIENTS), *MODES[mode]]
        return servers.analyze(target, data, flags, seconds, self.env)

    def compare(self, padded: bool) -> list[str]:
        """Prints the rows of one workload, and returns notes on it."""
        options = self.options
        requests = tokenize(padded)
        shortest, *_, longest = sorted(request["input_ids"].size for request in requests)
        what = f"padded to {longest} tokens" if padded else f"{shortest} to {longest} tokens"
        data = write_input_data(requests, self.work / "input.json")
        expected = [self.reference.run(None, request)[0] for request in requests]
        brief = max(3, options.seconds / 2)

        check_answers(self.ours, requests, expected)
        trials = {}
        for setup in peer.setups(options.threads):
            target = Target(self.peer_address, setup.name)
            check_answers(target, requests, expected)
            trials[setup] = self.analyze(target, data, options.mode, brief).per_second
        best = max(trials, key=trials.__getitem__)

        targets = [self.ours, Target(self.peer_address, best.name)]
        rounds: dict[Target, list[Figures]] = {target: [] for target in targets}
        for number in range(options.rounds):
            for target in reversed(targets) if number % 2 else targets:
                rounds[target].append(self.analyze(target, data, options.mode, options.seconds))
        print_rows(what, *rounds.values())

        tried = "; ".join(f"{setup}: {rate:.0f}" for setup, rate in trials.items())
        notes = [f"{what}: Triton ran with {best}. Requests a second in its trials: {tried}."]
        for mode in MODES if padded else ():
            if mode != options.mode:
                rate = self.analyze(self.ours, data, mode, brief).per_second
                notes.append(f"{what}: tensord in {mode} mode, {rate:.0f} requests a second.")
        return notes


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True, help="the tensord program")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=6, help="of one server's turn")
    parser.add_argument("--mode", choices=MODES, default="sync", help="of perf_analyzer")
    parser.add_argument("--unpadded", action="store_true", help="also at each sentence's length")
    parser.add_argument("--quick", action="store_true", help="one short round")
    options = parser.parse_args()
    if options.quick:
        options.rounds, options.seconds = 1, 3
    return options


def main() -> None:
    options = parse_options()
    model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    single = onnxruntime.SessionOptions()
    single.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(model, single)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        work = Path(folder)
        env = servers.link_libraries(work / "lib")
        with (
            servers.tensord(options.server, model, options.threads, work) as ours,
            servers.pytriton(model, options.threads, work, env) as theirs,
        ):
            bench = Bench(options, work, env, reference, Target(ours, "minilm"), theirs)
            print(f"| MiniLM, {CLIENTS} clients | tensord | PyTriton | ratio (range of rounds) |")
            print("|---|---|---|---|")
            notes = bench.compare(padded=True)
            if options.unpadded:
                notes += bench.compare(padded=False)
    version = importlib.metadata.version
    print(
        f"\nPyTriton {version('nvidia-pytriton')} with ONNX Runtime {version('onnxruntime')}, and "
        f"the perf_analyzer of tritonclient {version('tritonclient')} in {options.mode} mode; "
        f"{options.threads} threads; rounds: {options.rounds} of {options.seconds:g} s.\n"
    )
    print("\n".join(f"- {note}" for note in notes))


if __name__ == "__main__":
    main()
