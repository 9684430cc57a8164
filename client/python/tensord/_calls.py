"""What each call sends and makes of its replies, for the blocking and the asyncio client alike.

A call is a generator that does no I/O: it yields an Exchange, and is sent the reply or thrown the
error. The client that drives it reads `timeout`, which covers all its exchanges and their retries.
"""

import builtins
import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import numpy.typing as npt
from google.protobuf.message import Message

from tensord import _errors, _request
from tensord._custody import ask_folder, explain_missing, explaining, note_stored
from tensord._dtypes import Array, ArrayLike, as_array, dtype_name
from tensord._exchange import Caller, Exchange, Steps
from tensord._graph import Graph, names
from tensord._program import Explanation, OnnxModel, Program, onnx_pieces
from tensord._remote import Named, Ref, RemoteArray, name_of
from tensord._request import Runnable
from tensord._routing import PROGRAM, TENSOR, names_read
from tensord._transfer import CHUNK_BYTES, Download, Upload, field_header, inline_array
from tensord.v1 import tensor_service_pb2 as pb

Input = ArrayLike | Ref | RemoteArray | None
Names = str | Sequence[str]

_Reply = TypeVar("_Reply", bound=Message)
_Outcome = tuple[pb.RunResponse, builtins.list[Any]]

_NONE = ()
_MOST_KINDS_OF_RUN = 4096


def run(
    self: Caller,
    op: Runnable,
    /,
    *inputs: Input,
    outputs: Names | None = None,
    store_as: Names = (),
    release: Named | Sequence[Named] = _NONE,
    idle_seconds: int = 0,
    durable: bool = False,
    device: str = "",
    request_id: str = "",
    timeout: float | None = None,
    **parameters: Any,
) -> Steps[Any]:
    """Runs an operator, a graph given as its nodes, or a loaded program.

    Args:
        inputs: Arrays and resident tensors, by position. None skips an optional one.
        outputs: The values wanted; by default the operator's, the last node's or the program's.
        store_as: Names under which the outputs stay on the server; "" returns that one.
        release: Resident tensors to delete if the run succeeds.
        idle_seconds: Deletes what is stored after this long without use.
        durable: Has what is stored on the server's disk first. Its names stay so until deleted.
        device: "cpu", "cuda" or "cuda:1"; by default the server chooses.
        request_id: Appears in the server's log.
        parameters: The operator's parameters, or the inputs of a graph or program, by name.

    Returns:
        A NumPy array, or a RemoteArray for a stored output. A tuple of them if there are
        several, if `outputs` is a list, or if the operator gives any number, as split does.
    """
    message = pb.RunStreamRequest(stop_on_error=True)
    request = message.runs.add(encoding="data")
    changes = False
    # `is`, since a remote array compares element by element.
    if (
        outputs
        or store_as
        or release is not _NONE
        or idle_seconds
        or durable
        or device
        or request_id
    ):
        request.durable = durable
        request.outputs.extend(names(outputs or ()))
        request.store_as.extend(names(store_as))
        request.release.extend(map(name_of, [release] if isinstance(release, Named) else release))
        request.idle_seconds, request.device, request.id = idle_seconds, device, request_id
        if any(name.startswith("tmp/") for name in request.store_as):
            raise _errors.InvalidArgumentError(
                'a name that starts with "tmp/" would not outlive this run; choose another'
            )
        changes = any(request.store_as) or bool(request.release)
    upload = _request.describe(request, op, inputs, parameters)
    response, results = yield from _run(self, message, upload, changes)
    if changes:
        self._routing.removed(TENSOR, request.release)
        yield from note_stored(self, TENSOR, filter(None, request.store_as), idle_seconds)
    if outputs is None:
        # The server numbers the outputs of an operator that gives any number: y0, y1, ...
        single = len(results) == 1 and not (
            isinstance(op, str) and response.outputs[0].name == "y0"
        )
    else:
        single = isinstance(outputs, str)
    return results[0] if single else tuple(results)


