"""Counts ONNX's own node cases that pass, by ONNX's own comparison and tolerances.

    python benchmarks/node_cases.py                        # the reference, on every case
    python benchmarks/node_cases.py --way c --way cuda-emulated --op Resize --name cubic

The cases come from the installed onnx package. Those with strings, complex numbers, sequences or optionals
are left out, and function expansions are counted apart. The exit status is 1 if a case
neither passes, nor is refused, nor is a listed disagreement whose proof holds.
"""

import argparse
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import codegen
import refimpl
from refimpl.graph import Array, rebuild
from refimpl.graph.dtypes import ALL, FLOATS
from refimpl.graph.outline import unrolled
from refimpl.onnx import input_names
from refimpl.onnx.tensors import type_code

WAYS: dict[str, Callable[[onnx.ModelProto], Any]] = {
    "reference": refimpl.OnnxBackend.prepare,
    "c": codegen.OnnxBackend.prepare,
    "c-plain": lambda model: codegen.OnnxBackend.prepare(model, schedule="plain"),
    "cuda-emulated": lambda model: codegen.OnnxBackend.prepare(model, target="cuda-emulated"),
}


def arrays(given: Sequence[Any]) -> list[Array]:
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in given]


def inputs_of(case: TestCase) -> dict[str, Array]:
    return dict(zip(input_names(case.model), arrays(case.data_sets[0][0]), strict=True))


def agree(case: TestCase, expected: Sequence[Array], got: Sequence[Array]) -> bool:
    try:
        Runner.assert_similar_outputs(expected, got, case.rtol, case.atol)
    except AssertionError:
        return False
    return True


def onnx_runtime_agrees(case: TestCase, ours: Sequence[Array]) -> str | None:
    """A proof: a third implementation gives our result."""
    import onnxruntime

    theirs = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, inputs_of(case))
    return f"ONNX Runtime {onnxruntime.__version__} gives our result" if agree(case, theirs, ours) else None


def onnx_reference_agrees(case: TestCase, ours: Sequence[Array]) -> str | None:
    """A proof: the model does not give its own stored value."""
    theirs = ReferenceEvaluator(case.model).run(None, inputs_of(case))
    return "onnx.reference gives our result" if agree(case, list(theirs), ours) else None


def nearer_to_float64(case: TestCase, ours: Sequence[Array]) -> str | None:
    """A proof: the same program, with every float in float64, ends nearer to our result."""
    program = unrolled(refimpl.load(case.model, inputs=inputs_of(case)), "the proof")
    data = {value: inputs_of(case)[value.name] for value in program.inputs}
    data |= {value: value.data for value in program.constants}
    wide = {value: refimpl.constant(x.astype("f8") if x.dtype in FLOATS else x) for value, x in data.items()}
    for node in program.nodes:
        changes = {"dtype": "float64"} if node.op == "astype" and node.outputs[0].dtype in FLOATS else {}
        wide.update(zip(node.outputs, rebuild(node, [wide[x] for x in node.inputs], **changes), strict=True))
    widened = refimpl.Program("wide", [], {value.name: wide[value] for value in program.outputs})
    truth = refimpl.evaluate(widened, {}).values()

    def error(results: Sequence[Array]) -> float:
        pairs = [(x.astype("f8"), y.astype("f8")) for x, y in zip(results, truth, strict=True)]
        with np.errstate(invalid="ignore"):
            gaps = np.concatenate([np.where(x == y, 0, x - y).ravel() for x, y in pairs])
        return float(np.sqrt(np.mean(gaps**2)))

    mine, stored = error(ours), error(arrays(case.data_sets[0][1]))
    return f"rms error against float64: ours {mine:.3g}, stored {stored:.3g}" if mine < stored else None


def some_noise_gives_it(case: TestCase, ours: Sequence[Array]) -> str | None:
    """A proof, for random zeros and ones: the stored ones come from noise at the two ends of its range."""
    (given, stored), prepared = map(arrays, case.data_sets[0]), refimpl.OnnxBackend.prepare(case.model)
    noises = (np.where(stored[0] == kind, 0, 0.999).astype(given[0].dtype) for kind in (0, 1))
    found = any(agree(case, stored, prepared.run([*given, noise])) for noise in noises)
    return "other noise gives it" if found else None


