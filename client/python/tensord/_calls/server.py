"""The calls that describe the server."""

import numpy as np
import numpy.typing as npt

from tensord._dtypes import dtype_name
from tensord._exchange import Caller, Exchange, Steps, ask
from tensord.v1 import tensor_service_pb2 as pb


def ops(
    self: Caller,
    op: str = "",
    *,
    device: str = "",
    dtype: npt.DTypeLike | None = None,
    timeout: float | None = None,
) -> Steps[list[pb.OpInfo]]:
    """Describes the operators; each argument narrows the list."""
    request = pb.ListOpsRequest(op=op, device=device)
    if dtype is not None:
        request.dtype = dtype if isinstance(dtype, str) else dtype_name(np.dtype(dtype))
    reply = yield Exchange("ListOps", request.SerializeToString(), False, needs_key=False)
    return [*pb.ListOpsResponse.FromString(reply).ops]


def info(self: Caller, *, timeout: float | None = None) -> Steps[pb.GetServerInfoResponse]:
    """Returns the server's version, devices and limits."""
    return (yield from ask("GetServerInfo", pb.GetServerInfoRequest(), pb.GetServerInfoResponse))
