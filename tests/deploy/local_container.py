"""Runs what a container's spec says as a process: its mounts are folders, its ports on loopback."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import grpc
from programs import answers, free_port

from harness import PATIENCE, environment


def project(folder, files):
    """Lays out or replaces a Secret's files as the kubelet does: behind one link that it swaps."""
    folder.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    os.replace(folder / "..next", folder / "..data")


class LocalContainer:
    """`mounts` maps paths in the container to folders here. Other paths stay as they are."""

    def __init__(self, bin_dir, mounts, ports):
        self.bin_dir = bin_dir
        self.mounts = mounts
        self.named_ports = ports
        self.ports = {number: free_port() for number in ports.values()}

    def address(self, port):
        return f"127.0.0.1:{self.ports[self.named_ports.get(port, port)]}"

    def translate(self, text):
        for path, folder in self.mounts.items():
            text = re.sub(rf"(^|=){re.escape(path)}(?=/|$)", rf"\g<1>{folder}", text)
        local = r"(?:0\.0\.0\.0|127\.0\.0\.1):(\d+)$"
        return re.sub(local, lambda found: self.address(int(found[1])), text)

    def passes(self, probe, env=None):
        """Does what the kubelet does for the probe."""
        if "httpGet" in probe:
            get = probe["httpGet"]
            return answers(f"http://{self.address(get['port'])}{get['path']}")
        if "exec" in probe:
            program, *arguments = map(self.translate, probe["exec"]["command"])
            command = [self.bin_dir / program, *arguments]
            return subprocess.run(command, env=environment(env), timeout=PATIENCE).returncode == 0
        with grpc.insecure_channel(self.address(probe["grpc"]["port"])) as channel:
            try:
                reply = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", PATIENCE)
            except grpc.RpcError:
                return False
        return reply == b"\x08\x01"


class PodContainer(LocalContainer):
    """The one container of a pod. `sources` holds each Secret's and ConfigMap's data by its name,
    and `folders` a folder for each other mount path."""

    def __init__(self, bin_dir, spec, root, sources, folders):
        (self.spec,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec.get("volumes") or ()}
        mounts = {}
        for mount in self.spec.get("volumeMounts") or ():
            path, volume = mount["mountPath"], volumes.get(mount["name"], {})
            mounts[path] = folders.get(path, root / mount["name"])
            if secret := volume.get("secret"):
                data = sources[secret["secretName"]]
                project(mounts[path], {item["path"]: data[item["key"]] for item in secret["items"]})
            elif "configMap" in volume:
                project(mounts[path], sources[volume["configMap"]["name"]])
        ports = {port["name"]: port["containerPort"] for port in self.spec["ports"]}
        super().__init__(bin_dir, mounts, ports)

        self.env = {}
        for variable in self.spec.get("env") or ():
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                self.env[variable["name"]] = sources[reference["name"]][reference["key"]]
            else:
                self.env[variable["name"]] = self.translate(variable["value"])

    @property
    def arguments(self):
        return [self.translate(each) for each in self.spec.get("command", self.spec.get("args"))]

    def probe(self, kind):
        return self.passes(self.spec[f"{kind}Probe"], self.env)
