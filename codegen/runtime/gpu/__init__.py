"""The `cuda` target: nvcc makes a cubin, which needs no GPU, and pycuda runs it."""

from codegen.runtime.gpu.nvcc import Cubin, Resources, compile_cubin
from codegen.runtime.gpu.runner import build

__all__ = ["Cubin", "Resources", "build", "compile_cubin"]
