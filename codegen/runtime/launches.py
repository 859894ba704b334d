"""What a CUDA text's host entry does, read from the text: its launches, their shapes and their pointers.

A cubin holds no host code, so the GPU runner replays this plan. The emulator runs the entry itself, but reads
the plan too, so that it accepts just the texts that a GPU would be given.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from codegen.runtime.unit import Entry, Unit, code_of, read_entry
from refimpl.errors import Error
from refimpl.graph.budget import byte_size

SOURCE_NAME = "kernel.cu"
FAULT_BYTES = 16

_MAX_GRID, _MAX_BLOCK, _MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_MAX_POINTERS = 32764 // 8  # the bytes of a kernel's parameters, since CUDA 12.1
_CAST = re.compile(r"\(\s*\w[\w\s]*\*\s*\)")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


@dataclass(frozen=True)
class Pointer:
    buffer: int  # counts the entry's tensors, then the constants, the workspace and the fault
    offset: int = 0  # bytes


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Pointer, ...]


@dataclass(frozen=True)
class Plan:
    entry: Entry
    sizes: tuple[int, ...]  # the bytes of each buffer, in the order that `Pointer` counts them
    launches: tuple[Launch, ...]


def read_plan(unit: Unit) -> Plan:
    entry = read_entry(unit, ("constants", "workspace", "fault"))
    code = code_of(unit.text)
    tensors = map(byte_size, (*unit.program.inputs, *unit.program.outputs))
    workspace = _workspace_bytes(unit.entry, code) if "workspace" in entry.extras else 0
    sizes = (*tensors, *(array.nbytes for array in unit.constants), workspace, FAULT_BYTES)
    places = {name: at for at, name in enumerate(entry.tensors)}
    places |= {f"constants[{at}]": len(entry.tensors) + at for at in range(len(unit.constants))}
    places |= {"workspace": len(sizes) - 2, "fault": len(sizes) - 1}
    pointers = {name: Pointer(at) for name, at in places.items()}
    bounds = {
        kernel: int(threads)
        for threads, kernel in re.findall(
            r"__launch_bounds__\s*\(\s*(\d+)\s*(?:,[^)]*)?\)[\w\s]*?(\w+)\s*\(", code
        )
    }

    launches, line = [], code.count("\n", 0, entry.body_start) + 1
    for piece in code[entry.body_start :].partition("}")[0].split(";"):
        statement = " ".join(piece.split())
        where = line + piece.count("\n", 0, len(piece) - len(piece.lstrip()))
        line += piece.count("\n")
        try:
            if found := re.fullmatch(r"\w[\w ]*\*[\w ]*?(\w+) ?= ?(.+)", statement):
                pointers[found[1]] = _pointer(_parse(found[2]), pointers, sizes)
            elif statement and not re.fullmatch(r"\(void\) ?\w+", statement):
                launches.append(_launch(_parse(statement), pointers, sizes))
                _check_shape(launches[-1], bounds)
        except Error as error:
            raise Error(f"{error}\n  line {where}: {statement};") from None
    return Plan(entry, sizes, tuple(launches))


def _workspace_bytes(entry: str, code: str) -> int:
    found = re.search(rf"\b{re.escape(entry)}_workspace_bytes\s*=([^;]+);", code)
    if not found or (size := _integer(_parse(found[1]))) < 0:
        raise Error(
            f"the entry {entry!r} takes a workspace, so the text must declare its size, "
            f"as in `EXPORT const int64_t {entry}_workspace_bytes = 4096;`."
        )
    return size


def _unreadable() -> Error:
    return Error(
        "a CUDA entry may hold only pointers, as in `float *t = (float *)(workspace + 256);`, and launches, "
        "as in `LAUNCH(kernel, dim3(32, 1, 1), dim3(256, 1, 1), x, t);`. "
        "Sizes must be made of numbers and + - * /."
    )


def _parse(expression: str) -> ast.expr:
    """Without casts and suffixes, this little C is Python. Names get a mark, as `in` is a name in C."""
    expression = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", _CAST.sub("", expression))
    try:
        return ast.parse(re.sub(r"\b(?=[^\W\d])", "_", " ".join(expression.split())), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise _unreadable() from None


def _integer(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            first, second = _integer(left), _integer(right)
            if not isinstance(op, ast.Div) or first >= 0 < second:
                return _OPERATORS[type(op)](first, second)
    raise _unreadable()


def _pointer(node: ast.expr, pointers: dict[str, Pointer], sizes: tuple[int, ...]) -> Pointer:
    match node:
        case ast.Name() | ast.Subscript():
            name = ast.unparse(node).removeprefix("_")
            if name not in pointers:
                raise Error(f"{name!r} is neither a tensor of the entry nor a pointer that it has declared.")
            return pointers[name]
        case ast.BinOp(ast.Name("_workspace"), ast.Add(), right):
            offset, size = _integer(right), sizes[-2]
            if not 0 <= offset <= size:
                raise Error(f"out of bounds: the workspace has {size} bytes, and no offset {offset}.")
            return Pointer(len(sizes) - 2, offset)
    raise _unreadable()


def _dimensions(node: ast.expr) -> tuple[int, ...]:
    match node:
        case ast.Call(ast.Name("_dim3"), sizes) if len(sizes) <= 3:
            return (*map(_integer, sizes), 1, 1, 1)[:3]
    return _integer(node), 1, 1


def _launch(node: ast.expr, pointers: dict[str, Pointer], sizes: tuple[int, ...]) -> Launch:
    match node:
        case ast.Call(ast.Name("_LAUNCH"), [ast.Name(kernel), grid, block, *rest]):
            arguments = tuple(_pointer(argument, pointers, sizes) for argument in rest)
            return Launch(kernel.removeprefix("_"), _dimensions(grid), _dimensions(block), arguments)
    raise _unreadable()


def _check_shape(launch: Launch, bounds: dict[str, int]) -> None:
    start = f"illegal launch shape in kernel {launch.kernel!r}"
    for what, sizes, limits in (("grid", launch.grid, _MAX_GRID), ("block", launch.block, _MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                raise Error(f"{start}: the {what} is {sizes}, but its {axis} must be from 1 to {limit}.")
    if len(launch.arguments) > _MAX_POINTERS:
        raise Error(
            f"kernel {launch.kernel!r} takes {len(launch.arguments)} tensors, but CUDA allows "
            f"{_MAX_POINTERS}. Join its operands in several steps."
        )
    threads, limit = math.prod(launch.block), min(bounds.get(launch.kernel, _MAX_THREADS), _MAX_THREADS)
    if threads > limit:
        rule = "CUDA allows" if limit == _MAX_THREADS else "its __launch_bounds__ allow"
        raise Error(f"{start}: the block {launch.block} has {threads} threads, but {rule} {limit}.")
