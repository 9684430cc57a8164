"""tensord's CPU device, through the C interface of library.cc."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def aligned(shape: Sequence[int], dtype: type[np.generic] = np.float32) -> Array:
    """Zeros that begin at a cache line, as the server's and PyTorch's tensors do."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    memory.fill(0)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Engine:
    """Holds one operator at a time, and borrows the arrays that it is given."""

    def __init__(self, build_dir: Path, threads: int | None) -> None:
        # PyDLL keeps the interpreter's lock, which makes a call cheaper.
        self._library = library = ctypes.PyDLL(str(build_dir / "lib/libtensord_cpu_bench.so"))
        pointer, size, text = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
        library.AddInput.argtypes = [text, pointer, ctypes.c_int, pointer, size]
        library.AddAttribute.argtypes = [text, ctypes.c_double]
        library.RunInto.argtypes = [ctypes.c_int, pointer, size]
        library.RunInto.restype = ctypes.c_bool
        library.Open.restype = library.BindOperator.restype = text
        library.Run.restype = library.RunQueued.restype = library.Copy.restype = None

        self.threads: int = threads or library.AvailableThreads()
        self.description: str = library.Open(self.threads).decode()
        # These take the number of a variant.
        self.run: Callable[[int], None] = library.Run
        self.run_queued: Callable[[int], None] = library.RunQueued

    def bind(self, op: str, inputs: Sequence[Array], attrs: Mapping[str, float]) -> None:
        """The last input has one more axis in front, which lists its variants."""
        self._library.Clear()
        for array in inputs:
            shape = array.shape[1:] if array is inputs[-1] else array.shape
            sizes = (ctypes.c_int64 * len(shape))(*shape)
            name = array.dtype.name.encode()
            self._library.AddInput(name, sizes, len(shape), array.ctypes.data, array.nbytes)
        for attr, value in sorted(attrs.items()):
            self._library.AddAttribute(attr.encode(), value)
        if error := self._library.BindOperator(op.encode()):
            raise RuntimeError(error.decode())

    def result(self, variant: int, size: int) -> Array:
        """All outputs, flat and joined."""
        flat = np.empty(size, np.float32)
        if not self._library.RunInto(variant, flat.ctypes.data, flat.nbytes):
            raise RuntimeError(f"tensord did not give {size} elements")
        return flat

    def copiers(self, size: int) -> dict[str, list[Callable[[], object]]]:
        """Contenders that copy `size` bytes between two buffers: on one thread, and on all."""
        target, source = self._copied = aligned([size], np.uint8), aligned([size], np.uint8)
        pointer = ctypes.c_void_p
        self._library.SetCopy.argtypes = [pointer, pointer, ctypes.c_size_t]
        self._library.SetCopy(target.ctypes.data, source.ctypes.data, source.nbytes)
        copy = self._library.Copy
        return {"memcpy": [partial(copy, 1)], "memcpy in slices": [partial(copy, self.threads)]}
