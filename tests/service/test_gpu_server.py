"""The whole server on two emulated GPUs. A race between streams ends it, which fails the test."""

import concurrent.futures

import numpy as np
import pytest

import tensord
import wire
from harness import wait_until
from tensord import Node
from wire import MIB

GPUS = ("cuda:0", "cuda:1")
needs_two = pytest.mark.emulated_only("needs two GPUs")
EACH_GPU = ["cuda:0", pytest.param("cuda:1", marks=needs_two)]


@pytest.fixture(scope="module")
def two_gpus(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@pytest.fixture
def server(two_gpus):
    """Afterwards, nothing may be left on the GPUs once the tensors are deleted."""
    yield two_gpus
    two_gpus.check()
    if leftovers := two_gpus.client.list():
        two_gpus.client.delete(*leftovers)
    wait_until(
        lambda: not any(gpu.memory_used_bytes for gpu in two_gpus.client.info().devices[1:]),
        "the GPUs are empty",
    )


def copied(server, device, direction):
    return server.metrics()("tensord_device_copied_bytes_total", device=device, direction=direction)


def lookup(stub, ids, **fields):
    return wire.run(stub, op="lookup_table", inputs=[{"ref": "w"}, ids], **fields)


@needs_two
def test_lists_the_gpus_as_emulated(client):
    devices = client.info().devices
    assert [device.name for device in devices] == ["cpu", *GPUS]
    assert all("emulated" in gpu.description and gpu.memory_bytes for gpu in devices[1:])


@pytest.mark.parametrize("device", EACH_GPU)
def test_a_named_device_runs_it(stub, device):
    x = np.arange(6, dtype=np.float32)
    reply = wire.run(stub, op="scale", inputs=[x], attrs={"scale": 0.5}, device=device)
    assert reply.device == device
    np.testing.assert_array_equal(wire.array(reply.outputs[0]), x / 2)


@needs_two
def test_a_gpu_that_is_not_there_is_refused(stub):
    with wire.refused("FAILED_PRECONDITION", "cuda:2", "cuda:0, cuda:1"):
        wire.run(stub, op="identity", inputs=[np.ones(1)], device="cuda:2")


def test_auto_keeps_small_host_work_on_the_cpu(stub):
    assert wire.run(stub, op="scale", inputs=[np.ones(8)]).device == "cpu"


@pytest.mark.parametrize("device", EACH_GPU)
def test_auto_goes_where_the_table_lives(client, stub, rng, device):
    w = rng.standard_normal((4096, 64), np.float32)
    assert client.put("w", w, device=device).device == device
    ids = rng.integers(0, len(w), 5)
    reply = lookup(stub, ids)
    assert reply.device == device
    np.testing.assert_array_equal(wire.array(reply.outputs[0]), w[ids])


@needs_two
def test_both_gpus_get_work_and_large_tensors(client, stub):
    ran = {wire.run(stub, op="scale", inputs=[np.ones(8)], device="cuda").device for _ in range(4)}
    assert ran == set(GPUS)
    assert {client.put(name, np.ones(2 * MIB, np.uint8)).device for name in "ab"} == set(GPUS)


def test_operators_give_the_cpus_bits(client, rng, last_gpu):
    x = rng.standard_normal((33, 20)).astype(np.float16)
    ids = rng.integers(0, 33, 40)
    offsets = np.array([0, 0, 7, 40])
    for op, inputs, parameters in [
        ("scale", [x], {"scale": 1.7, "bias": -0.3, "activation": "relu"}),
        ("cast", [x], {"to": "int8"}),
        ("squeeze", [x[:1]], {}),
        ("identity", [x[:0]], {}),
        ("split", [x], {"axis": 0, "num_splits": 3}),
        ("split", [x], {"axis": 1, "num_outputs": 3}),
        ("unzip", [x, offsets], {"len": 9}),
        ("lookup_table", [x, ids], {"padding_idx": 3}),
        ("embedding_bag", [x, ids, offsets], {"mode": "max"}),
    ]:
        expected = client.run(op, *inputs, device="cpu", **parameters)
        resident = client.put("x", inputs[0], device=last_gpu)
        for first in (inputs[0], resident):
            actual = client.run(op, first, *inputs[1:], device=last_gpu, **parameters)
            np.testing.assert_equal(actual, expected, err_msg=op)


def test_a_graph_repeats_with_new_data(client, rng):
    w = client.put("w", rng.integers(-99, 99, (50, 4)), device="cuda:0")
    nodes = [
        Node("lookup_table", ["w", "ids"], ["rows"]),
        Node("scale", ["rows"], ["tripled"], scale=3),
        Node("cast", ["tripled"], ["real"], to="float32"),
        Node("scale", ["real"], ["y"], bias=0.5),
    ]
    table = w.numpy()
    for count in range(1, 12):
        ids = rng.integers(0, 50, count)
        np.testing.assert_array_equal(client.run(nodes, w=w, ids=ids), table[ids] * 3 + 0.5)


@pytest.mark.parametrize("peer_access", ["1", "0"])
def test_a_resident_tensor_moves_once_to_where_it_is_needed(start_server, rng, peer_access):
    server = start_server(program="tensord-emulated", env={"EMULATED_GPU_PEER_ACCESS": peer_access})
    w = rng.standard_normal((5000, 160), np.float32)
    table = server.client.put("w", w, device="cuda:0")
    for device in ("cuda:1", "cpu", "cuda:1", "cpu"):
        rows = server.client.run("lookup_table", table, np.array([4999, 0]), device=device)
        np.testing.assert_array_equal(rows, w[[4999, 0]])
    assert copied(server, "cuda:1", "peer") == w.nbytes
    assert copied(server, "cuda:0", "download") == w.nbytes


def test_a_replica_does_not_outlast_its_version(client, last_gpu):
    for value in (1.0, 2.0):
        x = client.put("x", np.full(3, value), device="cpu")
        np.testing.assert_array_equal(
            client.run("scale", x, scale=2, device=last_gpu), [2 * value] * 3
        )


def test_results_stay_on_the_gpu_between_runs(server, client):
    x = client.put("x", np.zeros(1000, np.int32), device="cuda:0")
    before = copied(server, "cuda:0", "download"), copied(server, "cuda:0", "upload")
    for _ in range(5):
        x = client.run("scale", x, bias=1, store_as="x")
    assert (copied(server, "cuda:0", "download"), copied(server, "cuda:0", "upload")) == before
    assert client.array("x").device == "cuda:0"
    np.testing.assert_array_equal(x.numpy(), np.full(1000, 5))


def test_large_tensors_go_both_ways_in_chunks(client, rng, last_gpu):
    x = rng.integers(0, 1000, 9 * MIB // 4 + 3, np.int32)
    np.testing.assert_array_equal(client.put("x", x, device=last_gpu).numpy(), x)
    np.testing.assert_array_equal(client.run("scale", x, bias=1, device="cuda:0"), x + 1)


def test_chunks_reach_the_gpu_while_the_rest_is_still_to_come(server, stub, rng):
    x = rng.integers(0, 100, 2 * MIB, np.uint8)
    data = x.tobytes()
    request = wire.request(op="identity", inputs=[wire.chunked(x)], device="cuda:0")
    before = copied(server, "cuda:0", "upload")
    with wire.OpenCall(stub.RunStream, wire.runs(request)) as call:
        call.send(*wire.chunks(data[:7], 1), *wire.chunks(data[7:MIB], 10_007))
        wait_until(lambda: copied(server, "cuda:0", "upload") > before + MIB // 2, "bytes arrive")
        call.send(*wire.chunks(data[MIB:]))
        np.testing.assert_array_equal(wire.array(call.next_result().outputs[0]), x)


def test_an_upload_that_breaks_off_stores_nothing(server, client, stub, last_gpu):
    x = np.ones(4 * MIB, np.uint8)
    request = wire.request(op="identity", inputs=[wire.chunked(x)], device=last_gpu, store_as=["x"])
    before = copied(server, last_gpu, "upload")
    with wire.OpenCall(stub.RunStream, wire.runs(request), *wire.chunks(x[:MIB].tobytes())):
        wait_until(lambda: copied(server, last_gpu, "upload") > before, "bytes arrive")
    assert client.list() == []


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("op", "indices"),
    [
        ("lookup_table", [np.array([[1, 2], [40, -1]])]),
        ("lookup_table", [np.array([0] * 9000 + [-7], np.int32)]),
        ("lookup_table", [np.array([2**64 - 1], np.uint64)]),
        ("embedding_bag", [np.array([1, 99, 2]), np.array([0, 2, 1, 3], np.int32)]),
        ("embedding_bag", [np.array([1, 99, 2]), np.array([0, 3])]),
        ("unzip", [np.array([1, 2])]),
        ("unzip", [np.array([0, 5, 81])]),
    ],
)
def test_a_bad_index_reads_as_on_the_cpu(client, op, indices, resident):
    w = np.ones((40, 2), np.float32)
    errors = []
    for device in ("cpu", "cuda:0"):
        given = indices
        if resident:
            given = [client.put(f"i{n}", index, device=device) for n, index in enumerate(indices)]
        with pytest.raises(tensord.InvalidArgumentError) as caught:
            client.run(op, w, *given, device=device, store_as="y")
        errors.append((caught.value.message, caught.value.reason, caught.value.subject))
    assert errors[0] == errors[1]
    assert client.list("y") == []
    np.testing.assert_array_equal(client.run("lookup_table", w, [39], device="cuda:0"), w[:1])


def test_concurrent_updates_across_devices_lose_nothing(client, last_gpu):
    x = client.put("x", np.zeros(3000, np.int64), device="cuda:0")
    devices = ["cuda:0", last_gpu, "cpu", "cuda", "auto"] * 8
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda at: client.run("scale", x, bias=1, store_as="x", device=at), devices))
    np.testing.assert_array_equal(x.numpy(), np.full(3000, len(devices)))


@needs_two
def test_each_gpu_has_its_own_metrics(start_server):
    server = start_server("--max-gpu-memory", "64MiB", program="tensord-emulated")
    x = server.client.put("x", np.ones(MIB, np.uint8), device="cuda:1")
    server.client.run("lookup_table", np.ones((4, 100), np.uint8), np.array([2]), device="cuda:1")
    metrics = server.metrics()
    for device, used in (("cuda:0", 0), ("cuda:1", 1)):
        moved = "tensord_device_copied_bytes_total"
        assert metrics("tensord_memory_limit_bytes", device=device) == 64 * MIB
        assert metrics("tensord_memory_used_bytes", device=device) == used * x.nbytes
        assert metrics(moved, device=device, direction="upload") == used * (x.nbytes + 408)
        assert metrics(moved, device=device, direction="download") == used * 100
        assert (metrics("tensord_device_busy_seconds_total", device=device) > 0) == used
        assert (
            metrics("tensord_op_duration_seconds_count", op="lookup_table", device=device) == used
        )
