"""What the CPU benchmark times: an op, its operands' shapes and its attributes."""

import math
import random
from dataclasses import dataclass, field

import numpy as np

import refimpl
from codegen.runtime.kernel import aligned_empty
from refimpl import ops

BIG = (1024, 2048)
POSITIVE = {"log": 0, "log2": 0, "log10": 0, "sqrt": 0, "acosh": 1}
WITHIN_ONE = ("asin", "acos", "atanh")


def attention(q, k, v, causal):
    """As PyTorch's `scaled_dot_product_attention`, which holds 16-bit scores in float32."""
    scores = ops.astype(q, "float32") @ ops.permute_dims(ops.astype(k, "float32"), (0, 1, 3, 2))
    scores = scores * q.shape[-1] ** -0.5
    if causal:
        scores = ops.where(refimpl.constant(np.tri(*scores.shape[-2:], dtype=bool)), scores, -math.inf)
    return ops.astype(ops.softmax(scores), v.dtype) @ v


@dataclass(frozen=True)
class Workload:
    op: str
    shapes: tuple[tuple[int, ...], ...]
    attrs: dict = field(default_factory=dict)
    dtype: str = "float32"
    note: str = ""

    @property
    def label(self):
        shapes = self.shapes[:1] if len(set(self.shapes)) == 1 else self.shapes[:2]
        sizes = " by ".join("×".join(map(str, shape)) for shape in shapes)
        return " ".join(filter(None, [self.op, self.note, self.dtype * (self.dtype != "float32"), sizes]))

    def program(self):
        inputs = [refimpl.placeholder("abc"[at], shape, self.dtype) for at, shape in enumerate(self.shapes)]
        if self.op == "scale_shift":
            built = ops.add(ops.multiply(inputs[0], inputs[1], axis=1), inputs[2], axis=1)
        elif self.op == "attention":
            built = attention(*inputs, **self.attrs)
        else:
            built = getattr(ops, self.op)(*inputs, **self.attrs)
        outputs = dict(zip("yz", built, strict=True)) if isinstance(built, tuple) else {"y": built}
        return refimpl.Program("workload", inputs, outputs)

    def arrays(self):
        """Seeded inputs in the op's domain, each on a cache line as the libraries' own tensors are."""
        draw, arrays = np.random.default_rng(0), []
        for at, shape in enumerate(self.shapes):
            if self.dtype.startswith("int"):
                values = draw.integers(0, 31 if at and "shift" in self.op else 2**30, shape)
            elif self.op in POSITIVE:
                values = POSITIVE[self.op] + draw.uniform(0.01, 10, shape)
            else:
                values = (
                    draw.uniform(-0.99, 0.99, shape) if self.op in WITHIN_ONE else draw.normal(size=shape)
                )
            arrays.append(
                aligned_empty(shape, np.dtype(self.dtype), values.size * np.dtype(self.dtype).itemsize)
            )
            arrays[-1][...] = values
        return arrays

    def flops(self):
        """Of a sum of products, and otherwise 0. A causal mask halves those of attention."""
        if self.op == "attention":
            return (2 if self.attrs["causal"] else 4) * math.prod(self.shapes[0]) * self.shapes[1][-2]
        if self.op not in ("matmul", "conv"):
            return 0
        terms = self.shapes[0][-1] if self.op == "matmul" else math.prod(self.shapes[1][1:])
        return 2 * terms * self.program().outputs[0].size

    def bytes(self):
        program = self.program()
        return sum(value.size * value.dtype.itemsize for value in program.inputs + program.outputs)


def case(op, *shapes, dtype="float32", note="", **attrs):
    return Workload(op, shapes, attrs, dtype, note)


def attention_case(shape, dtype="float32", *, causal):
    return case("attention", *[shape] * 3, dtype=dtype, note="causal" * causal, causal=causal)


def attention_rows():
    """A decoder's long sequence, and MiniLM's short one."""
    return [attention_case((1, 8, 2048, 64), causal=True), attention_case((1, 12, 128, 32), causal=False)]