def explain(
    self: Caller,
    op: Runnable,
    /,
    *inputs: Input,
    run: bool = False,
    outputs: Names = (),
    device: str = "",
    timeout: float | None = None,
    **parameters: Any,
) -> Steps[Explanation]:
    """Says how `run` would carry this out: its kernels, what is fused, and its peak memory.

    With `run=True` it also runs, drops the results, and gives the time of each step.
    """
    message = pb.RunStreamRequest(stop_on_error=True)
    request = message.runs.add(
        outputs=names(outputs), device=device, encoding="data", explain="run" if run else "plan"
    )
    upload = _request.describe(request, op, inputs, parameters)
    response, _ = yield from _run(self, message, upload, changes=False)
    return Explanation(response.explanation)


def load(
    self: Caller,
    name: str,
    source: Graph | str | os.PathLike[str] | bytes | OnnxModel,
    *,
    weights: Mapping[str, Named] | None = None,
    device: str = "",
    max_batch: int = 0,
    precision: str = "",
    durable: bool = False,
    timeout: float | None = None,
) -> Steps[Program]:
    """Compiles a graph or an ONNX model on the server, in place of what `name` held.

    Args:
        source: A Graph; or an ONNX model as its path, its bytes or an `onnx.ModelProto`.
        weights: The resident tensor to use for each of these initializers of the model.
        device: Where it runs unless a run says otherwise.
        max_batch: Above 1, permits joining runs along their first axis.
        precision: "bfloat16", "float16" or "tf32" permits float32 products to use that.
        durable: Has it on the server's disk first. The name stays so until unloaded.
    """
    first = pb.LoadProgramRequest(
        name=name,
        weights={key: name_of(tensor) for key, tensor in (weights or {}).items()},
        device=device,
        max_batch=max_batch,
        precision=precision,
        durable=durable,
    )
    if isinstance(source, Graph):
        _request.set_graph(first.graph, source)
        exchange = Exchange("LoadProgram", first.SerializeToString(), changes=True)
    else:
        size, pieces = onnx_pieces(source)

        def messages() -> Iterator[bytes]:
            head = first.SerializeToString()
            for piece in pieces():
                yield head + field_header(first.ONNX_FIELD_NUMBER, len(piece)) + piece
                head = b""
            if not size:
                yield head

        exchange = Exchange("LoadProgram", messages, changes=True, size=size, label=name)
    reply = yield from explaining(self, exchange)
    yield from note_stored(self, PROGRAM, [name])
    return Program(self, pb.LoadProgramResponse.FromString(reply).program)


def programs(self: Caller, *, timeout: float | None = None) -> Steps[builtins.list[Program]]:
    """Returns the loaded programs, by name and version. All but the highest are pinned."""
    reply = yield from _ask("ListPrograms", pb.ListProgramsRequest(), pb.ListProgramsResponse)
    highest = {info.name: info.model_version for info in reply.programs}
    return [
        Program(self, info, pinned=info.model_version != highest[info.name])
        for info in reply.programs
    ]


def program(
    self: Caller, name: str, model_version: int = 0, *, timeout: float | None = None
) -> Steps[Program]:
    """Returns a handle on a loaded program, pinned to `model_version` unless that is 0."""
    probe = pb.RunStreamRequest(stop_on_error=True)
    probe.runs.add(program=name, model_version=model_version, explain="plan")
    for _ in range(2):
        for found in reversed((yield from programs(self))):
            if found.name == name and model_version in (0, found.model_version):
                found.pinned = model_version != 0
                return found
        # A run's error tells loading from broken and unknown. Without one, it has just come.
        with contextlib.suppress(_errors.InvalidArgumentError):
            yield from _run(self, probe, Upload(), changes=False)
    raise _errors.NotFoundError(f"there is no program {name!r}", "PROGRAM_NOT_FOUND", name)


def unload(self: Caller, program: str | Program, *, timeout: float | None = None) -> Steps[None]:
    """Removes a program. Runs that have begun finish."""
    request = pb.UnloadProgramRequest(name=program if isinstance(program, str) else program.name)
    yield from explaining(self, Exchange("UnloadProgram", request.SerializeToString(), True))
    self._routing.removed(PROGRAM, [request.name])


def list_models(
    self: Caller, *, timeout: float | None = None
) -> Steps[builtins.list[pb.ModelStatus]]:
    """Says what the server found in its --model-dir, and what became of it."""
    reply = yield from _ask("ListModels", pb.ListModelsRequest(), pb.ListModelsResponse)
    return [*reply.models]


