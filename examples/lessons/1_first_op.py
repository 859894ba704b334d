"""Lesson 1: a first op. Write it as an index formula, read its C, run it and check it."""

import numpy as np

import codegen
import refimpl
from refimpl import ops

# A placeholder is a tensor whose shape and dtype are known, and whose values come later.
a = refimpl.placeholder("a", (2, 3, 8, 8), "float32")
scale = refimpl.placeholder("scale", (3,), "float32")
shift = refimpl.placeholder("shift", (3,), "float32")

# The formula gives one element of the result, and its parameters name the loops.
# The reference says the same thing in another way, so that the op can be checked.
scaled = codegen.compute(
    a.shape,
    [a, scale, shift],
    lambda b, c, i, j: a[b, c, i, j] * scale[c] + shift[c],
    reference=lambda a, scale, shift: a * scale[:, None, None] + shift[:, None, None],
    name="scaled",
)

# It composes with the built-in ops.
program = refimpl.Program("scale_and_shift", [a, scale, shift], {"y": ops.relu(scaled)})

print("The plain schedule has a loop nest for each op:\n")
print(codegen.emit(program, "loops", "plain"))

print("Inlined, it needs no temporary. As C:\n")
steps = codegen.schedule(program).inline("scaled")
print(codegen.emit(program, "c", steps))

kernel = codegen.compile(program, "c", steps)
y = kernel(np.ones(a.shape, np.float32), np.float32([1, 2, 3]), np.float32([0, -5, 1]))
print("On ones, the three channels hold", y[0, :, 0, 0])
print(refimpl.assert_matches(kernel, program))

print("\nAn index that can leave its tensor is refused before anything runs:")
try:
    codegen.compute((3,), [scale], lambda c: scale[c + 1])
except refimpl.Error as error:
    print(error)
