"""Speaks the protocol directly, for tests of what the client hides or would never send."""

import contextlib
import queue

import grpc
import numpy as np
import pytest
from google.protobuf import json_format

from harness import PATIENCE
from tensord import DTYPES
from tensord.v1 import status_pb2
from tensord.v1 import tensor_service_pb2 as pb

MIB = 1 << 20


def request(**fields):
    """Returns a RunRequest from its JSON form; inputs may also be arrays or Tensor messages."""
    inputs = fields.pop("inputs", ())
    message = json_format.ParseDict(fields, pb.RunRequest())
    message.inputs.extend(map(tensor, inputs))
    return message


def tensor(source, **fields):
    if isinstance(source, np.ndarray):
        return pb.Tensor(
            dtype=source.dtype.name, shape=source.shape, data=source.tobytes(), **fields
        )
    if isinstance(source, dict):
        return json_format.ParseDict(source, pb.Tensor(**fields))
    return source


def chunked(source, **fields):
    return pb.Tensor(dtype=source.dtype.name, shape=source.shape, chunked=True, **fields)


def values(message):
    return json_format.MessageToDict(message.values)


def array(message):
    """Decodes a tensor that holds `values` or `data`."""
    dtype = DTYPES[message.dtype]
    if not message.HasField("values"):
        return np.frombuffer(message.data, dtype).reshape(message.shape)
    parse = {"i": int, "u": int, "b": bool}.get(dtype.kind, float)
    elements = np.array(values(message), object).reshape(-1)
    return np.array([parse(element) for element in elements], dtype).reshape(message.shape)


def run(stub, timeout=PATIENCE, **fields):
    return stub.Run(request(**fields), timeout)


def run_one(stub, **fields):
    """Returns the only output of a run, as an array."""
    (output,) = run(stub, **fields).outputs
    return array(output)


def detail(failure):
    """Returns the Error of a failed call, having checked that it agrees with the status."""
    trailer = dict(failure.trailing_metadata()).get("grpc-status-details-bin")
    assert trailer, f"{failure.code().name} came without a detail: {failure.details()}"
    status, error = status_pb2.StatusDetails.FromString(trailer), pb.Error()
    (packed,) = status.details
    assert packed.Unpack(error)
    assert status.code == error.code == failure.code().value[0]
    assert status.message == error.message == failure.details()
    return error


def check_error(error, code, *fragments):
    assert error.code == grpc.StatusCode[code].value[0], error
    assert error.reason.isupper()
    assert 0 < len(error.message.encode()) <= 2048
    for fragment in fragments:
        assert fragment in error.message


@contextlib.contextmanager
def refused(code, *fragments):
    """Expects a call to fail with this status, and these words in its message. Yields its Error."""
    error = pb.Error()
    with pytest.raises(grpc.RpcError) as caught:
        yield error
    assert caught.value.code().name == code, caught.value.details()
    error.CopyFrom(detail(caught.value))
    check_error(error, code, *fragments)


def runs(*requests, **fields):
    return pb.RunStreamRequest(runs=requests, **fields)


def chunks(data, size=MIB, message_type=pb.RunStreamRequest):
    return [message_type(chunk=data[at : at + size]) for at in range(0, len(data), size)]


def results(replies):
    """Yields each result of a stream once whole, with its chunks moved into `data`."""
    pending, missing, received = [], 0, bytearray()
    for reply in replies:
        assert reply.ByteSize() <= 4 * MIB
        if reply.results:
            assert not pending, "results came before the chunks of earlier ones"
            pending = list(reply.results)
            outputs = [output for result in pending for output in result.outputs if output.chunked]
            missing = sum(map(size_of, outputs))
        received += reply.chunk
        assert len(received) <= missing, "surplus bytes"
        if len(received) == missing:
            for output in outputs:
                output.data = bytes(received[: size_of(output)])
                del received[: size_of(output)]
            yield from pending
            pending, missing, outputs = [], 0, []
    assert not pending, "missing bytes"


def size_of(message):
    return int(np.prod(message.shape)) * DTYPES[message.dtype].itemsize


def stream(stub, *messages):
    """Sends these messages on one RunStream call, and returns all its results."""
    return list(results(stub.RunStream(iter(messages), PATIENCE)))


class OpenCall:
    """A call that stays open for more messages: `OpenCall(stub.RunStream)`."""

    def __init__(self, method, *messages, timeout=PATIENCE):
        self._outbox = queue.SimpleQueue()
        self.send(*messages)
        self.call = getattr(method, "future", method)(iter(self._outbox.get, None), timeout)
        self._results = results(self.call)

    def send(self, *messages):
        for message in messages:
            self._outbox.put(message)

    def next_result(self):
        return next(self._results)

    def run(self, **fields):
        self.send(runs(request(**fields)))
        return self.next_result()

    def close(self):
        self._outbox.put(None)

    def finish(self):
        """Ends a RunStream call, and returns the results not yet read."""
        self.close()
        return list(self._results)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.call.cancel()
        self.close()
