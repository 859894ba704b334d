"""The directive that takes arithmetic on constants out of the kernels."""

from dataclasses import replace

from codegen.ir import build
from codegen.ir.expr import Buffer, Expr, Load
from codegen.ir.stages import Stage
from codegen.scheduling.plan import Plan, directive, listed
from refimpl.errors import Error


def is_fixed(plan: Plan, stage: Stage) -> bool:
    """Whether it gives only values that no input affects, and that stay inside the program."""
    return all(each.scope == "temporary" and each.name in plan.tensors.fixed for each in stage.outputs)


def _drop(plan: Plan, buffers: tuple[Buffer, ...]) -> None:
    """Removes the stages that write some buffers, and all that only those stages needed."""
    doomed = plan.writers(buffers)
    while doomed:
        if (stage := doomed.pop()).name in plan:
            plan.remove(stage.name)
            for maker in plan.writers(read.buffer for read in stage.reads):
                is_idle = not (plan.readers(maker) or plan.guests(maker))
                doomed += [maker] * (is_idle and all(each.scope != "output" for each in maker.outputs))


@directive
def precompute(plan: Plan, stage: str, /) -> None:
    """Makes a constant of a stage that depends on no input. It is computed once, at build time.

    The host computes it, whatever the target, so its rounding may differ from the plain schedule's.

    Before:

        constant w: float32[8]
        temporary t: float32[8]
        for i in 0..8:
          t[i] = exp(w[i])
        for i in 0..8:
          y[i] = x[i] * t[i]

    After `precompute("t")`:

        constant t: float32[8]
        for i in 0..8:
          y[i] = x[i] * t[i]
    """
    found = plan[stage]
    if not is_fixed(plan, found):
        legal = listed(name for name in plan.names if is_fixed(plan, plan[name]))
        raise Error(
            f"cannot precompute {stage!r}: it must be an op's result that depends on no input, and is no "
            f"output of the program. Those that are: {legal}."
        )
    readers = plan.readers(found)
    if any(x.computed_at or plan.guests(x) or x.prefetches for x in (found, *readers)):
        raise Error(
            f"cannot precompute {stage!r}: it or a reader shares loops, or prefetches. Do this first."
        )

    def constant(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer in found.outputs:
            buffer = replace(node.buffer, scope="constant", order=())
            return build.load(buffer, node.indices, node.guard, node.fill)
        return node

    _drop(plan, found.outputs)
    for reader in readers:
        if reader.name in plan:
            plan.put(reader.rewritten(build.rewriter(constant)))
