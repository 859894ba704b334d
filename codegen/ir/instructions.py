"""Instructions with a meaning. Each is a row of data that says which loop nest it equals:

    for m, n, k:  c[m, n] += a[m, k] * b[n, k]

The rows differ in their loops, their types, and in which thread holds which element. In text an instruction
is the library's helper of its name, which takes a pointer to each of c, a and b.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from codegen.ir import build, index
from codegen.ir.expr import Address, Buffer, Expr, Load
from codegen.ir.stmt import WARP, Block, Call, Stmt, Store, walk
from codegen.ir.types import FLOAT32, INT32, Type
from refimpl.graph import Array
from refimpl.registry import Registry


@dataclass(frozen=True)
class Fragment:
    """What one thread holds of an operand. `at(lane, element)` gives the operand's indices, one a loop."""

    type: Type
    loops: str  # a letter for each
    elements: int
    at: Callable[[Expr, Expr], tuple[Expr, ...]]


@dataclass(frozen=True)
class Instruction:
    """The loop "k" is the sum. Its products are exact, in the type of `c`, and integers wrap."""

    name: str
    machines: tuple[str, ...]  # the names of those that have it
    loops: Mapping[str, int]
    a: Fragment
    b: Fragment
    c: Fragment
    threads: int = 1  # that issue it together
    relaxation: str = ""  # what a profile must allow, if it rounds otherwise than its loops do
    by_name_only: bool = False  # it loses precision, so nothing picks it unasked
    b_limit: int | None = None  # the greatest size that an element of b may have, if its type allows more

    def takes(self, b: Array | None) -> bool:
        """Whether it is exact for these elements, or with None for any."""
        return self.b_limit is None or (
            b is not None and -self.b_limit <= b.min() and b.max() <= self.b_limit
        )

    @property
    def order(self) -> list[str]:
        """Its loops as a tensorized stage has them: the sum first, so that the others lie inside the sum."""
        return sorted(self.loops, key=lambda loop: loop != "k")

    @property
    def meaning(self) -> Store:
        """The statement inside its loops."""

        def element(name: str, own: Fragment) -> Load:
            counters = tuple(index.counter(loop, self.name, self.loops[loop]) for loop in own.loops)
            shape = tuple(self.loops[loop] for loop in own.loops)
            return Load(Buffer(name, own.type.dtype, shape, "register"), counters, (), None)

        a, b, c = element("a", self.a), element("b", self.b), element("c", self.c)
        return Store(c.buffer, c.indices, c + build.cast(a, c.type) * build.cast(b, c.type))

    def call(self, c: Expr, a: Expr, b: Expr) -> Call:
        """Each argument is a fragment's first element."""
        return Call(self.name, tuple(map(_address, (c, a, b))))


def _address(first: Expr) -> Address:
    assert isinstance(first, Load)
    return Address(first.buffer, first.indices[: len(first.indices) - (first.buffer.lanes > 1)])


INSTRUCTIONS = Registry[str, Instruction]("instruction")


def instruction_of(each: Stmt) -> Instruction | None:
    return INSTRUCTIONS.get(each.helper) if isinstance(each, Call) else None


def instructions_in(block: Block) -> list[Instruction]:
    return [found for each in walk(block) if (found := instruction_of(each))]


def row_major(type: Type, **loops: int) -> Fragment:
    """A whole operand in one thread, as a CPU's vector holds it."""
    shape = tuple(loops.values())
    count = math.prod(shape)
    return Fragment(type, "".join(loops), count, lambda _, element: index.reshaped([element], [count], shape))


def _mma(types: str, a: Type, b: Type, c: Type, relaxation: str = "", by_name_only: bool = False) -> None:
    """A warp's `mma.sync`. Four neighbouring lanes share a row, and each has one register's worth of it."""
    run = 32 // a.bits

    def of_a(lane: Expr, element: Expr) -> tuple[Expr, ...]:
        register, part = element // run, element % run
        return 8 * (register % 2) + lane // 4, 4 * run * (register // 2) + run * (lane % 4) + part

    def of_b(lane: Expr, element: Expr) -> tuple[Expr, ...]:
        return lane // 4, 4 * run * (element // run) + run * (lane % 4) + element % run

    def of_c(lane: Expr, element: Expr) -> tuple[Expr, ...]:
        return 8 * (element // 2) + lane // 4, 2 * (lane % 4) + element % 2

    name, loops = f"mma_m16n8k{8 * run}_{types}", {"m": 16, "n": 8, "k": 8 * run}
    fragments = Fragment(a, "mk", 4 * run, of_a), Fragment(b, "nk", 2 * run, of_b), Fragment(c, "mn", 4, of_c)
    INSTRUCTIONS.add(name, Instruction(name, ("gpu",), loops, *fragments, WARP, relaxation, by_name_only))


_F16, _BF16, _I8, _U8 = map(Type, ("float16", "bfloat16", "int8", "uint8"))
_mma("f16", _F16, _F16, FLOAT32, "tensor-cores")
_mma("bf16", _BF16, _BF16, FLOAT32, "tensor-cores")
_mma("i8", _I8, _I8, INT32)
_mma("u8", _U8, _U8, INT32)
_mma("i8_u8", _I8, _U8, INT32)
_mma("u8_i8", _U8, _I8, INT32)
for _a, _b in itertools.product(map(Type, ("float8_e4m3fn", "float8_e5m2")), repeat=2):
    _mma("_".join(dict.fromkeys([_a.suffix, _b.suffix])), _a, _b, FLOAT32, "tensor-cores")
_mma("tf32", FLOAT32, FLOAT32, FLOAT32, "tf32", by_name_only=True)


def _dot(types: str, a: Type, b: Type, lanes: dict[str, int], b_limit: int | None = None) -> None:
    """A CPU's dot product: each lane of sums takes one word of `b`, times a word of `a` that all share."""
    terms = INT32.bits // a.bits
    for count in sorted(set(lanes.values())):
        name, machines = f"dot{terms}_{types}_i32x{count}", tuple(x for x in lanes if lanes[x] == count)
        fragments = row_major(a, k=terms), row_major(b, n=count, k=terms), row_major(INT32, n=count)
        INSTRUCTIONS.add(
            name, Instruction(name, machines, {"n": count, "k": terms}, *fragments, b_limit=b_limit)
        )


# The fastest first. x86 can add two products of bytes in 16 bits, which is exact for weights of 7 bits.
_dot("u8_i7", _U8, _I8, {"avx512": 16, "avx2": 8}, b_limit=64)
_dot("u8_i8", _U8, _I8, {"avx512": 16})
_dot("i8", _I8, _I8, {"neon": 4})
_dot("i16", Type("int16"), Type("int16"), {"avx512": 16, "avx2": 8, "generic": 4})
