"""Operators whose meaning or parameters changed, at their old opsets, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from onnx_models import graph, model, node

RNG = np.random.default_rng(7)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


CUBE, IMAGE = floats(2, 3, 4), floats(2, 4, 5, 6)
NONE = np.float32([])
BOXES = [np.float32([[0, 0, 4, 3], [1.5, 0.5, 5, 4]]), ints(1, 0)]
STATISTICS = [floats(4), floats(4), floats(4), floats(4) ** 2]
PER_ELEMENT = [floats(3, 4), floats(3, 4), floats(3, 4), floats(3, 4) ** 2]
GRID = floats(2, 3, 3, 2).clip(-1, 1)
SUM_BODY = graph(
    [helper.make_node("Add", ["sum", "row"], ["next"]), helper.make_node("Neg", ["next"], ["out"])],
    {"sum": CUBE[0, 0], "row": CUBE[0, 0]},
    {"next": CUBE[0, 0], "out": CUBE[0, 0]},
)

# The opset, the operator, its inputs, its attributes, and how many outputs it has.
CASES = [
    *[
        (opset, op, [CUBE], attrs, 1)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset, attrs in [
            (7, {}),
            (11, {"axis": 0}),
            (12, {"axis": -2}),
            (11, {"axis": -1}),
            (13, {"axis": 1}),
        ]
    ],
    (11, "Softmax", [floats(2, 0, 3)], {}, 1),
    (7, "Clip", [CUBE], {"min": -0.5, "max": 0.25}, 1),
    (10, "Clip", [np.float32([-np.inf, 1, np.inf])], {"min": 0.0}, 1),
    (11, "Clip", [CUBE, None, np.float32(0)], {}, 1),
    (7, "Pad", [CUBE], {"pads": [0, 1, 2, 0, 1, -1], "value": 1.5}, 1),
    (10, "Pad", [CUBE.astype(np.float64)], {"pads": [0, 1, 2, 0, 1, 1], "value": 1.5}, 1),
    (10, "Pad", [CUBE], {"pads": [0, 1, 2, 0, 1, 1], "mode": "reflect"}, 1),
    (9, "Slice", [CUBE], {"starts": [1, -3], "ends": [2**63 - 1, -1], "axes": [0, 2]}, 1),
    (9, "TopK", [CUBE], {"k": 2, "axis": 1}, 2),
    (10, "TopK", [CUBE, ints(2)], {}, 2),
    (7, "Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5]}, 1),
    (9, "Upsample", [IMAGE, np.float32([1, 1, 3, 2])], {"mode": "linear"}, 1),
    (10, "Resize", [IMAGE, np.float32([1, 1, 1.7, 3])], {}, 1),
    (10, "Resize", [IMAGE, np.float32([1, 1, 0.6, 1.7])], {}, 1),
    (10, "Resize", [IMAGE, np.float32([1, 1, 0.6, 2])], {"mode": "linear"}, 1),
    (11, "Resize", [IMAGE, NONE, NONE, ints(2, 4, 7, 3)], {}, 1),
    (
        11,
        "Resize",
        [IMAGE, NONE, np.float32([1, 1, 1.7, 0.6])],
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
        1,
    ),
    (7, "Dropout", [CUBE], {"ratio": 0.5}, 1),
    (10, "Dropout", [CUBE], {"ratio": 0.9}, 1),
    (7, "Split", [CUBE], {"axis": 2}, 2),
    (11, "Split", [CUBE], {"axis": -2, "split": [1, 2]}, 2),
    (13, "Split", [CUBE], {"axis": 1}, 3),
    (9, "OneHot", [ints(0, 2, 7), ints(3), np.float32([-1, 5])], {"axis": 0}, 1),
    (11, "OneHot", [ints(0, -1, 7), ints(3), np.float32([-1, 5])], {}, 1),
    (7, "BatchNormalization", [IMAGE, *STATISTICS], {"spatial": 1}, 1),
    (7, "BatchNormalization", [CUBE, *PER_ELEMENT], {"spatial": 0}, 1),
    (9, "BatchNormalization", [IMAGE, *STATISTICS], {"epsilon": 0.1}, 1),
    (17, "DFT", [floats(2, 4, 8, 1)], {}, 1),
    (17, "DFT", [floats(2, 4, 8, 2)], {"axis": 2, "inverse": 1}, 1),
    (16, "GridSample", [IMAGE, GRID], {"mode": "bilinear"}, 1),
    (16, "GridSample", [IMAGE, GRID], {"mode": "bicubic"}, 1),
    (10, "RoiAlign", [IMAGE, *BOXES], {"output_height": 2, "output_width": 2}, 1),
    (16, "RoiAlign", [IMAGE, *BOXES], {"output_height": 2, "output_width": 2}, 1),
    (17, "HammingWindow", [np.int64(9)], {}, 1),
    (9, "Scatter", [CUBE[0], ints(2, 0, 1, 1)[None], CUBE[1, :1]], {}, 1),
    (8, "Scan", [None, CUBE[:, 0], CUBE], {"body": SUM_BODY, "num_scan_inputs": 1}, 2),
    (
        8,
        "Scan",
        [None, CUBE[:, 0], CUBE],
        {"body": SUM_BODY, "num_scan_inputs": 1, "directions": [1]},
        2,
    ),
    (11, "Squeeze", [CUBE[:1, :1]], {"axes": [-2]}, 1),
    (7, "Unsqueeze", [CUBE], {"axes": [0, 4]}, 1),
    (7, "ReduceSum", [CUBE], {"axes": [0, 2], "keepdims": 0}, 1),
    (13, "ReduceMean", [CUBE], {"axes": [-1]}, 1),
    (17, "ReduceMax", [CUBE], {}, 1),
    (7, "Gemm", [CUBE[0], CUBE[1], floats(3)], {"transB": 1, "beta": 0.5}, 1),
    (13, "Gemm", [CUBE[0], CUBE[1]], {"transA": 2}, 1),
    (7, "MaxPool", [IMAGE], {"kernel_shape": [2, 2], "strides": [2, 2]}, 1),
    (7, "LpPool", [IMAGE], {"kernel_shape": [2, 2]}, 1),
    (10, "QuantizeLinear", [CUBE, np.float32(0.02), np.uint8(100)], {}, 1),
    (9, "MeanVarianceNormalization", [IMAGE], {}, 1),
]


def single(opset, op, inputs, attrs, outputs, constant):
    """Returns a model of one node, and what to feed it. All but one input may be initializers."""
    named = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs) if value is not None}
    names = [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    fed = dict(list(named.items())[:1]) if constant else named
    fixed = {name: value for name, value in named.items() if name not in fed}
    return model([node(op, names, results, **attrs)], fed, results, fixed, opset), fed


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[1]}-{case[0]}")
def test_beside_onnx_runtime(client, case):
    for constant in (False, True):
        proto, fed = single(*case, constant)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, fed)
        program = client.load("old", proto)
        for got, wanted in zip(
            program(**fed, outputs=list(program.outputs)), expected, strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


def run(client, *case):
    proto, fed = single(*case, constant=False)
    return client.load("old", proto)(**fed)


# ONNX Runtime lacks the rest, or gives them a later opset's meaning, so their formulas stand here.


def test_group_normalization_18_scales_each_group(client):
    scale, bias = floats(2), floats(2)
    groups = IMAGE.reshape(2, 2, -1)
    normal = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(
        groups.var(-1, keepdims=True) + 1e-5
    )
    expected = (normal * scale[:, None] + bias[:, None]).reshape(IMAGE.shape)
    got = run(client, 18, "GroupNormalization", [IMAGE, scale, bias], {"num_groups": 2}, 1)
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_one_hot_9_takes_a_negative_index_as_out_of_range(client):
    got = run(client, 9, "OneHot", [ints(1, -1), ints(2), ints(0, 1)], {}, 1)
    assert got.tolist() == [[0, 1], [0, 0]]


def test_dropouts_mask_had_the_dtype_of_its_input(client):
    for opset, dtype in ((7, np.float32), (10, np.bool_)):
        y, mask = run(client, opset, "Dropout", [CUBE], {}, 2)
        np.testing.assert_array_equal(y, CUBE)
        np.testing.assert_array_equal(mask, np.ones(CUBE.shape, dtype), strict=True)


def test_batch_normalization_9_trains_if_it_has_more_outputs(client):
    _, mean, _ = run(client, 9, "BatchNormalization", [IMAGE, *STATISTICS], {"momentum": 0.75}, 3)
    np.testing.assert_allclose(mean, 0.75 * STATISTICS[2] + 0.25 * IMAGE.mean((0, 2, 3)), atol=1e-6)
