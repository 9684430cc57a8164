"""Writes the files of a --model-dir, and asks a server what became of them."""

import json
import os

import numpy as np
import onnx
from onnx import helper

from harness import wait_until
from onnx_models import model, node

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


def write(path, content):
    """Replaces the file at one instant."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(".next")
    hidden.write_bytes(content.encode() if isinstance(content, str) else content)
    os.replace(hidden, path)


def times(factor, shape=("n", 3)):
    """The bytes of an ONNX model: y = x * factor."""
    like = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape)
    weights = {"factor": np.array(factor, np.float32)}
    nodes = [node("Mul", ["x", "factor"], ["y"])]
    return model(nodes, {"x": like}, {"y": like}, weights).SerializeToString()


def graph_times(factor, **settings):
    """The same as JSON: a Graph, or with `settings` a LoadProgramRequest."""
    graph = {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [-1, 3]}],
        "nodes": [{"op": "scale", "inputs": ["x"], "outputs": ["y"], "attrs": {"scale": factor}}],
    }
    return json.dumps({"graph": graph, **settings} if settings else graph, indent=1)


def factor_of(client, name, model_version=0):
    y = client.program(name, model_version)(X)
    np.testing.assert_array_equal(y, X * y[0, 0], strict=True)
    return y[0, 0]


def states(models):
    return {(each.name, each.model_version): each.state for each in models}


def status(client, name):
    (found,) = (each for each in client.list_models() if each.name == name)
    return found


def wait_for_log(server, text):
    wait_until(lambda: text in server.log(), f"the log says {text!r}")
