"""The calls that run, or explain a run."""

from collections.abc import Sequence
from typing import Any

from tensord import _errors, _request
from tensord._calls.repeats import likeness, note_run, repeat
from tensord._calls.sending import routed_run
from tensord._custody import note_stored
from tensord._dtypes import Array, ArrayLike
from tensord._exchange import Caller, Steps
from tensord._graph import names
from tensord._program import Explanation
from tensord._remote import Named, Ref, RemoteArray, name_of
from tensord._request import Runnable
from tensord._routing import TENSOR, lasts
from tensord._transfer import check_out, deliver
from tensord.v1 import tensor_service_pb2 as pb

Input = ArrayLike | Ref | RemoteArray | None
Names = str | Sequence[str]

_NONE = ()


def run(
    self: Caller,
    op: Runnable,
    /,
    *inputs: Input,
    outputs: Names | None = None,
    out: Array | Sequence[Array | None] | None = None,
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
        out: An array of its dtype and shape for each output to be written to; None makes a new one.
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
    # `is`, since a remote array compares element by element.
    options = release is not _NONE or outputs or store_as or idle_seconds or durable
    options = options or device or request_id
    like = None
    if type(op) is str and not options and out is None:
        like = likeness(op, inputs, parameters)
        form = self._forms.get(like)
        if form and (outcome := (yield from repeat(self, like, form, inputs))):
            return _returned(op, outputs, *outcome)
    message = pb.RunStreamRequest(stop_on_error=True)
    request = message.runs.add(encoding="data")
    changes = False
    if options:
        request.durable = durable
        request.outputs.extend(names(outputs or ()))
        request.store_as.extend(names(store_as))
        request.release.extend(map(name_of, [release] if isinstance(release, Named) else release))
        request.idle_seconds, request.device, request.id = idle_seconds, device, request_id
        if not all(map(lasts, filter(None, request.store_as))):
            raise _errors.InvalidArgumentError(
                'a name that starts with "tmp/" would not outlive this run; choose another'
            )
        changes = any(request.store_as) or bool(request.release)
    places = _NONE if out is None else _places(out, request.store_as)
    upload = _request.describe(request, op, inputs, parameters, self._inline_bytes)
    response, results = yield from routed_run(self, message, upload, changes, places)
    if like is not None:
        note_run(self, like, request, inputs, (response, results))
    if changes:
        self._routing.removed(TENSOR, request.release)
        yield from note_stored(self, TENSOR, filter(None, request.store_as), idle_seconds)
    if len(places) > len(results):
        raise ValueError(f"out has {len(places)} entries, but the run gave {len(results)}")
    for index, place in enumerate(places):
        if place is not None:
            results[index] = deliver(results[index], place)
    return _returned(op, outputs, response, results)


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
    upload = _request.describe(request, op, inputs, parameters, self._inline_bytes)
    response, _ = yield from routed_run(self, message, upload, changes=False)
    return Explanation(response.explanation)


def _places(out: object, store_as: Sequence[str]) -> Sequence[Array | None]:
    places: Sequence[Any] = out if isinstance(out, list | tuple) else [out]
    for index, place in enumerate(places):
        if place is not None:
            check_out(place)
            if index < len(store_as) and store_as[index]:
                raise ValueError(f"output {index} is both stored and given an array in out")
    return places


def _returned(
    op: Runnable, outputs: Names | None, response: pb.RunResponse, results: list[Any]
) -> Any:
    if outputs is None:
        # The server numbers the outputs of an operator that gives any number: y0, y1, ...
        single = len(results) == 1 and not (
            isinstance(op, str) and response.outputs[0].name == "y0"
        )
    else:
        single = isinstance(outputs, str)
    return results[0] if single else tuple(results)
