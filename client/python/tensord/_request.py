"""Python's arguments as the parts of a RunRequest."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf import struct_pb2

from tensord._dtypes import as_array, dtype_name
from tensord._remote import Ref, RemoteArray
from tensord._transfer import Upload
from tensord.v1 import tensor_service_pb2 as pb


class Node:
    """One operator in a graph: `Node("scale", "x", "y", scale=2)`.

    `inputs` and `outputs` are a name or several; an empty name skips an optional input.
    """

    def __init__(
        self, op: str, inputs: str | Sequence[str], outputs: str | Sequence[str], /, **attrs: Any
    ) -> None:
        self.op = op
        self.inputs = names(inputs)
        self.outputs = names(outputs)
        self.attrs = attrs

    def __repr__(self) -> str:
        attrs = "".join(f", {name}={value!r}" for name, value in self.attrs.items())
        return f"Node({self.op!r}, {self.inputs}, {self.outputs}{attrs})"


def names(one_or_several: str | Sequence[str]) -> list[str]:
    return [one_or_several] if isinstance(one_or_several, str) else list(one_or_several)


def is_tensor(value: object) -> bool:
    """Whether a keyword argument travels as an input rather than as an attribute."""
    if isinstance(value, np.generic | type):
        return False
    return isinstance(value, Ref) or hasattr(value, "__array__")


def add_input(request: pb.RunRequest, name: str, value: object, upload: Upload) -> None:
    tensor = request.inputs.add(name=name)
    if isinstance(value, RemoteArray):
        tensor.ref = value.name
    elif isinstance(value, Ref):
        tensor.ref, tensor.version = value.name, value.version
    elif value is not None:
        upload.describe(as_array(value), tensor)


def add_node(request: pb.RunRequest, node: Node) -> None:
    message = request.nodes.add(op=node.op, inputs=node.inputs, outputs=node.outputs)
    set_attrs(message, node.attrs)


def set_attrs(message: pb.RunRequest | pb.Node, attrs: Mapping[str, Any]) -> None:
    for name, value in attrs.items():
        if value is not None:
            _set_value(message.attrs[name], value, name)


def _set_value(target: struct_pb2.Value, value: object, name: str) -> None:
    if isinstance(value, np.generic | np.ndarray):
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
