"""A compiled program as users hold it: one checked front for every way of running a text."""

import ctypes
import mmap
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from codegen.ir import codes
from codegen.runtime.timing import Timing, timed, timed_singly
from codegen.runtime.unit import handed_bytes, is_packed
from refimpl.errors import Error, counted
from refimpl.graph import Array, DType, Program, Shape, Value
from refimpl.graph.arguments import checked_input
from refimpl.graph.budget import byte_size, require
from refimpl.graph.dtypes import type_text

ALIGNMENT = 64
_WORTH_ALIGNING = 32 << 10  # bytes; below this, aligning costs more than it saves
_WORTH_ASKING = 4 << 20  # bytes; below this, reading the budget would slow a call down
_PARTLY = "Give it that very array, or an array of its own."
_NOT_IN_PLACE = (
    "Give it an array of its own. Only a scatter into an input that is not read afterwards works in place, "
    "on the CPU: `kernel.updates` lists those."
)

Laps = Callable[
    [], tuple[Sequence[Array], Sequence[float]]
]  # runs once: the outputs, and each part's seconds


def aligned_empty(shape: Shape, dtype: DType, size: int) -> Array:
    """An unset array of `size` bytes that starts on a cache line, or on a page if it is large.

    malloc tends to put an output a few lines further into its page than the input before it. Each load
    would then wait for a store just made, whose address has the same low bits.
    """
    if size > _WORTH_ASKING:
        require(size, "one array")
    step = ALIGNMENT if size < 16 * mmap.PAGESIZE else mmap.PAGESIZE
    try:
        raw = np.empty(size + step, np.uint8)
    except (MemoryError, ValueError):
        raise Error(f"there is no memory for {type_text(dtype, shape)}, which is {size:,} bytes.") from None
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % step)


class Runner(ABC):
    """Runs one built text on checked tensors: the inputs, then the outputs.

    A target must define `run`. The other methods suit numpy arrays, and a target whose tensors live elsewhere
    overrides them. Several threads may call `run` at once. A packed tensor comes as an array of its bytes.
    """

    target = ""  # given only where no `Target` builds the kernel, and so names it
    threads = 1
    in_place: tuple[tuple[int, int], ...] = ()  # as in `Unit`

    def __init__(self, program: Program) -> None:
        self.program = program
        self._makers = [
            partial(np.empty, value.shape, value.dtype)
            if byte_size(value) < _WORTH_ALIGNING
            else partial(aligned_empty, value.shape, value.dtype, byte_size(value))
            for value in program.outputs
        ]

    def require_memory(self, workspace_bytes: int, copies: int = 1) -> None:
        """Asks the budget for one call that holds its tensors this many times over."""
        tensors = (*self.program.inputs, *self.program.outputs)
        results = [value for node in self.program.nodes for value in node.outputs]
        size = copies * (sum(map(byte_size, tensors)) + workspace_bytes)
        require(size, f"running {self.program.name!r}", [*tensors, *results])

    @abstractmethod
    def run(self, tensors: Sequence[Any]) -> None: ...

    def bind(self, tensors: Sequence[Any], result: Any) -> Callable[[], Any]:
        """A function that runs on these tensors and returns `result`."""

        busy = threading.Lock()

        def bound() -> Any:
            if not busy.acquire(blocking=False):
                self.refuse_second_thread()
            try:
                self.run(tensors)
            finally:
                busy.release()
            return result

        return bound

    def refuse_second_thread(self) -> NoReturn:
        raise Error(
            f"this bound call of {self.program.name!r} is running in another thread, and it has only one "
            "set of outputs. Bind once for each thread, or call the kernel itself."
        )

    def stopwatch(self, tensors: Sequence[Any]) -> Callable[[int], float]:
        """A function that gives the seconds that a number of runs take."""
        bound = self.bind(tensors, None)

        def measure(runs: int) -> float:
            start = time.perf_counter()
            for _ in range(runs):
                bound()
            return time.perf_counter() - start

        return measure

    def laps(self, tensors: Sequence[Any]) -> Callable[[], list[float]]:
        """A function that runs once, and gives each launch's seconds, or else those of the whole run."""
        measure = self.stopwatch(tensors)
        return lambda: [measure(1)]

    def accept(self, value: Value, given: Any) -> Any:
        """The tensor for an input. It is `given` itself unless that needs a copy."""
        return checked_input(self.program, value, given)

    def accept_output(self, value: Value, given: Any) -> None:
        """Refuses what cannot be written in place."""
        where = f"out= for output {value.name!r} of {self.program.name!r}"
        if not isinstance(given, np.ndarray):
            raise Error(f"{where} must be a numpy array, not a {type(given).__name__}.")
        if given.dtype.newbyteorder("=") != value.dtype or given.shape != value.shape:
            expected, got = type_text(value.dtype, value.shape), type_text(given.dtype, given.shape)
            raise Error(f"{where} must be {expected}, but it is {got}.")
        if flaw := "read-only" if not given.flags.writeable else _flaw(given):
            raise Error(
                f"{where} is written in place, but it is {flaw}. Pass a new array, or leave out= out."
            )

    def allocate(self, inputs: Sequence[Any], *, lasting: bool = False) -> list[Any]:
        """New outputs for these inputs. Lasting ones serve many runs, so even small ones are aligned."""
        if lasting:
            return [aligned_empty(v.shape, v.dtype, byte_size(v)) for v in self.program.outputs]
        return [make() for make in self._makers]

    def overlap(self, one: Any, other: Any) -> bool:
        return np.may_share_memory(one, other)  # exact, as both are contiguous


