"""Scatters stored over their own input. Where there is no room for a copy, success proves none."""

import concurrent.futures
import contextlib
import threading

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensord
import wire
from harness import PATIENCE
from tensord import Node, Ref
from tensord.v1 import Stub
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB

ROWS, WIDTH = 1 << 15, 64  # 8 MiB.
W = Ref("w")


def start(start_server, device, room_mib, *flags):
    """A server whose `device` has `room_mib`."""
    if device == "cpu":
        limit = f"{room_mib}MiB"
        return start_server("--devices", "cpu", "--threads", 2, "--max-memory", limit, *flags)
    env = {"EMULATED_GPU_BYTES": str(room_mib * MIB)}
    return start_server("--threads", 2, *flags, program="tensord-emulated", env=env)


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    return request.param


@pytest.fixture
def table():
    return np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH)


@pytest.fixture
def tight(start_server, device, table):
    """A server that holds `table` as "w", and has no room for another."""
    server = start(start_server, device, 14, "--max-tensors", 2, "--max-values-size", "4KiB")
    server.client.put("w", table, device=device)
    return server


def rows_of(value, count):
    return np.full((count, WIDTH), value, np.float32)


def update(client, ids, value, **options):
    return client.run("update_rows", W, ids, rows_of(value, len(ids)), store_as="w", **options)


def test_an_update_needs_no_room_for_a_second_table(tight, device, table):
    client = tight.client
    with pytest.raises(tensord.ResourceExhaustedError):
        client.run("update_rows", W, [0], rows_of(1, 1), store_as="other", device=device)
    before = client.array("w")
    after = update(client, [5, ROWS - 1, 5], 2, mode="add")
    assert (after.device, after.shape) == (device, table.shape)
    assert before.version < after.version == client.array("w").version
    with pytest.raises(tensord.AbortedError):
        client.run("lookup_table", before.pinned(), [0])
    client.run("scatter_nd", W, [[7, 1]], np.float32([-1]), store_as="w", device=device)
    np.add.at(table, [5, ROWS - 1, 5], 2)
    table[7, 1] = -1
    assert_array_equal(client.get("w"), table)


def test_a_graph_may_read_the_table_and_give_other_results(tight, table):
    nodes = [
        Node("lookup_table", ["w", "ids"], "old"),
        Node("scale", "old", "doubled", scale=2),
        Node("update_rows", ["w", "ids", "doubled"], "once"),
        Node("scale", "old", "negated", scale=-1),
        Node("update_rows", ["once", "others", "negated"], "new", mode="add"),
        Node("scale", "old", "tripled", scale=3),
    ]
    ids, others = np.array([1, 2]), np.array([2, 3])
    old = table[ids]
    tripled, _, kept = tight.client.run(
        nodes,
        w=W,
        ids=ids,
        others=others,
        outputs=["tripled", "new", "old"],
        store_as=["", "w", "old"],
    )
    table[ids] *= 2
    table[others] -= old
    assert_array_equal(tripled, old * 3)
    assert_array_equal(kept.numpy(), old)
    assert_array_equal(tight.client.get("w"), table)


def test_the_rows_may_depend_on_sizes_that_the_run_finds(tight, device, table):
    nodes = [
        Node("sequence_expand", ["x", "lod"], "rows"),
        Node("update_rows", ["w", "ids", "rows"], "new"),
    ]
    inputs = {"x": rows_of(-3, 1), "lod": np.array([0, 2]), "ids": np.array([9, 4])}
    tight.client.run(nodes, w=W, **inputs, store_as="w", device=device)
    table[[9, 4]] = -3
    assert_array_equal(tight.client.get("w"), table)


def test_two_tables_change_together_from_rows_of_each_other(start_server, device, table):
    client = start(start_server, device, 22).client
    client.put("a", table, device=device)
    client.put("b", -table, device=device)
    nodes = [
        Node("slice", "a", "from_a", starts=[0], ends=[2]),
        Node("lookup_table", ["b", "ids"], "from_b"),
        Node("update_rows", ["b", "ids", "from_a"], "new_b"),
        Node("update_rows", ["a", "ids", "from_b"], "new_a"),
    ]
    inputs = {"a": Ref("a"), "b": Ref("b"), "ids": np.array([1, 0])}
    client.run(nodes, **inputs, outputs=["new_a", "new_b"], store_as=["a", "b"])
    assert_array_equal(client.run("lookup_table", Ref("a"), [0, 1]), -table[:2])
    assert_array_equal(client.run("lookup_table", Ref("b"), [1, 0]), table[:2])


