"""Graphs of nodes in one request."""

import numpy as np
import pytest

import reference
import tensord
import wire
from reference import assert_same
from tensord import Node

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)
PIPELINE = [
    Node("lookup_table", ["w", "ids"], "rows"),
    Node("split", "rows", ["left", "right"], axis=1, num_splits=2),
    Node("scale", "right", "y", scale=2, bias=1),
]


def test_the_outputs_are_those_of_the_last_node(client):
    assert_same(client.run(PIPELINE, w=TABLE, ids=[2, 0]), TABLE[[2, 0], 2:] * 2 + 1)
    left, right = client.run(PIPELINE[:2], w=TABLE, ids=[1])
    assert (left.tolist(), right.tolist()) == ([[4, 5]], [[6, 7]])


def test_any_values_may_be_asked_for_in_any_order(client):
    y, ids, left, again = client.run(PIPELINE, w=TABLE, ids=[1], outputs=["y", "ids", "left", "y"])
    assert [a.tolist() for a in (y, ids, left, again)] == [[[13, 15]], [1], [[4, 5]], [[13, 15]]]


def test_unnamed_inputs_bind_in_order_of_first_use(client):
    assert client.run(PIPELINE, TABLE, [1]).tolist() == [[13, 15]]


def test_outputs_bear_their_names(stub):
    nodes = [{"op": "Scale", "inputs": ["a"], "outputs": ["b"], "attrs": {"Bias": 1}}]
    (b,) = wire.run(stub, nodes=nodes, inputs=[{"name": "a", "values": [1]}]).outputs
    assert (b.name, wire.values(b)) == ("b", [2])


def test_an_attribute_of_a_node_may_be_a_tensor(stub):
    tensors = {"split": {"dtype": "int32", "values": [1, 2]}}
    nodes = [{"op": "split", "inputs": ["x"], "outputs": ["a", "b"], "tensors": tensors}]
    reply = wire.run(stub, nodes=nodes, inputs=[{"values": [7, 8, 9]}])
    assert [wire.values(part) for part in reply.outputs] == [[7], [8, 9]]


def test_an_empty_name_skips_an_optional_input(client):
    bag = Node("embedding_bag", ["w", "ids", "", "weights"], "y")
    y = client.run([bag], w=TABLE, ids=[[0, 1]], weights=np.float32([[1, 2]]))
    assert_same(y, TABLE[:1] + 2 * TABLE[1:2])


def test_a_shape_may_depend_on_a_computed_value(client):
    nodes = [
        Node("scale", "half", "sizes", scale=2),
        Node("split", ["x", "sizes"], ["a", "b"]),
        Node("scale", "b", "y", scale=-1),
    ]
    for half in ([1, 2], [2, 1], [0, 3], [1, 2]):
        assert_same(client.run(nodes, x=np.arange(6), half=half), -np.arange(2 * half[0], 6))


def test_a_bad_id_that_was_computed_is_an_error_and_nothing_is_stored(client):
    nodes = [Node("scale", "ids", "later", bias=2), Node("lookup_table", ["w", "later"], "y")]
    with pytest.raises(tensord.InvalidArgumentError, match=r"lookup_table.*\[1\] is 3"):
        client.run(nodes, w=TABLE, ids=[0, 1], outputs=["later", "y"], store_as=["a", "b"])
    assert client.list() == []


def test_a_graph_leaves_its_resident_input_as_it_was(client):
    x = client.put("x", np.ones(100_000, np.float32))
    nodes = [Node("identity", "x", "a"), Node("squeeze", "a", "b"), Node("scale", "b", "c", bias=1)]
    assert (client.run(nodes, x) == 2).all()
    assert (x.numpy() == 1).all()


def test_a_long_chain_given_backwards(client):
    nodes = [Node("scale", f"v{i}", f"v{i + 1}", bias=1) for i in reversed(range(1000))]
    assert client.run(nodes, v0=[0], outputs="v1000").tolist() == [1000]


def random_node(rng, name, x, output):
    """Returns a node that reads x, and what NumPy gives for each of its outputs."""
    kind = rng.choice(["scale", "cast", "squeeze", "split", "split", "lookup_table", "unzip"])
    if kind == "cast":
        to = rng.choice(["float32", "float64", "int32", "int64"])
        return Node("cast", name, output, to=to), [x.astype(to)]
    if kind == "squeeze":
        return Node("squeeze", name, output), [x.squeeze()]
    if kind == "split" and x.ndim:
        axis = rng.integers(x.ndim)
        cut = rng.integers(x.shape[axis] + 1)
        node = Node("split", name, [output, output + "'"], axis=axis, split=[cut, -1])
        return node, np.split(x, [cut], axis)
    if kind == "lookup_table" and x.ndim == 2 and len(x):
        ids = rng.integers(len(x), size=5)
        return Node("lookup_table", name, output, ids=ids), [x[ids]]
    if kind == "unzip":
        lod = reference.random_offsets(rng, 4, x.size)
        return Node("unzip", name, output, lod=lod, len=6), [reference.unzip(x, lod, 6)]
    return Node("scale", name, output, scale=-1, bias=3), [np.asarray(3 - x, x.dtype)]


def test_random_graphs_in_random_order_equal_numpy(client, rng):
    for _ in range(150):
        shape = [(6, 8), (4, 1, 5, 3), (300, 70)][rng.integers(3)]
        known = {"x": rng.integers(-50, 50, shape).astype(np.float32)}
        nodes = []
        for i in range(rng.integers(1, 12)):
            name = str(rng.choice(list(known)[-4:]))
            node, results = random_node(rng, name, known[name], f"v{i}")
            nodes.append(node)
            known.update(zip(node.outputs, results, strict=True))
        wanted = [str(name) for name in rng.choice(list(known), 3)] + nodes[-1].outputs
        rng.shuffle(nodes)
        for name, y in zip(wanted, client.run(nodes, x=known["x"], outputs=wanted), strict=True):
            assert_same(y, known[name])
