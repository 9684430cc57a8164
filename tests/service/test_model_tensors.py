""".safetensors files in --model-dir: their tensors, their mappings, and writes to them."""

import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

import tensord
from harness import wait_until
from model_folder import status, wait_for_log, write
from tensord import Ref
from tensord.v1 import tensor_service_pb2 as pb

TABLE = np.arange(1 << 20, dtype=np.float32).reshape(-1, 64)  # 4 MiB.


def by_hand(header, data=b"", padding=0):
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, *offsets):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def is_mapped(server, path):
    return str(path.resolve()) in Path(f"/proc/{server.process.pid}/maps").read_text()


def used(server):
    return server.metrics()("tensord_memory_used_bytes")


def test_every_dtype_and_odd_shapes(serve, tmp_path, rng):
    arrays = {
        f"{name}.{size}": rng.integers(0, 2 if name == "bool" else 100, size).astype(dtype)
        for name, dtype in tensord.DTYPES.items()
        for size in (3, 70001)
    }
    arrays |= {"empty": np.zeros((0, 5), np.int32), "scalar": np.array(2.5), "é/x": np.ones(1)}
    write(tmp_path / "t.safetensors", save(arrays, {"format": "np"}))
    write(tmp_path / "none.safetensors", save({}))
    client = serve().client
    assert [(each.kind, each.state) for each in client.list_models()] == [("tensors", "ready")] * 2
    assert len(client.list()) == len(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(client.get(f"t/{name}"), array, strict=True)


def test_a_mapped_table_may_pass_the_memory_limit_and_serves_a_graph(serve, tmp_path):
    write(tmp_path / "ranker.safetensors", save({"items": TABLE}))
    graph = {
        "inputs": [{"name": "ids", "dtype": "int64", "shape": [-1, -1]}],
        "constants": [{"name": "w", "ref": "ranker/items"}],
        "nodes": [{"op": "embedding_bag", "inputs": ["w", "ids"], "outputs": ["y"]}],
    }
    write(tmp_path / "ranker.json", json.dumps({"max_batch": 64, "graph": graph}))
    server = serve("--max-memory", "2MiB")
    assert is_mapped(server, tmp_path / "ranker.safetensors")
    ids = np.array([[0, 16383], [5, 5]])
    np.testing.assert_array_equal(server.client.program("ranker")(ids), TABLE[ids].sum(1))
    wait_for_log(server, "ready")
    assert "without a trial run" not in server.log()


def test_what_cannot_be_mapped_is_read_and_counts(serve, tmp_path):
    header = {"w": entry("F32", TABLE.shape, 0, TABLE.nbytes)}
    write(tmp_path / "askew.safetensors", by_hand(header, TABLE.tobytes(), padding=1))
    write(tmp_path / "busy.safetensors", save({"w": TABLE}))
    with (tmp_path / "busy.safetensors").open("r+b") as writer:
        server = serve()
        writer.truncate(0)
    assert used(server) == 2 * TABLE.nbytes
    wait_for_log(server, '4 MiB must be read, not mapped, as tensor "w" is not aligned')
    wait_for_log(server, "4 MiB must be read, not mapped, as it is open for writing")
    for name in ("askew/w", "busy/w"):
        np.testing.assert_array_equal(server.client.get(name), TABLE)


def test_a_bad_file_stores_nothing_and_names_the_cause(serve, tmp_path):
    good = save({"a": np.ones(2, np.float32)})
    twice = b'{"a":%s,"a":%s}' % ((json.dumps(entry("U8", [0], 0, 0)).encode(),) * 2)
    bad = [
        (b"", "not a safetensors file"),
        (good[:20], "not a safetensors file"),
        (b"\xff" * 64, "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (good[:-1], "so it is cut short"),
        (good + b"\n", "so it is damaged"),
        (good.replace(b"{", b"\xff", 1), "header is damaged"),
        (struct.pack("<Q", len(twice)) + twice, "header is damaged"),
        (by_hand({"a": 1}), "no dtype"),
        (by_hand({"a": entry("F8_E4M3", [1], 0, 1)}, b"x"), 'lacks its dtype, "F8_E4M3"'),
        (by_hand({"a": entry("U8", [-1], 0, 1)}, b"x"), "its shape must be"),
        (by_hand({"a": entry("U8", [1], 0.5, 1.5)}, b"x"), "its data_offsets must be"),
        (by_hand({"a": entry("U8", [2**40] * 2, 0, 0)}), "2^62"),
        (by_hand({"a": entry("F32", [2], 0, 4)}, b"xxxx"), "takes 8 bytes"),
        (by_hand({"a": entry("U8", [1], 1, 0)}, b"x"), "data_offsets are [1,0]"),
        (by_hand({"a": entry("U8", [2], 0, 2), "b": entry("U8", [2], 1, 3)}, b"xyz"), '"b" begins'),
        (by_hand({"a": entry("U8", [1], 0, 1), "b": entry("BOOL", [1], 1, 2)}, b"12"), "0 or 1"),
        (save({"k" * 600: np.ones(1)}), "at most 512"),
        (save({str(i): np.ones(1) for i in range(4)}), "--max-tensors"),
    ]
    for i, (content, _) in enumerate(bad):
        write(tmp_path / f"t{i}.safetensors", content)
    server = serve("--max-tensors", 3)
    found = {each.name: each for each in server.client.list_models()}
    for i, (_, cause) in enumerate(bad):
        assert cause in found[f"t{i}"].error.message
    assert (server.client.list(), used(server)) == ([], 0)


def test_an_update_copies_and_leaves_the_file_alone(serve, tmp_path):
    content = save({"w": TABLE})
    write(tmp_path / "t.safetensors", content)
    server = serve()
    client = server.client
    client.run("identity", Ref("t/w"), store_as="alias")
    expected = TABLE.copy()
    for row in (3, 9):
        expected[row] = -1
        client.run("update_rows", Ref("t/w"), [row], expected[row : row + 1], store_as="t/w")
    client.reload_models()
    np.testing.assert_array_equal(client.get("t/w"), expected)
    np.testing.assert_array_equal(client.get("alias"), TABLE)
    assert (tmp_path / "t.safetensors").read_bytes() == content
    wait_until(lambda: not is_mapped(server, tmp_path / "t.safetensors"), "the mapping is gone")


def test_a_reload_replaces_and_removes_only_the_files_own_tensors(serve, tmp_path):
    def held():
        return {each.name: client.get(each).item() for each in client.list()}

    path = tmp_path / "t.safetensors"
    write(path, save({key: np.ones(1) for key in "abcd"}))
    client = serve().client
    for name in ("t/b", "t/d", "t/mine"):
        client.put(name, [7.0])
    write(path, save({key: np.full(1, 2.0) for key in "ab"}))
    client.reload_models()
    assert held() == {"t/a": 2, "t/b": 2, "t/d": 7, "t/mine": 7}
    write(path, b"broken")
    (found,) = client.reload_models()
    assert (found.state, found.HasField("error"), held()["t/a"]) == ("ready", True, 2)
    path.unlink()
    assert client.reload_models() == []
    assert held() == {"t/d": 7, "t/mine": 7}


@pytest.mark.parametrize("how", ["truncate", "overwrite"])
def test_writing_a_mapped_file_changes_no_answer_until_a_reload(serve, tmp_path, how):
    path = tmp_path / "t.safetensors"
    write(path, save({"w": TABLE}))
    server = serve()
    client = server.client
    assert (is_mapped(server, path), used(server)) == (True, 0)
    with ThreadPoolExecutor(1) as pool:
        change = (
            (os.truncate, path, 0) if how == "truncate" else (path.write_bytes, save({"w": -TABLE}))
        )
        writing = pool.submit(*change)
        while not writing.done():
            np.testing.assert_array_equal(client.run("reduce_max", Ref("t/w")).ravel(), TABLE.max())
        writing.result()
    np.testing.assert_array_equal(client.get("t/w"), TABLE)
    assert used(server) >= TABLE.nbytes
    path.write_bytes(save({"w": -TABLE}))
    client.reload_models()
    np.testing.assert_array_equal(client.get("t/w"), -TABLE)
    assert is_mapped(server, path)
    wait_until(lambda: used(server) == 0, "the copy is freed")


def test_without_room_for_a_copy_the_tensors_are_unloaded(serve, tmp_path):
    path = tmp_path / "t.safetensors"
    write(path, save({"w": TABLE}))
    client = serve("--max-memory", "2MiB").client
    path.write_bytes(save({"w": -TABLE}))
    found = status(client, "t")
    assert (found.state, "opened for writing" in found.error.message) == ("failed", True)
    with pytest.raises(tensord.NotFoundError):
        client.get("t/w")
    client.reload_models()
    np.testing.assert_array_equal(client.run("lookup_table", Ref("t/w"), [9]), -TABLE[[9]])


def test_without_a_lease_only_a_read_only_file_is_mapped(start_server, tool, bin_dir, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can make a file that the server does not own")
    fixed, loose = tmp_path / "fixed.safetensors", tmp_path / "loose.safetensors"
    for path, mode in ((fixed, 0o444), (loose, 0o644)):
        write(path, save({"w": TABLE}))
        path.chmod(mode)
        os.chown(path, 1, 1)
    flags = [bin_dir / "tensord", "--devices", "cpu", "--model-dir", tmp_path]
    server = start_server("--bounding-set=-lease", *flags, program=tool("setpriv"))
    client = server.client
    client.reload_models()
    assert (is_mapped(server, fixed), is_mapped(server, loose)) == (True, False)
    assert used(server) == TABLE.nbytes
    wait_for_log(server, "mount it read-only")
    np.testing.assert_array_equal(client.get("fixed/w"), TABLE)

    fixed.write_bytes(save({"w": -TABLE}))
    wait_until(lambda: len(client.list()) == 1, "the tensor is unloaded")
    assert "written in place" in status(client, "fixed").error.message
    client.reload_models()
    np.testing.assert_array_equal(client.get("fixed/w"), -TABLE)


def test_a_slow_download_outlives_a_truncation_even_without_room(serve, tmp_path):
    path = tmp_path / "t.safetensors"
    table = np.arange(16 << 20, dtype=np.int32)
    write(path, save({"w": table}))
    server = serve("--max-memory", "32MiB")
    replies = server.stub.GetTensor(pb.GetTensorRequest(name="t/w"))
    first = next(replies)
    os.truncate(path, 0)
    assert status(server.client, "t").state == "failed"
    received = first.tensor.data + b"".join(reply.chunk for reply in replies)
    np.testing.assert_array_equal(np.frombuffer(received, np.int32), table)
