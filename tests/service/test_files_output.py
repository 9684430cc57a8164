"""An output file is replaced only when whole, and no format needs memory for all of its file."""

import contextlib
import io
import os
import re
import signal
import stat
import time
from pathlib import Path

import numpy as np
import pytest

from tensor_files import BAD_FILE, assert_same, assert_says

X = np.arange(6, dtype="float32").reshape(2, 3)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("killed", [False, True])
def test_a_write_that_stops_halfway_leaves_the_old_file(files, killed):
    limit = ["prlimit", "--fsize=100000", "--core=0", "env"]
    limit.append("--default-signal=XFSZ" if killed else "--ignore-signal=XFSZ")
    if killed:
        try:
            os.close(os.open(files.folder, os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            pytest.skip("this file system has no files without a name")
    files.save("y.npy", b"old")
    files.client.put("x", np.zeros(100000))
    code = -signal.SIGXFSZ if killed else BAD_FILE
    outcome = files.ctl("get", "x", "-o", "y.npy", code=code, under=limit)
    assert killed or "y.npy: it cannot be written: File too large" in outcome.err
    assert contents(files.folder) == {"y.npy": b"old"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cube -o old.csv", "old.csv:...at most two axes...[1,2,3]"),
        ("x cube -o old.csv", "holds one tensor, but there are 2"),
        ("x -o old.csv --compress", "for .npz only"),
        ("x -o new.bin", "extension names no format"),
        ("x -o nowhere/y.npy", "nowhere/...No such file or directory"),
        ("x -o . --format npy", "Is a directory"),
    ],
)
def test_refuses_and_changes_nothing(files, words, cause):
    files.save("old.csv", b"old")
    files.client.put("x", X)
    files.client.put("cube", X[None])
    assert_says(files.ctl("get", *words.split(), code=BAD_FILE).err, cause)
    assert contents(files.folder) == {"old.csv": b"old"}


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_leaves_a_read_only_file(files):
    files.write("y.npy", X).chmod(0o444)
    assert "Permission denied" in files.ctl("get", "x", "-o", "y.npy", code=BAD_FILE).err


def test_keeps_permissions_and_heeds_the_umask(files):
    files.client.put("x", X)
    path = files.folder / "y.npy"
    files.ctl("get", "x", "-o", "y.npy", umask=0o027)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    with path.open("rb") as old:
        files.write("y.npy", X + 1)
        assert_same(np.load(old), X)
    assert_same(np.load(path), X + 1)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_writes_where_a_link_leads(files):
    (files.folder / "links").mkdir()
    link = files.folder / "links/y.npy"
    link.symlink_to("../real.npy")
    for array in (X, X + 1):
        files.write("links/y.npy", array)
        assert link.is_symlink()
        assert_same(np.load(files.folder / "real.npy"), array)


def test_writes_into_pipes_and_open_files(files):
    files.client.put("x", np.int8([1, 2]))
    piped = files.ctl("get", "x", "-o", "/dev/stdout", "--format", "npz").stdout
    assert_same(np.load(io.BytesIO(piped))["x"], np.int8([1, 2]))

    os.mkfifo(files.folder / "pipe.csv")
    with open(os.open(files.folder / "pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        files.ctl("get", "x", "-o", "pipe.csv")
        assert pipe.read() == "1\n2\n"

    files.save("log", "0\n")
    with (files.folder / "log").open("a") as log:
        target = f"/dev/fd/{log.fileno()}"
        files.ctl("get", "x", "-o", target, "--format", "csv", pass_fds=[log.fileno()])
    assert (files.folder / "log").read_text() == "0\n1\n2\n"


def test_names_the_folder_where_it_cannot_spool(files):
    outcome = files.ctl("put", "x", "-", stdin=b"1\n", env={"TMPDIR": "absent"}, code=BAD_FILE)
    assert_says(outcome.err, "temporary file...absent...TMPDIR")


def peak_memory(ctl, *words):
    """Polled, since what the kernel reports at the end begins at the peak of this process."""
    peak = 0
    with ctl.start(*words) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                found = re.search(
                    r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                )
                peak = int(found[1]) << 10 if found else peak
            time.sleep(0.002)
        assert process.returncode == 0, process.stderr.read()
    assert peak > 0
    return peak


@pytest.mark.release_only
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.csv", "x.json"])
def test_large_files_stream(files, name):
    """Both the file and the tensor are larger than all the memory that tensorctl takes."""
    size = 72 << 20
    row = np.arange(3072) * 1000003
    array = np.broadcast_to(row, (size // row.nbytes, row.size))
    path = files.folder / name
    if name == "x.npy":
        np.save(path, np.asfortranarray(array))
    elif name == "x.npz":
        np.savez(path, np.asfortranarray(array))
    else:
        line = ",".join(map(str, row))
        rows = [line if name == "x.csv" else f"[{line}]"] * len(array)
        path.write_text("\n".join(rows) if name == "x.csv" else f"[{','.join(rows)}]")
    assert peak_memory(files.ctl, "put", "x", name) < size
    assert (files.client.get("x") == array).all()
    assert peak_memory(files.ctl, "get", "x", "-o", name) < size
    assert path.stat().st_size > size
    path.unlink()
