"""Finds and runs the programs that judge the files of deploy/."""

import contextlib
import os
import shutil
import socket
import subprocess
import urllib.request

import pytest

from harness import PATIENCE, ROOT, environment

DEPLOY = ROOT / "deploy"
DEBIAN_PACKAGES = {"promtool": "prometheus", "haproxy": "haproxy"}

#: Goes to loopback directly, whatever proxy the environment names.
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def find(name):
    """The path of a pinned program, or else of the system's."""
    folders = [str(ROOT / ".deps" / each / "bin") for each in ("helm", "deploy", "build")]
    path = shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"], "/usr/sbin"]))
    if path is None and name in DEBIAN_PACKAGES:
        pytest.skip(f"{name} is not installed; Debian's package {DEBIAN_PACKAGES[name]} has it")
    assert path, f"{name} is not installed; ./dev deploy-check installs it"
    return path


class FailedError(Exception):
    """A program exited with an error. Holds what it printed."""


def run(name, *arguments, stdin=None, env=None):
    """Returns the program's standard output."""
    done = subprocess.run(
        [find(name), *map(str, arguments)],
        input=stdin or "",
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
    )
    if done.returncode != 0:
        raise FailedError(done.stderr + done.stdout)
    return done.stdout


@contextlib.contextmanager
def running(log, name, *arguments, env=None):
    """Keeps a program running, with its output in the file `log`."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [find(name), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment(env),
        )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()
        print(f"{name}:\n{log.read_text(errors='replace')[-3000:]}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    """Whether a GET succeeds."""
    try:
        http.open(url, timeout=PATIENCE).close()
    except OSError:
        return False
    return True
