import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from codegen.runtime import gpu
from codegen.runtime.gpu import device
from codegen.runtime.host_code import GridLaunch, Pointer
from codegen.runtime.launches import read_plan
from codegen.targets.abilities import abilities
from refimpl.errors import Error
from tests.codegen.runtime.cuda_cases import CASES, assert_right, edited
from tests.codegen.runtime.units import cuda_unit

HERE = Path(__file__).parent
found = cache(abilities)


def require(action):
    (ability,) = [one for one in found() if (one.target, one.action) == ("cuda", action)]
    if not ability.works:
        pytest.skip(ability.detail)


def test_the_plan_is_read_from_the_entry():
    plan = read_plan(CASES["two_launches"][0])
    at, x, y, table, t, fault = Pointer(0), Pointer(1), Pointer(2), Pointer(4), Pointer(5, 256), Pointer(6)
    assert plan.sizes == (400, 400, 400, 0, 32, 656, 16)
    assert plan.launches == (
        GridLaunch("k", (2, 1, 1), (64, 1, 1), (at, table, t, fault)),
        GridLaunch("second", (2, 1, 1), (64, 1, 1), (t, x, y)),
    )


def test_resources_come_from_ptxas():
    require("compile")
    text = """
    EXPORT __global__ void tiled(const float *x, float *y) {
      __shared__ float tile[300];
      tile[threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = tile[threadIdx.x ^ 1];
    }
    EXPORT __global__ void __launch_bounds__(1024, 2) crowded(volatile float *y) {
      float kept[64];
      #pragma unroll
      for (int i = 0; i < 64; i++) kept[i] = y[i];
      #pragma unroll
      for (int i = 0; i < 64; i++) y[i] = kept[63 - i];
    }
    EXPORT void f(const float *x, float *y) { LAUNCH(tiled, 1, 300, x, y); LAUNCH(crowded, 1, 1, y); }
    """
    cubin = gpu.compile_cubin(cuda_unit(text, {"x": ("float32", 300)}, {"y": ("float32", 300)}), "sm_80")
    crowded, tiled = cubin.resources
    assert cubin.image.startswith(b"\x7fELF")
    assert re.fullmatch(r"tiled: [1-9]\d? registers, no spills, 1200 bytes of shared memory", str(tiled))
    assert (crowded.kernel, crowded.shared_bytes) == ("crowded", 0)
    assert 16 < crowded.registers <= 32  # all that 2,048 threads can have
    assert min(crowded.spill_store_bytes, crowded.spill_load_bytes, crowded.stack_bytes) >= 4 * 32


def test_nvcc_speaks_for_itself():
    require("compile")
    with pytest.raises(Error, match=r'kernel\.cu\(12\): error: identifier "z" is undefined'):
        gpu.compile_cubin(edited("two_launches", "+ x[j]", "+ z[j]"))
    with pytest.raises(Error, match="written like 'sm_90'"):
        gpu.compile_cubin(CASES["softmax"][0], "90 --run")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_emulated_cases_are_real_cuda(case):
    require("compile")
    assert "k" in [resources.kernel for resources in gpu.compile_cubin(CASES[case][0]).resources]


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu(case):
    assert_right(gpu.build(CASES[case][0]), *CASES[case])


def test_all_that_is_missing_is_named(monkeypatch):
    monkeypatch.setattr(device, "_device", device.GpuDevice)
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    monkeypatch.setattr(device, "find_spec", lambda name: None)
    with pytest.raises(Error, match=r"(?s)pycuda is missing.*pip install.*nvcc is missing.*cuda-emulated"):
        gpu.build(CASES["softmax"][0])
    monkeypatch.setattr(device, "find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    with pytest.raises(Error, match=r"the CUDA driver is missing.*nvidia-smi"):
        gpu.build(CASES["softmax"][0])


def test_abilities_say_what_is_missing(monkeypatch):
    assert {one.target for one in found() if one.works} >= {"c", "cuda-emulated"}
    for variable in ("CC", "CXX", "NVCC"):
        monkeypatch.setenv(variable, "no-such-compiler")
    assert all(
        not one.works and "is missing" in one.detail and "Install" in one.detail for one in abilities()
    )


def python(*words):
    """A process has one driver, so the stand-in needs its own."""
    require("compile")
    return subprocess.run([sys.executable, "-m", *words], cwd=HERE.parents[2], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.extras("pycuda")
def test_real_pycuda_against_a_stand_in_driver():
    done = python("tests.codegen.runtime.stand_in_session")
    assert (done.returncode, done.stdout, done.stderr) == (0, "all held\n", "")


@pytest.mark.slow
@pytest.mark.extras("pycuda")
@pytest.mark.parametrize(
    "file",
    [
        "codegen/runtime/test_gpu",
        "codegen/foreign/test_cuda_files",
        "codegen/golden/test_goldens",
        "codegen/lower/test_control",
        "codegen/scheduling/test_gpu_recipes",
        "test_workloads",
    ],
)
def test_a_share_of_the_gpu_tests_on_the_stand_in_driver(file):
    options = "-q", "-p", "tests.codegen.runtime.stand_in", "-m", "gpu and not slow", "--share", "3"
    done = python("pytest", *options, f"tests/{file}.py")
    assert done.returncode == 0 and re.search(r"\n3 passed, \d+ deselected in", done.stdout), done.stdout
