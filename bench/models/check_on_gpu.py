"""Runs models on a server's first GPU, and holds them to the results of that server's CPU.

A step of scripts/gpu-check. Without --models, it runs a small model of each kind.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# From a checkout or an archive, with no package of ours installed.
CLIENT = Path(__file__).resolve().parents[2] / "client"
sys.path[:0] = [str(CLIENT / "python"), str(CLIENT / "examples")]

try:
    import numpy as np
    import ranker
    from samples import FLOAT32_TOLERANCE, INT8_TOLERANCE, deviation, feed_for
    from small_models import SMALL_MODELS, VOCABULARY

    import tensord
except ModuleNotFoundError as missing:
    print(f"Skipped: it needs numpy, grpcio and onnx, and Python lacks {missing.name}")
    sys.exit()

GPU = "cuda:0"
REAL_MODELS = ("minilm", "minilm_int8", "cross_encoder", "resnet18", "resnet50", "distilgpt2")
# Batch, length, and the length of a decoder's past.
SIZES = ((1, 1, 6), (3, 7, 0))

Loaded = Iterator[tuple[str, tensord.Program, list[Any]]]


def small_models(client: tensord.Client) -> Loaded:
    for name, make in SMALL_MODELS.items():
        program = client.load("checked", make())
        yield name, program, [feed_for(program.inputs, *size, VOCABULARY) for size in SIZES]
    rng, rows = np.random.default_rng(0), 1000
    program = ranker.load_ranker(client, ranker.random_weights(rng, rows), GPU)
    yield "ranker", program, [ranker.random_candidates(rng, rows, batch) for batch in (1, 20)]


def real_models(client: tensord.Client, folder: Path) -> Loaded:
    for name in REAL_MODELS:
        if (path := folder / f"{name}.onnx").exists():
            program = client.load("checked", path)
            yield name, program, [feed_for(program.inputs, *size) for size in SIZES]
        else:
            print(f"| {name} | | skipped: it is not in the folder |")


def check(
    client: tensord.Client, program: tensord.Program, feed: Any, tolerance: float, run: bool
) -> str:
    plan = client.explain(program, **feed, device=GPU)
    if plan.note or {part.device for part in plan.parts} != {GPU}:
        return f"FAILED: it does not plan wholly onto {GPU}. {plan.note}"
    if not run:
        return f"planned in {len(plan.steps)} steps, and not run"
    outputs = list(program.outputs)
    expected = program(**feed, outputs=outputs, device="cpu")
    # The first run uploads the weights, and a later one may replay a graph.
    for _ in range(3):
        start = time.perf_counter()
        found = program(**feed, outputs=outputs, device=GPU)
        seconds = time.perf_counter() - start
        apart = np.max(list(map(deviation, found, expected)))
        if not apart <= tolerance:
            return f"FAILED: {apart:.2g} of its scale from the CPU's result"
    return f"{apart:.1e} of its scale from the CPU's result; a call takes {seconds * 1000:.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--models", type=Path, help="a folder that export.py has filled")
    parser.add_argument("--plan-only", action="store_true")
    arguments = parser.parse_args()
    print("| model | first input | outcome |\n|---|---|---|")
    outcomes = []
    with tensord.connect(arguments.address) as client:
        models = real_models(client, arguments.models) if arguments.models else small_models(client)
        for name, program, feeds in models:
            tolerance = INT8_TOLERANCE if name.endswith("int8") else FLOAT32_TOLERANCE
            for feed in feeds:
                try:
                    outcomes.append(
                        check(client, program, feed, tolerance, not arguments.plan_only)
                    )
                except tensord.TensordError as error:
                    outcomes.append(f"FAILED: {error}")
                print(
                    f"| {name} | {next(iter(feed.values())).shape} | {outcomes[-1]} |", flush=True
                )
            client.unload(program)
        client.delete(prefix="ranker/")
    if not outcomes:
        sys.exit(f"{arguments.models} holds none of the models; ./dev export writes them")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    main()
