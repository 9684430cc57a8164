"""A server process for a benchmark, and calls that keep the reply's timing."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from samples import Array
from timing import ENVIRONMENT

import tensord
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb


@dataclass(frozen=True)
class LocalServer:
    pid: int
    client: tensord.Client
    stub: Any
    log: list[str]  # The lines that it has written since it began to listen.


def plain_environment() -> dict[str, str]:
    """Without the settings that speed up the peers in this process."""
    return {name: value for name, value in os.environ.items() if name not in ENVIRONMENT}


@contextlib.contextmanager
def local_server(
    program: Path, threads: int, *flags: str, devices: str = "cpu"
) -> Iterator[LocalServer]:
    """Returns as soon as the server listens."""
    command = [str(program), "--devices", devices, "--threads", str(threads), *flags]
    command += ["--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=plain_environment())
    assert process.stderr
    try:
        log = ""
        while not (listening := re.search(r"listening on (\S+)", log)):
            line = process.stderr.readline()
            if not line:
                sys.exit(f"{log}{program} did not start")
            log += line
        later: list[str] = []
        threading.Thread(target=later.extend, args=[process.stderr], daemon=True).start()
        channel = grpc.insecure_channel(listening[1], [("grpc.max_receive_message_length", -1)])
        with tensord.Client(channel, timeout=120) as client:
            yield LocalServer(process.pid, client, Stub(channel), later)
    finally:
        process.kill()
        process.wait()


def run_request(program: str, inputs: Mapping[str, Array | tensord.RemoteArray]) -> pb.RunRequest:
    request = pb.RunRequest(program=program, encoding="data")
    for name, x in inputs.items():
        if isinstance(x, tensord.RemoteArray):
            request.inputs.add(name=name, ref=x.name)
        else:
            request.inputs.add(name=name, dtype=x.dtype.name, shape=x.shape, data=x.tobytes())
    return request


def first_output(reply: pb.RunResponse) -> Array:
    tensor = reply.outputs[0]
    return np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape)
