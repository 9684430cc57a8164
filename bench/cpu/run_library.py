"""Times the operator library beside PyTorch, ONNX Runtime and NumPy; prints Markdown."""

import argparse
import importlib
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing import Time, race, restart_for_peers, show_time

if __name__ == "__main__":
    restart_for_peers()

import numpy as np
import onnx
import onnxruntime
import torch
from engine import Array
from graphs import Graphs
from library.case import ROWS, Case

PEERS = ("PyTorch", "ONNX Runtime", "NumPy")
SIZES = ("small", "medium", "large")


def onnx_call(case: Case, threads: int) -> Callable[[], Any]:
    helper, nodes = onnx.helper, case.onnx_nodes or case.nodes
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in case.inputs.items()
    ]
    names = [name for name in nodes[-1].output if name]
    outputs = [helper.make_empty_tensor_value_info(name) for name in names]
    stored = [onnx.numpy_helper.from_array(x, name) for name, x in case.constants.items()]
    opsets = [helper.make_opsetid("", case.opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "bench", inputs, outputs, stored)
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, names, dict(case.inputs))


def peer_calls(case: Case, threads: int) -> dict[str, Callable[[], Any]]:
    arrays = [*case.inputs.values(), *case.constants.values()]
    calls: dict[str, Callable[[], Any]] = {}
    if case.torch:
        calls["PyTorch"] = partial(case.torch, *map(torch.from_numpy, arrays))
    if case.onnx_nodes is None or case.onnx_nodes:
        calls["ONNX Runtime"] = onnx_call(case, threads)
    if case.numpy:
        calls["NumPy"] = partial(case.numpy, *arrays)
    return calls


def agree(ours: list[Array], outputs: Any, tolerance: float) -> bool:
    theirs = [np.asarray(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    if [y.size for y in theirs] != [y.size for y in ours]:
        return False
    return all(
        np.allclose(a, b.ravel(), 0, tolerance * float(np.abs(b).max()))
        if a.dtype.kind == "f"
        else np.array_equal(a, b.ravel())
        for a, b in zip(ours, theirs, strict=True)
    )


def measure(graphs: Graphs, name: str, case: Case, rounds: int) -> dict[str, Time]:
    graphs.describe(case.nodes, case.inputs, case.constants)
    graphs.compile()
    ours, calls = graphs.results(), peer_calls(case, graphs.threads)
    for peer, call in calls.items():
        if not agree(ours, call(), case.tolerance):
            raise SystemExit(f"{name}: tensord and {peer} disagree")
    contenders = {"tensord": [graphs.run]} | {peer: [call] for peer, call in calls.items()}
    return race(contenders, list(calls), rounds, batch_seconds=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--filter", default="", help="a regular expression: 'softmax large'")
    parser.add_argument("--quick", action="store_true", help="3 rounds instead of 7")
    parser.add_argument("--threads", type=int, help="for all contenders; by default all there are")
    args = parser.parse_args()
    for file in sorted(Path(__file__).with_name("library").glob("[a-z]*.py")):
        importlib.import_module(f"library.{file.stem}")
    chosen = [(n, s) for n in ROWS for s in range(3) if re.search(args.filter, f"{n} {SIZES[s]}")]
    if not chosen:
        parser.error(f"no row matches {args.filter!r}")

    graphs = Graphs(args.build_dir.resolve(), args.threads)
    torch.set_num_threads(graphs.threads)
    print(
        f"{graphs.description}, {graphs.threads} threads; PyTorch {torch.__version__}, "
        f"ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}\n\n"
        f"| operator | size | first input | tensord | {' | '.join(PEERS)} | vs best peer |\n"
        f"|---|---|---|{'--:|' * 5}"
    )
    ratios: dict[str, float] = {}
    chains: list[str] = []
    with torch.inference_mode():
        for name, size in chosen:
            case = ROWS[name](size)
            times = measure(graphs, name, case, rounds=3 if args.quick else 7)
            ours = times.pop("tensord")
            best = min(times.values(), key=lambda time: time.seconds)
            ratio = best.seconds / ours.seconds
            shape = " x ".join(map(str, next(iter(case.inputs.values())).shape))
            cells = [name, SIZES[size], shape, show_time(ours)]
            cells += [show_time(times[peer]) if peer in times else "" for peer in PEERS]
            cells.append(f"{ratio:.2f} ± {ratio * (ours.spread + best.spread):.2f}")
            print(f"| {' | '.join(cells)} |", flush=True)
            if case.is_chain:
                eager = times["PyTorch"].seconds / ours.seconds
                chains.append(f"{name}, {SIZES[size]}: {eager:.2f}x PyTorch eager.")
            else:
                ratios[f"{name}, {SIZES[size]}"] = ratio
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"\nGeometric mean of {len(ratios)} rows: "
            f"{statistics.geometric_mean(ratios.values()):.2f}. "
            f"Below 1: {sum(ratio < 1 for ratio in ratios.values())}. "
            f"Lowest: {ratios[worst]:.2f} ({worst})."
        )
    print(*chains, sep="\n")


if __name__ == "__main__":
    main()
