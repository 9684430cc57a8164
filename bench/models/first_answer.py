"""The time from starting a process to MiniLM's first answer, and the memory that it then holds."""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import grpc
import numpy as np
from local_server import first_output, local_server, plain_environment, run_request
from samples import FLOAT32_TOLERANCE, Array, Feed, deviation, sentences

# Both allocators hand freed memory back with a delay.
SETTLING_SECONDS = 1.0
PATIENCE_SECONDS = 60
NOT_YET = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE)

# It stops after its imports and after its answer, to be measured. Nothing else is imported.
PEER = """
import sys, numpy, onnxruntime
def pause(text=""):
    print(text, flush=True)
    sys.stdin.readline()
feed = {name: numpy.array(values) for name, values in %r.items()}
pause()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = %d
session = onnxruntime.InferenceSession(%r, options, ["CPUExecutionProvider"])
pause(session.run(None, feed)[0].tobytes().hex())
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    resident_mib: float
    peak_mib: float

    def __sub__(self, empty: "Cost") -> "Cost":
        return Cost(
            self.seconds - empty.seconds,
            self.resident_mib - empty.resident_mib,
            self.peak_mib - empty.resident_mib,
        )


def cost_of(pid: int, seconds: float, settle: bool = True) -> Cost:
    time.sleep(SETTLING_SECONDS if settle else 0)
    status = Path(f"/proc/{pid}/status").read_text()
    kib = dict(re.findall(r"^(Vm\w+):\s+(\d+) kB", status, re.MULTILINE))
    return Cost(seconds, int(kib["VmRSS"]) / 1024, int(kib["VmHWM"]) / 1024)


def start_peer(model: Path, threads: int, feed: Feed) -> tuple[Cost, Cost, Array]:
    """Returns the cost of the whole, that of Python with its imports, and the answer."""
    code = PEER % ({name: x.tolist() for name, x in feed.items()}, threads, str(model))
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=plain_environment() | {"OPENBLAS_NUM_THREADS": "1"},
    ) as process:
        assert process.stdin
        assert process.stdout
        process.stdout.readline()
        empty = cost_of(process.pid, time.perf_counter() - start, settle=False)
        start = time.perf_counter()
        print(file=process.stdin, flush=True)
        answer = process.stdout.readline()
        whole = cost_of(process.pid, empty.seconds + time.perf_counter() - start)
    return whole, empty, np.frombuffer(bytes.fromhex(answer), np.float32)


def start_tensord(program: Path, model: Path, threads: int, feed: Feed) -> tuple[Cost, Cost, Array]:
    """Returns the cost of the whole, that of a server without models, and the answer."""
    start = time.perf_counter()
    with local_server(program, threads) as server:
        server.client.info()
        empty = cost_of(server.pid, time.perf_counter() - start, settle=False)
    request = run_request(model.stem, feed)
    start = time.perf_counter()
    with local_server(program, threads, "--model-dir", str(model.parent)) as server:
        while True:
            try:
                reply = server.stub.Run(request, PATIENCE_SECONDS)
                break
            except grpc.RpcError as error:
                if error.code() not in NOT_YET or time.perf_counter() - start > PATIENCE_SECONDS:
                    raise
                time.sleep(0.004)
        whole = cost_of(server.pid, time.perf_counter() - start)
    return whole, empty, first_output(reply).ravel()


def report(program: Path, minilm: Path, threads: int, rounds: int) -> None:
    feed = sentences(np.random.default_rng(0), 1, 16, 30522, padded=False)
    names = (
        "tensord --model-dir, the whole process",
        "ONNX Runtime, the whole Python process",
        "tensord, less a server without models",
        "ONNX Runtime, less Python and its imports",
    )
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(shutil.copy(minilm, folder))
        for _ in range(rounds):
            ours, ours_empty, found = start_tensord(program, model, threads, feed)
            theirs, theirs_empty, expected = start_peer(model, threads, feed)
            if not deviation(found, expected) <= FLOAT32_TOLERANCE:
                sys.exit("the first answers differ")
            costs.append((ours, theirs, ours - ours_empty, theirs - theirs_empty))
    print(f"\nFrom start to MiniLM's first answer, from the page cache (median of {rounds}):\n")
    print("| process | time | resident memory after it | peak memory |\n|---|---|---|---|")
    for name, each in zip(names, zip(*costs, strict=True), strict=True):
        seconds, resident, peak = map(statistics.median, zip(*map(astuple, each), strict=True))
        print(f"| {name} | {seconds * 1000:.0f} ms | {resident:.0f} MiB | {peak:.0f} MiB |")
