"""Times the same calls, in turns, on an open server and on ones with a token, TLS or traces."""

import contextlib
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
from trace_sink import trace_sink

from tensord.v1 import tensor_service_pb2 as pb

TOKEN = secrets.token_hex(24)


@contextlib.contextmanager
def served(program: str, flags: list[str], ca: bytes | None) -> Iterator[Callable[[bytes], bytes]]:
    """Yields a function that sends a serialised run to a new server."""
    command = [program, "--devices", "cpu", "--listen", "127.0.0.1:0", "--metrics-listen", "off"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"listening on .*:(\d+)", line) for line in process.stderr or ())
            address = f"localhost:{next(filter(None, found))[1]}"
            trust = grpc.ssl_channel_credentials(ca)
            with (
                grpc.secure_channel(address, trust) if ca else grpc.insecure_channel(address) as way
            ):
                run = way.unary_unary("/tensord.v1.TensorService/Run")  # type: ignore[var-annotated]
                headers = (("authorization", f"Bearer {TOKEN}"),) if "--token" in flags else None
                yield lambda message: run(message, 60, headers)
        finally:
            process.kill()


def median_seconds(
    runs: list[Callable[[bytes], bytes]], message: bytes, turn: int, seconds: float
) -> list[float]:
    samples: list[list[float]] = [[] for _ in runs]
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for run, times in zip(runs, samples, strict=True):
            for _ in range(turn):
                start = time.perf_counter()
                run(message)
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def main(program: str, seconds: str = "10") -> None:
    tiny, large = pb.RunRequest(op="neg"), pb.RunRequest(op="reduce_sum")
    tiny.inputs.add(dtype="float32", shape=[4], data=bytes(16))
    large.inputs.add(dtype="float32", shape=[4 << 20], data=bytes(16 << 20))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cert, key = f"{folder}/cert.pem", f"{folder}/key.pem"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost"
        subprocess.run(
            [*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
        )
        token = ["--token", TOKEN]
        sink = stack.enter_context(trace_sink())
        servers = {
            "open": ([], None),
            "token": (token, None),
            "token, 4 MiB window": ([*token, "--stream-window", "4MiB"], None),
            "token and TLS": (
                [*token, "--tls-cert", cert, "--tls-key", key],
                Path(cert).read_bytes(),
            ),
            "open and traced": (["--otlp-endpoint", sink.endpoint], None),
        }
        runs = [stack.enter_context(served(program, *each)) for each in servers.values()]
        latencies = median_seconds(runs, tiny.SerializeToString(), 50, float(seconds))
        uploads = median_seconds(runs, large.SerializeToString(), 2, float(seconds))
    if not sink.exports:
        sys.exit("the traced server sent no span")
    print("| server | tiny `Run`, µs | `Run` with 16 MiB, ms |\n|---|---|---|")
    for name, latency, upload in zip(servers, latencies, uploads, strict=True):
        print(f"| {name} | {latency * 1e6:.0f} | {upload * 1e3:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
