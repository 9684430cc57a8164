"""A file that both this process and the server have mapped, and the call that holds it there."""

import concurrent.futures
import contextlib
import errno
import mmap
import os
import secrets
import stat
from collections.abc import Iterator

import numpy as np

from tensord import _errors
from tensord._duplex import Duplex
from tensord.v1 import tensor_service_pb2 as pb

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EFBIG, errno.EMFILE, errno.ENFILE)
_ELSEWHERE = "if the server's folder is mounted elsewhere here, give tensord.SharedMemory(folder=)"


class Session(Duplex[pb.ShareMemoryResponse]):
    """One ShareMemory call."""

    #: Where this process finds the server's --shared-memory.
    folder = ""

    def _releasing(self, names: list[str]) -> bytes:
        return pb.ShareMemoryRequest(release=names[0]).SerializeToString()

    def _replies(self, messages: Iterator[bytes]) -> Iterator[pb.ShareMemoryResponse]:
        return map(pb.ShareMemoryResponse.FromString, messages)


class Region:
    """Both sides let go of it when this is dropped."""

    def __init__(self, session: Session, size: int, *, pooled: bool) -> None:
        self.session = session
        self.size = size
        self.pooled = pooled
        self.name = ""
        #: Zero until it is mapped.
        self.address = 0
        #: Whether a result lives in it.
        self.lent = False
        #: The bytes that runs read and write, for as long as it is not known that they have ended.
        self.reading: list[range] = []
        self.writing: list[range] = []

    def __del__(self) -> None:
        if self.name:
            self.session.release(self.name)

    def map(self, timeout: float) -> None:
        """Blocks. Raises ResourceExhaustedError if either side has no room."""
        folder = self.session.folder
        try:
            # A file of hugetlbfs holds whole huge pages.
            length = self.size + -self.size % os.statvfs(folder).f_bsize
            with contextlib.ExitStack() as until_mapped:
                with _new_file(folder, until_mapped) as (file, name):
                    os.ftruncate(file, length)
                    self._share(name, timeout)
                # Only now, so that a process that is killed leaves no pages in the folder. With all
                # of them allocated, a full tmpfs cannot be a SIGBUS later.
                os.posix_fallocate(file, 0, length)
                self._memory = mmap.mmap(file, length, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except (OSError, OverflowError) as failure:
            what = f"cannot make {self.size:,} bytes of shared memory in {folder}"
            if not isinstance(failure, OSError) or failure.errno in _NO_ROOM:
                raise _errors.ResourceExhaustedError(f"{what}: {failure}") from None
            raise _unusable(f"{what}: {failure.strerror}", folder) from None
        self.address = np.frombuffer(self._memory, np.uint8).ctypes.data

    def _share(self, file: str, timeout: float) -> None:
        future = self.session.submit(iter([pb.ShareMemoryRequest(file=file).SerializeToString()]))
        future.add_done_callback(self._named)  # So that a reply that comes too late is released.
        try:
            reply = future.result(timeout)
        except concurrent.futures.TimeoutError:
            future.cancel()
            raise _errors.DeadlineExceededError(
                "the timeout passed before the call was made"
            ) from None
        self.name = reply.region
        if reply.HasField("error"):
            error = _errors.from_message(reply.error)
            if isinstance(error, _errors.ResourceExhaustedError | _errors.UnavailableError):
                raise error
            folder = self.session.folder
            raise _unusable(f"the server cannot use a file made in {folder}: {error}", folder)

    def _named(self, future: concurrent.futures.Future[pb.ShareMemoryResponse]) -> None:
        if not future.cancelled() and future.exception() is None:
            self.name = future.result().region


def _unusable(what: str, folder: str) -> _errors.TensordError:
    return _errors.FailedPreconditionError(f"{what}; {_ELSEWHERE}", "NO_SHARED_MEMORY", folder)


@contextlib.contextmanager
def _new_file(folder: str, closer: contextlib.ExitStack) -> Iterator[tuple[int, str]]:
    """Gives an open file, which has its name only within the block."""
    name = f"tensord-{secrets.token_hex(16)}"
    path = os.path.join(folder, name)
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    closer.callback(os.close, file)
    try:
        # A folder that passes its group on is how two users share.
        os.fchmod(file, 0o660 if os.stat(folder).st_mode & stat.S_ISGID else 0o600)
        yield file, name
    finally:
        os.unlink(path)
