"""Starts tensord, Triton and PyTriton on this machine, and drives each with perf_analyzer."""

import contextlib
import csv
import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import peer
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

PATIENCE = 180


class NotReadyError(Exception):
    """A server did not start. Holds the end of its log."""


@dataclasses.dataclass(frozen=True)
class Target:
    address: str
    model: str


@dataclasses.dataclass(frozen=True)
class Figures:
    per_second: float
    p50_ms: float
    p99_ms: float
    rows_a_batch: float


def link_libraries(folder: Path) -> dict[str, str]:
    """Returns an environment in which NVIDIA's programs find the libraries that they expect of the
    system. PyTriton's wheel has two of them under other names."""
    bundled = Path(sysconfig.get_path("platlib"), "nvidia_pytriton.libs")
    python = f"libpython{sysconfig.get_python_version()}.so.1.0"
    folder.mkdir()
    (folder / "libb64.so.0d").symlink_to(next(bundled.glob("libb64-*")))
    (folder / "libcudart.so.12").symlink_to(next(bundled.glob("libcudart-*")))
    (folder / python).symlink_to(Path(sys.base_prefix, "lib", python))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {**os.environ, "LD_LIBRARY_PATH": str(folder), "PATH": path}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _is_ready(address: str, models: Sequence[str]) -> bool:
    try:
        with tritonclient.grpc.InferenceServerClient(address) as client:
            return all(client.is_model_ready(model, client_timeout=5) for model in models)
    except InferenceServerException:
        return False


@contextlib.contextmanager
def _serving(
    command: Sequence[object], address: str, models: Sequence[str], log: Path, env: dict[str, str]
) -> Iterator[str]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=env, start_new_session=True
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _is_ready(address, models):
            if process.poll() is not None or time.monotonic() > deadline:
                raise NotReadyError(log.read_text()[-4000:])
            time.sleep(0.5)
        yield address
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(60)
        # PyTriton has a dozen children.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def tensord(
    program: Path, models: Path, model: str, threads: int, local: bool = False
) -> Iterator[Target]:
    """A `local` server has a Unix socket and shared memory."""
    address = f"unix:{models}.sock" if local else f"127.0.0.1:{_free_port()}"
    command = [program, "--model-dir", models, "--threads", threads, "--devices", "cpu"]
    command += ["--listen", address, "--metrics-listen", "off"]
    command += ["--shared-memory", "/dev/shm"] if local else []
    with _serving(command, address, [model], models.with_suffix(".log"), dict(os.environ)):
        yield Target(address, model)


def triton(
    models: Path, env: dict[str, str], local: bool = False
) -> contextlib.AbstractContextManager[str]:
    """The server in PyTriton's wheel by itself, with the Python back end."""
    packages = Path(sysconfig.get_path("platlib"))
    home = packages / "pytriton/tritonserver"
    backends = models.with_name("backends")
    if not backends.exists():
        shutil.copytree(home / "backends", backends)
        stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
        shutil.copy(stubs / "triton_python_backend_stub", backends / "python")
    # It puts the port after any address, so that becomes part of a socket's name.
    host, port = f"unix:{models}.sock" if local else "127.0.0.1", _free_port()
    command: list[object] = [home / "bin/tritonserver", f"--model-repository={models}"]
    command += [f"--backend-directory={backends}", f"--grpc-address={host}", f"--grpc-port={port}"]
    command += ["--allow-http=false", "--allow-metrics=false", "--exit-timeout-secs=5"]
    env = {**env, "LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{packages}/nvidia_pytriton.libs"}
    names = [each.name for each in models.iterdir()]
    return _serving(command, f"{host}:{port}", names, models.with_suffix(".log"), env)


@contextlib.contextmanager
def pytriton(
    workload: str,
    file: Path,
    setups: Sequence[peer.Setup],
    threads: int,
    work: Path,
    env: dict[str, str],
) -> Iterator[str]:
    models = [setup.name for setup in setups]
    env = {**env, "PYTRITON_HOME": str(work / "pytriton")}
    with contextlib.ExitStack() as stack:
        # It gives a model's instances one second to find each other, which a busy machine misses.
        for attempts_left in (2, 1, 0):
            port = _free_port()
            command = [sys.executable, peer.__file__, workload, file, port, threads]
            try:
                server = _serving(command, f"127.0.0.1:{port}", models, work / "triton.log", env)
                address = stack.enter_context(server)
                break
            except NotReadyError:
                if attempts_left == 0:
                    raise
        yield address


def _counts(target: Target) -> tuple[int, int, int]:
    """Rows, executions and failures so far, as the server counts them."""
    with tritonclient.grpc.InferenceServerClient(target.address) as client:
        (stats,) = client.get_inference_statistics(target.model).model_stats
    return stats.inference_count, stats.execution_count, stats.inference_stats.fail.count


def analyze(
    target: Target, data: Path, flags: Sequence[str], seconds: float, env: dict[str, str]
) -> Figures:
    """One run of perf_analyzer, which ends after its three windows whatever they show."""
    report = data.with_suffix(".csv")
    report.unlink(missing_ok=True)
    window_ms = round(seconds * 1000 / 3 / 1.2)  # It stretches each window by a fifth.
    command = ["perf_analyzer", "-i", "grpc", "-u", target.address, "-m", target.model, *flags]
    command += ["--input-data", str(data), "-f", str(report)]
    command += ["--measurement-interval", str(window_ms), "--stability-percentage", "100000"]
    before = _counts(target)
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    rows, executions, failures = (b - a for a, b in zip(before, _counts(target), strict=True))
    if done.returncode != 0 or failures != 0:
        sys.exit(f"{' '.join(command)}: {failures} failed requests\n{done.stdout}{done.stderr}")
    with report.open() as file:
        (row,) = csv.DictReader(file)
    return Figures(
        float(row["Inferences/Second"]),
        float(row["p50 latency"]) / 1000,
        float(row["p99 latency"]) / 1000,
        rows / executions,
    )
