"""Published and exported models, beside ONNX Runtime. docs/models.md says how to export them."""

import numpy as np
import pytest
from export import MODELS

from model_judge import (
    check_generation,
    check_model,
    check_plans_onto_a_gpu,
    feed,
    peer,
    real_model,
)
from tensord import Spec

pytestmark = pytest.mark.release_only

SENTENCES = ((1, 1), (1, 16), (3, 41), (8, 9), (1, 300))


@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "cross_encoder"])
def test_encoders(client, name):
    model, _ = check_model(client, real_model(name), SENTENCES, int8=name.endswith("int8"))
    assert model.inputs["input_ids"] == Spec("int64", ("batch_size", "sequence_length"))


def test_int8_loses_no_more_than_in_onnx_runtime(client):
    program, session = check_model(client, real_model("minilm_int8"), ())
    inputs = feed(program, 16, 24)
    (exact,) = peer(real_model("minilm")).run(None, inputs)
    ours = np.linalg.norm(program(**inputs) - exact)
    theirs = np.linalg.norm(session.run(None, inputs)[0] - exact)
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets(client, name):
    check_model(client, real_model(name), ((1,), (2,), (5,)))


def test_distilgpt2_generates_with_a_resident_cache(client):
    sizes = ((1, 5, 0), (1, 1, 64), (3, 1, 9), (2, 4, 7))
    program, session = check_model(client, real_model("distilgpt2"), sizes)
    # "Once upon a time", and "The cat" after its padding.
    ids = np.array([[7454, 2402, 257, 640], [0, 0, 464, 3797]])
    check_generation(client, program, session, ids, (ids != 0).astype(np.int64), steps=10)


@pytest.fixture(scope="module")
def emulated(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated").client


@pytest.mark.parametrize("name", MODELS)
def test_it_plans_wholly_onto_a_gpu(emulated, name):
    program = emulated.load("model", real_model(name))
    for size in ((1, 1, 8), (3, 20, 0)):
        check_plans_onto_a_gpu(emulated, program, feed(program, *size))
