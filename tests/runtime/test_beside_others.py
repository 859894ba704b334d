"""Compiled programs in a process that has other threads, other OpenMP users, and children."""

import importlib.util
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops
from tests.compiler.patterns import program

START = """
import os, signal
import numpy as np
import codegen, refimpl

signal.alarm(200)

def check(count):
    xs = [refimpl.placeholder(f"x{at}", (256, 256), "float32") for at in range(count)]
    kernel = codegen.compile(refimpl.Program("p", xs, {"y": sum(xs) @ xs[0]}), threads=2)
    assert kernel.threads == 2
    assert (kernel(*np.ones((count, 256, 256), "float32")) == 256 * count).all()
"""


def run(before, after):
    script = before + START + textwrap.dedent(after)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_forked_child_compiles_a_kernel_of_its_own():
    script = """
        check(1)
        if not (child := os.fork()):
            signal.alarm(100)
            check(2)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    run("", script)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
@pytest.mark.parametrize("before", ["", "import torch"], ids=["after", "before"])
def test_beside_pytorch(before):
    script = """
        check(1)
        import torch
        torch.set_num_threads(3)
        for count in (1, 2, 1):
            assert (torch.ones(512, 512) @ torch.ones(512, 512)).sum() == 512**3
            check(count)
        assert torch.get_num_threads() == 3
    """
    run(before, script)


def test_threads_compile_and_call_at_once():
    subject = program("p", lambda a, b: ops.sort(a @ b, axis=0), (64, 96), (96, 80))
    given = np.random.default_rng(0).integers(-3, 4, (8, 64 + 80, 96)).astype("float32")

    def work(kernel, both):
        a, b = both[:64], both[64:].T
        return all(np.array_equal(kernel(a, b), np.sort(a @ b, axis=0)) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(lambda _: codegen.compile(subject, threads=2), range(3)))
        assert len({kernel.source for kernel in kernels}) == 1
        assert all(pool.map(work, [kernels[0]] * len(given), given))


@pytest.mark.parametrize("target", ["c", "loops", "cinn"])
def test_an_out_that_overlaps_an_input_is_refused_or_right(target):
    kernel = codegen.compile(program("p", ops.flip, (8,)), target)
    memory = np.arange(16, dtype="float32")
    for given in (memory[:8], memory[7:15], memoryview(memory[1:9])):
        with pytest.raises(refimpl.Error, match="overlaps input 'a'"):
            kernel(given, out=memory[:8])
    assert memory.tolist() == list(range(16))
    assert kernel(memory[::2], out=memory[:8]).tolist() == list(range(14, -1, -2))  # the input was copied
