"""Runs a program, and answers each of its calls to CUDA's runtime."""

import re
import signal
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress

from codegen.emulator.device import DeviceFault
from codegen.emulator.programs.build import Executable
from codegen.emulator.programs.calls import CALLS
from codegen.emulator.programs.process import BadPointer, Ended, started
from codegen.emulator.programs.runtime import Refusal, Runtime
from refimpl.errors import Error, Unsupported


def run_program(executable: Executable, arguments: Sequence[str] = ()) -> int:
    """Gives its exit status, or 128 and the signal that ended it. Its first fault is raised."""
    with started(executable, arguments) as (process, child):
        runtime = Runtime(process, executable.architecture)
        try:
            with suppress(Ended):
                while True:
                    runtime.request = process.next_request()
                    process.answer(_answer(runtime))
        except Error as error:
            with suppress(Ended):
                process.quit()
            child.wait()
            raise type(error)(runtime.report(str(error))) from None
        status = child.wait()
    for thread in runtime.threads.values():
        if thread.unseen:
            raise DeviceFault(
                f"failed launch: the program never asked for the error of this one.\n{thread.unseen}"
            )
    if status < 0:
        print(f"the program was ended by a signal: {signal.strsignal(-status)}.", file=sys.stderr)
    return 128 - status if status < 0 else status


def _answer(runtime: Runtime) -> int:
    name = re.sub(r"(_v\d)?(_pt[sd][sz])?$", "", runtime.request.name, count=1)
    runtime.request = runtime.request._replace(name=name)
    if name not in CALLS:
        raise Unsupported(
            f"the program calls {name}, which the emulator lacks. It has only the runtime's calls for "
            "memory, launches, streams and events. Leave the call out, or define it in another source file."
        )
    layout, function = CALLS[name]
    words = [struct.pack("Q", word) for word in runtime.request.words]
    try:
        return (
            function(runtime, *(struct.unpack_from(*each)[0] for each in zip(layout, words, strict=False)))
            or 0
        )
    except Refusal as refusal:
        runtime.thread.last_error, runtime.thread.launch = refusal.code, None
        return refusal.code
    except BadPointer as crash:
        runtime.heap.explain_crash(crash.args[0])
        raise DeviceFault(
            f"out of bounds: the call reaches the host's address {crash.args[0]:#x}, which has no memory."
        ) from None
