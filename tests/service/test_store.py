"""Resident tensors: the four tensor calls, and what runs do to them."""

import time

import numpy as np
import pytest

import tensord
import wire
from harness import PATIENCE, wait_until
from reference import assert_same, random_array
from tensord import Ref
from tensord.v1 import tensor_service_pb2 as pb
from wire import MIB

X = np.arange(6, dtype=np.int32).reshape(2, 3)


def put(stub, *messages):
    return stub.PutTensor(iter(messages), PATIENCE).tensor


def header(tensor, **fields):
    return pb.PutTensorRequest(tensor=wire.tensor(tensor), **fields)


def chunks(data, size=MIB):
    return wire.chunks(data, size, pb.PutTensorRequest)


def get(stub, name, **fields):
    return list(stub.GetTensor(pb.GetTensorRequest(name=name, **fields), PATIENCE))


def listing(stub, **fields):
    return stub.ListTensors(pb.ListTensorsRequest(**fields), PATIENCE)


def names(client):
    return sorted(found.name for found in client.list())


def test_put_and_list_describe_the_tensor(stub):
    info = put(stub, header(wire.tensor(X, name="a/b ü"), idle_seconds=500))
    assert info.version != 0
    expected = pb.TensorInfo(name="a/b ü", dtype="int32", shape=[2, 3], device="cpu", size_bytes=24)
    expected.version, expected.idle_seconds = info.version, 500
    assert [info] == [expected] == list(listing(stub).tensors)


def test_put_takes_values_and_get_gives_each_encoding(stub):
    put(stub, header({"name": "x", "values": [[1, 2], [3, 4]]}))
    for encoding in ("", "data"):
        (reply,) = get(stub, "x", encoding=encoding)
        assert (reply.tensor.dtype, reply.tensor.shape) == ("float32", [2, 2])
        assert reply.tensor.data == np.float32([1, 2, 3, 4]).tobytes()
    assert wire.values(get(stub, "x", encoding="values")[0].tensor) == [[1, 2], [3, 4]]
    assert len(get(stub, "x", encoding="text")[0].tensor.text) == 2
    with wire.refused("INVALID_ARGUMENT", "yaml"):
        get(stub, "x", encoding="yaml")


def test_chunks_start_in_the_first_message_and_may_split_an_element(server):
    first = header(wire.chunked(X, name="x"), chunk=X.tobytes()[:5])
    put(server.stub, first, pb.PutTensorRequest(), *chunks(X.tobytes()[5:], 3))
    assert_same(server.client.get("x"), X)


def test_a_large_tensor_comes_back_in_chunks(server, rng):
    x = random_array(rng, "uint8", (9 * MIB + 1,))
    server.client.put("x", x)
    first, *rest = get(server.stub, "x")
    assert first.tensor.chunked
    assert not any(reply.HasField("tensor") for reply in rest)
    assert b"".join(reply.chunk for reply in [first, *rest]) == x.tobytes()
    with wire.refused("RESOURCE_EXHAUSTED", "data"):
        get(server.stub, "x", encoding="values")


@pytest.mark.parametrize(
    ("code", "messages"),
    [
        pytest.param(code, messages, id=name)
        for name, (code, *messages) in {
            "missing bytes": (
                "INVALID_ARGUMENT",
                header(wire.chunked(X, name="x")),
                *chunks(bytes(23)),
            ),
            "surplus bytes": (
                "INVALID_ARGUMENT",
                header(wire.chunked(X, name="x")),
                *chunks(bytes(25)),
            ),
            "a surplus chunk": (
                "INVALID_ARGUMENT",
                header(wire.chunked(X, name="x")),
                *chunks(bytes(25), 24),
            ),
            "a chunk after data": (
                "INVALID_ARGUMENT",
                header(wire.tensor(X, name="x")),
                *chunks(b"!"),
            ),
            "two tensors": ("INVALID_ARGUMENT", *[header(wire.tensor(X, name="x"))] * 2),
            "only a chunk": ("INVALID_ARGUMENT", *chunks(bytes(24))),
            "no name": ("INVALID_ARGUMENT", header(X)),
            "a temporary name": ("INVALID_ARGUMENT", header(wire.tensor(X, name="tmp/x"))),
            "a bool byte of 2": (
                "INVALID_ARGUMENT",
                header(wire.chunked(X > 0, name="x")),
                *chunks(b"\2" * 6),
            ),
            "an overflowing size": (
                "INVALID_ARGUMENT",
                header(pb.Tensor(name="x", dtype="int64", shape=[2**61], chunked=True)),
            ),
            "a petabyte": (
                "RESOURCE_EXHAUSTED",
                header(pb.Tensor(name="x", dtype="int8", shape=[2**50], chunked=True)),
            ),
            "durable": ("FAILED_PRECONDITION", header(wire.tensor(X, name="x"), durable=True)),
            "a GPU": ("FAILED_PRECONDITION", header(wire.tensor(X, name="x"), device="cuda")),
        }.items()
    ],
)
def test_a_refused_put_leaves_the_old_tensor(server, code, messages):
    old = server.client.put("x", [7])
    with wire.refused(code):
        put(server.stub, *messages)
    assert names(server.client) == ["x"]
    assert server.client.get(old.pinned()).tolist() == [7]


