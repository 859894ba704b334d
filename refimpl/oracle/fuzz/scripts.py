"""A failure as a case folder, with a report and a script that shows it with only onnx and the backend."""

import inspect
import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import onnx

from refimpl.errors import Error
from refimpl.files import write_file
from refimpl.graph.dtypes import NARROW
from refimpl.oracle.backends import GROUP, Command, Model
from refimpl.oracle.folders import MODEL, case_files, save_case
from refimpl.oracle.fuzz.failures import Failure
from refimpl.oracle.fuzz.jobs import FuzzPlan

_HEAD = '''"""Runs the model beside this file. It exits with 0 only if the fault is gone."""

import faulthandler
from math import copysign, inf, isnan, nan
from pathlib import Path

import numpy as np
import onnx

folder = Path(__file__).parent
path = str(folder / "model.onnx")


def read(kind):
    files = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda f: (len(f.name), f.name))
    return {t.name: onnx.numpy_helper.to_array(t).copy() for t in map(onnx.load_tensor, files)}


inputs, exact = read("input"), read("output")
print(onnx.printer.to_text(onnx.load(path)), *(f"{name} = {x!r}" for name, x in inputs.items()), sep="\\n")
'''
_TAIL = """
got = {name: np.asarray(y) for name, y in zip(exact, results, strict=True)}
for name, y in exact.items():
    print(f"{name}: got {got[name]!r}, exact {y!r}")
    assert (got[name].shape, got[name].dtype) == (y.shape, y.dtype), "another shape or dtype"
for name, index, low, high in allowed:
    y = got[name][index].item()
    least, it, most = ((x, copysign(1, x)) for x in (low, y, high))  # -0 is below +0
    assert isnan(y) if isnan(low) else least <= it <= most, f"{name}{index} is {y}, outside {[low, high]}"
"""

# How each kind of backend gets from `path` and `inputs` to `results`.
_ONNXRUNTIME = """
    import onnxruntime as ort

    settings, level = ort.SessionOptions(), options.pop("optimization", "all")
    level = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
    settings.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = options.pop("threads", 1)
    provider = options.pop("provider", "CPUExecutionProvider")
    if provider != "CPUExecutionProvider":
        options.setdefault("session.disable_cpu_ep_fallback", 1)
    for key, setting in options.items():
        settings.add_session_config_entry(key, str(setting))
    session = ort.InferenceSession(path, settings, [provider], enable_fallback=False)
    assert provider in session.get_providers(), "the provider did not start"
"""
_PLAINLY = "results = session.run(None, inputs)"
_AS_BYTES = """
    import ctypes

    feed = {}
    for t in (onnx.numpy_helper.from_array(x, name) for name, x in inputs.items()):
        feed[t.name] = ort.OrtValue.ortvalue_from_shape_and_type(list(t.dims), t.data_type)
        ctypes.memmove(feed[t.name].data_ptr(), t.raw_data, len(t.raw_data))
    results = [
        onnx.numpy_helper.to_array(onnx.helper.make_tensor("", y.element_type(), y.shape(), data, True))
        for y in session.run_with_ort_values(None, feed)
        for data in [ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes())]
    ]
"""
_ONNX_REFERENCE = """
    from onnx.reference import ReferenceEvaluator

    results = ReferenceEvaluator(path).run(None, inputs)
"""
_TVM = """
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    target = tvm.target.Target(options.get("target", "llvm"))
    device = tvm.device(target.get_target_device_type())
    module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path)))
    main = tvm.relax.VirtualMachine(tvm.compile(module, target=target), device)["main"]
    results = main(*(tvm.runtime.tensor(x, device) for x in inputs.values()))
    results = [y.numpy() if hasattr(y, "numpy") else y for y in ([results] if len(exact) == 1 else results)]
"""
_OPENVINO = """
    import sys

    sys.modules["openvino_telemetry"] = None  # or the import sends a report
    import openvino as ov

    device, precision = options.pop("device", "CPU"), options.pop("precision", "f32")
    compiled = ov.Core().compile_model(path, device, {"INFERENCE_PRECISION_HINT": precision} | options)
    request = compiled.create_infer_request()
    for name, x in inputs.items():
        for port in (each for each in compiled.inputs if name in each.names):
            tensor = ov.Tensor(port.element_type, list(x.shape))
            tensor.data[...] = x.view(tensor.data.dtype)
            request.set_tensor(port, tensor)
    request.infer()
    results = [
        y.data.view(like.dtype) if y.element_type == ov.Type.bf16 else y.data
        for y, like in zip(map(request.get_tensor, exact), exact.values())
    ]
"""
_STANDARD = """
    import pkgutil, runpy, sys

    file, _, attribute = backend.rpartition(":")
    sys.path.append(str(Path(file).parent))
    found = runpy.run_path(file)[attribute] if file.endswith(".py") else pkgutil.resolve_name(backend)
    prepared = found.prepare(onnx.load(path), options.pop("device", "CPU"), **options)
    results = prepared.run(list(inputs.values()))
"""
_COMMAND = """
    import re, subprocess, tempfile

    with tempfile.TemporaryDirectory() as ins, tempfile.TemporaryDirectory() as outs:
        for at, x in enumerate(inputs.values()):
            np.save(f"{ins}/input_{at}.npy", x.view("V1") if x.dtype.name == "float8_e5m2" else x)
        fields = {"{model}": path, "{inputs}": ins, "{outputs}": outs}
        words = [re.sub("|".join(fields), lambda field: fields[field[0]], word) for word in backend]
        subprocess.run(words, check=True)
        results = [np.load(f"{outs}/output_{at}.npy") for at in range(len(exact))]
    results = [y.view(like.dtype) if y.dtype.kind == "V" else y for y, like in zip(results, exact.values())]
"""
_PROGRAM = """
    import refimpl  # this backend takes exactop's programs, and does not read ONNX
    from refimpl.oracle.backends import resolve, results_of

    run = resolve(backend, options).prepare(refimpl.load(path, inputs=inputs))
    results = results_of(run(*inputs.values()))
"""


