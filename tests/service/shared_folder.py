"""A folder of shared memory for one test, and a view of who has mapped its files."""

import contextlib
import os
import tempfile
from pathlib import Path


@contextlib.contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory(prefix="test-", dir="/dev/shm") as folder:
        yield Path(folder)


def mappings(folder, pid="self"):
    """The addresses at which a process has mapped files of the folder."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if f"{folder}/" in line)
    return [range(int(start, 16), int(stop, 16)) for start, stop in spans]


class SharingServer:
    """A server with --shared-memory, whose socket outlasts a restart."""

    def __init__(self, start_server, folder, flags):
        self.folder = folder
        self.address = f"unix:{folder}.sock"
        self._start = lambda *more: start_server("--threads", 2, "--listen", self.address, *more)
        self._flags = ("--shared-memory", folder, *flags)
        self.server = self._start(*self._flags)

    def restart(self, *, kill=False, sharing=True):
        self.server.process.kill() if kill else self.server.terminate()
        assert self.server.wait() == (-9 if kill else 0)
        self.server = self._start(*self._flags if sharing else ())

    def mapped_bytes(self):
        return sum(map(len, mappings(self.folder, self.server.process.pid)))


@contextlib.contextmanager
def sharing_servers(start_server):
    """Gives a function of flags that starts one. Fails if a file is left in the folder."""
    with shared_folder() as parent:
        folder = parent / "regions"
        folder.mkdir()
        yield lambda *flags: SharingServer(start_server, folder, flags)
        assert os.listdir(folder) == []
