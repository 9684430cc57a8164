"""Graphs on tensord's CPU device, through the C interface of graphs.cc."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engine import Array


class Graphs:
    """Holds one graph at a time, and borrows the arrays that it is given."""

    def __init__(self, build_dir: Path, threads: int | None) -> None:
        # PyDLL keeps the interpreter's lock, which makes a call cheaper.
        self._library = library = ctypes.PyDLL(str(build_dir / "lib/libtensord_cpu_bench.so"))
        pointer, text, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
        library.GraphAddInput.argtypes = [text, text, pointer, number, pointer, ctypes.c_bool]
        library.GraphAddAttribute.argtypes = [text, text, pointer, number]
        library.GraphResult.argtypes = [ctypes.c_size_t, pointer, pointer]
        library.GraphResult.restype = pointer
        library.GraphRun.restype = None
        for name in ("Open", "Compile", "Bind", "RunAndKeep"):
            getattr(library, f"Graph{name}").restype = text

        self.threads: int = threads or library.AvailableThreads()
        self.description: str = library.GraphOpen(self.threads).decode()
        self.run: Callable[[], None] = library.GraphRun

    def describe(
        self, nodes: Sequence[Any], inputs: Mapping[str, Array], constants: Mapping[str, Array]
    ) -> None:
        """The nodes are ONNX's, but may name any of tensord's operators."""
        self._library.GraphClear()
        for name, array in {**inputs, **constants}.items():
            if not array.flags.c_contiguous:
                raise ValueError(f"{name} is not dense")
            sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
            dtype, data = array.dtype.name.encode(), array.ctypes.data
            constant = name in constants
            self._library.GraphAddInput(name.encode(), dtype, sizes, array.ndim, data, constant)
        for node in nodes:
            texts = (node.op_type, ",".join(node.input), ",".join(node.output))
            self._library.GraphAddNode(*(text.encode() for text in texts))
            for attribute in node.attribute:
                self._add_attribute(attribute.name, onnx.helper.get_attribute_value(attribute))

    def _add_attribute(self, name: str, value: Any) -> None:
        if isinstance(value, bytes):
            self._library.GraphAddAttribute(name.encode(), value, None, -1)
            return
        numbers = np.array(value, np.float64)
        count = numbers.size if numbers.ndim else -1
        self._library.GraphAddAttribute(name.encode(), None, numbers.ctypes.data, count)

    def compile(self) -> None:
        _check(self._library.GraphCompile())

    def bind(self) -> None:
        _check(self._library.GraphBind())

    def results(self) -> list[Array]:
        """Runs once, and returns the last node's outputs, flat."""
        _check(self._library.GraphRunAndKeep())
        found: list[Array] = []
        name, size = ctypes.c_char_p(), ctypes.c_int64()
        while data := self._library.GraphResult(len(found), ctypes.byref(name), ctypes.byref(size)):
            dtype = np.dtype((name.value or b"").decode())
            found.append(np.frombuffer(ctypes.string_at(data, size.value * dtype.itemsize), dtype))
        return found


def _check(error: bytes) -> None:
    if error:
        raise RuntimeError(error.decode())
