"""Bundles for the CPU: they build, give the right results, and refuse what would give wrong ones."""

import ctypes
import os
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import codegen
import refimpl
from codegen.runtime import host, native
from refimpl import ops
from tests.codegen.bundles.building import (
    QUICK,
    STRICT,
    as_a_function,
    assert_refused,
    assert_right,
    build,
    call,
    files_for,
    lookup,
    make,
    needs,
    odd_program,
)

IDS = np.array([7, -1, 0])
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this is not an x86 machine")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built") / "a b$c"
    codegen.bundle(lookup(), folder)
    make(folder, *QUICK)
    return folder


def test_it_runs_from_any_folder_and_through_a_link(built, tmp_path):
    (tmp_path / "link").symlink_to(built / "run")
    (tmp_path / "work").mkdir()
    assert_right(as_a_function(tmp_path / "work", lookup(), "./link"), lookup(), IDS)


def test_bad_arguments_get_clear_errors(built, tmp_path):
    def run(data, *words):
        (tmp_path / "x").write_bytes(data)
        return call(built / "run", *words, cwd=tmp_path)

    (tmp_path / "y").write_text("kept")
    good = IDS.tobytes()
    assert_refused(run(good, "x"), 2, "input 'ids': int64[3], 24 bytes\n  output 'y': float32[3, 40], 480")
    assert_refused(run(good, "x", "y", "z"), 2, "expected 2 files, but got 3")
    assert_refused(run(good, "--weights"), 2, "expected 2 files, but got 0")
    assert_refused(run(good[1:], "x", "y"), 2, "'ids' must be 24 bytes of int64, but x has 23")
    assert_refused(run(good * 2, "x", "y"), 2, "x has more than 24")
    assert_refused(run(good, "absent", "y"), 2, "cannot read absent: No such file")
    assert_refused(run(good, ".", "y"), 2, "cannot read .: Is a directory")
    assert_refused(run(good, "x", "no/y"), 2, "cannot write no/y: No such file")
    assert_refused(run(good, "x", "/dev/full"), 2, "cannot write /dev/full: No space")
    assert_refused(run(good, "--weights", "w", "x", "y"), 2, "cannot read the weights w: No such file")
    assert_refused(run((IDS * 9).tobytes(), "x", "y"), 1, "in 'ids' must be from -50 to 49, but got 63")
    assert (tmp_path / "y").read_text() == "kept"


def test_only_its_own_weights_are_taken(built, tmp_path):
    def weights_of(program, **options):
        codegen.bundle(program, tmp_path / "other", **options)
        return (tmp_path / "other/weights.bin").read_bytes()

    def run(content):
        (tmp_path / "w").write_bytes(content)
        return call(built / "run", "--weights", "w", *files_for(tmp_path, lookup(), [IDS]), cwd=tmp_path)

    own = weights_of(lookup())
    assert run(own).returncode == 0
    for other in (weights_of(lookup(seed=1)), weights_of(lookup(), schedule="plain")):
        assert_refused(run(other), 2, "belong to another model, schedule or target")
    swapped = own[:64] + own[72:80] + own[64:72] + own[80:]
    for damaged in (own[:20], own[:-64], own + b"\0", own[:-1] + b"\x55", swapped):
        assert_refused(run(damaged), 2, "truncated or corrupted")
    for raw in (b"", b"".join(each.data.tobytes() for each in lookup().constants)):
        assert_refused(run(raw), 2, "not a bundle's weights file")


def test_odd_tensors_work_and_names_stay_text(tmp_path):
    program, arrays = odd_program()
    codegen.bundle(program, tmp_path)
    make(tmp_path, *QUICK, "OPENMP=0")
    assert_right(as_a_function(tmp_path, program), program, *arrays)
    usage = build("./run", "--help", cwd=tmp_path)
    assert [x.name for x in program.inputs + program.outputs if f"'{x.name}'" not in usage] == []
    assert "pwned" not in os.listdir(tmp_path)
    arrays[2] = np.arange(5, dtype="uint8")
    assert_refused(call("./run", *files_for(tmp_path, program, arrays), cwd=tmp_path), 2, "'X' is bool")
    build("c++", "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-x", "c++", "model.h", cwd=tmp_path)


