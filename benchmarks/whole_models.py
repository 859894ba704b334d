"""Whole models beside ONNX Runtime: time, peak memory and compile time. And the reference beside ONNX's."""

import concurrent.futures
import functools
import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

import contenders
import numpy as np
from race import Contender, race

import codegen
import refimpl


def _ours(path, dims, inputs, threads):
    return [codegen.compile(refimpl.load(path, dims=dims), threads=threads).bind(*inputs.values())]


def _theirs(path, dims, inputs, threads):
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


def _compile_seconds(path, dims, cache):
    os.environ["EXACTOP_CACHE"] = cache
    return _seconds(functools.partial(codegen.compile, refimpl.load(path, dims=dims)))


def in_new_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _reference_seconds(program, inputs):
    from onnx.reference import ReferenceEvaluator

    theirs = ReferenceEvaluator(program.source())
    runs = [lambda: refimpl.evaluate(program, inputs), lambda: theirs.run(None, inputs)]
    return np.min([[_seconds(run) for run in runs] for _ in range(2)], axis=0)


def run(threads, only=""):
    # Imported here, so that the processes whose memory is measured hold only what they need.
    import models

    from refimpl.oracle.inputs import draw

    fetchers = {"MiniLM": models.minilm, "ResNet-18": models.resnet18}
    fetchers |= {
        name: functools.partial(models.network, name) for name in ("gpt", "vit", "mobilenet", "unet")
    }
    print(f"\n## models: {threads} threads. Each pair is exactop, then ONNX Runtime or onnx.reference\n")
    print("| Model | ms a run | Ratio | Peak MB | Compile s: cold, cached | Reference s |")
    print("|---|---|--:|---|---|---|")
    for name, fetch in fetchers.items():
        if only not in name:
            continue
        path, dims = in_new_process(fetch), models.MINILM_DIMS if name == "MiniLM" else None
        program = refimpl.load(path, dims=dims)
        inputs = draw(program)
        with tempfile.TemporaryDirectory() as cache:
            compiling = [in_new_process(_compile_seconds, path, dims, cache) for _ in range(2)]
        with Contender(threads) as ours, Contender(threads) as theirs:
            (outputs,) = ours.prepare(_ours, path, dims, inputs, threads)
            report = refimpl.compare(
                program, inputs, dict(zip((y.name for y in program.outputs), outputs, strict=True))
            )
            if not report.ok:
                raise SystemExit(f"{name}: {report}")
            theirs.prepare(_theirs, path, dims, inputs, threads)
            times = list(race({"ours": ours, "theirs": theirs}, rounds=30).values())
        memory = [
            in_new_process(_peak_megabytes, each, path, dims, inputs, threads) for each in (_ours, _theirs)
        ]
        pairs = [np.multiply(times, 1e3), memory, compiling, _reference_seconds(program, inputs)]
        cells = [", ".join(f"{each:.3g}" for each in pair) for pair in pairs]
        print(f"| {name} | {cells[0]} | {times[1] / times[0]:.2f} | {' | '.join(cells[1:])} |", flush=True)
