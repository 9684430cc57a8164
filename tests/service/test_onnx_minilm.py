"""A real transformer from its ONNX file, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

from tensord import Spec


@pytest.mark.release_only
def test_minilm_at_several_sizes(client, rng):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    model = client.load("minilm", path)
    assert model.inputs["input_ids"] == Spec("int64", ("batch_size", "sequence_length"))
    peer = onnxruntime.InferenceSession(path)
    for shape in ((1, 1), (1, 12), (3, 41)):
        lengths = rng.integers(1, shape[1], (shape[0], 1), endpoint=True)
        inputs = {
            "input_ids": rng.integers(0, 30522, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": rng.integers(0, 2, shape),
        }
        (expected,) = peer.run(None, inputs)
        np.testing.assert_allclose(model(**inputs), expected, atol=1e-4, strict=True)
