"""Programs with loops and branches, each with the same computation in Python's own control flow."""

import numpy as np

from refimpl import Program, branch, constant, loop, ops, placeholder

CASES = {}


def case(**types):
    """The function gives the results on values of a graph, and a function of arrays that gives them too."""

    def register(make):
        def build():
            inputs = [placeholder(name, *given) for name, given in types.items()]
            results, plain = make(*inputs)
            return Program(make.__name__, inputs, {f"y{at}": y for at, y in enumerate(results)}), plain

        CASES[make.__name__] = build
        return make

    return register


def draws(program):
    """Sets of inputs in which each scalar takes several small values. Floats are halves, so most is exact."""
    random = np.random.default_rng(0)
    for scalar in (3, 0, 9, -1) if any(not x.shape for x in program.inputs) else (0,):
        arrays = [
            random.integers(-3, 4, x.shape) / 2 if x.shape else np.array(scalar) for x in program.inputs
        ]
        yield {x.name: array.astype(x.dtype) for x, array in zip(program.inputs, arrays, strict=True)}


@case(x=[(5, 2, 3)], w=[(3, 3)], start=[(2, 3)])
def cell(x, w, start):
    def plain(x, w, h):
        rows = [h := np.tanh(row + h @ w.T) for row in x]
        return h, np.stack(rows)

    return loop(lambda h, row: (new := ops.tanh(row + h @ ops.permute_dims(w)), new), start, x), plain


@case(x=[(4, 8)], a=[(8,)], b=[(8,)])
def backwards_with_a_swap(x, a, b):
    def plain(x, a, b):
        before, after = np.zeros_like(x), np.zeros_like(x)
        for at in range(4)[::-1]:
            before[at], (a, b) = a, (b, a + x[at])
            after[at] = b
        return a, b, before, after

    return loop(lambda a, b, row: (b, new := a + row, a, new), (a, b), x, reverse=True), plain


@case(x=[(3, 4, 3)], start=[(3,)])
def nested(x, start):
    def outer(total, rows):
        inner, sums = loop(lambda own, row: (new := own * 0.5 + row, new + total), total, rows)
        return inner - start, sums

    def plain(x, start):
        total, sums = start, np.zeros_like(x)
        for i, rows in enumerate(x):
            own = total
            for j, row in enumerate(rows):
                sums[i, j] = (own := own * 0.5 + row) + total
            total = own - start
        return total, sums

    return loop(outer, start, x), plain


@case(x=[(3,)], n=[(), "int32"])
def counted(x, n):
    def plain(x, n):
        return (x * np.float32(2) ** np.clip(n, 0, 6).astype("f4"),)

    return loop(lambda y: y * 2, x, trips=6, count=n), plain


@case(x=[(6, 5)], n=[(), "int64"])
def rows_until(x, n):
    """It ends at a count or at a sum, whichever comes first."""

    def plain(x, n):
        total, rows = np.float32(0), np.zeros_like(x)
        for at in range(min(n, 6)):
            if total >= 15:
                break
            total, rows[at] = total + np.abs(x[at]).sum(), x[at] + total
        return total, rows

    def step(total, row):
        return total + ops.sum(abs(row)), row + total

    return loop(step, np.float32(0), x, count=n, condition=lambda total: total < 15), plain


@case(n=[(), "int64"])
def collatz(n):
    def step(n, steps):
        return *branch(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def plain(n):
        steps = 0
        while n > 1 and steps < 40:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return np.int64(n), np.int64(steps)

    return loop(step, (n, 0), trips=40, condition=lambda n, _: n > 1), plain


@case(x=[(4, 3)], at=[(), "int64"])
def guarded_index(x, at):
    found = branch((at >= 0) & (at < 4), lambda: (ops.take(x, at) * 2, x), lambda: (ops.sum(x, 0), -x))
    return found, lambda x, at: (x[at] * 2, x) if 0 <= at < 4 else (x.sum(0), -x)


@case(x=[(3,)], at=[(), "int64"])
def bad_index_never_taken(x, at):
    table = constant(np.float32([1, 2, 3]))
    found = branch(at > 100, lambda: x * ops.take(table, np.int64(7)), lambda: x + table)
    return found, lambda x, at: (x + table.data,)


@case(x=[(1, 4)], none=[(0, 4)], hollow=[(3, 0)])
def few_and_empty(x, none, hollow):
    start = ops.reshape(x, 4)
    once, never = (loop(lambda y, row: (y + row, y * row), start, rows) for rows in (x, none))
    empty = loop(lambda y, row: (y + ops.sum(row), row), start, hollow)
    return (*once, *never, *empty), lambda x, none, hollow: (2 * x[0], x * x, x[0], none, x[0], hollow)


@case(x=[(3, 5)])
def four_bits(x):
    table = constant(np.arange(-7, 8).reshape(3, 5), "int4")

    def step(last, row, weights):
        return ops.astype(row, "int4"), ops.astype(last, "float32") * ops.astype(weights, "float32")

    def plain(x):
        return (np.concatenate([np.zeros_like(x[:1]), np.trunc(x[:2])]) * table.data.astype("f4"),)

    return loop(step, constant(np.zeros(5), "int4"), (x, table))[1:], plain


@case(x=[(3, 5), "float16"])
def a_map_of_constants_and_results(x):
    table, doubled = np.arange(15, dtype="f2").reshape(3, 5), x * 2
    (y,) = loop(lambda a, b: a + b, over=(doubled, table))
    (z,) = loop(ops.negative, over=y, reverse=True)
    return (doubled, y, z), lambda x: (2 * x, 2 * x + table, -(2 * x + table))
