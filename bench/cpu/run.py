"""Times tensord's CPU kernels beside PyTorch, ONNX Runtime, NumPy and memcpy; prints Markdown."""

import argparse
import json
import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from timing import Time, race, restart_for_peers, show_time

if __name__ == "__main__":
    restart_for_peers()

import numpy as np
import onnxruntime
import torch
from engine import Array, Engine, aligned
from workloads import Call, Workload, workloads

PEERS = ("PyTorch", "ONNX Runtime", "NumPy")
SIZES_KIB = (4, 64, 1024, 16 * 1024, 256 * 1024)
COLUMNS = ("workload", "size", "tensord", "queued", *PEERS, "memcpy", "vs best peer", "of memcpy")


def flatten(outputs: Any) -> Array:
    parts = outputs if isinstance(outputs, list | tuple) else [outputs]
    flat = [np.asarray(part).ravel() for part in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def check_results(engine: Engine, work: Workload) -> None:
    last = len(work.inputs[-1]) - 1
    ours = None
    for name, calls in work.peers.items():
        theirs = flatten(calls[last]())
        if ours is None:
            ours = engine.result(last, theirs.size)
        if not (np.array_equal(ours, theirs) or np.allclose(ours, theirs, work.tolerance, 0)):
            raise SystemExit(f"{work.op}: tensord and {name} disagree")


def measure(engine: Engine, work: Workload, quick: bool) -> dict[str, Time]:
    engine.bind(work.op, work.inputs, work.attrs)
    check_results(engine, work)
    variants = range(len(work.inputs[-1]))
    target, source = aligned([work.size // 4]), aligned([work.size // 4])
    copy = engine.copier(target, source)
    contenders: dict[str, list[Call]] = {
        "tensord": [partial(engine.run, variant) for variant in variants],
        "queued": [partial(engine.run_queued, variant) for variant in variants],
        **work.peers,
        "memcpy": [partial(copy, 1)],
        "memcpy in slices": [partial(copy, engine.threads)],
    }
    times = race(contenders, PEERS, rounds=3 if quick else 9, batch_seconds=0.012)
    times["memcpy"] = min(times["memcpy"], times.pop("memcpy in slices"), key=lambda t: t.seconds)
    return times


def show_size(kib: int) -> str:
    return f"{kib} KiB" if kib % 1024 else f"{kib // 1024} MiB"


def table_row(name: str, kib: int, times: dict[str, Time]) -> str:
    ours = times["tensord"]
    best = min((times[peer] for peer in PEERS), key=lambda time: time.seconds)
    ratio = best.seconds / ours.seconds
    cells = [name, show_size(kib), *(show_time(times[column]) for column in COLUMNS[2:-2])]
    cells.append(f"{ratio:.2f} ± {ratio * (ours.spread + best.spread):.2f}")
    cells.append(f"{times['memcpy'].seconds / ours.seconds:.0%}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--filter", default="", help="a regular expression, such as 'scale 4 KiB'")
    parser.add_argument("--quick", action="store_true", help="3 rounds instead of 9")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    parser.add_argument("--threads", type=int, help="for all contenders; by default all there are")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES_KIB, metavar="KIB")
    parser.add_argument("--odd-shapes", action="store_true", help="other widths and tables")
    args = parser.parse_args()
    chosen = [
        (name, make, kib)
        for name, make in workloads(args.odd_shapes).items()
        for kib in args.sizes
        if re.search(args.filter, f"{name} {show_size(kib)}")
    ]
    if not chosen:
        parser.error(f"no workload matches {args.filter!r}")

    engine = Engine(args.build_dir.resolve(), args.threads)
    torch.set_num_threads(engine.threads)
    setting = (
        f"{engine.description}, {engine.threads} threads; PyTorch {torch.__version__}, "
        f"ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}"
    )
    print(f"{setting}\n\n| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    results = []
    with torch.inference_mode():
        for name, make, kib in chosen:
            times = measure(engine, make(kib << 10), args.quick)
            print(table_row(name, kib, times), flush=True)
            plain = {contender: asdict(time) for contender, time in times.items()}
            results.append({"workload": name, "kib": kib, "times": plain})
    if args.json:
        args.json.write_text(json.dumps({"setting": setting, "results": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
