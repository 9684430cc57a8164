"""What is timed: each operator's inputs, and the fastest known way to do it in each peer."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from engine import Array, aligned

Call = Callable[[], Any]

# Calls take turns through this many bytes of rows, or a repeated lookup would only read the cache.
ROTATION_BYTES = 128 << 20
MOST_VARIANTS = 8192
BAG_LENGTH = 16


@dataclass
class Workload:
    op: str
    # The last input has one more axis in front, which lists its variants.
    inputs: list[Array]
    attrs: dict[str, float]
    # For each peer, one call for each variant.
    peers: dict[str, list[Call]]
    # Of the output; for embedding_bag, of the rows that are read.
    size: int
    tolerance: float = 0
    # Whether it reads and writes in order, so that memcpy is its measure.
    sequential: bool = False


def random_floats(*shape: int) -> Array:
    values = aligned(shape)
    np.random.default_rng(1).random(out=values, dtype=np.float32)
    return values


@functools.lru_cache(maxsize=1)
def table(rows: int, width: int) -> Array:
    return random_floats(rows, width)


def random_ids(rows: int, zipf: bool, count: int, size: int) -> Array:
    random = np.random.default_rng(2)
    shape = (min(MOST_VARIANTS, max(1, ROTATION_BYTES // size)), count)
    if not zipf:
        return random.integers(rows, size=shape)
    # The row of rank k is drawn in proportion to 1 / k, and ranks lie anywhere in the table.
    shares = np.cumsum(1 / np.arange(1, rows + 1))
    ids: Array = random.permutation(rows)[shares.searchsorted(random.random(shape) * shares[-1])]
    return ids


def onnx_calls(
    nodes: Sequence[Any],
    feeds: Sequence[Mapping[str, Array]],
    constants: Mapping[str, Array] | None = None,
) -> list[Call]:
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds[0].items()
    ]
    names = list(nodes[-1].output)
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
    stored = [onnx.numpy_helper.from_array(x, name) for name, x in (constants or {}).items()]
    graph = helper.make_graph(nodes, "bench", inputs, outputs, stored)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [partial(session.run, names, feed) for feed in feeds]


node = onnx.helper.make_node


def lookup_table(rows: int, width: int, zipf: bool, size: int) -> Workload:
    w = table(rows, width)
    count = max(1, size // w[0].nbytes)
    ids = random_ids(rows, zipf, count, size)
    torch_w = torch.from_numpy(w)
    peers: dict[str, list[Call]] = {
        "PyTorch": [partial(torch.embedding, torch_w, i) for i in torch.from_numpy(ids)],
        "ONNX Runtime": onnx_calls(
            [node("Gather", ["w", "ids"], ["y"])], [{"w": w, "ids": i} for i in ids]
        ),
        "NumPy": [partial(w.take, i, 0) for i in ids],
    }
    return Workload("lookup_table", [w, ids], {}, peers, count * w[0].nbytes)


def embedding_bag(rows: int, width: int, zipf: bool, size: int) -> Workload:
    """Sums bags of one length, since ONNX Runtime and NumPy have no quick way with ragged ones."""
    w = table(rows, width)
    count = max(1, size // w[0].nbytes)
    length = min(BAG_LENGTH, count)
    count -= count % length
    ids = random_ids(rows, zipf, count, size).reshape(-1, count // length, length)
    torch_w, offsets = torch.from_numpy(w), torch.arange(0, count + 1, length)

    def with_torch(flat_ids: Any) -> Any:
        return torch.embedding_bag(torch_w, flat_ids, offsets, False, 0, False, None, True)[0]

    def with_numpy(bags: Array) -> Any:
        return np.add.reduce(w.take(bags, 0), 1)

    nodes = [
        node("Gather", ["w", "ids"], ["rows"]),
        node("ReduceSum", ["rows", "axes"], ["y"], keepdims=0),
    ]
    peers: dict[str, list[Call]] = {
        "PyTorch": [partial(with_torch, i) for i in torch.from_numpy(ids).flatten(1)],
        "ONNX Runtime": onnx_calls(
            nodes, [{"w": w, "ids": i} for i in ids], {"axes": np.array([1])}
        ),
        "NumPy": [partial(with_numpy, i) for i in ids],
    }
    return Workload("embedding_bag", [w, ids], {}, peers, count * w[0].nbytes, tolerance=1e-5)


def scale(size: int) -> Workload:
    """With no bias, which would cost the peers a second pass."""
    x = random_floats(max(1, size // 4))
    factor = np.array(0.5, np.float32)
    peers: dict[str, list[Call]] = {
        "PyTorch": [partial(torch.mul, torch.from_numpy(x), torch.from_numpy(factor))],
        "ONNX Runtime": onnx_calls([node("Mul", ["x", "k"], ["y"])], [{"x": x}], {"k": factor}),
        "NumPy": [partial(np.multiply, x, factor)],
    }
    return Workload("scale", [x[None]], {"scale": 0.5}, peers, x.nbytes, sequential=True)


def split(width: int, parts: int, size: int) -> Workload:
    x = random_floats(max(1, size // (4 * width)), width)
    sizes = [width // parts] * parts
    views = np.split(x, parts, axis=1)
    outputs = [f"y{i}" for i in range(parts)]
    peers: dict[str, list[Call]] = {
        "PyTorch": [partial(torch.split_with_sizes_copy, torch.from_numpy(x), sizes, 1)],
        "ONNX Runtime": onnx_calls(
            [node("Split", ["x"], outputs, axis=1, num_outputs=parts)], [{"x": x}]
        ),
        "NumPy": [lambda: [view.copy() for view in views]],
    }
    return Workload(
        "split", [x[None]], {"axis": 1, "num_splits": parts}, peers, x.nbytes, sequential=True
    )


def unzip(length: int, size: int) -> Workload:
    """Sequences are from half a row to a whole row long."""
    rows = max(1, size // (4 * length))
    lengths = np.random.default_rng(3).integers(length // 2, length + 1, rows)
    lod = np.concatenate([[0], np.cumsum(lengths)])
    x = random_floats(lod[-1])
    columns = np.arange(length)
    torch_x, torch_lod, torch_columns = map(torch.from_numpy, (x, lod, columns))

    # Many times faster than padding a nested or a jagged tensor.
    def with_torch() -> Any:
        inside = torch_columns < torch_lod.diff()[:, None]
        return torch.zeros(rows, length).masked_scatter_(inside, torch_x)

    def with_numpy() -> Array:
        y = np.zeros((rows, length), np.float32)
        y[columns < (lod[1:] - lod[:-1])[:, None]] = x
        return y

    nodes = [
        node("Add", ["starts", "columns"], ["at"]),
        node("Less", ["at", "ends"], ["inside"]),
        node("Where", ["inside", "at", "first"], ["safe"]),
        node("Gather", ["x", "safe"], ["values"]),
        node("Where", ["inside", "values", "zero"], ["y"]),
    ]
    constants = {"columns": columns, "first": np.array(0), "zero": np.array(0, np.float32)}
    feed = {"x": x, "starts": lod[:-1, None], "ends": lod[1:, None]}
    peers: dict[str, list[Call]] = {
        "PyTorch": [with_torch],
        "ONNX Runtime": onnx_calls(nodes, [feed], constants),
        "NumPy": [with_numpy],
    }
    return Workload(
        "unzip", [x, lod[None]], {"len": length}, peers, 4 * rows * length, sequential=True
    )


def workloads(odd_shapes: bool) -> dict[str, Callable[[int], Workload]]:
    """By name; each takes a size in bytes. The odd shapes are a check on the tuning."""
    tables = {"1M x 64": (1_000_000, 64), "30k x 384": (30_000, 384)}
    if odd_shapes:
        tables = {"3M x 10": (3_000_000, 10), "400k x 100": (400_000, 100), "9k x 4k": (9000, 4096)}
    found: dict[str, Callable[[int], Workload]] = {}
    for label, (rows, width) in tables.items():
        for make in (lookup_table, embedding_bag):
            for ids in ("uniform",) if odd_shapes else ("uniform", "Zipf"):
                found[f"{make.__name__} {label} {ids}"] = partial(make, rows, width, ids == "Zipf")
    found["scale"] = scale
    for width, parts in ((3, 3), (150, 3), (3072, 3), (512, 32)) if odd_shapes else ((256, 4),):
        found[f"split {width} in {parts}"] = partial(split, width, parts)
    for length in (10, 50, 1000) if odd_shapes else (64,):
        found[f"unzip to {length}"] = partial(unzip, length)
    return found
