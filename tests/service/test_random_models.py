"""Whatever rewrites and fusions make of a graph, it gives ONNX Runtime's results."""

import os

import numpy as np
import pytest

from random_models import RandomModel

# For a longer search.
COUNT = int(os.environ.get("RANDOM_MODELS", "60"))


def check(model, results, tolerance, seed):
    results = [results] if isinstance(results, np.ndarray) else results
    for name, found in zip(model.outputs, results, strict=True):
        expected = model.values[name]
        most = tolerance * max(1, np.abs(expected).max())
        np.testing.assert_allclose(found, expected, 0, most, err_msg=f"seed {seed}", strict=True)


@pytest.fixture(scope="module")
def models():
    return [RandomModel(seed) for seed in range(COUNT)]


def test_optimised(client, models):
    kernels = set()
    for seed, model in enumerate(models):
        program = client.load("p", model.source)
        check(model, program(**model.inputs), 1e-4, seed)
        kernels |= {step.kernel for step in client.explain(program, **model.inputs).steps}
    assert kernels >= {"packed_matmul", "packed_convolution", "pool_channels"}
    assert kernels >= {"attention", "normalize"}


def test_with_resident_inputs_and_stored_results(client, models):
    for seed, model in enumerate(models[: COUNT // 3]):
        program = client.load("p", model.source)
        refs = {name: client.put(f"in/{name}", x) for name, x in model.inputs.items()}
        names = [f"out/{name}" for name in model.outputs]
        program(**refs, store_as=names)
        check(model, [client.get(name) for name in names], 1e-4, seed)
        for name, x in model.inputs.items():
            np.testing.assert_array_equal(client.get(f"in/{name}"), x)


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.02), ("bfloat16", 0.15)])
def test_with_half_float_weights(client, models, precision, tolerance):
    for seed, model in enumerate(models[: COUNT // 3]):
        program = client.load("p", model.source, precision=precision)
        check(model, program(**model.inputs), tolerance, seed)


def test_unoptimised(start_cpu_server, models):
    client = start_cpu_server("--optimize=off", "--threads", 1).client
    for seed, model in enumerate(models[: COUNT // 3]):
        check(model, client.load("p", model.source)(**model.inputs), 1e-4, seed)
