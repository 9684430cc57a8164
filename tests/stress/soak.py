"""Mixed load from many clients, with every answer checked; also under the sanitizers."""

import asyncio
import concurrent.futures
import contextlib
import logging
import multiprocessing
import re
import statistics
import sys
import threading
import time

import soak_actions
from harness import SANITIZER_REPORT
from soak_client import Client, Tally
from soak_server import soak_server
from trial import Finding, cores, gauges_return, open_files, settle

#: How far the last quarter's memory may lie above the second quarter's.
FLAT_SHARE, FLAT_MIB = 0.05, 16


def for_each_tenant(target, action):
    async def perform():
        for tenant in range(len(target.tokens)):
            async with Client(target, tenant, 0).connected() as client:
                await action(client)

    asyncio.run(perform())


def drive(target, numbers, seed, seconds, rounds):
    """Runs these clients for `seconds`, or else for `rounds` actions each. Returns their Tally."""
    # A write to a call that was cut short is logged, and is no news here.
    logging.getLogger("grpc.aio").setLevel(logging.CRITICAL)
    end = time.monotonic() + (seconds or 0)

    async def work(client):
        await client.work(
            soak_actions.ACTIONS, lambda done: time.monotonic() < end if seconds else done < rounds
        )
        # However the dice fell, each action is done once undisturbed.
        async with client.connected():
            for action in list(soak_actions.ACTIONS)[numbers.index(client.number) :: len(numbers)]:
                await client.perform(action)
        return client.tally

    async def work_all():
        return await asyncio.gather(*(work(Client(target, number, seed)) for number in numbers))

    return total(asyncio.run(work_all()))


def total(tallies):
    result = Tally()
    for tally in tallies:
        result.add(tally)
    return result


def drive_all(target, clients, seed, seconds, rounds):
    """Half of the cores drive, in processes whose end closes whatever grpc.aio has left open."""
    processes = 1 if seconds is None else min(max(cores() // 2, 1), 8)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(processes, context) as pool:
        shares = [range(first, clients, processes) for first in range(processes)]
        futures = [pool.submit(drive, target, share, seed, seconds, rounds) for share in shares]
        return total(future.result() for future in futures)


@contextlib.contextmanager
def memory_samples(server):
    """Yields a list that gets the server's anonymous memory in MiB, four times a second."""
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.25) and server.process.poll() is None:
            samples.append(server.memory_mib("RssAnon"))
            server.metrics()  # So that scrapes too meet the load.

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def memory_is_flat(samples):
    size = len(samples) // 4
    quarters = [statistics.median(samples[i * size : (i + 1) * size]) for i in range(4)]
    ok = quarters[3] <= quarters[1] * (1 + FLAT_SHARE) + FLAT_MIB
    shown = ", ".join(f"{quarter:.0f}" for quarter in quarters)
    return Finding(ok, "memory flat after warm-up", f"each quarter's median: {shown} MiB")


def answers_are_right(tally, metrics):
    for line in tally.wrong[:20]:
        print(line, file=sys.stderr)
    unseen = [a.__name__ for a in soak_actions.ACTIONS if not tally.outcomes[a.__name__, "right"]]
    showed = (
        f"{len(tally.wrong)} wrong in {tally.calls:,} calls; {tally.count('cancel'):,} cancels, "
        f"{tally.count('deadline'):,} deadlines, {tally.count('reset'):,} resets, "
        f"{tally.count('overloaded'):,} refusals for overload, "
        f"{tally.count('too slow'):,} ended as too slow, "
        f"{metrics('tensord_batched_runs_total'):,.0f} runs joined"
    )
    showed += f"; never right: {unseen}" if unseen else ""
    showed += f"; first: {tally.wrong[0]}" if tally.wrong else ""
    return Finding(not tally.wrong and not unseen, "no wrong answer", showed)


def load(server, target, settings, clients, seconds, judge_memory=False):
    files = open_files(server)
    for_each_tenant(target, soak_actions.set_up)
    with memory_samples(server) as samples:
        tally = drive_all(target, clients, settings.seed, seconds, rounds=25)
    yield answers_are_right(tally, server.metrics())
    if judge_memory:
        yield memory_is_flat(samples)
    # A write that was cut short may still be under way.
    settle(lambda: server.metrics()("tensord_open_calls"))
    for_each_tenant(target, soak_actions.clean_up)
    yield gauges_return(server)
    # The slack is for what is opened at first use, and for a scrape's socket.
    left = settle(lambda: max(open_files(server) - files - 8, 0))
    yield Finding(
        not left, "no descriptor left open", f"{files} before, {open_files(server)} after"
    )


def soak(settings, emulated=False):
    clients = 16 if settings.short else 200
    with soak_server(settings, clients, emulated) as (server, target):
        seconds = settings.duration(600, None)
        yield from load(server, target, settings, clients, seconds, not settings.short)


def reports(server):
    """Stops a server, and returns the summaries of what its sanitizer said."""
    server.terminate()
    with contextlib.suppress(AssertionError):  # It fails on a report.
        server.wait()
    log = server.log()
    if found := SANITIZER_REPORT.search(log):
        print(log[found.start() :][:100_000], file=sys.stderr)
        return re.findall(r"^SUMMARY: (.*)", log, re.MULTILINE) or [found[0]]
    code = server.process.returncode
    return [f"exit status {code}"] if code else []


def sanitized(settings):
    """For a build with a sanitizer: the soak on the CPU, and then with emulated GPUs."""
    clients = 16 if settings.short else 48
    for where, emulated in ("CPU", False), ("emulated GPUs", True):
        with soak_server(settings, clients, emulated) as (server, target):
            findings = list(load(server, target, settings, clients, settings.duration(60, None)))
            said = reports(server)
        missed = [finding.showed for finding in findings if not finding.ok]
        showed = f"{len(said)} reports; {'; '.join([*said[:3], *missed] or [findings[0].showed])}"
        yield Finding(not said and not missed, f"{where}: no report, no wrong answer", showed)


def planted_race(settings):
    """Shows that TSan is not blind to what the threads of gRPC do in our code."""
    env = {"PLANT_RACE": "1"}
    with soak_server(settings, 8, env=env) as (server, target):
        for_each_tenant(target, soak_actions.set_up)
        drive_all(target, 8, settings.seed, None, rounds=10)
        server.terminate()
        with contextlib.suppress(AssertionError):
            server.wait()
        seen = "planted_race" in server.log()
    yield Finding(seen, "a planted race is reported", "reported" if seen else "not reported")
