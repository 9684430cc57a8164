"""What the trials share: their settings, their findings, and readings of a server."""

import asyncio
import contextlib
import dataclasses
import math
import os
import re
import time
from pathlib import Path

import grpc

from harness import PATIENCE, Server, with_free_ports

#: Gauges that do not count what clients have left behind.
SETTINGS = re.compile(r"limit|quota|_info$")


@dataclasses.dataclass(frozen=True)
class Settings:
    bin_dir: Path
    seed: int = 1
    #: CI's version: small, and judged on counts and answers alone.
    short: bool = False
    #: Replaces a trial's own duration.
    seconds: float | None = None

    def duration(self, full, short):
        return self.seconds or (short if self.short else full)

    def serve(self, *flags, emulated=False, env=None):
        if emulated:
            return Server(self.bin_dir / "tensord-emulated", with_free_ports(flags), env)
        return Server(self.bin_dir / "tensord", with_free_ports(["--devices", "cpu", *flags]), env)


@dataclasses.dataclass(frozen=True)
class Finding:
    ok: bool
    must: str
    showed: str


def cores():
    return len(os.sched_getaffinity(0))


def connect(address, credentials=None):
    """Returns an asyncio channel with a connection of its own."""
    options = [
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.max_receive_message_length", -1),
    ]
    if credentials:
        options.append(("grpc.ssl_target_name_override", "localhost"))
        return grpc.aio.secure_channel(address, credentials, options)
    return grpc.aio.insecure_channel(address, options)


@contextlib.contextmanager
def own_cancellation_as_failure():
    """grpc.aio cancels a call whose write has failed, and reports that as the task's cancelling."""
    try:
        yield
    except asyncio.CancelledError:
        if asyncio.current_task().cancelling():
            raise
        nothing = grpc.aio.Metadata()
        code = grpc.StatusCode.CANCELLED
        raise grpc.aio.AioRpcError(code, nothing, nothing, "a write failed") from None


def from_server(failure):
    """Whether a handler gave this status, and not gRPC on either side."""
    return any(key == "grpc-status-details-bin" for key, _ in failure.trailing_metadata() or ())


def cpu_seconds(server):
    """The time that all of a server's threads have run, those that have ended too."""
    process_clock = (~server.process.pid << 3) | 2  # What clock_getcpuclockid gives on Linux.
    return time.clock_gettime(process_clock)


def open_files(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def raised_gauges(server):
    """Returns the gauges that are not zero, with their values."""
    metrics = server.metrics()
    gauges = set(re.findall(r"^# TYPE (tensord_\w+) gauge$", metrics.text, re.MULTILINE))
    assert "tensord_open_calls" in gauges
    return {
        f"{name}{labels or ''}": value
        for name, labels, value in metrics.samples
        if name in gauges and value and not SETTINGS.search(name)
    }


def settle(read, patience=PATIENCE / 2, interval=0.02):
    """Returns the first false value of `read()`, or else its last."""
    deadline = time.monotonic() + patience
    while (value := read()) and time.monotonic() < deadline:
        time.sleep(interval)
    return value


def gauges_return(server, patience=PATIENCE / 2):
    raised = settle(lambda: raised_gauges(server), patience)
    return Finding(not raised, "all gauges back to zero", str(raised or "all zero"))


def percentile(samples, share):
    return sorted(samples)[math.ceil(share * len(samples)) - 1] if samples else math.nan
