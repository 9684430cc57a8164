"""Python's arguments as the parts of a request."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import struct_pb2

from tensord._dtypes import as_array, dtype_name
from tensord._graph import Graph, Node, Spec
from tensord._numbers import typed_like_tensors
from tensord._program import Program
from tensord._remote import Ref, RemoteArray
from tensord._transfer import ALL_INLINE, Upload
from tensord.v1 import tensor_service_pb2 as pb

Runnable = str | Sequence[Node] | Program

PLAIN = (bool, int, float, str)
#: Given a list, as NumPy's functions are, these would return it stacked and otherwise unchanged.
_OF_SEVERAL = frozenset(("concat", "max", "mean", "min", "sum"))


def describe(
    request: pb.RunRequest,
    op: Runnable,
    inputs: Sequence[object],
    parameters: Mapping[str, Any],
    room: int,
) -> Upload:
    """Writes what to run, and its arguments, into `request`, with up to `room` of their bytes."""
    if isinstance(op, str):
        request.op = op
        if op in _OF_SEVERAL and len(inputs) == 1 and _lists_arrays(inputs[0]):
            raise TypeError(
                f"{op} would take this list for one stacked tensor; pass each array as an "
                f'argument, as in run("{op}", *arrays)'
            )
        if len(inputs) > 1:
            inputs = typed_like_tensors(op, inputs)
    elif isinstance(op, Program):
        request.program = op.name
        request.model_version = op.model_version if op.pinned else 0
        places = (name for name in op.inputs if name not in parameters)
        inputs = [op.typed(next(places, ""), value) for value in inputs]
        parameters = {name: op.typed(name, value) for name, value in parameters.items()}
    else:
        for node in op:
            add_node(request, node)
    upload = Upload(room)
    for value in inputs:
        set_tensor(request.inputs.add(), value, upload)
    for name, value in parameters.items():
        if isinstance(op, str) and type(value) in PLAIN:
            _set_value(request.attrs[name], value, name)
        elif not isinstance(op, str) or is_tensor(value):
            set_tensor(request.inputs.add(name=name), value, upload)
        else:
            set_attrs(request, {name: value})
    return upload


def _lists_arrays(value: object) -> bool:
    return isinstance(value, list | tuple) and any(map(is_tensor, value))


def is_tensor(value: object) -> bool:
    """Whether a keyword argument travels as an input rather than as an attribute."""
    if isinstance(value, np.generic | type):
        return False
    return isinstance(value, Ref) or hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def set_tensor(tensor: pb.Tensor, value: object, upload: Upload) -> None:
    if type(value) is np.ndarray:
        upload.describe(value, tensor)
    elif isinstance(value, Ref | RemoteArray):
        if not value.describe(tensor):
            upload.defer(value, tensor)
    elif value is not None:
        upload.describe(as_array(value), tensor)


def add_node(parent: pb.RunRequest | pb.Graph, node: Node) -> None:
    message = parent.nodes.add(op=node.op, inputs=node.inputs, outputs=node.outputs)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            set_graph(message.graphs[name], value)
        elif is_tensor(value):
            set_tensor(message.tensors[name], value, Upload(ALL_INLINE))
        else:
            set_attrs(message, {name: value})


def set_graph(message: pb.Graph, graph: Graph) -> None:
    message.SetInParent()
    for name, spec in graph.inputs.items():
        _set_spec(message.inputs.add(name=name), spec)
    for name, value in graph.constants.items():
        set_tensor(message.constants.add(name=name), value, Upload(ALL_INLINE))
    for node in graph.nodes:
        add_node(message, node)
    message.outputs.extend(graph.outputs)


def _set_spec(info: pb.TensorInfo, spec: Spec) -> None:
    if spec.dtype is not None:
        info.dtype = spec.dtype if isinstance(spec.dtype, str) else dtype_name(np.dtype(spec.dtype))
    info.any_rank = spec.shape is None
    for size in () if spec.shape is None else spec.shape:
        info.shape.append(-1 if size is None or isinstance(size, str) else size)
        info.axis_names.append(size if isinstance(size, str) else "")


def set_attrs(message: pb.RunRequest | pb.Node, attrs: Mapping[str, Any]) -> None:
    for name, value in attrs.items():
        if value is not None:
            _set_value(message.attrs[name], value, name)


def _set_value(target: struct_pb2.Value, value: object, name: str) -> None:
    if type(value) not in PLAIN and isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, str):
        target.string_value = value
    elif isinstance(value, int):
        # A double would round it.
        if abs(value) >= 2**53:
            target.string_value = str(value)
        else:
            target.number_value = value
    elif isinstance(value, float):
        if math.isnan(value):
            target.string_value = "NaN"
        elif math.isinf(value):
            target.string_value = "Infinity" if value > 0 else "-Infinity"
        else:
            target.number_value = value
    elif isinstance(value, list | tuple | range):
        target.list_value.SetInParent()
        for item in value:
            _set_value(target.list_value.values.add(), item, name)
    elif isinstance(value, np.dtype | type):
        target.string_value = dtype_name(np.dtype(value))
    else:
        raise TypeError(
            f"{name} must be a number, a string, a dtype or a list, not {type(value).__name__}"
        )
