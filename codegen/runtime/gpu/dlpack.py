"""DLPack capsules for memory on the GPU. Unlike `__cuda_array_interface__`, it has bfloat16 and float8."""

import ctypes
from types import SimpleNamespace

import numpy as np

from refimpl.graph import DType, Shape

CUDA = 2  # DLPack's number for the kind of device
_TYPE_CODES = {
    **{"bfloat16": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11, "float8_e5m2": 12},
    **{"float8_e5m2fnuz": 13, "float8_e8m0fnu": 14},
}


class _Head(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_numpys(dtype: DType) -> bool:
    """Whether it is one of numpy's own, which the array interfaces can name."""
    return dtype.isbuiltin != 2


def capsule(owner: object, address: int, shape: Shape, dtype: DType, device: tuple[int, int]) -> object:
    """A capsule that keeps `owner` alive for as long as its consumer uses the memory.

    numpy makes it, of an array that is never read, and we relabel it. So its deleter is numpy's, which is
    safe to call from any thread, and while Python exits.
    """
    stored = dtype if is_numpys(dtype) else np.dtype(f"u{dtype.itemsize}")
    data = address or stored.itemsize, False  # numpy takes no null pointer, even for an empty array
    interface = {"version": 3, "shape": shape, "typestr": stored.str, "data": data}
    made = np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface)).__dlpack__()
    head = _Head.from_address(_contents(made, b"dltensor"))
    head.data, head.device[:] = address, device
    head.type_code = _TYPE_CODES.get(dtype.name, head.type_code)
    return made
