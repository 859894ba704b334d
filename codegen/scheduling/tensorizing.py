"""The directive that replaces a nest of loops by an instruction, and the rules by which the two match."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import build
from codegen.ir.expr import Const, Expr, Load, Named, Prim, Var
from codegen.ir.instructions import INSTRUCTIONS, Instruction
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import BLOCK_AXES
from codegen.ir.types import Type
from codegen.scheduling import binding
from codegen.scheduling.loops import pinned, refusal
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan, directive, listed, position_of
from codegen.scheduling.reductions import is_sum_of_products


def _keeps_values(source: Type, to: Type) -> bool:
    if source.is_float or to.is_float:
        return source.is_float and to.is_float and source.bits < to.bits
    return to.least <= source.least and source.greatest <= to.greatest


def narrowed(factor: Expr, type: Type) -> Expr | None:
    """A factor as it was before it was widened from a type, if it was."""
    match factor:
        case _ if factor.type == type:
            return factor
        case Const(0):
            return build.const(0, type)
        case Named(_, value):
            return narrowed(value, type)
        case Prim("cast", (value,)) if _keeps_values(value.type, factor.type):
            return narrowed(value, type)
        case Load() if factor.type.dtype in ("int8", "uint8") and type.dtype == "int16":
            return build.cast(factor, type)  # a CPU widens bytes as it loads them
        case Prim("select", (Prim("inside", tests), value, Const(0))) if inner := narrowed(value, type):
            return build.guarded(inner, tests, build.const(0, type))
    return None


def _can_sum(instruction: Instruction, total: Type) -> bool:
    """Integers wrap, so a narrower sum is the low bits of a wider one."""
    own = instruction.c.type
    return total == own or not (total.is_float or own.is_float or total.bits > own.bits)


def factors(instruction: Instruction, a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
    """Two factors in the instruction's types, if it can sum their products."""
    left, right = narrowed(a, instruction.a.type), narrowed(b, instruction.b.type)
    return (left, right) if left and right and _can_sum(instruction, a.type) else None


def takes_weights(plan: Plan, instruction: Instruction, factor: Expr) -> bool:
    """Whether its second factor is within the instruction's limit. Only a constant can be known to be."""
    data = None
    if isinstance(factor, Load) and factor.fill in (None, build.const(0, factor.type)):
        if copy := plan.packed.get(factor.buffer.name):
            return takes_weights(plan, instruction, copy.stores[0].value)
        data = plan.tensors.fixed[factor.buffer.name].data if factor.buffer.scope == "constant" else None
    return instruction.takes(data)


def offered(machine: Machine) -> list[Instruction]:
    return [each for each in INSTRUCTIONS.values() if machine.name in each.machines]


def instruction_for(machine: Machine, a: Expr, b: Expr) -> Instruction | None:
    """The first that takes these factors, in this order, and keeps all their bits."""
    return next((x for x in offered(machine) if not x.by_name_only and factors(x, a, b)), None)


def _described(loops: Sequence[Loop]) -> str:
    return ", ".join(f"{x.name!r} of {x.extent}" + " over terms" * (x.role == "reduce") for x in loops)


def _paired(instruction: Instruction, loops: Sequence[Loop]) -> list[dict[str, Loop]]:
    """Each way to take some loops for the instruction's own."""
    wanted = [(extent, "reduce" if name == "k" else "spatial") for name, extent in instruction.loops.items()]
    orders = itertools.permutations(loops) if len(loops) == len(wanted) else ()
    fitting = (order for order in orders if [(x.extent, x.role) for x in order] == wanted)
    return [dict(zip(instruction.loops, order, strict=True)) for order in fitting]


def _stray(instruction: Instruction, loops: dict[str, Loop], pair: Sequence[Expr]) -> str:
    """Why two factors are not read as the instruction's operands are."""
    for fragment, factor in zip((instruction.a, instruction.b), pair, strict=True):
        for name, loop in loops.items():
            if name not in fragment.loops and loop.var in factor.vars:
                tensors = listed(dict.fromkeys(read.buffer.name for read in build.loads([factor])))
                own = listed(loops[each].name for each in fragment.loops)
                return f"the factor that reads {tensors} may change with {own}, but not with {loop.name!r}"
    return ""


def _replaced(stage: Stage, instruction: Instruction, loops: dict[str, Loop], pair: Sequence[Expr]) -> Stage:
    assert stage.reduction
    (old,), total = stage.reduction.results, instruction.c.type
    new = Var(old.name, old.owner, total, old.span)
    stage = stage.rewritten(build.substituter({old: build.cast(new, old.type)}))
    assert stage.reduction
    term = build.cast(pair[0], total) * build.cast(pair[1], total)
    reduction = replace(
        stage.reduction, terms=(term,), results=(new,), any_order=True, instruction=instruction.name
    )
    own = [replace(loops[name], kind="tensorized") for name in instruction.order]
    return replace(stage, loops=(*stage.loops[: -len(own)], *own), reduction=reduction)


