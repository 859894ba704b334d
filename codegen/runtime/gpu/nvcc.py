"""CUDA text to a cubin, with what each kernel uses of the GPU."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.runtime import cache
from codegen.runtime.launches import SOURCE_NAME
from codegen.runtime.toolchain import Compiler, find
from codegen.runtime.unit import Unit
from refimpl.errors import Error


@dataclass(frozen=True)
class Resources:
    """What ptxas reports of one kernel. Shared memory is for a block, and the rest for a thread."""

    kernel: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int

    def __str__(self) -> str:
        spills = f"spills {self.spill_store_bytes} bytes" if self.spill_store_bytes else "no spills"
        return (
            f"{self.kernel}: {self.registers} registers, {spills}, {self.shared_bytes} bytes of shared memory"
        )


@dataclass(frozen=True)
class Cubin:
    architecture: str
    resources: tuple[Resources, ...]  # by the kernels' names
    image: bytes = field(repr=False)


def nvcc() -> Compiler:
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    advice = "Install the CUDA Toolkit (`apt install nvidia-cuda-toolkit`, or NVIDIA's own packages)"
    return find("nvcc", "NVCC", ("nvcc", f"{home}/bin/nvcc"), advice)


def compile_cubin(unit: Unit, architecture: str = "sm_90") -> Cubin:
    """Compiles for one architecture. Only an explicit fma is fused, so each operation rounds as written."""
    return build_cubin(unit.files(SOURCE_NAME), SOURCE_NAME, architecture)


def build_cubin(sources: Mapping[str, str], name: str, architecture: str) -> Cubin:
    """Of the file with this name, which is CUDA or PTX."""
    if not re.fullmatch(r"sm_\d+[a-z]?", architecture):
        raise Error(f"an architecture is written like 'sm_90', not {architecture!r}.")
    compiler = nvcc()
    arguments = ["-cubin", f"-arch={architecture}", "-fmad=false", "-Xptxas=-v", name]

    def pack(image: bytes, messages: str) -> bytes:
        return messages.replace("\0", "").encode() + b"\0" + image

    messages, _, image = cache.content(compiler.build(sources, arguments, pack)).partition(b"\0")
    parts = messages.decode().split("Compiling entry function '")[1:]
    return Cubin(architecture, tuple(map(_resources, sorted(parts))), image)


def _resources(messages: str) -> Resources:
    def number(unit: str) -> int:
        found = re.search(rf"(\d+) {unit}", messages)  # ptxas leaves out some that are zero
        return int(found[1]) if found else 0

    units = ("registers", "bytes smem", "bytes stack frame", "bytes spill stores", "bytes spill loads")
    return Resources(messages.partition("'")[0], *map(number, units))
