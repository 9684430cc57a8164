"""Kills the server during durable writes, cuts its power, and fails each of its file operations.

Prints a line for each finding: "ok" or "MISSED", what it must show, and what it showed.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import copy
import errno
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import data_folder
import tensord
from data_folder import KILL, Disk
from harness import Server, wait_until, with_free_ports
from ledger import ROWS, Ledger, WrongError

WRITERS = 4
STARTS = itertools.count()


@contextlib.contextmanager
def running(program, folder, env=None):
    """Gives a server, and kills it afterwards unless it has ended."""
    # An address of its own, so that no call that was meant for an earlier server reaches it.
    address = f"unix:{folder.parent}/{next(STARTS)}.sock"
    flags = ["--listen", address, "--devices", "cpu", "--threads", 2, "--data-dir", folder]
    with Server(program, with_free_ports(flags), env) as server:
        try:
            yield server
        except (WrongError, tensord.TensordError) as wrong:
            state = server.process.poll()
            raise WrongError(f"{wrong}\nexit status {state}, after:\n{server.log()}") from wrong
        finally:
            server.process.kill()
            server.wait()


def check_tidy(folder):
    if strays := data_folder.strays(folder):
        raise WrongError(f"a restart left {strays}")


def kill_rounds(options, scratch, rounds, power):
    chance = random.Random(options.seed)
    disk = Disk(scratch)
    program = options.bin_dir / ("tensord-emulated" if power else "tensord")
    ledgers = [Ledger(f"writer{i}/", [options.seed, i]) for i in range(WRITERS)]
    unacknowledged = unfinished = 0

    def write(ledger, client):
        while ledger.any_write(client):
            pass
        if (error := ledger.errors[-1]).reason:
            raise WrongError(f"a write was refused: {error}")

    def total():
        return sum(ledger.acknowledged for ledger in ledgers)

    with concurrent.futures.ThreadPoolExecutor(WRITERS) as pool:
        for done in range(rounds + 1):
            with running(program, disk.folder, disk.env) as server:
                check_tidy(disk.folder)
                unacknowledged += sum(ledger.check_restarted(server.client) for ledger in ledgers)
                if done == rounds:
                    break
                goal = total() + chance.randint(1, 40)
                writers = [pool.submit(write, ledger, server.client) for ledger in ledgers]
                while total() < goal and not any(writer.done() for writer in writers):
                    time.sleep(0.001)
                time.sleep(chance.uniform(0, 0.003))
                server.check()
                server.process.kill()
                for writer in writers:
                    writer.result()
            unfinished += any(name.endswith(".new") for name in data_folder.file_names(disk.folder))
            if power:
                disk.lose_power(chance)
    return (
        f"{total()} acknowledged writes whole, and {unacknowledged} unacknowledged ones; "
        f"{unfinished} times a file was under way"
    )


def prepare(options, folder):
    """Leaves a folder with a log to replay, and a manifest that is about to be rewritten."""
    ledger = Ledger("", options.seed)
    disk = Disk(folder.parent)
    with running(options.bin_dir / "tensord-emulated", folder, disk.env) as server:
        for write in (ledger.put_table, ledger.update, ledger.put, ledger.load):
            assert write(server.client)
        for name in ("n" * 511 + str(i % 2) for i in range(1000)):
            server.client.put(name, np.int8(1), durable=True)
            server.client.delete(name)
            if (folder / "MANIFEST").stat().st_size > 259 << 10:
                return ledger
    raise WrongError("the manifest did not grow")


def live(server, disk, ledger, stop_cleanly):
    """Every kind of durable work, once. A write that fails must say why, and change nothing."""
    client = server.client

    def update_and_fold(client):
        renames = sum(line.startswith("rename") for line in disk.trace())
        logged = ledger.update(client, ROWS * 5 // 8)

        def over():
            trace = disk.trace()
            failed = any(line.endswith("failed") for line in trace)
            return failed or sum(line.startswith("rename") for line in trace) > renames

        if logged and not any(line.endswith("failed") for line in disk.trace()):
            wait_until(over, "the log is folded")
        return logged

    writes = ledger.update, ledger.put, ledger.store_two_and_release, ledger.load
    writes += update_and_fold, ledger.update, ledger.delete_two, ledger.unload
    for write in writes:
        if write(client):
            continue
        error = ledger.errors[-1]
        if not error.reason:
            return
        if error.reason not in ("DISK_FULL", "DISK_ERROR", "COMMIT_UNCERTAIN", "NOT_RESTORED"):
            raise WrongError(f"a write failed with {error.reason}: {error}")
        try:
            ledger.check_running(client)
        except tensord.TensordError as unread:
            if unread.reason not in ("DISK_FULL", "DISK_ERROR", "NOT_RESTORED"):
                raise
    if stop_cleanly:
        client.close()
        server.terminate()
        if server.wait() not in (0, -signal.SIGKILL):
            raise WrongError(f"the server did not stop cleanly:\n{server.log()}")


def one_fault(options, scratch, first, fault, chance):
    """Returns the trace of a server's life with this fault, after which the power fails."""
    program = options.bin_dir / "tensord-emulated"
    shutil.rmtree(scratch / "life", ignore_errors=True)
    ledger = copy.deepcopy(first) or Ledger("", options.seed)
    if first:
        shutil.copytree(scratch / "first/data", scratch / "life/data")
    disk = Disk(scratch / "life")
    disk.fail(**fault)
    with contextlib.ExitStack() as stack:
        try:
            server = stack.enter_context(running(program, disk.folder, disk.env))
        except AssertionError as refusal:
            expected = "exited with -9" if fault["error"] == KILL else "cannot "
            if expected not in str(refusal):
                raise
        else:
            if first:
                live(server, disk, ledger, stop_cleanly=fault["count"] <= 1)
            else:
                ledger.put(server.client)
    trace = disk.trace()
    disk.lose_power(chance)
    with running(program, disk.folder, disk.env) as server:
        check_tidy(disk.folder)
        ledger.check_restarted(server.client)
        if not ledger.update(server.client):
            raise WrongError(f"after the restart: {ledger.errors[-1]}")
    return trace