def test_a_failed_run_leaves_the_table_whole(tight, table):
    client = tight.client
    version = client.array("w").version
    client.put("spare", [1])
    with pytest.raises(tensord.InvalidArgumentError, match=r"ids\[2\]"):
        update(client, [0, 1, ROWS], 1, release="spare")

    def update_then_look_up(later_ids, **fields):
        nodes = [
            {"op": "update_rows", "inputs": ["w", "ids", "rows"], "outputs": ["new"]},
            {"op": "lookup_table", "inputs": ["rows", "later"], "outputs": ["y"]},
        ]
        named = {
            "w": {"ref": "w"},
            "ids": np.array([0]),
            "rows": rows_of(-1, 1),
            "later": later_ids,
        }
        inputs = [wire.tensor(value, name=name) for name, value in named.items()]
        wire.run(tight.stub, nodes=nodes, inputs=inputs, outputs=["new", "y"], **fields)

    with wire.refused("INVALID_ARGUMENT", "ids[0] is 1"):
        update_then_look_up(np.array([1]), store_as=["w"])
    with wire.refused("RESOURCE_EXHAUSTED", "max-values-size"):
        update_then_look_up(np.zeros(100, np.int64), store_as=["w"], encoding="values")
    with wire.refused("RESOURCE_EXHAUSTED", "max-tensors"):
        update_then_look_up(np.array([0]), store_as=["w", "third"])
    assert client.array("w").version == version
    assert_array_equal(client.get("w"), table)

    update_then_look_up(np.array([0]), store_as=["w", "third"], release=["spare"])
    assert [tensor.name for tensor in client.list()] == ["third", "w"]


def test_readers_see_the_old_table_or_the_new_one(tight, device):
    client = tight.client
    ids = np.linspace(0, ROWS - 1, 600 if device == "cpu" else 24).astype(np.int64)
    writes = 100 if device == "cpu" else 15
    update(client, ids, 0)
    done = threading.Event()

    def write():
        for _ in range(writes):
            update(client, ids, 1, mode="add")

    def read():
        seen = [0]
        while not done.is_set():
            (value,) = np.unique(client.run("lookup_table", W, ids[::-1], device=device))
            assert value >= seen[-1]
            seen.append(value)
        return seen

    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for writer in [pool.submit(write) for _ in range(2)]:
                writer.result()
        finally:
            done.set()
        assert len({value for reader in readers for value in reader.result()}) > 2
    assert_array_equal(client.run("lookup_table", W, ids), rows_of(2 * writes, len(ids)))


@contextlib.contextmanager
def stalled_download(server):
    """Starts to get "w". Yields a function that reads on, and returns its elements."""
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        replies = Stub(channel).GetTensor(pb.GetTensorRequest(name="w"), PATIENCE)
        first = next(replies)
        yield lambda: np.frombuffer(
            first.chunk + b"".join(reply.chunk for reply in replies), np.float32
        )


def test_a_slow_reader_keeps_the_old_table(start_cpu_server, table):
    server = start_cpu_server()
    server.client.put("w", table)
    with stalled_download(server) as finish:
        update(server.client, [ROWS - 1], -1)
        assert_array_equal(finish(), table.ravel())
    assert_array_equal(server.client.run("lookup_table", W, [ROWS - 1]), rows_of(-1, 1))


def test_another_name_keeps_the_old_table(start_server, device, table):
    client = start(start_server, device, 40).client
    client.put("w", table, device=device)
    client.run("identity", W, store_as="old", device=device)
    update(client, [0], -1)
    assert_array_equal(client.get("old"), table)
    table[0] = -1
    assert_array_equal(client.get("w"), table)


@pytest.mark.parametrize("device", ["cpu"])
def test_a_shared_table_with_no_room_for_a_copy_stays_as_it_is(tight, table):
    client = tight.client
    client.run("identity", W, store_as="old")
    with pytest.raises(tensord.DeadlineExceededError):
        update(client, [0], -1, timeout=0.05)
    with pytest.raises(tensord.ResourceExhaustedError, match="another name shares its memory"):
        update(client, [0], -1)
    assert_array_equal(client.get("w"), table)
    client.delete("old")
    update(client, [0], -1)


@pytest.mark.parametrize("home", ["cpu", "cuda:0"])
def test_replicas_on_other_devices_are_dropped(start_server, table, home, last_gpu):
    client = start(start_server, "cuda:0", 14).client
    client.put("w", table, device=home)
    for value in (1, 2):
        assert update(client, [3], value).device == home
        for device in ("cpu", "cuda:0", last_gpu):
            assert_array_equal(client.run("lookup_table", W, [3], device=device), rows_of(value, 1))
