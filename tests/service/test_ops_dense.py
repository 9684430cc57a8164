"""Products, convolutions and attention: what ONNX's node tests leave out."""

import functools

import numpy as np
import onnx
import onnx.reference
import pytest

import tensord
from tensord import DTYPES, Node

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TOLERANCE = {"float32": 2e-5, "float64": 1e-12, "float16": 2e-3, "bfloat16": 2e-2}
VAST = 2**60


@pytest.fixture(scope="module")
def emulated(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@pytest.fixture(params=["cpu", "cuda:0"])
def run(request):
    server = request.getfixturevalue("server" if request.param == "cpu" else "emulated")
    return functools.partial(server.client.run, device=request.param)


def normal(rng, *shape, dtype="float32"):
    return rng.standard_normal(shape).astype(DTYPES[dtype])


def wide(x):
    return x if x is None or x.dtype.kind in "biu" else x.astype(np.float64)


def assert_close(got, want, dtype="float32"):
    assert (got.dtype, got.shape) == (DTYPES[dtype], np.shape(want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(wide(got), want, rtol=0, atol=TOLERANCE[dtype] * scale)


def by_onnx(op, *inputs, results=1, **attrs):
    """ONNX's reference, in float64 where the inputs are floats."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = onnx.helper.make_node(op, names, [f"y{i}" for i in range(results)], **attrs)
    feeds = {name: wide(x) for name, x in zip(names, inputs, strict=True) if name}
    outputs = onnx.reference.ReferenceEvaluator(node).run(None, feeds)
    return outputs[0] if results == 1 else outputs


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 3, 4, 5), (5, 6)),
        ((2, 1, 3, 4, 5), (2, 1, 5, 2)),
        ((3, 1, 1), (1, 1, 7)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 4)),
    ],
)
def test_mat_mul_broadcasts(run, rng, a, b):
    a, b = normal(rng, *a), normal(rng, *b)
    assert_close(run("mat_mul", a, b), wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_stay_accurate(run, rng, dtype):
    a, b = (np.abs(normal(rng, *shape, dtype=dtype)) for shape in [(2, 3000), (3000, 3)])
    assert_close(run("mat_mul", a, b), wide(a) @ wide(b), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_products_wrap(run, rng, dtype):
    info = np.iinfo(dtype)
    a, b, c = (rng.integers(info.min, info.max, s, dtype) for s in [(3, 20), (20, 5), (5,)])
    np.testing.assert_array_equal(run("mat_mul", a, b), a @ b, strict=True)
    np.testing.assert_array_equal(
        run("gemm", a, b, c, alpha=2, beta=-1), a @ b * 2 - c, strict=True
    )


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 2100, 700),
        (3, 4200, 300),
        (17, 900, 600),
        (700, 1, 900),
        (601, 530, 470),
        (45, 1100, 3100),
    ],
)
@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
def test_large_gemm(client, rng, m, n, k, trans_a, trans_b):
    a, b, c = normal(rng, m, k), normal(rng, k, n), normal(rng, n)
    stored = [a.T.copy() if trans_a else a, b.T.copy() if trans_b else b, c]
    y = client.run("gemm", *stored, alpha=0.5, beta=2, trans_a=trans_a, trans_b=trans_b)
    assert_close(y, 0.5 * (wide(a) @ wide(b)) + 2 * c)


def test_gemm_ignores_c_when_beta_is_zero(run):
    a = np.float32([[1, 2]])
    assert run("gemm", a, a, np.float32(np.nan), beta=0, trans_b=True).tolist() == [[5]]


def test_mat_mul_reads_views(run, rng):
    a, b = normal(rng, 6, 2, 8), normal(rng, 1, 5)
    nodes = [
        Node("transpose", "a", "turned", perm=[1, 0, 2]),
        Node("slice", "turned", "left", starts=[1], ends=[8], axes=[2], steps=[2]),
        Node("expand", "b", "right", shape=[2, 4, 5]),
        Node("mat_mul", ["left", "right"], "y"),
    ]
    assert_close(run(nodes, a=a, b=b), a.transpose(1, 0, 2)[..., 1::2] @ np.tile(b, (4, 1)))


@pytest.mark.parametrize("activation", ["relu", "gelu", "sigmoid", "tanh"])
@pytest.mark.parametrize("bias", [(7,), (3, 1), (2, 3, 7), (2, 1, 7)])
def test_an_epilogue_gives_what_its_operators_do(run, rng, activation, bias):
    inputs = {"x": normal(rng, 2, 3, 5), "w": normal(rng, 5, 7), "b": normal(rng, *bias)}
    inputs["x"][0, 1, 2] = np.nan
    nodes = [
        Node("mat_mul", ["x", "w"], "p"),
        Node("add", ["b", "p"], "s"),
        Node(activation, "s", "y"),
    ]
    apart, _, _ = run(nodes, outputs=["y", "s", "p"], **inputs)
    assert np.isnan(apart[0, 1]).all()
    assert_close(run(nodes, **inputs), apart)


@pytest.mark.parametrize(
    ("op", "w", "bias", "kernels"),
    [
        ("mat_mul", (4, 4), (4,), ["matmul"]),
        ("mat_mul", (4, 4), (2, 4, 4), ["matmul"]),
        ("conv", (4, 4, 1), (4, 1), ["convolution"]),
        ("conv", (4, 4, 1), (4,), ["convolution", "map"]),
    ],
)
def test_a_bias_and_an_activation_fold(client, rng, op, w, bias, kernels):
    inputs = {"x": normal(rng, 2, 4, 4), "w": normal(rng, *w), "b": normal(rng, *bias)}
    nodes = [Node(op, ["x", "w"], "p"), Node("add", ["p", "b"], "s"), Node("relu", "s", "y")]
    (part,) = client.explain(nodes, **inputs).parts
    assert [step.kernel for step in part.steps] == kernels
    product = client.run(op, inputs["x"], inputs["w"])
    assert_close(client.run(nodes, **inputs), np.maximum(product + inputs["b"], 0))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 5)]),
        ("ba,aC", [(2, 3), (3, 4)]),
        ("iji->j", [(3, 2, 3)]),
        ("ii,ij->ji", [(3, 3), (3, 2)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j, j -> ...i", [(2, 3, 4, 5), (5,)]),
        ("i,j,k->kji", [(2,), (3,), (4,)]),
        ("ij,ij,ij->i", [(2, 3), (1, 3), (2, 1)]),
        ("bqhd,bkhd->bhqk", [(2, 3, 2, 4), (2, 5, 2, 4)]),
        ("ab,cd->", [(2, 3), (4, 5)]),
        (",i->i", [(), (3,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "int16"])
def test_einsum(run, rng, equation, shapes, dtype):
    inputs = [np.asarray(rng.integers(-3, 4, shape), dtype) for shape in shapes]
    want = np.einsum(equation, *(x.astype(np.int64) for x in inputs)).astype(dtype)
    np.testing.assert_array_equal(run("einsum", *inputs, equation=equation), want, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_grouped_mat_mul(run, rng, dtype):
    x, w, bias = (normal(rng, *s, dtype=dtype) for s in [(60, 9), (5, 7, 9), (5, 7)])
    ids = rng.integers(0, 4, (60, 2), np.int32)
    want = np.einsum("mk,msnk->msn", wide(x), wide(w)[ids]) + wide(bias)[ids]
    assert_close(run("grouped_mat_mul", x, w, ids, bias, trans_b=1), want, dtype)


def test_quantised_products_take_a_zero_point_for_each_line(run, rng):
    a, b = rng.integers(0, 256, (2, 3, 400), np.uint8), rng.integers(-128, 128, (400, 4), np.int8)
    a_zero, b_zero = np.uint8([0, 128, 255]), np.int8([-128, 0, 1, 127])
    sums = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(run("mat_mul_integer", a, b, a_zero, b_zero), sums, strict=True)
    a_scale, b_scale = np.float32([1, 2, 4]), np.float32([1, 0.5, 2, 1])
    y = run(
        "q_linear_mat_mul", a, a_scale, a_zero, b, b_scale, b_zero, np.float32(2**16), np.int8(3)
    )
    want = np.clip(np.rint(sums * (a_scale[:, None] * b_scale / 2**16)) + 3, -128, 127)
    np.testing.assert_array_equal(y, want.astype(np.int8), strict=True)


def test_det(run, rng):
    x = normal(rng, 2, 20, 20, dtype="float64")
    assert_close(run("det", x), np.linalg.det(x), "float64")
    assert run("det", np.diag([1e200, 1e200, 1e-300])) == pytest.approx(1e100)
    assert run("det", np.float16([[0, 1], [0, 2]])) == 0
    assert np.isnan(run("det", np.float32([[0, 1], [np.nan, 2]])))
    assert run("det", np.zeros((2, 0, 0), np.float32)).tolist() == [1, 1]


def convolved(x, w, strides, dilations, pads, group):
    """The sum over the taps of a slice of the padded x times that tap's weights."""
    axes = x.ndim - 2
    x = np.pad(wide(x), [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    reach = (np.array(w.shape[2:]) - 1) * dilations
    y = 0
    for tap in np.ndindex(w.shape[2:]):
        first = np.array(tap) * dilations
        part = x[(..., *map(slice, first, first + x.shape[2:] - reach, strides))]
        weights = wide(w)[(..., *tap)].reshape(group, -1, w.shape[1])
        y = y + weights @ part.reshape(len(x), group, w.shape[1], -1)
    return y.reshape(len(x), len(w), *part.shape[2:])


def random_window(rng, axes):
    return {
        "strides": rng.integers(1, 4, axes).tolist(),
        "dilations": rng.integers(1, 3, axes).tolist(),
        "pads": rng.integers(0, 4, 2 * axes).tolist(),
        "group": int(rng.integers(1, 3)),
    }


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_conv(run, rng, dtype, axes):
    window, channels = random_window(rng, axes), int(rng.integers(1, 3))
    x = normal(rng, 2, channels * window["group"], *rng.integers(3, 5, axes), dtype=dtype)
    w = normal(rng, 4, channels, *rng.integers(1, 3, axes), dtype=dtype)
    assert_close(run("conv", x, w, **window), convolved(x, w, **window), dtype)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_conv_transpose_is_the_adjoint_of_conv(run, rng, axes):
    window = random_window(rng, axes)
    x = normal(rng, 2, 2 * window["group"], *rng.integers(5, 8, axes), dtype="float64")
    w = normal(rng, 6, 2, *rng.integers(1, 4, axes), dtype="float64")
    y = convolved(x, w, **window)
    padded = np.add(x.shape[2:], window["pads"][:axes]) + window["pads"][axes:]
    extra = (padded - (np.array(w.shape[2:]) - 1) * window["dilations"] - 1) % window["strides"]
    probe = normal(rng, *y.shape, dtype="float64")
    back = run("conv_transpose", probe, w, output_padding=extra.tolist(), **window)
    assert np.vdot(back, x) == pytest.approx(np.vdot(probe, y), rel=1e-10)


@pytest.mark.parametrize(
    ("x", "w", "stride", "pad"),
    [
        ((2, 32, 37, 41), (48, 32, 3, 3), 1, 1),
        ((1, 70, 30, 29), (67, 70, 3, 3), 1, 0),
        ((1, 32, 60, 59), (40, 32, 3, 3), 2, 1),
        ((1, 3, 130, 120), (32, 3, 7, 7), 2, 3),
        ((3, 130, 7, 7), (140, 130, 3, 3), 1, 1),
        ((2, 300, 20, 21), (70, 300, 1, 1), 1, 0),
        ((2, 40, 57, 56), (40, 1, 5, 5), 2, 2),
    ],
)
def test_large_conv(client, rng, x, w, stride, pad):
    x, w, bias = normal(rng, *x), normal(rng, *w), normal(rng, w[0])
    window = {"strides": [stride] * 2, "dilations": [1, 1], "pads": [pad] * 4}
    window["group"] = x.shape[1] // w.shape[1]
    nodes = [Node("conv", ["x", "w", "b"], "c", **window), Node("relu", "c", "y")]
    for special in (1, np.nan, np.inf):
        x[0, 1, 3, 4] = special
        with np.errstate(invalid="ignore"):
            want = np.maximum(convolved(x, w, **window) + bias[:, None, None], 0)
        assert_close(client.run(nodes, x=x, w=w, b=bias), want)


def test_conv_without_channels_gives_its_bias(run):
    x, w = np.zeros((1, 0, 3), np.float32), np.zeros((2, 0, 2), np.float32)
    assert run("conv", x, w, np.float32([1, 2])).tolist() == [[[1, 1], [2, 2]]]


def test_quantised_conv_pads_with_the_zero_point(run, rng):
    x, w = rng.integers(0, 256, (1, 3, 9), np.uint8), rng.integers(-128, 128, (2, 3, 3), np.int8)
    x_zero, w_zero, bias = np.uint8(200), np.int8([-7, 90]), np.int32([1000, -1000])
    centered = x.astype(np.int32) - x_zero, w.astype(np.int32) - w_zero[:, None, None]
    sums = convolved(*centered, [1], [1], [2, 1], 1)
    y = run("conv_integer", x, w, x_zero, w_zero, pads=[2, 1])
    np.testing.assert_array_equal(y, sums, strict=True)
    one, w_scale = np.float32(1), np.float32([2**-8, 2**-9])
    y = run(
        "q_linear_conv", x, one, x_zero, w, w_scale, w_zero, one, np.uint8(99), bias, pads=[2, 1]
    )
    want = np.clip(np.rint((sums + bias[:, None]) * w_scale[:, None]) + 99, 0, 255)
    np.testing.assert_array_equal(y, want.astype(np.uint8), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "attrs", [{}, {"is_causal": 1, "softcap": 2.0}, {"left_window_size": 2, "right_window_size": 1}]
)
def test_attention_is_the_same_with_and_without_its_scores(run, rng, dtype, attrs):
    q, k, v = (normal(rng, *s, dtype=dtype) for s in [(2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 3)])
    inputs = [q, k, v, rng.random((2, 1, 5, 7)) < 0.7, None, None, np.int64([3, 7])]
    want, _, _, scores = by_onnx("Attention", *inputs, results=4, qk_matmul_output_mode=3, **attrs)
    assert_close(run("attention", *inputs, **attrs), want, dtype)
    outputs = ["y", "qk_matmul_output"]
    both = run("attention", *inputs, outputs=outputs, qk_matmul_output_mode=3, **attrs)
    assert_close(both[0], want, dtype)
    assert_close(both[1], scores, dtype)


@pytest.mark.parametrize("attrs", [{}, {"is_causal": 1}, {"is_causal": 1, "left_window_size": 70}])
@pytest.mark.parametrize("queries", [1, 333])
def test_long_attention(client, rng, attrs, queries):
    q, k, v = normal(rng, 1, queries, 4 * 24), *normal(rng, 2, 1, queries, 2 * 24)
    inputs = [q * 3, k, v, normal(rng, queries, 290 + queries), *normal(rng, 2, 1, 2, 290, 24)]
    attrs = {"q_num_heads": 4, "kv_num_heads": 2, **attrs}
    assert_close(client.run("attention", *inputs, **attrs), by_onnx("Attention", *inputs, **attrs))


def test_attention_with_large_and_hidden_scores(run):
    q = np.float32([[[[1], [np.nan], [1]]]])
    k = np.float32([[[[1e4], [1e4 + 1], [np.nan]]]])
    v = np.float32([[[[0], [1], [5]]]])
    mask = np.array([[True, True, False], [True, True, False], [False, False, False]])
    assert_close(
        run("attention", q, k, v, mask)[0, 0, :, 0], np.array([np.e / (1 + np.e), np.nan, 0])
    )


def test_attention_never_holds_all_its_scores(start_cpu_server):
    x = np.ones((1, 1, 8192, 1), np.float32)
    client = start_cpu_server("--max-memory", "64MiB", "--threads", 2).client
    assert_close(client.run("attention", x, x, x, is_causal=True), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(run, rng, dtype, interleaved):
    x, cos, sin = (normal(rng, *s, dtype=dtype) for s in [(2, 3, 12), (9, 2), (9, 2)])
    inputs = [x, cos, sin, rng.integers(0, 9, (1, 3))]
    attrs = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    want = by_onnx("RotaryEmbedding", *inputs, **attrs)
    assert_close(run("rotary_embedding", *inputs, **attrs), want, dtype)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "shape"),
    [
        ("mat_mul", [zeros(0, VAST), zeros(VAST, 0)], {}, (0, 0)),
        ("mat_mul", [zeros(VAST, 0, 1), zeros(1, 1)], {}, (VAST, 0, 1)),
        ("einsum", [zeros(0, VAST), zeros(0, VAST)], {"equation": "ij,ik->i"}, (0,)),
        ("conv", [zeros(0, 1, VAST), zeros(1, 1, 1)], {}, (0, 1, VAST)),
        ("conv_transpose", [zeros(0, 1, 2**58), zeros(1, 1, 1)], {}, (0, 1, 2**58)),
        ("attention", [zeros(0, 1, VAST, 1)] * 3, {"is_causal": True}, (0, 1, VAST, 1)),
        ("attention", [zeros(1, 1, 2, 1), zeros(1, 1, 0, 1), zeros(1, 1, 0, 3)], {}, (1, 1, 2, 3)),
        ("det", [zeros(0, 2**30, 2**30)], {}, (0,)),
    ],
)
def test_empty_tensors(run, op, inputs, attrs, shape):
    y = run(op, *inputs, **attrs)
    assert y.shape == shape
    assert not y.any()


HEADS = zeros(1, 2, 3, 4)
IMAGE, KERNEL = zeros(1, 2, 5), zeros(2, 2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("mat_mul", [zeros(2, 3), zeros(2, 3)], {}, "as many columns"),
        ("mat_mul", [zeros(), zeros(2)], {}, "needs an axis"),
        ("mat_mul", [zeros(2, 1, 1), zeros(3, 1, 1)], {}, "must broadcast"),
        ("mat_mul", [zeros(1), np.zeros(1)], {}, "cast"),
        ("mat_mul", [zeros(VAST, 0), zeros(0, VAST)], {}, "mat_mul"),
        ("gemm", [zeros(2, 3), zeros(3, 4), zeros(3, 2, 4)], {}, "c has shape"),
        ("einsum", [zeros(2, 3)], {"equation": "ii"}, 'axis 1 of input 0 has size 3, but "i"'),
        ("einsum", [zeros(2)], {"equation": "i,j"}, "terms for 2 inputs"),
        ("einsum", [zeros(2)], {"equation": "ij"}, "one letter"),
        ("einsum", [zeros(2)], {"equation": "i->ii"}, "must come once"),
        ("einsum", [zeros(2)], {"equation": "i->j"}, "must come once"),
        ("einsum", [zeros(2)], {"equation": "..i"}, "made of letters"),
        ("einsum", [zeros(*[1] * 9)] * 2, {"equation": "abcdefghi,jklmnopqr"}, "16"),
        ("grouped_mat_mul", [zeros(1, 2), zeros(3, 2, 2), np.int64([[-1]])], {}, r"\[0,0\] is -1"),
        ("det", [zeros(2, 3)], {}, "n, n"),
        ("conv", [IMAGE, KERNEL], {"group": 0}, "group is 0"),
        ("conv", [IMAGE, KERNEL], {"group": 2}, "w has shape"),
        ("conv", [IMAGE, KERNEL, zeros(3)], {}, "b has shape"),
        ("conv", [zeros(1, 2), zeros(1, 2)], {}, "spatial axis"),
        ("conv", [IMAGE, KERNEL], {"pads": [2**61, 0]}, "conv"),
        ("conv_transpose", [IMAGE, KERNEL], {"pads": [4, 4]}, "pads cut 8"),
        ("conv_transpose", [IMAGE, KERNEL], {"strides": [2**59]}, "longer than"),
        ("conv_transpose", [IMAGE, KERNEL], {"output_shape": [1, 2]}, "output_shape has 2"),
        ("attention", [zeros(1, 2, 4)] * 3, {}, "q_num_heads is not given"),
        ("attention", [zeros(1, 3, 3, 4), HEADS, HEADS], {}, "divisor"),
        ("attention", [HEADS, HEADS, HEADS, zeros(3, 4)], {}, "attn_mask has shape"),
        ("attention", [HEADS, HEADS, HEADS, None, HEADS], {}, "together"),
        ("attention", [HEADS] * 3, {"nonpad_kv_seqlen": np.int64([4])}, "is 4, but k has room"),
        ("attention", [HEADS] * 3, {"left_window_size": -2}, "left_window_size"),
        ("rotary_embedding", [HEADS, zeros(5, 2), zeros(5, 2), np.int64([[0, 1, 5]])], {}, "is 5"),
        ("rotary_embedding", [HEADS, zeros(1, 2, 2), zeros(1, 2, 2)], {}, "tokens"),
        ("rotary_embedding", [HEADS, HEADS, HEADS], {"rotary_embedding_dim": 3}, "even"),
    ],
)
def test_bad_arguments(client, op, inputs, attrs, message):
    with pytest.raises(tensord.InvalidArgumentError, match=message):
        client.run(op, *inputs, **attrs)