def fault_sweep(options, scratch, count, error):
    chance = random.Random(f"{options.seed} {count} {error}")
    hit = collections.Counter()
    for first in (prepare(options, scratch / "first/data"), None):
        fault = {"skip": 0, "count": 0, "error": error}
        places = range(len(one_fault(options, scratch, first, fault, chance)))
        for skip in chance.sample(places, 3 if first else 1) if options.short else places:
            try:
                trace = one_fault(
                    options, scratch, first, fault | {"skip": skip, "count": count}, chance
                )
            except (WrongError, tensord.TensordError, AssertionError) as wrong:
                raise WrongError(f"with a fault at operation {skip}: {wrong}") from wrong
            hit.update([line.partition(":")[0] for line in trace if line.endswith("failed")][:1])
    if not hit:
        raise WrongError("no fault was reached")
    kinds = ", ".join(f"{times} {kind}" for kind, times in hit.most_common())
    return f"{hit.total()} operations ({kinds}); no loss, and no torn value"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["kill", "faults"])
    parser.add_argument("--bin-dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true")
    options = parser.parse_args()
    rounds = 4 if options.short else 200
    whole = "every acknowledged write is whole"
    parts = {
        "kill": [
            (f"{rounds} x kill -9: {whole}", kill_rounds, rounds, False),
            (f"{rounds} x loss of power: {whole}", kill_rounds, rounds, True),
        ],
        "faults": [
            (f"an I/O error at each file operation: {whole}", fault_sweep, 1, errno.EIO),
            (f"a full disk from each one on: {whole}", fault_sweep, 10**9, errno.ENOSPC),
            (f"loss of power at each one: {whole}", fault_sweep, 1, KILL),
        ],
    }
    missed = False
    for must, part, *arguments in parts[options.trial]:
        with tempfile.TemporaryDirectory(prefix="tensord-durability-") as scratch:
            try:
                print("ok", must, part(options, Path(scratch), *arguments), sep="\t", flush=True)
            except (WrongError, tensord.TensordError, AssertionError) as wrong:
                missed = True
                print(wrong, file=sys.stderr)
                print("MISSED", must, str(wrong).partition("\n")[0], sep="\t", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
