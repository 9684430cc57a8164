"""Random graphs: optimised equals unoptimised, and unoptimised equals NumPy at every node."""

import numpy as np
import pytest

import wire
from random_graphs import RandomGraph

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def servers(request, start_module_server):
    program = "tensord" if request.param == "cpu" else "tensord-emulated"
    pair = [start_module_server("--optimize", how, program=program) for how in ("on", "off")]
    return request.param, *pair


def run(server, device, graph, outputs, **fields):
    nodes = [
        {"op": step.op, "inputs": step.inputs, "outputs": [step.output], "attrs": step.attrs}
        for step in graph.steps
    ]
    inputs = [wire.tensor(x, name=name) for name, x in graph.inputs.items()]
    reply = wire.run(
        server.stub, nodes=nodes, inputs=inputs, outputs=outputs, device=device, **fields
    )
    return dict(zip(outputs, map(wire.array, reply.outputs), strict=True))


def assert_close(actual, expected, context, operands=(), slack=1):
    """Rounding errors are measured against the largest number that took part."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if expected.dtype.kind != "f" or slack == 0:
        np.testing.assert_array_equal(actual, expected, context)
        return
    scale = max(
        np.abs(x[np.isfinite(x)].astype("f8")).max(initial=1) for x in (expected, *operands)
    )
    tolerance = slack * TOLERANCES[expected.dtype.name]
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=context)


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_optimised_equals_unoptimised_equals_numpy(servers, first):
    device, optimised, plain = servers
    for seed in range(first, first + (100 if device == "cpu" else 15)):
        graph = RandomGraph(seed, length=6 + seed % 15)
        values = graph.inputs | run(plain, device, graph, [step.output for step in graph.steps])
        for step in graph.steps:
            operands = [values[name] for name in step.inputs]
            with np.errstate(all="ignore"):
                expected = np.asarray(step.compute(*operands))
            sums = (
                operands if step.op in ("reduce_sum", "reduce_mean", "cum_sum", "mat_mul") else ()
            )
            assert_close(values[step.output], expected, f"seed {seed}: {step}", sums)
        # Few outputs, since each one holds fusion back.
        outputs = sorted({graph.steps[-1].output, graph.pick(graph.steps).output})
        for name, fused in run(optimised, device, graph, outputs).items():
            slack = 20 if name in graph.loose else 0
            assert_close(fused, values[name], f"seed {seed}: {name} of {graph.steps}", slack=slack)


def test_the_graphs_hold_what_they_are_meant_to():
    graphs = [RandomGraph(seed, 15) for seed in range(100)]
    values = [x for graph in graphs for name, x in graph.values.items() if name.startswith("v")]
    floats = [x for x in values if x.dtype.kind == "f"]
    assert len({step.op for graph in graphs for step in graph.steps}) >= 35
    assert sum(x.size == 0 for x in values) > 30
    assert sum(np.isnan(x).any() for x in floats) > 30
    assert sum(np.isinf(x).any() for x in floats) > 10
    assert sum(x.size > 0 and np.isfinite(x).all() for x in floats) > len(floats) / 3
