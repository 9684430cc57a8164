"""Fixtures for tests that go through a real server. See harness.Server for what one offers."""

import contextlib
import functools
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from command_line import Ctl
from data_folder import DurableServers
from harness import ROOT, Server, wait_until, with_free_ports
from tensor_files import Files

# Tests import it before they name it as a plugin.
pytest.register_assert_rewrite("batching_bench")


def pytest_addoption(parser):
    parser.addoption("--bin-dir", type=Path, default=ROOT / "build/bin", help="holds tensord")
    parser.addoption("--sanitized", action="store_true", help="those programs use a sanitizer")
    parser.addoption("--real-gpu", action="store_true", help="use cuda:0, not emulated GPUs")


def pytest_runtest_setup(item):
    if item.get_closest_marker("release_only") and item.config.getoption("--sanitized"):
        pytest.skip("runs on the optimised build only")
    if (marker := item.get_closest_marker("emulated_only")) and item.config.getoption("--real-gpu"):
        pytest.skip(marker.args[0])


@pytest.fixture(scope="session")
def last_gpu(pytestconfig):
    """For a test that any GPU will do for. Two are emulated, and only one real one is used."""
    return "cuda:0" if pytestconfig.getoption("--real-gpu") else "cuda:1"


@pytest.fixture(scope="session")
def bin_dir(pytestconfig):
    return pytestconfig.getoption("--bin-dir").resolve()


@pytest.fixture(scope="session")
def tool():
    """`tool("grpcurl")` returns the path of a pinned program, or else of one on PATH."""

    def find(name):
        path = shutil.which(name, path=ROOT / ".deps/build/bin") or shutil.which(name)
        return path or pytest.skip(f"{name} is not installed")

    return find


def _real_gpu_flags(flags, env):
    """The flags with which the shipped server stands in for `tensord-emulated` under `env`."""
    for name in env:
        if name.startswith("EMULATED_") and name != "EMULATED_GPU_BYTES":
            pytest.skip(f"{name} has no counterpart on a real GPU")
    if "--devices" not in flags:
        flags += ("--devices", "cuda:0")
    if "--max-gpu-memory" not in flags:
        flags += ("--max-gpu-memory", env.get("EMULATED_GPU_BYTES", "1GiB"))
    return flags


@contextlib.contextmanager
def _server_factory(bin_dir, config):
    with contextlib.ExitStack() as servers:

        def start(*flags, program="tensord", env=None, free_ports=True):
            if program == "tensord-emulated" and config.getoption("--real-gpu"):
                program, flags = "tensord", _real_gpu_flags(flags, env or {})
            flags = with_free_ports(flags) if free_ports else [str(flag) for flag in flags]
            return servers.enter_context(Server(bin_dir / program, flags, env))

        yield start


@pytest.fixture
def start_server(bin_dir, pytestconfig):
    """`start_server(*flags, program="tensord", env={...})` returns a Server on free ports.

    The test fails if that server dies, reports a sanitizer error or exits non-zero on SIGTERM. A
    test that expects it to end calls `wait()`, which returns the exit status.
    """
    with _server_factory(bin_dir, pytestconfig) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_server(bin_dir, pytestconfig):
    """As `start_server`, for a server that the tests of one file share."""
    with _server_factory(bin_dir, pytestconfig) as start:
        yield start


@pytest.fixture
def start_cpu_server(start_server):
    """As `start_server`, but alike on machines with and without a GPU."""
    return lambda *flags, **options: start_server("--devices", "cpu", *flags, **options)


@pytest.fixture
def serve(start_cpu_server, tmp_path):
    """`serve(*flags)` returns a server that has loaded `tmp_path` as its --model-dir."""

    def start(*flags, folder=tmp_path):
        server = start_cpu_server("--model-dir", folder, "--threads", 2, *flags)
        wait_until(lambda: server.health() == "SERVING", "the models are loaded")
        return server

    return start


@pytest.fixture
def durable(start_server, bin_dir, tmp_path):
    return DurableServers(start_server, bin_dir, tmp_path)


@pytest.fixture(scope="module")
def _shared_servers():
    return []


@pytest.fixture
def server(start_module_server, _shared_servers):
    """A CPU server that holds no tensors. A file's tests share it, for as long as it lives."""
    if not _shared_servers:
        _shared_servers.append(start_module_server("--devices", "cpu", "--threads", 2))
    shared = _shared_servers.pop()
    yield shared
    shared.check()
    if leftovers := shared.client.list():
        shared.client.delete(*leftovers)
    _shared_servers.append(shared)


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def run(request, start_module_server):
    """`client.run`, for a test that is run once on the CPU and once on an emulated GPU."""
    program = "tensord" if request.param == "cpu" else "tensord-emulated"
    server = start_module_server("--threads", 2, program=program)
    return functools.partial(server.client.run, device=request.param)


@pytest.fixture
def stub(server):
    return server.stub


@pytest.fixture
def rng(request):
    """Random numbers, seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def ctl(bin_dir, server, tmp_path):
    """Runs tensorctl in `tmp_path`, against `server`."""
    return Ctl(bin_dir, server.address, tmp_path)


@pytest.fixture
def files(ctl, server, tmp_path):
    """Moves files between `tmp_path` and `server` with tensorctl."""
    return Files(ctl, server.client, tmp_path)