def pinned_program():
    text = """<ir_version: 8, opset_import: ["": 18]>
        main (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"""
    return refimpl.load(parser.parse_model(text), inputs={"shape": np.array([2, 3])})


@pytest.mark.thorough
def test_an_input_that_decided_a_shape_must_keep_its_value(tmp_path):
    program, x = pinned_program(), np.arange(6, dtype="float32")
    codegen.bundle(program, tmp_path)
    make(tmp_path, *QUICK)
    assert_right(as_a_function(tmp_path, program), program, x, np.array([2, 3]))
    done = call("./run", *files_for(tmp_path, program, [x, np.array([3, 2])]), cwd=tmp_path)
    assert_refused(done, 1, "'shape': an input that decided a shape")


@pytest.mark.thorough
@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_program_of_ones_own_calls_two_bundles(tmp_path, language):
    """Without the Makefile, and in another rounding mode, they give the bits that Python gets."""
    programs, objects = {"first": lookup("same"), "second": lookup("same", seed=1)}, []
    for name, program in programs.items():
        codegen.bundle(program, tmp_path / name, name=name)
        flags = ["-O2", "-fopenmp", "-Wall", "-Wno-psabi", *native.cpu_flags(host.host_cpu())]
        build("cc", *flags, "-c", "model.c", "kernels.c", cwd=tmp_path / name)
        objects += [f"{name}/model.o", f"{name}/kernels.o"]
    shutil.copy(Path(__file__).with_name("caller.c"), tmp_path)
    flags = ["-Wall", "-Wextra", "-pedantic", "-fopenmp", "-x", language, "caller.c", "-x", "none"]
    build("cc", *flags, *objects, "-lm", cwd=tmp_path)
    build("./a.out", cwd=tmp_path)
    expected = b"".join(codegen.compile(program)(IDS).tobytes() for program in programs.values())
    assert (tmp_path / "results.bin").read_bytes() == expected


@pytest.mark.thorough
def test_the_workers_of_openmp_keep_their_own_rounding_out_of_the_results(tmp_path):
    x = refimpl.placeholder("x", (4, 8))
    program = refimpl.Program("third", [x], {"y": 1 / x})
    codegen.bundle(program, tmp_path, schedule=codegen.schedule(program).parallel("y", "i"))
    (tmp_path / "mine.c").write_text("""
        #include <fenv.h>
        #include "model.h"
        int main(void) {
          static float x[32], y[32];
          third_weights weights;
          int wrong = third_load_weights(&weights, "weights.bin");
          for (int at = 0; at < 32; at++) x[at] = 3;
          #pragma omp parallel num_threads(4)
          fesetround(FE_DOWNWARD);
          wrong |= third_run(&weights, x, y, NULL, 0, 4, NULL);
          for (int at = 0; at < 32; at++) wrong |= y[at] != 0x1.555556p-2f;
          #pragma omp parallel num_threads(4) reduction(|: wrong)
          wrong |= fegetround() != FE_DOWNWARD;
          return wrong;
        }""")
    make(tmp_path, *QUICK, "MAIN=mine.c")
    build("./run", cwd=tmp_path)


@pytest.mark.thorough
def test_it_needs_no_operating_system_and_refuses_fast_math(built, tmp_path):
    build("cc", "-ffreestanding", "-Wall", "-Wextra", "-c", built / "model.c", cwd=tmp_path)
    needed = build("nm", "-u", "model.o", cwd=tmp_path)
    assert "lookup_call_" in needed and not any(word in needed for word in ("alloc", "fopen", "free"))
    assert_refused(call("cc", "-Ofast", "-c", built / "kernels.c", cwd=tmp_path), 1, "without -ffast-math")


def settings():
    quick = [("gcc", 1, "avx2"), ("clang", 0, "generic")]
    for each in ((x, y, z) for x in ("gcc", "clang") for y in (0, 1) for z in host.CPUS):
        yield pytest.param(
            *each, marks=[needs(each[0]), getattr(pytest.mark, "thorough" if each in quick else "slow")]
        )


