"""The comments that say what each part of a kernel does, where several stages share it."""

from codegen.ir import build
from codegen.ir.combiners import Combine, Fold
from codegen.ir.expr import Buffer, Expr, Load, Named, Prim, Var
from codegen.ir.stages import Stage
from codegen.ir.stmt import Block, Comment
from codegen.ir.types import INDEX

MAX_NODES = 20  # of a formula that fits a line


def _short(formula: Expr) -> bool:
    waiting, count = [formula], 0
    while waiting and count <= MAX_NODES:
        waiting += waiting.pop().children
        count += 1
    return count <= MAX_NODES


def _on_tensors(formula: Expr) -> Expr | None:
    """A formula with each element written as its tensor, if it then has no index and is short."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load):
            return Var(node.buffer.tensor, "", node.type, (0, 0))
        return node.value if isinstance(node, Named) else node

    whole = build.rewriter(rule)(formula)
    return whole if _short(whole) and all(node.type != INDEX for node in build.nodes([whole])) else None


def _sources(stage: Stage) -> str:
    *others, last = dict.fromkeys(read.buffer.tensor for read in stage.reads) or ["its position"]
    return f"{', '.join(others)} and {last}" if others else last


def of_tile(cache: Buffer) -> str:
    return f"a tile of {cache.tensor}" + " into shared memory" * (cache.scope == "shared")


def of_copy(cache: Buffer) -> str:
    if cache.scope == "temporary":
        return f"Pack {cache.tensor} in the order in which it is read"
    return f"Copy {of_tile(cache)}"


def of_cache(copy: Stage) -> str:
    (cache,) = copy.outputs
    if not isinstance(copy.stores[0].value, Prim):
        return of_copy(cache)
    return f"Decode {cache.tensor if cache.scope == 'temporary' or not cache.shape else of_tile(cache)}"


def _formula(stage: Stage) -> Expr | None:
    """A reduction's result is written as a function of its terms."""
    value = _on_tensors(stage.stores[0].value) if len(stage.stores) == 1 else None
    if value is None or (reduction := stage.reduction) is None:
        return value
    if isinstance(reduction.combiner, Combine) or (term := _on_tensors(reduction.terms[0])) is None:
        return None
    op = reduction.combiner.op
    names = reduction.combiner.names if isinstance(reduction.combiner, Fold) else (op, f"arg{op[:3]}")
    return build.substituter(
        {x: Named(name, term) for x, name in zip(reduction.results, names, strict=True)}
    )(value)


def of_stage(stage: Stage) -> Comment:
    name = ", ".join(buffer.tensor for buffer in stage.outputs)
    if formula := _formula(stage):
        return Comment(f"Store {name} from" if isinstance(formula, Var) else f"{name} =", formula)
    return Comment(f"Compute {name} from {_sources(stage)}")


def of_terms(stage: Stage) -> Comment:
    """For a part of a reduction's loops."""
    assert stage.reduction
    if not isinstance(stage.reduction.combiner, Combine) and (formula := _on_tensors(stage.terms[0])):
        return Comment(f"Accumulate the {stage.reduction.combiner.names[0]} of", formula)
    return Comment(f"Accumulate {stage.name} from {_sources(stage)}")


def of_guest(stage: Stage) -> Block:
    """A thread's own copy of a cache needs no comment: its name says it all."""
    cache = next((buffer for buffer in stage.outputs if buffer.copy_of), None)
    if cache is None:
        return (of_terms(stage) if stage.reduction and stage.reduction.joined else of_stage(stage),)
    is_own = cache.scope == "local" and all(read.buffer.scope == "shared" for read in stage.reads)
    return () if is_own else (Comment(of_cache(stage)),)
