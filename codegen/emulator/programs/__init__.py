"""Whole CUDA programs, `main` and all, with the emulator for their GPU.

build.py links a program with stand_in.cpp, in place of NVIDIA's runtime. It runs as a process of its own,
and sends each call to answering.py, which finds it in calls/ and makes it on an emulated device.
"""

from codegen.emulator.programs.answering import run_program
from codegen.emulator.programs.build import Executable, build_program

__all__ = ["Executable", "build_program", "run_program"]
