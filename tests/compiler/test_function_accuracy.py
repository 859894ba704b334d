"""The kernels' float functions, swept over every exponent and judged by the strict profile."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops

pytestmark = pytest.mark.slow

FUNCTIONS = [
    *[(name, {}) for name in ("expm1", "log1p", "rsqrt", "cbrt", "softplus", "softsign", "mish", "selu")],
    *[(name, {}) for name in ("gelu", "swish", "elu", "hard_sigmoid", "hard_swish")],
    ("gelu", {"approximate": "tanh"}),
    ("swish", {"alpha": 1.702}),
    ("celu", {"alpha": 30.0}),
]


def sweep(dtype, count):
    """Random bit patterns, and as many values from where the functions bend and where their tails vanish."""
    random = np.random.default_rng(0)
    patterns = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    near = np.exp2(random.uniform(-6, 7 if dtype == "float32" else 10, count)) * random.choice([-1, 1], count)
    return np.concatenate([patterns, near.astype(dtype)])


@pytest.mark.parametrize("options", [{"schedule": "plain"}, {}, {"cpu": "avx2"}, {"cpu": "generic"}], ids=str)
@pytest.mark.parametrize(("dtype", "count"), [("float32", 2**19), ("float64", 2**10)])
@pytest.mark.parametrize(("name", "attrs"), FUNCTIONS, ids=str)
def test_within_the_strict_bound(name, attrs, dtype, count, options):
    given = sweep(dtype, count)
    x = refimpl.placeholder("x", given.shape, dtype)
    program = refimpl.Program(name, [x], {"y": getattr(ops, name)(x, **attrs)})
    got = codegen.compile(program, **options)(given)
    report = refimpl.compare(program, {"x": given}, {"y": got}, profile="strict")
    assert report.ok, str(report)
