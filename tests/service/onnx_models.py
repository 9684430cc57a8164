"""Small ONNX models for tests, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

node = helper.make_node


def _values(values):
    """Takes names, or a dict from each name to an example array or to its ValueInfoProto's type."""
    for name in values:
        like = values[name] if isinstance(values, dict) else None
        if isinstance(like, np.ndarray):
            dtype = helper.np_dtype_to_tensor_dtype(like.dtype)
            like = helper.make_tensor_type_proto(dtype, like.shape)
        yield onnx.ValueInfoProto(name=name, type=like)


def graph(nodes, inputs, outputs, initializers=None):
    tensors = [
        value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(value, name)
        for name, value in (initializers or {}).items()
    ]
    return helper.make_graph(nodes, "graph", list(_values(inputs)), list(_values(outputs)), tensors)


def model(nodes, inputs, outputs, initializers=None, opset=21, functions=()):
    return helper.make_model(
        graph(nodes, inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid("", opset)],
        functions=functions,
        ir_version=10,
    )


def onnx_runtime(source, inputs):
    """Returns ONNX Runtime's results for the model as written, with no fusions of its own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(source.SerializeToString(), options).run(None, inputs)
