"""One RunStream call that many threads share, and the "tmp/" tensors that live as long as it."""

import collections
import itertools
from collections.abc import Iterator

from tensord._dtypes import Array
from tensord._duplex import Duplex
from tensord._transfer import Receiver, bare_chunk
from tensord.v1 import tensor_service_pb2 as pb

#: A run's response, and its outputs: None for each one whose bytes did not come with it.
Reply = tuple[pb.RunResponse, list[Array | None]]

_numbers = itertools.count()


class Stream(Duplex[Reply]):
    """Each request is one run and its chunks."""

    _MOST_RELEASES = 1000

    def _releasing(self, names: list[str]) -> bytes:
        nothing = pb.Tensor(dtype="bool", shape=[0])
        run = pb.RunRequest(op="identity", inputs=[nothing], release=names, device="cpu")
        return pb.RunStreamRequest(runs=[run]).SerializeToString()

    def _replies(self, messages: Iterator[bytes]) -> Iterator[Reply]:
        """Gives each run's reply once its last chunk has come."""
        partial: collections.deque[tuple[Reply, Receiver]] = collections.deque()
        for serialized in messages:
            if (chunk := bare_chunk(serialized)) is None:
                message = pb.RunStreamResponse.FromString(serialized)
                partial.extend(map(_allocate, message.results))
                chunk = memoryview(message.chunk)
            while partial:
                chunk = partial[0][1].fill(chunk)
                if partial[0][1].missing:
                    break
                yield partial.popleft()[0]
            if chunk:
                raise ValueError("the server sent more bytes than its tensors hold")


class Temporary:
    """A name on a stream, released when this is dropped."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.name = f"tmp/{next(_numbers)}"
        self.device = ""

    def __del__(self) -> None:
        self.stream.release(self.name)


def _allocate(response: pb.RunResponse) -> tuple[Reply, Receiver]:
    receiver = Receiver()
    return (response, receiver.arrays(response)), receiver
