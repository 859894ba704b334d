"""Streams and events."""

import time
from functools import partial

from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.runtime import DEFAULT_STREAMS, ErrorCode, Refusal, Runtime

_DISABLE_TIMING = 2  # an event's flag


def _create(runtime: Runtime, result: int, flags: int = 0, *, kind: str) -> None:
    runtime.process.store(result, "Q", runtime.create(kind, flags))


def _destroy(runtime: Runtime, number: int, *, kind: str) -> None:
    if number in DEFAULT_STREAMS:
        raise Refusal(ErrorCode.INVALID_RESOURCE_HANDLE)
    runtime.handle(kind, number).is_destroyed = True


def _wait(runtime: Runtime, number: int, *, kind: str) -> None:
    runtime.handle(kind, number)


call(cudaStreamCreate="Q", cudaStreamCreateWithFlags="QI", cudaStreamCreateWithPriority="QI")(
    partial(_create, kind="stream")
)
call(cudaStreamDestroy="Q")(partial(_destroy, kind="stream"))
call(cudaStreamSynchronize="Q", cudaStreamQuery="Q", cudaStreamAttachMemAsync="Q")(
    partial(_wait, kind="stream")
)
call(cudaEventCreate="Q", cudaEventCreateWithFlags="QI")(partial(_create, kind="event"))
call(cudaEventDestroy="Q")(partial(_destroy, kind="event"))
call(cudaEventSynchronize="Q", cudaEventQuery="Q")(partial(_wait, kind="event"))


@call(cudaStreamWaitEvent="QQ")
def _wait_for_event(runtime: Runtime, stream: int, event: int) -> None:
    runtime.handle("stream", stream)
    runtime.handle("event", event)


@call(cudaStreamGetFlags="QQ")
def _stream_flags(runtime: Runtime, stream: int, result: int) -> None:
    runtime.process.store(result, "I", runtime.handle("stream", stream).flags)


@call(cudaStreamIsCapturing="QQ", cudaStreamGetPriority="QQ", cudaStreamGetDevice="QQ")
def _zero_of_stream(runtime: Runtime, stream: int, result: int) -> None:
    runtime.handle("stream", stream)
    runtime.process.store(result, "i", 0)


@call(cudaEventRecord="QQ", cudaEventRecordWithFlags="QQ")
def _record(runtime: Runtime, event: int, stream: int) -> None:
    runtime.handle("stream", stream)
    runtime.handle("event", event).time = time.perf_counter()


@call(cudaEventElapsedTime="QQQ")
def _elapsed(runtime: Runtime, result: int, *events: int) -> None:
    start, end = (runtime.handle("event", each) for each in events)
    if start.time is None or end.time is None or (start.flags | end.flags) & _DISABLE_TIMING:
        raise Refusal(ErrorCode.INVALID_RESOURCE_HANDLE)
    runtime.process.store(result, "f", 1000 * (end.time - start.time))
