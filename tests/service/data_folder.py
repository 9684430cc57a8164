"""A data folder as docs/durability.md lays it out, and the disk of tests/disk/failing_files.cc."""

import errno
import os
import shutil
import struct
import subprocess
from pathlib import Path

import xxhash

from harness import PATIENCE, environment, with_free_ports

HEADER = 4096
SEALS = (512, 1024)
#: In place of an errno: the server dies there, or waits there until the fault is lifted.
KILL, STALL = 0, -1


def checksum(data, seed=0):
    return xxhash.xxh3_64_intdigest(data, seed)


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


class Fields:
    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def number(self):
        self.at += 8
        return struct.unpack_from("<Q", self.data, self.at - 8)[0]

    def text(self):
        length = self.number()
        self.at += length
        return self.data[self.at - length : self.at]


def records(folder):
    """Yields the offset and the edits of each record of the manifest, having checked it."""
    fields = Fields((folder / "MANIFEST").read_bytes())
    assert fields.data.startswith(b"tensord data folder, layout 1\n")
    fields.at = HEADER
    while fields:
        offset, edits = fields.at, fields.text()
        assert checksum(fields.data[offset : fields.at], offset) == fields.number()
        yield offset, edits


def append(folder, edits):
    with (folder / "MANIFEST").open("ab") as manifest:
        text = numbers(len(edits)) + edits
        manifest.write(text + numbers(checksum(text, manifest.tell())))


def entries(folder):
    """Returns what the manifest says of each name. A program's has "()" after it."""
    found = {}
    for _, edits in records(folder):
        fields = Fields(edits)
        while fields:
            tag = fields.number()
            if tag > 2:
                fields.at += 16 if tag == 5 else 8
                continue
            is_tensor, space, name = fields.number() == 1, fields.text(), fields.text().decode()
            name += "" if is_tensor else "()"
            if tag == 2:
                del found[name]
                continue
            keys = "version", "file", "bytes", "checksum", "log_bytes", "log_checksum", "damaged"
            entry = found[name] = {key: fields.number() for key in keys} | {"space": space.decode()}
            stem = folder / "files" / f"{entry['file']:016x}"
            entry["base"] = stem.with_suffix(".safetensors" if is_tensor else ".program")
            entry["log"] = stem.with_suffix(".rows")
            if is_tensor:
                entry["idle_seconds"], entry["device"] = fields.number(), fields.text().decode()
                entry["dtype"] = fields.text().decode()
                entry["shape"] = tuple(fields.number() for _ in range(fields.number()))
    return found


def file_names(folder):
    return sorted(path.name for path in (folder / "files").iterdir())


def strays(folder):
    """Returns the files that no entry names."""
    named = {entry[part].name for entry in entries(folder).values() for part in ("base", "log")}
    return sorted(set(file_names(folder)) - named)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


class Disk:
    """The disk under `folder` for a tensord-emulated that has `env`."""

    def __init__(self, scratch):
        self.folder = Path(scratch, "data")
        self._control = Path(scratch, "disk")
        self._synced = self._control / "synced"
        self.env = {"EMULATED_DISK": str(self._control)}
        self._faults = 0
        self.folder.mkdir(parents=True, exist_ok=True)
        self.sync()

    def fail(self, match="*", *, skip=0, count=1, error=errno.EIO):
        """Lets `skip` matching operations go well, and then has `count` of them fail."""
        self._faults += 1  # A new text starts the counting anew.
        (self._control / "next").write_text(f"{match} {skip} {count} {error} {self._faults}")
        (self._control / "next").rename(self._control / "fault")

    def mend(self):
        self.fail(count=0)

    def trace(self):
        return (self._control / "trace").read_text().splitlines()

    def _folders(self):
        return ("root", self.folder), ("files", self.folder / "files")

    def _listing(self, folder):
        """Links each file beside the copies, and returns its inode by its name."""
        listing = {}
        for path in folder.iterdir() if folder.is_dir() else ():
            listing[path.name] = inode = "folder" if path.is_dir() else str(path.stat().st_ino)
            if inode != "folder" and not (self._synced / f"{inode}.live").exists():
                os.link(path, self._synced / f"{inode}.live")
        return listing

    def sync(self):
        """Takes all that the folder holds now as being on disk, and forgets faults and trace."""
        shutil.rmtree(self._control, ignore_errors=True)
        self._synced.mkdir(parents=True)
        (self._control / "trace").touch()
        for label, folder in self._folders():
            listing = self._listing(folder)
            lines = [f"{name} {inode}\n" for name, inode in listing.items()]
            (self._synced / f"{label}.list").write_text("".join(lines))
            for inode in set(listing.values()) - {"folder"}:
                shutil.copyfile(self._synced / f"{inode}.live", self._synced / inode)

    def lose_power(self, random):
        """Keeps what was synced. Of the other names and sectors, it keeps none or a random part."""
        luck = random.choice([0, 0, 0.5, 0.9])
        left = {}
        for label, folder in self._folders():
            lines = (self._synced / f"{label}.list").read_text().splitlines()
            listings = dict(map(str.split, lines)), self._listing(folder)
            # A rename is one step, so the names that a file may have share their fate.
            fates = {}
            for is_new, listing in enumerate(listings):
                for name, inode in sorted(listing.items()):
                    family = name if name.endswith(".rows") else name.partition(".")[0]
                    if fates.setdefault(family, random.random() < luck) == is_new:
                        left[folder / name] = self._remains(inode, luck, random)
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        for path, data in left.items():
            if data is None:
                path.mkdir()
            elif path.parent.is_dir():
                path.write_bytes(data)
        self.sync()

    def _remains(self, inode, luck, random):
        if inode == "folder":
            return None
        copy = self._synced / inode
        old = copy.read_bytes() if copy.exists() else b""
        new = (self._synced / f"{inode}.live").read_bytes()
        if old == new or not luck:
            return old
        size = random.choice([len(old), len(new), random.randint(*sorted([len(old), len(new)]))])
        data = bytearray(old.ljust(size, b"\0")[:size])
        for at in range(0, min(size, len(new)), 512):
            if random.random() < luck:
                end = min(at + 512, size, len(new))
                data[at:end] = new[at:end]
        return bytes(data)


class DurableServers:
    """One server after another on one data folder."""

    def __init__(self, start_server, bin_dir, scratch):
        self._start_server, self._bin_dir = start_server, bin_dir
        self.disk = Disk(scratch)
        self.folder = self.disk.folder
        self.server = self._again = None

    def start(self, *flags, gpus=False, faulty=False):
        """With `faulty`, the server runs on `disk`."""
        self._again = lambda: self.start(*flags, gpus=gpus, faulty=faulty)
        if faulty:
            self.disk.sync()
        self.server = self._start_server(
            *("--data-dir", self.folder, "--threads", 2, "--devices", "cuda" if gpus else "cpu"),
            *flags,
            program="tensord-emulated" if gpus or faulty else "tensord",
            env=self.disk.env if faulty else None,
        )
        return self.server

    def kill(self):
        self.server.check()
        self.server.process.kill()
        self.server.wait()

    def restart(self):
        """After a kill, with the same flags."""
        self.kill()
        return self._again()

    def refusal(self):
        """Returns what a server says that must not start."""
        flags = with_free_ports(["--data-dir", self.folder, "--devices", "cpu"])
        outcome = subprocess.run(
            [self._bin_dir / "tensord", *flags],
            env=environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert outcome.returncode == 1, outcome.stderr
        return outcome.stderr
