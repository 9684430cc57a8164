"""Pooling, resampling, boxes, signals and recurrent layers, on the CPU and the emulated GPU."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import tensord
from tensord import Node

F32 = np.float32
HUGE = 2**60


@pytest.fixture(scope="module")
def both_devices(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@pytest.fixture(params=["cpu", "cuda:0"])
def run(request, both_devices):
    yield functools.partial(both_devices.client.run, device=request.param)
    both_devices.check()


def model_of(op, inputs, attrs, outputs, opset):
    feeds = {f"in{i}": x for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, results, **attrs)],
        op,
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None
            )
            for name, x in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in results],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def by_runtime(op, inputs, attrs, outputs=1, opset=22):
    model, feeds = model_of(op, inputs, attrs, outputs, opset)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def by_reference(op, inputs, attrs, outputs=1):
    model, feeds = model_of(op, inputs, attrs, outputs, onnx.defs.onnx_opset_version())
    return ReferenceEvaluator(model).run(None, feeds)


def assert_close(got, expected, note="", tolerance=2e-5):
    got = got if isinstance(got, tuple) else (got,)
    for mine, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, tolerance, tolerance, err_msg=note, strict=True)


def agree(run, oracle, op, *inputs, tolerance=2e-5, outputs=None, **attrs):
    got = run(op, *inputs, outputs=outputs, **attrs)
    expected = oracle(op, inputs, attrs, len(got) if isinstance(got, tuple) else 1)
    assert_close(got, expected, f"{op} {[np.shape(x) for x in inputs]} {attrs}", tolerance)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(F32)


def random_window(rng, axes):
    """Returns the spatial sizes of an input, and windows that each cover some of it."""
    kernel = ints(rng, 1, 3, axes)
    window = {
        "kernel_shape": kernel,
        "strides": ints(rng, 1, 3, axes),
        "dilations": ints(rng, 1, 2, axes),
        "pads": [int(rng.integers(size)) for size in kernel * 2],
    }
    return [*ints(rng, 5, 7, axes - 1), int(rng.integers(5, 40))], window


def test_pools_match_onnx_runtime(run, rng):
    for _ in range(20):
        sizes, window = random_window(rng, int(rng.integers(1, 4)))
        window["ceil_mode"] = pick(rng, 0, 1)
        x = normal(rng, 2, 2, *sizes)
        check = functools.partial(agree, run, by_runtime, **window)
        check("MaxPool", x)
        check("MaxPool", x.round(), outputs=["y", "indices"], storage_order=pick(rng, 0, 1))
        check("AveragePool", x, count_include_pad=0 if window["ceil_mode"] else pick(rng, 0, 1))
        check("LpPool", x, p=pick(rng, 1, 2, 3))


def test_a_window_past_the_pads_counts_whole_as_in_the_reference(run):
    attrs = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    agree(run, by_reference, "AveragePool", np.ones((1, 1, 6), F32), **attrs)


def test_pools_over_whole_planes_and_channels(run, rng):
    x = normal(rng, 2, 6, 3, 4)
    for op in ("GlobalMaxPool", "GlobalAveragePool"):
        agree(run, by_runtime, op, x)
    for op in ("MaxPool", "AveragePool", "LpPool"):
        agree(run, by_runtime, op, x, kernel_shape=[3, 4])
    cubes = (np.abs(x) ** 3).sum((2, 3), keepdims=True)
    assert_close(run("global_lp_pool", x, p=3), [np.cbrt(cubes)])
    for size, beta in ((3, 0.75), (4, 0.5), (HUGE, 2.0)):
        windows = [x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(6)]
        squares = np.stack([(part**2).sum(1) for part in windows], 1)
        got = run("lrn", x, size=size, alpha=float(size), beta=beta, bias=2.0)
        assert_close(got, [x / (2 + squares) ** beta])


def test_nan_is_the_largest_in_a_window(run):
    x = np.arange(40, dtype=F32).reshape(1, 1, 2, 20)
    x[0, 0, 0, [0, 3]] = x[0, 0, 1, [16, 19]] = np.nan
    expected = x.reshape(2, 10, 2).max((0, 2)).reshape(1, 1, 1, 10)
    assert_close(run("max_pool", x, kernel_shape=[2, 2], strides=[2, 2]), [expected])
    y, at = run("max_pool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=["y", "indices"])
    assert_close((y, x.ravel()[at]), [expected, expected])


def test_a_window_costs_nothing_over_padding(run):
    x = np.array([[[1, 5, 3]]], F32)
    window = {"kernel_shape": [2**40], "pads": [2**40, 2**40], "strides": [2**40]}
    y, at = run("max_pool", x, outputs=["y", "indices"], **window)
    assert (y.tolist(), at.tolist()) == ([[[-np.inf, 5]]], [[[-1, 1]]])
    assert_close(run("average_pool", x, **window), [np.array([[[np.nan, 3]]], F32)])


def test_unpooling_undoes_pooling(run, rng):
    x = normal(rng, 2, 3, 4, 6)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, at = run("max_pool", x, outputs=["y", "indices"], **window)
    assert_close(run("max_unpool", y, at, **window), [np.where(np.isin(x, y), x, 0)])


@pytest.mark.parametrize("dtype", [F32, np.int16, np.bool_])
def test_col2im_adds_what_overlaps(run, rng, dtype):
    for axes in (1, 2, 3):
        sizes, window = random_window(rng, axes)
        block = window.pop("kernel_shape")
        shape = {"kernel_shape": block, **window}
        counts = by_runtime("MaxPool", [normal(rng, 1, 1, *sizes)], shape)[0].shape[2:]
        x = (normal(rng, 2, 2, *block, *counts) * 2).astype(np.int16).astype(dtype)
        before, after = np.reshape(window["pads"], (2, axes))
        padded = np.zeros((2, 2, *(before + sizes + after)), dtype)
        for tap in np.ndindex(*block):
            runs = zip(
                np.multiply(tap, window["dilations"]), counts, window["strides"], strict=True
            )
            places = (slice(i, i + n * step, step) for i, n, step in runs)
            padded[(..., *places)] += x[(slice(None), slice(None), *tap)]
        expected = padded[(..., *map(slice, before, before + sizes))]
        columns = x.reshape(2, -1, np.prod(counts))
        assert_close(run("col2im", columns, sizes, block, **window), [expected])


def test_resize_matches_the_reference(run, rng):
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners")
    for _ in range(100):
        # Powers of two keep scales exact. The reference takes the wrong neighbours for a position
        # that misses a whole number by one rounding.
        x = normal(rng, *rng.choice([2, 4], rng.integers(0, 4)), pick(rng, 2, 8, 32))
        x = pick(rng, x, x, x.astype(np.float64))
        axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
        transform = pick(rng, *transforms, "asymmetric", "tf_crop_and_resize")
        attrs = {"axes": axes, "coordinate_transformation_mode": transform}
        attrs["mode"] = pick(rng, "nearest", "linear", "cubic")
        if attrs["mode"] == "nearest":
            attrs["nearest_mode"] = pick(
                rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
            )
        else:
            attrs |= {"antialias": pick(rng, 0, 1), "exclude_outside": pick(rng, 0, 1)}
            attrs["cubic_coeff_a"] = pick(rng, -0.5, -0.75)
        roi = scales = sizes = None
        if transform == "tf_crop_and_resize":
            roi = rng.integers(-2, 11, 2 * len(axes)) / 8
            attrs["extrapolation_value"] = 7.0
        if pick(rng, False, True):
            scales = (rng.integers(4, 20, len(axes)) / 8).astype(F32)
        else:
            sizes = np.array([rng.integers(1, 2 * x.shape[axis]) for axis in axes])
            attrs["keep_aspect_ratio_policy"] = pick(rng, "stretch", "stretch", "not_smaller")
        agree(run, by_reference, "Resize", x, roi, scales, sizes, **attrs)


def test_resize_of_older_opsets(run, rng):
    x = normal(rng, 1, 2, 5, 7)
    scales = np.array([1, 1, 1.5, 2.25], F32)
    attrs = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    agree(run, functools.partial(by_runtime, opset=11), "Resize", x, scales[:0], scales, **attrs)
    for mode in ("nearest", "linear"):
        agree(run, functools.partial(by_runtime, opset=9), "Upsample", x, scales, mode=mode)
    assert run("resize", np.zeros(10, F32), None, np.array([0.7], F32)).shape == (7,)


def test_resize_of_a_wide_image_and_of_integers(run, rng):
    wide = normal(rng, 2, 5000)
    agree(run, by_reference, "Resize", wide, None, None, np.array([3, 5100]), mode="linear")
    steps = np.array([0, 0, 255, 255], np.uint8)
    agree(run, by_reference, "Resize", steps, None, None, np.array([11]), mode="cubic")
    large = np.array([2**62 + 1, -3])
    assert run("resize", large, sizes=[4]).tolist() == large.repeat(2).tolist()
    grid = np.array([[[-0.5], [0.5], [3]]], F32)
    got = run("grid_sample", large[None, None], grid, mode="nearest")
    assert got.tolist() == [[[*large.tolist(), 0]]]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_matches_the_reference(run, rng, mode):
    for axes, padding in enumerate(rng.permutation(["zeros", "border", "reflection"]), 1):
        x = normal(rng, 2, 2, *ints(rng, 2, 4, axes))
        grid = normal(rng, 2, 5, *[1] * (axes - 1), axes)
        for align in (0, 1):
            attrs = {"mode": mode, "padding_mode": str(padding), "align_corners": align}
            agree(run, by_reference, "GridSample", x, grid, **attrs)


def test_coordinates_may_be_any_floats(run):
    x = np.ones((1, 1, 3, 3), F32)
    wild = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], F32)
    grid = np.stack([wild, wild[::-1]], -1)[None, None]
    for padding, value in (("zeros", 0), ("border", 1), ("reflection", 1)):
        got = run("grid_sample", x, grid, mode="cubic", padding_mode=padding)
        assert_close(got, [np.full((1, 1, 1, 5), value, F32)])
    boxes = np.stack([-wild, -wild, wild, wild], -1)
    got = run("roi_align", x, boxes, np.zeros(5, np.int64))
    assert_close(got, [np.zeros((5, 1, 1, 1), F32)])
    got = run("max_roi_pool", x, np.insert(boxes, 0, 0, axis=1), pooled_shape=[1, 1])
    assert got[3].item() == 1


def test_affine_grid_and_deform_conv_match_onnx_runtime(run, rng):
    for size, align in (([2, 1, 3, 4], 0), ([2, 1, 2, 3, 4], 1)):
        theta = normal(rng, 2, len(size) - 2, len(size) - 1)
        agree(run, by_runtime, "AffineGrid", theta, np.array(size), align_corners=align)
    x, w, bias = normal(rng, 2, 6, 4, 5), normal(rng, 4, 3, 2, 3), normal(rng, 4)
    attrs = {"group": 2, "offset_group": 3, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    offset, mask = normal(rng, 2, 36, 3, 2), normal(rng, 2, 18, 3, 2)
    agree(run, by_runtime, "DeformConv", x, w, offset, bias, mask, dilations=[1, 2], **attrs)


def test_deform_conv_with_whole_offsets_is_a_shifted_convolution(run, rng):
    x, w = normal(rng, 1, 2, 3, 4, 5), normal(rng, 3, 2, 2, 2, 2)
    offset = np.zeros((1, 8, 3, 2, 3, 4), F32)
    offset[:, :, 2] = 1
    expected = by_runtime("Conv", [x[..., 1:].copy(), w], {"pads": [0, 0, 0, 0, 0, 1]})
    assert_close(run("deform_conv", x, w, offset.reshape(1, 24, 2, 3, 4)), expected)


def test_boxes_match_onnx_runtime(run, rng):
    x = normal(rng, 2, 2, 9, 11)
    older = functools.partial(by_runtime, opset=21)
    for _ in range(8):
        starts = rng.uniform(-4, 16, (5, 2))
        boxes = np.hstack([starts, starts + rng.uniform(1, 40, (5, 2))]).astype(F32)
        images = rng.integers(0, 2, 5)
        attrs = {
            "mode": pick(rng, "avg", "max"),
            "coordinate_transformation_mode": pick(rng, "half_pixel", "output_half_pixel"),
            "sampling_ratio": pick(rng, 0, 1),
        }
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        agree(run, older, "RoiAlign", x, boxes, images, **bins, **attrs)
        rois = np.insert(boxes, 0, images, axis=1)
        agree(run, older, "MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=0.5)

        boxes = rng.uniform(0, 4, (2, 40, 4)).astype(F32)
        limit = np.array([pick(rng, 0, 3, HUGE)])
        thresholds = np.array([[pick(rng, 0, 0.3)], [pick(rng, -9, 0.5, 9)]], F32)
        inputs = (boxes, normal(rng, 2, 2, 40), limit, *thresholds)
        agree(run, by_runtime, "NonMaxSuppression", *inputs, center_point_box=pick(rng, 0, 1))


def as_pairs(z, dtype):
    return np.stack([z.real, z.imag], -1).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 30, 61, 67, 128, 134, 1009])
def test_dft_matches_numpy_at_any_length(run, rng, length):
    for size, dtype, tolerance in ((length + 2, np.float64, 1e-12), (length // 2 + 1, F32, 1e-6)):
        x = normal(rng, 2, size, 2, 2).astype(dtype)
        z = x[..., 0] + 1j * x[..., 1].astype(np.float64)
        transform = functools.partial(run, "dft", dft_length=length, axis=1)
        got = (
            transform(x),
            transform(x, inverse=True),
            transform(x[..., :1], onesided=True),
            transform(x, inverse=True, onesided=True),
        )
        expected = [
            as_pairs(np.fft.fft(z, length, 1), dtype),
            as_pairs(np.fft.ifft(z, length, 1), dtype),
            as_pairs(np.fft.rfft(z.real, length, 1), dtype),
            np.fft.irfft(z, length, 1)[..., None].astype(dtype),
        ]
        assert_close(got, expected, tolerance=tolerance)


def test_spectrogram_parts_match_the_reference(run, rng):
    for parts, onesided in ((1, 1), (2, 0)):
        inputs = (normal(rng, 2, 50, parts), np.array(7), normal(rng, 12))
        agree(run, by_reference, "STFT", *inputs, onesided=onesided)
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        for periodic in (0, 1):
            agree(run, by_reference, op, np.array(17), periodic=periodic)
    sizes = (np.array(40), np.array(400), np.array(16000))
    agree(run, by_reference, "MelWeightMatrix", *sizes, np.array(20, F32), np.array(7600, F32))


@pytest.mark.parametrize(
    ("op", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
def test_recurrent_layers_match_onnx_runtime(run, rng, op, gates, functions):
    batch, hidden = 2, 5
    for trial, steps in enumerate([16, 1, 3, 3, 3, 3, 3, 3]):
        attrs = {
            "hidden_size": hidden,
            "direction": pick(rng, "forward", "reverse", "bidirectional"),
        }
        ways = 2 if attrs["direction"] == "bidirectional" else 1
        x = normal(rng, steps, batch, 4)
        weights = [normal(rng, ways, gates * hidden, width) / 2 for width in (4, hidden)]
        bias = pick(rng, None, normal(rng, ways, 2 * gates * hidden))
        lengths = pick(rng, None, rng.integers(1, steps + 1, batch).astype(np.int32))
        states = [pick(rng, None, normal(rng, ways, batch, hidden)) for _ in range(1 + gates // 4)]
        peepholes = [pick(rng, None, normal(rng, ways, 3 * hidden))] if op == "LSTM" else []
        if op != "RNN":
            attrs["input_forget" if op == "LSTM" else "linear_before_reset"] = pick(rng, 0, 1)
        if trial % 2:
            attrs["clip"] = 0.75
        if trial >= 4:
            names = ("HardSigmoid", "ScaledTanh", "Affine")
            attrs["activations"] = [pick(rng, *names) for _ in range(ways * functions)]
            for name in ("activation_alpha", "activation_beta"):
                attrs[name] = (rng.integers(1, 8, ways * functions) / 8).tolist()
        inputs = (x, *weights, bias, lengths, *states, *peepholes)
        expected = by_runtime(op, inputs, attrs, 1 + len(states))
        assert_close(run(op, *inputs, **attrs), expected, str(attrs))

        states = [None if state is None else state.swapaxes(0, 1) for state in states]
        got = run(
            op, x.swapaxes(0, 1), *weights, bias, lengths, *states, *peepholes, layout=1, **attrs
        )
        assert_close(got, [np.moveaxis(y, -2, 0) for y in expected], str(attrs))


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Softplus", lambda x: np.log1p(np.exp(x))),
        ("Softsign", lambda x: x / (1 + np.abs(x))),
        ("LeakyRelu", lambda x: np.where(x < 0, x / 100, x)),
        ("ThresholdedRelu", lambda x: np.where(x < 1, 0, x)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("HardSigmoid", lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    ],
)
def test_activations_have_the_defaults_of_their_operators(run, name, formula):
    x = np.linspace(-3, 3, 7, dtype=F32).reshape(1, 7, 1)
    one = np.ones((1, 1, 1), F32)
    assert_close(run("rnn", x, one, one, activations=[name], outputs="y_h"), [formula(x)])


def test_a_sequence_in_two_parts_equals_the_whole(run, rng):
    q, k, v = normal(rng, 2, 5, 12), normal(rng, 2, 5, 6) / 2, normal(rng, 2, 5, 8)
    decay, beta = -np.abs(normal(rng, 2, 5, 6)), normal(rng, 2, 5, 2) / 2
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    outputs, state = [], None
    for part in (np.s_[:, :2], np.s_[:, 2:2], np.s_[:, 2:]):
        y, state = run(
            "linear_attention", q[part], k[part], v[part], state, decay[part], beta[part], **heads
        )
        outputs.append(y)
    whole = by_reference("LinearAttention", [q, k, v, None, decay, beta], heads, 2)
    assert_close((np.concatenate(outputs, 1), state), whole)

    x, w, attrs = normal(rng, 2, 3, 9), normal(rng, 3, 1, 3), {"dilation": 2, "activation": "silu"}
    first, state = run("causal_conv_with_state", x[..., :1], w, **attrs)
    second, state = run("causal_conv_with_state", x[..., 1:], w, None, state, **attrs)
    whole = by_reference("CausalConvWithState", [x, w], attrs, 2)
    assert_close((np.concatenate([first, second], 2), state), whole)


def zeros(*shape):
    return np.zeros(shape, F32)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("max_pool", {"kernel_shape": [2, 2]}),
        ("average_pool", {"kernel_shape": [3, 2], "auto_pad": "SAME_LOWER"}),
        ("resize", {"sizes": [1, 2, 7, 3], "mode": "cubic"}),
        ("lrn", {"size": 2}),
        ("dft", {"axis": 2}),
    ],
)
def test_strided_and_half_inputs_give_what_dense_floats_do(run, rng, op, attrs):
    x = normal(rng, 2, 4, 2, 1).astype(np.float16)
    expected = run(op, x.T.astype(F32), **attrs)
    nodes = [Node("transpose", ["x"], ["t"]), Node(op, ["t"], ["y"], **attrs)]
    assert_close(run(nodes, x=x.astype(F32)), [expected])
    assert_close(run(nodes, x=x), [expected.astype(np.float16)], tolerance=1e-3)


def test_empty_tensors_are_done_at_once(run):
    x = zeros(0, 2**30, 2**20, 2)
    assert run("max_pool", x, kernel_shape=[2, 2]).shape == (0, 2**30, 2**20 - 1, 1)
    assert run("resize", x, scales=[1, 1, 2, 1], mode="linear").shape == (0, 2**30, 2**21, 2)
    assert run("grid_sample", x, zeros(0, 2**20, 3, 2)).shape == (0, 2**30, 2**20, 3)
    assert run("roi_align", x, zeros(0, 4), np.zeros(0, np.int64)).shape == (0, 2**30, 1, 1)
    assert run("lrn", x, size=3).shape == run("dft", x).shape == x.shape
    assert run("non_max_suppression", zeros(0, 2**40, 4), zeros(0, 9, 2**40), 5).shape == (0, 3)
    one = zeros(1, 1, 1)
    assert run("rnn", zeros(HUGE, 0, 1), one, one)[0].shape == (HUGE, 1, 0, 1)
    y, last = run("rnn", zeros(0, 1, 1), one, one, None, None, one + 3)
    assert (y.shape, last.tolist()) == ((0, 1, 1, 1), [[[3]]])


IMAGE = zeros(1, 1, 4, 4)
CELL = (zeros(2, 1, 1), zeros(1, 1, 1), zeros(1, 1, 1))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("max_pool", [IMAGE], {}, "kernel_shape is needed"),
        ("max_pool", [IMAGE], {"kernel_shape": [2]}, "must have 2"),
        ("max_pool", [IMAGE], {"kernel_shape": [5, 1]}, "spans 5 elements"),
        ("max_pool", [IMAGE], {"kernel_shape": [1, 1], "strides": [1, 0]}, r"strides\[1\] is 0"),
        ("lp_pool", [IMAGE], {"kernel_shape": [HUGE, 1], "dilations": [HUGE, 1]}, "longer than"),
        ("lp_pool", [IMAGE], {"kernel_shape": [1, 1], "pads": [2**62] * 4}, "longer than"),
        ("max_unpool", [zeros(1, 1, 1), [[[2]]]], {"kernel_shape": [2]}, r"i\[0,0,0\] is 2"),
        ("col2im", [zeros(1, 2, 2), [4], [2]], {}, "a multiple of 2, 3"),
        ("resize", [IMAGE], {}, "scales or sizes"),
        ("resize", [zeros(2)], {"scales": [np.nan]}, "must be positive"),
        ("resize", [zeros(0)], {"sizes": [2]}, "has size 0"),
        ("grid_sample", [IMAGE, zeros(1, 2, 2, 3)], {}, "grid has shape"),
        ("deform_conv", [IMAGE, IMAGE, IMAGE], {}, r"which is \[1,32,1,1\]"),
        ("roi_align", [IMAGE, zeros(1, 4), [1]], {}, r"batch_indices\[0\] is 1"),
        ("roi_align", [IMAGE, zeros(1, 4), [0]], {"sampling_ratio": HUGE}, "at most 256"),
        ("max_roi_pool", [IMAGE, zeros(1, 5) - 1], {"pooled_shape": [1, 1]}, r"rois\[0,0\] is -1"),
        ("non_max_suppression", [zeros(1, 3, 4), zeros(1, 1, 2)], {}, "boxes has shape"),
        ("dft", [zeros(4, 3)], {}, "must end in an axis of 1"),
        ("dft", [zeros(4, 1)], {"dft_length": 2**40}, "at most 2"),
        ("stft", [zeros(1, 4, 1), 1], {"frame_length": 5}, "frames have length 5"),
        ("lstm", CELL, {}, r"r has shape \[1,1,1\]"),
        ("rnn", [*CELL, None, [3]], {}, r"sequence_lens\[0\] is 3"),
        ("rnn", CELL, {"activations": ["Gelu"]}, "none of Sigmoid"),
        ("linear_attention", [CELL[0]] * 3, {"q_num_heads": 1, "kv_num_heads": 1}, "needs decay"),
    ],
)
def test_bad_arguments_are_explained(run, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        run(op, *inputs, **attrs)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("max_pool", [zeros(1, 1, 1, 1, 1)], {"kernel_shape": [1, 1, 1], "pads": [2**40] * 6}),
        ("resize", [IMAGE], {"sizes": [1, 1, 2**30, 2**30], "mode": "cubic"}),
        ("affine_grid", [zeros(1, 2, 3), [1, 1, HUGE, HUGE]], {}),
        ("roi_align", [IMAGE, zeros(1, 4), [0]], {"output_height": HUGE, "output_width": HUGE}),
        ("hann_window", [2**63 - 1], {}),
    ],
)
def test_a_vast_result_is_refused(run, op, inputs, attrs):
    with pytest.raises((tensord.InvalidArgumentError, tensord.ResourceExhaustedError)):
        run(op, *inputs, **attrs)


@pytest.mark.parametrize("steps", [16385, HUGE])
def test_too_long_a_sequence_is_refused_before_it_is_unrolled(run, steps):
    with pytest.raises(tensord.ResourceExhaustedError, match="at most 16384"):
        run("rnn", zeros(steps, 1, 0), zeros(1, 1, 0), zeros(1, 1, 1))


def test_too_long_a_sequence_is_refused_by_linear_attention_too(run):
    x = zeros(1, 16385, 1)
    with pytest.raises(tensord.ResourceExhaustedError, match="at most 16384"):
        run("linear_attention", x, x, x, q_num_heads=1, kv_num_heads=1, update_rule="linear")
