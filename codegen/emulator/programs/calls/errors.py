"""Error codes and their texts, and the program's own crash."""

import ctypes
import sys
from functools import partial

from codegen.emulator import nvrtc
from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.memory import MemoryKind
from codegen.emulator.programs.runtime import ErrorCode, Runtime


@call(cudaPeekAtLastError="")
def _peek_error(runtime: Runtime) -> int:
    runtime.thread.unseen = ""
    return runtime.thread.last_error


@call(cudaGetLastError="")
def _take_error(runtime: Runtime) -> int:
    code, runtime.thread.last_error = _peek_error(runtime), ErrorCode.SUCCESS
    return code


def error_text(part: str, code: int) -> bytes:
    function = getattr(nvrtc.runtime_library(), f"cudaGetError{part}")
    function.restype = ctypes.c_char_p
    return bytes(function(code))


def _describe_error(runtime: Runtime, code: int, *, part: str) -> int:
    text = error_text(part, code) + b"\0"
    if text not in runtime.strings:
        runtime.strings[text] = runtime.heap.map(
            len(text), MemoryKind.PINNED, "an error's text"
        ).allocation.address
        runtime.device.write(runtime.strings[text], text)
    return runtime.strings[text]


call(cudaGetErrorName="i")(partial(_describe_error, part="Name"))
call(cudaGetErrorString="i")(partial(_describe_error, part="String"))


@call(crash="Q")
def _crash(runtime: Runtime, address: int) -> None:
    runtime.heap.explain_crash(address)
    print(runtime.report(f"the program crashes as it touches the address {address:#x}."), file=sys.stderr)
