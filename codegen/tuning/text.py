"""A tuned schedule as a Python file, which `--schedule` and golden cases take."""

from codegen.scheduling.plan import Plan
from codegen.targets import target_for
from codegen.tuning.search import Tuned
from refimpl.graph.dtypes import type_text


def _kernel_of(plan: Plan, stage: str) -> str | None:
    return plan.kernel_of(stage) if stage in plan else None


def schedule_text(tuned: Tuned, where: str) -> str:
    """Names from the model are written by `repr`, in comments too."""
    plan, machine = tuned.plan, tuned.plan.machine
    cpu = "" if machine.is_gpu else f", cpu={machine.name!r}"
    lines = [
        f"# A schedule of {plan.program.name!r}, from `exactop tune` on {where}. Its inputs are:",
        *(f"#   {value.name!r}: {type_text(value.dtype, value.shape)}" for value in plan.program.inputs),
        f"# It was {tuned.default_seconds / tuned.seconds:.2f} times as fast as the default schedule."
        if tuned.gains
        else "# It is the default schedule, as nothing faster was found.",
        "",
        "import codegen",
        "",
        "",
        "def schedule(program):",
        f"    steps = codegen.schedule(program, target={target_for(machine).name!r}{cpu}, start='plain')",
    ]
    last = None
    for directive in plan.directives:
        is_fusion = directive.name in ("use_strategy", "precompute", "inline")
        kernel = (not is_fusion and _kernel_of(plan, directive.args[0])) or last
        if kernel and kernel != last:
            gain = f": {tuned.gains[kernel]:.2f} times as fast as by default" if kernel in tuned.gains else ""
            lines += ["", f"    # {kernel!r}{gain}"]
        lines.append(f"    steps = steps.{directive}")
        last = kernel
    return "\n".join([*lines, "    return steps", ""])
