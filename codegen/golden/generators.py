"""Where a golden's text comes from, which decides how it and the text before it are built and judged."""

import contextlib
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import refimpl
from codegen.foreign.loading import load_kernel
from codegen.golden.builds import BuildRecord, RecordedConstant, decoded, encoded
from codegen.golden.judgements import Judgement, judged_apart
from codegen.golden.variants import Variant
from codegen.runtime import gpu, host
from codegen.runtime.kernel import Kernel
from codegen.runtime.unit import Unit, code_of
from codegen.targets import Target, target_named
from refimpl.errors import Error
from refimpl.float_mode import standard_mode
from refimpl.graph import Program

_CALL = {"entry": None, "args": None, "grid": None, "block": None, "shared": 0}
_SCRATCH = "exactop-golden-"


@dataclass(frozen=True)
class TextGenerator(ABC):
    program: Program
    drawing: Mapping[str, Any]  # passed to `check`

    @abstractmethod
    def judge(self, text: str, seconds: float) -> Judgement:
        """Builds and cross-checks today's text, in a process of its own."""

    @abstractmethod
    def record(self, text: str) -> BuildRecord:
        """What today's text is built with."""

    @abstractmethod
    def guesses(self, recorded: BuildRecord | None, today: BuildRecord) -> Iterator[BuildRecord]:
        """What an earlier text may have been built with, the likeliest first."""

    @abstractmethod
    def doubt(self, text: str, guess: BuildRecord) -> str:
        """If an earlier text fails when it is built so, what else may be to blame, if anything."""

    @abstractmethod
    def kernel(self, text: str, record: BuildRecord) -> Kernel: ...

    @abstractmethod
    def resources(self, text: str, record: BuildRecord) -> Sequence[gpu.Resources]:
        """What nvcc says of a CUDA text's kernels."""

    @property
    @abstractmethod
    def is_emulated(self) -> bool: ...

    @property
    def is_source(self) -> bool:
        """Whether a compiler takes the text itself."""
        return True

    @property
    def timing_note(self) -> str:
        return ""

    def still_gives(self, text: str) -> bool:
        """False if it can tell that it has changed since it gave this text."""
        return True


@dataclass(frozen=True)
class OurCompiler(TextGenerator):
    variant: Variant

    @property
    def _runs_on(self) -> Target:
        return target_named(target_named(self.variant.target).judged_on or self.variant.target)

    @property
    def is_emulated(self) -> bool:
        return bool(self._runs_on.emulates)

    @property
    def is_source(self) -> bool:
        return target_named(self.variant.target).is_source

    @property
    def timing_note(self) -> str:
        cpu = self.variant.cpu
        if self._runs_on.machine or self.variant.schedule == "plain" or not cpu or host.runs(cpu):
            return ""
        return f"{cpu} text on {host.host_cpu()}"

    def still_gives(self, text: str) -> bool:
        return self.variant.emit(self.program) == text

    def judge(self, text: str, seconds: float) -> Judgement:
        return self.variant.judge(self.program, text, self.drawing, seconds)

    @standard_mode()
    def record(self, text: str) -> BuildRecord:
        target, plan = self._runs_on, self.variant.plan(self.program)
        unit = target.unit_of(lowered := target.lower(plan), text)
        constants = (
            RecordedConstant.of(array, self.program, *origin)
            for array, origin in zip(unit.constants, lowered.origins(), strict=True)
        )
        helpers = None if self.variant.standalone else unit.header
        return BuildRecord(target.profile_of(plan), helpers, tuple(constants))

    def guesses(self, recorded: BuildRecord | None, today: BuildRecord) -> Iterator[BuildRecord]:
        if recorded:
            yield recorded
            yield replace(recorded, helpers=None)
        yield replace(today, helpers=None)
        if today.constants:  # it may have taken the weights as the program has them
            plain = replace(self, variant=replace(self.variant, schedule="plain"))
            yield replace(plain.record(""), helpers=None, profile=today.profile)

    def doubt(self, text: str, guess: BuildRecord) -> str:
        if guess.constants or re.search(r"\bconstants\b", code_of(text)):
            return "the layout of its constants"
        is_guessed = guess.helpers is None and not self.variant.standalone
        return "its helpers" if is_guessed and self._runs_on.header(text) != self._runs_on.header("") else ""

    def _unit(self, text: str, record: BuildRecord) -> Unit:
        header, entry = record.helpers or self._runs_on.header(text), self._runs_on.entry(self.program)
        return Unit(self.program, text, header, entry, tuple(x.array(self.program) for x in record.constants))

    @standard_mode()
    def kernel(self, text: str, record: BuildRecord) -> Kernel:
        plan = self.variant.plan(self.program)
        kernel = self._runs_on.load(self._unit(text, record), plan, None)
        kernel.profile = record.profile or self._runs_on.profile_of(plan)
        return kernel

    def resources(self, text: str, record: BuildRecord) -> Sequence[gpu.Resources]:
        return gpu.compile_cubin(self._unit(text, record)).resources


