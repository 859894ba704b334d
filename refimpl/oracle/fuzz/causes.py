"""Causes that many ops can share, such as int64 narrowed to 32 bits. Each is a hypothesis, put to the test.

A cause must account for the backend's results on the failing inputs, and on every other set that is drawn
for the case. So an op that has a fault of its own as well stays a finding of its own.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from refimpl.errors import Error
from refimpl.graph import Array, DType, Program
from refimpl.graph.dtypes import as_dtype
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.backends import Backend, results_of
from refimpl.oracle.checking import check, compare
from refimpl.oracle.fuzz.failures import Failure
from refimpl.oracle.fuzz.sketches import Sketch
from refimpl.oracle.inputs import trials
from refimpl.oracle.profiles import RELAXATIONS, as_profile

Arrays = Mapping[str, Array]

# The types that runtimes compute in when they lack the one that is asked for.
_STAND_INS = {
    "int64": ["int32", "float64", "float32"],
    "uint64": ["uint32", "int32", "float64", "float32"],
    "int32": ["float32"],
    "uint32": ["int32", "float32"],
    "float64": ["float32"],
    "float32": ["float16", "bfloat16"],
}


@dataclass(frozen=True)
class Narrowing:
    """The hypothesis that each tensor of one dtype is converted to another, and each result back."""

    wide: DType
    narrow: DType
    saturates: bool  # else an integer wraps, and a float becomes infinite

    def __call__(self, array: Array) -> Array:
        if array.dtype != self.wide:
            return array
        if self.saturates:
            info: Any = np.iinfo if self.wide.kind in "iu" else ml_dtypes.finfo
            ours, theirs = info(self.wide), info(self.narrow)
            ends = max(ours.min, theirs.min), min(ours.max, theirs.max)
            array = np.clip(array, *np.array(ends, self.wide))
        return np.asarray(array).astype(self.narrow)

    def widens_to(self, narrow: Array, got: Array) -> Array:
        """Where a result of the narrow case becomes this one. The way back may saturate too."""
        back = narrow.astype(got.dtype)
        same = _same(back, got) | _same(self(back).astype(got.dtype), got)
        if got.dtype.kind in "iu" and narrow.dtype.kind == "f":  # C does not say what these convert to
            same |= ~((narrow >= np.iinfo(got.dtype).min) & (narrow < np.iinfo(got.dtype).max + 1))
        return same

    def before_widening(self, outputs: Arrays, exact: Arrays) -> Arrays | None:
        """Narrow results that would give these outputs, if any would. They are `exact` where they can be."""
        found = {}
        for name, got in outputs.items():
            found[name] = np.where(
                self.widens_to(exact[name], got), exact[name], got.astype(exact[name].dtype)
            )
            if not self.widens_to(found[name], got).all():
                return None
        return found

    def of_sketch(self, sketch: Sketch) -> Sketch:
        def setting(name: str, given: object) -> object:
            if name == "to" and given == np_dtype_to_tensor_dtype(self.wide):
                return np_dtype_to_tensor_dtype(self.narrow)
            is_data = isinstance(given, np.ndarray) and self.wide == given.dtype == np.float64
            return self(np.asarray(given)) if is_data else given

        steps = (replace(s, settings={k: setting(k, x) for k, x in s.settings.items()}) for s in sketch.steps)
        data = {name: self(leaf.data) for name, leaf in sketch.leaves.items() if leaf.data is not None}
        return replace(sketch, steps=tuple(steps)).holding(data)


def _dtypes(program: Program) -> list[DType]:
    return [value.dtype for value in (*program.inputs, *program.constants, *program.outputs)]


def _narrowings(program: Program) -> Iterator[Narrowing]:
    for wide in dict.fromkeys(_dtypes(program)):
        for narrow in map(as_dtype, _STAND_INS.get(wide.name, ())):
            yield Narrowing(wide, narrow, saturates=False)
            if (wide.kind in "iu") == (narrow.kind in "iu"):
                yield Narrowing(wide, narrow, saturates=True)


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _runner(backend: Backend, program: Program) -> Callable[[Arrays], Arrays]:
    run = backend.prepare(program)

    def outputs(inputs: Arrays) -> Arrays:
        results = results_of(run(*(inputs[value.name].copy() for value in program.inputs)))
        if [(x.shape, x.dtype) for x in results] != [(y.shape, y.dtype) for y in program.outputs]:
            raise Error("no cause accounts for another shape or dtype.")
        return {value.name: each.copy() for value, each in zip(program.outputs, results, strict=True)}

    return outputs


@dataclass
class Experiment:
    """A wrong result, and what else the backend gives for that case."""

    backend: Backend
    failure: Failure

    @cached_property
    def program(self) -> Program:
        return self.failure.sketch.program(standard=False)

    @cached_property
    def failed(self) -> tuple[Arrays, Arrays]:
        """Inputs and outputs."""
        inputs = self.program.pinned | self.failure.sketch.inputs
        return inputs, _runner(self.backend, self.program)(inputs)

    @cached_property
    def others(self) -> list[tuple[Arrays, Arrays]]:
        run, found = _runner(self.backend, self.program), list[tuple[Arrays, Arrays]]()
        for trial in trials(self.program, gentle=True):
            with contextlib.suppress(Error):  # as it does for an index that is out of range
                evaluate(self.program, trial.inputs)
                found.append((trial.inputs, run(trial.inputs)))
        return found

    def explained(self) -> Failure:
        """The failure with its cause, if one fits. If a narrow case has a fault of its own, it is that."""
        with np.errstate(all="ignore"):
            for narrowing in _narrowings(self.program):
                with contextlib.suppress(Error):  # the ops may not take that type
                    if found := self._by_narrowing(narrowing):
                        return found
            for relaxation, meaning in RELAXATIONS.items():
                with contextlib.suppress(Error):
                    if self._is_relaxed(relaxation):
                        return replace(self.failure, cause=f"profile {relaxation}: {meaning}")
        return self.failure

    @property
    def profile(self) -> str:
        return self.failure.report.profile

    def _is_relaxed(self, relaxation: str) -> bool:
        looser = as_profile(self.profile).allowing(relaxation).name
        fits = compare(self.program, *self.failed, looser).verdict != "wrong"
        return fits and check(self.backend, self.program, profile=looser, explain=False).ok

    def _runs(self) -> Iterator[tuple[Arrays, Arrays]]:
        yield self.failed
        yield from self.others

    def _by_narrowing(self, narrowing: Narrowing) -> Failure | None:
        """Each result must be a right one for the narrow case, or else the backend's own for that."""
        sketch = narrowing.of_sketch(self.failure.sketch)
        narrow, own_fault = sketch.program(standard=False), None
        if _dtypes(narrow) == _dtypes(self.program):  # as for indices that an op always gives as int64
            return None
        for inputs, got in self._runs():
            converted = {name: narrowing(x) for name, x in inputs.items()} | narrow.pinned
            shown = narrowing.before_widening(got, evaluate(narrow, converted))
            if shown is not None and compare(narrow, converted, shown, self.profile).verdict != "wrong":
                continue
            own = _runner(self.backend, narrow)(converted)
            if not all(narrowing.widens_to(own[name], y).all() for name, y in got.items()):
                return None
            if own_fault is None and (report := compare(narrow, converted, own, self.profile)).findings:
                own_fault = Failure(sketch.holding(converted), report)
        if own_fault:
            return Experiment(self.backend, own_fault).explained()
        return replace(self.failure, cause=f"{narrowing.wide.name}: computed in {narrowing.narrow.name}")
