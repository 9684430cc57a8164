"""Formulas as exporters spell them: each becomes one step, and keeps ONNX Runtime's results."""

import math

import numpy as np
import pytest

import onnx_models

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, QUERIES, KEYS, DEPTH = 2, 3, 7, 19, 8


class Spelling:
    """Builds a model: `g.Add(x, 1.0)` adds a node, and `g.input(array)` an input."""

    def __init__(self, rng):
        self.rng = rng
        self.clear()

    def clear(self):
        self.nodes, self.inputs, self.constants = [], {}, {}

    def input(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def random(self, *shape):
        return self.input(self.rng.standard_normal(shape, np.float32))

    def _name(self, value):
        if isinstance(value, str):
            return value
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return name

    def __getattr__(self, op):
        def add(*inputs, **attrs):
            name = f"v{len(self.nodes)}"
            self.nodes.append(onnx_models.node(op, map(self._name, inputs), [name], **attrs))
            return name

        return add


@pytest.fixture
def g(rng):
    return Spelling(rng)


@pytest.fixture(scope="module")
def gpu_client(start_module_server):
    return start_module_server("--threads", 2, program="tensord-emulated").client


@pytest.fixture(params=["cpu", "cuda:0"])
def check(request, g):
    """`check(*outputs)` compares g's outputs with ONNX Runtime's, and returns the plan's steps."""
    device = request.param
    client = request.getfixturevalue("client" if device == "cpu" else "gpu_client")

    def compare(*outputs):
        model = onnx_models.model(g.nodes, g.inputs, outputs, g.constants, opset=17)
        wanted = onnx_models.onnx_runtime(model, g.inputs)
        program = client.load("spelling", model.SerializeToString())
        results = program(**g.inputs, device=device)
        results = [results] if len(outputs) == 1 else results
        for result, expected in zip(results, wanted, strict=True):
            np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5, strict=True)
        steps = client.explain(program, **g.inputs, device=device).steps
        client.unload(program)
        return steps

    return compare


def kernels(steps):
    return [step.kernel for step in steps]


def erf_term(g, x, root=2**0.5):
    return g.Erf(g.Div(x, root))


def tanh_term(g, x, cube, weight=0.044715):
    return g.Tanh(g.Mul(g.Add(x, g.Mul(cube, weight)), math.sqrt(2 / math.pi)))


def factored_tanh_term(g, x):
    return g.Tanh(g.Mul(g.Mul(x, 0.7978845608), g.Add(1.0, g.Mul(g.Mul(x, 0.044715), x))))


GELUS = {
    "half last": lambda g, x: g.Mul(g.Mul(x, g.Add(erf_term(g, x), 1.0)), 0.5),
    "half first": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(1.0, erf_term(g, x, 1.41421))),
    "x last": lambda g, x: g.Mul(x, g.Div(g.Add(g.Erf(g.Mul(0.5**0.5, x)), 1.0), 2.0)),
    "halves apart": lambda g, x: g.Mul(g.Add(g.Mul(erf_term(g, x), 0.5), 0.5), x),
    "tanh of pow": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(tanh_term(g, x, g.Pow(x, 3.0)), 1.0)),
    "tanh of products": lambda g, x: g.Mul(
        x, g.Mul(0.5, g.Add(1.0, tanh_term(g, x, g.Mul(x, g.Mul(x, x)))))
    ),
    "tanh factored": lambda g, x: g.Mul(g.Mul(0.5, x), g.Add(1.0, factored_tanh_term(g, x))),
}

NOT_GELUS = {
    "another root": lambda g, x: g.Mul(g.Mul(x, g.Add(erf_term(g, x, 1.414), 1.0)), 0.5),
    "not halved": lambda g, x: g.Mul(x, g.Add(erf_term(g, x), 1.0)),
    "another x": lambda g, x: g.Mul(g.Mul(g.Transpose(x), g.Add(erf_term(g, x), 1.0)), 0.5),
    "transposed on the way": lambda g, x: g.Mul(
        g.Mul(x, g.Add(g.Transpose(erf_term(g, x)), 1.0)), 0.5
    ),
    "a square": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(tanh_term(g, x, g.Pow(x, 2.0)), 1.0)),
}


@pytest.mark.parametrize("name", GELUS)
def test_gelu_is_one_operation(g, check, name):
    x = g.input(np.float32([*np.linspace(-9, 9, 61), np.nan, np.inf, -np.inf]))
    (step,) = check(GELUS[name](g, x))
    assert step.detail == ("gelu_tanh(x0)" if "tanh" in name else "gelu(x0)")


