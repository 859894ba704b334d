"""An argmax and a conv through the whole job: C text, golden verdict, cross-check and time."""

import sys
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.syntax import Syntax

import codegen
import refimpl
from refimpl import ops

GOLDENS = Path(__file__).resolve().parent.parent / "goldens"
console = Console(highlight=False, markup=False, soft_wrap=True)


def row_argmax() -> refimpl.Program:
    x = refimpl.placeholder("x", (4, 28), "float32")
    return refimpl.Program("row_argmax", inputs=[x], outputs={"index": ops.argmax(x, axis=1)})


def conv3x3() -> refimpl.Program:
    x = refimpl.placeholder("x", (2, 16, 7, 7), "float32")
    weight = refimpl.placeholder("weight", (32, 16, 3, 3), "float32")
    return refimpl.Program("conv3x3", inputs=[x, weight], outputs={"y": ops.conv(x, weight)})


def show(label: str, text: object, ok: bool = True) -> bool:
    console.print(f"{label:<22}", end="", style="bold")
    console.print(str(text), style=None if ok else "red")
    return ok


def whole_job(program: refimpl.Program, case: str, shown: str) -> bool:
    console.rule(f"{program.name}: {shown} C")
    text = codegen.emit(program, "c", shown, cpu="avx512")
    console.print(Syntax(text, "c", theme="ansi_dark").highlight(text))

    held = []
    for schedule, file in [("plain", "plain.c"), ("tuned", "tuned.avx512.c")]:
        same = codegen.emit(program, "c", schedule, cpu="avx512") == (GOLDENS / case / file).read_text(
            "utf-8"
        )
        held.append(
            show(
                f"golden, {schedule}", f"{'same as' if same else 'DIFFERS from'} goldens/{case}/{file}", same
            )
        )

    kernels = {schedule: codegen.compile(program, "c", schedule) for schedule in ("plain", "tuned")}
    for label, backend in [*kernels.items(), ("emulated CUDA", "cuda-emulated")]:
        report = refimpl.check(backend, program)
        held.append(show(f"check, {label}", report, report.ok))

    random = np.random.default_rng(0)
    arrays = [random.standard_normal(value.shape, value.dtype) for value in program.inputs]
    for schedule, kernel in kernels.items():
        show(f"time, {schedule}", kernel.time(*arrays))
    console.print()
    return all(held)


def caught_bug() -> bool:
    console.rule("row_argmax, with its inner loop one step short")
    program = row_argmax()
    edited = codegen.emit(program, "c", "plain").replace("k < 28", "k < 27")
    report = refimpl.check(codegen.compile(program, "c", "plain", source=edited), program)
    console.print(str(report))
    return report.verdict == "wrong"


if __name__ == "__main__":
    results = [
        whole_job(row_argmax(), "ordering/row_argmax", "plain"),
        whole_job(conv3x3(), "contractions/conv3x3", "tuned"),
        caught_bug(),
    ]
    sys.exit(0 if all(results) else 1)
