"""A small model of each kind, on the CPU and on an emulated GPU."""

import subprocess
import sys

import numpy as np
import pytest
import ranker
from small_models import SMALL_MODELS, VOCABULARY

from harness import PATIENCE, ROOT, environment
from model_judge import check_generation, check_model, check_plans_onto_a_gpu, feed

on_both = pytest.mark.parametrize("device", ["cpu", "cuda"])


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@on_both
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_it_gives_onnx_runtimes_results(client, name, device):
    sizes = ((1, 1, 4), (3, 5, 0))
    int8 = name.endswith("int8")
    model = SMALL_MODELS[name]()
    program, _ = check_model(client, model, sizes, int8, device, vocabulary=VOCABULARY)
    check_plans_onto_a_gpu(client, program, feed(program, 2, 3, vocabulary=VOCABULARY))


@on_both
def test_generation_keeps_its_cache_on_the_server(client, device):
    program, session = check_model(client, SMALL_MODELS["gpt"](), (), device=device)
    ids = np.array([[7, 24, 2], [0, 46, 37]])
    text = check_generation(client, program, session, ids, (ids != 0).astype(np.int64), steps=4)
    assert len(np.unique(text[:, 3:])) > 2


def score(weights, inputs, candidate):
    def layer(name, x):
        return x.astype(np.float64) @ weights[f"{name}.w"] + weights[f"{name}.b"]

    own = layer("bottom1", layer("bottom0", inputs["dense"][candidate]).clip(0)).clip(0)
    vectors = [own]
    for table in ranker.TABLES:
        first, end = inputs[f"{table}_offsets"][candidate : candidate + 2]
        vectors.append(weights[table][inputs[f"{table}_ids"][first:end]].sum(0))
    dots = [x @ y for i, x in enumerate(vectors) for y in vectors[:i]]
    return 1 / (1 + np.exp(-layer("top1", layer("top0", np.append(own, dots)).clip(0))))


@on_both
def test_the_ranker_follows_its_resident_tables(client, rng, device):
    rows = 200
    weights = ranker.random_weights(rng, rows)
    program = ranker.load_ranker(client, weights, device)
    for batch in (1, 6, 21):
        inputs = ranker.random_candidates(rng, rows, batch)
        expected = [score(weights, inputs, candidate) for candidate in range(batch)]
        np.testing.assert_allclose(program(**inputs), expected, atol=1e-5)
        weights["item"] = rng.permutation(weights["item"])
        client.put("ranker/item", weights["item"], device=device)
    check_plans_onto_a_gpu(client, program, inputs)


def test_the_ranker_example_prints_its_best_candidates(start_cpu_server):
    printed = subprocess.check_output(
        [
            sys.executable,
            ROOT / "client/examples/ranker.py",
            "--address",
            start_cpu_server().address,
        ],
        env=environment({"PYTHONPATH": str(ROOT / "client/python")}),
        text=True,
        timeout=PATIENCE,
    )
    scores = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(scores) == 5
    assert 1 >= scores[0] > scores[-1] > 0
