"""The connection and its calls."""

import builtins
import contextlib
import copy
import itertools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import grpc
import numpy as np
import numpy.typing as npt

from tensord import _errors, _request
from tensord._dtypes import Array, as_array, dtype_name
from tensord._graph import Graph, Node, names
from tensord._lazy.link import Link
from tensord._lazy.tracing import Tracer
from tensord._program import Explanation, OnnxModel, Program, onnx_pieces
from tensord._remote import Named, Ref, RemoteArray, name_of
from tensord._transfer import Download, Upload
from tensord.v1 import SERVICE, Stub
from tensord.v1 import tensor_service_pb2 as pb

Input = npt.ArrayLike | Ref | RemoteArray | None
Names = str | Sequence[str]
Runnable = str | Sequence[Node] | Program


def connect(address: str | None = None, *, timeout: float | None = None) -> "Client":
    """Returns a client of the server at `address`: "host:port" or "unix:PATH".

    The address defaults to $TENSORD_ADDRESS, then to localhost:50051. The first call opens the
    connection. `timeout` is the seconds allowed to each call that sets none of its own.
    """
    address = address or os.environ.get("TENSORD_ADDRESS") or "localhost:50051"
    # Replies are read on the calling thread, which saves two hand-overs a message.
    options = [("SingleThreadedUnaryStream", 1)]
    return Client(grpc.insecure_channel(address, options), timeout=timeout)


@contextlib.contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as failure:
        raise _errors.from_rpc_error(failure) from None


@contextlib.contextmanager
def _downloading(call: Any) -> Iterator[Download]:
    try:
        download = Download(call)
        yield download
        download.finish()
    except grpc.RpcError as failure:
        raise _errors.from_rpc_error(failure) from None
    except BaseException:
        call.cancel()  # So that the server stops too, as on Ctrl-C.
        raise


