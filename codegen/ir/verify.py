"""Checks that loop IR is well formed. It runs after every pass, so that a fault is laid at the right door."""

from functools import cache

from codegen.ir import build, stmt
from codegen.ir.expr import Address, Expr, Load, Prim, Var
from codegen.ir.instructions import instruction_of
from codegen.ir.module import Function
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.stmt import Block, Call, Declare, For, If, Stmt, Store, While
from codegen.ir.types import BOOL, INDEX, Type
from refimpl.errors import Error


class Malformed(Error):
    """Loop IR that no correct pass makes."""


@cache
def _is_typed(op: str, operands: tuple[Type, ...], result: Type) -> bool:
    return PRIMITIVES[op].accepts(operands, result)


def _check_node(node: Expr, known: set[tuple[str, ...]]) -> None:
    if isinstance(node, Var) and node.key not in known:
        raise Malformed(f"{node.name!r} is used outside its scope")
    if isinstance(node, Load | Address):
        buffer = node.buffer
        if buffer.key not in known:
            raise Malformed(f"buffer {buffer.name!r} is used outside its scope")
        if len(buffer.shape) - len(node.indices) not in (0, buffer.lanes > 1):
            raise Malformed(f"{buffer.name!r} has rank {len(buffer.shape)}, but {len(node.indices)} indices")
        if any(each.type != INDEX for each in node.children):
            raise Malformed(f"an index of {buffer.name!r} is not of the index type")
    if isinstance(node, Prim) and not _is_typed(node.op, tuple([x.type for x in node.args]), node.type):
        given, takes = ", ".join(str(x.type) for x in node.args), ", ".join(node.primitive.takes)
        raise Malformed(f"{node.op} takes ({takes}), and cannot make a {node.type} of ({given})")


def _check_statement(each: Stmt, known: set[tuple[str, ...]]) -> None:
    found = build.nodes(stmt.expressions(each))
    folds = [node for node in found if isinstance(node, Prim) and node.primitive.combines]
    lanes = {lane.key for node in folds for lane in node.args[1:] if isinstance(lane, Var)}
    for node in found:
        _check_node(node, known | lanes if lanes else known)
    match each:
        case Store(buffer, _, value) if value.type != each.place.type or buffer.scope in (
            "input",
            "constant",
        ):
            raise Malformed(
                f"a {value.type} is stored to the {buffer.scope} {buffer.name!r} of {buffer.dtype}"
            )
        case Call(helper, args) if (own := instruction_of(each)) and (
            [x.type for x in args if isinstance(x, Address)] != [own.c.type, own.a.type, own.b.type]
        ):
            raise Malformed(f"{helper} takes pointers to {own.c.type}, {own.a.type} and {own.b.type}")
        case Declare(var, value) if var.type != value.type:
            raise Malformed(f"{var.name!r} is a {var.type}, but its value is a {value.type}")
        case If(condition) | While(condition) if condition.type != BOOL:
            raise Malformed(f"a condition is a {condition.type}")


def _check_block(block: Block, outer: set[tuple[str, ...]]) -> None:
    known = set(outer)
    for each in block:
        _check_statement(each, known)
        for body in stmt.blocks(each):
            _check_block(body, known | {each.var.key} if isinstance(each, For) else known)
        if local := stmt.declared(each):
            known.add(local.key)


def verify(function: Function, after: str) -> None:
    try:
        _check_block(function.body, {buffer.key for buffer in function.params})
    except Malformed as error:
        raise Malformed(f"a fault in exactop: in kernel {function.name!r} after {after}, {error}.") from None
