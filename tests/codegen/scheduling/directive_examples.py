"""For each directive, the schedule that its docstring shows before the step."""

import textwrap

import codegen
import refimpl
from refimpl import ops


def start(function, target="c", dtype="float32", **shapes):
    inputs = [refimpl.placeholder(name, shape, dtype) for name, shape in shapes.items()]
    program = refimpl.Program("f", inputs, {"y": function(*inputs)})
    return codegen.schedule(program, target, cpu="avx2")


def shown(steps):
    """The loops, without their heading and comments."""
    lines = codegen.emit(steps._plan.program, "loops", steps).splitlines()[1:]
    return textwrap.dedent("\n".join(x for x in lines if x and not x.lstrip().startswith("#")))


def negated(*shape, target="c"):
    return lambda: start(ops.negative, target, x=shape)


def two_maps(*shape):
    return lambda: start(lambda x: ops.abs(ops.negative(x, name="t")), x=shape)


def product():
    return start(ops.matmul, a=(2, 8), b=(8, 3))


def row_sums(*shape):
    return start(lambda x: ops.sum(x, axis=-1), x=shape)


def attention():
    shapes = dict.fromkeys("qkv", (16, 16))
    return start(lambda q, k, v: ops.softmax(ops.matmul(q, k, name="s")) @ v, **shapes).online_softmax("y")


EXAMPLES = {
    "online_softmax": lambda: start(lambda x, v: ops.softmax(x, name="p") @ v, x=8, v=8),
    "tile_attention": attention,
    "use_strategy": lambda: start(lambda x: ops.argmax(x, axis=0), x=8),
    "precompute": lambda: start(
        lambda x: x * ops.exp(refimpl.constant([1.0] * 8, "float32", name="w"), name="t"), x=8
    ),
    "join_reductions": lambda: start(lambda x: ops.min(x, name="low") + ops.max(x, name="high"), x=8),
    "inline": two_maps(8),
    "compute_at": two_maps(4, 8),
    "split": negated(10),
    "fuse": negated(3, 5),
    "reorder": negated(3, 5),
    "unroll": negated(4),
    "vectorize": negated(256),
    "parallel": negated(64),
    "bind": negated(64, target="cuda"),
    "store_at": lambda: two_maps(4, 8)().compute_at("t", "y", "i"),
    "store_as": two_maps(4, 8),
    "cache_read": lambda: product().reorder("y", "j", "i"),
    "prefetch": negated(4, 256),
    "accumulate_at": lambda: row_sums(4, 64).split("y", k=8).reorder("y", "k_outer", "i"),
    "split_reduction": lambda: row_sums(64),
    "use_fma": lambda: start(ops.matmul, a=8, b=8),
    "tensorize": lambda: start(ops.matmul, "cuda", "float16", a=(16, 16), b=(16, 8)),
}
