"""Reading ONNX files: their tensors, bodies and functions, and files that cannot be loaded."""

import contextlib
import gzip

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import tensord
import wire
from harness import PATIENCE
from onnx_models import graph, model, node
from tensord import DTYPES, Spec
from tensord.v1 import tensor_service_pb2 as pb

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", 3])


def linear(weight=W):
    return model([node("MatMul", ["x", "w"], ["y"], "layer")], {"x": ROWS}, ["y"], {"w": weight})


def function(name, inputs, outputs, nodes, opset=21, **fields):
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets, **fields)


def call(name, inputs, outputs, **attrs):
    return node(name, inputs, outputs, domain="local", **attrs)


def referring(target, name, kind, to):
    target.attribute.add(name=name, type=kind, ref_attr_name=to)
    return target


def external(name, like):
    tensor = numpy_helper.from_array(like, name)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def test_a_model_as_a_message_as_bytes_as_a_file_and_in_small_pieces(client, stub, tmp_path):
    data = linear().SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    for source in (linear(), data, tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        program = client.load("m", source)
        np.testing.assert_array_equal(program(X), X @ W)
    assert program.inputs == {"x": Spec("float32", ("batch", 3))}
    assert program.outputs == {"y": Spec("float32", ("batch", 4))}
    pieces = [pb.LoadProgramRequest(onnx=data[at : at + 7]) for at in range(0, len(data), 7)]
    stub.LoadProgram(iter([pb.LoadProgramRequest(name="pieces"), *pieces]), PATIENCE)
    np.testing.assert_array_equal(client.program("pieces")(X), X @ W)
    assert "layer" in client.explain(program, X).steps[0].origin


def test_a_model_of_several_messages(client, rng):
    weight = rng.integers(-9, 9, (3, 500_000)).astype(np.float32)
    np.testing.assert_array_equal(client.load("m", linear(weight))(X), X @ weight)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_raw_and_typed_tensors(client, dtype):
    if dtype.kind in "iu":
        values = np.array([[np.iinfo(dtype).min, 1], [0, np.iinfo(dtype).max]], dtype)
    else:
        values = np.array([[-1.5, 0], [3, np.inf]]).astype(dtype)
    typed = helper.make_tensor("typed", helper.np_dtype_to_tensor_dtype(dtype), [2, 2], values)
    assert not typed.raw_data
    tensors = {"raw": values, "typed": typed, "empty": values[:0], "scalar": values[1, 1, ...]}
    results = client.load("m", model([], [], list(tensors), tensors))()
    for got, expected in zip(results, [values, values, values[:0], values[1, 1]], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_each_form_of_constant(client):
    forms = {
        "value": (numpy_helper.from_array(X), X),
        "value_float": (0.1, np.float32(0.1)),
        "value_floats": ([1.0, 2.5], np.float32([1, 2.5])),
        "value_int": (2**62 + 1, np.int64(2**62 + 1)),
        "value_ints": ([-1, 2**63 - 1], np.int64([-1, 2**63 - 1])),
    }
    nodes = [node("Constant", [], [form], **{form: value}) for form, (value, _) in forms.items()]
    results = client.load("m", model(nodes, [], list(forms)))()
    for got, (_, expected) in zip(results, forms.values(), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_an_initializer_that_is_an_input_is_a_default(client):
    nodes = [node("Neg", ["w"], ["minus"]), node("MatMul", ["x", "minus"], ["y"])]
    program = client.load("m", model(nodes, {"w": W, "x": ROWS}, ["y"], {"w": W}))
    assert (list(program.inputs), program.defaults) == (["x", "w"], {"w"})
    np.testing.assert_array_equal(program(X), X @ -W)
    np.testing.assert_array_equal(program(X, w=W + 1), X @ -(W + 1))
    np.testing.assert_array_equal(program(X), X @ -W)


def test_sizes_without_a_real_name_may_differ(client):
    unknown = helper.make_tensor_type_proto(TensorProto.FLOAT, ["?", "?", -1, None])
    program = client.load("m", model([node("Neg", ["x"], ["y"])], {"x": unknown}, ["y"]))
    assert program(np.zeros((1, 2, 3, 4), np.float32)).shape == (1, 2, 3, 4)


def test_weights_are_resident_tensors(client):
    outside = linear(external("w", W))
    with pytest.raises(tensord.NotFoundError, match="table"):
        client.load("m", outside, weights={"w": "table"})
    table = client.put("table", W.T)
    with pytest.raises(tensord.InvalidArgumentError, match=r"\[4,3\].*initializer.*\[3,4\]"):
        client.load("m", outside, weights={"w": table})
    with pytest.raises(tensord.InvalidArgumentError, match=r'"weight".*no such initializer'):
        client.load("m", linear(), weights={"weight": table})
    for proto in (outside, linear()):
        client.put("table", W + 1)
        program = client.load("m", proto, weights={"w": table})
        np.testing.assert_array_equal(program(X), X @ (W + 1))
        client.put("table", -W)
        np.testing.assert_array_equal(program(X), X @ -W)


def test_bodies_see_outer_names_and_may_hide_them(client):
    then = graph([node("Add", ["x", "k"], ["t"])], [], ["t"], {"k": np.float32([10])})
    other = graph([], [], ["k"])
    nodes = [node("If", ["c"], ["y"], then_branch=then, else_branch=other)]
    program = client.load("m", model(nodes, ["c", "x"], ["y"], {"k": np.float32([1])}))
    np.testing.assert_array_equal(program(True, X), X + 10)
    np.testing.assert_array_equal(program(False, X), [1])


def test_functions_with_attributes_defaults_bodies_and_their_own_opset(client):
    factor = referring(node("Constant", [], ["k"]), "value_float", AttributeProto.FLOAT, "by")
    branches = {
        "then_branch": graph([factor, node("Mul", ["x", "k"], ["t"])], [], ["t"]),
        "else_branch": graph([node("Identity", ["x"], ["e"])], [], ["e"]),
    }
    default = [helper.make_attribute("by", 2.0)]
    times = function(
        "Times", ["x", "c"], ["y"], [node("If", ["c"], ["y"], **branches)], attribute_protos=default
    )
    inner = referring(call("Times", ["x", "c"], ["t"]), "by", AttributeProto.FLOAT, "factor")
    clipped = [inner, node("Clip", ["t", "low", "high"], ["y"])]
    outer = function("Outer", ["x", "c", "low", "high"], ["y", "x"], clipped, attributes=["factor"])
    old = function("Old", ["x"], ["y"], [node("Unsqueeze", ["x"], ["y"], axes=[0])], opset=11)
    nodes = [
        call("Outer", ["x", "c"], ["t", "same"]),
        call("Outer", ["t", "c", "", "limit"], ["u"], factor=3.0),
        call("Old", ["u"], ["y"]),
    ]
    limit = {"limit": np.array(20, np.float32)}
    proto = model(nodes, ["x", "c"], ["y", "same"], limit, functions=[times, outer, old])
    y, same = client.load("m", proto)(X, True)
    np.testing.assert_array_equal(y, np.minimum(X * 6, 20)[None], strict=True)
    np.testing.assert_array_equal(same, X)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("max_axis", "sum_axis", "keep", "whole"),
    [(1, 1, 1, True), (0, 1, 1, False), (1, 1, 0, False)],
)
def test_a_softmax_that_is_spelt_out_is_recognised(
    client, rng, log, max_axis, sum_axis, keep, whole
):
    nodes = [
        node("ReduceMax", ["x"], ["max"], axes=[max_axis]),
        node("Sub", ["x", "max"], ["d"]),
        node("Exp", ["d"], ["e"]),
        node("ReduceSum", ["e", "axes"], ["sum"], keepdims=keep),
        node("Log", ["sum"], ["log"]),
        node("Sub", ["d", "log"], ["y"]) if log else node("Div", ["e", "sum"], ["y"]),
    ]
    program = client.load("m", model(nodes, ["x"], ["y", "e"], {"axes": np.int64([sum_axis])}, 13))
    x = rng.normal(size=(5, 5))
    d = x - x.max(max_axis, keepdims=True)
    total = np.exp(d).sum(sum_axis, keepdims=bool(keep))
    expected = [d - np.log(total) if log else np.exp(d) / total, np.exp(d)]
    np.testing.assert_allclose(program(x), expected, atol=1e-12)
    assert ("softmax" in str(client.explain(program, x))) == whole


def test_functions_cannot_recur_or_multiply_without_end(client):
    again = function("F", ["x"], ["y"], [call("F", ["x"], ["y"])])
    with pytest.raises(tensord.InvalidArgumentError, match="calls itself"):
        client.load("m", model([call("F", ["x"], ["y"])], ["x"], ["y"], functions=[again]))
    levels = [function("F0", ["x"], ["y"], [node("Neg", ["x"], ["y"])])]
    for n in range(40):
        twice = [call(f"F{n}", ["x"], ["t"]), call(f"F{n}", ["t"], ["y"])]
        levels.append(function(f"F{n + 1}", ["x"], ["y"], twice))
    with pytest.raises(tensord.ResourceExhaustedError, match="max-nodes"):
        client.load("m", model([call("F40", ["x"], ["y"])], ["x"], ["y"], functions=levels))


def test_everything_that_is_missing_is_listed_at_once(client):
    branch = graph([node("RegexFullMatch", ["text"], ["m"], pattern="a")], [], ["m"])
    nodes = [
        node("SequenceLength", ["many"], ["a"]),
        node("FusedThing", ["x"], ["b"], domain="com.example"),
        node("Cast", ["x"], ["c"], to=TensorProto.FLOAT8E5M2),
        node("Relu", ["x"], ["d"], leak=0.5),
        node("If", ["a"], ["y"], then_branch=branch, else_branch=branch),
    ]
    inputs = {
        "x": X,
        "many": helper.make_sequence_type_proto(ROWS),
        "text": helper.make_tensor_type_proto(TensorProto.STRING, [1]),
    }
    tensors = {"far": external("far", W), "z": np.zeros(1, np.complex64)}
    proto = model(nodes, inputs, ["y"], tensors)
    proto.graph.sparse_initializer.add().values.name = "few"
    with pytest.raises(tensord.UnimplementedError) as caught:
        client.load("m", proto)
    assert caught.value.reason == "UNSUPPORTED_MODEL"
    for words in (
        "operators: RegexFullMatch, SequenceLength, com.example.FusedThing;",
        "Relu's leak",
        "dtypes: complex64, float8e5m2, string;",
        "sequences, sparse tensors",
        "weights): far",
    ):
        assert words in str(caught.value)


def test_a_list_too_long_for_a_status_is_counted(stub):
    nodes = [node(f"Unknown{i}", ["x"], [f"y{i}"]) for i in range(1000)]
    data = model(nodes, ["x"], ["y0"], {"far": external("far", W)}).SerializeToString()
    with wire.refused("UNIMPLEMENTED", "Unknown0, ", " more; ", "far"):
        stub.LoadProgram(iter([pb.LoadProgramRequest(name="m", onnx=data)]), PATIENCE)


@pytest.mark.parametrize("opset", [6, 30])
def test_opsets_out_of_range(client, opset):
    with pytest.raises(tensord.UnimplementedError, match=f"opsets: {opset} .*7 to 29"):
        client.load("m", model([node("Add", ["x", "x"], ["y"])], ["x"], ["y"], opset=opset))


def with_weight(**fields):
    return linear(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields}))


