"""The kernels in a PTX text: their names as C++ writes them, and their parameters."""

import ctypes
import re
from functools import cache

from codegen.c_reader.prototypes import Parameter
from codegen.emulator import syntax
from codegen.emulator.places import plain_name
from codegen.foreign.signatures import Opaque
from refimpl.errors import Error

# A template whose mangled name spells out the type of any kernel, with every typedef resolved.
PROBE = "exactop_prototype"
PROBE_TEXT = f"template <class Kernel> __global__ void {PROBE}(Kernel *) {{}}\n"

_HEAD = re.compile(r"\.entry\s+([\w$]+)\s*(\([^)]*\))?")
_ELEMENTS = {
    **{"float": "float32", "double": "float64", "__half": "float16", "__nv_bfloat16": "bfloat16"},
    **{"bool": "bool", "char": "char", "signed char": "int8", "unsigned char": "uint8", "void": "void"},
    **{"short": "int16", "int": "int32", "long": "int64", "long long": "int64", "__int128": "int128"},
    **{"unsigned short": "uint16", "unsigned int": "uint32", "unsigned long": "uint64"},
    **{"unsigned long long": "uint64", "unsigned __int128": "uint128"},
}
# The types of cuda_fp8.h, cuda_fp6.h and cuda_fp4.h, singly and in twos and fours.
_NARROW = {
    f"__nv_fp{bits}{count}_{fields}": f"float{bits}_{fields}{ending}"
    for bits, fields, ending in [
        *[(8, "e4m3", "fn"), (8, "e5m2", ""), (8, "e8m0", "fnu")],
        *[(6, "e2m3", "fn"), (6, "e3m2", "fn"), (4, "e2m1", "fn")],
    ]
    for count in ("", "x2", "x4")
} | {"__nv_fp4_e2m1": "float4_e2m1fn, one to a byte"}


def heads(ptx: str) -> dict[str, str]:
    """Each kernel's list of parameters, by its symbol. No body is parsed, as a GPU may know more than we."""
    return dict(_HEAD.findall(re.sub(r"//.*|/\*(?s:.*?)\*/", "", ptx)))


def variables(head: str) -> tuple[syntax.Variable, ...]:
    return (
        syntax.parse(f".target sm_90\n.entry kernel {head or '()'} {{ ret; }}").functions["kernel"].parameters
    )


def written_name(symbol: str) -> str:
    """`rows<32>` for `_Z4rowsILi32EEvPf`."""
    return _split(_demangled(symbol))[0].removeprefix("void ").replace("(anonymous namespace)::", "")


def choose(symbols: list[str], entry: str) -> str:
    """By its symbol, by its name in C++, or by that without namespaces and a template's arguments."""
    for name_of in (str, written_name, plain_name):
        found = [each for each in symbols if name_of(each).replace(" ", "") == entry.replace(" ", "")]
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(f"{each!r} for {_demangled(each)}" for each in found)
            raise Error(f"several kernels are named {entry!r}. Name one with entry=: {choices}.")
    known = ", ".join(repr(written_name(each)) for each in symbols)
    raise Error(f"it has no kernel {entry!r}, but {known}. Name one of those with entry=.")


def parameters(head: str, spelled_by: str) -> list[Parameter | Opaque]:
    """`spelled_by` is the kernel's symbol, or its probe's. Where that gives no types, the PTX's must do."""
    declared, text = variables(head), _demangled(spelled_by)
    if text.startswith(f"void {PROBE}<"):
        text = _split(text)[0].removesuffix(">").rstrip()
    types = _split(text)[1]
    if len(types) != len(declared):
        return list(map(_of_ptx, declared))
    return [_of_cxx(type, variable) for type, variable in zip(types, declared, strict=True)]


def _of_ptx(variable: syntax.Variable) -> Parameter | Opaque:
    is_scalar = variable.size == variable.item_size
    text = f".{variable.type}" + f"[{variable.size // variable.item_size}]" * (not is_scalar)
    if is_scalar and variable.type in ("f16", "f32", "f64"):
        return Parameter("", text, f"float{variable.type[1:]}", (), True, False)
    return Opaque(text, variable.size, is_scalar)


def _of_cxx(type: str, variable: syntax.Variable) -> Parameter | Opaque:
    base, star, rest = re.sub(r" ?\b(?:volatile|restrict)\b", "", type).partition("*")
    if not star or base.count("<") > base.count(">"):
        if base in _ELEMENTS:
            return Parameter("", type, _ELEMENTS[base], (), True, False)
        return Opaque(type, variable.size, variable.size == variable.item_size)
    base = base.rstrip(" (")
    name, is_const = base.removesuffix(" const"), base.endswith(" const")
    sizes = None, *map(int, re.findall(r"\[(\d+)\]", rest))
    # Kernels take vectors such as float4, and types of their own, for tensors of any element.
    return Parameter("", type, (_ELEMENTS | _NARROW).get(name, "void"), sizes, "*" not in rest, is_const)


def _split(function: str) -> tuple[str, list[str]]:
    """What stands before the last pair of brackets, and the items in them."""
    depth, end, items = 0, len(function) - 1, list[str]()
    for at in reversed(range(len(function) * function.endswith(")"))):
        depth += (function[at] in ")>") - (function[at] in "(<")
        if not depth or (depth == 1 and function[at] == ","):
            items.insert(0, function[at + 1 : end].strip())
            end = at
        if not depth:
            return function[:at], list(filter(None, items))
    return function, []


@cache
def _demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.POINTER(ctypes.c_char)
    found = demangle(symbol.encode(), None, None, None)
    text = ctypes.string_at(found).decode() if found else symbol
    ctypes.CDLL(None).free(found)
    return text
