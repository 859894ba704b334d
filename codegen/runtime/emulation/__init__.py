"""The `cuda-emulated` target: the unchanged CUDA text, built by the C++ compiler and run under a checker."""

from codegen.runtime.emulation.runner import build

__all__ = ["build"]