class Client(Tracer):
    """Calls one server. Threads may share it. Failures raise a subclass of TensordError."""

    def __init__(self, channel: grpc.Channel, *, timeout: float | None = None) -> None:
        """Takes over `channel`; `connect` makes the usual one."""
        self._channel = channel
        self._default_timeout = timeout
        self._stub = Stub(channel)
        self._link = Link(lambda: channel, timeout=timeout)
        self._last = threading.local()
        # A result's size is not known beforehand, so every run goes through RunStream, which can
        # return any. A stream of one request looks unary on the wire and needs no writing thread.
        self._run_small: Any = channel.unary_stream(f"/{SERVICE}/RunStream")
        self._run_large: Any = channel.stream_stream(f"/{SERVICE}/RunStream")
        self._get: Any = channel.unary_stream(f"/{SERVICE}/GetTensor")
        self._put: Any = channel.stream_unary(f"/{SERVICE}/PutTensor")

    def close(self) -> None:
        self._link.close()
        self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(
        self,
        op: Runnable,
        /,
        *inputs: Input,
        outputs: Names | None = None,
        store_as: Names = (),
        release: Named | Sequence[Named] = (),
        idle_seconds: int = 0,
        device: str = "",
        request_id: str = "",
        timeout: float | None = None,
        **parameters: Any,
    ) -> Any:
        """Runs an operator, a graph given as its nodes, or a loaded program.

        Args:
            inputs: Arrays and resident tensors, by position. None skips an optional one.
            outputs: The values wanted; by default the operator's, the last node's or the program's.
            store_as: Names under which the outputs stay on the server; "" returns that one.
            release: Resident tensors to delete if the run succeeds.
            idle_seconds: Deletes what is stored after this long without use.
            device: "cpu", "cuda" or "cuda:1"; by default the server chooses.
            request_id: Appears in the server's log.
            parameters: The operator's parameters, or the inputs of a graph or program, by name.

        Returns:
            A NumPy array, or a RemoteArray for a stored output. A tuple of them if there are
            several, if `outputs` is a list, or if the operator gives any number, as split does.
        """
        message = pb.RunStreamRequest(stop_on_error=True)
        request = message.runs.add(
            outputs=names(outputs or ()),
            store_as=names(store_as),
            release=map(name_of, [release] if isinstance(release, Named) else release),
            idle_seconds=idle_seconds,
            device=device,
            encoding="data",
            id=request_id,
        )
        if any(name.startswith("tmp/") for name in request.store_as):
            raise _errors.InvalidArgumentError(
                'a name that starts with "tmp/" would not outlive this run; choose another'
            )
        upload = _describe(request, op, inputs, parameters)
        response, results = self._run(message, upload, timeout)
        if outputs is None:
            # The server numbers the outputs of an operator that gives any number: y0, y1, ...
            single = len(results) == 1 and not (request.op and response.outputs[0].name == "y0")
        else:
            single = isinstance(outputs, str)
        return results[0] if single else results

    @property
    def last_timing(self) -> pb.Timing:
        """The server's times for this thread's last successful run, and its `joined_runs`."""
        return getattr(self._last, "timing", pb.Timing())

    def explain(
        self,
        op: Runnable,
        /,
        *inputs: Input,
        run: bool = False,
        outputs: Names = (),
        device: str = "",
        timeout: float | None = None,
        **parameters: Any,
    ) -> Explanation:
        """Says how `run` would carry this out: its kernels, what is fused, and its peak memory.

        With `run=True` it also runs, drops the results, and gives the time of each step.
        """
        message = pb.RunStreamRequest(stop_on_error=True)
        request = message.runs.add(
            outputs=names(outputs), device=device, encoding="data", explain="run" if run else "plan"
        )
        response, _ = self._run(message, _describe(request, op, inputs, parameters), timeout)
        return Explanation(response.explanation)

    def load(
        self,
        name: str,
        source: Graph | str | os.PathLike[str] | bytes | OnnxModel,
        *,
        weights: Mapping[str, Named] | None = None,
        device: str = "",
        max_batch: int = 0,
        precision: str = "",
        timeout: float | None = None,
    ) -> Program:
        """Compiles a graph or an ONNX model on the server, in place of what `name` held.

        Args:
            source: A Graph; or an ONNX model as its path, its bytes or an `onnx.ModelProto`.
            weights: The resident tensor to use for each of these initializers of the model.
            device: Where it runs unless a run says otherwise.
            max_batch: Above 1, permits joining runs along their first axis.
            precision: "bfloat16", "float16" or "tf32" permits float32 products to use that.
        """
        first = pb.LoadProgramRequest(
            name=name,
            weights={key: name_of(tensor) for key, tensor in (weights or {}).items()},
            device=device,
            max_batch=max_batch,
            precision=precision,
        )
        pieces: Iterator[bytes] = iter(())
        if isinstance(source, Graph):
            _request.set_graph(first.graph, source)
        else:
            pieces = onnx_pieces(source)
            first.onnx = next(pieces, b"")
        rest = (pb.LoadProgramRequest(onnx=piece) for piece in pieces)
        with _translating_errors():
            reply = self._stub.LoadProgram(itertools.chain([first], rest), self._timeout(timeout))
        return Program(self, reply.program)

    def programs(self, *, timeout: float | None = None) -> builtins.list[Program]:
        """Returns the loaded programs, by name and version. All but the highest are pinned."""
        with _translating_errors():
            reply = self._stub.ListPrograms(pb.ListProgramsRequest(), self._timeout(timeout))
        highest = {info.name: info.model_version for info in reply.programs}
        return [
            Program(self, info, pinned=info.model_version != highest[info.name])
            for info in reply.programs
        ]

    def program(
        self, name: str, model_version: int = 0, *, timeout: float | None = None
    ) -> Program:
        """Returns a handle on a loaded program, pinned to `model_version` unless that is 0."""
        probe = pb.RunRequest(program=name, model_version=model_version, explain="plan")
        for _ in range(2):
            for program in reversed(self.programs(timeout=timeout)):
                if program.name == name and model_version in (0, program.model_version):
                    program.pinned = model_version != 0
                    return program
            # A run's error tells loading from broken and unknown. Without one, it has just come.
            with contextlib.suppress(_errors.InvalidArgumentError):
                self._run(pb.RunStreamRequest(runs=[probe]), Upload(), timeout)
        raise _errors.NotFoundError(f"there is no program {name!r}", "PROGRAM_NOT_FOUND", name)

    def list_models(self, *, timeout: float | None = None) -> builtins.list[pb.ModelStatus]:
        """Says what the server found in its --model-dir, and what became of it."""
        with _translating_errors():
            return list(
                self._stub.ListModels(pb.ListModelsRequest(), self._timeout(timeout)).models
            )

    def reload_models(
        self, name: str = "", *, timeout: float | None = None
    ) -> builtins.list[pb.ModelStatus]:
        """Loads what has changed in --model-dir, or only `name`. A broken model raises nothing."""
        request = pb.ReloadModelsRequest(name=name)
        with _translating_errors():
            return list(self._stub.ReloadModels(request, self._timeout(timeout)).models)

    def unload(self, program: str | Program, *, timeout: float | None = None) -> None:
        """Removes a program. Runs that have begun finish."""
        name = program if isinstance(program, str) else program.name
        with _translating_errors():
            self._stub.UnloadProgram(pb.UnloadProgramRequest(name=name), self._timeout(timeout))

    def put(
        self,
        name: str,
        array: npt.ArrayLike,
        *,
        device: str = "",
        idle_seconds: int = 0,
        timeout: float | None = None,
    ) -> RemoteArray:
        """Keeps `array` on the server under `name`, in place of what that held."""
        if isinstance(array, RemoteArray) and array.device.client is self:
            return array.copy().store(
                name, device=device, idle_seconds=idle_seconds, timeout=timeout
            )
        request = pb.PutTensorRequest(device=device, idle_seconds=idle_seconds)
        request.tensor.name = name
        upload = Upload()
        upload.describe(as_array(array), request.tensor)
        with _translating_errors():
            reply = self._put(upload.messages(request), self._timeout(timeout))
        return RemoteArray(self, pb.PutTensorResponse.FromString(reply).tensor)

    def get(self, tensor: Named, *, timeout: float | None = None) -> Array:
        """Downloads a resident tensor."""
        request = pb.GetTensorRequest(name=name_of(tensor))
        with _downloading(self._get(request.SerializeToString(), self._timeout(timeout))) as reply:
            found = reply.first(pb.GetTensorResponse).tensor
            if isinstance(tensor, Ref) and tensor.version not in (0, found.version):
                message = f"{tensor.name!r} has version {found.version}, not {tensor.version}"
                raise _errors.AbortedError(message, subject=tensor.name)
            return reply.array(found)

    def array(self, name: str, *, timeout: float | None = None) -> RemoteArray:
        """Returns a handle on a tensor that is resident already, without downloading it."""
        for info in self._tensors(name, timeout):
            if info.name == name:
                return RemoteArray(self, info)
        raise _errors.NotFoundError(f"there is no tensor {name!r}", "TENSOR_NOT_FOUND", name)

    def list(self, prefix: str = "", *, timeout: float | None = None) -> builtins.list[RemoteArray]:
        """Returns the resident tensors whose names start with `prefix`."""
        return [RemoteArray(self, info) for info in self._tensors(prefix, timeout)]

    def delete(self, *tensors: Named, prefix: str = "", timeout: float | None = None) -> int:
        """Deletes these tensors, and all under a non-empty `prefix`. Returns how many existed."""
        request = pb.DeleteTensorsRequest(names=map(name_of, tensors), prefix=prefix)
        with _translating_errors():
            return int(self._stub.DeleteTensors(request, self._timeout(timeout)).deleted)

    def ops(
        self,
        op: str = "",
        *,
        device: str = "",
        dtype: npt.DTypeLike | None = None,
        timeout: float | None = None,
    ) -> builtins.list[pb.OpInfo]:
        """Describes the operators; each argument narrows the list."""
        request = pb.ListOpsRequest(op=op, device=device)
        if dtype is not None:
            request.dtype = dtype if isinstance(dtype, str) else dtype_name(np.dtype(dtype))
        with _translating_errors():
            return list(self._stub.ListOps(request, self._timeout(timeout)).ops)

    def info(self, *, timeout: float | None = None) -> pb.GetServerInfoResponse:
        """Returns the server's version, devices and limits."""
        with _translating_errors():
            reply: pb.GetServerInfoResponse = self._stub.GetServerInfo(
                pb.GetServerInfoRequest(), self._timeout(timeout)
            )
        return reply

    def _timeout(self, timeout: float | None) -> float | None:
        return self._default_timeout if timeout is None else timeout

    def _tensors(self, prefix: str, timeout: float | None) -> Iterator[pb.TensorInfo]:
        request = pb.ListTensorsRequest(prefix=prefix)
        while True:
            with _translating_errors():
                page = self._stub.ListTensors(request, self._timeout(timeout))
            yield from page.tensors
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _run(
        self, message: pb.RunStreamRequest, upload: Upload, timeout: float | None
    ) -> tuple[pb.RunResponse, tuple[Array | RemoteArray, ...]]:
        if upload.deferred:
            result, arrays = self._link.run(message, upload, timeout)
            return result, tuple(
                self._stored(tensor, result.device) if array is None else array
                for tensor, array in zip(result.outputs, arrays, strict=True)
            )
        if upload.chunked:
            call = self._run_large(upload.messages(message), self._timeout(timeout))
        else:
            call = self._run_small(message.SerializeToString(), self._timeout(timeout))
        with _downloading(call) as reply:
            (result,) = reply.first(pb.RunStreamResponse).results
            if result.HasField("error"):
                raise _errors.from_message(result.error)
            # A copy, since the message holds the outputs' bytes too.
            self._last.timing = copy.copy(result.timing)
            return result, tuple(
                self._stored(tensor, result.device) if tensor.ref else reply.array(tensor)
                for tensor in result.outputs
            )

    def _stored(self, tensor: pb.Tensor, device: str) -> RemoteArray:
        info = pb.TensorInfo(name=tensor.ref, dtype=tensor.dtype, shape=tensor.shape)
        info.version, info.device = tensor.version, device
        return RemoteArray(self, info)


def _describe(
    request: pb.RunRequest,
    op: Runnable,
    inputs: Sequence[Input],
    parameters: Mapping[str, Any],
) -> Upload:
    if isinstance(op, str):
        request.op = op
    elif isinstance(op, Program):
        request.program = op.name
        request.model_version = op.model_version if op.pinned else 0
        places = (name for name in op.inputs if name not in parameters)
        inputs = [op.typed(next(places, ""), value) for value in inputs]
        parameters = {name: op.typed(name, value) for name, value in parameters.items()}
    else:
        for node in op:
            _request.add_node(request, node)
    upload = Upload()
    for value in inputs:
        _request.set_tensor(request.inputs.add(), value, upload)
    for name, value in parameters.items():
        if not isinstance(op, str) or _request.is_tensor(value):
            _request.set_tensor(request.inputs.add(name=name), value, upload)
        else:
            _request.set_attrs(request, {name: value})
    return upload
