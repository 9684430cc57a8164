"""Each limit at its boundary, on both services. test_scheduling.py has those on memory."""

import re

import grpc
import numpy as np
import pytest

import kserve
import tensord
import wire
from harness import PATIENCE, ROOT, wait_until
from raw_http2 import Connection
from tensord import Graph, Node
from wire import MIB, OpenCall, chunked, request, runs

FLAGS = {
    "max-rank": 3,
    "max-nesting": 2,
    "max-name-size": 8,
    "max-programs": 3,
    "max-streams": 2,
    "max-iterations": 50,
    "max-outputs": 4,
    "max-nodes": 2000,
    "max-message-size": 2 * MIB,
    "max-resident-memory": 8 * MIB,
    "max-memory": 64 * MIB,
}
TINY = {"op": "scale", "inputs": [{"values": [1]}], "attrs": {"scale": 2}}


@pytest.fixture(scope="module")
def module_server(start_module_server):
    flags = [f"--{flag}={value}" for flag, value in FLAGS.items()]
    return start_module_server("--devices", "cpu", "--threads", 2, *flags)


@pytest.fixture
def server(module_server):
    yield module_server
    client = module_server.client
    for program in client.programs():
        client.unload(program)
    if leftovers := client.list():
        client.delete(*leftovers)
    module_server.check()


@pytest.fixture
def peer(server):
    with kserve.connect(server) as client:
        yield client


def exceeds(flag):
    return pytest.raises(tensord.ResourceExhaustedError, match=f"--{flag}")


def test_every_limit_is_reported_and_has_its_row(server):
    limits = dict(server.client.info().limits)
    assert FLAGS.items() <= limits.items()
    docs = "".join((ROOT / "docs" / page).read_text() for page in ("limits.md", "server.md"))
    rows = re.findall(r"^\| (`--.*?) \|", docs, re.MULTILINE)
    assert set(limits) <= set(re.findall(r"`--([\w-]+)`", "".join(rows)))


def test_rank(client, peer):
    fits, passes = np.ones((1,) * 3, np.float32), np.ones((1,) * 4, np.float32)
    client.load("echo", kserve.ECHO)
    assert client.run("identity", fits).shape == fits.shape
    kserve.same(peer.infer("echo", kserve.inputs(x=fits)).as_numpy("y"), fits)
    with exceeds("max-rank"):
        client.run("identity", passes)
    with exceeds("max-rank"):
        client.put("x", passes)
    with exceeds("max-rank"):
        client.run("lookup_table", np.ones((1, 1)), np.zeros((1,) * 3, np.int64), store_as="y")
    with kserve.refused("RESOURCE_EXHAUSTED", "--max-rank"):
        peer.infer("echo", kserve.inputs(x=passes))
    assert client.list() == []


def test_nesting(client):
    def nested(depth):
        inner = [Node("identity", "x", "y0")]
        for level in range(1, depth + 1):
            other = Graph((), [Node("identity", "x", f"z{level}")])
            inner = [Node("if", "c", f"y{level}", then_branch=Graph((), inner), else_branch=other)]
        return inner

    assert client.run(nested(2), c=True, x=[7]).tolist() == [7]
    client.load("p", Graph(["c", "x"], nested(2)))
    with exceeds("max-nesting"):
        client.run(nested(3), c=True, x=[7])
    with exceeds("max-nesting"):
        client.load("p", Graph(["c", "x"], nested(3)))


def test_names(client):
    for name_it in (
        lambda name: client.put(name, [1]),
        lambda name: client.run("identity", [1], store_as=name),
        lambda name: client.load(name, kserve.ECHO),
    ):
        name_it("n" * 8)
        with exceeds("max-name-size"):
            name_it("n" * 9)


def test_programs_are_counted_and_can_be_replaced_at_the_limit(client):
    for name in "abc":
        client.load(name, kserve.ECHO)
    with exceeds("max-programs"):
        client.load("d", kserve.ECHO)
    client.load("a", kserve.LOOKUP)
    client.unload("b")
    client.load("d", kserve.ECHO)
    assert [program.name for program in client.programs()] == ["a", "c", "d"]


