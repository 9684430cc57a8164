"""Puts the large tensors of one request into shared memory, and takes its results out."""

import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from tensord import _errors
from tensord._dtypes import DTYPES, Array
from tensord._exchange import Caller, Result, Steps, ask
from tensord._shared.pool import LEAST_BYTES, Pool
from tensord._shared.region import Region
from tensord._transfer import Upload, check_fit, is_dense
from tensord.v1 import tensor_service_pb2 as pb

_ALIGNMENT = 64
#: A copy of more bytes than this would hold up an event loop.
_BRIEF_COPY = 4 << 20
#: After these the server may not have ended the run.
_INCONCLUSIVE = (
    _errors.CancelledError,
    _errors.DeadlineExceededError,
    _errors.InternalError,
    _errors.UnknownError,
)


def open_session(caller: Caller, pool: Pool) -> Steps[None]:
    if pool.is_open:
        return
    info = yield from ask("GetServerInfo", pb.GetServerInfoRequest(), pb.GetServerInfoResponse)
    if not info.shared_memory:
        message = "the client was asked for shared memory, but the server has no --shared-memory"
        raise _errors.FailedPreconditionError(message, "NO_SHARED_MEMORY")
    pool.open(info.shared_memory)


def kind_of_run(request: pb.RunRequest) -> Hashable:
    """Is the same for runs whose results are likely to be of about the same sizes."""
    return (
        request.op or request.program or hash(tuple(node.op for node in request.nodes)),
        request.explain,
        *request.outputs,
        *map(bool, request.store_as),
        *((each.ref, each.dtype, math.prod(each.shape).bit_length()) for each in request.inputs),
    )


