"""From a student's file to a kernel for each size, or to the reason why there is none."""

import contextlib
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codegen import api, emulator
from codegen.course.exercises import Exercise
from codegen.course.marks import Transcript
from codegen.foreign import cuda
from codegen.foreign.cuda import sources
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import BuildError
from codegen.schedule_files import named_schedule
from refimpl.errors import Crashed, Error, TimedOut, Unsupported
from refimpl.graph import Program
from refimpl.processes import isolated

_MAX_STEPS = 1 << 21  # in one block. That is hundreds of times what a model answer takes
_START_OVER = "To start again, move the file away and run `exactop learn .` in its folder."


class Setback(Exception):
    """Why an answer does not pass: a few fixed words, the report, and a hint."""

    def __init__(self, reason: str, details: str, hint: str) -> None:
        super().__init__(reason, details, hint)
        self.reason, self.details, self.hint = reason, details, hint


class CudaAnswer:
    """`printed` is what the latest call gave to printf."""

    def __init__(self, exercise: Exercise, path: Path) -> None:
        self._exercise, self._path, self._transcript = exercise, path, Transcript()
        _require_text(path)

    @property
    def printed(self) -> str:
        return self._transcript.getvalue()

    def before_call(self) -> None:
        self._transcript.seek(0)
        self._transcript.truncate()

    def kernel(self, program: Program, sizes: dict[str, int]) -> Kernel:
        exercise = self._exercise
        assert exercise.launch
        tensors = [value.name for value in (*program.inputs, *program.outputs)]
        args: list[Any] = [*tensors, *(sizes.values() if exercise.takes_sizes else ())]
        shape = cuda.Geometry.checked(*exercise.launch(**sizes), 0)
        device = emulator.Device(
            emulator.Checks.HARMFUL, max_steps=_MAX_STEPS, full_barriers=True, output=self._transcript.write
        )
        try:
            kernel = cuda.load(self._path, program, program.name, [], args, shape, None, None, device)
        except (Unsupported, emulator.DeviceFault):
            raise
        except Error as error:
            raise self._refusal(error, program.name) from None
        kernel.profile = exercise.profile
        return kernel

    def _refusal(self, error: Error, name: str) -> Setback:
        (head,) = re.findall(r"^(__global__ .*\)) \{", self._exercise.text("start"), re.MULTILINE)
        keep = "The marker calls the kernel by its name, and passes these parameters. Keep them as they are."
        text, details = sources.read(self._path), str(error).partition("\nIf nvcc accepts")[0]
        # Lines of the marker's own, which name the kernel, come after the file's last.
        complaints = re.findall(r"^((.*)\((\d+)\): .*(?:\n .*)*)", details, re.MULTILINE)
        file, end = os.path.abspath(self._path), text.count("\n") + 1
        own = [(whole, int(line)) for whole, at, line in complaints if at == file and int(line) <= end]
        if own:
            details = "\n".join(whole for whole, _ in own).replace(file, str(self._path))
            hint = f"Mend the first error, as others may follow. Look at line {own[0][1]}, or just before it."
            return Setback("compile error", details, hint)
        if any(at == file for _, at, _ in complaints):
            hint = "Check that every brace, bracket and comment is closed."
            return Setback("compile error", "the file ends in the middle of something.", hint)
        kernels = sources.kernels({file: text})
        if name not in kernels:
            has = f", but {', '.join(map(repr, kernels))}" * bool(kernels)
            return Setback(
                "no kernel", f"the file has no kernel {name!r}{has}. It must have:\n  {head}", keep
            )
        if isinstance(error, BuildError):
            return Setback("compile error", details, "Mend the first error, as others may follow.")
        if re.search(rf"'{name}' (takes \(|is )", details):
            return Setback("wrong parameters", f"the kernel must be declared as:\n  {head}", keep)
        return Setback("cannot be launched", details, "The kernel compiles, but it cannot start. Mend that.")


class ScheduleAnswer:
    """The file's code runs once, in a fork. Only the directives come back, and are applied afresh."""

    def __init__(self, exercise: Exercise, path: Path, seconds: float) -> None:
        _require_text(path)
        programs = [exercise.program(**sizes) for sizes in exercise.sizes]
        try:
            found, self.printed = isolated(lambda: _directives(path, programs), seconds)
        except TimedOut:
            raise Setback(
                "endless loop",
                f"the file's Python ran for over {seconds:g} s.",
                "A schedule takes a moment to make. Look for a loop that never ends, or a wait for input.",
            ) from None
        except Crashed as error:
            raise Setback("Python error", str(error), "The function must return its schedule.") from None
        self._found = list(zip(exercise.sizes, found, strict=False))

    def before_call(self) -> None:
        """Its kernels print nothing."""

    def kernel(self, program: Program, sizes: dict[str, int]) -> Kernel:
        directives = next(found for at, found in self._found if at == sizes)
        if isinstance(directives, Setback):
            raise directives
        if directives and directives == api.schedule(program, "cuda", "tuned").directives:
            raise Setback(
                "not your schedule",
                "these are the directives of the compiler's own tuned schedule.",
                'Start from codegen.schedule(program, "cuda"), and choose the directives yourself.',
            )
        try:
            return api.compile(program, "cuda-emulated", api.schedule(program, "cuda", directives))
        except Unsupported:
            raise
        except Error as error:
            hint = 'The directives must suit a GPU, and this program: codegen.schedule(program, "cuda").'
            raise Setback("refused schedule", str(error), hint) from None


def _require_text(path: Path) -> None:
    if not path.is_file():
        raise Setback("missing", "there is no such file.", "`exactop learn FOLDER` copies the exercises out.")
    try:
        text = sources.read(path)
    except Error as error:
        raise Setback("unreadable", str(error), "An answer is a plain text file, in UTF-8.") from None
    if not text.strip():
        raise Setback("empty", "the file is empty.", f"Did your editor save it? {_START_OVER}")


def _directives(path: Path, programs: Sequence[Program]) -> tuple[list[Any], str]:
    """Those for each program up to the first setback, and what the first call or that last one printed."""
    found: list[Any] = []
    printed = []
    os.dup2(2, 1)  # standard output is for the mark, whatever the file starts
    for program in programs:
        with contextlib.redirect_stdout(transcript := Transcript()):
            try:
                steps = named_schedule(f"{path}:schedule", program, "cuda", None)
                assert isinstance(steps, api.Schedule)
                found.append(steps.directives)
            except BaseException as error:  # whatever it raises must not end the marking of a class
                found.append(_python_setback(error, path))
        printed.append(transcript.getvalue())
        if isinstance(found[-1], Setback):
            return found, printed[-1]
    return found, printed[0]


def _python_setback(error: BaseException, path: Path) -> Setback:
    cause = error.__cause__ or error
    frames = [each for each in traceback.extract_tb(cause.__traceback__) if each.filename == str(path)]
    lines = [(each.lineno, each.line) for each in frames]
    lines += [(cause.lineno, (cause.text or "").strip())] if isinstance(cause, SyntaxError) else []
    details = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
    if not lines:
        hint = "The file must define schedule(program), which ends with `return steps`."
        return Setback("no schedule", details, hint)
    number, line = lines[-1]
    details += f"\n  line {number}: {line}"
    if isinstance(cause, Error):
        hint = (
            f"Before line {number}, print(steps.stages) to see each stage with its loops, outermost first. "
            "help(codegen.Schedule) shows the loops before and after each directive."
        )
        return Setback("refused schedule", details, hint)
    return Setback(
        "Python error", details, f"Look at line {number}. help(codegen.Schedule) has the directives."
    )
