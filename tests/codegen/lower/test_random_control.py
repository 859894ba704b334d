"""Random nests of loops and branches, whose values are shared and passed on in every way.

The interpreter runs them in their laid-out workspace, and so finds any window that is overwritten too soon.
"""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import Program, branch, loop, ops, placeholder

ROWS, WIDTH = 3, 6  # a row is no multiple of 16 bytes


class Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, values, shape=(WIDTH,)):
        fitting = [x for x in values if x.shape == shape]
        return fitting[-1 - int(self.random.exponential(2.5)) % len(fitting)]

    def some(self, values, least, shape=(WIDTH,)):
        return [self.pick(values, shape) for _ in range(self.random.integers(least, 3))]

    def block(self, values, depth):
        values = list(values)
        for _ in range(self.random.integers(1, 4)):
            makers = [self.plain, self.plain, self.scan, self.scan, self.until, self.choice]
            values += makers[self.random.integers(6 if depth else 2)](values, depth - 1)
        return values

    def plain(self, values, _):
        a, b, rows = self.pick(values), self.pick(values), self.pick(values, (ROWS, WIDTH))
        reshaped = ops.reshape(ops.reshape(a, (2, 3)) * 2, WIDTH)
        return [[a + b, a - ops.flip(b), reshaped, ops.max(rows, 0), rows + a][self.random.integers(5)]]

    def scan(self, values, depth):
        initial, over = self.some(values, 0), self.some(values, 1, (ROWS, WIDTH))
        count = None if self.random.random() < 0.8 else ops.astype(ops.max(self.pick(values)), "int32") % 4

        def step(*given):
            inner = self.block([*values, *given], depth)
            return [self.pick(inner) for _ in initial] + self.some(inner, not initial)

        return loop(step, initial, over, reverse=self.random.random() < 0.4, count=count)

    def until(self, values, depth):
        def step(*given):
            inner = self.block([*values, *given], depth)
            return [self.pick(inner) for _ in given]

        return loop(step, self.some(values, 1), trips=3, condition=lambda first, *_: ops.max(first) % 3 > 0)

    def choice(self, values, depth):
        def arm():
            inner = self.block(values, depth)
            return self.pick(inner), self.pick(inner, (ROWS, WIDTH))

        return branch(ops.min(self.pick(values)) % 2 > 0, arm, arm)


def random_program(seed):
    inputs = [placeholder("rows", (ROWS, WIDTH), "int32"), placeholder("x", WIDTH, "int32")]
    builder, table = Builder(seed), refimpl.constant(np.arange(ROWS * WIDTH).reshape(ROWS, WIDTH), "int32")
    values = builder.block(builder.block([table, *inputs], 2), 1)
    program = Program("nest", inputs, {f"y{at}": y for at, y in enumerate(values[3:][-4:])})
    return program, {x.name: builder.random.integers(-9, 9, x.shape, "int32") for x in inputs}


@pytest.mark.parametrize("target", ["c", "cuda"])
@pytest.mark.parametrize(
    "seed",
    [pytest.param(at, marks=pytest.mark.slow if at >= 3 else pytest.mark.thorough) for at in range(60)],
)
def test_random_nests(seed, target):
    program, inputs = random_program(seed)
    expected = refimpl.evaluate(program, inputs).values()
    schedule = codegen.schedule(program, target, "tuned" if seed % 4 else "plain")
    got = codegen.compile(program, "loops", schedule, after="memory")(*inputs.values())
    reloaded = refimpl.evaluate(refimpl.load(refimpl.to_onnx(program)), inputs).values()
    for results in got if isinstance(got, tuple) else [got], reloaded:
        assert [each.tolist() for each in results] == [each.tolist() for each in expected]
