"""Times the compiling and binding of long graphs, and finds their memory; prints Markdown."""

import argparse
import ctypes
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from graphs import Graphs
from library.case import floats, node

COUNTS = (1000, 10_000)
ROUNDS = 21


def chain(i: int) -> Any:
    op = ("add", "tanh", "mul", "relu")[i % 4]
    return node(op, [f"v{i}", *(["v0"] if i % 2 == 0 else [])], [f"v{i + 1}"])


def layers(i: int) -> Any:
    x, y = f"v{i}", [f"v{i + 1}"]
    return [
        node("mat_mul", [x, "w"], y),
        node("add", [x, "b"], y),
        node("relu", [x], y),
        node("add", [x, f"v{max(i - 3, 0)}"], y),
        node("layer_normalization", [x, "b"], y),
        node("transpose", [x], y),
        node("softmax", [x], y),
        node("shape", [x], y),
        node("reshape", [f"v{max(i - 1, 0)}", x], y),
        node("sigmoid", [x], y),
    ][i % 10]


def kib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def plan(graphs: Graphs, nodes: list[Any]) -> tuple[float, int]:
    """Returns the seconds, and the most KiB that the process held beyond what it began with."""
    graphs.describe(nodes, {"v0": floats(64, 64)}, {"w": floats(64, 64), "b": floats(64)})
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kib("VmRSS")
    # A thread has a heap of its own, with no holes of Python's for a small plan to vanish into.
    with ThreadPoolExecutor(1) as thread:
        seconds = thread.submit(timed, graphs).result()
    return seconds, kib("VmHWM") - before


def timed(graphs: Graphs) -> float:
    start = time.perf_counter()
    graphs.compile()
    graphs.bind()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    graphs = Graphs(parser.parse_args().build_dir.resolve(), 1)
    print(
        "| graph | 1,000 nodes | 10,000 nodes | time grows | memory grows |\n|---|--:|--:|--:|--:|"
    )
    makers: dict[str, Callable[[int], Any]] = {"element-wise chain": chain, "layers": layers}
    for name, make in makers.items():
        both = [[make(i) for i in range(count)] for count in COUNTS]
        rounds = np.array([[plan(graphs, nodes) for nodes in both] for _ in range(ROUNDS)])
        cells = [f"{s * 1e3:.1f} ms, {size / 1024:.1f} MiB" for s, size in np.median(rounds, 0)]
        for figure in range(2):
            cells.append(f"{statistics.median(rounds[:, 1, figure] / rounds[:, 0, figure]):.1f}x")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