def test_resident_memory_allows_replacing_at_the_limit(client):
    client.put("a", np.zeros(4 * MIB, np.uint8))
    client.put("b", np.zeros(4 * MIB, np.uint8))
    with exceeds("max-resident-memory"):
        client.put("c", np.zeros(1, np.uint8))
    with exceeds("max-resident-memory"):
        client.load("p", kserve.ECHO)
    client.put("a", np.ones(4 * MIB, np.uint8))
    assert client.get("a")[-1] == 1


def test_the_streams_of_both_services_are_counted(server, peer):
    server.client.load("echo", kserve.ECHO)
    x = kserve.inputs(x=kserve.X)
    wait_until(lambda: server.metrics()("tensord_open_calls") == 0, "no call is open")
    with OpenCall(server.stub.RunStream) as first, OpenCall(server.stub.RunStream) as second:
        first.run(**TINY), second.run(**TINY)
        with wire.refused("UNAVAILABLE", "--max-streams"):
            wire.stream(server.stub, runs(request(**TINY)))
        with kserve.stream(peer) as receive:
            assert "--max-streams" in receive()[1].message()
        second.finish()
        with kserve.stream(peer) as receive:
            peer.async_stream_infer("echo", x)
            kserve.same(receive()[0].as_numpy("y"), kserve.X)


def test_a_terabyte_costs_nothing_to_refuse(server, peer):
    grow = [Node("unzip", ["x", "lod"], "y", len=1 << 40)]
    server.client.load("grow", Graph(["x", "lod"], grow))
    given = {"x": np.uint8([1]), "lod": np.int64([0, 1])}
    before = server.memory_mib("VmHWM")
    with exceeds("max-memory"):
        server.client.run(grow, **given)
    with kserve.refused("RESOURCE_EXHAUSTED", "--max-memory"):
        peer.infer("grow", kserve.inputs(**given))
    huge = chunked(np.broadcast_to(np.uint8(0), 1 << 40))
    with OpenCall(server.stub.RunStream, runs(request(op="identity", inputs=[huge]))) as call:
        wait_until(lambda: "1 TiB" in server.log(), "the upload is refused")
        call.close()
    assert server.memory_mib("VmHWM") < before + 16


def test_iterations_and_outputs_of_a_kserve_model(client, peer):
    body = Graph(["i", "c", "v"], [Node("scale", "v", "w", bias=1)], ["c", "w"])
    client.load("count", Graph(["n", "x"], [Node("loop", ["n", "", "x"], "y", body=body)]))

    def count(n):
        return peer.infer("count", kserve.inputs(n=np.int64([n]), x=np.float32([0]))).as_numpy("y")

    assert count(50).tolist() == [50]
    with kserve.refused("RESOURCE_EXHAUSTED", "--max-iterations"):
        count(51)
    with exceeds("max-outputs"):
        client.load("p", Graph("x", [Node("identity", "x", name) for name in "abcde"], [*"abcde"]))


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_messages_are_served_up_to_the_message_size(server, peer, compression):
    x = np.arange(MIB + 1000).astype(np.uint8)
    message = request(op="identity", inputs=[x])
    reply = server.stub.Run(message, PATIENCE, compression=compression)
    kserve.same(wire.array(reply.outputs[0]), x)
    replies = server.stub.RunStream(iter([runs(message)] * 2), PATIENCE, compression=compression)
    assert [result.outputs[0].data for result in wire.results(replies)] == [x.tobytes()] * 2
    server.client.load("echo", kserve.ECHO)
    options = {"compression_algorithm": compression.name.lower()}
    kserve.same(peer.infer("echo", kserve.inputs(x=x), **options).as_numpy("y"), x)
    with kserve.refused("RESOURCE_EXHAUSTED", "--max-message-size"):
        peer.infer("echo", kserve.inputs(x=np.zeros(2 * MIB, np.uint8)), **options)


def test_a_compressed_message_is_not_inflated_past_the_limit(server):
    before = server.memory_mib("VmHWM")
    swelling = request(op="identity", inputs=[np.zeros(48 * MIB, np.uint8)])
    with wire.refused("RESOURCE_EXHAUSTED", "--max-message-size"):
        server.stub.Run(swelling, PATIENCE, compression=grpc.Compression.Gzip)
    assert server.memory_mib("VmHWM") < before + 24


