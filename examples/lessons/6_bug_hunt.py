"""Lesson 6: hunting a bug in another backend. Here that is a tiled matmul, written in numpy."""

import numpy as np

import refimpl

np.seterr(all="ignore")  # some of the inputs that are tried hold infinities and NaN


def tiled_matmul(a, b, tile=16):
    y = np.zeros((len(a), b.shape[1]), a.dtype)
    for j in range(0, b.shape[1] - 1, tile):  # the bug is on this line
        y[:, j : j + tile] = a @ b[:, j : j + tile]
    return y


def matmul(m, k, n):
    a, b = refimpl.placeholder("a", (m, k), "float32"), refimpl.placeholder("b", (k, n), "float32")
    return refimpl.Program("matmul", [a, b], {"y": a @ b})


# Any function on arrays is a backend. So is a name: "onnxruntime", "torch", "tvm".
print("On round sizes, all is well:")
print(refimpl.check(tiled_matmul, matmul(32, 32, 32)))

print("\nBugs live at the edges of tiles, so try the sizes around one:")
reports = {n: refimpl.check(tiled_matmul, matmul(4, 8, n)) for n in (15, 16, 17, 18)}
for n, report in reports.items():
    print(f"  {n} columns: {report.verdict}")

print("\nThe report says where the wrong elements lie. A last tile of one column is skipped:")
print(reports[17])


def mended(a, b, tile=16):
    return np.hstack([a @ b[:, j : j + tile] for j in range(0, b.shape[1], tile)])


print("\nThe report keeps the inputs that failed, to try the fix on:")
print(refimpl.assert_matches(mended, matmul(4, 8, 17), inputs=reports[17].inputs))


# Not every difference is a bug. This backend rounds its operands to 11 bits, as tensor cores do.
def tensor_cores(a, b):
    a, b = (((each.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for each in (a, b))
    return a @ b


print("\nA backend that is less precise is told from one that is broken:")
print(refimpl.check(tensor_cores, matmul(4, 8, 17)))