@pytest.mark.parametrize(("compiler", "openmp", "cpu"), list(settings()))
def test_each_compiler_and_cpu(tmp_path, compiler, openmp, cpu):
    program, ids = lookup(rows=97, width=300), np.arange(97) - 50
    codegen.bundle(program, tmp_path, cpu=cpu)
    commands = make(tmp_path, STRICT, f"CC={compiler}", f"OPENMP={openmp}")
    assert openmp or "-fopenmp " not in commands
    if "-mavx2" in commands and not host.runs(cpu):
        assert_refused(call("./run", *files_for(tmp_path, program, [ids]), cwd=tmp_path), 1, "this CPU lacks")
        make(tmp_path, "-B", STRICT, f"CC={compiler}", f"OPENMP={openmp}", "CPU_FLAGS=")
    assert_right(as_a_function(tmp_path, program, env={"OMP_NUM_THREADS": "3"}), program, ids)


@pytest.mark.thorough
@on_x86
@needs("qemu-x86_64")
def test_an_older_cpu_is_refused(tmp_path):
    codegen.bundle(lookup(), tmp_path, cpu="avx2")
    make(tmp_path, *QUICK)
    done = call(
        "qemu-x86_64", "-cpu", "Nehalem", "./run", *files_for(tmp_path, lookup(), [IDS]), cwd=tmp_path
    )
    assert_refused(done, 1, "this CPU lacks instructions")


@pytest.mark.thorough
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_it_cross_compiles(tmp_path):
    codegen.bundle(lookup(), tmp_path, cpu="neon")
    make(tmp_path, STRICT, "CC=aarch64-linux-gnu-gcc")
    launcher = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", tmp_path / "run"]
    assert_right(as_a_function(tmp_path, lookup(), *launcher), lookup(), IDS)


@pytest.mark.slow
def test_it_stays_within_the_sizes_that_it_gives(tmp_path):
    x, weight = refimpl.placeholder("x", (70, 1100)), refimpl.placeholder("weight", (1100, 200))
    program = refimpl.Program("big", [x, weight], {"y": ops.sort(x @ weight, axis=0)})
    codegen.bundle(program, tmp_path)
    make(tmp_path, "CFLAGS=-O1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    arrays = [np.random.default_rng(0).integers(-3, 4, x.shape).astype("float32") for x in program.inputs]
    (y,) = as_a_function(tmp_path, program, env={"OMP_NUM_THREADS": "3"})(*arrays)
    np.testing.assert_array_equal(y, np.sort(arrays[0] @ arrays[1], axis=0))


def test_the_packed_constants_are_those_that_the_plain_text_wants(tmp_path):
    program = lookup()
    text, arrays = codegen.emit(program, standalone=True), codegen.packed_constants(program)
    assert "codegen.packed_constants" in text
    assert [each.shape for each in arrays] != [each.shape for each in program.constants]
    assert all(each.ctypes.data % 64 == 0 for each in arrays)
    (tmp_path / "text.c").write_text(text)
    assert not call("cc", "-std=c11", "-shared", "-fPIC", "text.c", "-lm", cwd=tmp_path).returncode
    library = ctypes.CDLL(str(tmp_path / "a.out"))
    workspace = np.empty(ctypes.c_int64.in_dll(library, "lookup_workspace_bytes").value, "uint8")
    y, fault = np.empty((3, 40), "float32"), np.zeros(2, "int64")
    pointers = np.array([each.ctypes.data for each in arrays])
    library.lookup(*(ctypes.c_void_p(each.ctypes.data) for each in (IDS, y, pointers, workspace, fault)))
    assert_right(lambda ids: [y], program, IDS)


@pytest.mark.thorough
def test_other_sizes_than_it_was_made_for_are_an_error(tmp_path):
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[3] x) => (y) { y = NonZero (x) }'
    )
    program = refimpl.load(model, inputs={"x": np.float32([1, 0, 1])})
    codegen.bundle(program, tmp_path)
    make(tmp_path, *QUICK)
    assert as_a_function(tmp_path, program)(np.float32([0, 5, 5]))[0].tolist() == [[1, 2]]
    np.ones(3, "float32").tofile(tmp_path / "dense.bin")
    done = call("./run", "dense.bin", "hits.bin", cwd=tmp_path)
    assert done.returncode == 1 and not (tmp_path / "hits.bin").exists()
    assert "make the bundle again" in done.stderr and "loaded for 2, but got 3" in done.stderr
