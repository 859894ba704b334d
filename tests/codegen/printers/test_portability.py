"""The C text under other compilers and machines: no warnings, no undefined behaviour, the same results."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import codegen
import refimpl
from codegen.ir import codes
from codegen.ir.types import Type
from codegen.printers.names import symbol
from codegen.runtime import native
from codegen.runtime.toolchain import find
from codegen.runtime.unit import handed_bytes
from codegen.scheduling.machines import CPUS
from codegen.targets.c import C
from refimpl import ops
from refimpl.ops.samples import sample_programs
from tests.codegen.lower.test_samples import side_by_side
from tests.codegen.scheduling.patterns import PATTERNS, program
from tests.codegen.scheduling.random_cases import random_case

STRICT = ["-std=c11", "-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-fopenmp"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
GOLDENS = sorted((Path(__file__).parents[3] / "goldens").rglob("program.onnxtxt"))
QUICK = ["broadcast_chain", "attention", "top_few"]
ARM, QEMU = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} is not installed")


def main_for(subject, text, sizes):
    """A main that reads each input and constant into a block of just its size, and writes the outputs."""
    entry, count = symbol(subject.name), len(subject.inputs) + len(subject.outputs)
    signature = text.rpartition(f"\nvoid {entry}(")[2].partition(")")[0]
    space = " + ".join(
        ["0"]
        + [
            f"{entry}_workspace_{x}"
            for x in ("bytes", "bytes_per_thread")
            if f"{entry}_workspace_{x} =" in text
        ]
    )
    extras = {
        "constants": f"(const void *const *)blocks + {count}",
        "workspace": "space",
        "threads": "1",
        "fault": "fault",
    }
    arguments = [f"blocks[{at}]" for at in range(count)] + [
        v for k, v in extras.items() if f"*{k}" in signature or f" {k}" in signature
    ]
    return f"""
