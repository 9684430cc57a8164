"""Programs that stay on the server, and the plans of runs."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tensord._dtypes import DTYPES
from tensord._graph import Spec
from tensord._transfer import CHUNK_BYTES
from tensord.v1 import tensor_service_pb2 as pb


class OnnxModel(Protocol):
    """An `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


def _file_pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")


def onnx_pieces(
    source: str | os.PathLike[str] | bytes | OnnxModel,
) -> tuple[int, Callable[[], Iterator[bytes]]]:
    """Gives the model's size, and a function that reads it from the start each time."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        with path.open("rb") as file:
            if file.seekable():
                return os.fstat(file.fileno()).st_size, lambda: _file_pieces(path)
            source = file.read()  # A pipe could not be read again for a retry.
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif hasattr(source, "SerializeToString"):
        data = source.SerializeToString()
    else:
        raise TypeError(
            "a program is a tensord.Graph, or an ONNX model as a path, bytes or a ModelProto, "
            f"not {type(source).__name__}"
        )
    starts = range(0, len(data), CHUNK_BYTES)
    return len(data), lambda: (data[at : at + CHUNK_BYTES] for at in starts)


def _spec(info: pb.TensorInfo) -> Spec:
    axes = info.axis_names or [""] * len(info.shape)
    shape = tuple(
        size if size >= 0 else name or None for size, name in zip(info.shape, axes, strict=True)
    )
    return Spec(info.dtype or None, None if info.any_rank else shape)


class Program:
    """A handle on a loaded program, from `load`, `program` or `programs`. Call it to run it.

    It stands for whatever the name holds when it is run; its attributes describe the version that
    it was made for. A `pinned` one keeps to its `model_version` when a higher one comes. Dropping
    the handle leaves the program on the server.
    """

    def __init__(self, client: Any, info: pb.ProgramInfo, *, pinned: bool = False) -> None:
        self._client = client
        self.name = info.name
        self.version = info.version
        #: The number of its folder in the server's --model-dir; 1 if it has none.
        self.model_version = info.model_version
        self.pinned = pinned
        self.device = info.device
        self.max_batch = info.max_batch
        self.precision = info.precision
        self.nbytes = info.size_bytes
        #: By name, in the order of their positions.
        self.inputs = {each.name: _spec(each) for each in info.inputs}
        self.outputs = {each.name: _spec(each) for each in info.outputs}
        #: The inputs that a run may leave out.
        self.defaults = frozenset(each.name for each in info.inputs if each.has_default)

    def __call__(self, /, *inputs: Any, **options: Any) -> Any:
        """The same as `client.run(program, *inputs, **options)`."""
        return self._client.run(self, *inputs, **options)

    def typed(self, name: str, value: Any) -> Any:
        """Gives Python's own numbers and lists the dtype of that input, unless that cuts them."""
        spec = self.inputs.get(name)
        if spec is None or spec.dtype is None or type(value) not in (int, float, list, tuple):
            return value
        dtype, found = DTYPES[str(spec.dtype)], np.asarray(value)
        fits = {"i": "iu", "u": "iu", "b": "b"}.get(dtype.kind, "iuf")
        return np.asarray(value, dtype) if found.dtype.kind in fits or not found.size else found

    def __repr__(self) -> str:
        return f"Program({self.name!r}, inputs={list(self.inputs)}, outputs={list(self.outputs)})"


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """How a run is carried out. Print it to read it."""

    message: pb.Explanation

    @property
    def parts(self) -> Sequence[pb.Explanation.Part]:
        return self.message.parts

    @property
    def steps(self) -> list[pb.Explanation.Step]:
        return [step for part in self.message.parts for step in part.steps]

    @property
    def peak_bytes(self) -> int:
        return self.message.peak_bytes

    @property
    def note(self) -> str:
        return self.message.note

    def __repr__(self) -> str:
        return "\n".join(self.message.text)