class Placement:
    """Rewrites a request and its upload. What finds no room stays on the socket."""

    def __init__(self, caller: Caller, pool: Pool, upload: Upload) -> None:
        self._caller, self._pool = caller, pool
        self.upload = upload
        self._chunked = upload.chunked
        self._request: pb.RunRequest | None = None
        self._inputs: list[tuple[Array, Region, range]] = []
        self._outputs: dict[int, tuple[Array, Region, range]] = {}
        self._callers_own: set[int] = set()

    @property
    def used(self) -> bool:
        return bool(self._inputs or self._outputs)

    def move_inputs(self) -> Steps[None]:
        """Names those that lie in a region already, and copies the others into one."""
        if self._chunked or not self._pool.has_met_server:
            yield from open_session(self._caller, self._pool)
        others = [each for each in self._chunked if not self._name_input(*each)]
        self.upload.chunked = others
        sizes = (array.nbytes + -array.nbytes % _ALIGNMENT for array, _ in others)
        *starts, total = itertools.accumulate(sizes, initial=0)
        if not others or (memory := (yield from self._borrow(total))) is None:
            return
        region, _ = self._locate(memory)
        for (array, tensor), start in zip(others, starts, strict=True):
            copy = np.ndarray(array.shape, DTYPES[tensor.dtype], memory, start)
            yield from self._copy(copy, array)
            self._add_input(copy, tensor, region, range(start, start + copy.nbytes))
        self.upload.chunked = []

    def offer(
        self, request: pb.RunRequest, sizes: Sequence[int], out: Sequence[Array | None]
    ) -> Steps[None]:
        """Names room for outputs of these sizes: the array of `out`, if that lies in a region."""
        self._request = request
        for index, (size, array) in enumerate(itertools.zip_longest(sizes, out)):
            size = size or 0 if array is None else array.nbytes
            if array is not None and (place := self._place_for(array)):
                self._callers_own.add(index)
                self._outputs[index] = array, *place
            elif size >= LEAST_BYTES:
                yield from open_session(self._caller, self._pool)
                if (memory := (yield from self._borrow(size))) is not None:
                    self._outputs[index] = memory, *self._locate(memory)
        for index, (_, region, span) in self._outputs.items():
            while len(request.shared_outputs) <= index:
                request.shared_outputs.add()
            _describe(request.shared_outputs[index], region, span)

    def attempt(self, steps: Steps[Result], *, repeatable: bool) -> Steps[Result | None]:
        """Makes the call. Gives None if it is to be made on the socket, with the request as it was.

        `repeatable` says whether it may be, after a connection that was lost.
        """
        claims = [(region.reading, span) for _, region, span in self._inputs]
        claims += [(region.writing, span) for _, region, span in self._outputs.values()]
        for spans, span in claims:
            spans.append(span)
        ended = False  # If it stays so, the claims do, and the regions never go back to the pool.
        try:
            result = yield from steps
            ended = True
            return result
        except _errors.TensordError as error:
            lost = isinstance(error, _errors.UnavailableError) and not error.reason
            # Without a reason, the call was cut off, as by a revoked token.
            ended = bool(error.reason) and not isinstance(error, _INCONCLUSIVE)
            again = lost and repeatable and not self._callers_own and self._caller._retries > 0
            if not again and error.reason != "REGION_NOT_FOUND":
                raise
        finally:
            for spans, span in claims if ended else ():
                spans.remove(span)
        self._undo()
        return None

    def result(self, index: int, tensor: pb.Tensor) -> Steps[Array]:
        """For an output that the reply says is in shared memory."""
        dtype, shape = DTYPES[tensor.dtype], tuple(tensor.shape)
        size = math.prod(shape) * dtype.itemsize
        if index not in self._outputs or size > len(self._outputs[index][2]):
            raise _errors.InternalError("the server names shared memory that it was not offered")
        memory, region, _ = self._outputs[index]
        if index in self._callers_own:
            check_fit(tensor.dtype, shape, memory)
            return memory
        array: Array = np.ndarray(shape, dtype, memory)
        if self._pool.lend(region, size):
            return array
        copy = np.empty_like(array)
        yield from self._copy(copy, array)
        return copy

    def _undo(self) -> None:
        self.upload.chunked = self._chunked
        for _, tensor in self._chunked:
            tensor.ClearField("shared")
            tensor.chunked = True
        if self._request is not None:
            self._request.ClearField("shared_outputs")
        self._inputs, self._outputs = [], {}

    def _locate(self, memory: Array) -> tuple[Region, range]:
        place = self._pool.locate(memory)
        assert place is not None
        return place

    def _name_input(self, array: Array, tensor: pb.Tensor) -> bool:
        place = self._pool.locate(array) if is_dense(array) and array.flags.aligned else None
        if place is None or place[0].session.why_unusable():
            return False
        self._add_input(array, tensor, *place)
        return True

    def _add_input(self, array: Array, tensor: pb.Tensor, region: Region, span: range) -> None:
        self._inputs.append((array, region, span))
        tensor.chunked = False
        _describe(tensor.shared, region, span)

    def _place_for(self, array: Array) -> tuple[Region, range] | None:
        if not array.size or not is_dense(array) or (place := self._pool.locate(array)) is None:
            return None
        region, span = place
        if any(each.start < span.stop and span.start < each.stop for each in region.writing[:]):
            raise ValueError(
                "the server may still be writing to this array of out, for a run that is under way "
                "or that ended without an answer; use another"
            )
        return place if array.flags.aligned and not region.session.why_unusable() else None

    def _borrow(self, size: int) -> Steps[Array | None]:
        memory: Array | None = self._pool.take(size)
        if memory is None:
            memory = yield lambda timeout: self._caller._aside(self._pool.grow, size, timeout)
        return memory

    def _copy(self, target: Array, source: Array) -> Steps[None]:
        if source.nbytes <= _BRIEF_COPY:
            np.copyto(target, source)
        else:
            yield lambda _: self._caller._aside(np.copyto, target, source)


def _describe(message: pb.SharedBytes, region: Region, span: range) -> None:
    message.region, message.offset, message.size_bytes = region.name, span.start, len(span)