@pytest.mark.release_only
def test_unfinished_messages_stay_within_their_memory(start_cpu_server):
    server = start_cpu_server("--max-receive-memory", "32MiB")
    assert server.client.run("identity", [1]).tolist() == [1]
    before = server.memory_mib("VmHWM")
    with Connection(server) as connection:
        for method in ("Run", "RunStream") * 6:
            call = connection.start(f"/tensord.v1.TensorService/{method}")
            # The server may open the window only once it has asked for the message.
            connection.catch_up()
            connection.push(call, 20 * MIB)
            options = [("grpc.use_local_subchannel_pool", 1)]
            with grpc.insecure_channel(server.address, options) as channel:
                check = channel.unary_unary("/grpc.health.v1.Health/Check")
                # Idle connections are closed to make room, perhaps even one that has just opened.
                assert any(not check.future(b"", 5, wait_for_ready=True).exception() for _ in "123")
        assert server.memory_mib("VmHWM") < before + 100


def test_parsed_messages_that_are_kept_are_counted(start_cpu_server):
    server = start_cpu_server("--max-receive-memory", "16MiB")
    x = np.ones(16, np.uint8)
    # Each takes over half of the 8 MiB that are for such messages.
    heavy = request(op="identity", inputs=[{"values": [1] * 120_000}], encoding="text")
    waiting = runs(request(op="identity", inputs=[chunked(x)]), heavy)
    with OpenCall(server.stub.RunStream, waiting) as call:
        wait_until(lambda: server.metrics()("tensord_memory_used_bytes"), "the message is kept")
        with wire.refused("UNAVAILABLE", "--max-receive-memory"):
            server.stub.Run(heavy, PATIENCE)
        call.send(*wire.chunks(x.tobytes()))
        assert len(call.finish()) == 2
    assert wait_until(lambda: not server.stub.Run.future(heavy).exception(), "there is room again")


def test_compiling_a_large_graph_is_admitted(start_cpu_server):
    client = start_cpu_server("--max-memory", "4MiB").client
    chain = [Node("scale", f"v{i}", f"v{i + 1}", bias=1) for i in range(5000)]
    assert client.run(chain[:2000], [0]).tolist() == [2000]
    with exceeds("max-memory"):
        client.run(chain, [0])


@pytest.fixture(scope="module")
def hurried(start_module_server):
    flags = ("--max-run-time", "100ms", "--max-iterations", 1 << 30)
    return start_module_server("--devices", "cpu", "--threads", 2, *flags)


def test_run_time_on_both_services(hurried):
    hurried.client.load("bags", kserve.BAGS)
    ids = kserve.ENDLESS_IDS[:1]
    with OpenCall(hurried.stub.RunStream) as stream:
        error = stream.run(program="bags", inputs=[ids], store_as=["y"]).error
        wire.check_error(error, "RESOURCE_EXHAUSTED", "--max-run-time")
        assert wire.values(stream.run(**TINY).outputs[0]) == [2]
    assert hurried.client.list() == []
    with kserve.connect(hurried) as peer, kserve.refused("RESOURCE_EXHAUSTED", "--max-run-time"):
        peer.infer("bags", kserve.inputs(ids=ids))
    forever = Graph(["i", "c", "v"], [], ["c", "v"])
    with exceeds("max-run-time"):
        hurried.client.run([Node("loop", ["", "", "x"], "y", body=forever)], x=[0])


def ones(*shape):
    return np.ones(shape, np.float32)


# Each would take minutes at least.
LONG_KERNELS = {
    "conv": lambda: ([ones(1, 1, 2048, 2048), ones(1, 1, 1024, 1024)], {}),
    "attention": lambda: ([ones(1, 1, 1 << 20, 1)] * 3, {}),
    "nearest": lambda: ([ones(1 << 20, 1)] * 2, {"k": 1}),
    "max_pool": lambda: ([np.ones((1, 1, 1024, 1024))], {"kernel_shape": [512, 512]}),
    "non_max_suppression": lambda: (
        [np.zeros((1, 1 << 20, 4), np.float32), ones(1, 1, 1 << 20)],
        {"max_output_boxes_per_class": 1 << 20, "iou_threshold": 0.5},
    ),
}


@pytest.mark.parametrize("op", LONG_KERNELS)
def test_long_kernels_notice_the_run_time(hurried, op):
    inputs, attrs = LONG_KERNELS[op]()
    with exceeds("max-run-time"):
        hurried.client.run(op, *inputs, **attrs, timeout=PATIENCE / 3)
