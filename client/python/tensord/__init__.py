"""Client for tensord, a tensor-operation server.

>>> c = tensord.connect("localhost:50051")
>>> c.run("scale", np.arange(4.0), scale=0.5)
array([0. , 0.5, 1. , 1.5])
"""

from tensord import aio, xp
from tensord._client import Client, Replicas, connect, connect_replicas
from tensord._connection import Tls
from tensord._dtypes import DTYPES
from tensord._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    LostError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ReplicasError,
    ResourceExhaustedError,
    TensordError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
    UnknownError,
)
from tensord._graph import Graph, Node, Spec
from tensord._lazy.evaluate import compute, explain, keep
from tensord._lazy.expr import TracingError
from tensord._lazy.tracing import TracedFunction
from tensord._program import Explanation, Program
from tensord._remote import Ref, RemoteArray
from tensord._shared.pool import SharedMemory

__version__ = "0.1.0"

__all__ = [
    "DTYPES",
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Explanation",
    "FailedPreconditionError",
    "Graph",
    "InternalError",
    "InvalidArgumentError",
    "LostError",
    "Node",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Program",
    "Ref",
    "RemoteArray",
    "Replicas",
    "ReplicasError",
    "ResourceExhaustedError",
    "SharedMemory",
    "Spec",
    "TensordError",
    "Tls",
    "TracedFunction",
    "TracingError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "aio",
    "compute",
    "connect",
    "connect_replicas",
    "explain",
    "keep",
    "xp",
]
