"""The regions of one client: which are idle, which hold an array, and how many there may be."""

import dataclasses
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import grpc
import numpy as np

from tensord import _errors
from tensord._dtypes import Array
from tensord._duplex import Translate
from tensord._shared.region import Region, Session
from tensord.v1 import SERVICE

#: Fewer bytes than this pass through the socket as quickly.
LEAST_BYTES = 64 << 10
SMALLEST_REGION = 1 << 20
MOST_REGIONS = 64
#: For how long no region is asked for that is as large as one that was refused.
REFUSAL_SECONDS = 1.0

_MOST_KINDS = 4096


@dataclasses.dataclass(frozen=True)
class SharedMemory:
    """How to use shared memory."""

    #: Where this process sees the server's --shared-memory folder, if not under the same path.
    folder: str | os.PathLike[str] | None = None
    #: The most that inputs and results may take of it. Arrays from `shared_array` do not count.
    pool_bytes: int = 1 << 30


class _Lease:
    """The base of the arrays in a region, which goes back to the pool after the last of them."""

    #: A child shares the arrays that it inherits, so their memory must not be used again.
    forks = 0

    def __init__(self, pool: "Pool", region: Region) -> None:
        self._pool, self._region, self._forks = weakref.ref(pool), region, self.forks
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (region.size,),
            "data": (region.address, False),
        }

    def __del__(self) -> None:
        if (pool := self._pool()) is not None and self._forks == self.forks:
            pool.give_back(self._region)


def _count_fork() -> None:
    _Lease.forks += 1


os.register_at_fork(before=_count_fork)


