"""The primitives of the IR, and their types. A scalar one and its form on vectors are one primitive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from codegen.ir.types import BOOL, INDEX, Type
from refimpl.registry import Registry


@dataclass(frozen=True)
class Primitive:
    """A pure function, defined for every argument. In text, most are the library's helper `<name>_<type>`.

    `takes` has a word for each operand: "index", "address", "truth", "any", or one that `_SHARED` lists.
    The operands of that last kind have one type, T. A last word that ends in "*" stands for any number.
    """

    takes: tuple[str, ...]
    gives: Callable[[Type], Type] | None  # of T, or None where the node says
    combines: str = ""  # of a fold, the primitive that takes in each lane

    def _words(self, count: int) -> Sequence[str]:
        *first, last = self.takes
        return [*first, *[last[:-1]] * (count - len(first))] if last.endswith("*") else self.takes

    def shared(self, operands: Sequence[Type]) -> Type | None:
        """T, if it has one."""
        pairs = zip(self._words(len(operands)), operands, strict=True)
        return next((type for word, type in pairs if word in _SHARED), None)

    def accepts(self, operands: Sequence[Type], result: Type) -> bool:
        words = self._words(len(operands))
        if len(words) != len(operands):
            return False
        shared = self.shared(operands)
        return (not self.gives or self.gives(shared or result) == result) and all(
            type == shared and _SHARED[word](type) if word in _SHARED else _OTHERS[word](type)
            for word, type in zip(words, operands, strict=True)
        )


_SHARED: dict[str, Callable[[Type], bool]] = {
    "value": lambda type: True,
    "float": lambda type: type.is_float,
    "integer": lambda type: not type.is_float,  # or a truth, or an index
}
_OTHERS: dict[str, Callable[[Type], bool]] = {
    "index": lambda type: type == INDEX,
    "truth": lambda type: type in (BOOL, type.mask),
    **dict.fromkeys(["address", "any"], lambda type: True),
}
PRIMITIVES = Registry[str, Primitive]("primitive")


def define(names: str, takes: str, gives: Callable[[Type], Type] | None, combines: str = "") -> None:
    for name in names.split():
        PRIMITIVES.add(name, Primitive(tuple(takes.split()), gives, combines))


def _same(type: Type) -> Type:
    return type


def truth(type: Type) -> Type:
    return BOOL if type.lanes == 1 else type.mask


COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
define(" ".join(COMPARISONS), "value value", truth)
define("ranks_above ranks_below ranks_with", "value value", truth)  # in which NaN is the extreme

define("negative abs relu", "value", _same)
define("add subtract multiply divide remainder fmod pow maximum minimum", "value value", _same)
define("larger smaller", "value value", _same)  # the second operand, if either is NaN
define("fma", "float float float", _same)
define("sqrt cbrt floor ceil trunc rint round exp exp_nonpositive expm1 log log1p log2 log10", "float", _same)
define("exp_roughly", "float", _same)  # for a result that is then rounded to 16 bits
define("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf", "float", _same)
define("sigmoid silu gelu gelu_tanh mish softplus", "float", _same)
define("atan2 swish", "float float", _same)
define("not popcount clz", "integer", _same)
define("and or xor shift_left shift_right", "integer integer", _same)
define("wrap_index", "integer integer", _same)  # a position that may count from the end of a length

define("cast", "value", None)
define("bits sort_key", "float", lambda type: Type(f"uint{type.bits}", type.lanes))
define("as_float", "integer", None)
define("to_odd", "value", lambda type: Type("float32", type.lanes))  # which can be rounded again as if once
define("pack", "value*", lambda type: Type("uint8", type.lanes))  # a byte's elements, the lowest first
define("select when", "truth value value", _same)  # "when" evaluates only the chosen arm

define("floordiv mod", "index index", lambda _: INDEX)  # by a constant
define("as_index", "integer index index", lambda _: INDEX)  # which is known to lie between two constants
define("inside", "index*", lambda _: BOOL)  # whether all are 0 or more

define("splat", "any", None)
define("ramp", "index index", None)  # the first lane and the step
define("lanes_between", "index index", None)  # a mask of the lanes from the first, and before the second
define("load load_even", "address", None)
define("unpack", "address", None)  # neighbours in a packed buffer, in their working type
define("load_strided", "address index", None)
# Of the lanes in a range: the offset, any stride, the range's two ends, and what the other lanes get.
define("load_part load_even_part", "address index index index value", _same)
define("load_strided_part", "address index index index index value", _same)
for _op in ("add", "multiply", "maximum", "minimum", "larger", "and", "or"):
    define(f"fold_{_op}", "value index*", lambda type: type.element, _op)  # of a vector, or over a counter

define("exchange", "value index", _same)  # as the thread has it whose place in the warp differs in one bit
