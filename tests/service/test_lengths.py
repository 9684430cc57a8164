"""A model that meets a new length in every run, as one that generates text does."""

import numpy as np
import pytest

from tensord import Graph, Node

LAYERS, WIDTH = 8, 16


def decoder(weights):
    """One query, through layers that attend to the same keys."""
    nodes = [Node("transpose", "keys", "columns")]
    for i in range(LAYERS):
        nodes += [
            Node("mat_mul", [f"x{i}", "weights"], f"query{i}"),
            Node("mat_mul", [f"query{i}", "columns"], f"scores{i}"),
            Node("softmax", f"scores{i}", f"shares{i}", axis=-1),
            Node("mat_mul", [f"shares{i}", "keys"], f"mixed{i}"),
            Node("add", [f"mixed{i}", f"x{i}"], f"sum{i}"),
            Node("tanh", f"sum{i}", f"x{i + 1}"),
        ]
    return Graph(["x0", "keys"], nodes, [f"x{LAYERS}"], constants={"weights": weights})


def decoded(x, keys, weights):
    for _ in range(LAYERS):
        shares = np.exp(x @ weights @ keys.T)
        x = np.tanh(shares / shares.sum() @ keys + x)
    return x


@pytest.mark.release_only
def test_thousands_of_lengths_leave_memory_bounded(start_cpu_server, rng):
    server = start_cpu_server("--threads", 1)
    weights = rng.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH
    x, keys = np.split(rng.standard_normal((4001, WIDTH), np.float32), [1])
    program = server.client.load("decoder", decoder(weights))
    resident = [server.memory_mib("RssAnon")]
    for lengths in np.split(rng.permutation(len(keys)) + 1, 2):
        for length in lengths:
            y = program(x, keys[:length])
        np.testing.assert_allclose(y, decoded(x, keys[:length], weights), atol=1e-4)
        resident.append(server.memory_mib("RssAnon"))
    # The first half fills the cache of bindings, so the second can only replace them.
    assert resident[1] - resident[0] < 96, resident
    assert resident[2] - resident[1] < 12, resident
