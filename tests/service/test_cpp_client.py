"""The C++ client library: its own tests, and an outside project that uses it once installed."""

import re
import subprocess

import pytest

from harness import PATIENCE, ROOT, Server, environment, with_free_ports
from model_folder import wait_for_log
from shared_folder import sharing_servers


def test_the_library_works_against_a_server(bin_dir, server):
    outcome = subprocess.run(
        [bin_dir / "tensord_client_test"],
        env=environment({"TENSORD_TEST_SERVER": server.address}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "SKIPPED" not in outcome.stdout
    wait_for_log(server, '[GetTensor, request "from-cpp"]')


def test_the_library_shares_memory(bin_dir, start_cpu_server):
    with sharing_servers(start_cpu_server) as start:
        host, printed = start(), ""
        with subprocess.Popen(
            ["timeout", str(PATIENCE), bin_dir / "tensord_client_shared_test"],
            env=environment({"TENSORD_TEST_SERVER": host.address}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            for line in process.stdout:
                printed += line
                if line == "restart\n":
                    host.restart()
                    print(file=process.stdin, flush=True)
    assert process.returncode == 0, printed
    assert "SKIPPED" not in printed


@pytest.mark.release_only
def test_the_manuals_project_builds_against_an_installation(bin_dir, tmp_path):
    build = bin_dir.parent
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.M))
    cmake = cache["CMAKE_COMMAND"]

    def run(*command, env=None):
        env = {"PATH": "/usr/bin:/bin", **(env or {})}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=120)

    run(cmake, "--install", build, "--prefix", "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    for header in prefix.glob("include/tensord/*.h"):
        for included in re.findall(r"#include (.*)", header.read_text()):
            assert re.fullmatch(r'<\w+>|"tensord/\w+\.h"', included), header

    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)
    first = dict(reversed(blocks))
    (tmp_path / "CMakeLists.txt").write_text(first["cmake"])
    (tmp_path / "main.cc").write_text(first["cpp"])
    settings = ["CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM"]
    run(
        *[cmake, "-B", "build", "-G", cache["CMAKE_GENERATOR"], f"-DCMAKE_PREFIX_PATH={prefix}"],
        *[f"-D{name}={cache[name]}" for name in settings],
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror",
    )
    run(cmake, "--build", "build")

    with Server(prefix / "bin/tensord", with_free_ports(["--devices", "cpu"])) as server:
        env = {"TENSORD_ADDRESS": server.address}
        assert run("build/example", env=env) == first["text"]
        assert run(prefix / "bin/tensorctl", "ls", env=env).startswith("table ")