# Where the stored value is further from the model's meaning: the names, the cause, and the proof that is run.
DISAGREEMENTS: list[tuple[str, str, Callable[[TestCase, Sequence[Array]], str | None]]] = [
    (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        "the stored divisor counts positions beyond the input and its padding",
        onnx_runtime_agrees,
    ),
    ("_(bf16|fp16|bfloat16|float16)", "the stored value has more 16-bit roundings", nearer_to_float64),
    ("bernoulli", "the stored value is one random draw", some_noise_gives_it),
    ("dft_inverse", "the stored value has rounding noise where the result is 0", nearer_to_float64),
    ("logsoftmax_small.*_expanded", "the stored value is the op's, not its body's", onnx_reference_agrees),
]


def counted_cases() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    codes = {type_code(dtype) for dtype in ALL}

    def is_counted(graph: onnx.GraphProto) -> bool:
        return all(info.type.tensor_type.elem_type in codes for info in (*graph.input, *graph.output))

    return [case for case in cases if is_counted(case.model.graph)]


def outcome(case: TestCase, way: str) -> tuple[str, str]:
    """One of "passed", "refused", "listed" and "failed", and the reason."""
    try:
        prepared = WAYS[way](case.model)
        results = [(arrays(expected), prepared.run(arrays(given))) for given, expected in case.data_sets]
    except refimpl.Unsupported as error:
        reasons = str(error).splitlines()
        return "refused", re.sub(r" \(at .*", "", reasons[min(1, len(reasons) - 1)].strip())
    except Exception as error:  # one case's crash must not lose the count
        return "failed", f"{type(error).__name__}: {error}"[:300]
    if all(agree(case, *pair) for pair in results):
        return "passed", ""
    for pattern, cause, prove in DISAGREEMENTS:
        if re.search(pattern, case.name) and (proof := prove(case, results[0][1])):
            return "listed", f"{cause}; {proof}"
    return "failed", "the result differs from the stored one"


def report(title: str, cases: Sequence[TestCase], way: str, jobs: int) -> bool:
    with ThreadPoolExecutor(jobs) as pool, np.errstate(all="ignore"):
        outcomes = list(pool.map(lambda case: outcome(case, way), cases))
    counts = Counter(kind for kind, _ in outcomes)
    tally = ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "refused", "listed", "failed"))
    print(f"{way}, {len(cases)} {title}: {tally}")
    names = defaultdict(list)
    for case, key in zip(cases, outcomes, strict=True):
        names[key].append(case.name.removeprefix("test_"))
    for (kind, reason), found in sorted(names.items()):
        if kind == "refused":
            print(f"  refused {len(found):3}  {reason}")
        elif kind != "passed":
            print(f"  {kind}  {', '.join(found)}: {reason}")
    sys.stdout.flush()
    return not counts["failed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--way", action="append", choices=WAYS, help="by default, the reference")
    parser.add_argument("--op", action="append", help="only the cases that use this ONNX op")
    parser.add_argument("--name", default="", help="only the cases whose name has this regular expression")
    parser.add_argument("--no-expanded", action="store_true", help="leave out the function expansions")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases to run at once")
    args = parser.parse_args()
    chosen = [
        case
        for case in counted_cases()
        if re.search(args.name, case.name)
        and (not args.op or any(node.op_type in args.op for node in case.model.graph.node))
    ]
    if not chosen:
        parser.error("no case matches")
    groups = {"cases": [case for case in chosen if "_expanded" not in case.name]}
    if not args.no_expanded:
        groups["expanded cases"] = [case for case in chosen if "_expanded" in case.name]
    ways = args.way or ["reference"]
    held = [report(title, cases, way, args.jobs) for way in ways for title, cases in groups.items() if cases]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
