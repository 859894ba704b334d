"""Outputs on the GPU as other libraries take them. The host's memory stands in for the GPU's."""

import ctypes
import gc
import struct
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import codegen
from codegen.runtime.gpu import dlpack, runner
from codegen.runtime.gpu.device import DeviceArray
from refimpl import Error, Program, placeholder

BFLOAT = np.array([[1.5, -2, 3], [0.25, 0, 256]], ml_dtypes.bfloat16)


def over(array):
    device = SimpleNamespace(holdings=lambda owner: [], allocate=lambda held, size: array.ctypes.data)
    return DeviceArray(device, array.shape, array.dtype, array.nbytes)


@pytest.fixture
def on_the_host(monkeypatch):
    monkeypatch.setattr(dlpack, "CUDA", 1)  # DLPack's number for the CPU


def test_the_capsule_of_a_bfloat16_output_names_its_type_and_the_gpu():
    capsule = over(BFLOAT).__dlpack__(stream=1, max_version=(1, 0))
    tensor = ctypes.string_at(dlpack._contents(capsule, b"dltensor"), 24)
    assert struct.unpack("Qiii BBH", tensor) == (BFLOAT.ctypes.data, 2, 0, 2, 4, 16, 1)


def test_a_bfloat16_output_can_be_another_kernels_input():
    output = over(BFLOAT)
    assert runner._on_device(output) and runner._span(output).start == BFLOAT.ctypes.data
    runner._check_device_array("x", placeholder("x", (2, 3), "bfloat16"), output, written=True)


@pytest.mark.parametrize(("dtype", "code"), [("float8_e4m3fn", 10), ("float8_e5m2", 12)])
def test_a_float8_array_is_named_in_its_capsule_and_may_come_as_bytes(dtype, code):
    array, x = BFLOAT.astype(dtype), placeholder("x", (2, 3), dtype)
    capsule = over(array).__dlpack__()
    assert struct.unpack("Qiii BBH", ctypes.string_at(dlpack._contents(capsule, b"dltensor"), 24))[4:] == (
        code,
        8,
        1,
    )
    for given in (array, array.view("uint8")):
        runner._check_device_array("x", x, over(given), written=False)
    with pytest.raises(Error, match="but it is float8_e8m0fnu"):
        runner._check_device_array("x", x, over(array.view("float8_e8m0fnu")), written=False)


def test_a_consumer_keeps_the_memory_alive_until_it_is_done(on_the_host):
    array = np.float32([1, 2, 3])
    output = over(array)
    alive, shared = weakref.ref(output), np.from_dlpack(output)
    del output
    gc.collect()
    assert alive() and shared.ctypes.data == array.ctypes.data and shared.tolist() == [1, 2, 3]
    del shared
    assert not alive()


def test_a_copy_or_another_device_is_refused():
    for wish in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError, match="shared where it lies"):
            over(BFLOAT).__dlpack__(**wish)


@pytest.mark.slow
@pytest.mark.parametrize("array", [BFLOAT, BFLOAT[:0], BFLOAT[0, 0, ...]], ids=["matrix", "empty", "scalar"])
def test_pytorch_shares_a_bfloat16_output(array, on_the_host):
    torch = pytest.importorskip("torch")
    for tensor in (torch.as_tensor(over(array)), torch.from_dlpack(over(array))):
        assert (tensor.dtype, tensor.shape) == (torch.bfloat16, array.shape)
        assert tensor.float().tolist() == array.astype("float32").tolist()
        assert not array.size or tensor.data_ptr() == array.ctypes.data


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_pytorch_shares_an_output_on_a_gpu(dtype):
    torch = pytest.importorskip("torch")
    x = placeholder("x", (8,), dtype)
    given = torch.arange(8, dtype=getattr(torch, dtype), device="cuda")
    y = codegen.compile(Program("twice", [x], {"y": x + x}), "cuda")(given)
    assert torch.equal(torch.as_tensor(y), given + given) and torch.equal(torch.from_dlpack(y), given + given)