def _as_handed(value: Value) -> Value:
    return Value(value.name, (handed_bytes(value),), np.dtype(np.uint8)) if is_packed(value) else value


class _PackingRunner(Runner):
    """Stands between the caller's arrays, which have a byte for each element, and a runner's packed ones.

    An array on a GPU is used where it lies, so it must hold the packed bytes already.
    """

    def __init__(self, inner: Runner) -> None:
        super().__init__(inner.program)
        self._inner, self._count = inner, len(inner.program.inputs)
        self._values = *inner.program.inputs, *inner.program.outputs

    def _packed(self, tensors: Sequence[Any]) -> list[Any]:
        def handed(at: int, value: Value) -> Any:
            if not (is_packed(value) and isinstance(tensors[at], np.ndarray)):
                return tensors[at]
            return codes.packed(tensors[at]) if at < self._count else np.empty(handed_bytes(value), np.uint8)

        return [handed(at, value) for at, value in enumerate(self._values)]

    def _unpack(self, handed: Sequence[Any], tensors: Sequence[Any]) -> None:
        for data, tensor in zip(handed[self._count :], tensors[self._count :], strict=True):
            if data is not tensor:
                codes.unpack(data, tensor)

    def run(self, tensors: Sequence[Any]) -> None:
        self._inner.run(handed := self._packed(tensors))
        self._unpack(handed, tensors)

    def stopwatch(self, tensors: Sequence[Any]) -> Callable[[int], float]:
        """Packing is not timed."""
        inner = self._inner.stopwatch(handed := self._packed(tensors))

        def measure(runs: int) -> float:
            seconds = inner(runs)
            self._unpack(handed, tensors)
            return seconds

        return measure

    def laps(self, tensors: Sequence[Any]) -> Callable[[], list[float]]:
        inner = self._inner.laps(handed := self._packed(tensors))

        def measure() -> list[float]:
            seconds = inner()
            self._unpack(handed, tensors)
            return seconds

        return measure

    def accept(self, value: Value, given: Any) -> Any:
        if is_packed(value) and not hasattr(given, "__cuda_array_interface__"):
            return super().accept(value, given)
        return self._inner.accept(_as_handed(value), given)

    def accept_output(self, value: Value, given: Any) -> None:
        if is_packed(value) and not hasattr(given, "__cuda_array_interface__"):
            return super().accept_output(value, given)
        return self._inner.accept_output(_as_handed(value), given)

    def allocate(self, inputs: Sequence[Any], *, lasting: bool = False) -> list[Any]:
        pairs = zip(self.program.outputs, self._inner.allocate(inputs, lasting=lasting), strict=True)
        return [np.empty(value.shape, value.dtype) if is_packed(value) else made for value, made in pairs]

    def overlap(self, one: Any, other: Any) -> bool:
        return self._inner.overlap(one, other)


def _flaw(array: Any) -> str:
    """Why native code cannot use this object's memory as it is, or nothing if it can."""
    if not isinstance(array, np.ndarray):
        return f"a {type(array).__name__}, not a numpy array"
    if not array.flags.c_contiguous:
        return "not C-contiguous"
    if not array.dtype.isnative:
        return "not in this machine's byte order"
    return "" if array.flags.aligned else "not aligned"


