"""Real servers on loopback addresses of their own, a name server that lists them, and a proxy.

As Kubernetes does for a headless Service, this lists a replica once it is ready.
"""

import contextlib
import itertools
import os
import random
import re
import shutil
import socket
import subprocess
import threading
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest

import tensord
from harness import PATIENCE, ROOT, Server, wait_until, with_free_ports
from model_folder import write

SHIPPED = ROOT / "deploy/proxy"
NAME = "replicas.test"
TABLE = np.arange(4096 * 16, dtype=np.float32).reshape(4096, 16)


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def free_port(host="127.0.0.1"):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


def instance_of(address, key, **options):
    with tensord.connect(address, routing_key=key, **options) as client:
        return client.info().instance


class Cluster(contextlib.ExitStack):
    """`kind` is "haproxy" or "nginx". With `pems`, both sides of the proxy have TLS."""

    def __init__(self, kind, bin_dir, folder, models, *, flags=(), pems=None, token=""):
        super().__init__()
        self.kind, self.folder, self.replicas, self.listed = kind, folder, [], []
        self._tensord, self._models, self._pems = bin_dir / "tensord", models, pems
        self._flags = [*flags, *(["--token", token] if token else [])]
        self.options = {"token": token, "timeout": PATIENCE}
        if pems:
            self._flags += ["--tls-cert", pems / f"{NAME}.pem", "--tls-key", pems / f"{NAME}.key"]
            self.options["tls"] = tensord.Tls(pems / "ca.pem", server_name=NAME)
        self._subnet = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self._numbers, self._serials = itertools.count(1), itertools.count(1)
        self.port, self._dns_port = free_port(f"{self._subnet}.1"), free_port()
        self.address, self.haproxy_env, self._helpers = None, {}, []

    def start(self, count=3):
        self.publish()
        write(
            self.folder / "Corefile",
            f"{NAME}:{self._dns_port} {{\nbind 127.0.0.1\nfile zone {{\nreload 100ms\n}}\n}}\n",
        )
        self._spawn("coredns", [program("coredns"), "-quiet"])
        for _ in range(count):
            self.add()
        self.address = self.start_proxy()
        return self

    def _spawn(self, label, command, env=None):
        log = self.enter_context((self.folder / f"{label}.log").open("ab"))
        process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        self.callback(process.wait, PATIENCE)
        self.callback(process.terminate)
        self._helpers.append((process, Path(log.name)))

    def publish(self):
        """Writes the records of `listed`, as Kubernetes names them."""
        lines = [f"@ 1 SOA ns hostmaster {next(self._serials)} 1 1 1 1"]
        for replica in self.listed:
            pod = replica.ip.replace(".", "-")
            lines += [f"@ 1 A {replica.ip}", f"{pod} 1 A {replica.ip}"]
            lines += [f"_grpc._tcp 1 SRV 0 33 {self.port} {pod}"]
        write(self.folder / "zone", "\n".join([f"$ORIGIN {NAME}.", *lines, ""]))

    def launch(self, ip=None, models=None):
        """Starts a replica, which is neither waited for nor listed."""
        ip = ip or f"{self._subnet}.{next(self._numbers)}"
        flags = ["--listen", f"{ip}:{self.port}", "--model-dir", models or self._models]
        flags += ["--devices", "cpu", "--threads", 1, *self._flags]
        replica = self.enter_context(Server(self._tensord, with_free_ports(flags)))
        replica.ip = ip
        if "--drain-delay" in flags:
            self.callback(self._hurry, replica)
        return replica

    @staticmethod
    def _hurry(replica):
        """The signal that then stops it is a second one, which cuts --drain-delay short."""
        if replica.process.poll() is None:
            replica.terminate()
            wait_until(lambda: "draining" in replica.log(), "the replica drains")

    def add(self, ip=None):
        replica = self.launch(ip)
        wait_until(lambda: re.search(r" ready\n", replica.log()), "the replica is ready")
        replica.instance = instance_of(replica.address, "", **self.options)
        self.replicas.append(replica)
        self.listed = [*(each for each in self.listed if each.ip != replica.ip), replica]
        self.publish()
        return replica

    def unlist(self, replica):
        self.listed.remove(replica)
        self.publish()

    def kill(self, replica):
        """It stays listed, as a pod does until its probe has failed."""
        replica.process.kill()
        replica.wait()
        self.replicas.remove(replica)

    def start_proxy(self):
        """Returns its address, once it reaches every replica."""
        port = free_port()
        (self._start_haproxy if self.kind == "haproxy" else self._start_nginx)(port)
        self.await_replicas(address := f"127.0.0.1:{port}")
        return address

    def _start_haproxy(self, port):
        self.status_address = f"127.0.0.1:{free_port()}"
        env = {
            "PROXY_REPLICAS": NAME,
            "PROXY_REPLICA_PORT": str(self.port),
            "PROXY_DNS": f"127.0.0.1:{self._dns_port}",
            "PROXY_LISTEN": f"127.0.0.1:{port}",
            "PROXY_STATUS_LISTEN": self.status_address,
        }
        if self._pems:
            shutil.copy(self._pems / f"{NAME}.key", self._pems / f"{NAME}.pem.key")
            env["PROXY_TLS_CERT"] = str(self._pems / f"{NAME}.pem")
            env["PROXY_REPLICA_CA"] = str(self._pems / "ca.pem")
            env["PROXY_REPLICA_NAME"] = NAME
        env |= self.haproxy_env
        self._spawn("proxy", [program("haproxy"), "-db", "-f", SHIPPED / "haproxy.cfg"], env)

    def _start_nginx(self, port):
        """Makes the changes that the file's first lines ask for, and moves what it writes."""
        own = self.folder / f"nginx-{port}"
        own.mkdir()
        changes = {
            "/tmp/": f"{own}/",
            "kube-dns.kube-system.svc.cluster.local:53": f"127.0.0.1:{self._dns_port}",
            "tensord-headless.default.svc.cluster.local": NAME,
            "127.0.0.1:50050": f"127.0.0.1:{port}{' ssl' if self._pems else ''}",
        }
        text = (SHIPPED / "nginx.conf").read_text()
        if self._pems:
            text = re.sub(r"(?m)^.*# plain$|^ *#tls ", "", text)
            files = {"tls.crt": f"{NAME}.pem", "tls.key": f"{NAME}.key", "ca.crt": "ca.pem"}
            changes |= {f"/etc/tensord/tls/{old}": self._pems / new for old, new in files.items()}
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, str(new))
        write(own / "nginx.conf", text)
        # Started by root, its workers would become a user who cannot read the test's folders.
        user = ["-g", "user root root;"] if os.geteuid() == 0 else []
        self._spawn("proxy", [program("nginx"), "-e", "stderr", "-c", own / "nginx.conf", *user])

    def await_replicas(self, address=None):
        """Waits until calls with keys, and calls without, reach just the replicas that serve."""
        address, wanted = address or self.address, {each.instance for each in self.replicas}

        def reached():
            for process, log in self._helpers:
                assert process.poll() is None, log.read_text()
            with contextlib.suppress(tensord.UnavailableError), self.connect(address, "") as c:
                spread = {c.info().instance for _ in range(4 * len(wanted))}
                return spread == wanted and set(self.owners(60, address).values()) == wanted
            return False

        wait_until(reached, "the proxy reaches every replica")

    def connect(self, address=None, routing_key=None, **options):
        options = {**self.options, "retries": 0, **options}
        return tensord.connect(address or self.address, routing_key=routing_key, **options)

    def owners(self, count, address=None):
        """Returns the instance that each of so many keys reaches."""
        header = {}
        with self.connect(address, "", metadata=lambda: header) as client:
            found = {}
            for number in range(count):
                key = header["tensord-routing-key"] = f"key-{number}"
                found[key] = client.info().instance
        return found

    def owner(self, key):
        instance = instance_of(self.address, key, **self.options)
        return next(each for each in self.replicas if each.instance == instance)

    def channel(self):
        return grpc.insecure_channel(self.address, [("grpc.enable_retries", 0)])

    @contextlib.contextmanager
    def counting(self):
        """Gives a list, which afterwards has each replica's successful runs."""

        def runs():
            return [int(each.metrics()("tensord_runs_total", code="OK")) for each in self.replicas]

        before, counts = runs(), []
        yield counts
        counts += [after - earlier for earlier, after in zip(before, runs(), strict=True)]


class Load:
    """Threads that share one connection, and look up rows of the model folder's table."""

    THREADS = 6

    def __init__(self, cluster, *, retries=0, pause=0.01):
        self.succeeded, self.errors = 0, []
        self._client, self._pause = cluster.connect(retries=retries), pause
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._work, args=(seed,)) for seed in range(self.THREADS)
        ]

    def _work(self, seed):
        rng = np.random.default_rng(seed)
        while not self._stop.wait(self._pause):
            ids = rng.integers(len(TABLE), size=16)
            try:
                rows = self._client.run("lookup_table", tensord.Ref("shared/table"), ids)
                np.testing.assert_array_equal(rows, TABLE[ids])
            except Exception as error:
                self.errors.append(error)
            else:
                with self._lock:
                    self.succeeded += 1

    def go_on(self, calls):
        goal = self.succeeded + calls
        wait_until(lambda: self.succeeded >= goal, f"{calls} more calls have succeeded", PATIENCE)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self._client.close()

    def __str__(self):
        kinds = dict(Counter(f"{type(error).__name__}: {error}" for error in self.errors))
        return f"{self.succeeded} calls succeeded and {len(self.errors)} failed {kinds or ''}"
