"""A backend in a process of its own, so that a segfault or a hang is a verdict and the run goes on."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Self

from refimpl.errors import Crashed, Error, TimedOut, Unsupported, brief
from refimpl.graph import Array, Program
from refimpl.libraries import as_array
from refimpl.oracle.backends.mirror import Callee, CalleeMemory, Caller
from refimpl.oracle.backends.naming import resolve
from refimpl.oracle.backends.protocol import ASKED_FOR_MODEL, Model, Run, refusals
from refimpl.processes import Child, end_with_parent, interpreter

_START = 120.0  # the least time limit for starting, which imports the backend's library
_TRAITS = {
    "profile": None,
    "reads_onnx": False,
    "fixed": False,
    "keeps_sizes": False,
    "versions": dict[str, str](),
}


@dataclass(frozen=True)
class _Raised:
    error: Error
    spoils: bool  # whether the process may be unfit for more work


class Worker:
    """A backend that runs `resolve(backend, options)` in a new interpreter. Both must be picklable.

    One process serves any number of programs, until the backend crashes or hangs in it. The next call then
    starts another, as a device's context or a library's state may be spoiled for good. Arrays behave as if
    the two processes shared their memory: see `mirror`. Each `prepare` and each run gets `timeout` seconds.
    With `echo`, what the backend prints goes to standard error. Use it in a `with` statement, and from one
    thread.
    """

    profile: Any
    reads_onnx: bool
    fixed: bool
    keeps_sizes: bool
    versions: dict[str, str]
    _current: tuple[str, Any] | None  # the request that the process is prepared for
    _resolved: bool  # whether the process that answers now has the backend
    _caller: Caller  # of that request's function

    def __init__(
        self,
        backend: Any,
        options: Mapping[str, Any] | None = None,
        *,
        timeout: float = 60.0,
        echo: bool = False,
    ) -> None:
        self._backend, self._timeout, self._echo = (backend, dict(options or {})), timeout, echo
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the process, and any that it started."""
        self._child.close()

    def prepare(self, program: Program) -> Run:
        if self.reads_onnx:
            return self.load(Model.of(program))
        return self._prepared(("prepare", program))

    def load(self, model: Model) -> Run:
        """Only where `reads_onnx`."""
        return self._prepared(("load", model))

    def _prepared(self, request: tuple[str, Any]) -> Run:
        def ready() -> None:
            if not self._child.alive:
                self._start()
            elif not self._resolved:
                self._resolve()
            if self._current is not request:
                self._current = None
                if self._ask(request, self._timeout):
                    ASKED_FOR_MODEL.set(True)
                self._current, self._caller = request, Caller()

        def run(*arrays: Array) -> Any:
            ready()
            given = list(map(as_array, arrays))
            call = self._caller.call(given)
            return self._caller.finish(call, given, self._ask(("run", call), self._timeout))

        ready()
        return run

    def _start(self) -> None:
        self._child = Child("the backend", interpreter(serve), echo=self._echo)
        self._resolve()

    def _resolve(self) -> None:
        """The first request to each process."""
        try:
            vars(self).update(self._ask(("resolve", self._backend), max(self._timeout, _START)))
        except BaseException:
            self.close()
            raise
        self._resolved, self._current = True, None

    def _ask(self, request: tuple[str, Any], limit: float) -> Any:
        doing = " to run" if request[0] == "run" else " to get ready"
        reply = pickle.loads(self._child.ask(pickle.dumps(request), limit, doing))
        if isinstance(reply, _Raised):
            self._resolved = not reply.spoils
            raise reply.error
        return reply


def serve(descriptor: int) -> None:
    """The worker's side. A fork does the work, as another is quick to make if that one is spoiled."""
    os.set_inheritable(descriptor, False)  # a child that held it open would hide this process's death
    spoiled = mmap.mmap(-1, 1)  # shared with the forks
    while child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not spoiled[0]:
            _end_with(status)
        spoiled[0] = False
    end_with_parent()
    _answer(Connection(descriptor))
    spoiled[0] = True
    os._exit(0)


def _end_with(status: int) -> None:
    """Ends this process as another has ended."""
    if status < 0:
        faulthandler.disable()
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _answer(pipe: "Connection[Any, Any]") -> None:
    """Answers each request with a result or a `_Raised`, until one of those spoils the process."""
    backend: Any = None
    callee: Any = None
    while True:
        kind, argument = pipe.recv()
        reply: Any = None
        try:
            match kind:
                case "resolve":
                    backend = resolve(*argument)
                    reply = {name: getattr(backend, name, default) for name, default in _TRAITS.items()}
                case "prepare" | "load":
                    ASKED_FOR_MODEL.set(False)
                    with refusals("the backend"):
                        callee = Callee(getattr(backend, kind)(argument), CalleeMemory())
                    reply = ASKED_FOR_MODEL.get()
                case "run":
                    reply = callee.answer(argument)
            pipe.send(reply)
        except Exception as error:
            pipe.send(failure := _failure(error))
            if failure.spoils:
                return


def _failure(error: Exception) -> _Raised:
    """A refusal leaves this process as it was, and so does the crash of another, such as a command's."""
    kind = Unsupported if isinstance(error, Unsupported) else Crashed
    if isinstance(error, TimeoutError):
        return _Raised(TimedOut(str(error)), spoils=True)
    text = str(error) if isinstance(error, Error) else brief(error)
    return _Raised(kind(text), spoils=not isinstance(error, Unsupported | Crashed))