class Kernel:
    """A compiled program. Call it with the inputs in order, from any number of threads."""

    profile = "strict"
    _language = "cuda"  # that its text is coloured as, which suits C and C++ too

    def __init__(self, source: str, runner: Runner) -> None:
        self.program = runner.program
        self.source = source
        self.target = runner.target
        self.threads = runner.threads
        inputs, outputs = self.program.inputs, self.program.outputs
        self.updates = {outputs[y].name: inputs[x].name for y, x in runner.in_place}
        packs = any(map(is_packed, (*self.program.inputs, *self.program.outputs)))
        self._runner = _PackingRunner(runner) if packs else runner
        # An array with this very dtype and shape needs no further look. A pinned input always does.
        self._expected = [
            (value, value.dtype, None if value.name in self.program.pinned else value.shape)
            for value in self.program.inputs
        ]

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, part)) for part in (self.program.inputs, self.program.outputs))
        return f"<Kernel {self.program.name}({inputs}) -> ({outputs}), target {self.target}>"

    def _repr_html_(self) -> str:
        from refimpl.graph import display

        rows = display.rows_of("input", self.program.inputs) + display.rows_of("output", self.program.outputs)
        facts = f"{self.program.name}, target {self.target}, {counted(self.threads, 'thread')}"
        source = display.code(self.source, self._language)
        return display.card("Kernel", facts, display.table(["tensor", "type", "role"], rows), source)

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        """One array, or a tuple for several outputs. `out` takes the same form, and is written in place.

        An output may be given the array of the input that `updates` names for it, and is then not copied.
        """
        inputs = self._inputs(arrays)
        outputs = self._runner.allocate(inputs) if out is None else self._outputs(out, inputs)
        self._runner.run(inputs + outputs)
        return _result(outputs)

    def bind(self, *arrays: Any, out: Any = None) -> Callable[[], Any]:
        """Checks and allocates once, and gives a function that runs on what the arrays then hold.

        That function writes and returns the same outputs each time, so it serves one thread at a time.
        Like a plain call, it takes `out`, and refuses a pinned input that has lost its value.
        """
        inputs = self._inputs(arrays)
        for value, given, tensor in zip(self.program.inputs, arrays, inputs, strict=True):
            if tensor is not given and (flaw := _flaw(given)):
                raise Error(
                    f"bind uses input {value.name!r} of {self.program.name!r} in place, but it is {flaw}. "
                    f"Bind np.array(x, {value.dtype.name!r}, order='C') instead, and write to that copy."
                )
        outputs = self._runner.allocate(inputs, lasting=True) if out is None else self._outputs(out, inputs)
        run = self._runner.bind(inputs + outputs, _result(outputs))
        pairs = zip(self.program.inputs, inputs, strict=True)
        pinned = [(value, tensor) for value, tensor in pairs if value.name in self.program.pinned]

        def checked_run() -> Any:
            for value, tensor in pinned:
                self._runner.accept(value, tensor)
            return run()

        return checked_run if pinned else run

    def time(self, *arrays: Any, seconds: float = 0.2) -> Timing:
        """Times a bound call for about `seconds`, and at least three times, after a warm-up."""
        inputs = self._inputs(arrays)
        tensors = inputs + self._runner.allocate(inputs, lasting=True)
        return timed(self._runner.stopwatch(tensors), seconds, self.threads)

    def _inputs(self, arrays: tuple[Any, ...]) -> list[Any]:
        if len(arrays) != len(self._expected):
            names = ", ".join(map(repr, self.program.inputs))
            count = counted(len(self._expected), "input")
            raise Error(f"kernel {self.program.name!r} takes {count} ({names}), but was given {len(arrays)}.")
        inputs = list(arrays)
        for at, (value, dtype, shape) in enumerate(self._expected):
            given = inputs[at]
            if type(given) is np.ndarray and given.dtype is dtype and given.shape == shape:
                flags = given.flags
                if flags.c_contiguous and flags.aligned:
                    continue
            inputs[at] = self._runner.accept(value, given)
        return inputs

    def _outputs(self, out: Any, inputs: list[Any]) -> list[Any]:
        program = self.program
        outputs = list(out) if isinstance(out, tuple | list) else [out]
        if len(outputs) != len(program.outputs):
            raise Error(
                f"out= of {program.name!r} must hold one array for each output "
                f"({', '.join(map(repr, program.outputs))}), but it holds {len(outputs)}."
            )
        others = [("input", *pair) for pair in zip(program.inputs, inputs, strict=True)]
        for value, given in zip(program.outputs, outputs, strict=True):
            self._runner.accept_output(value, given)
            for kind, other, tensor in others:
                if not self._runner.overlap(given, tensor):
                    continue
                is_update = kind == "input" and self.updates.get(value.name) == other.name
                if not (is_update and given.ctypes.data == tensor.ctypes.data):
                    raise Error(
                        f"out= for output {value.name!r} of {program.name!r} overlaps {kind} {other.name!r}. "
                        + (_PARTLY if is_update else _NOT_IN_PLACE)
                    )
            others.append(("output", value, given))
        return outputs


def watched_time(
    kernel: Kernel, arrays: Sequence[Any], seconds: float, watch: Callable[[Sequence[Array]], None]
) -> Timing:
    """As `Kernel.time`, but `watch` sees the outputs of every run."""
    inputs = kernel._inputs(tuple(arrays))
    outputs = kernel._runner.allocate(inputs, lasting=True)
    measure = kernel._runner.stopwatch(inputs + outputs)
    return timed_singly(measure, seconds, kernel.threads, lambda: watch(outputs))


def lap_timer(kernel: Kernel, arrays: Sequence[Any]) -> Laps:
    inputs = kernel._inputs(tuple(arrays))
    outputs = kernel._runner.allocate(inputs, lasting=True)
    measure = kernel._runner.laps(inputs + outputs)
    return lambda: (outputs, measure())


def _result(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
