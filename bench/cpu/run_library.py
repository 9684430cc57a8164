"""Times the operator library beside its peers and memcpy; prints Markdown."""

import argparse
import importlib
import os
import re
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
from engine import Array, Engine
from graphs import Graphs
from library.case import ROWS, Case
from peers import PEERS, prepare_peers
from report import (
    CHAINS_COMPILED,
    CHAINS_EAGER,
    SEQUENTIAL,
    Scores,
    beside,
    print_head,
    print_row,
    print_table,
)

SIZES = ("small", "medium", "large")
COMPILED = "torch.compile"
TIMED = ("tensord", *PEERS, COMPILED)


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


def peer_calls(case: Case, threads: int, compiles: bool) -> dict[str, Callable[[], Any]]:
    arrays = [*case.inputs.values(), *case.constants.values()]
    calls: dict[str, Callable[[], Any]] = {}
    if case.torch:
        calls["PyTorch"] = partial(case.torch, *map(torch.from_numpy, arrays))
    if case.torch and compiles:
        torch.compiler.reset()
        compiled = torch.compile(case.torch, fullgraph=True, dynamic=False)
        calls[COMPILED] = partial(compiled, *map(torch.from_numpy, arrays))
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


class Bench:
    """Measures rows, and keeps those that belong in the tables after the first."""

    def __init__(self, build_dir: Path, threads: int | None, rounds: int, long: bool) -> None:
        self.graphs = Graphs(build_dir, threads)
        self.copier = Engine(build_dir, threads)
        self.rounds = rounds
        self.long = long
        self.scores = Scores()
        self.chain_rows: list[list[object]] = []
        self.copy_rows: list[list[object]] = []

    def measure(self, name: str, case: Case, compiles: bool, copies: bool) -> dict[str, Time]:
        self.graphs.describe(case.nodes, case.inputs, case.constants)
        self.graphs.compile()
        ours, calls = self.graphs.results(), peer_calls(case, self.graphs.threads, compiles)
        for peer, call in calls.items():
            if not agree(ours, call(), case.tolerance):
                raise SystemExit(f"{name}: tensord and {peer} disagree")
        contenders = {"tensord": [self.graphs.run]} | {peer: [call] for peer, call in calls.items()}
        # A copy that reads and writes as many bytes in all.
        moved = sum(x.nbytes for x in [*case.inputs.values(), *ours])
        copiers = self.copier.copiers(moved // 2) if copies else {}
        # Both of PyTorch's times count for a chain, so neither may sit out.
        rivals = ["ONNX Runtime"] if compiles else list(calls)
        return race({**contenders, **copiers}, rivals, self.rounds, batch_seconds=0.01)

    def run_row(self, name: str, sizes: list[str]) -> None:
        row = ROWS[name]
        is_chain = row.group == CHAINS_EAGER
        ratios, compiled = {}, {}
        for size in sizes:
            case, label = row.make(SIZES.index(size)), f"{name}, {size}"
            times = self.measure(name, case, is_chain, row.sequential and size == "large")
            ours = times["tensord"]
            peers = ["PyTorch"] if is_chain else [peer for peer in PEERS if peer in times]
            ratio = beside(ours, *(times[peer] for peer in peers))
            ratios[size] = self.scores.add(row.group, label, ratio)
            if is_chain:
                ratio = beside(ours, times[COMPILED])
                compiled[size] = self.scores.add(CHAINS_COMPILED, label, ratio)
            if "memcpy" in times:
                ratio = beside(ours, times["memcpy"], times["memcpy in slices"])
                self.copy_rows.append([name, self.scores.add(SEQUENTIAL, label, ratio)])
            shape = " x ".join(map(str, next(iter(case.inputs.values())).shape))
            if self.long:
                shown = [show_time(times[column]) if column in times else "" for column in TIMED]
                print_row([name, size, shape, *shown, "" if is_chain else ratios[size]])
        cells = [ratios.get(size, "") for size in SIZES]
        if is_chain:
            self.chain_rows.append([name, "eager", *cells])
            self.chain_rows.append(["", "compiled", *(compiled.get(size, "") for size in SIZES)])
        elif not self.long:
            print_row([name, *cells, shape, show_time(ours)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--filter", default="", help="a regular expression: 'softmax large'")
    parser.add_argument("--quick", action="store_true", help="3 rounds instead of 7")
    parser.add_argument("--long", action="store_true", help="every contender's time")
    parser.add_argument("--threads", type=int, help="for all contenders; by default all there are")
    args = parser.parse_args()
    for file in sorted(Path(__file__).with_name("library").glob("[a-z]*.py")):
        importlib.import_module(f"library.{file.stem}")
    chosen = {
        name: sizes
        for name in ROWS
        if (sizes := [size for size in SIZES if re.search(args.filter, f"{name} {size}")])
    }
    if not chosen:
        parser.error(f"no row matches {args.filter!r}")

    build_dir = args.build_dir.resolve()
    # Compiling takes seconds for each chain and size. It starts no helpers, which would linger.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(build_dir / "torch-compile")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    bench = Bench(build_dir, args.threads, 3 if args.quick else 7, args.long)
    print(prepare_peers(bench.graphs.description, bench.graphs.threads))
    if args.long:
        print_head(["operator", "size", "first input", *TIMED, "vs best peer"])
    elif any(ROWS[name].group != CHAINS_EAGER for name in chosen):
        print_head(["beside the best peer", *SIZES, "the last: first input", "tensord"])
    with torch.inference_mode():
        for name, sizes in chosen.items():
            bench.run_row(name, sizes)
    print_table(["fused chain", "beside PyTorch", *SIZES], bench.chain_rows)
    print_table(["beside memcpy", "large"], bench.copy_rows)
    bench.scores.print_summary()


if __name__ == "__main__":
    main()
