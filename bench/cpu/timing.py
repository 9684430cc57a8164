"""Times several contenders in turns, so that all of them meet the same noise."""

import gc
import itertools
import math
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# A contender this many times slower than the rest cannot be the fastest, so it sits out.
HOPELESS = 4
ROUNDS_FOR_ALL = 2

# The peers at their best: malloc keeps freed memory, on huge pages, as tensord's allocator does.
# Without PyTorch's own setting, what malloc trims off to align a tensor keeps a freed one from
# being used again, and some calls pay for fresh pages.
# OpenMP's threads spin between a contender's calls, but not far into the next one's turn.
ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000"
    ":glibc.malloc.hugetlb=1",
    "THP_MEM_ALLOC_ENABLE": "1",
    "KMP_BLOCKTIME": "2",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Time:
    seconds: float  # For one call: the median of the rounds.
    spread: float  # Half the distance between the rounds' quartiles, as a share of the median.


def restart_for_peers() -> None:
    """Call it before importing the peers, which read their environment once."""
    if not ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ENVIRONMENT)


def show_time(time: Time) -> str:
    value, unit = time.seconds * 1e6, "µs"
    for larger in ("ms", "s"):
        if value >= 999.5:
            value, unit = value / 1000, larger
    return f"{value:.3g} {unit}"


def is_running(task: Path) -> bool:
    try:
        return (task / "stat").read_text().rpartition(") ")[2].startswith("R")
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_for_other_threads() -> None:
    """Returns once the last contender's threads have stopped spinning."""
    me = str(threading.get_native_id())
    deadline = time.monotonic() + 2
    while any(is_running(task) for task in Path("/proc/self/task").iterdir() if task.name != me):
        if time.monotonic() > deadline:
            raise RuntimeError("a contender's threads never go to sleep")
        time.sleep(0.0005)


def race(
    contenders: Mapping[str, Sequence[Callable[[], object]]],
    peers: Sequence[str],
    rounds: int,
    batch_seconds: float,
) -> dict[str, Time]:
    """Each contender has one call for each variant of the input."""
    # Shared, so that nobody meets a variant that another has just brought into the cache.
    variant = 0

    def batch(name: str, count: int) -> float:
        nonlocal variant
        calls = contenders[name]
        chosen = [calls[i % len(calls)] for i in range(variant, variant + count)]
        variant += count if len(calls) > 1 else 0
        start = time.perf_counter()
        for call in chosen:
            call()
        return (time.perf_counter() - start) / count

    times: dict[str, list[float]] = {name: [] for name in contenders}
    running = list(contenders)
    gc.disable()
    for turn in range(rounds):
        if turn == ROUNDS_FOR_ALL:
            best = min(itertools.chain.from_iterable(times[name] for name in peers))
            running = [n for n in running if n not in peers or min(times[n]) < HOPELESS * best]
        first = turn % len(running)
        for name in running[first:] + running[:first]:
            wait_for_other_threads()
            # Untimed: wakes the contender's threads and fills its allocator.
            count, spent = 1, 0.0
            while spent < batch_seconds / 4:
                seconds = batch(name, count)
                spent += seconds * count
                count *= 2
            times[name].append(batch(name, math.ceil(batch_seconds / seconds)))
    gc.enable()

    def summary(seconds: list[float]) -> Time:
        low, median, high = statistics.quantiles(seconds, method="inclusive")
        return Time(median, (high - low) / 2 / median)

    return {name: summary(seconds) for name, seconds in times.items()}
