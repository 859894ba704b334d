"""Turns the test for a loop's tail into the loop's own bound.

for k in 0..99:                          for k in 0..(50256 - thread) // 512 + 1:
  if 512 * k + thread < 50257: ...         ...

Behind a test each load waits for the one before. Without, nvcc unrolls the loop and has several in flight.
"""

from dataclasses import replace

from codegen.ir import index, stmt
from codegen.ir.stmt import Block, For, If, Stmt


def _bounded(loop: Stmt) -> Block:
    match loop:
        case For(var, start, stop, (If(condition, body, otherwise),), "serial"):
            tests = index.tests_of(condition)
            ending = {test: -step for test in tests if (step := index.stride(test, var) or 0) < 0}
            if not ending:
                return (loop,)
            for test, step in ending.items():
                stop = index.extreme("minimum", stop, (test + step * var) // step + 1)
            others = index.inside(test for test in tests if test not in ending)
            whole = replace(loop, stop=stop, body=stmt.when(others, body, otherwise))
            rest = replace(loop, start=index.extreme("maximum", start, stop), body=otherwise)
            return (whole, rest) if otherwise else (whole,)
    return (loop,)


def bound_loops(block: Block) -> Block:
    return stmt.transform(block, _bounded)