#include <stdio.h>
#include <stdlib.h>
int main(void) {{
  const size_t sizes[] = {{{", ".join(map(str, sizes))}}};
  void *blocks[{len(sizes)}];
  char *space = malloc({space} + 1);
  int64_t fault[2] = {{0}};
  for (int at = 0; at < {len(sizes)}; at++)
    if (fread(blocks[at] = malloc(sizes[at]), 1, sizes[at], stdin) != sizes[at]) return 2;
  {entry}({", ".join(arguments)});
  for (int at = {len(subject.inputs)}; at < {count}; at++) fwrite(blocks[at], 1, sizes[at], stdout);
  for (int at = 0; at < {len(sizes)}; at++) free(blocks[at]);
  free(space);
  return (int)fault[0];
}}
"""


def as_a_process(folder, subject, cpu, compiler, schedule="tuned", launcher=()):
    """Builds the standalone text with a main of its own, and gives a function that runs it."""
    text = codegen.emit(subject, schedule=schedule, cpu=cpu, standalone=True)
    constants = [
        each.tobytes() for each in C().unit(codegen.schedule(subject, "c", schedule, cpu=cpu)._plan).constants
    ]
    sizes = [*map(handed_bytes, subject.inputs + subject.outputs)]
    (folder / "main.c").write_text(text + main_for(subject, text, sizes + list(map(len, constants))))
    subprocess.run([*compiler, "main.c", "-lm", "-o", "main"], cwd=folder, check=True)

    def run(*arrays):
        given = b"".join(
            [*(codes.packed(each).tobytes() for each in arrays), bytes(sum(sizes[len(arrays) :])), *constants]
        )
        done = subprocess.run([*launcher, folder / "main"], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        ends = np.cumsum([0, *sizes[len(arrays) :]])
        pieces = zip(subject.outputs, ends, ends[1:], strict=False)
        return tuple(
            codes.unpacked(np.frombuffer(done.stdout[start:stop], "uint8"), Type(y.dtype.name), y.shape)
            .view(y.dtype)
            .reshape(y.shape)
            for y, start, stop in pieces
        )

    return run


def check_as_a_process(folder, subject, *how, **more):
    refimpl.assert_matches(as_a_process(folder, subject, *how, **more), subject, profile="strict")


def some_slow(names):
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in names]


@needs("clang")
@pytest.mark.parametrize("name", some_slow(PATTERNS))
def test_clang_builds_it_without_warnings(tmp_path, name):
    if not native.has_openmp(find("clang", "CLANG", ["clang"], "")):
        pytest.skip("clang's OpenMP library is not installed")
    check_as_a_process(tmp_path, PATTERNS[name], "avx512", ["clang", *STRICT, *native.cpu_flags("avx512")])


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
@pytest.mark.parametrize(
    "cpu", ["avx512", *(pytest.param(x, marks=pytest.mark.slow) for x in ("avx2", "generic"))]
)
@pytest.mark.parametrize("share", [47, pytest.param(1, marks=pytest.mark.slow)])
def test_no_sample_draws_a_warning(compiler, cpu, share):
    samples = list(sample_programs())[::share]
    for start in range(0, len(samples), 100):
        text = codegen.emit(side_by_side(samples[start : start + 100]), cpu=cpu, standalone=True)
        command = [compiler, *STRICT, *native.cpu_flags(cpu), "-xc", "-S", "-o", "-", "-"]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr


@needs("clang")
@pytest.mark.parametrize("cpu", ["avx512", "avx2"])
def test_a_border_that_is_all_filling_leaves_no_unused_sum(tmp_path, cpu):
    crop = {"mode": "linear", "coordinates": "tf_crop_and_resize", "roi": (-0.25, 0.25, 0.75, 1.5)}
    subject = program("crop", lambda a: ops.resize(a, sizes=(4, 6), axes=(0, 1), **crop), (5, 7))
    quiet = [flag for flag in STRICT if flag != "-fopenmp"]
    check_as_a_process(tmp_path, subject, cpu, ["clang", *quiet, *native.cpu_flags(cpu)])


@pytest.mark.thorough
@needs(ARM, "qemu-aarch64")
@pytest.mark.parametrize("name", some_slow(PATTERNS))
def test_neon_text_runs_on_an_emulated_arm(tmp_path, name):
    check_as_a_process(tmp_path, PATTERNS[name], "neon", [ARM, *STRICT], launcher=QEMU)


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_two_signed_totals_in_one_loop_survive_the_compilers_own_vectorizer(dtype):
    subject = program("total", ops.sum, (33,), dtype=dtype)
    (name,) = (y.name for y in subject.outputs)
    steps = codegen.schedule(subject, start="plain").split_reduction(name, k=2).unroll(name, "k_inner")
    x = (np.arange(33) ** 2 + 1).astype(dtype)
    assert codegen.compile(subject, schedule=steps)(x) == x.sum(dtype=dtype)


def test_vector_functions_build_without_libmvec(monkeypatch):
    monkeypatch.setattr(native, "has_libmvec", lambda _: False)
    subject = program("p", lambda a: (ops.sin(a), ops.pow(ops.abs(a), a)), (67,))
    refimpl.assert_matches(codegen.compile(subject), subject)


# The generic text is used, as the sanitizers do not see into masked loads and stores.
@pytest.mark.thorough
@needs("gcc")
@pytest.mark.parametrize("name", some_slow(PATTERNS))
def test_a_pattern_runs_clean_under_the_sanitizers(tmp_path, name):
    check_as_a_process(tmp_path, PATTERNS[name], "generic", ["gcc", *STRICT, *SANITIZERS])


@needs("gcc")
@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["plain", "tuned"])
@pytest.mark.parametrize("path", GOLDENS, ids=lambda path: path.parent.name)
def test_a_golden_runs_clean_under_the_sanitizers(tmp_path, path, schedule):
    check_as_a_process(tmp_path, refimpl.load(path), "avx512", ["gcc", *STRICT, *SANITIZERS], schedule)


@needs("gcc")
@pytest.mark.slow
@pytest.mark.parametrize("start", range(0, 60, 3))
def test_samples_run_clean_under_the_sanitizers(tmp_path, start):
    together = side_by_side(list(sample_programs())[start::60])
    check_as_a_process(tmp_path, together, "generic", ["gcc", *STRICT, *SANITIZERS])


@needs("gcc")
@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["tuned", "random"])
@pytest.mark.parametrize("first", range(len(CPUS)), ids=list(CPUS))
def test_random_programs_run_clean_under_the_sanitizers(tmp_path, first, schedule):
    cases = [random_case(seed) for seed in range(first, 100, len(CPUS))]
    inputs = {name: array for case in cases for name, array in case.inputs.items()}
    outputs = {y.name: y for case in cases for y in case.program.outputs}
    whole, cpu = (
        refimpl.Program("cases", [x for case in cases for x in case.program.inputs], outputs),
        cases[0].cpu,
    )
    if schedule == "random":
        schedule = codegen.schedule(
            whole, start=[x for case in cases for x in case.steps.directives], cpu=cpu
        )
    compiler = ["gcc", *STRICT, *SANITIZERS, "-w", *native.cpu_flags(cpu)]
    results = as_a_process(tmp_path, whole, cpu, compiler, schedule)(*inputs.values())
    report = refimpl.compare(whole, inputs, dict(zip(outputs, results, strict=True)), "strict")
    assert report.verdict != "wrong", report
