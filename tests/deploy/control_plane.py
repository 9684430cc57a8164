"""A Kubernetes control plane on loopback. Without a kubelet, its pods are admitted but not run."""

import contextlib
import json
import secrets
import time

from programs import FailedError, find, free_port, run, running

from front import certify
from harness import PATIENCE, wait_until

CONTROLLERS = "deployment,replicaset,statefulset,endpointslice,disruption,serviceaccount"


def eventually(condition, what):
    """As wait_until, for a condition that starts a program."""
    return wait_until(lambda: condition() or time.sleep(0.5), what, 2 * PATIENCE)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "kubeconfig"

    def kubectl(self, *arguments, stdin=None):
        flags = [f"--kubeconfig={self.config}", f"--cache-dir={self.folder}/cache"]
        return run("kubectl", *flags, "--warnings-as-errors", *arguments, stdin=stdin)

    def helm(self, namespace, *arguments, values=None):
        flags = [f"--kubeconfig={self.config}", f"--namespace={namespace}"]
        if values is not None:
            flags.append("--values=-")
        env = {"KUBECACHEDIR": f"{self.folder}/cache", "HELM_DRIVER": "secret"}
        return run("helm", *arguments, *flags, stdin=json.dumps(values), env=env)

    def list(self, namespace, kind, selector=""):
        found = self.kubectl("get", kind, "-n", namespace, "-l", selector, "-o", "json")
        return json.loads(found)["items"]

    def is_ready(self):
        try:
            return self.kubectl("get", "--raw=/readyz") == "ok"
        except FailedError:
            return False


@contextlib.contextmanager
def control_plane(folder):
    certify(find("openssl"), folder, "ca")
    certify(find("openssl"), folder, "localhost", "ca")
    token, port = secrets.token_hex(16), free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {
        "server": f"https://127.0.0.1:{port}",
        "tls-server-name": "localhost",
        "certificate-authority": str(folder / "ca.pem"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    cluster = Cluster(folder)
    cluster.config.touch(0o600)
    cluster.config.write_text(json.dumps(config))

    with contextlib.ExitStack() as programs:

        def start(name, flags):
            arguments = [f"--{flag}={value}" for flag, value in flags.items()]
            programs.enter_context(running(folder / f"{name}.log", name, *arguments))

        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        }
        start("etcd", etcd)
        api_server = {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": folder / "localhost.pem",
            "tls-private-key-file": folder / "localhost.key",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "test",
            "service-account-key-file": folder / "ca.pem",
            "service-account-signing-key-file": folder / "ca.key",
            "service-cluster-ip-range": "198.51.100.0/24",
        }
        start("kube-apiserver", api_server)
        eventually(cluster.is_ready, "the API server is ready")
        manager = {
            "kubeconfig": cluster.config,
            "controllers": CONTROLLERS,
            "leader-elect": "false",
            "secure-port": 0,
            "flex-volume-plugin-dir": folder / "plugins",
        }
        start("kube-controller-manager", manager)
        yield cluster
