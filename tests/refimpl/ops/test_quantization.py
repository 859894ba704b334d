"""The quantisation shorthands, against loops over single elements."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import refimpl
from refimpl import ops

f32 = np.float32


def drawn(*shape):
    random = np.random.default_rng(0)
    return f32(random.standard_normal(shape) * np.exp2(random.integers(-6, 6, (*shape[:-1], 1))))


def saturated(x, dtype):
    most = float(ml_dtypes.finfo(dtype).max)
    return np.clip(f32(x), -most, most).astype(dtype)


@pytest.mark.parametrize("dtype", ["int4", "uint2", "int8", "float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize(
    ("how", "shape", "place"),
    [
        ({}, (5, 1), lambda i, j: (i, 0)),
        ({"axis": 0}, (5,), lambda i, j: i),
        ({"block_size": 3}, (5, 3), lambda i, j: (i, j // 3)),
        ({"block_size": 2, "axis": 0}, (3, 7), lambda i, j: (i // 2, j)),
        ({"block_size": (4, 100)}, (2, 1), lambda i, j: (i // 4, 0)),
    ],
)
def test_quantize_and_dequantize(dtype, how, shape, place):
    x, scale = drawn(5, 7), np.abs(drawn(*shape))
    zero = (np.arange(scale.size).reshape(shape) % 2).astype(dtype)
    q = ops.quantize(x, scale, zero, dtype=dtype, **how)
    y = ops.dequantize(q, scale, zero, **how)
    for at in itertools.product(range(5), range(7)):
        s, z = scale[place(*at)], f32(zero[place(*at)])
        if "int" in dtype:
            limits = ml_dtypes.iinfo(dtype)
            expected = min(max(round(x[at] / s) + z, limits.min), limits.max)
        else:
            expected = f32(saturated(x[at] / s + z, dtype))
        assert (f32(q[at]), y[at]) == (expected, (f32(expected) - z) * s)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float6_e2m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize("rounding", ["down", "up"])
def test_mx(dtype, rounding):
    x, most = drawn(6, 70), float(ml_dtypes.finfo(dtype).max)
    x[0], x[1], x[2, 0] = 0, np.nextafter(f32(2.0**-118), f32(0)), 3e38
    q, scales = ops.quantize_mx(x, dtype, rounding=rounding)
    assert (q.dtype.name, scales.dtype.name, scales.shape) == (dtype, "float8_e8m0fnu", (6, 3))
    for row, block in itertools.product(range(6), range(3)):
        part = row, slice(32 * block, 32 * block + 32)
        size = float(np.abs(x[part]).max()) or 1e-60
        exponent = math.frexp(size)[1] - math.frexp(most)[1]
        exponent = max(exponent if rounding == "down" else math.ceil(math.log2(size / most)), -127)
        assert float(scales[row, block]) == 2.0**exponent
        assert q[part].tobytes() == saturated(x[part] / 2.0**exponent, dtype).tobytes()
    turned = ops.quantize_mx(x.T, dtype, axis=0, rounding=rounding)
    assert [each.T.tobytes() for each in turned] == [q.tobytes(), scales.tobytes()]


def test_nvfp4():
    x = drawn(6, 40)
    x[0], x[1] = 0, 1e-9
    overall = np.abs(x).max() / f32(6 * 448)
    q, scales = ops.quantize_nvfp4(x, overall)
    y = ops.dequantize_nvfp4(q, scales, overall)
    for row, block in itertools.product(range(6), range(3)):
        part = row, slice(16 * block, 16 * block + 16)
        scale = f32(saturated(np.abs(x[part]).max() / f32(6) / overall, "float8_e4m3fn"))
        elements = f32(saturated(x[part] / (scale * overall), "float4_e2m1fn")) if scale else 0 * x[part]
        assert f32(scales[row, block]) == scale
        assert (f32(q[part]).tolist(), y[part].tolist()) == (
            elements.tolist(),
            (elements * scale * overall).tolist(),
        )


@pytest.mark.parametrize(("dtype", "bits"), [("int4", 4), ("float4_e2m1fn", 4), ("uint2", 2)])
@pytest.mark.parametrize("word", ["uint8", "int32"])
def test_packing(dtype, bits, word):
    codes = np.random.default_rng(0).integers(0, 2**bits, (19, 2), np.uint8)
    words = ops.pack(codes.view(dtype), word, axis=0)
    for column in range(2):
        number = sum(int(code) << bits * at for at, code in enumerate(codes[:, column]))
        assert words[:, column].tobytes() == number.to_bytes(words.nbytes // 2, "little")
    assert ops.unpack(words, dtype, axis=0, count=19).tobytes() == codes.tobytes()


def test_empty_tensors():
    q, scales = ops.quantize_nvfp4(np.zeros((2, 0), f32))
    assert ops.dequantize_nvfp4(ops.unpack(ops.pack(q), q.dtype), scales).shape == (2, 0)
    assert ops.quantize_mx(np.zeros((0, 33), f32), "float8_e5m2")[1].shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.quantize(x, x[:, :2], dtype="int4"), "does not broadcast.*Give axis or block_size"),
        (lambda x: ops.quantize(x, x[:, :2], dtype="int4", block_size=2), r"it needs \[2, 3\]"),
        (lambda x: ops.quantize(x, 1.0, 9, dtype="int4"), "9 is not a value of int4"),
        (lambda x: ops.quantize(x, 1.0, dtype="float16"), "the dtype must be one of"),
        (lambda x: ops.quantize_mx(x, "float8_e5m2", rounding="nearest"), "'down', 'up'"),
        (lambda x: ops.quantize_nvfp4(x, x), "must be one number"),
        (lambda x: ops.unpack(x.astype("uint8"), "int4", count=3), "3 elements take 2 words"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(refimpl.Error, match=message):
        call(np.ones((2, 5), f32))


def test_a_constant_refuses_an_integer_that_its_narrow_type_lacks():
    assert refimpl.constant([-8, 7], "int4").data.tolist() == [-8, 7]
    with pytest.raises(refimpl.Error, match="9 out of bounds for int4"):
        refimpl.constant([1, 9], "int4")
