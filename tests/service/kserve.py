"""What the tests of the KServe protocol share. They speak through Triton's own client."""

import contextlib
import queue

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness import PATIENCE
from tensord import Graph, Node, Spec

W = np.arange(12, dtype=np.float32).reshape(3, 4)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
BIAS = np.float32([[1], [2]])
LINEAR = Graph(
    {"x": Spec("float32", ("batch", 3)), "bias": Spec("float32", ("batch", 1))},
    [Node("matmul", ["x", "w"], "product"), Node("add", ["product", "bias"], "y")],
    ["y", "product"],
    constants={"w": W},
)
ECHO = Graph("x", [Node("identity", "x", "y")])
LOOKUP = Graph(
    {"ids": Spec("int64", ("batch",))},
    [Node("lookup_table", ["w", "ids"], "y")],
    constants={"w": W},
)
# With ENDLESS_IDS, 5 x 10^11 additions, which no test waits for.
BAGS = Graph(
    {"ids": Spec("int32", (None, None))},
    [Node("embedding_bag", ["w", "ids"], "y")],
    constants={"w": np.ones((1, 1 << 17), np.float16)},
)
ENDLESS_IDS = np.zeros((16, 1 << 18), np.int32)


def load_all(client):
    client.load("linear", LINEAR, max_batch=4)
    client.load("echo", ECHO)
    client.load("lookup", LOOKUP, max_batch=8)
    client.load("bags", BAGS)


def connect(server):
    return triton.InferenceServerClient(server.address)


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def wanted(*names, **options):
    return [triton.InferRequestedOutput(name, **options) for name in names]


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@contextlib.contextmanager
def refused(code, *fragments):
    """Expects Triton's client or a stub to fail with this status, and these words."""
    with pytest.raises((InferenceServerException, triton.grpc.RpcError)) as caught:
        yield
    error = caught.value
    if isinstance(error, InferenceServerException):
        status, message = error.status(), error.message()
    else:
        status, message = str(error.code()), error.details()
    assert status == f"StatusCode.{code}", message
    for fragment in fragments:
        assert fragment in message


@contextlib.contextmanager
def stream(client, **options):
    """Starts the client's stream. Yields a function that gives the next (result, error)."""
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put((result, error)), **options)
    try:
        yield lambda: replies.get(timeout=PATIENCE)
    finally:
        client.stop_stream(cancel_requests=True)


def request(model, *tensors, **fields):
    """A ModelInferRequest, for what the client would never send."""
    return service_pb2.ModelInferRequest(model_name=model, inputs=tensors, **fields)


def tensor(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents or None}
