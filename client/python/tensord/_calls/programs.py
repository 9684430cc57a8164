"""The calls on programs, and on the server's model folder."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from tensord import _errors, _request
from tensord._calls.sending import routed_run
from tensord._custody import explaining, note_stored
from tensord._exchange import Caller, Exchange, Steps, ask
from tensord._graph import Graph
from tensord._program import OnnxModel, Program, onnx_pieces
from tensord._remote import Named, name_of
from tensord._routing import PROGRAM
from tensord._transfer import Upload, field_header
from tensord.v1 import tensor_service_pb2 as pb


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


def programs(self: Caller, *, timeout: float | None = None) -> Steps[list[Program]]:
    """Returns the loaded programs, by name and version. All but the highest are pinned."""
    reply = yield from ask("ListPrograms", pb.ListProgramsRequest(), pb.ListProgramsResponse)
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
            yield from routed_run(self, probe, Upload(), changes=False)
    raise _errors.NotFoundError(f"there is no program {name!r}", "PROGRAM_NOT_FOUND", name)


def unload(self: Caller, program: str | Program, *, timeout: float | None = None) -> Steps[None]:
    """Removes a program. Runs that have begun finish."""
    request = pb.UnloadProgramRequest(name=program if isinstance(program, str) else program.name)
    yield from explaining(self, Exchange("UnloadProgram", request.SerializeToString(), True))
    self._routing.removed(PROGRAM, [request.name])


def list_models(self: Caller, *, timeout: float | None = None) -> Steps[list[pb.ModelStatus]]:
    """Says what the server found in its --model-dir, and what became of it."""
    reply = yield from ask("ListModels", pb.ListModelsRequest(), pb.ListModelsResponse)
    return [*reply.models]


def reload_models(
    self: Caller, name: str = "", *, timeout: float | None = None
) -> Steps[list[pb.ModelStatus]]:
    """Loads what has changed in --model-dir, or only `name`. A broken model raises nothing."""
    request = pb.ReloadModelsRequest(name=name)
    reply = yield from ask("ReloadModels", request, pb.ReloadModelsResponse, changes=True)
    return [*reply.models]
