"""The calls of CUDA's runtime that a program may make.

Each does its work at once, whatever its stream. Misuse of memory is a `DeviceFault`, which ends the
program. What a correct program may try, such as too large an allocation, gives it an error code.
"""

from codegen.emulator.programs.calls.table import CALLS
from refimpl.registry import import_all

import_all(__name__)

__all__ = ["CALLS"]
