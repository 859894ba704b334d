"""The tuned schedule. Recipes choose directives from a stage's pattern and sizes, and from the machine."""

from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu, fusion, gpu


def tune(plan: Plan) -> None:
    fusion.choose_strategies(plan)
    fusion.fuse_stages(plan)
    (cpu if plan.machine.target == "c" else gpu).tune(plan)
