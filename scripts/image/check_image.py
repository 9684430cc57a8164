"""Starts a built image, and checks all that docs/deploy.md says of it but the use of a GPU."""

import argparse
import json
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from containers import CPUS, GRPCURL, MEMORY_BYTES, PATIENCE, Container, Image, Outcome

USER = "65532"
LARGEST_CPU_IMAGE = 200_000_000
# A server that listened on 127.0.0.1 alone would not answer here.
ADDRESS = "127.0.0.2:50051"
LICENCES = "/usr/local/share/doc/tensord"
CUDA_LIBRARIES = [
    "libnvrtc.so.13",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    *(f"libcudnn_{part}.so.9" for part in ("graph", "ops", "cnn", "heuristic")),
    *(f"libcudnn_engines_{kind}.so.9" for kind in ("precompiled", "runtime_compiled")),
]


class Checks:
    """Prints each outcome, and remembers whether any was a failure."""

    def __init__(self) -> None:
        self.failed = False

    def expect(self, what: str, holds: bool, found: object) -> None:
        print(f"ok      {what}" if holds else f"FAILED  {what}; found: {found}", flush=True)
        self.failed |= not holds


def eventually(container: Container, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while container.running() and time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(0.2)
    return False


def grpcurl(container: Container, token: str, method: str, request: object = None) -> Outcome:
    flags = ["-plaintext", "-H", f"authorization: Bearer {token}"]
    if request is not None:
        flags += ["-d", json.dumps(request)]
    return container.run(GRPCURL, *flags, ADDRESS, method)


def call(container: Container, token: str, method: str, request: object) -> Any:
    outcome = grpcurl(container, token, f"tensord.v1.TensorService/{method}", request)
    if outcome.returncode != 0:
        raise RuntimeError(f"{method} failed: {outcome.stderr.strip()}")
    return json.loads(outcome.stdout)


def check_process(checks: Checks, container: Container) -> None:
    text = container.run("cat", "/proc/1/status").stdout
    status = {name: value.split() for name, value in re.findall(r"(\w+):(.*)", text)}
    checks.expect("the server is process 1", status["Name"] == ["tensord"], status["Name"])
    ids = {*status["Uid"], *status["Gid"]}
    checks.expect(f"its user and group are {USER}", ids == {USER}, ids)

    mounts = container.run("cat", "/proc/1/mounts").stdout
    options = re.findall(r"^\S+ / \S+ (\w+)", mounts, re.MULTILINE)
    checks.expect("its root is read-only", options[-1:] == ["ro"], options)

    sockets = container.run("cat", "/proc/1/net/tcp", "/proc/1/net/tcp6").stdout
    ports = {int(port, 16) for port in re.findall(r": 0+:(\w{4}) 0+:0000 0A ", sockets)}
    checks.expect("50051 and 9464 listen on all interfaces", ports == {50051, 9464}, ports)


def check_calls(checks: Checks, container: Container, token: str) -> None:
    listed = grpcurl(container, token, "list")
    checks.expect("reflection works with the token", "v1.TensorService" in listed.stdout, listed)
    refused = grpcurl(container, "another-token", "list")
    checks.expect("and not with another", "Unauthenticated" in refused.stderr, refused)

    # Large enough for oneDNN, which writes machine code as it runs.
    ones = {"values": [[1] * 64] * 64}
    request = {"op": "matmul", "inputs": [ones, ones]}
    product = call(container, token, "Run", request)["outputs"][0]["values"]
    checks.expect("a product is right", product == [[64] * 64] * 64, product)

    stored = container.run("tensorctl", "put", "kept", "[1,2,3]", "--durable")
    checks.expect("tensorctl stores a durable tensor in /data", stored.returncode == 0, stored)


def check_limits(checks: Checks, container: Container, token: str) -> None:
    info = call(container, token, "GetServerInfo", {})
    threads, memory = (int(info["limits"][name]) for name in ("threads", "max-memory"))
    checks.expect(f"--cpus={CPUS} sets --threads", threads == CPUS, threads)
    checks.expect("--memory sets --max-memory", memory == MEMORY_BYTES * 3 // 4, memory)


def check_files(checks: Checks, container: Container, target: str) -> None:
    licences = ["LICENSE", "third-party/libgrpc/LICENSE", "third-party/onednn/LICENSE"]
    if target == "cuda":
        licences += ["third-party/cuda-runtime/EULA.txt", "third-party/cudnn/License.txt"]
    read = container.run("cat", *(f"{LICENCES}/{name}" for name in licences))
    checks.expect("the licences are there", read.returncode == 0, read.stderr)
    if target == "cuda":
        # The loader reports on standard error what it cannot preload.
        preload = {"LD_PRELOAD": " ".join(CUDA_LIBRARIES)}
        loaded = container.run("tensord", "--version", env=preload)
        whole = loaded.returncode == 0 and not loaded.stderr
        checks.expect("NVRTC, cuBLASLt and cuDNN load", whole, loaded.stderr)
    has_cuda = "no CUDA back end" not in container.log()
    what = f"the server has {'a' if target == 'cuda' else 'no'} CUDA back end"
    checks.expect(what, has_cuda == (target == "cuda"), container.log())


def check_server(checks: Checks, image: Image, target: str) -> None:
    if not image.config.get("Healthcheck"):
        raise RuntimeError("the image has no health check; build it with --format docker")
    _, *health_check = image.config["Healthcheck"]["Test"]
    token = secrets.token_hex(16)
    # The delay lasts until the second signal.
    env = {"TENSORD_TOKEN": token, "TENSORD_DATA_DIR": "/data", "TENSORD_DRAIN_DELAY": "10m"}
    with image.start(env) as container:

        def healthy() -> bool:
            return container.run(*health_check).returncode == 0

        if not eventually(container, lambda: "listening on" in container.log()):
            raise RuntimeError(f"the server did not start:\n{container.log()}")
        checks.expect("the health check passes", eventually(container, healthy), container.log())
        check_process(checks, container)
        check_calls(checks, container, token)
        check_files(checks, container, target)
        if image.has_limits:
            check_limits(checks, container, token)
        else:
            print(f"skipped CPU and memory limits, which {image.tool} does not set")

        container.terminate()
        draining = eventually(container, lambda: not healthy())
        checks.expect("after SIGTERM the health check fails", draining, container.log())
        container.terminate()
        checks.expect("and the server exits with 0", container.wait() == 0, container.log())


def check_image(checks: Checks, image: Image, target: str) -> None:
    print(f"{image.name} takes {image.size / 1e6:.0f} MB")
    if target == "cpu":
        checks.expect("that is under 200 MB", image.size < LARGEST_CPU_IMAGE, image.size)
    with image.start({}) as container:
        started = eventually(container, lambda: "listening on" in container.log())
        refused = not started and container.wait() != 0 and "--no-auth" in container.log()
        checks.expect("without a token it does not start, and says why", refused, container.log())
    check_server(checks, image, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", choices=["docker", "podman", "buildah"], required=True)
    parser.add_argument("--target", choices=["cpu", "cuda"], required=True)
    parser.add_argument("image")
    options = parser.parse_args()
    checks = Checks()
    try:
        check_image(checks, Image(options.tool, options.image), options.target)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        sys.exit(f"FAILED  {error}")
    sys.exit(checks.failed)


if __name__ == "__main__":
    main()
