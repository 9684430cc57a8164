"""The soak's server, with its features on."""

import contextlib
import secrets
import shutil
import tempfile
from pathlib import Path

from trace_sink import trace_sink

from front import certify
from harness import ROOT
from soak_actions import TENANTS
from soak_client import Target
from trial import cores


def guard(folder):
    """Writes certificates and tokens. Returns the server's flags, and the fields for a Target."""
    openssl = shutil.which("openssl", path=ROOT / ".deps/build/bin") or "openssl"
    certify(openssl, folder, "authority")
    certify(openssl, folder, "localhost", "authority")
    tokens = tuple(secrets.token_hex(16) for _ in range(TENANTS))
    tables = (f'[tenant{i}]\ntoken = "{token}"\nquota = "1GiB"\n' for i, token in enumerate(tokens))
    (folder / "tokens.toml").write_text("".join(tables))
    flags = ["--tls-cert", folder / "localhost.pem", "--tls-key", folder / "localhost.key"]
    flags += ["--token-file", folder / "tokens.toml"]
    return flags, {"tokens": tokens, "authority": (folder / "authority.pem").read_bytes()}


@contextlib.contextmanager
def soak_server(settings, clients, emulated=False, env=None):
    """Yields a server and its Target.

    Calls take another path when there are no tokens, so the emulated server has none, nor TLS.
    """
    with tempfile.TemporaryDirectory(prefix="tensord-soak-") as folder, trace_sink() as sink:
        flags, fields = ([], {}) if emulated else guard(Path(folder))
        flags += ["--max-memory", f"{256 + clients}MiB", "--threads", max(cores(), 3)]
        flags += ["--data-dir", Path(folder, "data"), "--otlp-endpoint", sink.endpoint]
        devices = ("", "cpu", "cuda:0", "cuda:1") if emulated else ("", "cpu")
        env = {"EMULATED_GPU_SEED": str(settings.seed), **(env or {})}

        with settings.serve(*flags, emulated=emulated, env=env) as server:
            yield server, Target(server.address, devices, durable=True, **fields)
