"""A tiny ONNX model of each kind, with random weights and the real one's inputs and outputs.

They are spelt as exporters spell them, and are small enough for an emulated GPU.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 50
POSITIONS = 32
HEADS = 2
HEAD_SIZE = 8
HIDDEN = HEADS * HEAD_SIZE
LAYERS = 2

Signature = Mapping[str, Sequence[int | str]]
TOKENS = ("batch_size", "sequence_length")


class Net:
    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self.rng = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.initializers)}"
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def op(self, op: str, *inputs: Any, to_name: str = "", **attrs: Any) -> str:
        """An input is the name of a value, or a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = to_name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], **attrs))
        return output

    def weight(self, *shape: int, spread: float = 0.3, mean: float = 0) -> Any:
        return self.rng.normal(mean, spread, shape).astype(np.float32)

    def linear(self, x: str, k: int, n: int) -> str:
        w = self.weight(k, n, spread=k**-0.5)
        if not self.int8:
            return self.op("Add", self.op("MatMul", x, w), self.weight(n))
        codes, scale, zero = (f"{part}{len(self.nodes)}" for part in ("codes", "scale", "zero"))
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [codes, scale, zero]))
        # Seven bits, since ONNX Runtime's sums of pairs saturate on a CPU without VNNI.
        step = np.abs(w).max(0) / 63
        sums = self.op("MatMulInteger", codes, np.round(w / step).astype(np.int8), zero)
        y = self.op("Mul", self.op("Cast", sums, to=TensorProto.FLOAT), self.op("Mul", scale, step))
        return self.op("Add", y, self.weight(n))

    def norm(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.weight(HIDDEN, mean=1), self.weight(HIDDEN))

    def embed(self, rows: int, ids: str) -> str:
        return self.op("Gather", self.weight(rows, HIDDEN, spread=1), ids)

    def count_along(self, x: str) -> str:
        return self.op("Range", 0, self.op("Gather", self.op("Shape", x), 1), 1)

    def attention(self, x: str, bias: str, cache: str = "") -> str:
        def project(part: str) -> str:
            y = self.op("Reshape", self.linear(x, HIDDEN, HIDDEN), [0, 0, HEADS, HEAD_SIZE])
            y = self.op("Transpose", y, perm=[0, 2, 1, 3])
            if not cache or part == "query":
                return y
            past = f"past_key_values.{cache}.{part}"
            return self.op("Concat", past, y, axis=2, to_name=f"present.{cache}.{part}")

        q, k, v = map(project, ("query", "key", "value"))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Add", self.op("Div", scores, float(HEAD_SIZE**0.5)), bias)
        y = self.op("MatMul", self.op("Softmax", scores, axis=-1), v)
        y = self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, HIDDEN])
        return self.linear(y, HIDDEN, HIDDEN)

    def feed_forward(self, x: str) -> str:
        x = self.linear(x, HIDDEN, 2 * HIDDEN)
        share = self.op("Add", self.op("Erf", self.op("Div", x, 2**0.5)), 1.0)
        return self.linear(self.op("Mul", self.op("Mul", x, share), 0.5), 2 * HIDDEN, HIDDEN)

    def mask_bias(self, visible: str) -> str:
        return self.op("Where", visible, 0.0, float(np.finfo(np.float32).min))

    def unpadded(self) -> str:
        return self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)

    def finish(self, integers: Signature, floats: Signature, outputs: Signature) -> bytes:
        def values(signature: Signature, dtype: int) -> list[Any]:
            return [helper.make_tensor_value_info(x, dtype, axes) for x, axes in signature.items()]

        inputs = values(integers, TensorProto.INT64) + values(floats, TensorProto.FLOAT)
        graph = helper.make_graph(
            self.nodes, "small", inputs, values(outputs, TensorProto.FLOAT), self.initializers
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return bytes(model.SerializeToString())


def encoder(int8: bool = False, scores: bool = False) -> bytes:
    net = Net(int8)
    x = net.op("Add", net.embed(VOCABULARY, "input_ids"), net.embed(2, "token_type_ids"))
    x = net.norm(net.op("Add", x, net.embed(POSITIONS, net.count_along("input_ids"))))
    bias = net.mask_bias(net.unpadded())
    for _ in range(LAYERS):
        x = net.norm(net.op("Add", net.attention(x, bias), x))
        x = net.norm(net.op("Add", net.feed_forward(x), x))
    inputs = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), TOKENS)
    if not scores:
        net.op("Identity", x, to_name="last_hidden_state")
        return net.finish(inputs, {}, {"last_hidden_state": (*TOKENS, HIDDEN)})
    pooled = net.op("Tanh", net.linear(net.op("Gather", x, 0, axis=1), HIDDEN, HIDDEN))
    net.op("Gemm", pooled, net.weight(1, HIDDEN), net.weight(1, mean=3), transB=1, to_name="logits")
    return net.finish(inputs, {}, {"logits": ("batch_size", 1)})


def gpt() -> bytes:
    net = Net()
    x = net.op("Add", net.embed(VOCABULARY, "input_ids"), net.embed(POSITIONS, "position_ids"))
    keys = net.count_along("attention_mask")
    past = net.op("Gather", net.op("Shape", "past_key_values.0.key"), 2)
    queries = net.op("Unsqueeze", net.op("Add", net.count_along("input_ids"), past), [1])
    bias = net.mask_bias(net.op("And", net.op("LessOrEqual", keys, queries), net.unpadded()))
    for layer in range(LAYERS):
        x = net.op("Add", net.attention(net.norm(x), bias, cache=str(layer)), x)
        x = net.op("Add", net.feed_forward(net.norm(x)), x)
    net.op("MatMul", net.norm(x), net.weight(HIDDEN, VOCABULARY), to_name="logits")
    parts = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    total = ("batch_size", "total_length")
    return net.finish(
        {"input_ids": TOKENS, "attention_mask": total, "position_ids": TOKENS},
        {f"past_key_values.{x}": ("batch_size", HEADS, "past_length", HEAD_SIZE) for x in parts},
        {"logits": (*TOKENS, VOCABULARY)}
        | {f"present.{x}": ("batch_size", HEADS, "total_length", HEAD_SIZE) for x in parts},
    )


def resnet() -> bytes:
    net = Net()

    def conv(x: str, channels: int, filters: int, size: int, stride: int = 1) -> str:
        w = net.weight(filters, channels, size, size, spread=channels**-0.5 / size)
        y = net.op("Conv", x, w, pads=[size // 2] * 4, strides=[stride] * 2)
        scale, variance = (net.weight(filters, spread=0.1, mean=1) for _ in range(2))
        shift, mean = net.weight(2, filters)
        return net.op("BatchNormalization", y, scale, shift, mean, variance)

    x = net.op("Relu", conv("pixel_values", 3, 8, 7, stride=2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for filters, stride in ((8, 1), (16, 2)):
        y = conv(net.op("Relu", conv(x, 8, filters, 3, stride)), filters, filters, 3)
        x = net.op("Relu", net.op("Add", y, x if stride == 1 else conv(x, 8, filters, 1, stride)))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    net.op("Gemm", x, net.weight(10, 16), net.weight(10), transB=1, to_name="logits")
    return net.finish(
        {}, {"pixel_values": ("batch_size", 3, 20, 20)}, {"logits": ("batch_size", 10)}
    )


SMALL_MODELS: dict[str, Callable[[], bytes]] = {
    "encoder": encoder,
    "encoder_int8": partial(encoder, int8=True),
    "cross_encoder": partial(encoder, scores=True),
    "resnet": resnet,
    "gpt": gpt,
}