def _matched(plan: Plan, stage: Stage, loops: Sequence[Loop], instruction: Instruction) -> Stage | str:
    """The stage with the instruction in it, or else how the two differ."""
    term = stage.terms[0]
    pairs = [x for a, b in itertools.permutations(term.children) if (x := factors(instruction, a, b))]
    if not pairs:
        a, b, c = (each.type for each in (instruction.a, instruction.b, instruction.c))
        return f"{instruction.name} sums {a} × {b} in {c}, and the stage sums {_types(term)} in {term.type}"
    if not (pairs := [pair for pair in pairs if takes_weights(plan, instruction, pair[1])]):
        limit = instruction.b_limit
        return f"{instruction.name} is exact only if its second factor is a constant from -{limit} to {limit}"
    strays = []
    for own, pair in itertools.product(_paired(instruction, loops), pairs):
        if not (stray := _stray(instruction, own, pair)):
            return _replaced(stage, instruction, own, pair)
        strays.append(stray)
    unlike = (
        f"{instruction.name} equals loops of {' × '.join(map(str, instruction.loops.values()))}, the last "
        f"over terms, and the loops from there in are {_described(loops)}. Split and reorder them to match"
    )
    return next(iter(strays), unlike)


def _types(term: Expr) -> str:
    def narrowest(factor: Expr) -> Type:
        types = (node.type for node in build.nodes([factor]) if narrowed(factor, node.type))
        return min(types, key=lambda type: type.bits)

    return " × ".join(str(narrowest(each)) for each in term.children)


def _obstacle(plan: Plan, stage: Stage, at: int) -> str | None:
    """Why no instruction at all can stand for the loops from one inward."""
    if not is_sum_of_products(stage) or not stage.reduction:
        return "it is not a sum of products. If another stage makes the products, inline it first."
    if stage.reduction.joined or any(x.reduction and x.reduction.joined for x in plan.guests(stage)):
        return "it shares reduction loops with another stage. Leave out that compute_at."
    if at < pinned(plan, stage):
        return "something is placed inside it. Place that in a loop further out."
    if taken := [x for x in stage.loops[at:] if x.kind not in ("serial", "unrolled")]:
        return f"its loop {taken[0].name!r} is already {taken[0].kind}."
    spatial = {loop.var for loop in stage.loops if loop.role == "spatial" and loop.kind not in BLOCK_AXES}
    if any(spatial & test.vars for test in stage.reduction.guard):
        return "each result skips terms of its own. Use a strategy that has them all, such as 'direct'."
    return None


@directive
def tensorize(plan: Plan, stage: str, loop: str, /, instruction: str | None = None) -> None:
    """Replaces a loop and those inside it by one instruction that means the same.

    By default that is the one whose types and extents match. "mma_m16n8k8_tf32", which rounds float32 factors
    to 11 bits, must be named. On a GPU the 32 threads of a warp issue it together, so it takes "threadIdx.x".
    The unrolled loops just outside it share the fragments that they have in common.

    Before:

        for i in 0..16:
          for j in 0..8:
            ...
            for k in 0..16:
              sum = sum + float32(a[i, k]) * float32(b[k, j])
            y[i, j] = float16(sum)

    After `tensorize("y", "i")`:

        ...
        threadIdx.x for lane in 0..32:
          ...
          mma_m16n8k16_f16(sum, a_fragment, b_fragment)
        ...
    """
    found, known = plan[stage], offered(plan.machine)
    at = position_of(found, loop)
    legal = f"The instructions of {plan.machine.name} are {listed((x.name for x in known), 32)}."
    if not known or instruction not in (None, *(each.name for each in known)):
        named = f"there is no {instruction!r}. " * bool(instruction)
        raise refusal("tensorize", found, loop, named + (legal if named else "no instruction fits. " + legal))
    if reason := _obstacle(plan, found, at):
        raise refusal("tensorize", found, loop, reason)
    a, b = found.terms[0].children
    suited = [each for each in known if factors(each, a, b) or factors(each, b, a)]
    tried = [INSTRUCTIONS[instruction]] if instruction else [x for x in suited if not x.by_name_only]
    outcomes = [_matched(plan, found, found.loops[at:], each) for each in tried]
    if done := next((each for each in outcomes if isinstance(each, Stage)), None):
        plan.put(done)
        return binding.check_kernel(plan, plan.root(done)) if plan.machine.is_gpu else None
    reason = str(outcomes[-1]) if outcomes else f"no instruction sums {_types(found.terms[0])} without loss"
    others = [] if any(each in suited for each in tried) else [each.name for each in suited]
    advice = f" For these types, name {listed(others)}." if others else "" if suited else f" {legal}"
    raise refusal("tensorize", found, loop, f"{reason}.{advice}")
