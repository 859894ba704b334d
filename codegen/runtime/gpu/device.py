"""The GPU, through pycuda: its primary context, and memory on it."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from codegen.runtime.gpu import dlpack
from codegen.runtime.gpu.nvcc import nvcc
from refimpl.errors import Error
from refimpl.graph import Array, DType, Shape
from refimpl.graph.dtypes import type_text

_GET_A_DRIVER = "It needs an NVIDIA GPU and its driver; `nvidia-smi` shows whether they work"


class GpuDevice:
    """The first GPU that CUDA_VISIBLE_DEVICES leaves, in the primary context that PyTorch and CuPy share."""

    def __init__(self) -> None:
        if not find_spec("pycuda"):
            raise Error("pycuda is missing. Install it with `pip install 'exactop[cuda]'`.")
        try:
            self.driver: Any = import_module("pycuda.driver")
            self.driver.init()
            device = self.driver.Device(0)
            self.name: str = device.name()
            self.architecture = "sm_{}{}".format(*device.compute_capability())
            self._context = device.retain_primary_context()
        except Exception as error:  # an ImportError with no driver, and anything at all with a stub of one
            raise Error(f"the CUDA driver is missing or has no GPU ({error}). {_GET_A_DRIVER}.") from None
        weakref.finalize(self, self._context.detach)  # pycuda's destructor would not treat it as primary

    @contextmanager
    def current(self, doing: str) -> Iterator[Any]:
        """Gives the driver with our context pushed. One left pushed would abort Python at its exit."""
        try:
            self._context.push()
            try:
                yield self.driver
            finally:
                self._context.pop()
        except self.driver.Error as error:
            raise Error(f"the CUDA driver failed while {doing}: {error}.") from None

    def holdings(self, owner: object) -> list[Any]:
        """A list for pycuda's objects that is emptied when `owner` goes.

        Left to themselves, they would leak if the last reference went in another thread.
        """
        held: list[Any] = []
        weakref.finalize(owner, self._release, held)
        return held

    def _release(self, held: list[Any]) -> None:
        with self.current("freeing memory"):
            held.clear()

    def allocate(self, held: list[Any], size: int) -> int:
        """The address of new memory, which lasts while it is in `held`."""
        with self.current(f"allocating {size:,} bytes") as driver:
            held.append(driver.mem_alloc(max(size, 1)))  # the driver refuses 0
            return int(held[-1])

    def upload(self, address: int, array: Array) -> None:
        if array.size:
            self.driver.memcpy_htod(address, np.asarray(array).reshape(-1).view(np.uint8))

    def download(self, array: Array, address: int) -> None:
        if array.size:
            self.driver.memcpy_dtoh(np.asarray(array).reshape(-1).view(np.uint8), address)


_device = cache(GpuDevice)


def open_device() -> GpuDevice:
    """The GPU, or an error that lists all that the `cuda` target lacks here."""
    missing = []
    for need in (_device, nvcc):
        try:
            need()
        except Error as error:
            missing.append(f"  {error}\n")
    if missing:
        raise Error(f"target 'cuda' cannot run here:\n{''.join(missing)}Target 'cuda-emulated' needs no GPU.")
    return _device()


class DeviceArray:
    """An output on the GPU. `torch.as_tensor` and any `from_dlpack` share it, and `np.asarray` copies it."""

    def __init__(self, device: GpuDevice, shape: Shape, dtype: DType, size: int) -> None:
        self.shape, self.dtype = shape, dtype
        self._device = device
        self._address = device.allocate(device.holdings(self), size) if size else 0

    def __repr__(self) -> str:
        return f"<DeviceArray {type_text(self.dtype, self.shape)} on {self._device.name}>"

    @property
    def interface(self) -> dict[str, Any]:
        typestr = self.dtype.str if dlpack.is_numpys(self.dtype) else f"<V{self.dtype.itemsize}"
        return {"version": 3, "shape": self.shape, "typestr": typestr, "data": (self._address, False)}

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not dlpack.is_numpys(self.dtype):  # PyTorch would fail on it, and never get as far as DLPack
            raise AttributeError(
                f"__cuda_array_interface__ has no {self.dtype.name}. Share this array by DLPack."
            )
        return self.interface

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def __dlpack__(
        self,
        *,
        stream: object = None,  # a kernel returns when its results are complete, so no stream has to wait
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if copy or dl_device not in (None, device):
            raise BufferError(
                "an output is shared where it lies on the GPU. Copy the result, or use np.asarray."
            )
        return dlpack.capsule(self, self._address, self.shape, self.dtype, device)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot become a numpy array without a copy")
        array = np.empty(self.shape, self.dtype)
        with self._device.current("copying an output"):
            self._device.download(array, self._address)
        return np.asarray(array, dtype)
