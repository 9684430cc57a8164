"""Tensors of other libraries as NumPy arrays, through DLPack and without a copy."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

# From dlpack.h: device types that the host can read (CPU, pinned by CUDA or ROCm, managed by CUDA),
# and type codes.
_CPU = 1
_HOST_READABLE = (_CPU, 3, 11, 13)
_UINT, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor | None:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor"))
    if _is_named(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        return versioned.tensor if versioned.major == 1 else None
    return None


class _Export:
    """Stands between a producer and NumPy, which knows no bfloat16 and is told uint16 instead."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._capsule: object = None
        self.relabelled: _Tensor | None = None

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0)

    def __dlpack__(self, **options: Any) -> Any:
        if self._producer.__dlpack_device__()[0] not in _HOST_READABLE:
            options.update(dl_device=(_CPU, 0), copy=True)
        self._capsule = self._producer.__dlpack__(**options)
        tensor = _tensor_in(self._capsule)
        if tensor is not None and (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code = _UINT
            self.relabelled = tensor
        return self._capsule


def from_dlpack(value: Any) -> npt.NDArray[Any]:
    """Views `value`, or a copy of it on the host if it lives on a GPU."""
    # PyTorch refuses to export a tensor that records gradients, and exports one whose negation is
    # still pending with the wrong sign.
    if getattr(value, "requires_grad", False):
        value = value.detach()
    if hasattr(value, "resolve_neg"):
        value = value.resolve_neg()
    if value.__dlpack_device__()[0] not in _HOST_READABLE and hasattr(value, "cpu"):
        value = value.cpu()
    export = _Export(value)
    array: npt.NDArray[Any] = np.from_dlpack(export)
    if export.relabelled is not None:
        export.relabelled.code = _BFLOAT  # The producer may look at it again when it is freed.
        array = array.view(ml_dtypes.bfloat16)
    return array
