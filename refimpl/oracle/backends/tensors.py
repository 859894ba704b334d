"""Other libraries' tensors, for the backends that take and give those."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, DType, Program, Value
from refimpl.graph.dtypes import NARROW, as_dtype
from refimpl.graph.formats import width
from refimpl.graph.quantization import pack, unpack
from refimpl.libraries import BY_BITS, is_pairs, library
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.backends.calls import is_plain
from refimpl.oracle.backends.mirror import Callee, CalleeMemory, Caller, Layout, surroundings
from refimpl.oracle.backends.protocol import Backend, Run, results_of

_PACKED = 2, 4  # the widths of which a byte holds several
_FLOAT4 = as_dtype("float4_e2m1fn")


@dataclass(frozen=True)
class ArrayLibrary:
    """How arrays get into a library, and the context in which it runs a program.

    `put` makes a tensor of a constant. `on_arrays` turns a function on tensors into one on arrays.
    """

    versions: dict[str, str]
    put: Callable[[Array], Any]
    on_arrays: Callable[[Run], Run]
    context: Callable[[Program], contextlib.AbstractContextManager[Any]]

    def wrap(self, function: Run, program: Program) -> Run:
        on_arrays = self.on_arrays(function)

        def run(*arrays: Array) -> Any:
            with self.context(program):
                return on_arrays(*arrays)

        return run


class TorchMemory(CalleeMemory):
    """That of one of PyTorch's devices."""

    alignment = 16

    def __init__(self, device: Any) -> None:
        self._torch, self._device = library("torch", "torch"), device

    def allocate(self, size: int) -> Any:
        return self._torch.zeros(size, dtype=self._torch.uint8, device=self._device)

    def fill(self, buffer: Any, data: Array) -> None:
        buffer.copy_(self._torch.from_numpy(data))

    def view(self, buffer: Any, layout: Layout) -> Any:
        size, extent = layout.dtype.itemsize, layout.extent
        elements = buffer[extent].view(getattr(self._torch, layout.dtype.name))
        return elements.as_strided(layout.shape, [stride // size for stride in layout.strides])

    def layout(self, tensor: Any) -> Layout:
        if not isinstance(tensor, self._torch.Tensor):
            return super().layout(tensor)
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        return Layout(
            tensor.data_ptr(), tuple(tensor.shape), strides, np.dtype(str(tensor.dtype).split(".")[1])
        )

    def is_as_made(self, tensor: Any, layout: Layout) -> bool:
        """One that now requires a gradient would add the next to the last."""
        return super().is_as_made(tensor, layout) and not tensor.requires_grad


def _shared(array: Array) -> Any:
    """A tensor on the array's own memory."""
    torch = library("torch", "torch")
    if (name := array.dtype.name) in BY_BITS:
        return torch.from_numpy(array.view(BY_BITS[name])).view(getattr(torch, name))
    if array.dtype in NARROW:
        raise Unsupported(f"PyTorch has no tensors of {name}.")
    return torch.from_numpy(array)


def _in_storage(array: Array) -> Any:
    """The same. A view has the storage that surrounds it, and an offset in that, as PyTorch's own do."""
    if is_plain(array):
        return _shared(array)
    around, size = surroundings(array), array.itemsize
    offset, skipped = divmod(array.ctypes.data - around.ctypes.data, size)
    whole = _shared(np.frombuffer(around, array.dtype, (around.size - skipped) // size, skipped))
    steps = [stride // size for stride in array.strides]
    return whole.new_empty(0).set_(whole.untyped_storage(), offset, array.shape, steps)


def _fit(array: Array) -> Array:
    """The array if a tensor can have its layout, and otherwise a copy."""
    forwards = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if forwards and array.dtype.isnative and array.flags.aligned and array.flags.writeable:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _on_fit_arrays(function: Callable[[Sequence[Array]], list[Array]]) -> Run:
    def run(*given: Array) -> list[Array]:
        arrays = list(map(np.asarray, given))
        fit = list(map(_fit, arrays))
        results = function(fit)
        for array, copy in zip(arrays, fit, strict=True):
            if copy is not array and array.flags.writeable:
                array[...] = copy
        return results

    return run


def on_shared_tensors(function: Run) -> Run:
    """An array that is passed again is the same tensor, with a new version as after any write in PyTorch."""
    torch, memory = library("torch", "torch"), TorchMemory("cpu")
    made = WeakValueDictionary[Layout, Any]()
    last: list[Any] = []

    def tensor(array: Array) -> Any:
        layout = Layout.of(array)
        if (found := made.get(layout)) is None or not memory.is_as_made(found, layout):
            found = made[layout] = _in_storage(array)
        torch.autograd.graph.increment_version(found)
        return found

    def run(arrays: Sequence[Array]) -> list[Array]:
        last[:] = map(tensor, arrays)
        return results_of(function(*last))

    return _on_fit_arrays(run)


def on_device_tensors(function: Run, device: Any) -> Run:
    caller, callee = Caller(TorchMemory.alignment), Callee(function, TorchMemory(device))

    def run(arrays: Sequence[Array]) -> list[Array]:
        call = caller.call(arrays)
        return caller.finish(call, arrays, callee.answer(call))

    return _on_fit_arrays(run)


def torch_tensors(device: str = "cpu") -> ArrayLibrary:
    torch = library("torch", "torch")
    try:
        place = torch.device(device)
    except RuntimeError as error:
        raise Error(f"{device!r} is not one of PyTorch's devices: {error}") from None

    def on_arrays(function: Run) -> Run:
        return on_shared_tensors(function) if place.type == "cpu" else on_device_tensors(function, place)

    def context(program: Program) -> Any:
        try:
            torch.empty(0, device=place)
        except (AssertionError, ImportError, RuntimeError) as error:
            raise Unsupported(f"PyTorch cannot use the device {device!r} here: {error}") from None
        return torch.no_grad()

    def put(array: Array) -> Any:
        return _as_pairs(_shared(_fit(_packed(array))).to(place), array.dtype)

    return ArrayLibrary({"torch": str(torch.__version__)}, put, on_arrays, context)


def _jax_tensors() -> ArrayLibrary:
    jax = library("jax", "jax")

    def context(program: Program) -> Any:
        """Left to itself, JAX narrows 64-bit arrays."""
        wide = any(value.dtype.itemsize == 8 for value in (*program.inputs, *program.outputs))
        return jax.enable_x64(True) if wide else contextlib.nullcontext()

    def put(array: Array) -> Any:
        """From a copy: JAX may share the memory, and takes it never to change."""
        return jax.numpy.asarray(np.array(array, order="C"))

    def on_arrays(function: Run) -> Run:
        return lambda *arrays: results_of(function(*map(put, arrays)))

    return ArrayLibrary({"jax": jax.__version__}, put, on_arrays, context)


class WithTensors:
    """A backend whose functions take and give the tensors that `arrays` names."""

    def __init__(self, backend: Backend, arrays: str) -> None:
        name, _, device = str(arrays).partition(":")
        if name != "torch" and arrays != "jax":
            raise Error(f"arrays must be 'numpy', 'torch', 'torch:DEVICE' or 'jax', not {arrays!r}.")
        self._backend, self._is_torch = backend, name == "torch"
        self._tensors = torch_tensors(device or "cpu") if name == "torch" else _jax_tensors()
        self.profile = getattr(backend, "profile", None)
        self.fixed = getattr(backend, "fixed", False)
        self.keeps_sizes = getattr(backend, "keeps_sizes", False)
        self.versions = {**getattr(backend, "versions", {}), **self._tensors.versions}

    def prepare(self, program: Program) -> Run:
        run = self._backend.prepare(program)
        if not self._is_torch:
            return self._tensors.wrap(run, program)
        if not any(width(x.dtype) in _PACKED for x in (*program.inputs, *program.outputs)):
            return self._tensors.wrap(_as_a_spec(run, program), program)
        on_bytes = self._tensors.wrap(_on_pairs(_as_a_spec(run, program), program), program)

        def on_elements(*arrays: Array) -> list[Array]:
            results = results_of(on_bytes(*map(_packed, arrays)))
            return [*map(_unpacked, results, program.outputs), *results[len(program.outputs) :]]

        return on_elements


def _computed(y: Value) -> Array:
    return evaluate(Program("packing", [], {"y": y}), {})["y"]


def _packed(array: Array) -> Array:
    """PyTorch holds elements of 4 and 2 bits in bytes, along the last axis."""
    return (
        _computed(pack(np.atleast_1d(array)))
        if array.dtype in NARROW and width(array.dtype) in _PACKED
        else array
    )


def _unpacked(array: Array, y: Value) -> Array:
    """A result's elements. One that is not packed as it should be stays as it is, and is reported."""
    *outer, count = y.shape or (1,)
    size = -(-count * width(y.dtype) // 8)
    if width(y.dtype) not in _PACKED or array.dtype != np.uint8 or array.shape != (*outer, size):
        return array
    return _computed(unpack(array, y.dtype, count=count)).reshape(y.shape)


def _as_pairs(tensor: Any, dtype: DType) -> Any:
    return tensor.view(library("torch", "torch").float4_e2m1fn_x2) if dtype == _FLOAT4 else tensor


def _on_pairs(function: Run, program: Program) -> Run:
    """A function that takes and gives float4 pairs, as one on bytes."""
    byte = library("torch", "torch").uint8

    def run(*tensors: Any) -> list[Any]:
        results = function(
            *(_as_pairs(each, x.dtype) for each, x in zip(tensors, program.inputs, strict=True))
        )
        return [y.view(byte) if is_pairs(getattr(y, "dtype", None)) else y for y in results]

    return run


def _as_a_spec(function: Run, program: Program) -> Run:
    """Its results as `from_torch` lists a spec's: the tensors in what it returns, then those it writes to."""
    leaves = library("torch", "torch").utils._pytree.tree_leaves

    def run(*tensors: Any) -> list[Any]:
        results = [each for each in leaves(function(*tensors)) if each is not None]
        written = [
            each for x, each in zip(program.inputs, tensors, strict=False) if x.name in program.in_place
        ]
        return results + written if len(results) + len(written) == len(program.outputs) else results

    return run
