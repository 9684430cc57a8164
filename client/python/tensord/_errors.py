"""One exception class for each gRPC status."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import grpc
from google.protobuf.message import DecodeError

from tensord.v1 import status_pb2
from tensord.v1 import tensor_service_pb2 as pb


class TensordError(Exception):
    """A failed call.

    `reason` ("INDEX_OUT_OF_RANGE") and `subject` ("ids") are for programs to act on. Both are empty
    when the failure did not come from the server, as with a lost connection.
    """

    code: ClassVar[grpc.StatusCode]

    def __init__(self, message: str, reason: str = "", subject: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason
        self.subject = subject


class CancelledError(TensordError):
    """The call was cancelled."""

    code = grpc.StatusCode.CANCELLED


class UnknownError(TensordError):
    """A failure that fits no other status."""

    code = grpc.StatusCode.UNKNOWN


class InvalidArgumentError(TensordError, ValueError):
    """The request can never work: a shape, dtype, attribute, index or size is wrong."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class DeadlineExceededError(TensordError):
    """The timeout passed. The call may still have taken effect."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class NotFoundError(TensordError, LookupError):
    """There is no such operator or tensor."""

    code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(TensordError):
    """What the call would create is there already."""

    code = grpc.StatusCode.ALREADY_EXISTS


class PermissionDeniedError(TensordError):
    """The caller may not do this."""

    code = grpc.StatusCode.PERMISSION_DENIED


class ResourceExhaustedError(TensordError):
    """The request is past a limit; the message names its flag."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class FailedPreconditionError(TensordError):
    """This server lacks what was asked for, such as a GPU."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class AbortedError(TensordError):
    """A resident tensor does not have the version that was asked for."""

    code = grpc.StatusCode.ABORTED


class OutOfRangeError(TensordError):
    """The call went past the end of something."""

    code = grpc.StatusCode.OUT_OF_RANGE


class UnimplementedError(TensordError):
    """The request is valid, but there is no kernel for this dtype or device."""

    code = grpc.StatusCode.UNIMPLEMENTED


class InternalError(TensordError):
    """The server or a device failed, or a reply broke the protocol."""

    code = grpc.StatusCode.INTERNAL


class UnavailableError(TensordError):
    """Overloaded, draining or unreachable. If `reason` is set, nothing ran."""

    code = grpc.StatusCode.UNAVAILABLE


class DataLossError(TensordError):
    """Data was lost or corrupted."""

    code = grpc.StatusCode.DATA_LOSS


class UnauthenticatedError(TensordError):
    """The caller's credentials are missing or wrong."""

    code = grpc.StatusCode.UNAUTHENTICATED


_BY_NUMBER = {error.code.value[0]: error for error in TensordError.__subclasses__()}

# A proxy that loses its replica within a call resets the stream, which gRPC reports in these ways.
_OF_A_RESET = (grpc.StatusCode.CANCELLED, grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)
_RESET = re.compile("Received RST_STREAM|Data frame with END_STREAM flag received")


class LostError(NotFoundError):
    """What this client stored has gone with its server, or is on a replica that it cannot reach."""


class ReplicasError(TensordError):
    """A call to all replicas failed on some. It has the `errors` and the `results` by address."""

    code = grpc.StatusCode.UNKNOWN

    def __init__(self, results: Mapping[str, Any], errors: Mapping[str, TensordError]) -> None:
        lines = [f"{len(errors)} of {len(errors) + len(results)} replicas failed"]
        lines += [f"  {address}: {error}" for address, error in errors.items()]
        lines += [f"  {address}: succeeded" for address in results]
        super().__init__("\n".join(lines), "REPLICAS_FAILED")
        self.results = dict(results)
        self.errors = dict(errors)

    def __reduce__(self) -> Any:
        return type(self), (self.results, self.errors)


def from_message(error: pb.Error) -> TensordError:
    return _BY_NUMBER.get(error.code, UnknownError)(error.message, error.reason, error.subject)


def from_rpc_error(failure: grpc.RpcError) -> TensordError:
    call: Any = failure
    detail = pb.Error()
    trailers = call.trailing_metadata() or ()
    trailer = next((value for key, value in trailers if key == "grpc-status-details-bin"), b"")
    try:
        for packed in status_pb2.StatusDetails.FromString(trailer).details:
            packed.Unpack(detail)
    except DecodeError:
        detail.Clear()  # The status still says what went wrong.
    detail.code, detail.message = call.code().value[0], call.details() or call.code().name
    if not detail.reason and call.code() in _OF_A_RESET and _RESET.search(detail.message):
        return UnavailableError(f"the connection was lost on the way: {detail.message}")
    return from_message(detail)
