"""Side-by-side timing. Each contender has its own process, which is stopped outside its turn.

A thread pool that spins after its work would otherwise rob the next contender of a core.
"""

import math
import multiprocessing
import os
import signal
import time

import numpy as np

ROUNDS = 7
TURN_SECONDS = 0.025
SAMPLE_SECONDS = 2e-4


def _arrays(way):
    result = way()
    result = way.fetch() if hasattr(way, "fetch") else result
    return [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]


def least_time(way, seconds=TURN_SECONDS):
    """Of one call, over samples that are each long enough to hide the clock."""
    best, calls, end = math.inf, 1, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            way()
        now = time.perf_counter()
        best = min(best, (now - start) / calls)
        calls *= 1 + (now - start < SAMPLE_SECONDS)
        if now > end:
            return best


def _serve(pipe):
    ways = []
    while request := pipe.recv():
        if request == "time":
            pipe.send(min(least_time(way) for way in ways))
        else:
            prepare, arguments = request
            ways = prepare(*arguments)
            pipe.send([_arrays(way) for way in ways])


class Contender:
    def __init__(self, threads):
        # malloc keeps what is freed, so that no library pays for fresh pages at every call.
        os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**31), MALLOC_MMAP_THRESHOLD_=str(2**25))
        os.environ.update(
            dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TVM_NUM_THREADS"], str(threads))
        )
        context = multiprocessing.get_context("spawn")
        self._pipe, other = context.Pipe()
        self._process = context.Process(target=_serve, args=(other,))
        self._process.start()
        other.close()

    def _ask(self, request):
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(request)
        answer = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def prepare(self, function, *arguments):
        """Has the process make its ways by calling a function. Gives the outputs of each."""
        return self._ask((function, arguments))

    def turn(self):
        return self._ask("time")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()


def race(contenders, rounds=ROUNDS):
    """The least time of each prepared contender, over interleaved turns."""
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, contender in contenders.items():
            best[name] = min(best[name], contender.turn())
    return best
