"""The helpers that emitted text calls, and the header that defines just those that one text uses.

Each `.h` file here is a list of templates. A line `//: NAME TYPE` starts one, for the helpers `NAME_TYPE`
that its two regular expressions match: `//: maximum f32|f64`. The first match wins. With no TYPE it matches
a whole identifier. `_fields` lists what `$` stands for.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from string import Template

from codegen.ir.codes import sizes
from codegen.ir.instructions import INSTRUCTIONS
from codegen.ir.types import SUFFIXES, Type
from codegen.runtime.library import conversions
from codegen.runtime.unit import code_of

_FILES = {
    "c": (
        "cpu.h",
        "narrow.h",
        "scalars.h",
        "activations.h",
        "memory.h",
        "dot_products.h",
        "vector_math.h",
        "vectors.h",
    ),
    "cuda": ("gpu.h", "tensor_cores.h", "narrow.h", "scalars.h", "activations.h"),
}
_DTYPES = {suffix: dtype for dtype, suffix in SUFFIXES.items()}
TYPE_PATTERN = rf"({'|'.join(_DTYPES)})(?:x(2|4|8|16|32|64))?"
_VECTOR_ABIS = {128: ("b", "__SSE2__"), 256: ("d", "__AVX2__"), 512: ("e", "__AVX512F__")}
_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "float16": "f16", "bfloat16": "bf16"}
_UNTYPED = ("is_set", "prefetch", "thread_number", "mma_registers", "commit_copies", "wait_for_copies")
_SIGNS = {  # the operator that a helper is built on
    **{"add": "+", "subtract": "-", "multiply": "*", "and": "&", "or": "|", "ranks_with": "=="},
    **dict.fromkeys(["maximum", "larger", "ranks_above"], ">"),
    **dict.fromkeys(["minimum", "smaller", "ranks_below"], "<"),
}


def c_type(type: Type) -> str:
    if type.lanes > 1 or (type.is_narrow and type.is_float):
        return type.suffix
    return (
        f"{'u' * (not type.is_signed)}int8_t"
        if type.is_narrow
        else _C_TYPES.get(type.dtype, f"{type.dtype}_t")
    )


def _type(suffix: str) -> Type | None:
    found = re.fullmatch(TYPE_PATTERN, suffix)
    return Type(_DTYPES[found[1]], int(found[2] or 1)) if found else None


def _in_ptx(type: Type) -> str:
    return type.suffix.replace("i", "s").removesuffix("fn")


def _narrow_fields(type: Type, result: Type) -> dict[str, object]:
    places, packed_bytes = [lane * type.width for lane in range(type.lanes)], type.lanes * type.width // 8
    found: dict[str, object] = {
        "CODE_BITS": type.width,
        "CODE_MASK": 2**type.width - 1,
        "SPARE_BITS": 32 - type.width,
        "R_SPARE_BITS": 32 - result.width,
        "R_WORDS": Type("int32" if result.is_signed else "uint32", type.lanes).suffix,
        "PER_BYTE": type.per_byte,
        "PACKED_BYTES": packed_bytes,
        "PACKED_WORD": f"uint{8 * min(packed_bytes, 4)}_t",
        "WORDS": ", ".join(f"word[{place // 32}]" for place in places),
        "PLACES": ", ".join(str(place % 32) for place in places),
    }
    if type.is_narrow and type.is_float:
        found["DECODER"] = conversions.decoder(type).strip()
        found["WIDENER"] = conversions.widener(type).strip()
        found["SIZES"] = ", ".join(f"{size}f" for size in sizes(type.format))
    if result.is_narrow and result.is_float:
        found["ENCODER"] = conversions.encoder(result).strip()
    return found


def _fields(name: str, type: Type) -> dict[str, object]:
    lanes, half = range(type.lanes), type.lanes // 2
    result = _type(name.removesuffix("_from")) or type
    first = _type(name.rpartition("_")[2]) or type
    related = {  # each gives a suffix, and in capitals a C type
        "t": type,
        "e": type.element,
        "m": type.mask,
        "u": Type(f"uint{type.bits}", type.lanes),
        "ue": Type(f"uint{type.bits}"),
        "fl": Type(f"float{max(type.bits, 16)}", type.lanes),
        "w": Type(f"uint{max(type.bits, 32)}", type.lanes),  # arithmetic in it wraps, and is not promoted
        "h": Type(type.dtype, max(half, 1)),
        "r": result,  # of a conversion, `<r>_from_<t>`
        "re": result.element,
        "first": first,  # of two operands, in `<name>_<first>_<t>`
    }
    width = type.bits * type.lanes
    isa, feature = _VECTOR_ABIS.get(width, ("", ""))
    orders: dict[str, Iterable[object]] = {
        "LANES": lanes,
        "EVEN": [2 * lane + (lane >= half) for lane in lanes],  # of two vectors that overlap by one lane
        "LOW_BYTES": [byte // 16 * 16 + byte % 4 * 4 for byte in range(width // 8)],  # of each half's words
        "REVERSED": lanes[::-1],
        "STRIDED": [f"from[{lane} * stride]" for lane in lanes],
        "COPIES": ["x"] * type.lanes,
        "ZIP_LOW": [lane // 2 + lane % 2 * type.lanes for lane in lanes],
        "ZIP_HIGH": [half + lane // 2 + lane % 2 * type.lanes for lane in lanes],
    }
    return {
        **{key: each.suffix for key, each in related.items()},
        **{key.upper(): c_type(each) for key, each in related.items()},
        **{key: ", ".join(map(str, order)) for key, order in orders.items()},
        **_narrow_fields(type, result),
        "name": name,
        "op": name.removeprefix("fold_"),
        "SIGN": _SIGNS.get(name),
        "extreme": "max" if name == "larger" else "min",  # as x86 calls it
        "FIRST_PTX": _in_ptx(first),
        "PTX": _in_ptx(type),
        "TRANS": ".trans" * name.endswith("_transposed"),
        "extend": "sx" if type.is_signed else "zx",
        "N": type.lanes,
        "BITS": type.bits,
        "WIDTH": width,
        "BYTES": width // 8,
        "RMIN": f"{result.dtype.upper()}_MIN" if result.is_signed else 0,
        "RMAX": f"{result.dtype.upper()}_MAX",
        "f": "f" * (type.dtype == "float32"),
        "p": "ps" if type.dtype == "float32" else "pd",
        "x86": width if width > 128 else "",
        "X86_INTEGERS": "defined __AVX512BW__" if width == 512 else "defined __AVX2__",
        "VNNI": "defined __AVX512VNNI__" if width == 512 else "defined __AVXVNNI__",
        "EXTEND": "sx" if type.is_signed else "zx",
        "VEX": "%{vex%} " * (width < 512),
        "REGISTER": "v" if width == 512 else "x",
        "VECTOR_ABI": f"{isa}N{type.lanes}",
        "VECTOR_ABI_NEEDS": feature,
    }


@cache
def _templates(target: str) -> tuple[str, list[tuple[list[str], Template]]]:
    """The text that every header starts with, and the templates with their patterns."""
    split = [
        re.split(r"^//: (.*)\n", (files(__name__) / name).read_text("utf-8"), flags=re.M)
        for name in _FILES[target]
    ]
    pairs = [pair for parts in split for pair in zip(parts[1::2], parts[2::2], strict=True)]
    return split[0][0], [(line.split(), Template(body.strip() + "\n")) for line, body in pairs]


@cache
def _definition(target: str, identifier: str) -> str:
    name, _, suffix = identifier.rpartition("_")
    type = _type(suffix)
    for patterns, template in _templates(target)[1]:
        given = [name, suffix] if len(patterns) == 2 else [identifier]
        if (type or len(patterns) == 1) and all(map(re.fullmatch, patterns, given)):
            return template.substitute(_fields(name, type) if type else {})
    return ""


def is_helper(identifier: str) -> bool:
    """Whether the name is, or looks like, one that a header defines."""
    type = _type(identifier.rpartition("_")[2])
    if type and type.is_narrow and type.lanes == 1:  # people end their own names so: `matmul_int4`
        return any(_definition(target, identifier) for target in _FILES)
    return bool(type) or identifier in _UNTYPED or identifier in INSTRUCTIONS


def _needed(target: str, text: str, seen: set[str]) -> Iterator[str]:
    for identifier in dict.fromkeys(re.findall(r"\b[a-z]\w*", code_of(text))):
        if identifier not in seen and is_helper(identifier):
            seen.add(identifier)
            if definition := _definition(target, identifier):
                yield from _needed(target, definition, seen)
                yield definition


def header(target: str, text: str) -> str:
    """The content of "exactop.h" for a text: each helper that it needs, after those that the helper needs."""
    return "\n".join([_templates(target)[0].strip() + "\n", *_needed(target, text, set())])