def _runner(plan: FuzzPlan, reads_onnx: bool, as_bytes: bool) -> tuple[Any, dict[str, Any], list[str]]:
    """What the script calls `backend` and `options`, and the text that runs it."""
    backend, options = plan.backend, dict(plan.options)
    if isinstance(backend, Command):
        return backend.words, options, [_COMMAND]
    if not isinstance(backend, str):  # a dataclass, which its fields build again
        return f"{type(backend).__module__}:{type(backend).__name__}", vars(backend) | options, [_PROGRAM]
    adapters = {
        "onnxruntime": [_ONNXRUNTIME, _AS_BYTES if as_bytes else _PLAINLY],
        "onnx.reference": [_ONNX_REFERENCE],
        "openvino": [_OPENVINO],
        "tvm": [_TVM],
    }
    if backend in adapters or not reads_onnx:
        return backend, options, adapters.get(backend, [_PROGRAM])
    return (
        next((each.value for each in entry_points(group=GROUP, name=backend)), backend),
        options,
        [_STANDARD],
    )


def script(failure: Failure, plan: FuzzPlan, reads_onnx: bool, as_bytes: bool) -> str:
    backend, options, parts = _runner(plan, reads_onnx, as_bytes)
    allowed = [
        (finding.output, each.index, *(each.exact if end is None else end for end in (each.low, each.high)))
        for finding in failure.report.findings
        for each in finding.worst
    ]
    facts = [
        f"backend, options = {backend!r}, {options!r}",
        f"allowed = {allowed!r}  # output, index, least, greatest",
        f"faulthandler.dump_traceback_later({math.ceil(plan.timeout) + 5}, exit=True)  # in case it hangs",
    ]
    return "\n".join([_HEAD, *facts, "", *map(inspect.cleandoc, parts), _TAIL])


def save(
    failure: Failure, plan: FuzzPlan, reads_onnx: bool, parent: Path, flags: Sequence[str]
) -> tuple[Path, str]:
    """The folder, and the report that is in it. `flags` choose the backend in `exactop check`."""
    program = failure.sketch.program(standard=False)
    model, inputs = Model.of(program).proto(), program.pinned | failure.sketch.inputs
    try:
        files = case_files(program, inputs)
    except Error:  # it failed before it was given inputs, and those drawn are not valid
        files = {MODEL: model.SerializeToString()}
    as_bytes = any(x.dtype in (*NARROW, "bfloat16") for x in (*program.inputs, *program.outputs))
    # The script goes into the digest, so that a folder has one backend.
    files["reproduce.py"] = script(failure, plan, reads_onnx, as_bytes).encode()
    folder = save_case(parent, "_".join(failure.ops), files)
    report = replace(failure.report, reproduce=shlex.join(["exactop", "check", str(folder), *flags]))
    shown = [f"{name} = {array!r}" for name, array in inputs.items()]
    lines = [
        *dict.fromkeys([failure.finding, failure.signature]),
        "",
        str(report),
        "",
        onnx.printer.to_text(model),
        *shown,
        "",
    ]
    if not (folder / "report.txt").exists():  # one that is there is of the same failure, and may have notes
        write_file(folder / "report.txt", "\n".join(lines).encode(errors="replace"))
    return folder, str(report)
