"""Lesson 3: from the rank-counting argmax to a linear one. No loop order rescues a quadratic algorithm."""

import numpy as np

import codegen
import refimpl
from refimpl import ops


def row_argmax(length):
    x = refimpl.placeholder("x", (4, length), "float32")
    return refimpl.Program("row_argmax", [x], {"index": ops.argmax(x, axis=1)})


def by(strategy, program):
    return codegen.schedule(program).use_strategy("index", strategy)


# A strategy is one algorithm for an op. A schedule picks one, and then arranges its loops.
for name, description in codegen.strategies("argmax").items():
    print(f"{name}: {description}")

# Rank counting sorts the row by counting, for each element, those that come before it. The direct form
# keeps the best so far. Both must break ties, and rank NaN, as the reference does.
program = row_argmax(28)
for strategy in ("rank_counting", "direct"):
    print(f"\n--- {strategy}\n{codegen.emit(program, 'loops', by(strategy, program))}")
    print(refimpl.assert_matches(codegen.compile(program, schedule=by(strategy, program)), program))

print("\nWith rows 8 times as long, one takes about 64 times as long, and the other about 8 times:")
print(f"{'length':>8}{'rank_counting':>18}{'direct':>14}")
for length in (128, 1024):
    program = row_argmax(length)
    data = np.random.default_rng(0).standard_normal((4, length), np.float32)
    slow, fast = (
        codegen.compile(program, schedule=by(strategy, program)).time(data, seconds=0.02).minimum
        for strategy in ("rank_counting", "direct")
    )
    print(f"{length:>8}{slow * 1e6:>15.1f} µs{fast * 1e6:>11.1f} µs")
