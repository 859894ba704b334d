"""Seeded random programs, and random schedules for them."""

import math
import random
from dataclasses import dataclass, field

import numpy as np

import codegen
import refimpl
from codegen.ir.stmt import GPU_AXES
from codegen.scheduling.machines import CPUS
from refimpl import ops

SIZES = (1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 20)
DTYPES = ("float32",) * 6 + ("int32", "int32", "float64", "float16", "int8", "uint16", "int64")
MAX_ELEMENTS = 300
ROUNDING = ("split_reduction", "use_fma", "tensorize")


class Graph:
    """Grows a program op by op. Every name starts with `prefix`, so that programs can be put side by side."""

    def __init__(self, rng, prefix):
        self.rng, self.prefix, self.inputs, self.count = rng, prefix, {}, 0
        self.numbers = np.random.default_rng(rng.getrandbits(32))

    def name(self):
        self.count += 1
        return f"{self.prefix}t{self.count}"

    def leaf(self, shape, dtype, low=-9, high=9, constants=0.3):
        if "float" in str(dtype):
            data = self.numbers.standard_normal(shape).astype(dtype)
            data = np.where(self.numbers.random(shape) < 0.3, np.rint(data), data)  # ties and zeros
        else:
            data = self.numbers.integers(low, high + 1, shape).astype(dtype)
        if self.rng.random() < constants:
            fixed = refimpl.constant(data, name=self.name())
            return (
                ops.abs(fixed, name=f"{fixed.name}_abs")
                if "float" in str(dtype) and data.size % 3 == 1
                else fixed
            )
        value = refimpl.placeholder(self.name(), shape, dtype)
        self.inputs[value] = data
        return value

    def partner(self, x, values):
        fitting = [y for y in values if y.dtype == x.dtype and y.ndim == x.ndim and y is not x]
        fitting = [
            y for y in fitting if all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True))
        ]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        return self.leaf([self.rng.choice((n, n, 1)) for n in x.shape[self.rng.randint(0, 1) :]], x.dtype)

    def after(self, x, values):
        """A random op on x."""
        rng, pick, name = self.rng, self.rng.choice, self.name()
        axis = rng.randrange(max(x.ndim, 1))
        axes = rng.sample(range(x.ndim), rng.randint(min(1, x.ndim), min(2, x.ndim)))
        keep, window = rng.random() < 0.6, [rng.randint(1, 3) for _ in x.shape[2:]]
        slide = {"stride": rng.randint(1, 2), "padding": rng.randint(0, 1)}
        bit = rng.randint(0, 1)

        def other():
            return self.partner(x, values)

        def regrouped():
            first = pick([n for n in range(1, x.size + 1) if x.size % n == 0])
            return ops.reshape(x, (first, x.size // first), name=name)

        def taken():
            indices = self.leaf([pick(SIZES[:8])], "int64", -x.shape[axis], x.shape[axis] - 1)
            return ops.take(x, indices, axis=axis, name=name)

        def sliced():
            step = pick((1, 2, 3, -1, -2))
            return ops.slice(x, [bit if step > 0 else -1], [99 * step], axes=[axis], steps=[step], name=name)

        def scattered():
            shape = [rng.randint(1, n) for n in x.shape]
            indices = self.leaf(shape, "int64", -x.shape[axis], x.shape[axis] - 1)
            how = pick(("none", "max"))
            return ops.scatter(x, indices, self.leaf(shape, x.dtype), axis, how, name=name)

        def siblings():
            first, second = (
                pick((ops.sum, ops.sum, ops.max))(y, axis=axes, name=self.name())
                for y in (x, self.leaf(x.shape, x.dtype))
            )
            return ops.subtract(first, second, name=name)

        makers = {
            lambda: pick((ops.negative, ops.abs, ops.relu, ops.sign))(x, name=name): 3,
            lambda: pick((ops.add, ops.subtract, ops.multiply, ops.maximum))(x, other(), name=name): 8,
            lambda: ops.where(ops.less(x, other(), name=self.name()), x, other(), name=name): 2,
            lambda: ops.astype(x, pick((*DTYPES, "bool")), name=name): 2,
            lambda: pick((ops.sum, ops.sum, ops.max, ops.min))(x, axis=axes, keepdims=keep, name=name): 7,
            lambda: pick((ops.argmax, ops.argmin))(x, axis=axis, keepdims=keep, name=name): 2,
            lambda: ops.matmul(x, self.leaf([*x.shape[-1:], pick(SIZES)], x.dtype), name=name): 6,
            lambda: ops.conv(
                x, self.leaf([pick(SIZES[:6]), *x.shape[1:2], *window], x.dtype), **slide, name=name
            ): 3,
            lambda: pick((ops.max_pool, ops.avg_pool))(x, window, **slide, name=name): 3,
            lambda: ops.permute_dims(x, rng.sample(range(x.ndim), x.ndim), name=name): 3,
            lambda: ops.concat([x, pick((x, self.leaf(x.shape, x.dtype)))], axis=axis, name=name): 1,
            lambda: ops.pad(x, [(rng.randint(0, 2), bit) for _ in x.shape], name=name): 1,
            lambda: pick((ops.sort, ops.argsort, ops.cumulative_sum))(x, axis=axis, name=name): 2,
            lambda: pick((ops.softmax, ops.log_softmax))(x, axis=axis, name=name): 1,
            lambda: ops.tanh(x, name=name): 0.5,
            lambda: ops.layer_norm(x, self.leaf(x.shape[-1:], x.dtype), name=name): 1,
            regrouped: 1.5,
            taken: 1,
            scattered: 1,
            siblings: 3,
            sliced: 2,
        }
        return rng.choices(list(makers), list(makers.values()))[0]()


def random_program(rng, prefix):
    """A program, and inputs for it."""
    graph = Graph(rng, prefix)
    shape = [MAX_ELEMENTS + 1]
    while math.prod(shape) > MAX_ELEMENTS:
        shape = rng.choices(SIZES, k=rng.choice((1, 2, 2, 2, 3, 3, 4)))
    values, length = [graph.leaf(shape, rng.choice(DTYPES), constants=0)], rng.randint(2, 6)
    while len(values) < length:
        x = (
            values[-1]
            if values[-1].ndim and rng.random() < 0.8
            else rng.choice([x for x in values if x.ndim])
        )
        try:
            y = graph.after(x, values)
        except refimpl.Error:  # the op does not take that rank or dtype
            continue
        if 0 < y.size <= 2 * MAX_ELEMENTS:
            values.append(y)
    outputs = {y.name: y for y in values[1:] if y is values[-1] or rng.random() < 0.15}
    program = refimpl.Program(f"{prefix}case", graph.inputs, outputs)
    return program, {x.name: array for x, array in graph.inputs.items()}


@dataclass
class Walk:
    """Tries random directives on a schedule, and keeps those that are accepted."""

    rng: random.Random
    program: refimpl.Program
    steps: codegen.Schedule
    refusals: list = field(default_factory=list)

    def attempt(self, name, *args, **keywords):
        try:
            self.steps = getattr(self.steps, name)(*args, **keywords)
        except refimpl.Error as error:
            self.refusals.append(str(error))
            return False
        return True

    def factor(self):
        return self.rng.choice((1, 2, 2, 3, 4, 4, 5, 8, 16))

    def share(self, stage, host):
        """Makes the outer loops of two stages alike, and computes one in the other."""
        rng, stages = self.rng, self.steps.stages
        if stage not in stages or host not in stages:
            return
        pairs = list(
            zip(*([x for x, n in stages[each].items() if n > 1] for each in (stage, host)), strict=False)
        )
        if pairs and rng.random() < 0.4:
            factor = self.factor()
            for each, loop in zip((stage, host), rng.choice(pairs[:2]), strict=True):
                self.attempt("split", each, **{loop: factor})
        loops = list(self.steps.stages[host])
        tried = rng.sample(loops, len(loops)) if rng.random() < 0.6 else loops[::-1]
        placed = (x for x in tried if self.attempt("compute_at", stage, host, x))
        if (loop := next(placed, None)) and rng.random() < 0.7:
            self.attempt("store_at", stage, rng.choice([loop, loop, *loops[: loops.index(loop)], "i"]))

    def tile(self, stage, loops):
        """An unrolled loop around a vector loop, as in a register tile or a transpose."""
        row, column = self.rng.sample(loops, 2)
        if self.attempt("split", stage, **{row: self.rng.choice((3, 4, 8))}):
            rest = [x for x in self.steps.stages[stage] if x not in (f"{row}_inner", column)]
            self.attempt("reorder", stage, *rest, f"{row}_inner", column)
            self.attempt("vectorize", stage, column, lanes=self.rng.choice((4, 8, None)))
            self.attempt("reorder", stage, column, f"{row}_inner")
            self.attempt("unroll", stage, f"{row}_inner")

    def step(self, among=()):
        rng, pick, stages = self.rng, self.rng.choice, self.steps.stages
        names = list(stages)
        reductions = [name for name in names if self.steps._plan[name].reduction]
        stage = pick(among or names + reductions)
        loops = list(stages[stage]) or ["none"]
        at, loop, later = rng.randrange(len(loops)), pick(loops), names[names.index(stage) + 1 :] or names
        tensor = pick([x.buffer.name for x in self.steps._plan[stage].reads] or ["none"])
        rank = len(self.steps._plan[stage].outputs[0].shape)
        on_gpu = self.steps._plan.machine.is_gpu
        moves = {
            lambda: self.attempt("split", stage, **{loop: self.factor()}): 4,
            lambda: self.attempt("fuse", stage, *loops[at : at + rng.randint(2, 3)]): 2,
            lambda: self.attempt("reorder", stage, *rng.sample(loops, rng.randint(1, len(loops)))): 4,
            lambda: self.attempt("unroll", stage, loop): 2,
            lambda: self.attempt("vectorize", stage, loops[-1], lanes=pick((None, None, 2, 4, 8, 16))): 4,
            lambda: self.attempt("parallel", stage, *loops[at : at + rng.randint(1, 2)]): 2,
            lambda: self.attempt("bind", stage, loop, pick(GPU_AXES)): 8 * on_gpu,
            lambda: self.attempt("cache_read", stage, tensor, at=loop, scope="shared"): 2 * on_gpu,
            lambda: self.attempt("inline", stage): 1,
            lambda: self.share(stage, pick(later[:2])): 4,
            lambda: self.share(stage, pick(reductions if stage in reductions else names)): 2,
            lambda: len(loops) > 1 and self.tile(stage, loops): 1,
            lambda: self.attempt("store_at", stage, loop): 0.5,
            lambda: self.attempt("store_as", stage, *rng.sample(range(rank), rank)): 1,
            lambda: self.attempt("cache_read", stage, tensor, at=pick((None, loop, loop))): 3,
            lambda: self.attempt("prefetch", stage, tensor, at=loop): 0.5,
            lambda: self.attempt("accumulate_at", stage, loop): 0.2 + 4 * (stage in reductions),
            lambda: self.attempt("split_reduction", stage, **{loop: self.factor()}): 0.1
            + 2 * (stage in reductions),
            lambda: self.attempt("split_reduction", stage, loop): stage in reductions,
            lambda: self.attempt("use_fma", stage): 0.1 + (stage in reductions),
        }
        rng.choices(list(moves), list(moves.values()))[0]()

    def go(self):
        for node in self.program.nodes:
            strict = [name for name in codegen.strategies(node.op) if name != "winograd"]
            self.attempt("use_strategy", node.outputs[0].name, self.rng.choice(strict))
        for stage in self.steps.stages:
            if stage.endswith("_abs") and self.rng.random() < 0.7:  # which is exact wherever it is computed
                self.attempt("precompute", stage)
        for stage in self.steps.stages:
            if self.rng.random() < 0.25:
                self.attempt("inline", stage)
        sums = [name for name in self.steps.stages if self.steps._plan[name].reduction]
        if len(sums) > 1 and self.rng.random() < 0.7:
            self.share(*self.rng.choice([self.rng.sample(sums, 2), sums[-2:], sums[:-3:-1]]))
        for stage in reversed(self.steps.stages if self.rng.random() < 0.6 else ()):
            plan = self.steps._plan
            if stage in plan and (readers := plan.readers(plan[stage])):
                host = self.rng.choice(readers)
                if self.rng.random() < 0.3:
                    self.step([host.name])
                self.share(stage, self.rng.choice([host, plan.root(host)]).name)
        for _ in range(self.rng.randint(4, 12) * min(len(self.steps.stages), 3)):
            self.step()
        for stage in self.steps.stages:
            if self.rng.random() < 0.4:
                self.attempt("use_fma", stage)


@dataclass
class Case:
    seed: int
    cpu: str
    program: refimpl.Program
    inputs: dict
    steps: codegen.Schedule
    refusals: list

    def __str__(self):
        return f"seed {self.seed}\n{self.program}\n{self.steps}"

    @property
    def keeps_rounding(self):
        return all(name not in ROUNDING for name, _, _ in self.steps.directives)

    @property
    def has_transcendentals(self):
        return any(node.op in ("softmax", "log_softmax", "tanh") for node in self.program.nodes)


def random_case(seed, target="c"):
    rng, cpu = random.Random(seed), list(CPUS)[seed % len(CPUS)]
    program, inputs = random_program(rng, f"p{seed}_")
    walk = Walk(
        rng, program, codegen.schedule(program, target, start="tuned" if seed % 11 == 0 else "plain", cpu=cpu)
    )
    walk.go()
    return Case(seed, cpu, program, inputs, walk.steps, walk.refusals)


def random_product(rng, prefix):
    """A product of a type that has an instruction, with inputs for it, and that instruction's depth."""
    graph, dtype = Graph(rng, prefix), rng.choice(("float16", "float16", "bfloat16", "int8", "uint8"))
    m, n, k = rng.choice((3, 16, 17, 32)), rng.choice((5, 8, 16, 18, 32)), rng.choice((7, 16, 32, 40, 64))
    a = graph.leaf([2] * (rng.random() < 0.2) + [m, k], dtype, constants=0)
    b = ops.permute_dims(graph.leaf((n, k), dtype), name=graph.name()) if rng.random() < 0.5 else None
    y = ops.matmul(a, graph.leaf((k, n), dtype) if b is None else b, name=graph.name())
    if rng.random() < 0.5:
        y = ops.add(y, graph.leaf([n], dtype), name=graph.name())
    program = refimpl.Program(f"{prefix}case", graph.inputs, {y.name: y})
    return program, {x.name: array for x, array in graph.inputs.items()}, 32 // y.dtype.itemsize


def random_tensorized(seed):
    """A product that is tensorized for the GPU, among random directives before and after."""
    rng = random.Random(seed)
    program, inputs, depth = random_product(rng, f"p{seed}_")
    walk, y = Walk(rng, program, codegen.schedule(program, "cuda")), program.outputs[0].name
    for stage in list(walk.steps.stages)[:-1]:
        walk.attempt("inline", stage)
    walk.attempt("split_reduction", y)
    walk.attempt("split", y, i=16, j=8, k=depth)
    outer = ["i_outer", "j_outer", "k_outer"]
    rng.shuffle(outer)
    walk.attempt("reorder", y, *outer, *rng.sample(["i_inner", "j_inner", "k_inner"], 3))
    if rng.random() < 0.5:
        for read in walk.steps._plan[y].reads[:2]:
            walk.attempt("cache_read", y, read.buffer.name, at=rng.choice(outer), scope="shared")
    assert walk.attempt("tensorize", y, list(walk.steps.stages[y])[-3]), walk.refusals
    for loop in outer:
        if rng.random() < 0.4:
            walk.attempt("unroll", y, loop)
    for _ in range(rng.randint(0, 14)):
        walk.step([y])
    return Case(seed, "gpu", program, inputs, walk.steps, walk.refusals)
