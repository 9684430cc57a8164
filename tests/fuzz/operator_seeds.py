"""Seeds for the fuzzers of runs and of ONNX files: each operator's example, and variants of it."""

import contextlib
import json
import re
from pathlib import Path

import grpc
import numpy as np
import onnx
from google.protobuf import json_format
from onnx import helper, numpy_helper

import test_onnx_contrib as contrib
import test_onnx_opsets as opsets
import wire
from harness import PATIENCE
from onnx_models import graph, model, node
from random_graphs import RandomGraph
from random_models import RandomModel
from tensord.v1 import tensor_service_pb2 as pb

# For a parameter that the example leaves out; the first that works is kept.
GUESSES = [1, [1], [1, 1], [0, 0, 1, 1], [0], [[1]], [[[1]]], [[1, 1]], "float32"]


class Examples:
    def __init__(self, server):
        self.stub = server.stub
        self.by_op = [(op, list(self._variants(op))) for op in server.client.ops()]

    def _refusal(self, request):
        try:
            self.stub.Run(request, PATIENCE)
        except grpc.RpcError as error:
            return error.details()
        return None

    def _first_accepted(self, requests):
        return next((request for request in requests if not self._refusal(request)), None)

    def _variants(self, op):
        request = op.example
        for at, tensor in enumerate(request.inputs):
            if tensor.HasField("values"):
                dtypes = [tensor.dtype] if tensor.dtype else ["float32", "int64", "uint8", "bool"]
                typed = (_with_data(request, at, dtype) for dtype in dtypes)
                request = self._first_accepted(typed) or request
        yield request
        for parameter in op.parameters[len(request.inputs) :] if request.op else []:
            name, default = parameter.name, parameter.default_value
            if default.HasField("string_value"):
                # The refusal lists the choices.
                words = re.findall(r"\w+", self._refusal(_with(request, name, "?")) or "")
                tries = (_with(request, name, word) for word in dict.fromkeys(words[3:]))
                yield from (each for each in tries if not self._refusal(each))
            elif name not in request.attrs:
                known = json_format.MessageToDict(default)
                guesses = GUESSES if known is None else [known]
                if found := self._first_accepted(_with(request, name, each) for each in guesses):
                    yield found


def _copy(request):
    return pb.RunRequest.FromString(request.SerializeToString())


def _with(request, name, value):
    changed = _copy(request)
    changed.attrs[name].Clear()
    json_format.ParseDict(value, changed.attrs[name])
    return changed


def _with_data(request, at, dtype):
    changed, tensor = _copy(request), request.inputs[at]
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(wire.values(tensor)).astype(dtype)
        array = array.reshape(tensor.shape or array.shape)
        changed.inputs[at].CopyFrom(wire.tensor(array, name=tensor.name))
    return changed


def run_seeds(examples):
    for op, variants in examples.by_op:
        yield op.example
        yield from variants
        if len(op.outputs) > 1 and "..." not in op.outputs:
            yield pb.RunRequest(outputs=op.outputs).SerializeToString() + serialized(variants[0])
    for line in (Path(wire.__file__).parent / "cases.jsonl").read_text().splitlines():
        with contextlib.suppress(json_format.ParseError):
            yield json_format.ParseDict(json.loads(line)["request"], pb.RunRequest())
    for seed in range(30):
        made = RandomGraph(seed, length=2 + seed % 6)
        nodes = [
            {"op": step.op, "inputs": step.inputs, "outputs": [step.output], "attrs": step.attrs}
            for step in made.steps
        ]
        inputs = [wire.tensor(x, name=name) for name, x in made.inputs.items()]
        options = [{"encoding": "text"}, {"encoding": "values"}, {"explain": "run"}, {}]
        yield wire.request(nodes=nodes, inputs=inputs, **options[seed % 4])


def serialized(seed):
    return seed if isinstance(seed, bytes) else seed.SerializeToString(deterministic=True)


def _folded(name):
    return name.replace("_", "").lower()


def _attribute(value, kind):
    if isinstance(value, list) and kind != "TENSOR":
        return [_attribute(each, kind[:-1]) for each in value]
    if kind == "INT" and isinstance(value, str):
        return helper.np_dtype_to_tensor_dtype(np.dtype(value))
    if kind == "TENSOR":
        return numpy_helper.from_array(np.float32(value))
    return {"INT": int, "FLOAT": float}.get(kind, str)(value)