BAD_FILES = {
    "text": (onnx.printer.to_text(linear()).encode(), "text"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
    "zip": (b"PK\x03\x04" + bytes(40), "zip"),
    "gzip": (gzip.compress(linear().SerializeToString()), "gzip"),
    "zeros": (bytes(1000), "not an ONNX model"),
    "a tensor": (numpy_helper.from_array(W), "not an ONNX model"),
    "a length past the end": (b"\x3a\xff\xff\xff\xff\x07", "cut short"),
    "a huge tensor": (with_weight(dims=[2**20, 2**20], raw_data=bytes(4)), "4 bytes"),
    "a huge typed tensor": (with_weight(dims=[2**40], float_data=[1]), "1 elements"),
    "a size that overflows": (with_weight(dims=[2**62, 8]), '"w"'),
    "a negative size": (with_weight(dims=[-1]), "-1"),
    "an unknown name": (model([node("Neg", ["q"], ["y"])], ["x"], ["y"]), '"q"'),
    "a name given twice": (model([node("Neg", ["x"], ["x"])], ["x"], ["x"]), "two values"),
    "no outputs": (model([], ["x"], []), "no outputs"),
    "a constant without a value": (model([node("Constant", [], ["y"])], [], ["y"]), "one value"),
}


@pytest.mark.parametrize(("source", "words"), BAD_FILES.values(), ids=BAD_FILES)
def test_files_that_are_no_sound_model(client, source, words):
    with pytest.raises(tensord.InvalidArgumentError) as caught:
        client.load("bad", source)
    assert (caught.value.reason, words in str(caught.value)) == ("BAD_MODEL", True), caught.value


def test_every_truncation_is_refused(client):
    data = linear().SerializeToString()
    for size in range(len(data)):
        with pytest.raises(tensord.InvalidArgumentError):
            client.load("bad", data[:size])


def test_damaged_files_never_end_the_server(client, rng):
    body = graph([node("Softmax", ["x"], ["t"], axis=0)], [], ["t"])
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("If", ["c"], ["b"], then_branch=body, else_branch=body),
        call("F", ["a"], ["y"]),
    ]
    padding = function("F", ["x"], ["y"], [node("Pad", ["x"], ["y"], pads=[0, 1, 0, 1])], opset=9)
    tensors = {"w": W, "c": np.array(True)}
    data = model(nodes, {"x": X}, ["y", "b"], tensors, 9, [padding]).SerializeToString()
    ran = 0
    for _ in range(500):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data))] ^= 1 << rng.integers(8)
        with contextlib.suppress(
            tensord.InvalidArgumentError, tensord.UnimplementedError, tensord.ResourceExhaustedError
        ):
            client.load("damaged", damaged.tobytes())(X)
            ran += 1
    assert 0 < ran < 500


def test_a_small_file_cannot_take_much_memory(start_cpu_server):
    def nodes(count):
        size = 2 * count
        length = bytes(
            [size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21]
        )
        return b"\x3a" + length + b"\x0a\x00" * count

    client = start_cpu_server("--max-memory", "64MiB", "--max-nodes", 20_000).client
    with pytest.raises(tensord.ResourceExhaustedError, match="max-nodes"):
        client.load("m", nodes(2_000_000))
    with pytest.raises(tensord.ResourceExhaustedError, match="max-memory"):
        client.load("m", nodes(500_000))
