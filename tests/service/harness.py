"""Starts real servers on loopback, and notices when one dies, leaks or does not stop cleanly."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import grpc

import tensord
from tensord.v1 import Stub

ROOT = Path(__file__).resolve().parents[2]

#: The longest that anything may take. Only a failing test waits this long.
PATIENCE = 60

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def wait_until(condition, what, patience=PATIENCE / 3):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return value


def environment(overrides=None):
    """Returns this process's environment without its settings for tensord."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("TENSORD_")}
    return {"UBSAN_OPTIONS": "print_stacktrace=1", **inherited, **(overrides or {})}


def with_free_ports(flags):
    """Adds the address flags that are missing, so that no test takes a well-known port."""
    flags = [str(flag) for flag in flags]
    for flag in ("--listen", "--metrics-listen"):
        if flag not in (given.partition("=")[0] for given in flags):
            flags += [flag, "127.0.0.1:0"]
    return flags


class Metrics:
    """One scrape. `metrics("name", label="value")` sums the samples that match."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", text, re.MULTILINE)
        ]

    def __call__(self, name, **labels):
        family = re.sub(r"_(count|sum|bucket)$", "", name)
        assert f"# TYPE {family} " in self.text or labels, f"there is no metric {name}"
        return sum(
            value
            for found, found_labels, value in self.samples
            if found == name and labels.items() <= found_labels.items()
        )


class Server:
    """A server process, with `client`, `stub` and `channel` connected to it at default limits."""

    def __init__(self, program, flags=(), env=None):
        self._folder = tempfile.TemporaryDirectory(prefix="tensord-test-")
        self._log_path = Path(self._folder.name, "log")
        self._stopped = False
        self.channel = self.client = None
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [program, *flags], stdin=subprocess.DEVNULL, stderr=log, env=environment(env)
            )
        try:
            self.address = wait_until(self._listening_address, "the server listens", PATIENCE)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise
        metrics = re.search(r'serving metrics on ([^\s"]+)', self.log())
        self.metrics_address = metrics and metrics[1]
        self.channel = grpc.insecure_channel(self.address)
        self.stub = Stub(self.channel)
        self.client = tensord.connect(self.address, timeout=PATIENCE, token="", retries=0)

    def _listening_address(self):
        self.check()
        found = re.search(r'listening on ([^\s"]+).*\n', self.log())
        return found and found[1]

    def log(self):
        """Returns what the server has written to standard error."""
        return self._log_path.read_text(errors="replace")

    def metrics(self):
        # Tests poll this, and urllib would load the system's certificates each time.
        connection = http.client.HTTPConnection(self.metrics_address, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("GET", "/metrics")
            reply = connection.getresponse()
            assert reply.status == 200
            return Metrics(reply.read().decode())

    def memory_mib(self, field):
        """Returns a size from /proc/PID/status, such as "VmHWM" or "RssAnon"."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024

    def await_computing(self):
        """Returns once the pool is at work. A run that is only queued may be passed by others."""

        def ticks():
            total = 0
            for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
                with contextlib.suppress(OSError):  # It has ended.
                    name, _, rest = (thread / "stat").read_text().rpartition(")")
                    if name.endswith("tensord-worker"):
                        total += int(rest.split()[11])
            return total

        before = ticks()
        wait_until(lambda: ticks() >= before + 2, "the pool computes")

    def health(self, service=""):
        """Returns "SERVING" or "NOT_SERVING"."""
        request = bytes([0x0A, len(service)]) + service.encode()
        reply = self.channel.unary_unary("/grpc.health.v1.Health/Check")(request, PATIENCE)
        return {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}[reply]

    def check(self):
        """Fails if the server has died or a sanitizer has spoken."""
        code, log = self.process.poll(), self.log()
        assert not SANITIZER_REPORT.search(log), f"a sanitizer found an error:\n{log[-12000:]}"
        assert code is None, f"the server exited with {code}:\n{log[-12000:]}"

    def terminate(self):
        """Sends SIGTERM and returns at once."""
        self.process.send_signal(signal.SIGTERM)

    def wait(self):
        """Returns the exit status of a server that is meant to end, which the caller must judge."""
        self._stopped = True
        try:
            code = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise AssertionError(f"the server did not exit:\n{self.log()[-12000:]}") from None
        log = self.log()
        assert not SANITIZER_REPORT.search(log), f"a sanitizer found an error:\n{log[-12000:]}"
        return code

    def stop(self):
        """Ends the server, and fails unless it was well until now and exits with 0."""
        self.client.close()
        self.channel.close()
        if self._stopped:
            return
        running = self.process.poll() is None
        self.terminate()
        code = self.wait()
        assert running, f"the server had exited with {code}:\n{self.log()[-12000:]}"
        assert code == 0, f"the server exited with {code} on SIGTERM:\n{self.log()[-12000:]}"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._folder:
            self.stop()
