"""Starts an image on a read-only root, without privileges, in a network that has only loopback."""

import abc
import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

PATIENCE = 60
GRPCURL = "/grpcurl"
CPUS = 1
MEMORY_BYTES = 512 << 20

Outcome = subprocess.CompletedProcess[str]


def run(*command: str, env: Mapping[str, str] | None = None) -> Outcome:
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


def output(*command: str) -> str:
    outcome = run(*command)
    if outcome.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}: {outcome.stderr.strip()}")
    return outcome.stdout.strip()


def program(name: str) -> str:
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    raise RuntimeError(f"{name} is needed, and is not installed")


class Container(abc.ABC):
    """An image's entry point, running. /data may be written, and grpcurl is at GRPCURL."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None, log: IO[bytes]):
        self._log = Path(log.name)
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        return self._process.wait(PATIENCE)

    @abc.abstractmethod
    def run(self, *command: str, env: Mapping[str, str] | None = None) -> Outcome:
        """Runs a command beside the entry point, as the same user."""

    @abc.abstractmethod
    def terminate(self) -> None:
        """Sends SIGTERM to process 1."""

    @abc.abstractmethod
    def remove(self) -> None: ...


def env_flags(env: Mapping[str, str] | None) -> list[str]:
    return [f"--env={name}={value}" for name, value in (env or {}).items()]


class EngineContainer(Container):
    """Run by docker or podman, within CPUS and MEMORY_BYTES."""

    def __init__(self, image: "Image", env: Mapping[str, str], log: IO[bytes]):
        self._tool = image.tool
        self._name = f"tensord-check-{secrets.token_hex(4)}"
        command = [
            *[self._tool, "run", "--name", self._name, "--pull=never", "--network=none"],
            *["--read-only", "--cap-drop=all", "--security-opt=no-new-privileges"],
            *[f"--cpus={CPUS}", f"--memory={MEMORY_BYTES}", *env_flags(env)],
            *["--volume=/data", f"--volume={program('grpcurl')}:{GRPCURL}:ro"],
            # It would otherwise add a /tmp that may be written.
            *(["--read-only-tmpfs=false"] if self._tool == "podman" else []),
        ]
        super().__init__([*command, image.name], None, log)

    def run(self, *command: str, env: Mapping[str, str] | None = None) -> Outcome:
        return run(self._tool, "exec", *env_flags(env), self._name, *command)

    def terminate(self) -> None:
        output(self._tool, "kill", "--signal=TERM", self._name)

    def remove(self) -> None:
        run(self._tool, "kill", self._name)
        self.wait()
        run(self._tool, "rm", "--force", "--volumes", self._name)


class UnsharedContainer(Container):
    """The image's files, as buildah mounts them, in new namespaces. It has no cgroup."""

    # Takes the paths of ip and chroot, the root folder, the user, and the entry point.
    _ENTER = """
        set -e
        ip=$1 chroot=$2 root=$3 user=$4
        shift 4
        "$ip" link set lo up
        mount --bind "$root" "$root"
        mount --bind "$root/data" "$root/data"
        mount --rbind /dev "$root/dev"
        mount --rbind /sys "$root/sys"
        mount -t proc proc "$root/proc"
        mount -o remount,bind,ro "$root"
        exec "$chroot" --userspec="$user" --groups= "$root" "$@"
    """

    def __init__(self, image: "Image", env: Mapping[str, str], log: IO[bytes]):
        self._user: str = image.config["User"] or "0:0"
        self._env = dict(entry.split("=", 1) for entry in image.config["Env"]) | dict(env)
        tools = [program("ip"), program("chroot")]
        self._name = output("buildah", "from", "--pull-never", image.name)
        root = Path(output("buildah", "mount", self._name))
        for folder in ("dev", "proc", "sys"):
            (root / folder).mkdir(exist_ok=True)
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        shutil.copy(program("grpcurl"), f"{root}{GRPCURL}")
        command = [
            *[program("unshare"), "--mount", "--net", "--pid", "--fork", "--kill-child"],
            *["sh", "-c", self._ENTER, "sh", *tools, str(root), self._user],
            *image.config["Entrypoint"],
        ]
        super().__init__(command, self._env, log)

    def _first_process(self) -> int:
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        while self.running():
            if pid := children.read_text():
                return int(pid)
            time.sleep(0.01)
        raise RuntimeError("the container has ended")

    def run(self, *command: str, env: Mapping[str, str] | None = None) -> Outcome:
        user, _, group = self._user.partition(":")
        return run(
            *[program("nsenter"), f"--target={self._first_process()}", "--mount", "--net", "--pid"],
            *["--root", "--wd", f"--setuid={user}", f"--setgid={group}"],
            *["env", *(f"{name}={value}" for name, value in (env or {}).items()), *command],
            env=self._env,
        )

    def terminate(self) -> None:
        os.kill(self._first_process(), signal.SIGTERM)

    def remove(self) -> None:
        self._process.kill()
        self.wait()
        output("buildah", "rm", self._name)


class Image:
    """An image in the local store of docker, podman or buildah."""

    def __init__(self, tool: str, name: str) -> None:
        self.tool = tool
        self.name = name
        self.has_limits = tool != "buildah"
        self.config: dict[str, Any]
        self.size: int
        if tool == "buildah":
            found = json.loads(output(tool, "inspect", "--type=image", name))
            self.config = found["Docker"]["config"]
            self.size = sum(layer["size"] for layer in json.loads(found["Manifest"])["layers"])
        else:
            (found,) = json.loads(output(tool, "image", "inspect", name))
            # Some versions of podman put it beside the rest.
            self.config = {"Healthcheck": found.get("Healthcheck"), **found["Config"]}
            self.size = found["Size"]

    @contextlib.contextmanager
    def start(self, env: Mapping[str, str]) -> Iterator[Container]:
        kind = UnsharedContainer if self.tool == "buildah" else EngineContainer
        with tempfile.NamedTemporaryFile() as log:
            container = kind(self, env, log)
            try:
                yield container
            finally:
                container.remove()