@pytest.mark.parametrize("name", NOT_GELUS)
def test_what_only_looks_like_gelu_is_left(g, check, name):
    assert not any("gelu" in step.detail for step in check(NOT_GELUS[name](g, g.random(6, 6))))


def test_gelu_moves_into_the_product_before_it(g, check):
    x = g.Add(g.random(20), g.MatMul(g.random(2, 5, 8), g.random(8, 20)))
    (step,) = check(GELUS["half last"](g, x))
    assert (step.kernel, step.detail) == ("matmul", "gelu")


def mean(g, x, axes=(-1,)):
    return g.ReduceMean(x, axes=axes)


def standardized(g, x, axes=(-1,)):
    centered = g.Sub(x, mean(g, x, axes))
    return g.Div(centered, g.Sqrt(g.Add(mean(g, g.Pow(centered, 2.0), axes), 1e-5)))


def centered_twice(g, x):
    middle = mean(g, x)
    centered = g.Sub(x, middle)
    variance = mean(g, g.Mul(centered, centered))
    return g.Mul(g.Pow(g.Add(0.1, variance), -0.5), g.Sub(x, middle))


def expanded(g, x, other=None):
    middle = mean(g, x)
    centered = g.Sub(x, middle)
    inverse = g.Reciprocal(g.Sqrt(g.Add(mean(g, g.Mul(centered, centered)), 1e-3)))
    factor = g.Mul(inverse, g.random(g.inputs[x].shape[-1]))
    shift = g.Sub(g.random(g.inputs[x].shape[-1]), g.Mul(middle, factor))
    return g.Add(g.Mul(other or x, factor), shift)


def root_mean_square(g, x):
    return g.Sqrt(g.Add(mean(g, g.Pow(x, 2.0)), 0.1))


NORMS = {
    "layer": lambda g, x: g.Add(g.Mul(standardized(g, x), g.random(21)), g.random(21)),
    "bare": standardized,
    "two axes": lambda g, x: g.Mul(g.random(5, 21), standardized(g, x, (1, 2))),
    "centered twice": centered_twice,
    "expanded": expanded,
    "rms": lambda g, x: g.Mul(g.random(21), g.Mul(x, g.Div(1.0, root_mean_square(g, x)))),
    "rms by reciprocal": lambda g, x: g.Mul(g.Reciprocal(root_mean_square(g, x)), x),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_normalisation_is_one_step(g, check, name):
    x = g.input(3 + g.rng.standard_normal((2, 5, 21), np.float32))
    assert kernels(check(NORMS[name](g, x))) == ["normalize"]


NOT_NORMS = {
    "of columns": lambda g, x: standardized(g, x, (0,)),
    "of another": lambda g, x: g.Div(g.random(6, 6), root_mean_square(g, x)),
    "expanded, of another": lambda g, x: expanded(g, x, g.random(6, 6)),
    "spread across": lambda g, x: g.Div(x, g.Transpose(root_mean_square(g, x))),
    "multiplied": lambda g, x: g.Mul(x, root_mean_square(g, x)),
    "of fourth powers": lambda g, x: g.Div(x, g.Sqrt(mean(g, g.Pow(x, 4.0)))),
}


@pytest.mark.parametrize("name", NOT_NORMS)
def test_what_only_looks_like_a_normalisation_is_left(g, check, name):
    assert "normalize" not in kernels(check(NOT_NORMS[name](g, g.random(6, 6))))


def test_a_scale_for_each_row_stays_outside_a_normalisation(g, check):
    y = g.Mul(standardized(g, g.random(6, 6)), g.random(6, 1))
    assert kernels(check(y)) == ["normalize", "map"]


def test_the_parts_of_a_normalisation_can_be_outputs(g, check):
    plain = standardized(g, g.random(4, 9))
    middle, centered = (node.output[0] for node in g.nodes[:2])
    assert "normalize" in kernels(check(g.Mul(plain, g.random(9)), plain, middle, centered))


def by_heads(g, length, batch=BATCH, heads=HEADS, perm=(0, 2, 1, 3)):
    x = g.random(batch, length, heads * DEPTH)
    return g.Transpose(g.Reshape(x, [batch, length, heads, DEPTH]), perm=perm)


def joined(g, y):
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])


