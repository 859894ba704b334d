"""Lesson 2: why floats disagree, and what a bound is."""

import numpy as np

import codegen
import refimpl
from refimpl import ops


def total(length):
    x = refimpl.placeholder("x", (length,), "float32")
    return refimpl.Program("total", [x], {"y": ops.sum(x)})


program = total(4096)
data = np.random.default_rng(0).standard_normal(4096, np.float32)
in_parts = codegen.schedule(program).split_reduction("y", k=16)

# Each addition rounds, so the order of the additions shows in the result.
# The reference adds exactly, and rounds once at the end.
exact = ops.sum(data)
results = {
    "left to right": codegen.compile(program, schedule="plain")(data),
    "16 partial sums": codegen.compile(program, schedule=in_parts)(data),
    "numpy, in pairs": data.sum(),
    "in rising order": np.sort(data).cumsum()[-1],
    "last term lost": data[:-1].sum(),
}

# A bound is the range that a correct sum can land in, in any order. It grows with the number of terms and
# with their sizes. A tolerance such as allclose's follows the size of the result, so it fails a right sum.
print(f"{'exact':<18}{exact:>14.7f}  allclose  bound")
for label, y in results.items():
    report = refimpl.compare(program, {"x": data}, {"y": y})
    print(f"{label:<18}{y:>14.7f}  {np.allclose(y, exact)!s:<8}  {report.verdict}")

# The bound of a long sum is wide, and one lost term hides in it. So `check` also tries inputs on which
# every order is exact, such as small integers. There the bound is zero.
print("\nThe last of 20,000 terms lost:")
print(refimpl.check(lambda x: x[:-1].sum(), total(20_000)))
