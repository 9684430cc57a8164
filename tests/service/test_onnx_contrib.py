"""The operators of the com.microsoft domain, each beside ONNX Runtime's."""

import numpy as np
import pytest
from onnx import helper
from samples import deviation

import tensord
from model_judge import peer
from onnx_models import model, node

rng = np.random.default_rng(0)
B, S, PAST, HEADS, SIZE = 2, 5, 3, 2, 16
HIDDEN = HEADS * SIZE


def real(*shape):
    return rng.standard_normal(shape, np.float32) / 2


def codes(dtype, *shape):
    """Signed ones have seven bits, so that ONNX Runtime's sums saturate on no CPU."""
    return rng.integers(*((-64, 64) if dtype == "int8" else (0, 256)), shape).astype(dtype)


def ints(values, dtype="int32"):
    return np.array(values, dtype)


def scale(value):
    return np.array(value, np.float32)


def one_node(op, inputs, outputs, attrs, constant=False):
    """None skips an input, and `outputs` has "y" or "-" for each. Returns model and feed."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" if wanted == "y" else "" for i, wanted in enumerate(outputs)]
    values = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feed = {"x0": values.pop("x0")} if constant else values
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    nodes = [node(op, names, results, domain=domain, **attrs)]
    made = model(nodes, feed, list(filter(None, results)), values if constant else {})
    made.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return made.SerializeToString(), feed


def case(op, *inputs, outputs="y", **attrs):
    return pytest.param(op, inputs, outputs, attrs, id=op)


X, GAIN = real(B, S, HIDDEN), real(HIDDEN)
QKV = (X, real(HIDDEN, 3 * HIDDEN) / 2, real(3 * HIDDEN))
KV = (real(B, 7, HIDDEN), real(B, 7, HIDDEN))
OWN_KV = (real(B, S, HIDDEN), real(B, S, HIDDEN))
HELD = real(2, B, HEADS, PAST, SIZE)
PADDING = ints([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]])
WITH_PAST = ints([[1] * 8, [0, 0, 1, 1, 1, 1, 1, 1]])
IDS, KINDS = ints(rng.integers(0, 9, (B, S))), ints(rng.integers(0, 2, (B, S)))
TABLES = (real(9, HIDDEN), real(8, HIDDEN))
ANGLES = (real(12, SIZE // 2), real(12, SIZE // 2))
IMAGE = (real(B, 4, 6, 6), real(6, 2, 3, 3), real(6))
A, W = codes("uint8", B, S, HIDDEN), codes("int8", HIDDEN, 3 * HIDDEN)
STEPS = np.abs(real(3 * HIDDEN)) / 50 + 0.001
U8 = (codes("uint8", B, 3, 4, 4), scale(0.021), ints(120, "uint8"))
I8 = (codes("int8", B, 3, 4, 4), scale(0.033), ints(-3, "int8"))
TO_U8 = (scale(0.037), ints(101, "uint8"))


def attention(*inputs, op="Attention", **attrs):
    return case(op, *inputs, num_heads=HEADS, **attrs)


def multi_head(*inputs, **attrs):
    return attention(*inputs, op="MultiHeadAttention", **attrs)


def grouped(batch, length, room, last, total, *more, packed=False, **attrs):
    qkv = [real(batch, length, heads * SIZE) for heads in (4, 2, 2)]
    if packed:
        qkv = [np.concatenate(qkv, -1), None, None]
    past = [None, None]
    if room is not None:
        # What lies past a row's length is unspecified in the present. With zeros it is the same.
        used = np.arange(room) < (0 if length == total else np.c_[last] + 1 - length)
        past = real(2, batch, 2, room, SIZE) * np.atleast_2d(used)[:, None, :, None]
    inputs = (*qkv, *past, ints(last), ints(total), *more)
    return case("GroupQueryAttention", *inputs, outputs="yyy", num_heads=4, kv_num_heads=2, **attrs)


def n_bits(k, bits, zero=None, bias=None, n=6):
    blocks = -(-k // 16)
    zeros = {
        None: None,
        "packed": codes("uint8", n, -(-blocks * bits // 8)),
        "real": real(n, blocks),
    }
    inputs = (real(B, S, k), codes("uint8", n, blocks, 2 * bits), real(n, blocks), zeros[zero])
    return case("MatMulNBits", *inputs, None, bias, K=k, N=n, bits=bits, block_size=16)


CASES = [
    attention(*QKV),
    attention(*QKV, ints([5, 2]), scale=0.4),
    attention(*QKV, ints([5, 4, 2, 1])),
    attention(*QKV, PADDING, mask_filter_value=-2.0),
    attention(*QKV, ints([[1]])),
    attention(*QKV, ints(np.tile(np.tri(S), (B, 1, 1))), None, real(1, HEADS, S, S)),
    attention(*QKV, WITH_PAST, HELD, unidirectional=1, outputs="yy"),
    attention(*QKV, unidirectional=1, outputs="yy"),
    attention(*QKV, qkv_hidden_sizes=[24, 24, 48]),
    multi_head(X, *KV),
    multi_head(X, KV[0], real(B, 7, 8), real(2 * HIDDEN + 8), ints([7, 3])),
    multi_head(X, *OWN_KV, QKV[2], PADDING, real(B, 1, S, S), outputs="yyy"),
    multi_head(X, *OWN_KV, None, WITH_PAST, None, *HELD, unidirectional=1, outputs="yyy"),
    multi_head(X, *HELD, QKV[2]),
    grouped(B, 5, None, [4, 4], 5),
    grouped(B, 5, 0, [4, 4], 5, *ANGLES, do_rotary=1, softcap=0.5),
    grouped(B, 1, 6, [6, 3], 7, *ANGLES, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(B, 1, 10, [6, 3], 7, local_window_size=3, scale=0.7),
    grouped(1, 3, 4, [6], 7, *ANGLES, ints([[2, 9, 4]], "int64"), real(1, 4, 3, 7), do_rotary=1),
    grouped(B, 3, 0, [2, 2], 3, *ANGLES, ints([[4, 9, 1], [0, 1, 2]], "int64"), do_rotary=1),
    case("RotaryEmbedding", X, ints([3], "int64"), *ANGLES),
    case("RotaryEmbedding", real(B, 3, S, SIZE), IDS.astype("int64"), *ANGLES, interleaved=1),
    case("RotaryEmbedding", X, IDS.astype("int64"), *ANGLES, num_heads=1, rotary_embedding_dim=16),
    case(
        "EmbedLayerNormalization",
        *(IDS, KINDS, *TABLES, real(2, HIDDEN), GAIN, real(HIDDEN), PADDING),
        outputs="yyy",
    ),
    case(
        "EmbedLayerNormalization",
        *(IDS, None, *TABLES, None, GAIN, real(HIDDEN), None, ints([[7, 1, 2, 0, 3]])),
        outputs="yy",
        epsilon=0.1,
    ),
    case(
        "QEmbedLayerNormalization",
        *(IDS, KINDS, *(codes("uint8", rows, HIDDEN) for rows in (9, 8, 2))),
        *(*codes("uint8", 2, HIDDEN), PADDING, *map(scale, STEPS[:5])),
        *(codes("uint8") for _ in range(5)),
        outputs="yy",
    ),
    case("SkipLayerNormalization", X, real(1, S, HIDDEN), GAIN, epsilon=0.1),
    case("SkipLayerNormalization", X, OWN_KV[0], GAIN, *real(2, HIDDEN), outputs="y--y"),
    case("SkipSimplifiedLayerNormalization", X, OWN_KV[0], GAIN, real(HIDDEN), outputs="y--y"),
    case("SimplifiedLayerNormalization", X, real(S, HIDDEN), axis=1, epsilon=0.1),
    case("Gelu", X * 4),
    case("BiasGelu", X * 4, GAIN),
    case("FastGelu", X * 2),
    case("FastGelu", X, GAIN),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    case("FusedMatMul", X, OWN_KV[0], transB=1, alpha=0.25),
    case("FusedMatMul", X, real(S, 3), transA=1),
    case("FusedMatMul", real(4, 2, 3, 5), real(6, 2, 3, 5), transBatchA=1, transBatchB=1, transB=1),
    case("FusedGemm", real(4, 3), real(5, 3), real(5), transB=1, beta=2.0, activation="Relu"),
    case(
        "FusedGemm", real(3, 4), real(3, 5), transA=1, activation="LeakyRelu", activation_alpha=0.3
    ),
    case("FusedConv", *IMAGE, real(B, 6, 6, 6), group=2, pads=[1] * 4, activation="Relu"),
    case("FusedConv", *IMAGE, group=2, activation="Clip", activation_params=[-0.2, 0.5]),
    case("FusedConv", *IMAGE, group=2, activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("QuantizeLinear", X, *TO_U8),
    case("QuantizeLinear", X, STEPS[:S], codes("int8", S).astype("int16"), axis=1),
    case("DequantizeLinear", W, STEPS, codes("int8", 3 * HIDDEN), axis=1),
    case("DynamicQuantizeMatMul", X, W, scale(0.01)),
    case("DynamicQuantizeMatMul", X, W, STEPS, codes("int8", 3 * HIDDEN), QKV[2]),
    case("MatMulIntegerToFloat", A, W, scale(0.02), STEPS, U8[2], None, QKV[2]),
    attention(A, W, QKV[2], scale(0.01), STEPS, ints([5, 3]), U8[2], op="QAttention"),
    attention(
        *(A, W, QKV[2], scale(0.01), scale(0.004), WITH_PAST, U8[2], ints(3, "int8"), HELD),
        op="QAttention",
        unidirectional=1,
        outputs="yy",
    ),
    case("QGemm", A[0], *U8[1:], W, STEPS, codes("int8", 3 * HIDDEN), alpha=0.5),
    case(
        "QGemm",
        *(A[0], *U8[1:], W.T, scale(0.003), ints(0, "int8"), ints(np.arange(96) * 99), *TO_U8),
        transB=1,
    ),
    n_bits(48, 4),
    n_bits(40, 4, "packed", real(6)),
    n_bits(32, 4, "real"),
    n_bits(48, 8, "packed"),
    n_bits(80, 2, "packed"),
    case("QLinearAdd", *U8, codes("uint8", 4), scale(0.013), U8[2], *TO_U8),
    case("QLinearMul", *I8, *I8, scale(0.05), I8[2]),
    case("QLinearSigmoid", *U8, scale(1 / 256), ints(0, "uint8")),
    case("QLinearLeakyRelu", *U8, *TO_U8, alpha=0.3),
    case("QLinearGlobalAveragePool", *U8, *TO_U8),
    case("QLinearAveragePool", *U8, *TO_U8, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
    case("QLinearSoftmax", *U8, scale(1 / 256), ints(0, "uint8"), axis=1, opset=13),
    case("QLinearSoftmax", *U8, scale(1 / 256), ints(0, "uint8"), axis=2, opset=11),
    case("QLinearConcat", *TO_U8, *U8, U8[0], *TO_U8, axis=2),
]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated")


@pytest.mark.parametrize(("op", "inputs", "outputs", "attrs"), CASES)
def test_it_gives_onnx_runtimes_results(client, op, inputs, outputs, attrs):
    made, feed = one_node(op, inputs, outputs, attrs)
    wanted = peer(made).run(None, feed)
    runs = [(True, "cpu"), (True, "cuda"), (False, "cpu")]
    if op == "MatMulNBits" and getattr(inputs[3], "dtype", None) == np.float32:
        runs.pop()  # Only a constant shows its zero points to be floats.
    for constant, device in runs:
        made, feed = one_node(op, inputs, outputs, attrs, constant)
        program = client.load("model", made, device=device)
        results = program(**feed, outputs=list(program.outputs))
        for found, expected in zip(results, wanted, strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if found.dtype == np.float32:
                assert deviation(found, expected) < 1e-5
            else:
                # A quantised value that lies near a half may round to either side.
                apart = np.abs(found.astype(int) - expected)
                assert apart.max() <= (found.itemsize < 4)
                assert apart.mean() < 0.05


def test_without_zero_points_the_result_has_the_inputs_dtype(client):
    a, b = ints([-100, 3, 100], "int8"), ints([-50, 6, 10], "int8")
    made, feed = one_node(
        *case("QLinearAdd", a, scale(1), None, b, scale(2), None, scale(1)).values
    )
    found = client.load("model", made, device="cpu")(**feed)
    np.testing.assert_array_equal(found, ints([-128, 15, 120], "int8"), strict=True)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero", [None, "packed"])
def test_weights_of_few_bits_are_decoded_at_load(client, bits, zero):
    made, feed = one_node(*n_bits(512, bits, zero, n=64).values, constant=True)
    assert len(client.explain(client.load("model", made, device="cpu"), **feed).steps) == 1


@pytest.mark.parametrize(
    ("example", "lack"),
    [
        (attention(*QKV, do_rotary=1), "Attention's do_rotary"),
        (attention(*QKV, None, HELD, None, ints(3)), "Attention's input past_sequence_length"),
        (multi_head(real(B, S, HEADS, 3, SIZE)), "MultiHeadAttention's packed keys and values"),
        (multi_head(X, *KV, outputs="y--y"), "MultiHeadAttention's output qk"),
        (
            grouped(B, 5, 0, [4, 4], 5, *[None] * 4, real(4)),
            "GroupQueryAttention's input head_sink",
        ),
        (case("Gelu", X, X), "Gelu's input 1"),
        (case("Gelu", X, novel=1), "Gelu's novel"),
        (case("FusedGemm", X, X, activation="ScaledTanh"), "FusedGemm's activation ScaledTanh"),
        (n_bits(32, 3), "MatMulNBits's bits other than 2, 4 and 8"),
        (case("QLinearGlobalAveragePool", *U8, *TO_U8, channels_last=1), "Pool's channels_last"),
        (case("BeamSearch", X), "operators: com.microsoft.BeamSearch"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(client, example, lack):
    with pytest.raises(tensord.UnimplementedError, match=lack):
        client.load("model", one_node(*example.values)[0])


@pytest.mark.parametrize(
    ("example", "words"),
    [
        (case("Attention", *QKV), "num_heads must be given"),
        (case("Attention", *QKV, num_heads=-1), "num_heads is -1"),
        (case("QuickGelu", X, alpha="big"), "alpha must be one number"),
        (case("BiasGelu", X), "its input bias is missing"),
        (attention(*QKV, ints([[1, 1]])), r"the mask has shape \[1,2\], but must be \[2\]"),
        (multi_head(X, *KV, GAIN), r"bias has shape \[32\]"),
        (grouped(B, 1, 4, [9, 2], 5), "9"),
        (case("EmbedLayerNormalization", IDS + 9, None, *TABLES, None, GAIN, GAIN), "9 rows"),
        (case("MatMulNBits", X, A, GAIN, K=32, N=2**31, block_size=16), "reshape.*4294967296"),
        (case("FusedConv", *IMAGE, activation="Clip"), "Clip takes 2 activation_params, not 0"),
    ],
)
def test_a_malformed_node_is_refused_with_its_cause(client, example, words):
    made, feed = one_node(*example.values)
    with pytest.raises(tensord.InvalidArgumentError, match=words):
        client.load("model", made, device="cpu")(**feed)


def test_a_node_with_one_thing_wrong_runs_or_is_refused(client, rng):
    changes = (
        lambda x: None,
        lambda x: x[None],
        lambda x: np.atleast_1d(x)[0, ...],
        lambda x: np.atleast_1d(x)[:0],
        lambda x: np.atleast_1d(x)[..., 1:],
        lambda x: x.astype("int32" if x.dtype == np.float32 else "float32"),
        lambda x: np.full_like(x, -7 if x.dtype.kind == "i" else 99),
    )
    refusals = 0
    for example in CASES * 3:
        op, inputs, outputs, attrs = example.values
        inputs, attrs = list(inputs), dict(attrs)
        if attrs and rng.random() < 0.3:
            attrs[rng.choice(list(attrs))] = [0, -3, 2**31, 2**62, 0.5, "x", [1]][rng.integers(7)]
        else:
            i = rng.choice([i for i, x in enumerate(inputs) if x is not None])
            inputs[i] = changes[rng.integers(len(changes))](inputs[i])
        made, feed = one_node(op, inputs, outputs, attrs)
        try:
            client.load("model", made, device="cpu")(**feed)
        except (
            tensord.InvalidArgumentError,
            tensord.UnimplementedError,
            tensord.ResourceExhaustedError,
        ):
            refusals += 1
    assert refusals > len(CASES)
