"""Real models as ONNX Runtime's optimisers and quantisers leave them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions
from small_models import SMALL_MODELS, VOCABULARY

from model_judge import check_model, check_plans_onto_a_gpu, feed, peer, real_model

SIZES = ((1, 1, 3), (2, 13, 0))


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "model.onnx"
    (tmp_path / "model.onnx").unlink(missing_ok=True)


def check(client, path, operators, **options):
    """`operators` must be in the file, or the tool has stopped writing what the test is for."""
    assert set(operators.split()) <= {node.op_type for node in onnx.load(path).graph.node}
    program, _ = check_model(client, path, SIZES, device="cpu", vocabulary=VOCABULARY, **options)
    check_plans_onto_a_gpu(client, program, feed(program, 2, 5, vocabulary=VOCABULARY))


def trimmed(name):
    """Without the words that no test uses, which are half of MiniLM's bytes."""
    model = onnx.load(real_model(name))
    for table in model.graph.initializer:
        if ".word_embeddings." in table.name and len(table.dims) == 2:
            table.raw_data = onnx.numpy_helper.to_array(table)[:VOCABULARY].tobytes()
            table.dims[0] = VOCABULARY
            table.ClearField("int32_data")
    del model.graph.value_info[:]
    return model


def fuse(name, kind, **settings):
    options = FusionOptions(kind)
    vars(options).update(settings)
    model = optimizer.optimize_by_fusion(trimmed(name), kind, optimization_options=options).model
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.release_only
def test_minilm_fused_and_then_quantised(client, path):
    model = fuse("minilm", "bert")
    onnx.save(model, path)
    check(client, path, "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu")
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, path, per_channel=True, extra_options=extra)
    check(client, path, "QAttention", int8=True)


@pytest.mark.release_only
def test_minilm_with_multi_head_attention(client, path):
    onnx.save(fuse("minilm", "bert", use_multi_head_attention=True), path)
    check(client, path, "MultiHeadAttention")


@pytest.mark.release_only
def test_distilgpt2_fused(client, path):
    onnx.save(fuse("distilgpt2", "gpt2"), path)
    check(client, path, "FastGelu SkipLayerNormalization")


@pytest.mark.release_only
@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("minilm", "BiasGelu FusedMatMul LayerNormalization"),
        ("minilm_int8", "DynamicQuantizeMatMul MatMulIntegerToFloat"),
        ("cross_encoder", "BiasGelu FusedGemm"),
        ("resnet18", "FusedConv"),
    ],
)
def test_a_saved_session(client, path, name, operators):
    peer(trimmed(name).SerializeToString(), save_as=path)
    check(client, path, operators, int8=name.endswith("int8"))


def test_a_statically_quantised_resnet(client, path, rng):
    class Images(quantization.CalibrationDataReader):
        batches = iter(rng.standard_normal((4, 2, 3, 20, 20), np.float32))

        def get_next(self):
            return next(({"pixel_values": x} for x in self.batches), None)

    path.write_bytes(SMALL_MODELS["resnet"]())
    quantization.quantize_static(
        path,
        path,
        Images(),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    )
    check(client, path, "QLinearAdd QLinearGlobalAveragePool QGemm", int8=True)
