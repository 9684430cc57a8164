"""--data-dir on a disk that is full, slow or failing, and with files that are damaged."""

import concurrent.futures
import errno
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import data_folder
import tensord
from data_folder import HEADER, SEALS, STALL, flip
from harness import PATIENCE, ROOT, wait_until
from tensord import Graph, Node, Ref

X = np.arange(6, dtype=np.float32)
TABLE = np.arange(1 << 16, dtype=np.float32).reshape(1024, 64)
UPDATED = np.concatenate([-TABLE[:1], TABLE[1:]])
NEGATE = Graph("x", [Node("neg", "x", "y")])


def update(client, row=0):
    return client.run("update_rows", Ref("w"), [row], -TABLE[row : row + 1], store_as="w")


@pytest.fixture
def filled(durable):
    """Returns the entries of a folder with each kind of file. Its server has been killed."""
    client = durable.start().client
    client.put("w", TABLE, durable=True)
    update(client)
    client.load("p", NEGATE, durable=True)
    client.put("x", X, durable=True)
    durable.kill()
    return data_folder.entries(durable.folder)


def cut(path, count):
    os.truncate(path, path.stat().st_size - count)


HARMS = {
    "header": ("w", "base", lambda path: flip(path, 20)),
    "element": ("w", "base", lambda path: flip(path, -1)),
    "small": ("x", "base", lambda path: flip(path, -1)),
    "cut": ("w", "base", lambda path: cut(path, 5000)),
    "grown": ("x", "base", lambda path: cut(path, -1)),
    "missing": ("w", "base", lambda path: path.unlink()),
    "log length": ("w", "log", lambda path: flip(path, 7)),
    "log shape": ("w", "log", lambda path: flip(path, 27)),
    "log row": ("w", "log", lambda path: flip(path, -1)),
    "log cut": ("w", "log", lambda path: cut(path, 1)),
    "log missing": ("w", "log", lambda path: path.unlink()),
    "program": ("p()", "base", lambda path: flip(path, 12)),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_file_is_named_never_served_and_never_deleted(durable, filled, harm):
    name, part, damage = HARMS[harm]
    path = filled[name][part]
    damage(path)
    damaged = path.read_bytes() if path.exists() else None
    server = durable.start()
    client = server.client
    readers = {
        "w": lambda: assert_array_equal(client.get("w"), UPDATED),
        "x": lambda: assert_array_equal(client.run("neg", Ref("x")), -X),
        "p()": lambda: assert_array_equal(client.run(client.program("p"), X), -X),
    }
    for _ in range(2):
        with pytest.raises(tensord.DataLossError, match=f"files/{path.name} is damaged") as caught:
            readers[name]()
        assert (caught.value.reason, caught.value.subject) == ("DAMAGED_FILE", name[0])
    for other in readers.keys() - {name}:
        readers[other]()
    wait_until(lambda: f"{path.name} is damaged" in server.log(), "it is logged")
    assert server.metrics()("tensord_durable_damaged") == 1

    if name == "p()":
        client.unload("p")
    elif name == "x":
        client.put("x", X)
        readers[name]()
    else:
        client.delete("w")
    kept = durable.folder / "damaged" / path.name
    assert (kept.read_bytes() if kept.exists() else None) == damaged
    assert not data_folder.strays(durable.folder)


def test_no_field_of_a_log_can_lead_a_replay_astray(durable):
    """A record is applied before the checksum is known, so only its own checks stand in the way."""
    client = durable.start().client
    offsets = range(0, 118, 3)  # Its sizes, its types and its one index.
    for name in map(str, offsets):
        client.put(name, TABLE, durable=True)
        client.run("update_rows", Ref(name), [1], TABLE[:1], store_as=name)
    durable.kill()
    for name, entry in data_folder.entries(durable.folder).items():
        flip(entry["log"], int(name))
    client = durable.start().client
    for name in map(str, offsets):
        with pytest.raises(tensord.DataLossError, match="rows is damaged"):
            client.get(name)


def test_a_file_from_a_backup_mends_its_tensor(durable, filled):
    flip(filled["w"]["base"], -1)
    with pytest.raises(tensord.DataLossError):
        durable.start().client.get("w")
    durable.kill()
    flip(filled["w"]["base"], -1)
    client = durable.start().client
    update(client)
    assert_array_equal(client.get("w"), UPDATED)
    assert durable.server.metrics()("tensord_durable_damaged") == 0


def test_a_damaged_manifest_stops_the_start_and_changes_nothing(durable, filled):
    manifest = durable.folder / "MANIFEST"
    whole = manifest.read_bytes()
    offsets = [offset for offset, _ in data_folder.records(durable.folder)]
    harms = [
        (lambda: flip(manifest, 3), "does not begin as a manifest does"),
        (lambda: flip(manifest, 3000), "does not begin as a manifest does"),
        (lambda: [flip(manifest, at) for at in SEALS], "neither of its seals"),
        (lambda: flip(manifest, offsets[2] + 6), f"record at byte {offsets[2]} does not match"),
        (lambda: flip(manifest, -20), f"record at byte {offsets[-1]} does not match"),
        (lambda: os.truncate(manifest, offsets[-1]), "cut short"),
        (lambda: os.truncate(manifest, 0), "cut short"),
        (lambda: data_folder.append(durable.folder, data_folder.numbers(9)), "makes no sense"),
        (manifest.unlink, "MANIFEST is missing"),
        (lambda: manifest.write_bytes(b"tensord data folder, layout 2\n"), "it has layout 2"),
    ]
    for harm, words in harms:
        manifest.write_bytes(whole)
        harm()
        before = data_folder.contents(durable.folder)
        assert words in durable.refusal()
        assert data_folder.contents(durable.folder) == before


def test_a_torn_tail_is_dropped_and_unknown_files_are_kept(durable, filled):
    manifest, files = durable.folder / "MANIFEST", durable.folder / "files"
    manifest.write_bytes(manifest.read_bytes() + data_folder.numbers(100) + b"half a record")
    flip(manifest, SEALS[0])
    with filled["w"]["log"].open("ab") as log:
        log.write(b"half a row")
    filled["x"]["base"].rename(filled["x"]["base"].with_suffix(".new"))
    unknown = ["0000000000000005.safetensors", "0000000000000005.rows", "notes.txt"]
    for name in [*unknown, "0000000000000004.new", "0000000000000004.rows"]:
        (files / name).write_text("something")

    server = durable.start()
    assert "dropping the last 21 bytes of MANIFEST" in server.log()
    assert all(f'{name}" of --data-dir is not in the manifest' in server.log() for name in unknown)
    server.client.put("y", X, durable=True)
    update(server.client)
    client = durable.restart().client
    assert_array_equal(client.get("w"), UPDATED)
    assert_array_equal(client.get("x"), client.get("y"))
    assert data_folder.strays(durable.folder) == sorted(unknown)
    assert all((files / name).read_text() == "something" for name in unknown)


def test_a_second_server_is_refused(durable):
    client = durable.start().client
    assert "another server is using it" in durable.refusal()
    client.put("x", X, durable=True)


def test_the_manifest_stays_near_the_size_of_what_it_holds(durable):
    client = durable.start().client
    names = [str(i).ljust(500, "n") for i in range(100)]
    nodes = [Node("split", "x", names, num_outputs=len(names))]
    for turn in range(7):
        client.run(nodes, x=np.arange(100) + turn, store_as=names, durable=True)
    assert (durable.folder / "MANIFEST").stat().st_size < HEADER + (256 << 10) + 2 * 100 * 650
    client.put("x", X, durable=True)
    *_, (_, last) = data_folder.records(durable.folder)
    assert len(last) < 150
    client = durable.restart().client
    assert client.get(names[3]) == [9]
    assert len(data_folder.file_names(durable.folder)) == 101


@pytest.mark.parametrize("where", ["write:files", "sync:files", "write:MANIFEST", "sync:MANIFEST"])
def test_a_full_disk_keeps_the_old_values(durable, filled, where):
    client = durable.start(faulty=True).client
    before = data_folder.file_names(durable.folder)
    writes = [
        lambda: client.put("x", -X),
        lambda: update(client, 1),
        lambda: client.run("neg", X, store_as="y", release="x", durable=True),
        lambda: client.load("p", Graph("x", [Node("abs", "x", "y")])),
    ]
    for write in writes:
        durable.disk.fail(where, error=errno.ENOSPC)
        with pytest.raises(tensord.ResourceExhaustedError, match="disk of --data-dir is full"):
            write()
    assert data_folder.file_names(durable.folder) == before
    for restart in (False, True):
        client = durable.restart().client if restart else client
        assert [each.name for each in client.list()] == ["w", "x"]
        assert_array_equal(client.get("w"), UPDATED)
        assert_array_equal(client.run(client.program("p"), Ref("x")), -X)


def test_the_systems_own_refusal_is_a_full_disk(durable):
    server = durable.start()
    server.client.put("w", X, durable=True)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    with pytest.raises(tensord.ResourceExhaustedError, match='"w" stayed as before') as caught:
        server.client.put("w", np.zeros(1 << 20, np.float32))
    assert caught.value.reason == "DISK_FULL"
    assert_array_equal(server.client.get("w"), X)
    assert not data_folder.strays(durable.folder)


def test_deleting_needs_no_new_room(durable, filled):
    client = durable.start(faulty=True).client
    durable.disk.fail("reserve", count=1000, error=errno.ENOSPC)
    with pytest.raises(tensord.ResourceExhaustedError):
        client.put("y", X, durable=True)
    client.delete("w", "x")
    client.unload("p")
    assert not data_folder.file_names(durable.folder)


def test_a_commit_that_cannot_be_taken_back_says_so(durable, filled):
    client = durable.start(faulty=True).client
    update(client)
    durable.disk.fail("sync:MANIFEST", count=1000)
    with pytest.raises(tensord.InternalError, match="may bring the new one") as caught:
        update(client, 1)
    assert caught.value.reason == "COMMIT_UNCERTAIN"
    assert_array_equal(client.get("w"), UPDATED)
    durable.disk.mend()
    update(client)
    assert_array_equal(durable.restart().client.get("w"), UPDATED)


def test_a_slow_disk_holds_up_no_reader_and_commits_share_a_sync(durable, filled):
    client, disk = durable.start("--threads", 1, faulty=True).client, durable.disk
    update(client)
    disk.fail("sync:MANIFEST", error=STALL)
    with concurrent.futures.ThreadPoolExecutor(9) as pool:
        try:
            writes = [pool.submit(update, client, 1)]
            wait_until(lambda: "sync:MANIFEST failed" in disk.trace(), "the sync hangs")
            start = len(disk.trace())
            writes += [pool.submit(client.put, f"y{i}", X, durable=True) for i in range(8)]
            wait_until(lambda: disk.trace()[start:].count("sync-folder:files") == 8, "all wait")
            assert_array_equal(client.get("w"), UPDATED)
            assert_array_equal(client.get("x"), X)
            assert client.run("reduce_max", np.ones(1 << 20, np.float32)) == 1
            client.put("passing", X)
            assert not any(write.done() for write in writes)
        finally:
            disk.mend()
        for write in writes:
            write.result()
    assert disk.trace()[start:].count("sync:MANIFEST") < 8


def test_updates_go_on_during_a_fold(durable, filled):
    client, disk = durable.start(faulty=True).client, durable.disk
    disk.fail(".new", skip=2, error=STALL)
    try:
        client.run("update_rows", Ref("w"), np.arange(600), -TABLE[:600], store_as="w")
        wait_until(lambda: any("failed" in line for line in disk.trace()), "the fold hangs")
        update(client, 600)
    finally:
        disk.mend()
    wait_until(lambda: not filled["w"]["base"].exists(), "the fold is over")
    assert 0 < data_folder.entries(durable.folder)["w"]["log_bytes"] < 1000
    wanted = np.concatenate([-TABLE[:601], TABLE[601:]])
    assert_array_equal(durable.restart().client.get("w"), wanted)


def test_cutting_a_mapped_file_short_loses_nothing(durable, filled):
    server = durable.start()
    assert_array_equal(server.client.get("w"), UPDATED)
    os.truncate(filled["w"]["base"], 0)
    assert_array_equal(server.client.get("w"), UPDATED)
    if "got no lease" in server.log():
        pytest.skip("this file system grants no leases, so nothing was mapped")
    wait_until(lambda: "written again from memory" in server.log(), "it has a new file")
    assert_array_equal(durable.restart().client.get("w"), UPDATED)


def test_damage_that_a_fold_finds_is_mended_from_memory(durable):
    server = durable.start()
    server.client.put("w", TABLE, durable=True)
    base = data_folder.entries(durable.folder)["w"]["base"]
    flip(base, -1)
    update(server.client)
    server.stop()
    assert (durable.folder / "damaged" / base.name).exists()
    assert_array_equal(durable.start().client.get("w"), UPDATED)


@pytest.mark.release_only
@pytest.mark.parametrize("trial", ["kill", "faults"])
def test_the_short_trial(bin_dir, trial):
    paths = [ROOT / "tests/service", ROOT / "client/python"]
    outcome = subprocess.run(
        [
            sys.executable,
            ROOT / "tests/stress/durability.py",
            trial,
            "--short",
            "--bin-dir",
            bin_dir,
        ],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE,
        check=False,
    )
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.startswith("ok\t")
