"""Whole models beside ONNX Runtime and OpenVINO. And the reference beside ONNX's."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import contenders
import numpy as np
from race import Contender, race

import codegen
import refimpl

WINOGRAD = "tuned+winograd"
WITH_WINOGRAD = ("ResNet-18", "Style transfer")  # the models that are made of 3×3 convolutions


def _ours(path, dims, inputs, threads, schedule="tuned"):
    kernel = codegen.compile(refimpl.load(path, dims=dims), schedule=schedule, threads=threads)
    return [kernel.bind(*inputs.values())]


def _onnx_runtime(path, dims, inputs, threads):
    return contenders.session_ways(contenders.session(path, threads), inputs)


def _peak_megabytes(prepare, *arguments):
    """Of a whole process that loads the model and runs it."""
    for way in prepare(*arguments) * 3:
        way()
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compile_seconds(path, dims, cache):
    os.environ["EXACTOP_CACHE"] = cache
    return _seconds(functools.partial(codegen.compile, refimpl.load(path, dims=dims)))


def in_new_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _reference_seconds(program, inputs):
    from onnx.reference import ReferenceEvaluator

    runs = [lambda: refimpl.evaluate(program, inputs)]
    with contextlib.suppress(RuntimeError):  # it lacks some ops of old opsets
        theirs = ReferenceEvaluator(program.source())
        runs.append(lambda: theirs.run(None, inputs))
    return np.min([[_seconds(run) for run in runs] for _ in range(2)], axis=0)


def _judge(name, program, inputs, outputs, profile):
    """A quantised model's outputs say little, so each of its nodes is judged too."""
    report = refimpl.compare(program, inputs, outputs, profile=profile)
    if report.verdict == "inconclusive":
        report = refimpl.check("c", program, inputs=inputs, profile=profile)
    if not report.ok:
        raise SystemExit(f"{name}: {report}")


def _race(name, path, dims, threads, checked, schedule="tuned"):
    """The least time of exactop, ONNX Runtime and OpenVINO, with the program and the inputs that they ran."""
    from refimpl.oracle.inputs import draw

    program = refimpl.load(path, dims=dims)
    inputs = draw(program)
    with Contender(threads) as ours, Contender(threads) as first, Contender(threads) as second:
        (outputs,) = ours.prepare(_ours, path, dims, inputs, threads, schedule)
        named = dict(zip((y.name for y in program.outputs), outputs, strict=True))
        profile = "fast-conv" if schedule == WINOGRAD else "default"
        if checked:
            _judge(name, program, inputs, named, profile)
        first.prepare(_onnx_runtime, path, dims, inputs, threads)
        second.prepare(contenders.openvino_ways, path, inputs, threads)
        return list(race(dict(enumerate([ours, first, second])), rounds=15).values()), program, inputs


def _pair(numbers):
    return ", ".join(f"{each:.3g}" for each in numbers)


def _timed(name, times):
    return [name, *(f"{each * 1e3:.3g}" for each in times), f"{min(times[1:]) / times[0]:.2f}"]


def run(threads, only="", quick=False):
    """With `quick`, only times are measured, and no result is checked."""
    # Imported here, so that the processes whose memory is measured hold only what they need.
    import models

    print(f"\n## models: ms a run, {threads} threads\n")
    more = ["Compile s: cold, cached", "Peak MB: ours, ONNX Runtime's", "Reference s: ours, ONNX's"] * (
        not quick
    )
    columns, ratios = ["Model", "exactop", "ONNX Runtime", "OpenVINO", "Ratio", *more], []
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name, (fetch, dims) in models.MODELS.items():
        if not re.search(only, name):
            continue
        path = in_new_process(fetch)
        times, program, inputs = _race(name, path, dims, threads, not quick)
        ratios.append(min(times[1:]) / times[0])
        cells = _timed(name, times)
        if not quick:
            with tempfile.TemporaryDirectory() as cache:
                cells.append(_pair([in_new_process(compile_seconds, path, dims, cache) for _ in range(2)]))
            peaks = [
                in_new_process(_peak_megabytes, x, path, dims, inputs, threads)
                for x in (_ours, _onnx_runtime)
            ]
            cells += [_pair(peaks), _pair(_reference_seconds(program, inputs))]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}× the faster runtime of each row")
    if names := [name for name in WITH_WINOGRAD if re.search(only, name)]:
        print(f"\n## models with the schedule {WINOGRAD}, whose profile is fast-conv\n")
        print(f"| {' | '.join(columns[:5])} |\n|---|{'--:|' * 4}")
    for name in names:
        fetch, dims = models.MODELS[name]
        times = _race(name, in_new_process(fetch), dims, threads, not quick, WINOGRAD)[0]
        print(f"| {' | '.join(_timed(name, times))} |", flush=True)
