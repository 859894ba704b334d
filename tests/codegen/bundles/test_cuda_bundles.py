"""Bundles for CUDA. nvcc builds them, and they run on the emulator, or on a GPU where there is one."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import codegen
import refimpl
from tests.codegen.bundles.building import (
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
from tests.codegen.bundles.test_bundles import IDS, pinned_program

pytestmark = needs("nvcc")
EMULATE = [sys.executable, "-m", "codegen.cli", "emulate", "-fmad=false"]
SOURCES = ("model.c", "kernels.cu")
WARNINGS = "NVCCFLAGS=-O2 -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror"


@pytest.fixture(autouse=True)
def this_checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(codegen.__file__).parents[1]))


def emulated(folder):
    sources = [folder / name for name in ("main.c", *SOURCES)]
    return [*EMULATE, *sources, "--", "--weights", folder / "weights.bin"]


@pytest.mark.thorough
def test_it_runs_on_the_emulator(tmp_path):
    codegen.bundle(lookup(), tmp_path, "cuda")
    assert_right(as_a_function(tmp_path, lookup(), *emulated(tmp_path)), lookup(), IDS)


@pytest.mark.slow
def test_it_refuses_a_bad_index_and_other_weights(tmp_path):
    codegen.bundle(lookup(), tmp_path, "cuda")
    make(tmp_path, WARNINGS)
    paths = files_for(tmp_path, lookup(), [IDS * 9])
    assert_refused(call(*emulated(tmp_path), *paths, cwd=tmp_path), 1, "from -50 to 49, but got 63")
    no_gpu = call("./run", *paths, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(no_gpu, 1, "CUDA failed: ")
    codegen.bundle(lookup(), tmp_path / "c")
    shutil.copy(tmp_path / "c/weights.bin", tmp_path)
    assert_refused(call("./run", *paths, cwd=tmp_path), 2, "belong to another model")


@pytest.mark.slow
def test_odd_tensors(tmp_path):
    program, arrays = odd_program()
    codegen.bundle(program, tmp_path, "cuda")
    make(tmp_path, WARNINGS)
    assert_right(as_a_function(tmp_path, program, *emulated(tmp_path)), program, *arrays)


@pytest.mark.slow
def test_a_pinned_input(tmp_path):
    program, x = pinned_program(), np.arange(6, dtype="float32")
    codegen.bundle(program, tmp_path, "cuda")
    assert_right(as_a_function(tmp_path, program, *emulated(tmp_path)), program, x, np.array([2, 3]))
    done = call(*emulated(tmp_path), *files_for(tmp_path, program, [x, np.array([3, 2])]), cwd=tmp_path)
    assert_refused(done, 1, "decided a shape")


@pytest.mark.slow
def test_two_bundles_with_kernels_of_the_same_names_share_a_program(tmp_path):
    first, second = lookup("same"), lookup("same", seed=1, rows=5)
    for name, program in {"first": first, "second": second}.items():
        codegen.bundle(program, tmp_path / name, "cuda", name=name)
    others = [tmp_path / "second" / name for name in SOURCES]
    command = emulated(tmp_path / "first")
    command[len(EMULATE) : len(EMULATE)] = others
    assert_right(as_a_function(tmp_path, first, *command), first, IDS)


@pytest.mark.gpu
def test_it_runs_on_a_gpu(tmp_path):
    codegen.bundle(lookup(), tmp_path, "cuda")
    build("make", "CUDA_ARCH=native", cwd=tmp_path)
    assert_right(as_a_function(tmp_path, lookup()), lookup(), IDS)
    assert_refused(call("./run", *files_for(tmp_path, lookup(), [IDS * 9]), cwd=tmp_path), 1, "but got 63")


@pytest.mark.slow
def test_a_short_product_on_tensor_cores_builds_without_warnings(tmp_path):
    x = refimpl.placeholder("x", (128, 128), "float16")
    y = x @ refimpl.constant(np.ones((128, 128), "float16"))
    codegen.bundle(refimpl.Program("main", [x], {"y": y}), tmp_path, "cuda")
    assert "mma" in (tmp_path / "kernels.cu").read_text()
    make(tmp_path, WARNINGS)
