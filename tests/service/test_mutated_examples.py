"""Every operator's example, changed at random: it runs or is refused, and the server lives."""

import zlib

import grpc
import numpy as np
import pytest

import wire
from tensord import DTYPES
from tensord.v1 import tensor_service_pb2 as pb

TRIALS = 25
NUMBERS = [0, 1, -1, 2, -2, 3, 5, 17, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), -(2**40)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e30, -1e30, np.nan, np.inf, -np.inf]
REFUSALS = {
    grpc.StatusCode[name] for name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "UNIMPLEMENTED")
}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def change_tensor(rng, message, stub):
    if not (message.HasField("values") or message.data):
        return
    unnamed = pb.Tensor()
    unnamed.CopyFrom(message)
    unnamed.name = ""
    x = wire.run_one(stub, op="identity", inputs=[unnamed]).copy()
    if not message.dtype and x.dtype == np.float32 and (x == x.round()).all() and rng.integers(2):
        x = x.astype(np.int64)
    shape, kind = list(x.shape), rng.integers(7)
    if kind == 0:
        x = x.astype(pick(rng, list(DTYPES.values())))
    elif kind == 1 and x.size and x.dtype in (np.int64, np.float32):
        x.flat[rng.integers(x.size)] = pick(rng, NUMBERS if x.dtype == np.int64 else REALS)
    elif kind == 2:
        x = x.reshape([1] * min(pick(rng, [1, 16]), 16 - x.ndim) + shape)
    elif kind == 3 and shape and x.size:
        x = x[0]
    elif shape:
        axis = rng.integers(x.ndim)
        shape[axis] = pick(rng, [0, 0, 1, 2, 7])
        x = np.resize(x, shape)
        if x.size == 0 and kind == 4:
            shape = [size and pick(rng, [size, 2**31, 2**60]) for size in shape]
            message.CopyFrom(pb.Tensor(name=message.name, dtype=x.dtype.name, shape=shape))
            return
    message.CopyFrom(wire.tensor(np.asarray(x), name=message.name))


def change_attribute(rng, value):
    def number():
        whole = pick(rng, NUMBERS)
        return whole if abs(whole) < 2**53 else str(whole)

    if value.HasField("list_value") and value.list_value.values and rng.integers(3):
        value.list_value[int(rng.integers(len(value.list_value)))] = number()
    elif value.HasField("list_value") or rng.integers(4) == 0:
        items = [number() for _ in range(pick(rng, [0, 1, 2, 2, 3, 4]))]
        value.list_value.Clear()
        value.list_value.SetInParent()
        value.list_value.extend(items)
    elif isinstance(item := number(), str):
        value.string_value = item
    else:
        value.number_value = item


def mutated(rng, op, stub):
    request = pb.RunRequest()
    request.CopyFrom(op.example)
    request.encoding = "data"
    # Positions before these are taken by the example's inputs.
    settings = [parameter.name for parameter in op.parameters[len(request.inputs) :]]
    for _ in range(pick(rng, [1, 1, 2, 3])):
        if request.op and settings and (rng.integers(2) or not request.inputs):
            change_attribute(rng, request.attrs[pick(rng, settings)])
        elif request.inputs:
            change_tensor(rng, pick(rng, request.inputs), stub)
    if request.op and "..." not in op.outputs and rng.integers(2):
        request.outputs.extend(op.outputs)
    return request


def check_operator(server, op, seed, trials, device):
    """Returns how many of the runs succeeded."""
    rng = np.random.default_rng([seed, zlib.crc32(op.name.encode())])
    succeeded = 0
    for _ in range(trials):
        with np.errstate(all="ignore"):
            request = mutated(rng, op, server.stub)
        request.device = device
        error = server.stub.Run.future(request, 20).exception()
        succeeded += error is None
        assert error is None or error.code() in REFUSALS, f"{error}\n{request}\n{server.log()}"
    return succeeded


@pytest.mark.parametrize(
    ("program", "device", "trials"), [("tensord", "cpu", TRIALS), ("tensord-emulated", "cuda", 4)]
)
def test_changed_examples_run_or_are_refused(start_server, program, device, trials):
    flags = ("--max-memory", "32MiB", "--max-gpu-memory", "1MiB", "--max-iterations", 100)
    server = start_server(*flags, program=program)
    ops = server.client.ops()
    succeeded = sum(check_operator(server, op, 0, trials, device) for op in ops)
    assert 0.1 < succeeded / (trials * len(ops)) < 0.9
