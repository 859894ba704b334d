"""The arguments of a foreign kernel: which tensor or number each parameter gets, and whether it fits."""

import math
import numbers
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from codegen.c_reader.prototypes import Parameter
from codegen.ir.types import Type
from refimpl.errors import Error, counted
from refimpl.graph import Program, Value
from refimpl.graph.dtypes import NARROW, as_dtype, type_text

EXTRAS = ("workspace", "threads", "fault")  # of our own calling convention
_STORED_AS = {
    "bool": ("uint8", "int8", "char"),
    "int8": ("char",),
    "uint8": ("char",),
    "float16": ("uint16", "int16", "a structure"),
    "bfloat16": ("uint16", "int16", "a structure"),
    **{dtype.name: ("uint8", "int8", "char", "a structure") for dtype in NARROW},
}
_WORDS = {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (16, 32, 64)}  # of packed elements
# The types that are passed by value, as the prototype's reader names them. Each has its name in C.
_INTEGERS = {
    "bool": ("_Bool", 1, False),
    "char": ("char", 8, platform.machine() == "x86_64"),
    **{f"int{bits}": (f"int{bits}_t", bits, True) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"uint{bits}_t", bits, False) for bits in (8, 16, 32, 64)},
    "int128": ("__int128", 128, True),
    "uint128": ("unsigned __int128", 128, False),
}
_FLOATS: dict[str, tuple[str, Any]] = {
    "float16": ("_Float16", np.float16),
    "bfloat16": ("__bf16", as_dtype("bfloat16").type),
    "float32": ("float", np.float32),
    "float64": ("double", np.float64),
    "long double": ("long double", np.longdouble),
    "complex64": ("float _Complex", np.complex64),
    "complex128": ("double _Complex", np.complex128),
}
_BY_VALUE = {name: row[0] for name, row in _INTEGERS.items()} | {
    name: row[0] for name, row in _FLOATS.items()
}


@dataclass(frozen=True)
class Tensor:
    """Memory that holds `before` when the kernel is called, and `after` when it returns."""

    before: Value | None  # an input or a constant
    after: Value | None  # an output

    @property
    def value(self) -> Value:
        value = self.before if self.after is None else self.after
        assert value is not None
        return value

    @property
    def kind(self) -> str:
        return "output" if self.after is not None else "input" if self.value.data is None else "constant"


@dataclass(frozen=True)
class Argument:
    """A tensor, a number's bytes, one of the extras by its name, or a null pointer."""

    content: Tensor | bytes | str | None
    by_value: str | None = None  # the C type, unless a pointer is passed


@dataclass(frozen=True)
class Opaque:
    """A parameter whose size is known, but not what its bytes mean."""

    text: str
    size: int
    is_scalar: bool  # it may be an integer or a pointer
    name = ""


Given: TypeAlias = str | tuple[str, str] | complex | bytes | np.generic | None


def arguments(
    program: Program,
    entry: str,
    parameters: Sequence[Parameter | Opaque] | None,
    args: Sequence[Given] | None,
) -> list[Argument]:
    """By default, the inputs and then the outputs. A library that comes compiled has no `parameters`."""
    if args is None:
        items: list[Any] = [Tensor(x, None) for x in program.inputs]
        items += [Tensor(None, y) for y in program.outputs]
        values = ", ".join(map(repr, (*program.inputs, *program.outputs)))
        rule = (
            f"must take the program's inputs and then its outputs: {values}. For other parameters, give args"
        )
    elif isinstance(args, list | tuple):
        items, rule = _resolved(program, args), f"args has {counted(len(args), 'item')}"
    else:
        raise Error(f"args must be a list, with one item for each parameter, not {args!r}.")
    extras = [each.name for each in (parameters or ())[len(items) :]]
    if parameters is not None and (
        len(parameters) < len(items) or extras != [x for x in EXTRAS if x in extras]
    ):
        raise Error(f"{entry!r} takes ({', '.join(each.text for each in parameters)}), but {rule}.")
    passed = []
    for at, item in enumerate(items):
        try:
            passed.append(_undeclared(item) if parameters is None else _declared(parameters[at], item))
        except Error as error:
            text = "not declared in a library" if parameters is None else f"`{parameters[at].text}`"
            raise Error(f"parameter {at + 1} of {entry!r} is {text}, but {_role(item)}: {error}.") from None
    return passed + [Argument(name, "int32_t" if name == "threads" else None) for name in extras]


