"""The greatest distance of each float32 function from the reference, over 2^24 bit patterns.

There is one pattern in every run of 256, so each binade has 32,768. The scalar code of the plain schedule
is swept too.
"""

import numpy as np

import codegen
import refimpl
from refimpl import ops

FUNCTIONS = """
    exp expm1 log log1p log2 log10 cbrt rsqrt erf sigmoid sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh gelu swish mish softplus
"""
WAYS = {
    "avx512": {"cpu": "avx512"},
    "avx2": {"cpu": "avx2"},
    "generic": {"cpu": "generic"},
    "plain": {"schedule": "plain"},
}


def ordinal(x):
    """Consecutive floats give consecutive numbers."""
    bits = x.view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def distances(name, count=2**24):
    step = 2**32 // count
    patterns = np.arange(count) * step + np.random.default_rng(0).integers(0, step, count)
    given = patterns.astype(np.uint32).view(np.float32)
    given[:4] = 0.0, -0.0, np.inf, -np.inf
    x = refimpl.placeholder("x", given.shape)
    program, exact = refimpl.Program("sweep", [x], {"y": getattr(ops, name)(x)}), getattr(ops, name)(given)
    found = {}
    for way, options in WAYS.items():
        got = codegen.compile(program, **options)(given)
        apart = np.abs(ordinal(got) - ordinal(exact))
        found[way] = int(np.where(np.isnan(got) & np.isnan(exact), 0, apart).max())
    return found


if __name__ == "__main__":
    print(f"| Function | {' | '.join(WAYS)} |\n|---|{'--:|' * len(WAYS)}")
    for function in FUNCTIONS.split():
        print(f"| {function} | {' | '.join(map(str, distances(function).values()))} |", flush=True)