def _as_node(schema, request):
    """Returns the inputs and the attributes that ONNX's operator has for this request."""
    inputs = dict(enumerate(map(wire.array, request.inputs)))
    places = {_folded(each.name): at for at, each in enumerate(schema.inputs)}
    attributes = {_folded(name): each for name, each in schema.attributes.items()}
    attrs = {}
    for name, value in sorted(request.attrs.items()):
        value = json_format.MessageToDict(value)
        if attribute := attributes.get(_folded(name)):
            attrs[attribute.name] = _attribute(value, attribute.type.name)
            continue
        at = places[_folded(name)]
        allowed = schema.inputs[at].types
        names = {"float": "float32", "int64": "int64", "int32": "int32", "uint8": "uint8"}
        dtype = next((names[each] for each in names if f"tensor({each})" in allowed), "bool")
        inputs[at] = np.array(value).astype(dtype)
    return [inputs.get(at) for at in range(max(inputs, default=-1) + 1)], attrs


def _structures():
    """What no operator's example has: bodies, functions, and each way to write a tensor."""
    x, count, go = np.float32([[1, 2], [3, 4]]), np.int64(3)[...], np.bool_(True)[...]
    negate = graph([node("Neg", ["x"], ["n"])], [], {"n": x})
    choice = node("If", ["go"], ["y"], then_branch=negate, else_branch=negate)
    yield model([choice], {"x": x, "go": go}, ["y"])
    steps = [node("Add", ["v", "x"], ["w"]), node("Identity", ["c"], ["on"])]
    body = graph(steps, {"i": count, "c": go, "v": x}, {"on": go, "w": x, "i": count})
    loop = node("Loop", ["count", "go", "x"], ["y", "z"], body=body)
    yield model([loop], {"x": x}, ["y", "z"], {"count": count, "go": go})

    inner = node("LeakyRelu", ["a"], ["b"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    slope = [helper.make_attribute("slope", 0.5)]
    twice = [
        node("Leak", ["a"], ["t"], domain="own", slope=2.0),
        node("Leak", ["t"], ["b"], domain="own"),
    ]
    functions = [
        helper.make_function("own", "Leak", ["a"], ["b"], [inner], imports, attribute_protos=slope),
        helper.make_function("own", "Twice", ["a"], ["b"], twice, imports),
    ]
    calls = model([node("Twice", ["x"], ["y"], domain="own")], {"x": x}, ["y"], functions=functions)
    calls.opset_import.append(imports[1])
    yield calls

    weights = [helper.make_tensor("w", dtype, [2], [0, 1]) for dtype in (1, 3, 7, 9, 10, 11, 13)]
    weights.append(numpy_helper.from_array(np.ones(1100, np.float32), "w"))
    weights.append(onnx.TensorProto(name="w", data_type=1, dims=[2], data_location=1))
    for key, value in {"location": "weights", "offset": "4", "length": "8"}.items():
        weights[-1].external_data.add(key=key, value=value)
    for w in weights:
        yield model([node("Identity", ["w"], ["y"])], [], ["y"], {"w": w})
    for value in ({"value_ints": [1, 2]}, {"value_float": 0.5}, {"value": weights[0]}):
        yield model([node("Constant", [], ["y"], **value)], [], ["y"])


def onnx_seeds(examples, most_bytes):
    schemas = {_folded(each.name): each for each in onnx.defs.get_all_schemas() if not each.domain}
    for op, variants in examples.by_op:
        schema = schemas.get(_folded(op.name))
        for number, request in enumerate(variants if schema and op.example.op else []):
            # Some parameters are not ONNX's.
            with contextlib.suppress(KeyError, TypeError, ValueError):
                inputs, attrs = _as_node(schema, request)
                outputs = len(schema.outputs) if number % 2 else 1
                case = (schema.since_version, schema.name, inputs, attrs, outputs)
                yield opsets.single(*case, constant=True)[0]
    yield from (opsets.single(*case, constant=True)[0] for case in opsets.CASES)
    yield from _structures()
    larger = [contrib.one_node(*case.values, constant=True)[0] for case in contrib.CASES]
    larger += [contrib.one_node(*case.values)[0] for case in contrib.CASES]
    larger += [serialized(RandomModel(seed, layers=1 + seed % 3).source) for seed in range(80)]
    yield from (each for each in larger if len(each) <= most_bytes)
