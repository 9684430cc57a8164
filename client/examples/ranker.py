"""A ranker in the style of DLRM: a tensord graph over embedding tables that stay on the server.

Start a server with `./dev serve`, then run `./dev python client/examples/ranker.py`. The weights
are random.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

import tensord
from tensord import Graph, Node, Spec

Arrays = Mapping[str, npt.NDArray[Any]]

TABLES = ("user", "item", "history")
DENSE_FEATURES = 13
WIDTH = 16
# Each pair of vectors once. The dense features make one more vector than there are tables.
VECTORS = len(TABLES) + 1
PAIRS = np.flatnonzero(np.tri(VECTORS, k=-1))
LAYERS = {
    "bottom0": (DENSE_FEATURES, 64),
    "bottom1": (64, WIDTH),
    "top0": (WIDTH + len(PAIRS), 64),
    "top1": (64, 1),
}


def random_weights(rng: np.random.Generator, rows: int) -> Arrays:
    weights = {table: rng.standard_normal((rows, WIDTH), np.float32) / 4 for table in TABLES}
    for layer, shape in LAYERS.items():
        weights[f"{layer}.w"] = rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
        weights[f"{layer}.b"] = rng.standard_normal(shape[1], np.float32) / 4
    return weights


def random_candidates(rng: np.random.Generator, rows: int, batch: int) -> Arrays:
    """Each candidate has a bag of ids for each table. The bags lie end to end."""
    inputs: dict[str, Any] = {"dense": rng.standard_normal((batch, DENSE_FEATURES), np.float32)}
    for table in TABLES:
        sizes = rng.integers(0, 8, batch) if table == "history" else np.ones(batch, np.int64)
        inputs[f"{table}_ids"] = rng.integers(0, rows, sizes.sum())
        inputs[f"{table}_offsets"] = np.cumsum([0, *sizes])
    return inputs


def load_ranker(client: tensord.Client, weights: Arrays, device: str = "") -> tensord.Program:
    """The tables are looked up at each run, so their rows may be updated while it serves."""

    def layer(name: str, x: str, activation: str, y: str) -> list[Node]:
        return [Node("gemm", [x, f"{name}.w", f"{name}.b"], name), Node(activation, name, y)]

    inputs = {"dense": Spec("float32", ("batch", DENSE_FEATURES))}
    constants: dict[str, Any] = {**weights, "pairs": PAIRS}
    nodes = layer("bottom0", "dense", "relu", "hidden") + layer("bottom1", "hidden", "relu", "own")
    for table in TABLES:
        ids, offsets = f"{table}_ids", f"{table}_offsets"
        inputs |= {ids: Spec("int64", (None,)), offsets: Spec("int64", ("batch_and_1",))}
        constants[table] = client.put(f"ranker/{table}", weights[table], device=device)
        nodes.append(Node("embedding_bag", [table, ids, offsets], f"{table}_sum"))
    nodes += [
        Node("concat", ["own", *(f"{table}_sum" for table in TABLES)], "joined", axis=1),
        Node("reshape", "joined", "vectors", shape=[0, VECTORS, WIDTH]),
        Node("einsum", ["vectors", "vectors"], "dots", equation="bik,bjk->bij"),
        Node("flatten", "dots", "flat"),
        Node("gather", ["flat", "pairs"], "interactions", axis=1),
        Node("concat", ["own", "interactions"], "features", axis=1),
        *layer("top0", "features", "relu", "mixed"),
        *layer("top1", "mixed", "sigmoid", "score"),
    ]
    return client.load("ranker", Graph(inputs, nodes, "score", constants), device=device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address")
    rng, rows = np.random.default_rng(0), 100_000
    with tensord.connect(parser.parse_args().address) as client:
        ranker = load_ranker(client, random_weights(rng, rows))
        scores = ranker(**random_candidates(rng, rows, 500))[:, 0]
    for candidate in np.argsort(-scores)[:5]:
        print(f"candidate {candidate}: {scores[candidate]:.3f}")


if __name__ == "__main__":
    main()