def attention(g, adjust, guarded=False, batch=BATCH, queries=QUERIES, keys=KEYS):
    scores = g.MatMul(by_heads(g, queries, batch), by_heads(g, keys, batch, perm=(0, 2, 3, 1)))
    weights = g.Softmax(adjust(g, scores), axis=-1)
    if guarded:
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return joined(g, g.MatMul(weights, by_heads(g, keys, batch)))


def padding(g, fill):
    """Hides some keys from the first sentence, and all from the second."""
    hidden = np.arange(KEYS) >= np.int64([11, 0]).reshape(BATCH, 1, 1, 1)
    return g.input(np.where(hidden, np.float32(fill), np.float32(0)))


def causal(g):
    """A slice of a larger table, in which the first query sees nothing."""
    table = np.tril(np.ones((1, 1, 32, 32), bool), -1)
    return g.Slice(table, [0, 0], [QUERIES, KEYS], [2, 3])


ADJUSTMENTS = {
    "nothing": lambda g, s: s,
    "lowest added": lambda g, s: g.Add(g.Div(s, 3.0), padding(g, LOWEST)),
    "infinity added": lambda g, s: g.Add(padding(g, -np.inf), g.Mul(0.3, s)),
    "subtracted, then scaled": lambda g, s: g.Mul(g.Sub(s, padding(g, 4)), 0.5),
    "bias and padding": lambda g, s: g.Add(
        g.Add(s, g.random(HEADS, QUERIES, KEYS)), padding(g, LOWEST)
    ),
    "lowest chosen, then added": lambda g, s: g.Add(
        g.Where(causal(g), g.Div(s, 3.0), LOWEST), padding(g, LOWEST)
    ),
    "a small number chosen": lambda g, s: g.Where(causal(g), s, -2.0),
    "two choices": lambda g, s: g.Where(
        g.Less(padding(g, -1), 0.0), -np.inf, g.Where(causal(g), g.Add(s, g.random(KEYS)), -1e4)
    ),
}


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_attention_is_one_step_beside_its_masks(g, check, name, guarded):
    *masks, last = check(attention(g, ADJUSTMENTS[name], guarded))
    assert last.kernel == "attention"
    assert all(step.kernel == "map" for step in masks)
    scores = BATCH * HEADS * QUERIES * KEYS
    assert name == "bias and padding" or all(math.prod(m.outputs[0].shape) < scores for m in masks)


@pytest.mark.parametrize(
    ("batch", "queries", "keys"), [(1, 1, 1), (1, 1, 300), (3, 1, 9), (1, 16, 16), (2, 9, 270)]
)
def test_attention_at_other_sizes(g, check, batch, queries, keys):
    def adjust(g, s):
        return g.Add(g.Mul(s, 0.4), g.random(batch, 1, 1, keys))

    y = attention(g, adjust, batch=batch, queries=queries, keys=keys)
    assert kernels(check(y)) == ["attention"]


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("name", ["infinity added", "a small number chosen"])
def test_a_key_of_nan_spoils_the_same_queries(g, check, name, guarded):
    y = attention(g, ADJUSTMENTS[name], guarded)
    g.inputs["x1"][0, 3, 0] = g.inputs["x1"][0, 15, DEPTH] = np.nan
    assert "attention" in kernels(check(y))


def test_scales_on_queries_and_cached_keys_move_into_attention(g, check):
    k, v = (g.Concat(g.random(BATCH, HEADS, 5, DEPTH), by_heads(g, 2), axis=2) for _ in "kv")
    scores = g.MatMul(g.Mul(by_heads(g, 2), 0.6), g.Mul(g.Transpose(k, perm=[0, 1, 3, 2]), 0.6))
    y = joined(g, g.MatMul(g.Softmax(scores, axis=-1), v))
    assert kernels(check(y, k, v)) == ["join", "join", "attention"]


def test_heads_merged_with_the_batch_are_read_in_place(g, check):
    q, k, v = (g.Reshape(by_heads(g, KEYS), [-1, KEYS, DEPTH]) for _ in "qkv")
    scores = g.Reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), [BATCH, HEADS, KEYS, KEYS])
    weights = g.Softmax(g.Reshape(g.Add(scores, padding(g, -9)), [-1, KEYS, KEYS]), axis=-1)
    y = joined(g, g.Reshape(g.MatMul(weights, v), [BATCH, HEADS, KEYS, DEPTH]))
    assert kernels(check(y)) == ["attention"]


