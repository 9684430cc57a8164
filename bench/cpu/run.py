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
import torch
from engine import Array, Engine
from peers import PEERS, prepare_peers
from report import EMBEDDING, SEQUENTIAL, Scores, beside, print_head, print_row, print_table
from workloads import Call, Workload, workloads

SIZES_KIB = (4, 64, 1024, 16 * 1024, 256 * 1024)
LARGE_KIB = 16 * 1024
TIMED = ("tensord", "queued", *PEERS, "memcpy")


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
    contenders: dict[str, list[Call]] = {
        "tensord": [partial(engine.run, variant) for variant in variants],
        "queued": [partial(engine.run_queued, variant) for variant in variants],
        **work.peers,
        **engine.copiers(work.size),
    }
    times = race(contenders, PEERS, rounds=3 if quick else 9, batch_seconds=0.012)
    times["memcpy"] = min(times["memcpy"], times.pop("memcpy in slices"), key=lambda t: t.seconds)
    return times


def show_size(kib: int) -> str:
    return f"{kib} KiB" if kib % 1024 else f"{kib // 1024} MiB"


def long_row(name: str, kib: int, times: dict[str, Time]) -> list[object]:
    ours = times["tensord"]
    return [
        name,
        show_size(kib),
        *(show_time(times[column]) for column in TIMED),
        beside(ours, *(times[peer] for peer in PEERS)),
        f"{times['memcpy'].seconds / ours.seconds:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--filter", default="", help="a regular expression, such as 'scale 4 KiB'")
    parser.add_argument("--quick", action="store_true", help="3 rounds instead of 9")
    parser.add_argument("--long", action="store_true", help="every contender's time")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    parser.add_argument("--threads", type=int, help="for all contenders; by default all there are")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES_KIB, metavar="KIB")
    parser.add_argument("--odd-shapes", action="store_true", help="other widths and tables")
    args = parser.parse_args()
    makers = workloads(args.odd_shapes)
    chosen = {
        name: kibs
        for name in makers
        if (kibs := [k for k in args.sizes if re.search(args.filter, f"{name} {show_size(k)}")])
    }
    if not chosen:
        parser.error(f"no workload matches {args.filter!r}")

    engine = Engine(args.build_dir.resolve(), args.threads)
    setting = prepare_peers(engine.description, engine.threads)
    print(setting)
    if args.long:
        print_head(["workload", "size", *TIMED, "vs best peer", "of memcpy"])
    else:
        print_head(["beside the best peer", *map(show_size, args.sizes), "the last: tensord"])
    large = [kib for kib in args.sizes if kib >= LARGE_KIB]
    scores, results, copy_rows = Scores(), [], []
    for name, kibs in chosen.items():
        ratios, shares = {}, {}
        for kib in kibs:
            with torch.inference_mode():
                work = makers[name](kib << 10)
                times = measure(engine, work, args.quick)
            ours, row = times["tensord"], f"{name}, {show_size(kib)}"
            ratios[kib] = scores.add(EMBEDDING, row, beside(ours, *(times[peer] for peer in PEERS)))
            if work.sequential and kib in large:
                shares[kib] = scores.add(SEQUENTIAL, row, beside(ours, times["memcpy"]))
            if args.long:
                print_row(long_row(name, kib, times))
            plain = {contender: asdict(time) for contender, time in times.items()}
            results.append({"workload": name, "kib": kib, "times": plain})
        if not args.long:
            print_row([name, *(ratios.get(kib, "") for kib in args.sizes), show_time(ours)])
        if shares:
            copy_rows.append([name, *(shares.get(kib, "") for kib in large)])
    print_table(["beside memcpy", *map(show_size, large)], copy_rows)
    scores.print_summary()
    if args.json:
        args.json.write_text(json.dumps({"setting": setting, "results": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