@dataclass(frozen=True)
class UsersGenerator(TextGenerator):
    suffix: str
    options: Mapping[str, Any]  # of `load_kernel`
    folder: Path  # that relative paths in its flags start from

    SUFFIXES = (".c", ".cu", ".cuh", ".ptx")

    @property
    def is_emulated(self) -> bool:
        return self.suffix != ".c" and self.options.get("target") != "cuda"

    @contextlib.contextmanager
    def _saved(self, text: str) -> Iterator[Path]:
        start = self.folder if self.folder.is_dir() else Path()
        with tempfile.TemporaryDirectory(prefix=_SCRATCH) as scratch, contextlib.chdir(start):
            (path := Path(scratch, f"kernel{self.suffix}")).write_text(text, "utf-8")
            try:
                yield path
            except Error as error:
                raise type(error)(_without_scratch(str(error))) from None

    def _options(self, record: BuildRecord) -> dict[str, Any]:
        return {**self.options, **{key: decoded(data) for key, data in record.call.items()}}

    def judge(self, text: str, seconds: float) -> Judgement:
        def attempt() -> Judgement:
            runs_on = "c" if self.suffix == ".c" else "cuda-emulated" if self.is_emulated else "cuda"
            try:
                target_named(runs_on).tool()
            except Error as error:
                raise refimpl.Unsupported(str(error)) from None
            try:
                kernel = self.kernel(text, BuildRecord())
            except refimpl.Unsupported:
                raise
            except Error as error:
                return Judgement("crashed", f"crashed: {error}")
            if (report := refimpl.check(kernel, self.program, **self.drawing)).ok:
                return Judgement("pass", "emulated, not run on a GPU" * self.is_emulated)
            return Judgement(report.verdict, _without_scratch(str(replace(report, reproduce=None))))

        return judged_apart(attempt, seconds)

    def record(self, text: str) -> BuildRecord:
        """Flags that hold a path are this machine's, and are left out."""
        call = {key: encoded(self.options.get(key, usual)) for key, usual in _CALL.items()}
        flags = encoded(self.options.get("cflags", ()))
        return BuildRecord(call=call | ({} if "/" in str(flags) else {"cflags": flags}))

    def guesses(self, recorded: BuildRecord | None, today: BuildRecord) -> Iterator[BuildRecord]:
        yield from filter(None, (recorded, today))

    def doubt(self, text: str, guess: BuildRecord) -> str:
        if self.suffix != ".c":
            return "its arguments and its launch"
        return "its arguments and its flags" * any(map(self._options(guess).get, ("args", "cflags")))

    def kernel(self, text: str, record: BuildRecord) -> Kernel:
        with self._saved(text) as path:
            return load_kernel(path, self.program, **self._options(record))

    def resources(self, text: str, record: BuildRecord) -> Sequence[gpu.Resources]:
        from codegen.foreign.cuda.loading import resources

        options = self._options(record)
        with self._saved(text) as path:
            return resources(path, self.program, options.get("entry"), options.get("cflags", ()))


def _without_scratch(message: str) -> str:
    return re.sub(rf"{re.escape(tempfile.gettempdir())}/{_SCRATCH}\w+/", "", message)
