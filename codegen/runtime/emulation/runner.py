"""Runs an emulated kernel: one process for each call, which process.cpp describes."""

import struct
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from io import BufferedReader
from typing import Any, cast

import numpy as np

from codegen.runtime.emulation.executable import build_executable, with_lines
from codegen.runtime.kernel import Kernel, Runner
from codegen.runtime.launches import read_plan
from codegen.runtime.unit import Unit
from refimpl.errors import Error
from refimpl.graph import Array

_BUFFER = struct.Struct("qqq127sx")


class _Kind(IntEnum):
    INPUT = 0
    OUTPUT = 1
    CONSTANT = 2
    WORKSPACE = 3
    FAULT = 4


def build(unit: Unit) -> Kernel:
    """Compiles a CUDA text for the CPU. Each call of the kernel runs under the checker."""
    return Kernel(unit.text, _EmulatedRunner(unit))


def _bytes(array: Array) -> memoryview:
    return np.asarray(array).reshape(-1).view(np.uint8).data


class _EmulatedRunner(Runner):
    target = "cuda-emulated"

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.program)
        self._unit, self._plan = unit, read_plan(unit)
        self.require_memory(self._plan.sizes[-2], copies=2)  # ours, and the emulator's
        self._executable = build_executable(unit, self._plan)
        buffers = [
            *((_Kind.INPUT, f"input {value.name!r}", value.dtype.itemsize) for value in self.program.inputs),
            *(
                (_Kind.OUTPUT, f"output {value.name!r}", value.dtype.itemsize)
                for value in self.program.outputs
            ),
            *(
                (_Kind.CONSTANT, f"constants[{at}]", array.itemsize)
                for at, array in enumerate(unit.constants)
            ),
            (_Kind.WORKSPACE, "the workspace", 1),
            (_Kind.FAULT, "fault", 8),
        ]
        self._heads = [
            _BUFFER.pack(kind, size, item_size, name.encode())
            for (kind, name, item_size), size in zip(buffers, self._plan.sizes, strict=True)
        ]

    def run(self, tensors: Sequence[Any]) -> None:
        if not self._executable.exists():  # the cache has been trimmed or emptied since
            self._executable = build_executable(self._unit, self._plan)
        try:
            process = subprocess.Popen([self._executable], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise Error(f"cannot start the emulated kernel: {error}.") from None
        with process:
            try:
                self._converse(process, tensors)
            finally:
                process.kill()  # it is still running only if we were interrupted

    def _converse(self, process: subprocess.Popen[bytes], tensors: Sequence[Any]) -> None:
        count = len(self.program.inputs)
        contents = dict(enumerate(tensors[:count])) | dict(enumerate(self._unit.constants, len(tensors)))
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin as request:  # if it ends early, its answer says why
            request.write(struct.pack("q", len(self._heads)))
            for at, head in enumerate(self._heads):
                request.write(head)
                if at in contents:
                    request.write(_bytes(contents[at]))

        answer, fault = cast(BufferedReader, process.stdout), np.zeros(2, np.int64)
        verdict = answer.read(1)
        if verdict == b"-":
            raise Error(with_lines(answer.read().decode(errors="replace"), self._executable, self._unit))
        whole = all(answer.readinto(_bytes(array)) == array.nbytes for array in (*tensors[count:], fault))
        if process.wait() or not whole:
            raise Error(
                f"the emulation of {self.program.name!r} ended with status {process.returncode} "
                "and no report. It may have run out of memory."
            )
        if fault[0]:
            raise self._unit.fault(*fault.tolist())
