"""What a bundle's header says of a program: its tensors, and the statuses that a call may give."""

from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ir import codes
from codegen.ir.module import Module
from codegen.printers.names import Names, identifier
from codegen.runtime.gpu.runner import TENSOR_ALIGNMENT
from refimpl.graph import Array, Program, Value
from refimpl.graph.dtypes import type_text
from refimpl.graph.formats import width

_STANDARD_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_STANDARD_TYPES |= {
    f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_OWN_PARAMETERS = ("weights", "workspace_bytes", "detail", "I", "complex", "imaginary", "noreturn")


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    value: Value
    bytes: int  # as the entry takes it
    role: str  # "input" or "output"
    local: str  # its name in a definition, where the user's could hide a function
    parameter: str  # its name in the header
    macro: str  # what the names of its sizes begin with
    alignment: int
    pinned: Array | None  # the only value that it may have
    updates: str  # the input in whose memory it may lie, if there is one

    @property
    def element(self) -> str:
        """A type that C lacks travels as its bits."""
        dtype = self.value.dtype
        return _STANDARD_TYPES.get(dtype.name, f"uint{8 * dtype.itemsize}_t")

    @property
    def pinned_packed(self) -> Array:
        assert self.pinned is not None
        return codes.packed(self.pinned)

    @property
    def pointer(self) -> str:
        return f"{'const ' * (self.role == 'input')}{self.element} *"

    @property
    def type(self) -> str:
        return type_text(self.value.dtype, self.value.shape)

    @property
    def storage(self) -> str:
        """How elements are stored, where their C type does not tell."""
        if self.value.dtype.name == "bool":
            return " Each byte is 0 or 1."
        if self.bytes < self.value.size:
            return f" A byte holds {8 // width(self.value.dtype)} elements, the first in its low bits."
        return " Each element is given as its bits." * (self.value.dtype.name not in _STANDARD_TYPES)


def ports(program: Program, module: Module, prefix: str, on_gpu: bool) -> Iterator[Port]:
    names, macros, in_place = Names(), dict[str, int](), module.in_place
    for word in (*_OWN_PARAMETERS, f"{prefix}_weights"):
        names.reserve(word)
    sides = {"input": (program.inputs, module.inputs), "output": (program.outputs, module.outputs)}
    for role, (values, buffers) in sides.items():
        for at, (value, buffer) in enumerate(zip(values, buffers, strict=True)):
            macro = stem = f"{prefix}_{role}_{identifier(value.name).rstrip('_')}".upper()
            while macro in macros:  # in capitals, `x` and `X` are one name
                macros[stem] += 1
                macro = f"{stem}_{macros[stem]}"
            macros[macro] = 1
            yield Port(
                value,
                buffer.bytes,
                role,
                f"{role}{at}",
                names.declare((role, at), value.name),
                macro,
                TENSOR_ALIGNMENT if on_gpu else value.dtype.itemsize,
                program.pinned.get(value.name) if role == "input" else None,
                in_place[buffer].name if buffer in in_place else "",
            )


def refusals(on_gpu: bool) -> dict[str, str]:
    """By name, why a function may refuse. They are numbered -1, -2..., and the same for each program."""
    return {
        "UNREADABLE": "the weights file cannot be read",
        "NO_MEMORY": "there is not enough memory for the weights",
        "NOT_WEIGHTS": "this is not a bundle's weights file. Use the weights.bin that came with this code",
        "OTHER_WEIGHTS": "these weights belong to another model, schedule or target. "
        "Use the weights.bin that came with this code",
        "DAMAGED_WEIGHTS": "the weights are truncated or corrupted. Copy weights.bin again",
        "UNCHECKED_WEIGHTS": "the weights have not been loaded",
        "NULL_POINTER": "a pointer is null",
        "MISALIGNED": "a pointer is not aligned as model.h asks",
        "OVERLAP": "an output or the workspace overlaps another argument",
        "SMALL_WORKSPACE": "the workspace is smaller than model.h asks",
        "PINNED_INPUT": "an input that decided a shape has another value. Make a bundle for that value",
    } | (
        {"CUDA": "a call to CUDA failed"}
        if on_gpu
        else {
            "THREADS": "the number of threads is out of range",
            "CPU": "this CPU lacks instructions that the kernels were compiled for. "
            "Build with `make -B CPU_FLAGS=`, or make a bundle for this --cpu",
        }
    )
