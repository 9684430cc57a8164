"""The memory quota of a token."""

import numpy as np
import pytest

import kserve
import tensord
import wire
from harness import PATIENCE, wait_until
from tensord import Graph, Node, Ref
from token_holders import bearer, connect_as, token_file, token_of  # noqa: F401
from wire import MIB, OpenCall, chunked, request, runs

QUOTA = 8 * MIB
HALF = np.ones(QUOTA // 2, np.uint8)


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def target(request, start_module_server, tmp_path_factory):
    path = tmp_path_factory.mktemp("quota") / "tokens.toml"
    path.write_text(token_file(dict.fromkeys(("ann", "bob"), f"quota = {QUOTA}")))
    path.chmod(0o600)
    program = "tensord" if request.param == "cpu" else "tensord-emulated"
    return start_module_server("--token-file", path, "--threads", 2, program=program), request.param


def client_of(server, name):
    with tensord.connect(
        server.address, token=token_of(name), timeout=PATIENCE, retries=0
    ) as client:
        yield client
        for program in client.programs():
            client.unload(program)
        if leftovers := client.list():
            client.delete(*leftovers)


@pytest.fixture
def ann(target):
    yield from client_of(target[0], "ann")


@pytest.fixture
def bob(target):
    yield from client_of(target[0], "bob")


@pytest.fixture
def device(target):
    return target[1]


def over_quota():
    return pytest.raises(tensord.ResourceExhaustedError, match=r"quota of 8 MiB.*--token-file")


def open_stream(server, *messages):
    metadata = bearer(token_of("ann"))
    return OpenCall(lambda *args: server.stub.RunStream(*args, metadata=metadata), *messages)


def test_a_full_space_can_be_read_updated_replaced_and_emptied(ann, bob, device):
    rows = np.ones((1024, QUOTA // 2 // 4096), np.float32)
    ann.put("a", HALF, device=device)
    ann.put("rows", rows, device=device)
    with over_quota():
        ann.put("empty", np.zeros(0), device=device)
    with over_quota():
        ann.put("a", np.ones(HALF.size + 1, np.uint8), device=device)
    bob.put("a", HALF, device=device)

    ann.put("a", HALF * 2, device=device)
    assert ann.get("a")[-1] == 2
    ann.run("update_rows", Ref("rows"), [0], rows[:1] * 5, store_as="rows", device=device)
    assert ann.run("lookup_table", Ref("rows"), [0, 1], device=device)[:, 0].tolist() == [5, 1]
    ann.delete("a")
    ann.put("b", HALF, device=device)


def test_a_second_name_for_one_buffer_counts_too(ann, device):
    ann.put("a", HALF, device=device)
    ann.run("identity", Ref("a"), store_as="b", device=device)
    with over_quota():
        ann.run("identity", Ref("a"), store_as="c", device=device)


def test_a_run_must_fit_beside_the_tensors(ann, bob, device):
    def grow(client):
        return client.run("unzip", np.uint8([1]), [0, 1], len=6 * MIB, device=device)

    ann.put("a", HALF, device=device)
    with over_quota():
        grow(ann)
    assert grow(bob).size == 6 * MIB


def test_programs_count(ann):
    w = np.ones((1, 3 * MIB), np.uint8)
    graph = Graph("ids", kserve.LOOKUP.nodes, constants={"w": w})
    ann.load("p", graph)
    ann.load("p", graph)
    ann.put("a", HALF)
    with over_quota():
        ann.load("q", graph)
    with over_quota():
        ann.put("b", np.ones(MIB, np.uint8))
    ann.unload("p")
    ann.put("b", HALF)


def test_temporaries_count_until_their_stream_ends(target, ann, device):
    inputs = [np.uint8([1]), np.array([0, 1])]
    fields = {"op": "unzip", "inputs": inputs, "attrs": {"len": HALF.size}, "device": device}
    with open_stream(target[0]) as stream:
        for name in ("tmp/a", "tmp/b"):
            assert stream.run(**fields, store_as=[name]).outputs[0].ref == name
        with over_quota():
            ann.put("x", [1])
        stream.finish()
    ann.put("x", HALF)


def test_runs_wait_for_their_own_quota_and_hold_up_no_other_token(target, ann, bob):
    server, x = target[0], np.ones(6 * MIB, np.uint8)
    first = runs(request(op="identity", inputs=[chunked(x)], encoding="text", device="cpu"))

    def waiting():
        return server.metrics()("tensord_queue_depth", queue="admission")

    with open_stream(server, first) as one, open_stream(server, first) as other:
        wait_until(lambda: waiting() == 1, "one of them waits")
        assert bob.run([Node("identity", "x", "y")], x, device="cpu").size == x.size
        assert waiting() == 1
        for stream in (one, other):
            stream.send(*wire.chunks(x.tobytes()))
        assert [len(stream.next_result().outputs) for stream in (one, other)] == [1, 1]


@pytest.mark.parametrize("kind", ["tensors", "programs"])
def test_one_token_cannot_take_all_the_names(start_cpu_server, tmp_path, connect_as, kind):  # noqa: F811
    path = tmp_path / "tokens.toml"
    path.write_text(token_file())
    path.chmod(0o600)
    server = start_cpu_server("--token-file", path, f"--max-{kind}", 20)
    ann, bob = (connect_as(server, token_of(name)) for name in ("ann", "bob"))

    def add(client, name):
        return client.put(name, [1]) if kind == "tensors" else client.load(name, kserve.ECHO)

    for number in range(18):
        add(ann, f"n{number}")
    with pytest.raises(tensord.ResourceExhaustedError, match=f"kept for others.*--max-{kind}"):
        add(ann, "more")
    add(ann, "n0")
    add(bob, "n0")
