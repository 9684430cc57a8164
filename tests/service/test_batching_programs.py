"""Which programs have rows that can be joined and split again."""

import numpy as np
import pytest

import wire
from batching_bench import EMBED, LENGTH, joined
from harness import wait_until
from tensord import Graph, Node

pytest_plugins = ["batching_bench"]


IRREGULAR = {
    "no first axis": [*EMBED, Node("reduce_max", "y", "z", keepdims=False)],
    "one row of many": [*EMBED, Node("reduce_max", "y", "z", axes=[0])],
    "a fixed size": [*EMBED, Node("reshape", "y", "z", shape=[1, LENGTH, 256])],
    "rows in two axes": [
        *EMBED,
        Node("flatten", "y", "flat"),
        Node("gemm", ["flat", "flat"], "z", trans_b=True),
    ],
    "random numbers": [*EMBED, Node("random_uniform_like", "y", "z")],
    "one scale for all rows": [
        Node("lookup_table", ["w", "ids"], "rows"),
        Node("dynamic_quantize_linear", "rows", "z"),
    ],
    "dropout": [*EMBED, Node("dropout", "y", "z", training_mode=True)],
    "counted up to an element": [
        Node("reduce_max", "ids", "top", keepdims=False),
        Node("reduce_min", "ids", "bottom", keepdims=False),
        Node("range", ["bottom", "top", "top"], "first"),
        Node("max", ["ids", "first"], "same"),
        Node("lookup_table", ["w", "same"], "z"),
    ],
    "sized by the elements": [
        *EMBED,
        Node("reduce_max", "y", "top", axes=[1, 2]),
        Node("unique", "top", "z"),
    ],
}


@pytest.mark.parametrize("nodes", IRREGULAR.values(), ids=IRREGULAR)
def test_a_program_whose_rows_cannot_be_split_gives_what_it_gives_alone(cpu, nodes):
    inputs = [cpu.ids() for _ in range(3)]
    cpu.load(nodes, max_batch=0)
    alone = [cpu.start(program="p", inputs=[ids]).result().outputs for ids in inputs]
    cpu.load(nodes)
    before = cpu.metric("batch_fallbacks_total")
    for _ in range(2):
        with cpu.held():
            calls = [cpu.start(program="p", inputs=[ids]) for ids in inputs]
            wait_until(
                lambda: cpu.metric("batch_waiting_runs") + cpu.metric("queue_depth") == 4,
                "all runs wait",
            )
        assert [call.result().outputs for call in calls] == alone
        assert joined(calls) == [0, 0, 0]
    assert cpu.metric("batch_fallbacks_total") <= before + 1, "the server remembers"


def test_dropout_outside_training_is_joined(cpu):
    cpu.load([*EMBED, Node("dropout", "y", "z")])
    with cpu.held():
        calls = [cpu.queue(cpu.ids()) for _ in range(2)]
    assert joined(calls) == [2, 2]


def test_positions_counted_along_an_axis_do_not_keep_runs_apart(cpu):
    nodes = [
        Node("shape", "ids", "sizes"),
        Node("gather", ["sizes", "one"], "length"),
        Node("range", ["zero", "length", "one"], "positions"),
        Node("min", ["ids", "positions"], "capped"),
        Node("lookup_table", ["w", "capped"], "rows"),
        EMBED[1],
    ]
    cpu.load(nodes, zero=np.array(0), one=np.array(1))
    inputs = [cpu.ids(rows) for rows in (1, 2)]
    with cpu.held():
        calls = [cpu.queue(ids) for ids in inputs]
    assert joined(calls) == [2, 2]
    for call, ids in zip(calls, inputs, strict=True):
        cpu.check(call.result(), np.minimum(ids, np.arange(LENGTH)))


def counting(cpu):
    """Loads a program that halves its rows as often as the largest of `times` says."""
    body = Graph(["i", "go", "v"], [Node("scale", "v", "half", scale=0.5)], ["go", "half"])
    nodes = [
        Node("reduce_max", "times", "count", keepdims=False),
        Node("loop", ["count", "", "x"], "y", body=body),
    ]
    cpu.load(nodes, ["times", "x"])


def test_a_program_with_a_loop_is_joined_once_its_shapes_have_been_seen(cpu):
    counting(cpu)
    xs = cpu.rng.random((4, 1, 8), np.float32)
    cpu.start(program="p", inputs=[np.array([2]), xs[0]]).result()
    with cpu.held():
        calls = [cpu.queue(np.array([2]), x) for x in xs]
    assert joined(calls) == [4] * 4
    for call, x in zip(calls, xs, strict=True):
        np.testing.assert_array_equal(wire.array(call.result().outputs[0]), x / 4, strict=True)
