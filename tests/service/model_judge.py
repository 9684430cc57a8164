"""Finds the real models, and holds a server's results for a model to ONNX Runtime's."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from continue_text import generate
from export import PUBLISHED
from huggingface_hub import hf_hub_download
from samples import FLOAT32_TOLERANCE, INT8_TOLERANCE, deviation, feed_for


def real_model(name):
    """Returns the path of a model of bench/models/export.py, or skips the test."""
    folder = os.environ.get("EXPORTED_MODELS")
    if folder and (path := Path(folder, f"{name}.onnx")).exists():
        return path
    if name not in PUBLISHED:
        pytest.skip(
            f"{name} needs PyTorch to export: set EXPORTED_MODELS to a folder, and run ./dev export"
        )
    try:
        return Path(hf_hub_download(*PUBLISHED[name]))
    except Exception as error:  # The hub's errors share no base with those of its HTTP library.
        pytest.skip(f"{name} cannot be downloaded: {' '.join(str(error).split())}")


def peer(source, save_as=None):
    """With `save_as`, it writes the model as optimised for no particular CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Or 8-bit products saturate on a CPU without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    if save_as:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(save_as)
    return onnxruntime.InferenceSession(source, options)


def feed(program, *size, **options):
    inputs = feed_for(program.inputs, *size, **options)
    return {name: x.astype(program.inputs[name].dtype) for name, x in inputs.items()}


def check_model(client, source, sizes, int8=False, device="", **options):
    """Each size is a batch, then perhaps a length, and that of a decoder's past."""
    program = client.load("model", source, device=device)
    session = peer(source)
    for size in sizes:
        inputs = feed(program, *size, **options)
        results = program(**inputs, outputs=list(program.outputs))
        for found, expected in zip(results, session.run(None, inputs), strict=True):
            assert deviation(found, expected) <= (INT8_TOLERANCE if int8 else FLOAT32_TOLERANCE), (
                size
            )
            if int8:
                assert least_cosine(found, expected) > 0.98, size
    return program, session


def least_cosine(x, y):
    return ((x * y).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(y, axis=-1)).min()


def check_generation(client, program, session, ids, mask, steps):
    """ONNX Runtime reads the whole text anew for each token, so it has no cache to get wrong."""
    nothing = {name: x for name, x in feed(program, len(ids)).items() if name.startswith("past_")}
    for step, tokens in enumerate(generate(client, program, ids, mask, steps)):
        cache = client.list("cache/")
        assert [tensor.shape[2] for tensor in cache] == [mask.shape[1]] * len(nothing)
        positions = np.maximum(mask.cumsum(1) - 1, 0)
        inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        (logits,) = session.run(["logits"], inputs | nothing)
        assert tokens.tolist() == logits[:, -1].argmax(-1).tolist(), step
        ids = np.column_stack([ids, tokens])
        mask = np.column_stack([mask, np.ones_like(tokens)])
    assert step == steps - 1
    assert client.list("cache/") == []
    return ids


def check_plans_onto_a_gpu(client, program, inputs):
    plan = client.explain(program, **inputs, device="cuda")
    assert plan.note == ""
    assert plan.steps
    assert {part.device.partition(":")[0] for part in plan.parts} == {"cuda"}
