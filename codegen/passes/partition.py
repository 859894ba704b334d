"""Splits loops at their borders and tails, so that the trips in between run with no tests."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from codegen.ir import build, index, stmt
from codegen.ir.expr import Const, Expr, Guard, Load, Prim, Span, Var
from codegen.ir.stmt import Allocate, Block, Comment, For, If, Stmt, Store
from codegen.ir.types import INDEX

MAX_COPIES = 9  # of any statement
MANY_LOADS = 16  # so many unrolled loads share their masks that making those costs less than more text
_EDGE = "At the edge of "


def _is_shared(read: Load, store: Store, copies: int) -> bool:
    """Whether a store fills a local array, in several unrolled trips, from the same load."""
    return store.buffer.scope == "local" and copies > 1 and bool(store.place.vars - read.vars)


def _hot_tests(block: Block, copies: int = 0, lane: Var | None = None) -> Iterator[Expr]:
    """The tests that would be repeated in unrolled or vector code, of which there are `copies` here.

    A branch around a whole vector's load is not among them, if all the unrolled trips share that load.
    """
    for each in block:
        for node in build.nodes(stmt.expressions(each)) if copies else ():
            if isinstance(node, Load):
                is_shared = isinstance(each, Store) and _is_shared(node, each, copies)
                masks = [test for test in node.guard if lane in test.vars]
                yield from masks if copies < MANY_LOADS else ()
                yield from (test for test in node.guard if test not in masks and not is_shared)
            yield from index.tests_of(node)
        if isinstance(each, For) and each.kind == "vector":
            yield from _hot_tests(each.body, max(copies, 1), each.var)
        elif isinstance(each, For):
            unrolled = max(copies, 1) * (each.var.span[1] + 1) if each.kind == "unrolled" else copies
            yield from _hot_tests(each.body, unrolled, lane)
        elif isinstance(each, If):
            yield from _hot_tests(each.body + each.otherwise, copies, lane)


def _folds(block: Block) -> Iterator[Expr]:
    """The minima and maxima that fold a vector's lanes back inside a tensor, those within others first."""
    for each in stmt.walk(block):
        if isinstance(each, For) and each.kind == "vector":
            places = [at for node in stmt.nodes(each.body) if isinstance(node, Load) for at in node.indices]
            yield from (node for node in build.nodes(places) if _is_fold(node) and each.var in node.vars)


def _is_fold(node: Expr) -> bool:
    return isinstance(node, Prim) and node.op in ("minimum", "maximum") and node.type == INDEX


def _narrowed(loop: For, span: Span) -> tuple[Var, Block]:
    var = Var(loop.var.name, loop.var.owner, loop.var.type, span)
    return var, stmt.rewrite(loop.body, build.substituter({loop.var: index.settled(var)}))


def _is_fixed(loop: For, *kinds: str) -> bool:
    return loop.kind in kinds and isinstance(loop.start, Const) and isinstance(loop.stop, Const)


def _interior(loop: For) -> Span:
    first, last = loop.var.span
    for test in dict.fromkeys(_hot_tests(loop.body)):
        low, high = index.where([test], loop.var, surely=True)
        if max(first, low) <= min(last, high):
            first, last = max(first, low), min(last, high)
    for fold in dict.fromkeys(_folds(loop.body)):
        var = Var(loop.var.name, loop.var.owner, INDEX, (first, last))
        if _is_fold(left := build.substituter({loop.var: var})(fold)):
            a, b = left.children
            sides = [index.where([test], var, surely=True) for test in (a - b, b - a)]
            low, high = max(sides, key=lambda span: span[1] - span[0])
            first, last = (low, high) if low <= high else (first, last)
    return first, last


def _pieces(loop: For) -> list[Span]:
    (start, end), (first, last) = loop.var.span, _interior(loop)
    return [(low, high - 1) for low, high in pairwise(dict.fromkeys([start, first, last + 1, end + 1]))]


def _at_edge(axis: str, block: Block) -> Block:
    """A piece with a comment that it lies at the edge of an axis, in each of its branches."""
    match block:
        case (If(_, _, (_, *_)) | For(kind="parallel") as only,):
            return stmt.with_blocks(only, partial(_at_edge, axis))
        case (Comment(text), *rest) if text.startswith(_EDGE):
            return Comment(f"{_EDGE}{axis} and {text.removeprefix(_EDGE)}"), *rest
    return block and (Comment(_EDGE + axis), *block)


def _branched(loop: For, pieces: list[tuple[Span, Block]]) -> Block:
    """The pieces as branches in one parallel loop, inside any parallel loops that it is joined with."""
    inner = [body[0] for _, body in pieces if len(body) == 1 and isinstance(body[0], For)]
    alike = len(inner) == len(pieces) and len({(each.var, each.kind) for each in inner}) == 1
    if alike and inner[0].kind == "parallel":
        bodies = [(span, each.body) for (span, _), each in zip(pieces, inner, strict=True)]
        return (replace(inner[0], body=_branched(loop, bodies)),)
    chain = pieces[-1][1]
    for span, body in reversed(pieces[:-1]):
        chain = stmt.when(loop.var <= span[1], body, chain)
    return chain


def _piece(var: Var, body: Block) -> Block:
    """A single trip stays a loop if it has locals, so that the other pieces can have theirs."""
    if any(isinstance(each, Allocate) for each in body):
        return (For(var, index.number(var.span[0]), index.number(var.span[1] + 1), body),)
    return stmt.loop(var, body)


def partition(block: Block, copies: int = MAX_COPIES) -> Block:
    result: list[Stmt] = []
    for each in block:
        spans = _pieces(each) if isinstance(each, For) and _is_fixed(each, "serial", "parallel") else []
        if not isinstance(each, For) or not 1 < len(spans) <= copies:
            result += stmt.with_blocks(each, lambda body: partition(body, copies))
            continue
        pieces = [
            (var, partition(body, copies // len(spans))) for var, body in (_narrowed(each, x) for x in spans)
        ]
        if each.kind == "serial":
            result += (new for var, body in pieces for new in _piece(var, body))
        else:
            inside, axis = _interior(each), each.var.name.removesuffix("_outer")
            noted = [(var.span, body if var.span == inside else _at_edge(axis, body)) for var, body in pieces]
            result.append(replace(each, body=_branched(each, noted)))
    return tuple(result)


def _needed(block: Block) -> Guard:
    """Tests without which a block does nothing."""
    match block:
        case (If(condition, body, ()),):
            return index.tests_of(condition) + _needed(body)
        case (For(body=body),):
            return _needed(body)
    return ()


def tighten(block: Block) -> Block:
    """Shortens each loop to the trips in which its body can do something."""
    result: list[Stmt] = []
    for each in block:
        if isinstance(each, For) and _is_fixed(each, "serial", "unrolled"):
            span = index.where(_needed(each.body), each.var)
            if span != each.var.span:
                var, body = _narrowed(each, span) if span[0] <= span[1] else (each.var, ())
                result += stmt.loop(var, tighten(body), each.kind)
                continue
        result += stmt.with_blocks(each, tighten)
    return tuple(result)