class Pool:
    """Threads may share it. Memory is handed out as an array of bytes that spans a region."""

    def __init__(
        self,
        options: bool | SharedMemory,
        channel: Callable[[], grpc.Channel],
        metadata: Callable[[bool], Any],
        translate: Translate,
    ) -> None:
        options = SharedMemory() if options is True else options
        if not isinstance(options, SharedMemory):
            kind = type(options).__name__
            raise TypeError(f"shared_memory must be True, False or a SharedMemory, not {kind}")
        if options.pool_bytes < 0:
            raise ValueError(f"pool_bytes is {options.pool_bytes}, but must be 0 or more")
        self._folder = os.path.abspath(options.folder) if options.folder else ""
        self._most_bytes = options.pool_bytes
        self._channel, self._metadata, self._translate = channel, metadata, translate
        self._lock = threading.Lock()
        self._closed = False
        self._session: Session | None = None
        self._regions: list[weakref.ref[Region]] = []
        self._idle: list[Region] = []  # The oldest first. Only appended to without the lock.
        self._refused_size, self._refused_until = 0, -math.inf
        self._sizes: dict[Hashable, Sequence[int]] = {}

    @property
    def has_met_server(self) -> bool:
        return self._session is not None

    @property
    def is_open(self) -> bool:
        return self._session is not None and not self._session.why_unusable()

    def open(self, servers_folder: str) -> None:
        """Begins a session, unless one is under way."""
        with self._lock:
            if self._closed:
                raise ValueError("this client is closed")
            if self.is_open:
                return
            self._idle.clear()
            call: Any = self._channel().stream_stream(f"/{SERVICE}/ShareMemory")
            metadata = self._metadata(True)
            session = Session(lambda sent: call(sent, metadata=metadata), self._translate)
            session.folder = self._folder or servers_folder
            weakref.finalize(self, session.finish)
            self._session, self._refused_until = session, -math.inf

    def close(self) -> None:
        """Arrays that are still held stay valid."""
        with self._lock:
            self._closed = True
            if self._session is not None:
                self._session.cancel()
            self._idle.clear()

    def locate(self, array: Array) -> tuple[Region, range] | None:
        """Finds the bytes of a contiguous array, whichever library it has passed through."""
        start = array.ctypes.data
        for region in self._alive():
            offset = start - region.address
            if region.address and 0 <= offset <= region.size - array.nbytes:
                return region, range(offset, offset + array.nbytes)
        return None

    def take(self, size: int) -> Array | None:
        """Gives an idle region, if one has that size or up to twice as much."""
        most = 2 * max(size, SMALLEST_REGION)
        with self._lock:
            for region in reversed(self._idle[:]):
                if size <= region.size <= most and region.session is self._session:
                    self._idle.remove(region)
                    return np.asarray(_Lease(self, region))
        return None

    def grow(self, size: int, timeout: float) -> Array | None:
        """Blocks. Gives a new region, or None if there is no room for it here or on the server."""
        # Eight sizes to each doubling, so that tensors of about one size share a region.
        step = max(1 << max(size.bit_length() - 4, 0), SMALLEST_REGION)
        size += -size % step
        with self._lock:
            refused = size >= self._refused_size and time.monotonic() < self._refused_until
            if refused or not self._make_room(size):
                return None
            region = self._add(size, pooled=True)
        try:
            region.map(timeout)
        except (_errors.ResourceExhaustedError, _errors.UnavailableError):
            with self._lock:
                self._refused_size, self._refused_until = size, time.monotonic() + REFUSAL_SECONDS
                self._idle.clear()  # They may be what is in the way.
            return None
        return np.asarray(_Lease(self, region))

    def allocate(self, size: int, timeout: float) -> Array:
        """Blocks. Gives a region of zeros that is not the pool's."""
        try:
            return self._allocate(size, timeout)
        except (_errors.ResourceExhaustedError, _errors.UnavailableError):
            with self._lock:
                if not self._idle:
                    raise
                self._idle.clear()
        return self._allocate(size, timeout)

    def lend(self, region: Region, size: int) -> bool:
        """Whether a result of this size may stay in its region, and need not be copied out.

        Results get half of the pool, so that those that are kept cannot starve the next run.
        """
        if size < SMALLEST_REGION or 2 * size < region.size:
            return False
        with self._lock:
            lent = [each.size for each in self._alive() if each.lent] + [region.size]
            region.lent = 2 * len(lent) <= MOST_REGIONS and 2 * sum(lent) <= self._most_bytes
        return region.lent

    def give_back(self, region: Region) -> None:
        """Never blocks or raises, on any thread."""
        region.lent = False
        settled = not region.reading and not region.writing
        if region.pooled and settled and not region.session.why_unusable():
            self._idle.append(region)

    def expected(self, kind: Hashable) -> Sequence[int] | None:
        """The bytes to set aside for each output of a call of this kind, if one has been made."""
        return self._sizes.get(kind)

    def remember(self, kind: Hashable, sizes: Sequence[int]) -> None:
        if len(self._sizes) >= _MOST_KINDS:
            self._sizes.clear()
        if len(before := self._sizes.get(kind, ())) == len(sizes):
            # Sizes that vary a little settle on the largest.
            pairs = zip(before, sizes, strict=True)
            sizes = [old if new <= old <= 2 * new else new for old, new in pairs]
        self._sizes[kind] = sizes

    def _alive(self) -> list[Region]:
        return [region for each in self._regions if (region := each()) is not None]

    def _add(self, size: int, *, pooled: bool) -> Region:
        assert self._session is not None
        region = Region(self._session, size, pooled=pooled)
        self._regions = [*map(weakref.ref, self._alive()), weakref.ref(region)]
        return region

    def _allocate(self, size: int, timeout: float) -> Array:
        with self._lock:
            region = self._add(max(size, 1), pooled=False)
        region.map(timeout)
        return np.asarray(_Lease(self, region))

    def _make_room(self, size: int) -> bool:
        """Drops idle regions until one of this size fits, or none if that would not help."""
        sizes = [region.size for region in self._alive() if region.pooled]
        count, total, dropped = len(sizes) + 1, sum(sizes) + size, 0
        while count - dropped > MOST_REGIONS or total > self._most_bytes:
            if dropped == len(self._idle):
                return False
            total -= self._idle[dropped].size
            dropped += 1
        del self._idle[:dropped]
        return True
