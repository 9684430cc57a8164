"""Many callers at once: no update is lost, and a run sees the store at one instant."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord
import wire
from tensord import Node, Ref


def together(*workers):
    with ThreadPoolExecutor(len(workers)) as pool:
        return [future.result() for future in [pool.submit(worker) for worker in workers]]


def while_writing(write, *readers):
    """Repeats each reader until `write` has returned, and once more."""
    done = threading.Event()

    def writer():
        try:
            write()
        finally:
            done.set()

    def repeat(read):
        while not done.is_set():
            read()
        read()

    together(writer, *(lambda read=read: repeat(read) for read in readers))


@pytest.mark.parametrize("size", [1, 300_000])
def test_no_update_of_one_name_is_lost(server, size):
    server.client.put("count", np.zeros(size, np.int32))
    add = {"op": "scale", "inputs": [{"ref": "count"}], "attrs": {"bias": 1}, "store_as": ["count"]}

    def by_calls():
        return [wire.run(server.stub, **add) for _ in range(40)]

    def by_stream():
        return wire.stream(server.stub, *[wire.runs(*[wire.request(**add)] * 10)] * 4)

    replies = together(*[by_calls, by_stream] * 4)
    assert len({reply.outputs[0].version for some in replies for reply in some}) == 320
    assert (server.client.get("count") == 320).all()


def test_updates_of_several_names_in_opposite_orders_all_finish(client):
    nodes = [Node("scale", "p", "p1", bias=1), Node("scale", "q", "q1", bias=1)]
    for name in "abc":
        client.put(name, np.zeros(50_000, np.int32))

    def update(pair):
        for _ in range(30):
            client.run(nodes, *map(Ref, pair), outputs=["p1", "q1"], store_as=list(pair))

    together(*(lambda pair=pair: update(pair) for pair in ("ab", "ba", "bc", "cb", "ca", "ac")))
    assert [np.unique(client.get(name)).tolist() for name in "abc"] == [[120]] * 3


def test_a_put_is_not_overwritten_by_an_update_that_read_before_it(client):
    client.put("x", np.zeros(300_000, np.int32))

    def write():
        for generation in range(1, 30):
            client.put("x", np.full(300_000, generation * 1_000_000, np.int32))
            assert client.get("x")[0] // 1_000_000 == generation

    while_writing(write, *[lambda: client.run("scale", Ref("x"), bias=1, store_as="x")] * 2)


def test_of_runs_that_expect_one_version_only_one_stores(client):
    def attempt(version):
        with contextlib.suppress(tensord.AbortedError):
            return client.run("scale", version, bias=1, store_as="x")

    client.put("x", np.zeros(300_000, np.int32))
    for _ in range(10):
        current = client.array("x").pinned()
        outcomes = together(*[lambda current=current: attempt(current)] * 6)
        assert sum(outcome is not None for outcome in outcomes) == 1
    assert (client.get("x") == 10).all()


def test_tables_swapped_in_one_run_are_never_seen_mixed(client):
    tables = ["users", "items", "words"]
    for name in tables:
        client.put(name, np.zeros((500, 64), np.float32))
    seen = set()

    def swap():
        nodes = [Node("identity", f"new {name}", name) for name in tables]
        for generation in range(1, 60):
            new = np.full((500, 64), generation, np.float32)
            staged = [client.put(f"staged/{name}", new) for name in tables]
            client.run(nodes, *staged, outputs=tables, store_as=tables, release=staged)

    def read():
        nodes = [Node("lookup_table", [name, "ids"], f"{name} rows") for name in tables]
        rows = client.run(
            nodes,
            outputs=[node.outputs[0] for node in nodes],
            ids=np.arange(0, 500, 7),
            **{name: Ref(name) for name in tables},
        )
        (generation,) = np.unique(rows)
        seen.add(generation)

    while_writing(swap, read, read, read)
    assert len(seen) > 1
    assert max(seen) == 59


def test_a_reader_keeps_what_it_read_when_the_name_goes(client):
    def write():
        for generation in range(15):
            client.delete("x")
            client.put("x", np.full(1_500_000, generation, np.int32))

    def whole(read):
        with contextlib.suppress(tensord.NotFoundError):
            x = read()
            assert x.min() == x.max()

    while_writing(
        write,
        lambda: whole(lambda: client.get("x")),
        lambda: whole(lambda: client.run("scale", Ref("x"), bias=1)),
    )
    assert client.get("x")[0] == 14


def test_each_of_many_calls_in_flight_gets_its_own_answer(stub):
    requests = [
        wire.request(op="scale", inputs=[np.arange(i % 50 * 40 + 1)], attrs={"bias": i}, id=str(i))
        for i in range(600)
    ]
    for i, future in enumerate([stub.Run.future(request, 60) for request in requests]):
        assert future.result().id == str(i)
        assert np.array_equal(
            wire.array(future.result().outputs[0]), np.arange(i % 50 * 40 + 1) + i
        )
