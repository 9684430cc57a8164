"""Times durable updates and restarts, beside a bare write and sync on the same disk."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from local_server import local_server

import tensord

WIDTH, UPDATED_ROWS, CALLS = 64, 16, 200


def milliseconds(call: Callable[[], object], times: int = 1) -> float:
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return 1000 * statistics.median(samples)


def row(what: str, took: float) -> None:
    print(f"| {what} | {took:.2f} |", flush=True)


def updater(client: tensord.Client, rows: int) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    values, table = np.ones((UPDATED_ROWS, WIDTH), np.float32), tensord.Ref("w")
    return lambda: client.run(
        "update_rows", table, rng.integers(0, rows, UPDATED_ROWS), values, store_as="w"
    )


def time_table(program: Path, folder: Path, mib: int) -> None:
    table = np.ones((mib << 12, WIDTH), np.float32)
    what = f"`update_rows`, {UPDATED_ROWS} rows of a {mib} MiB table"
    with local_server(program, 2, "--data-dir", str(folder)) as server:
        client = server.client
        client.put("w", table)
        row(f"{what}, not durable", milliseconds(updater(client, len(table)), CALLS))
        row(f"durable put of {mib} MiB", milliseconds(lambda: client.put("w", table, durable=True)))
        row(f"{what}, durable", milliseconds(updater(client, len(table)), CALLS))
    start = time.perf_counter()
    with local_server(program, 2, "--data-dir", str(folder)) as server:
        row("restart with that table, until it listens", 1000 * (time.perf_counter() - start))
        server.client.list()
        update = updater(server.client, len(table))
        row("the first update then, with the check", milliseconds(update))
        row("later updates", milliseconds(update, CALLS))


def time_many(program: Path, folder: Path, count: int) -> None:
    x = np.ones(WIDTH, np.float32)
    with local_server(program, 2, "--data-dir", str(folder)) as server:
        client = server.client

        def put() -> None:
            client.put("x", x, durable=True)

        row(f"durable put of {x.nbytes} bytes", milliseconds(put, CALLS))
        for first in range(0, count, 1000):
            names = [f"t{first + i}" for i in range(1000)]
            split = tensord.Node("split", "x", names, num_outputs=len(names))
            client.run([split], x=np.arange(1000), store_as=names, durable=True)
        row(f"the same beside {count:,} tensors", milliseconds(put, CALLS))
    start = time.perf_counter()
    with local_server(program, 2, "--data-dir", str(folder)):
        row("restart with those", 1000 * (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="on the disk to measure")
    parser.add_argument("--server", type=Path, required=True)
    parser.add_argument("--table-mib", type=int, nargs="*", default=[1, 1024])
    parser.add_argument("--tensors", type=int, default=100000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        print("| what | ms |\n|---|---|")
        with Path(scratch, "bare").open("wb", buffering=0) as bare:

            def append() -> None:
                bare.write(bytes(4096))
                os.fdatasync(bare.fileno())

            row("appending 4 KiB to a file and syncing it", milliseconds(append, CALLS))
        for mib in options.table_mib:
            time_table(options.server, Path(scratch, str(mib)), mib)
        if options.tensors:
            time_many(options.server, Path(scratch, "many"), options.tensors)


if __name__ == "__main__":
    main()