def reload_models(
    self: Caller, name: str = "", *, timeout: float | None = None
) -> Steps[builtins.list[pb.ModelStatus]]:
    """Loads what has changed in --model-dir, or only `name`. A broken model raises nothing."""
    request = pb.ReloadModelsRequest(name=name)
    reply = yield from _ask("ReloadModels", request, pb.ReloadModelsResponse, changes=True)
    return [*reply.models]


def put(
    self: Caller,
    name: str,
    array: ArrayLike,
    *,
    device: str = "",
    idle_seconds: int = 0,
    durable: bool = False,
    timeout: float | None = None,
) -> Steps[RemoteArray]:
    """Keeps `array` on the server under `name`, in place of what that held.

    With `durable` it is on the server's disk first, and the name stays so until deleted.
    """
    if not isinstance(name, str):
        raise TypeError(f"put takes a name and then an array, not {type(name).__name__} first")
    if isinstance(array, Ref):
        raise TypeError(f"put takes an array; to copy this one, give it array({array.name!r})")
    if isinstance(array, RemoteArray) and array.device.client is cast(object, self):
        store = functools.partial(
            array.copy().store, name, device=device, idle_seconds=idle_seconds, durable=durable
        )
        stored: RemoteArray = yield lambda timeout: store(timeout=timeout)
        return stored
    request = pb.PutTensorRequest(device=device, idle_seconds=idle_seconds, durable=durable)
    request.tensor.name = name
    upload = Upload()
    upload.describe(as_array(array), request.tensor)
    reply = yield Exchange.uploading(
        "PutTensor", request.SerializeToString(), upload, changes=True, label=name
    )
    yield from note_stored(self, TENSOR, [name], idle_seconds)
    return self._handle(pb.PutTensorResponse.FromString(reply).tensor)


def get(self: Caller, tensor: Named, *, timeout: float | None = None) -> Steps[Array]:
    """Downloads a resident tensor."""

    def read(download: Download) -> Array:
        found = download.first(pb.GetTensorResponse).tensor
        if isinstance(tensor, Ref) and tensor.version not in (0, found.version):
            message = f"{tensor.name!r} has version {found.version}, not {tensor.version}"
            raise _errors.AbortedError(message, "VERSION_MISMATCH", tensor.name)
        return download.array(found)

    request = pb.GetTensorRequest(name=name_of(tensor))
    exchange = Exchange(
        "GetTensor", request.SerializeToString(), changes=False, read=read, label=request.name
    )
    result: Array = yield from explaining(self, exchange)
    return result


def array(self: Caller, name: str, *, timeout: float | None = None) -> Steps[RemoteArray]:
    """Returns a handle on a tensor that is resident already, without downloading it."""
    # Names are sorted, so this one comes before all others that it is a prefix of.
    request = pb.ListTensorsRequest(prefix=name, page_size=1)
    page = yield from _ask("ListTensors", request, pb.ListTensorsResponse)
    if page.tensors and page.tensors[0].name == name:
        return self._handle(page.tensors[0])
    missing = _errors.NotFoundError(f"there is no tensor {name!r}", "TENSOR_NOT_FOUND", name)
    raise (yield from explain_missing(self, missing))


def list(
    self: Caller, prefix: str = "", *, timeout: float | None = None
) -> Steps[builtins.list[RemoteArray]]:
    """Returns the resident tensors whose names start with `prefix`."""
    request = pb.ListTensorsRequest(prefix=prefix)
    found: builtins.list[RemoteArray] = []
    while True:
        page = yield from _ask("ListTensors", request, pb.ListTensorsResponse)
        found += (self._handle(each) for each in page.tensors)
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def delete(
    self: Caller, *tensors: Named, prefix: str = "", timeout: float | None = None
) -> Steps[int]:
    """Deletes these tensors, and all under a non-empty `prefix`. Returns how many existed."""
    request = pb.DeleteTensorsRequest(names=[*map(name_of, tensors)], prefix=prefix)
    reply = yield from _ask("DeleteTensors", request, pb.DeleteTensorsResponse, changes=True)
    self._routing.removed(TENSOR, request.names, prefix)
    return reply.deleted


