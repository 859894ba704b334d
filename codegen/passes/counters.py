"""Gives each loop a counter of its own, under the name that a reader would give it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from codegen.ir import build, stmt
from codegen.ir.expr import Var
from codegen.ir.stmt import BLOCK_AXES, THREAD_AXES, Block, Declare, For, Stmt
from codegen.ir.types import INDEX

_SPLIT = re.compile(r"(.+?)((?:_outer|_inner)*)", re.DOTALL)


def splits(name: str) -> tuple[str, list[str]]:
    """The loop that a loop is a part of, and which part it is at each split: "outer" or "inner"."""
    match = _SPLIT.fullmatch(name)
    return (match[1], match[2].split("_")[1:]) if match else (name, [])


def _counter_name(loop: For) -> str:
    """A loop that is all that is left of an axis takes its name. One that was split twice gets one word."""
    name = loop.var.name
    if loop.kind in THREAD_AXES:
        return name
    for axis in stmt.axes_in(loop.body):
        if isinstance(axis.value, Var) and axis.value.key == loop.var.key and name.startswith(axis.name):
            name = axis.name
    whole, parts = splits(name)
    if loop.kind in BLOCK_AXES and "_inner" in whole:  # the parts of several tiled loops, fused
        return "block"
    if loop.kind in BLOCK_AXES and parts == ["outer"]:
        return f"{whole}_block"
    return name if len(parts) < 2 else f"{whole}_middle" if len(set(parts)) > 1 else f"{whole}_{parts[0]}most"


def _with_own_counters(
    block: Block, outer: Mapping[tuple[str, str], Var], seen: Counter[tuple[str, str]]
) -> Block:
    """Makes each loop and declaration bind a variable of its own, which has one range wherever it is used."""

    def knowing(known: Mapping[tuple[str, str], Var]) -> build.Rule:
        return build.rewriter(lambda node: known.get(node.key, node) if isinstance(node, Var) else node)

    known, rule, result = dict(outer), knowing(outer), list[Stmt]()
    for old in block:
        each, inner = stmt.rewrite_own(old, rule), known
        if isinstance(each, For) or (isinstance(each, Declare) and each.var.type == INDEX):
            var = each.var
            name = _counter_name(each) if isinstance(each, For) else var.name
            seen[name, var.owner] += 1
            own = Var(name, var.owner + "'" * (seen[name, var.owner] - 1), INDEX, var.span)
            each, inner = replace(each, var=own), {**known, var.key: own}
            if isinstance(each, Declare):
                known, rule = inner, knowing(inner)
        result += stmt.with_blocks(each, partial(_with_own_counters, outer=inner, seen=seen))
    return tuple(result)


def own_counters(block: Block) -> Block:
    return _with_own_counters(block, {}, Counter())
