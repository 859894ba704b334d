"""Specs and kernels in PyTorch's narrow types."""

import numpy as np
import pytest

import refimpl
from refimpl import ops
from refimpl.graph.dtypes import FLOAT8S
from refimpl.libraries import as_array

torch = pytest.importorskip("torch")

E4M3, E8M0, PAIRS = torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
FLOAT4 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def evaluated(spec, *tensors):
    program = refimpl.from_torch(spec, *tensors)
    inputs = {x.name: as_array(each) for x, each in zip(program.inputs, tensors, strict=True)}
    return [repr(y.astype(float).tolist()) for y in refimpl.evaluate(program, inputs).values()]


def shown(*tensors):
    return [repr(each.double().tolist()) for each in tensors]


def drawn(*shape, dtype=torch.float32, low=-3):
    return torch.randint(low, 4, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def test_casts_and_elementwise_ops_are_pytorchs_own():
    def spec(x, byte):
        narrow = byte.view(E4M3)
        casts = [x.to(getattr(torch, dtype.name)) for dtype in FLOAT8S]
        return *casts, narrow.float(), narrow.isnan(), narrow[129:].abs(), narrow[::2]

    patterns = np.arange(2**16, dtype=np.uint32)[::2] << 16
    x = torch.from_numpy(np.concatenate([patterns, patterns + 1]).view(np.float32))
    byte = torch.arange(256).to(torch.uint8)
    assert evaluated(spec, x, byte) == shown(*spec(x, byte))


@pytest.mark.parametrize(
    ("scales", "out"), [([(), ()], torch.float32), ([(5, 1), (1, 16)], torch.bfloat16), ([(1,), (1,)], E4M3)]
)
def test_pytorchs_scaled_product_passes(scales, out):
    def spec(a, b, scale_a, scale_b, bias):
        bias = bias if out != torch.float32 else None
        return torch._scaled_mm(a, b.t(), scale_a, scale_b, bias, out_dtype=out, use_fast_accum=True)

    examples = drawn(5, 32, dtype=E4M3), drawn(16, 32, dtype=torch.float8_e5m2), *(drawn(*s) for s in scales)
    examples = (*examples, drawn(16, dtype=torch.bfloat16))
    program = refimpl.from_torch(spec, *examples)
    refimpl.assert_matches(spec, program, arrays="torch")
    assert (
        refimpl.check(
            lambda a, *rest: spec(a.view(torch.uint8).flip(1).view(E4M3), *rest), program, arrays="torch"
        ).verdict
        == "wrong"
    )


def blocked(scales):
    """As NVIDIA lays block scales out: 512 for each tile of 128 rows and 4 columns."""
    rows, columns = scales.shape
    across = -(-columns // 4)
    flat = torch.ones(-(-rows // 128) * across * 512)
    for i, j in np.ndindex(rows, columns):
        flat[(i // 128 * across + j // 4) * 512 + i % 32 * 16 + i % 128 // 32 * 4 + j % 4] = scales[i, j]
    return flat


def spread(scales, rows, terms, like):
    return scales.repeat_interleave(rows, 0).repeat_interleave(terms, 1)[: len(like), : like.shape[1]] * like


def test_block_scales():
    m, k, n, scaling = 130, 256, 128, torch.nn.functional.ScalingType
    a, b, codes = drawn(m, k), drawn(n, k), [drawn(rows, k, low=-12) % 16 for rows in (m, n)]
    pairs = [(x[:, ::2] + 16 * x[:, 1::2]).to(torch.uint8).view(PAIRS) for x in codes]
    fours = [torch.tensor(FLOAT4)[x.long()] for x in codes]
    (a1, _), (a32, b32), (a16, b16) = (
        [2 ** drawn(rows, k // size, low=0) for rows in (m, n)] for size in (128, 32, 16)
    )
    tile, overall = 2 ** drawn(1, 2, low=0), torch.tensor([0.5])

    def spec(a, b, a4, b4, a1, tile, a32, b32, a16, b16, overall):
        recipe, swizzle = (
            [scaling.BlockWise1x16, scaling.TensorWise],
            torch.nn.functional.SwizzleType.SWIZZLE_32_4_4,
        )
        return (
            torch._scaled_mm(a, b.t(), a1, tile.t(), out_dtype=torch.float32),
            torch._scaled_mm(a, b.t(), a32, b32, out_dtype=torch.float32),
            torch._scaled_mm(a4, b4.t(), a16, b16, out_dtype=torch.float32),
            torch.nn.functional.scaled_mm(
                a4,
                b4.t(),
                [a16, overall],
                recipe,
                [b16, overall],
                recipe,
                swizzle,
                swizzle,
                output_dtype=torch.float32,
            ),
        )

    swizzled = [blocked(x).to(E8M0) for x in (a32, b32)] + [blocked(x).to(E4M3) for x in (a16, b16)]
    nvfp4 = spread(a16, 1, 16, fours[0]) @ spread(b16, 1, 16, fours[1]).T
    expected = shown(
        spread(a1, 1, 128, a) @ spread(tile, 128, 128, b).T,
        spread(a32, 1, 32, a) @ spread(b32, 1, 32, b).T,
        nvfp4,
        nvfp4 / 4,
    )
    assert evaluated(spec, a.to(E4M3), b.to(E4M3), *pairs, a1, tile, *swizzled, overall) == expected


def test_integer_products():
    def spec(x, a, w, scales):
        return torch._weight_int8pack_mm(x, w, scales), torch._int_mm(a, w.t())

    tensors = drawn(3, 32), drawn(17, 32, dtype=torch.int8), drawn(8, 32, dtype=torch.int8), drawn(8) + 5
    assert evaluated(spec, *tensors) == shown(*spec(*tensors))


@pytest.mark.parametrize(("dtype", "theirs"), [("float4_e2m1fn", PAIRS), ("int4", torch.uint8)])
def test_a_kernel_takes_and_gives_packed_tensors(dtype, theirs):
    def swap(x):
        assert (x.dtype, x.shape) == (theirs, (3, 4))
        return (x.view(torch.uint8).flip(1) << 4 | x.view(torch.uint8).flip(1) >> 4).view(theirs)

    x = refimpl.placeholder("x", (3, 8), dtype)
    refimpl.assert_matches(swap, refimpl.Program("flip", [x], {"y": ops.flip(x, 1)}), arrays="torch")
    assert (
        refimpl.check(swap, refimpl.Program("same", [x], {"y": ops.identity(x)}), arrays="torch").verdict
        == "wrong"
    )
    if theirs == PAIRS:
        refimpl.assert_matches(swap, refimpl.from_torch(swap, torch.empty(3, 4, dtype=PAIRS)), arrays="torch")


def test_pytorch_as_a_backend():
    x = refimpl.placeholder("x", 99)
    y = ops.astype(ops.astype(x, "float8_e5m2", saturate=True), "float32")
    refimpl.assert_matches("torch", refimpl.Program("p", [x], {"y": y}))
    assert (
        refimpl.check("torch", refimpl.Program("p", [x], {"y": ops.astype(x, "int4")})).verdict
        == "unsupported"
    )


def test_a_view_splits_and_joins_words():
    def spec(words):
        parts = words.view(torch.uint8)
        halves = parts.flip(1).view(torch.int16)
        return parts, words.view(E4M3), halves, halves.view(torch.bfloat16).view(torch.float64)

    words = torch.randint(-(2**31), 2**31, (3, 4), generator=torch.Generator().manual_seed(0)).int()
    assert evaluated(spec, words) == shown(*spec(words))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_exponents_are_split_off_and_put_back_exactly(dtype):
    def spec(x, n):
        fraction, exponent = torch.frexp(x)
        return fraction, exponent, torch.ldexp(fraction, exponent), torch.ldexp(x, n)

    ends = torch.finfo(dtype)
    sizes = [0, ends.tiny * ends.eps, ends.tiny, 0.3, 1, 448, ends.max, np.inf, np.nan]
    x = torch.tensor([*sizes, *(-size for size in sizes)], dtype=dtype)[:, None]
    n = torch.tensor([-5000, -2090, -200, -3, 0, 7, 200, 2090, 5000], dtype=torch.int32)
    fraction, exponent = np.frexp(x.double().numpy())
    with np.errstate(over="ignore"):
        shifted = torch.from_numpy(np.ldexp(x.double().numpy(), n.numpy())).to(dtype)
    assert evaluated(spec, x, n) == shown(torch.from_numpy(fraction), torch.from_numpy(exponent), x, shifted)