def test_an_upload_appears_whole_or_not_at_all(server):
    def used():
        return server.metrics()("tensord_memory_used_bytes")

    x = np.ones(4 * MIB, np.uint8)
    server.client.put("x", [7])
    first = header(wire.chunked(x, name="x"))
    with wire.OpenCall(server.stub.PutTensor, first, *chunks(x.tobytes())[:3]):
        wait_until(lambda: used() >= x.nbytes, "the upload has begun")
        assert server.client.get("x").tolist() == [7]
    wait_until(lambda: used() < MIB, "the broken upload's memory is free")
    assert server.client.get("x").tolist() == [7]


def test_a_missing_tensor_is_named_with_its_nearest(server):
    server.client.put("embeddings", X)
    with wire.refused("NOT_FOUND", '"embedings"', '"embeddings"') as error:
        get(server.stub, "embedings")
    assert (error.reason, error.subject) == ("TENSOR_NOT_FOUND", "embedings")


def test_listing_by_prefix_in_pages(server):
    wanted = [f"b/{i:02}" for i in range(7)]
    for name in ["c", "b", *wanted, "a/1", "b0"]:
        server.client.put(name, X)
    pages = [listing(server.stub, prefix="b/", page_size=3)]
    # A page's token outlives the tensors that it listed.
    server.client.delete(*(info.name for info in pages[0].tensors))
    while token := pages[-1].next_page_token:
        pages.append(listing(server.stub, prefix="b/", page_size=3, page_token=token))
    assert [len(page.tensors) for page in pages] == [3, 3, 1]
    assert sorted(info.name for page in pages for info in page.tensors) == wanted


def test_delete_counts_what_existed(server):
    for name in ("a", "b/1", "b/2", "c"):
        server.client.put(name, X)
    nothing = server.stub.DeleteTensors(pb.DeleteTensorsRequest(), PATIENCE)
    assert (nothing.HasField("deleted"), nothing.deleted) == (True, 0)
    assert server.client.delete("a", "a", "missing", "b/1", prefix="b/") == 3
    assert names(server.client) == ["c"]


def test_a_stored_output_stays_and_an_empty_name_comes_back(server):
    split = {"op": "split", "inputs": [X], "attrs": {"axis": 1, "num_splits": 3}}
    kept, second, third = wire.run(server.stub, **split, store_as=["first", ""]).outputs
    assert (kept.ref, kept.dtype, kept.shape, kept.data) == ("first", "int32", [2, 1], b"")
    assert_same(server.client.get(Ref("first", kept.version)), X[:, :1])
    assert (second.ref, third.ref) == ("", "")
    assert_same(np.hstack([wire.array(second), wire.array(third)]), X[:, 1:])


def test_a_small_stored_part_does_not_pin_its_source(server):
    big = server.client.put("big", np.zeros(16 * MIB, np.uint8))
    server.client.run("split", big, split=[8, -1], outputs="y0", store_as="part", release=big)
    wait_until(lambda: server.metrics()("tensord_memory_used_bytes") < MIB, "the source is free")
    assert server.client.get("part").shape == (8,)


def test_release_deletes_once_the_run_has_succeeded(client):
    a, b = client.put("a", X), client.put("b", X)
    assert_same(client.run("scale", a, scale=2, release=[a, b]), X * 2)
    assert names(client) == []


def test_a_copy_keeps_its_elements_when_the_original_changes(client):
    original = client.put("original", X)
    copy = client.run("identity", original, store_as="copy")
    client.run("scale", original, bias=1, store_as="original")
    assert_same(copy.numpy(), X)
    assert_same(original.numpy(), X + 1)


def test_versions_differ_after_every_store_even_across_a_delete(client):
    seen = [client.put("x", X), client.put("x", X), client.run("identity", Ref("x"), store_as="x")]
    client.delete("x")
    seen.append(client.put("x", X))
    assert len({handle.version for handle in seen}) == len(seen)
    assert_same(client.run("identity", seen[-1].pinned()), X)
    for stale in seen[:-1]:
        with pytest.raises(tensord.AbortedError) as caught:
            client.run("identity", stale.pinned())
        assert caught.value.subject == "x"


def test_idle_tensors_expire_and_used_ones_stay(server):
    client = server.client
    client.put("forever", X)
    client.put("kept by put", X, idle_seconds=1)
    client.put("kept by put", X)
    client.put("used", X, idle_seconds=2)
    client.put("read", X, idle_seconds=2)
    client.put("put", X, idle_seconds=1)
    client.run("identity", X, store_as="stored", idle_seconds=1)
    client.put("inherited", X, idle_seconds=1)
    client.run("identity", X, store_as="inherited")
    started = time.monotonic()

    def only_the_used_remain():
        client.run("identity", Ref("used"))
        client.get("read")
        return time.monotonic() > started + 2.5 and len(names(client)) == 4

    wait_until(only_the_used_remain, "the idle tensors have expired")
    assert names(client) == ["forever", "kept by put", "read", "used"]
    # Nothing but the clock may be needed to free the memory.
    wait_until(lambda: server.metrics()("tensord_resident_tensors") == 2, "the rest have expired")