def ops(
    self: Caller,
    op: str = "",
    *,
    device: str = "",
    dtype: npt.DTypeLike | None = None,
    timeout: float | None = None,
) -> Steps[builtins.list[pb.OpInfo]]:
    """Describes the operators; each argument narrows the list."""
    request = pb.ListOpsRequest(op=op, device=device)
    if dtype is not None:
        request.dtype = dtype if isinstance(dtype, str) else dtype_name(np.dtype(dtype))
    reply = yield Exchange("ListOps", request.SerializeToString(), False, needs_key=False)
    return [*pb.ListOpsResponse.FromString(reply).ops]


def info(self: Caller, *, timeout: float | None = None) -> Steps[pb.GetServerInfoResponse]:
    """Returns the server's version, devices and limits."""
    return (yield from _ask("GetServerInfo", pb.GetServerInfoRequest(), pb.GetServerInfoResponse))


def _ask(
    method: str, request: Message, reply: type[_Reply], *, changes: bool = False
) -> Steps[_Reply]:
    return reply.FromString((yield Exchange(method, request.SerializeToString(), changes)))


def _run(
    caller: Caller, message: pb.RunStreamRequest, upload: Upload, changes: bool
) -> Steps[_Outcome]:
    """Runs on any replica if all that it reads is on each, and else on that of the key."""
    routing = caller._routing
    read = names_read(message.runs[0]) if routing.spreads else None
    if read and routing.should_list_folder(read):
        yield from ask_folder(caller)
    needs_key = routing.needs_key(read)
    try:
        if read and not needs_key and not upload.deferred:
            try:
                return (yield from _send(caller, message, upload, changes, needs_key=False))
            except _errors.NotFoundError as error:
                # A client's own name may look like the folder's, or a model there may read one.
                if error.reason not in ("TENSOR_NOT_FOUND", "PROGRAM_NOT_FOUND"):
                    raise
                needs_key = True
        return (yield from _send(caller, message, upload, changes, needs_key=needs_key))
    except _errors.NotFoundError as error:
        raise (yield from explain_missing(caller, error)) from None


def _send(
    caller: Caller, message: pb.RunStreamRequest, upload: Upload, changes: bool, *, needs_key: bool
) -> Steps[_Outcome]:
    """Runs through RunStream, which returns any size, or through Run, which is a quarter faster.

    A result's size is not known beforehand. Run gets the runs whose like have only ever given
    small results, and only those that change nothing, since a wrong guess means running again.
    """
    if upload.deferred:
        response, arrays = yield lambda timeout: caller._link.run(message, upload, timeout)
        caller._keep_timing(response.timing.SerializeToString())
        return response, [
            _stored(caller, tensor, response.device) if found is None else found
            for tensor, found in zip(response.outputs, arrays, strict=True)
        ]
    request = message.runs[0]
    serialized = request.SerializeToString()
    label = request.op or request.program
    kind = (label, len(serialized).bit_length())
    small, may_guess = caller._gives_small_results, not changes and not upload.chunked
    if may_guess and small.get(kind):
        try:
            reply = yield Exchange("Run", serialized, changes, needs_key=needs_key)
        except _errors.ResourceExhaustedError:
            small[kind] = False
        else:
            if len(reply) > 2 * CHUNK_BYTES:
                small[kind] = False
            response = pb.RunResponse.FromString(reply)
            caller._keep_timing(response.timing.SerializeToString())
            return response, [inline_array(tensor) for tensor in response.outputs]

    def read(download: Download) -> _Outcome:
        (result,) = download.first(pb.RunStreamResponse).results
        if result.HasField("error"):
            raise _errors.from_message(result.error)
        return result, [
            _stored(caller, tensor, result.device) if tensor.ref else download.array(tensor)
            for tensor in result.outputs
        ]

    response, results = yield Exchange.uploading(
        "RunStream",
        message.SerializeToString(),
        upload,
        changes=changes,
        read=read,
        label=label or "graph",
        needs_key=needs_key,
    )
    if may_guess:
        if len(small) >= _MOST_KINDS_OF_RUN:
            small.clear()
        small[kind] = small.get(kind, True) and not any(each.chunked for each in response.outputs)
    caller._keep_timing(response.timing.SerializeToString())
    return response, results


def _stored(caller: Caller, tensor: pb.Tensor, device: str) -> RemoteArray:
    info = pb.TensorInfo(name=tensor.ref, dtype=tensor.dtype, shape=tensor.shape)
    info.version, info.device = tensor.version, device
    return caller._handle(info)
