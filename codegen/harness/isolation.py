"""Runs a function in a child process, so that native code that crashes or hangs does not take us along."""

import faulthandler
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from typing import TypeVar

from refimpl.errors import Error

T = TypeVar("T")


class Died(Error):
    """The child ended without an answer."""


def isolated(function: Callable[[], T], seconds: float) -> T:
    """What the function returns or raises. It may also raise `Died` or `TimeoutError`."""
    ours, theirs = Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of numpy's idle threads
        child = os.fork()
    if not child:
        try:
            os.setpgid(0, 0)  # so that an emulator or a compiler that it starts ends with it
            faulthandler.disable()
            # OpenMP's workers belong to a thread and do not survive a fork. A new thread starts its own.
            outcome = ThreadPoolExecutor(1).submit(function)
            error = outcome.exception()
            theirs.send_bytes(pickle.dumps((error, None if error else outcome.result())))
        finally:
            os._exit(0)
    theirs.close()
    try:
        if not ours.poll(seconds):
            raise TimeoutError(f"it did not end within {seconds:g} s")
        answer = ours.recv_bytes()
    except EOFError:
        answer = b""
    finally:
        ours.close()
        os.setpgid(child, child)  # it may not have got that far
        os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not answer:
        raise Died(
            f"its process ended with {signal.strsignal(-status) if status < 0 else f'status {status}'}"
        )
    result: T
    raised, result = pickle.loads(answer)
    if raised:
        raise raised
    return result