def main_rows():
    """The rows whose geometric mean is the headline."""
    small, planes, images = (100, 32), (1024, 14, 14), (2, 32, 112, 112)
    return [
        *(case(op, shape, shape) for op in ("add", "multiply") for shape in (small, planes)),
        *(case("relu", shape) for shape in (small, (2, 512, 7, 7), planes)),
        case("conv", (2, 512, 7, 7), (512, 512, 3, 3)),
        case("conv", images, (32, 1, 3, 3), note="depthwise", padding=1, groups=32),
        case("max_pool", (2, 64, 112, 112), kernel=3, stride=2, padding=1),
        *(case("softmax", shape) for shape in (BIG, (3, 1000))),
        *(case(op, BIG) for op in ("exp", "sigmoid", "tanh", "erf", "log", "isnan", "sin", "acosh")),
        case("bitwise_and", BIG, BIG, dtype="int32"),
        *(case("matmul", (m, k), (k, m)) for m, k in ((32, 32), (100, 32), (512, 512))),
        case("scale_shift", images, (32,), (32,)),
        case("argmax", (4, 3, 28, 28), note="axis 1", axis=1),
        case("argmax", BIG, axis=1),
        case("top_k", (8192,), dtype="float64", note="k=5", k=5),
        case("top_k", (1200,), note="k=1024", k=1024),
        case("top_k", (64, 50257), note="k=50", k=50),
        case("sum", (16, 16, 16, 16), note="axes 0, 2, 3", axis=(0, 2, 3)),
        case("sum", BIG, axis=(1,)),
    ]


def other_rows():
    """The remaining elementwise functions."""
    unary = (
        "sqrt log2 log10 floor ceil round trunc cos cosh tan sinh acos asin asinh atan atanh isfinite isinf"
    )
    binary = "bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    return [
        *(case(op, BIG) for op in unary.split()),
        case("bitwise_invert", BIG, dtype="int32"),
        *(case(op, BIG, BIG, dtype="int32") for op in binary.split()),
    ]


def odd_rows(seed):
    """Two or more of each kind of workload, at odd sizes drawn from a seed."""
    draw = random.Random(seed)

    def odd(low, high):
        return round(math.exp(draw.uniform(math.log(low), math.log(high)))) | 1

    def matrix():
        return odd(30, 1500), odd(30, 2500)

    def images(channels, size):
        return draw.randint(1, 3), channels, odd(*size), odd(*size)

    rows = []
    for _ in range(2):
        shape, channels, (m, k, n) = matrix(), odd(8, 100), (odd(20, 700) for _ in range(3))
        stride, taps, batch = draw.choice([1, 1, 2]), draw.choice([1, 3, 3, 5]), odd(3, 20)
        filters, window = (odd(16, 200), channels, taps, taps), {"stride": stride, "padding": taps // 2}
        small = [odd(15, 130) for _ in range(3)]
        rows += [
            case(draw.choice(["add", "multiply"]), shape, shape),
            case("relu", matrix()),
            case(draw.choice(["exp", "sigmoid", "tanh", "erf", "log", "sin"]), matrix()),
            case("scale_shift", images(channels, (15, 110)), (channels,), (channels,)),
            case("matmul", (m, k), (k, n)),
            case("matmul", (batch, *small[:2]), (batch, *small[1:])),
            case("matmul", (k, n), (n, m), dtype="float64"),
            case("matmul", *draw.choice([(shape, shape[1:]), (shape[:1], shape)])),
            case("conv", images(channels, (7, 60)), filters, note=f"stride {stride}", **window),
            case(
                "conv",
                images(channels, (15, 120)),
                (channels, 1, 3, 3),
                note="depthwise",
                padding=1,
                groups=channels,
            ),
            case("max_pool", images(channels, (15, 120)), kernel=3, stride=2, padding=1),
            case("softmax", matrix()),
            case("argmax", matrix(), note=f"axis {(axis := draw.randint(0, 1))}", axis=axis),
            case("sum", matrix(), note=f"axis {(axis := draw.randint(0, 1))}", axis=(axis,)),
            case("top_k", (odd(1, 60), odd(500, 50000)), note=f"k={(best := odd(1, 100))}", k=best),
            case("permute_dims", matrix()),
        ]
    return rows
