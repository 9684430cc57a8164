"""MiniLM and a lookup, from 32 clients of perf_analyzer: tensord beside Triton."""

import argparse
import importlib.metadata
import os
import signal
import tempfile
from pathlib import Path

import lookup_load
import minilm_load
import servers
from comparison import CLIENTS, MODES, Bench

WORKLOADS = ("minilm", "lookup", "shared-lookup")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", type=Path, required=True, help="the tensord program")
    parser.add_argument("--only", action="append", dest="workloads", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, help="of a server's turn (MiniLM 4, lookup 2)")
    parser.add_argument("--mode", choices=MODES, default="sync", help="of perf_analyzer")
    parser.add_argument("--unpadded", action="store_true", help="also at each sentence's length")
    parser.add_argument("--quick", action="store_true", help="one round")
    options = parser.parse_args()
    if options.quick:
        options.rounds = 1
    options.workloads = options.workloads or WORKLOADS
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    print(f"| {CLIENTS} clients | tensord | Triton | ratio (range of rounds) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        bench = Bench(options, Path(folder), servers.link_libraries(Path(folder, "lib")))
        if "minilm" in options.workloads:
            minilm_load.run(bench)
        if {"lookup", "shared-lookup"} & set(options.workloads):
            lookup_load.run(bench)
    version = importlib.metadata.version
    print(
        f"\nThe Triton of PyTriton {version('nvidia-pytriton')}, with ONNX Runtime "
        f"{version('onnxruntime')} and NumPy {version('numpy')}; the perf_analyzer of tritonclient "
        f"{version('tritonclient')} in {options.mode} mode; {options.threads} threads; "
        f"rounds: {options.rounds}.\n"
    )
    print("\n".join(f"- {note}" for note in bench.notes))


if __name__ == "__main__":
    main()
