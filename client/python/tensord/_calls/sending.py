"""The way that a run takes: to which replica, by which method, and whether in shared memory."""

from collections.abc import Sequence
from typing import Any

from tensord import _errors
from tensord._custody import ask_folder, explain_missing
from tensord._dtypes import Array
from tensord._exchange import Caller, Exchange, Steps
from tensord._routing import is_missing, names_read
from tensord._shared.placement import Placement, kind_of_run
from tensord._shared.pool import Pool
from tensord._transfer import CHUNK_BYTES, Download, Upload, inline_array
from tensord.v1 import tensor_service_pb2 as pb

#: The response, and an array or a handle for each of its outputs.
Outcome = tuple[pb.RunResponse, list[Any]]

_MOST_KINDS_OF_RUN = 4096


def routed_run(
    caller: Caller,
    message: pb.RunStreamRequest,
    upload: Upload,
    changes: bool,
    out: Sequence[Array | None] = (),
) -> Steps[Outcome]:
    """Runs on any replica if all that it reads is on each, and else on that of the key.

    A result that shared memory has put into its array of `out` is that array.
    """
    routing = caller._routing
    read = names_read(message.runs[0]) if routing.spreads else None
    if read and routing.should_list_folder(read):
        yield from ask_folder(caller)
    needs_key = read is None or (bool(read) and routing.needs_key(read))
    try:
        if (pool := caller._pool) is not None:
            outcome = yield from _sharing(caller, pool, message, upload, changes, out)
        elif read and not needs_key and not upload.deferred:
            outcome = yield from _on_any_replica(caller, message, upload)
        else:
            outcome = yield from _send(caller, message, upload, changes, needs_key=needs_key)
    except _errors.NotFoundError as error:
        raise (yield from explain_missing(caller, error)) from None
    caller._keep_timing(outcome[0].timing.SerializeToString())
    return outcome


def _on_any_replica(caller: Caller, message: pb.RunStreamRequest, upload: Upload) -> Steps[Outcome]:
    try:
        return (yield from _send(caller, message, upload, changes=False, needs_key=False))
    except _errors.NotFoundError as error:
        # A client's own name may look like the folder's, or a model there may read one.
        if not is_missing(error):
            raise
    return (yield from _send(caller, message, upload, changes=False, needs_key=True))


def _sharing(
    caller: Caller,
    pool: Pool,
    message: pb.RunStreamRequest,
    upload: Upload,
    changes: bool,
    out: Sequence[Array | None],
) -> Steps[Outcome]:
    """Keeps to the replica of the key, which has the regions."""
    request = message.runs[0]
    kind = kind_of_run(request)
    sizes = pool.expected(kind)
    if sizes is None:
        sizes = [max((array.nbytes for array, _ in upload.chunked), default=0)]
        if request.explain or any(request.store_as[:1]):
            sizes = []
    placement = Placement(caller, pool, upload)
    yield from placement.move_inputs()
    yield from placement.offer(request, sizes, out)
    outcome = None
    if placement.used:
        outcome = yield from shared_run(caller, message, placement, changes)
    if outcome is None:
        outcome = yield from _send(caller, message, upload, changes, needs_key=True)
    if not request.explain:
        returned = zip(outcome[0].outputs, outcome[1], strict=True)
        pool.remember(kind, [0 if tensor.ref else array.nbytes for tensor, array in returned])
    return outcome


def shared_run(
    caller: Caller, message: pb.RunStreamRequest, placement: Placement, changes: bool
) -> Steps[Outcome | None]:
    """Gives None if the run is to be made again without shared memory."""
    # As if it changed something, since a second attempt must not get the same memory.
    steps = _send(caller, message, placement.upload, changes=True, needs_key=True)
    repeatable = not changes and not placement.upload.deferred
    outcome = yield from placement.attempt(steps, repeatable=repeatable)
    if outcome is not None:
        for index, tensor in enumerate(outcome[0].outputs):
            if tensor.HasField("shared"):
                outcome[1][index] = yield from placement.result(index, tensor)
    return outcome


def _send(
    caller: Caller, message: pb.RunStreamRequest, upload: Upload, changes: bool, *, needs_key: bool
) -> Steps[Outcome]:
    """Runs through RunStream, which returns any size, or through Run, which is a quarter faster.

    A result's size is not known beforehand. Run gets the runs whose like have only ever given
    small results, and only those that change nothing, since a wrong guess means running again.
    """
    if upload.deferred:
        response, arrays = yield lambda timeout: caller._link.run(message, upload, timeout)
        return _with_handles(caller, response, arrays)
    request = message.runs[0]
    label = request.op or request.program
    small, may_guess = caller._gives_small_results, not changes and not upload.chunked
    if may_guess:
        serialized = request.SerializeToString()
        kind = (label, len(serialized).bit_length())
        if small.get(kind):
            try:
                reply = yield Exchange("Run", serialized, changes, needs_key=needs_key)
            except _errors.ResourceExhaustedError:
                small[kind] = False
            else:
                if len(reply) > 2 * CHUNK_BYTES:
                    small[kind] = False
                response = pb.RunResponse.FromString(reply)
                return response, [*map(inline_array, response.outputs)]

    def read(download: Download) -> Outcome:
        (result,) = download.first(pb.RunStreamResponse).results
        if result.HasField("error"):
            raise _errors.from_message(result.error)
        return _with_handles(caller, result, download.arrays(result))

    outcome: Outcome = yield Exchange.uploading(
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
        small[kind] = small.get(kind, True) and not any(each.chunked for each in outcome[0].outputs)
    return outcome


def _with_handles(caller: Caller, response: pb.RunResponse, results: list[Any]) -> Outcome:
    for index, tensor in enumerate(response.outputs):
        if tensor.ref:
            info = pb.TensorInfo(name=tensor.ref, dtype=tensor.dtype, shape=tensor.shape)
            info.version, info.device = tensor.version, response.device
            results[index] = caller._handle(info)
    return response, results
