"""What a bundle's header says of a program: its tensors, and the statuses that a call may give."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from codegen.ir.expr import Buffer
from codegen.ir.module import Module
from codegen.ir.types import Type
from codegen.printers.names import Names, identifier
from codegen.runtime.gpu.runner import TENSOR_ALIGNMENT
from codegen.runtime.library import c_type
from refimpl.graph import Program
from refimpl.graph.formats import width

_STANDARD_TYPE = re.compile(r"bool|float|double|u?int(8|16|32|64)_t")
_OWN_PARAMETERS = ("weights", "workspace_bytes", "detail", "I", "complex", "imaginary", "noreturn")


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    buffer: Buffer
    role: str  # "input" or "output"
    local: str  # its name in a definition, where the user's could hide a function
    parameter: str  # its name in the header
    macro: str  # what the names of its sizes begin with
    alignment: int
    pinned: bytes | None  # the only value that it may have

    @property
    def element(self) -> str:
        """A type that C lacks travels as its bits."""
        type = Type(self.buffer.dtype)
        return c_type(type) if _STANDARD_TYPE.fullmatch(c_type(type)) else f"uint{max(type.bits, 8)}_t"

    @property
    def pointer(self) -> str:
        return f"{'const ' * (self.role == 'input')}{self.element} *"

    @property
    def type(self) -> str:
        return f"{self.buffer.dtype}[{', '.join(map(str, self.buffer.shape))}]"

    @property
    def storage(self) -> str:
        """How elements are stored, where their C type does not tell."""
        if self.buffer.dtype == "bool":
            return " Each byte is 0 or 1."
        if (bits := width(np.dtype(self.buffer.dtype))) < 8:
            return f" Elements take {bits} bits each with no gaps, from the low bits of the first byte."
        return " Each element is given as its bits." * (self.element != c_type(Type(self.buffer.dtype)))


def ports(program: Program, module: Module, prefix: str, on_gpu: bool) -> Iterator[Port]:
    names, macros = Names(), dict[str, int]()
    for word in (*_OWN_PARAMETERS, f"{prefix}_weights"):
        names.reserve(word)
    for role, buffers in (("input", module.inputs), ("output", module.outputs)):
        for at, buffer in enumerate(buffers):
            macro = stem = f"{prefix}_{role}_{identifier(buffer.name).rstrip('_')}".upper()
            while macro in macros:  # in capitals, `x` and `X` are one name
                macros[stem] += 1
                macro = f"{stem}_{macros[stem]}"
            macros[macro] = 1
            pinned = program.pinned.get(buffer.name) if role == "input" else None
            yield Port(
                buffer,
                role,
                f"{role}{at}",
                names.declare((role, at), buffer.name),
                macro,
                TENSOR_ALIGNMENT if on_gpu else max(Type(buffer.dtype).bits // 8, 1),
                None if pinned is None else pinned.tobytes(),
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
