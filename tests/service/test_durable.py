"""What --data-dir brings back after a restart."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import data_folder
import onnx_models
import tensord
from command_line import Ctl
from harness import wait_until
from tensord import DTYPES, Graph, Node, Ref, Spec
from tensord.v1 import tensor_service_pb2 as pb
from token_holders import bearer, connect_as, token_file, token_of  # noqa: F401

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = Ref("w")


def listed(server):
    return {info.name: info for info in server.stub.ListTensors(pb.ListTensorsRequest()).tensors}


def assert_same(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert found.tobytes() == wanted.tobytes()


def test_every_dtype_and_shape_comes_back_and_opens_with_safetensors(durable, rng):
    arrays = {name: rng.uniform(0, 2, (3, 5)).astype(dtype) for name, dtype in DTYPES.items()}
    arrays |= {
        "scalar": np.array(np.nan, np.float32),
        "empty": np.zeros((0, 7), np.int16),
        "mapped bools": rng.random(1 << 17) < 0.5,
        '../../"up"\n\\ é': X,
        "__metadata__": X + 1,
        "n" * 512: X + 2,
    }
    server = durable.start()
    versions = {
        name: server.client.put(name, x, durable=True).version for name, x in arrays.items()
    }
    server.client.put("passing", X)

    server = durable.restart()
    assert {name: info.version for name, info in listed(server).items()} == versions
    assert all(info.durable for info in listed(server).values())
    entries = data_folder.entries(durable.folder)
    for name, array in arrays.items():
        assert_same(server.client.get(name), array)
        data = entries[name]["base"].read_bytes()
        assert data_folder.checksum(data) == entries[name]["checksum"]
        ((key, stored),) = safetensors.deserialize(data)
        assert key == ("tensor" if name == "__metadata__" else name)
        assert (tuple(stored["shape"]), bytes(stored["data"])) == (array.shape, array.tobytes())
        with safetensors.safe_open(entries[name]["base"], "np") as opened:
            assert opened.metadata() == {"name": name, "namespace": ""}
    assert not data_folder.strays(durable.folder)


def test_a_name_stays_durable_until_it_is_deleted(durable):
    client = durable.start().client
    for name in ("put", "stored", "released", "deleted", "reborn", "under/1", "under/2"):
        client.put(name, X, durable=True)
    client.put("put", X + 1)
    nodes = [Node("neg", "x", "a"), Node("abs", "x", "b")]
    client.run(nodes, x=X, outputs=["a", "b"], store_as=["stored", "passing"], release="released")
    client.delete("deleted", "reborn", "deleted")
    client.delete(prefix="under/")
    client.put("reborn", X)
    (client.array("put") * 2).store("lazy", durable=True)
    assert {name for name, info in listed(durable.server).items() if not info.durable} == {
        "passing",
        "reborn",
    }
    assert len(data_folder.file_names(durable.folder)) == 3

    client = durable.restart().client
    assert [each.name for each in client.list()] == ["lazy", "put", "stored"]
    for name, wanted in {"lazy": 2 * X + 2, "put": X + 1, "stored": -X}.items():
        assert_array_equal(client.get(name), wanted)


def test_a_temporary_name_cannot_be_durable(durable):
    run = pb.RunRequest(op="neg", store_as=["tmp/y"], durable=True)
    run.inputs.add(dtype="uint8", data=b"\1")
    (reply,) = durable.start().stub.RunStream(iter([pb.RunStreamRequest(runs=[run])]))
    assert '"tmp/y" goes when its stream ends' in reply.results[0].error.message


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_updates_are_logged_replayed_and_folded(durable, rng, device):
    table = rng.integers(-9, 9, (4096, 32)).astype(np.float32)
    client = durable.start(gpus=device != "cpu").client
    client.put("w", table, durable=True, device=device)
    first = data_folder.entries(durable.folder)["w"]
    written = first["base"].read_bytes()

    def update(client):
        ids, rows = np.int32([5, 4095, 5]), rng.integers(-9, 9, (3, 32)).astype(np.float32)
        client.run("update_rows", W, ids, rows, mode="add", store_as="w", device=device)
        np.add.at(table, ids, rows)
        client.run("scatter_nd", W, [[-2, 1]], rows[0, :1], store_as="w", device=device)
        table[-2, 1] = rows[0, 0]
        for axis, reduction, combine in [(0, "max", np.maximum), (1, "mul", np.multiply)]:
            at = rng.integers(0, 32, (3, 32) if axis == 0 else (4096, 1), np.int32)
            values = rng.integers(1, 3, at.shape).astype(np.float32)
            options = {"axis": axis, "reduction": reduction, "device": device}
            client.run("scatter_elements", W, at, values, store_as="w", **options)
            combine.at(table, (at, np.arange(32)) if axis == 0 else (np.c_[:4096], at), values)
        return client.array("w").version

    for _ in range(2):
        version = update(client)
        client = durable.restart().client
        assert (client.array("w").version, client.array("w").device) == (version, device)
        if device == "cpu":
            entry = data_folder.entries(durable.folder)["w"]
            assert entry["file"] == first["file"]
            assert entry["log_bytes"] > 0
            assert first["base"].read_bytes() == written
        assert_array_equal(client.get("w"), table)
        assert client.array("w").device == device

    update(client)
    assert 0 < data_folder.entries(durable.folder)["w"]["log_bytes"] < table.nbytes / 4
    durable.server.stop()
    (name,) = data_folder.file_names(durable.folder)
    with safetensors.safe_open(durable.folder / "files" / name, "np") as opened:
        assert_array_equal(opened.get_tensor("w"), table)
    assert_array_equal(durable.start().client.get("w"), table)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint64"])
def test_a_replay_rounds_and_wraps_as_the_update_did(durable, rng, dtype):
    client = durable.start().client
    table = rng.uniform(0, 120, (1 << 14, 16)).astype(DTYPES[dtype])
    client.put("w", table, durable=True)
    ids = rng.integers(0, 4, 50)
    client.run("update_rows", W, ids, table[:50], mode="add", store_as="w")
    np.add.at(table, ids, table[:50].copy())
    assert data_folder.entries(durable.folder)["w"]["log_bytes"] > 0
    assert_same(client.get("w"), table)
    assert_same(durable.restart().client.get("w"), table)


def test_an_update_of_no_rows_writes_no_file_and_one_that_reshapes_keeps_its_shape(durable):
    client = durable.start().client
    table = np.zeros((4096, 16), np.float32)
    client.put("w", table, durable=True)
    names = data_folder.file_names(durable.folder)
    version = client.run("update_rows", W, np.int64([]), table[:0], store_as="w").version
    assert data_folder.file_names(durable.folder) == names
    client = durable.restart().client
    assert client.array("w").version == version

    update = Node("update_rows", ["w", "ids", "rows"], "new")
    nodes = [update, Node("reshape", "new", "y", shape=[-1, 32])]
    client.run(nodes, w=W, ids=np.int64([3]), rows=table[:1] + 1, store_as="w")
    table[3] = 1
    assert_same(durable.restart().client.get("w"), table.reshape(-1, 32))


def test_the_disk_stays_bounded_under_endless_updates(durable):
    client = durable.start().client
    table = np.zeros((1024, 64), np.float32)
    client.put("w", table, durable=True)
    for turn in range(30):
        ids = (np.arange(300) + 100 * turn) % 1024
        client.run("update_rows", W, ids, np.ones((300, 64), np.float32), mode="add", store_as="w")
        table[ids] += 1
        assert data_folder.entries(durable.folder)["w"]["log_bytes"] < 1.5 * table.nbytes
    assert_array_equal(durable.restart().client.get("w"), table)
    assert len(data_folder.file_names(durable.folder)) <= 2


@pytest.mark.release_only
def test_a_table_comes_back_mapped_and_an_update_copies_only_its_pages(durable):
    table = np.ones((1 << 17, 64), np.float32)  # 32 MiB.
    durable.start("--max-memory", "48MiB").client.put("w", table, durable=True)
    server = durable.restart()
    assert server.metrics()("tensord_memory_used_bytes", device="cpu") >= table.nbytes
    server.client.run("neg", X)
    before = server.memory_mib("RssAnon")
    server.client.run("update_rows", W, [7], table[:1], mode="add", store_as="w")
    assert_array_equal(server.client.run("lookup_table", W, [6, 7]), table[:2] * [[1], [2]])
    assert server.memory_mib("RssAnon") - before < 16
    assert ".safetensors" in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_an_update_that_memory_cannot_take_is_served_from_disk(durable):
    client = durable.start("--max-memory", "14MiB").client
    table = np.zeros((1 << 15, 64), np.float32)
    client.put("w", table, durable=True)
    client.run("identity", W, store_as="twin")  # Shares its memory, and there is room for no copy.
    client.run("update_rows", W, [3], table[:1] + 1, store_as="w")
    assert not client.get("twin").any()
    with pytest.raises(tensord.ResourceExhaustedError, match=r'"w" is on disk.*max-memory'):
        client.get("w")
    client.delete("twin")
    table[3] = 1
    assert_array_equal(client.get("w"), table)


def test_programs_come_back_with_their_options_weights_and_refs(durable):
    weight = np.float32([[1, 2], [3, 4], [5, 6]])
    product = [onnx_models.node("MatMul", ["x", "m"], ["y"])]
    model = onnx_models.model(product, {"x": X}, ["y"], {"m": weight})
    graph = Graph({"x": Spec("float32", ("n", 3))}, [Node("add", ["x", "c"], "y")], "y", {"c": W})
    client = durable.start().client
    client.put("w", X[0], durable=True)
    client.put("m", -weight)
    client.load("onnx", Graph("x", [Node("neg", "x", "y")]), durable=True)
    client.load("onnx", model, precision="tf32")
    client.load("weights", model, weights={"m": "m"}, durable=True)
    client.load("graph", graph, max_batch=8, device="cpu", durable=True)
    client.unload(client.load("unloaded", graph, durable=True))
    before = durable.server.stub.ListPrograms(pb.ListProgramsRequest()).programs
    client.load("passing", graph)

    client = durable.restart().client
    after = durable.server.stub.ListPrograms(pb.ListProgramsRequest()).programs
    for field in ("name", "version", "device", "max_batch", "precision", "inputs"):
        assert [getattr(info, field) for info in after] == [getattr(info, field) for info in before]
    assert after[0].outputs == before[0].outputs
    assert_array_equal(client.run(client.program("graph"), X), X + X[0])
    assert_array_equal(client.run(client.program("onnx"), X), X @ weight)
    with pytest.raises(tensord.NotFoundError, match='"m"'):
        client.run(client.program("weights"), X)
    client.put("m", -weight)
    assert_array_equal(client.run(client.program("weights"), X), X @ -weight)


def test_a_program_whose_gpu_is_gone_is_kept(durable):
    graph = Graph("x", [Node("neg", "x", "y")])
    durable.start(gpus=True).client.load("p", graph, device="cuda:0", durable=True)
    durable.kill()
    with pytest.raises(tensord.FailedPreconditionError, match=r'"p" could not be.*cuda'):
        durable.start().client.program("p")
    durable.kill()
    client = durable.start(gpus=True).client
    assert_array_equal(client.run(client.program("p"), X), -X)


def test_an_idle_tensor_leaves_the_disk_too(durable):
    client = durable.start().client
    client.put("brief", X, durable=True, idle_seconds=1)
    client.put("long", X, durable=True, idle_seconds=1000)
    client.run("neg", Ref("long"), store_as="long")
    server = durable.restart()
    assert listed(server)["long"].idle_seconds == 1000
    wait_until(lambda: len(data_folder.file_names(durable.folder)) == 1, "its file is removed")
    assert list(listed(server)) == list(data_folder.entries(durable.folder)) == ["long"]


def test_versions_do_not_depend_on_the_clock(durable):
    durable.start()
    durable.kill()
    future = int(time.time() * 1e6) * 2
    data_folder.append(durable.folder, data_folder.numbers(3, future))
    passing = durable.start().client.put("x", X).version
    assert future < passing < durable.restart().client.put("x", X).version


def test_the_limit_on_the_folder_counts_what_was_there(durable):
    third = np.zeros(40 << 10, np.uint8)
    client = durable.start("--max-data-size", "100KiB").client
    client.put("a", third, durable=True)
    client.put("b", third, durable=True)
    client = durable.restart().client
    with pytest.raises(tensord.ResourceExhaustedError, match="--max-data-size"):
        client.put("c", third, durable=True)
    client.put("b", third + 1)
    client.run("identity", Ref("a"), store_as="c", release="a", durable=True)
    metrics = durable.server.metrics()
    assert metrics("tensord_durable_entries") == 2
    assert 80 << 10 < metrics("tensord_durable_bytes") < 81 << 10


def test_namespaces_and_their_quotas_come_back(durable, tmp_path, connect_as):  # noqa: F811
    (tmp_path / "tokens").write_text(token_file({"ann": "", "bob": 'quota = "8MiB"'}))
    (tmp_path / "tokens").chmod(0o600)
    server = durable.start("--token-file", tmp_path / "tokens")
    ann, bob = (connect_as(server, token_of(name)) for name in ("ann", "bob"))
    large = np.zeros(5 << 20, np.uint8)
    ann.put("x", X, durable=True)
    ann.load("p", Graph("x", [Node("neg", "x", "y")]), durable=True)
    bob.put("x", large, durable=True)

    server = durable.restart()
    ann, bob = (connect_as(server, token_of(name)) for name in ("ann", "bob"))
    with pytest.raises(tensord.ResourceExhaustedError, match="quota"):
        bob.put("y", large)
    assert not bob.programs()
    assert_array_equal(ann.run(ann.program("p"), Ref("x")), -X)
    assert_same(bob.get("x"), large)
    bob.delete("x")
    bob.put("y", large, durable=True)
    assert_array_equal(ann.get("x"), X)


def test_a_tensor_that_had_no_room_at_the_start_counts_once(durable, tmp_path, connect_as):  # noqa: F811
    (tmp_path / "tokens").write_text(token_file({"ann": "", "bob": 'quota = "40MiB"'}))
    flags = "--token-file", tmp_path / "tokens"
    large = np.ones(32 << 20, np.uint8)
    server = durable.start(*flags)
    for name in ("ann", "bob"):
        connect_as(server, token_of(name)).put("x", large, durable=True)
    durable.kill()
    server = durable.start(*flags, "--max-memory", "60MiB")
    ann, bob = (connect_as(server, token_of(name)) for name in ("ann", "bob"))
    with pytest.raises(tensord.ResourceExhaustedError, match="max-memory"):
        bob.get("x")
    ann.delete("x")
    assert_same(bob.get("x"), large)


def test_the_model_folder_cannot_replace_a_durable_tensor(durable, tmp_path):
    durable.start().client.put("file/x", X, durable=True)
    durable.kill()
    (tmp_path / "models").mkdir()
    shutil.copy(
        data_folder.entries(durable.folder)["file/x"]["base"], tmp_path / "models/other.safetensors"
    )
    safetensors.numpy.save_file({"x": -X}, tmp_path / "models/file.safetensors")
    server = durable.start("--model-dir", tmp_path / "models")
    wait_until(lambda: server.health() == "SERVING", "the models are loaded")
    assert "belongs to a durable tensor" in server.log()
    assert_array_equal(server.client.get("file/x"), X)
    assert_array_equal(server.client.get("other/file/x"), X)


def test_tensorctl_asks_for_durability(durable, bin_dir, tmp_path):
    ctl = Ctl(bin_dir, durable.start().address, tmp_path)
    np.save(tmp_path / "x.npy", X)
    model = onnx_models.model([onnx_models.node("Neg", ["x"], ["y"])], {"x": X}, ["y"])
    (tmp_path / "p.onnx").write_bytes(model.SerializeToString())
    ctl("put", "x", "x.npy", "--durable")
    ctl("run", "neg", "x.npy", "--store", "y", "--durable")
    ctl("load", "p", "p.onnx", "--durable")
    assert ctl("ls").out.count("durable") == 2
    assert set(data_folder.entries(durable.folder)) == {"x", "y", "p()"}


def test_layout_1_opens(durable):
    """The folder was written by the first release, and must never be written anew."""
    shutil.copytree(Path(__file__).with_name("layout_1"), durable.folder, dirs_exist_ok=True)
    client = durable.start().client
    table = np.zeros((1024, 64), np.float32)
    table[[1, 1023]] = 2.5
    table[1] += 2
    table[5, 6] = -1
    assert [each.name for each in client.list()] == ["empty", "scalar", "table", "x"]
    assert_same(client.get("table"), table)
    assert_same(client.get("x"), X.astype(DTYPES["bfloat16"]))
    assert_same(client.get("scalar"), np.array(True))
    assert_same(client.get("empty"), np.zeros((0, 2), np.int64))
    assert_array_equal(client.run(client.program("graph"), table[1]), table[1] + table)
    assert_array_equal(client.run(client.program("onnx"), X), X * 3)
    assert not data_folder.strays(durable.folder)


def test_layout_1_opens_with_namespaces_and_options(durable, tmp_path, connect_as):  # noqa: F811
    """This folder too was written by the first release, and must never be written anew."""
    shutil.copytree(Path(__file__).with_name("layout_1_tokens"), durable.folder, dirs_exist_ok=True)
    (tmp_path / "tokens").write_text(token_file({"ann": "", "bob": ""}))
    server = durable.start("--token-file", tmp_path / "tokens")
    ann, bob = (connect_as(server, token_of(name)) for name in ("ann", "bob"))
    assert_same(ann.get("x"), X)
    assert_same(bob.get("x"), -X)
    page = server.stub.ListTensors(pb.ListTensorsRequest(), metadata=bearer(token_of("ann")))
    assert [(info.name, info.idle_seconds) for info in page.tensors] == [("x", 3600)]
    (program,) = ann.programs()
    assert (program.device, program.max_batch, program.precision) == ("cpu", 8, "bfloat16")
    assert_same(program(np.array([1, 0])), X[::-1].copy())
    assert not bob.programs()
