"""A lookup of 256 ids, beside NumPy's take in Triton's Python back end and under PyTriton."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Any

import numpy as np
import peer
import servers
import tritonclient.grpc
from comparison import Bench, Load
from ratios import record
from servers import Target

ROWS = 1 << 20
#: perf_analyzer makes a region of shared memory for each.
REQUESTS = 256
SECONDS = 2
TRIAL_SECONDS = 1.2


def write_our_models(folder: Path, table: Any) -> None:
    folder.mkdir()
    tensor = {"dtype": "F32", "shape": table.shape, "data_offsets": [0, table.nbytes]}
    header = json.dumps({"w": tensor}).encode().ljust(120)
    with (folder / "table.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        table.tofile(file)
    graph = {
        "inputs": [{"name": "ids", "dtype": "int64", "shape": [-1, peer.IDS]}],
        "constants": [{"name": "w", "ref": "table/w"}],
        "nodes": [{"op": "lookup_table", "inputs": ["w", "ids"], "outputs": ["rows"]}],
    }
    (folder / "lookup.json").write_text(json.dumps({"max_batch": peer.MAX_BATCH, "graph": graph}))


def write_their_models(folder: Path, table: Path, setups: list[peer.Setup]) -> None:
    for setup in setups:
        (folder / setup.name / "1").mkdir(parents=True)
        shutil.copy(
            Path(__file__).with_name("lookup_backend.py"), folder / setup.name / "1/model.py"
        )
        lines = [
            f'backend: "python" max_batch_size: {peer.MAX_BATCH}',
            f'input {{name: "ids" data_type: TYPE_INT64 dims: [{peer.IDS}]}}',
            f'output {{name: "rows" data_type: TYPE_FP32 dims: [{peer.IDS}, {peer.WIDTH}]}}',
            f"instance_group {{count: {setup.instances} kind: KIND_CPU}}",
            f'parameters {{key: "table" value {{string_value: "{table}"}}}}',
        ]
        if setup.delay_us is not None:
            lines.append(f"dynamic_batching {{max_queue_delay_microseconds: {setup.delay_us}}}")
        (folder / setup.name / "config.pbtxt").write_text("\n".join(lines))


def check_shared_answers(target: Target, load: Load) -> None:
    """perf_analyzer does not look at what arrives in its regions."""
    sent, wanted = load.requests[0]["ids"].nbytes, load.expected[0]
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(tritonclient.grpc.InferenceServerClient(target.address))
        region = SharedMemory(create=True, size=sent + wanted.nbytes)
        stack.callback(region.close)
        stack.callback(region.unlink)
        name, memory = region.name, region.buf
        assert memory is not None
        client.register_system_shared_memory(name, f"/{name}", sent + wanted.nbytes)
        stack.callback(client.unregister_system_shared_memory, name)
        ids = tritonclient.grpc.InferInput("ids", [1, peer.IDS], "INT64")
        ids.set_shared_memory(name, sent)
        rows = tritonclient.grpc.InferRequestedOutput("rows")
        rows.set_shared_memory(name, wanted.nbytes, offset=sent)
        for request, wanted in zip(load.requests, load.expected, strict=True):
            memory[:sent] = request["ids"].tobytes()
            client.infer(target.model, [ids], outputs=[rows])
            if bytes(memory[sent:]) != wanted.tobytes():
                sys.exit(f"{target.model} at {target.address} gives wrong answers in a region")


def compare(bench: Bench, load: Load, ours: Target, setups: dict[str, Target], row: str) -> None:
    ratios = bench.compare(load, ours, setups)
    record("served lookup throughput", row, ratios.per_second)
    record("served lookup p99", row, 1 / ratios.p99_ms)


def run(bench: Bench) -> None:
    options, work, env = bench.options, bench.work, bench.env
    random = np.random.default_rng(0)
    table = random.random((ROWS, peer.WIDTH), np.float32)
    ids = random.integers(ROWS, size=(REQUESTS, 1, peer.IDS))
    requests, seconds = [{"ids": each} for each in ids], options.seconds or SECONDS
    load = Load("lookup", requests, "rows", [*table[ids]], 0, seconds, TRIAL_SECONDS)
    # Each server maps its table from a file.
    our_models, their_models, npy = work / "our-lookup", work / "their-lookup", work / "table.npy"
    write_our_models(our_models, table)
    np.save(npy, table)
    plain, proxied = peer.lookup_setups(options.threads), peer.proxied_setups(options.threads)
    write_their_models(their_models, npy, plain)
    os.sync()  # Or the writing would go on beside the first turns.

    def of_back_end(address: str) -> dict[str, Target]:
        return {f"the Python back end, {setup}": Target(address, setup.name) for setup in plain}

    if "lookup" in options.workloads:
        with (
            servers.tensord(options.server, our_models, "lookup", options.threads) as ours,
            servers.triton(their_models, env) as theirs,
            servers.pytriton("lookup", npy, proxied, options.threads, work, env) as proxy,
        ):
            setups = {f"PyTriton, {setup}": Target(proxy, setup.name) for setup in proxied}
            compare(bench, load, ours, of_back_end(theirs) | setups, "256 ids")
    if "shared-lookup" in options.workloads:
        flags = ["--shared-memory", "system"]
        load = dataclasses.replace(load, title="lookup in shared memory", flags=flags)
        with (
            servers.tensord(options.server, our_models, "lookup", options.threads, True) as ours,
            servers.triton(their_models, env, local=True) as theirs,
        ):
            for target in (ours, *of_back_end(theirs).values()):
                check_shared_answers(target, load)
            compare(bench, load, ours, of_back_end(theirs), "256 ids, shared memory")