@pytest.mark.parametrize("shared", [1, 2])
def test_repeated_heads_are_not_copied(g, check, shared):
    def repeated():
        x = g.Unsqueeze(by_heads(g, KEYS, heads=shared), [2])
        x = g.Expand(x, [BATCH, shared, 6 // shared, KEYS, DEPTH])
        return g.Reshape(x, [BATCH, 6, KEYS, DEPTH])

    k = g.Mul(g.Transpose(repeated(), perm=[0, 1, 3, 2]), 0.3)
    scores = g.Add(g.MatMul(by_heads(g, QUERIES, heads=6), k), g.random(QUERIES, KEYS))
    y = joined(g, g.MatMul(g.Softmax(scores, axis=-1), repeated()))
    assert kernels(check(y)) == ["attention"]


def test_attention_of_matrices(g, check):
    scores = g.Gemm(g.random(5, 4), g.random(9, 4), g.random(9), alpha=0.5, transB=1)
    assert kernels(check(g.MatMul(g.Softmax(scores), g.random(9, 3)))) == ["attention"]


NOT_ATTENTION = {
    "scores multiplied": lambda g, s: g.Softmax(g.Mul(s, g.random(6, 6))),
    "scores transposed": lambda g, s: g.Softmax(g.Transpose(s)),
    "scores dropped": lambda g, s: g.Softmax(g.Mul(s, 0.0)),
    "scores subtracted": lambda g, s: g.Softmax(g.Sub(g.random(6), s)),
    "down the columns": lambda g, s: g.Softmax(s, axis=0),
    "logarithms": lambda g, s: g.LogSoftmax(s),
    "weights transposed": lambda g, s: g.Transpose(g.Softmax(s)),
    "another guard": lambda g, s: g.Where(g.IsNaN(p := g.Softmax(s)), 1.0, p),
}


@pytest.mark.parametrize("name", NOT_ATTENTION)
def test_what_only_looks_like_attention_is_left(g, check, name):
    weights = NOT_ATTENTION[name](g, g.MatMul(g.random(6, 4), g.Transpose(g.random(6, 4))))
    assert "attention" not in kernels(check(g.MatMul(weights, g.random(6, 3))))


@pytest.mark.parametrize("op", ["MatMul", "Add", "Softmax"])
def test_scores_and_weights_can_be_outputs(g, check, op):
    y = attention(g, ADJUSTMENTS["lowest added"])
    inner = next(node.output[0] for node in g.nodes if node.op_type == op)
    assert "attention" not in kernels(check(y, inner))


def test_the_heads_can_be_an_output_beside_their_join(g, check):
    y = attention(g, ADJUSTMENTS["lowest added"])
    assert kernels(check(y, g.nodes[-3].output[0])) == ["attention", "strided_copy"]


def scattered(g, shape, may_scale):
    """An operand of that shape, by way of a random order of axes, slice, scale and copy."""
    order = g.rng.permutation(4) if g.rng.random() < 0.15 else [*g.rng.permutation(3), 3]
    stored = np.int64(shape)[order]
    margin = g.rng.integers(0, 2, 4)
    x = g.random(*stored + margin)
    if may_scale and g.rng.random() < 0.3:
        x = g.Div(x, 1.5)
    x = g.Transpose(g.Slice(x, margin, stored + margin), perm=np.argsort(order).tolist())
    if may_scale and g.rng.random() < 0.3:
        x = g.Mul(x, 0.7)
    return g.Reshape(g.Reshape(x, [-1]), shape) if g.rng.random() < 0.3 else x


def test_attention_in_random_layouts(g, check):
    fused = 0
    for _ in range(40):
        g.clear()
        batch, heads, queries, keys, depth, width = g.rng.integers(1, 5, 6).tolist()
        shared = np.where(g.rng.random(2) < 0.2, 1, [batch, heads]).tolist()
        q = scattered(g, [batch, heads, queries, depth], True)
        k = scattered(g, [*shared, keys, depth], True)
        scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
        for _ in range(g.rng.integers(3)):
            shape = np.where(g.rng.random(4) < 0.5, 1, [batch, heads, queries, keys]).tolist()
            mask = scattered(g, shape, False)
            is_added = g.rng.random() < 0.5
            scores = g.Add(scores, mask) if is_added else g.Where(g.Less(mask, 0.0), -3.0, scores)
        y = g.MatMul(g.Softmax(scores, axis=-1), scattered(g, [*shared, keys, width], True))
        order = [0, 2, 1, 3] if g.rng.random() < 0.6 else g.rng.permutation(4).tolist()
        fused += "attention" in kernels(check(g.Transpose(y, perm=order)))
    assert fused >= 24