def _role(item: Any) -> str:
    if not isinstance(item, Tensor):
        return f"args gives it {item!r}"
    value = item.value
    return f"it stands for {item.kind} {value.name!r}, which is {type_text(value.dtype, value.shape)}"


def _resolved(program: Program, args: Sequence[Given]) -> list[Any]:
    """`args`, with a tensor for each name or pair of names."""
    reads = {value.name: value for value in (*program.inputs, *program.constants)}
    writes = {value.name: value for value in program.outputs}
    tensors = {name: Tensor(None, y) for name, y in writes.items()}
    tensors |= {name: Tensor(x, None) for name, x in reads.items() if name not in writes}
    paired: dict[str, Tensor] = {}
    for pair in (each for each in args if isinstance(each, tuple | list)):
        x, y = pair if len(pair) == 2 and all(isinstance(name, str) for name in pair) else ("", "")
        if x not in reads or y not in writes:
            raise Error(
                f"a pair in args names an input and then the output that replaces it, but {pair!r} does not. "
                f"The inputs are {list(reads)}, and the outputs {list(writes)}."
            )
        if (reads[x].dtype, reads[x].size) != (writes[y].dtype, writes[y].size):
            raise Error(
                f"{reads[x]!r} and {writes[y]!r} cannot share memory, as their types or sizes differ."
            )
        both = Tensor(reads[x], writes[y])
        if paired.setdefault(y, both) != both:
            raise Error(f"args pairs the output {y!r} with two inputs.")
    tensors |= paired
    items: list[Any] = []
    for each in args:
        if isinstance(each, str) and each not in tensors:
            raise Error(f"args names {each!r}, but the tensors of {program.name!r} are {list(tensors)}.")
        name = each[1] if isinstance(each, tuple | list) else each
        items.append(tensors[name] if isinstance(name, str) else each)
    named = {item.after for item in items if isinstance(item, Tensor)}
    if left := [value for value in program.outputs if value not in named]:
        lost = left[0]
        alike = [
            value.name for value in program.inputs if (value.dtype, value.size) == (lost.dtype, lost.size)
        ]
        alike.sort(key=lambda name: name not in program.in_place)
        hint = f" If it replaces an input, write a pair such as {(alike[0], lost.name)!r}." if alike else ""
        raise Error(f"args does not name the output {lost.name!r}.{hint}")
    return items


def _undeclared(item: Any) -> Argument:
    """A number's own type must say how it is passed. Any integer parameter can take one as 64 bits."""
    if item is None or isinstance(item, Tensor):
        return Argument(item)
    if isinstance(item, numbers.Integral | np.bool_):
        return _number("int64" if int(item) < 2**63 else "uint64", item)
    for element, (_, kind) in _FLOATS.items():
        if isinstance(item, kind):
            return _number(element, item)
    raise Error("give a number its type, as in np.float32(1.0) for a float or np.float64(1.0) for a double")


def _declared(parameter: Parameter | Opaque, item: Any) -> Argument:
    if isinstance(parameter, Opaque):
        return (_untyped if parameter.is_scalar else _structure)(parameter.size, item)
    if isinstance(item, Tensor):
        one = item.after is None and item.value.size == 1 and parameter.element == item.value.dtype.name
        if one and not parameter.sizes and parameter.element in _BY_VALUE:
            return Argument(item, _BY_VALUE[parameter.element])
        if misfit := _misfit(parameter, item):
            raise Error(misfit)
        return Argument(item)
    if parameter.sizes and item is not None:
        raise Error("a pointer takes a tensor's name, or None")
    return Argument(None) if parameter.sizes else _number(parameter.element, item)


