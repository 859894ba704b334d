"""Work in other processes: a `Child` for what may crash or hang, and a `pool` to use every core."""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import IO, Any, Literal, TypeAlias, TypeVar

from refimpl.errors import Crashed, TimedOut

T = TypeVar("T")
Process: TypeAlias = "subprocess.Popen[bytes] | _Fork"
_KEPT = 2000  # how many bytes from the end of a process's messages a report shows


def ending(status: int) -> str:
    """How a process ended."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def last_words(messages: bytes) -> str:
    """The end of what a process wrote, to follow a sentence."""
    lines = messages[-_KEPT:].decode(errors="replace").strip().splitlines()
    return "".join(f"\n  | {line}" for line in lines)


class Child:
    """A process that answers requests. It ends, with all that it has started, when it is closed or dropped.

    `start(descriptor, log)` starts it as the leader of a process group. Requests and replies go through the
    descriptor, each after its length as four big-endian bytes. What it writes to the log follows the message
    of a crash, and otherwise goes to standard error if `echo` is set. Use it from one thread at a time.
    """

    def __init__(self, who: str, start: Callable[[int, IO[bytes]], Process], *, echo: bool = True) -> None:
        self._who, self._echo, self.said = who, echo, b""
        self._pipe, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        with theirs:
            self.process = start(theirs.fileno(), self._log)
        self.close = weakref.finalize(self, _kill, os.getpid(), self.process, self._pipe, self._log)

    @property
    def alive(self) -> bool:
        return self.close.alive

    def ask(self, request: bytes | None, limit: float | None, if_late: str = "") -> bytes:
        """The reply to a request, or with None the one that comes unasked. Any exception ends the process."""
        try:
            if request is not None:
                self._pipe.send_bytes(request)
            if not self._pipe.poll(limit):
                raise TimedOut(f"{self._who} took over {limit:g} s{if_late}{last_words(self._listen())}")
            reply = self._pipe.recv_bytes()
        except (EOFError, ConnectionError):
            said = self._listen().partition(b"\nExtension modules:")[0]  # faulthandler lists them all
            self.close()
            raise Crashed(f"{self._who} {ending(self.process.returncode)}{last_words(said)}") from None
        except BaseException:  # a late reply would be taken for the next one
            self.close()
            raise
        if self._listen() and self._echo:
            sys.stderr.write(self.said.decode(errors="replace"))
        return reply

    def _listen(self) -> bytes:
        """What the process has written since the last request."""
        self._log.seek(0)
        self.said = self._log.read()
        if self.said:
            self._log.truncate(0)
        return self.said


def _kill(owner: int, process: Process, pipe: "Connection[Any, Any]", log: IO[bytes]) -> None:
    with pipe, log:
        if os.getpid() == owner:  # a fork must leave its parent's children alone
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def interpreter(serve: Callable[[int], None]) -> Callable[[int, IO[bytes]], Process]:
    """Starts a `Child` as a new interpreter with our import path, which calls `serve(descriptor)`."""
    main = (
        "import sys; sys.path[:] = sys.argv[2:]; "
        f"from {serve.__module__} import {serve.__name__} as serve; serve(int(sys.argv[1]))"
    )
    return lambda descriptor, log: subprocess.Popen(
        [sys.executable, "-u", "-X", "faulthandler", "-c", main, str(descriptor), *sys.path],
        stdin=subprocess.PIPE,  # which closes when we end
        stdout=log,
        stderr=log,
        pass_fds=[descriptor],
        start_new_session=True,
    )


def end_with_parent() -> None:
    """Called in an `interpreter`: it ends, with all that it has started, when its parent does."""

    def wait() -> None:
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


class _Fork:
    """A copy of this process that replies once, with the exception and the result of a function."""

    returncode: int

    def __init__(self, function: Callable[[], object], descriptor: int, log: IO[bytes]) -> None:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of numpy's idle threads
            self.pid = os.fork()
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.setpgid(self.pid, self.pid)  # both do, as either may come first
            return
        try:
            os.setpgid(0, 0)
            os.dup2(log.fileno(), 2)
            faulthandler.disable()
            # OpenMP's workers belong to a thread and do not survive a fork. A new thread starts its own.
            outcome = ThreadPoolExecutor(1).submit(function)
            error = outcome.exception()
            pipe: Connection[Any, Any] = Connection(descriptor)
            pipe.send((error, None if error else outcome.result()))
        finally:
            os._exit(0)

    def communicate(self) -> None:
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def isolated(function: Callable[[], T], seconds: float) -> T:
    """What a function returns or raises in a fork. It may also raise `Crashed` or `TimedOut`."""
    child = Child("its process", lambda descriptor, log: _Fork(function, descriptor, log))
    result: T
    with contextlib.closing(child):
        raised, result = pickle.loads(child.ask(None, seconds))
    if raised:
        raise raised
    return result


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _follow_parent() -> None:
    """Ctrl-C is for the parent to handle, and nothing outlives it."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _job(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """A job that is told to end first unwinds, so it leaves no child running and no file half written."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return function(*args, **keywords)
    except KeyboardInterrupt:
        os._exit(1)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _Executor(ProcessPoolExecutor):
    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        return super().submit(_job, function, *args, **keywords)


@contextlib.contextmanager
def pool(jobs: int, method: Literal["fork", "spawn"]) -> Iterator[Executor]:
    """An exception ends the jobs that are running, where an executor would wait for them."""
    others = multiprocessing.active_children()
    with _Executor(jobs, multiprocessing.get_context(method), _follow_parent) as executor:
        try:
            yield executor
        except BaseException:
            for process in set(multiprocessing.active_children()).difference(others):
                process.terminate()
            raise