def _untyped(size: int, item: Any) -> Argument:
    """For a parameter of which only the size is known. The item's own type says what the bytes mean."""
    if isinstance(item, Tensor):
        if size != 8 and (
            item.after is not None or (item.value.size, item.value.dtype.itemsize) != (1, size)
        ):
            raise Error("a pointer has 8 bytes")
        return Argument(item, None if size == 8 else "bytes")
    if item is None and size == 8:
        return Argument(None)
    if isinstance(item, numbers.Integral | np.bool_) and f"int{8 * size}" in _INTEGERS:
        return _number(f"{'u' * (int(item) >= 0)}int{8 * size}", item)
    return _structure(size, item)


def _structure(size: int, item: Any) -> Argument:
    data = item.tobytes() if isinstance(item, np.generic) else item
    if not isinstance(data, bytes) or len(data) != size:
        example = {2: "np.float16(1)", 4: "np.float32(1)", 8: "np.float64(1)"}.get(size, "a record")
        raise Error(f"it takes {counted(size, 'byte')}: give bytes, or a numpy scalar such as {example}")
    return Argument(data, "bytes")


def _number(element: str, item: Any) -> Argument:
    if element not in _BY_VALUE:
        raise Error(f"{element} cannot be passed by value")
    if element in _INTEGERS:
        _, bits, signed = _INTEGERS[element]
        low, high = -(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1
        if not isinstance(item, numbers.Integral | np.bool_) or not low <= int(item) <= high:
            raise Error(f"it takes an integer from {low} to {high}")
        return Argument(
            int(item).to_bytes(-(-bits // 8), signed=signed, byteorder="little"), _BY_VALUE[element]
        )
    name, kind = _FLOATS[element]
    imaginary = isinstance(item, complex | np.complexfloating) and "Complex" not in name
    if imaginary or not isinstance(item, (numbers.Complex, _FLOATS["bfloat16"][1])):
        raise Error(f"it takes a {'number' if 'Complex' in name else 'real number'}")
    with np.errstate(all="ignore"):
        fits = not isinstance(item, numbers.Integral) or abs(int(item)) < 2**1023
        rounded = kind(item if fits else math.inf)
        if not fits or (bool(np.isinf(rounded)), rounded == 0) != (abs(item) == math.inf, item == 0):
            raise Error(f"as a {name} that would be {rounded}")
    return Argument(np.array(rounded).tobytes(), name)


def _misfit(parameter: Parameter, tensor: Tensor) -> str | None:
    value, sizes = tensor.value, parameter.sizes
    if not sizes or not parameter.is_flat:
        return "it must be a pointer to the elements, or an array of them"
    type, element = Type(value.dtype.name), parameter.element
    fitting = (type.dtype, "void", *_STORED_AS.get(type.dtype, ()), *(_WORDS if type.packs else ()))
    holds_bits = type.dtype in ("uint8", "int8") and element.startswith(("float4", "float6", "float8"))
    if element not in fitting and not holds_bits:
        way = f", and the tensor has {type.per_byte} to a byte. Take it as uint8_t" * type.packs
        return f"its elements are {element}{way}"
    if parameter.is_const and tensor.after is not None:
        return "an output cannot be const. If the inputs do not come first, give their order in args"
    # Each level of the array must span whole axes of the tensor.
    spans = {math.prod(value.shape[axis:]) for axis in range(len(value.shape) + 1)}
    span = type.per_byte * _WORDS.get(element, 1) if type.packs else 1
    for level, size in reversed(list(enumerate(sizes))):
        if size is None:
            break
        span *= size
        if level == 0 and type.packs:  # its last byte may be partly filled
            return None if 0 <= span - value.size < type.per_byte else "the sizes differ"
        if span not in spans or (level == 0 and span != value.size):
            return "the sizes differ"
    return None
