"""All that the compiler and its tools know of a target, and the targets by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from codegen.ir.module import Module
from codegen.pipeline import Lowered
from codegen.printers.entry import INCLUDE
from codegen.printers.names import symbol
from codegen.runtime import host, library
from codegen.runtime.gpu import Resources
from codegen.runtime.kernel import Kernel
from codegen.runtime.unit import HEADER_NAME, Unit
from codegen.scheduling.machines import CPUS, Machine
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.recipes import constants, fusion
from refimpl.errors import Error
from refimpl.graph import Array, Program
from refimpl.registry import Registry

_TINY = 1000  # elements that are read and written


class Target(ABC):
    """A way to print a plan and to run the text. Users choose one by its `name`.

    A subclass gives the attributes that have no value here, and `print` and `load`.
    """

    name: str
    language: str  # as people call it, and as Pygments does
    suffix: str  # of its goldens
    machine: Machine | None = None  # None for the CPU that `cpu=` names
    takes_schedules = True
    emulates: str | None = None  # the target whose text it runs, if it has none of its own
    is_source = True  # whether a compiler takes the text, and so an edit of it
    has_bundles = False  # whether its text has the entry of docs/bundles.md, which a bundle calls
    is_timed = True  # whether `explain` shows its speed
    toolchain = "the printer and the compiler"  # what is at fault if the last pass leaves the loops right

    helpers = "c"  # which set of the runtime's library the text calls
    header_name, include = HEADER_NAME, INCLUDE
    source_suffixes: tuple[str, ...] = (".c",)  # of the files in a folder that may share its header
    macro = ""  # that only its compiler defines, if it needs its own part of a shared header

    golden_schedules: tuple[str, ...] = ("plain", "tuned")  # unless a case names others
    judged_on: str | None = None  # the target that runs its goldens, if another does
    is_parsed = True  # whether the reader of C can say what kind of change a golden has had
    opening = rf"{INCLUDE}\n\n(// |EXPORT |void |const |static )|// Helpers for "  # how its texts begin

    def machine_for(self, cpu: str | None, scheduled: Machine | None) -> Machine:
        """`scheduled` is the machine that the user's schedule was made for, if there is one."""
        if not self.machine and not cpu and scheduled and not scheduled.is_gpu:
            return scheduled
        return self.machine or CPUS[cpu or host.host_cpu()]

    def tune(self, plan: Plan) -> None:
        """The recipe of the tuned schedule. This much suits any machine, and leaves the loops plain."""
        fusion.choose_strategies(plan)
        constants.before_fusion(plan)
        fusion.fuse_stages(plan)
        constants.after_fusion(plan)

    def lower(self, plan: Plan) -> Lowered:
        return Lowered.of(plan)

    @abstractmethod
    def print(self, module: Module) -> str: ...

    def header(self, text: str) -> str:
        return library.header(self.helpers, text)

    def entry(self, program: Program) -> str:
        """The name of the function that runs the program."""
        return symbol(program.name)

    @abstractmethod
    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        """The runner: builds a text."""

    def profile(self, program: Program) -> str:
        """The profile that its kernel for this program is held to."""
        return "strict"

    def profile_of(self, plan: Plan) -> str:
        """The same, with what a schedule's methods and instructions need allowed."""
        relaxations = {each.relaxation for name in plan.names for each in plan[name].instructions}
        relaxations |= {each.relaxation for each in plan.strategies.values()}
        base = self.profile(plan.program) if plan.is_strict else "default"
        allowed = {""} if plan.is_strict else {"", "tensor-cores"}
        return "+".join([base, *sorted(relaxations - allowed)])

    def tool(self) -> object:
        """The compiler or device that running needs. If it is missing, an Error says how to get it."""
        return None

    def probes(self) -> dict[str, Callable[[], object]]:
        """For `doctor`: by what it shows to work, a trial that describes its tools or raises an Error."""
        return {}

    def vet(self, program: Program, text: str) -> str:
        """What is left unshown when a golden passes. A BuildError refuses the text."""
        return ""

    def resources(self, program: Program, text: Callable[[], str]) -> Sequence[Resources]:
        """What its compiler says of each kernel. An Error says why it cannot be asked."""
        return ()

    def after(self, step: str) -> Target:
        """This target, stopped after a step of the pipeline."""
        raise Error(f"after= picks a step of the target 'loops', and the target is {self.name!r}.")

    def emit(self, plan: Plan, standalone: bool = False) -> str:
        text = self.print(self.lower(plan).module)
        return self.header(text) + text.removeprefix(f"{self.include}\n") if standalone else text

    def unit(self, plan: Plan, source: str | None = None) -> Unit:
        """What the runner builds: the plan's text, or an edit of it."""
        if source is not None and not self.is_source:
            raise Error(
                f"the text of the target {self.name!r} cannot be read back. Edit that of 'c' or 'cuda'."
            )
        return self.unit_of(self.lower(plan), source)

    def unit_of(self, lowered: Lowered, source: str | None = None) -> Unit:
        text = self.print(lowered.module) if source is None else source
        return lowered.unit(text, self.header(text), self.entry(lowered.plan.program), run_at_build_time)

    def compile(self, plan: Plan, source: str | None = None, threads: int | None = None) -> Kernel:
        kernel = self.load(self.unit(plan, source), plan, threads)
        kernel.target, kernel.profile = self.name, self.profile_of(plan)
        return kernel


TARGETS = Registry[str, Target]("target")
T = TypeVar("T", bound=Target)


def register(kind: type[T]) -> type[T]:
    TARGETS.add(kind.name, kind())
    return kind


def run_at_build_time(program: Program) -> Sequence[Array]:
    """The outputs of a program that has no inputs. A few elements are not worth starting a compiler for.

    The kernel that gets them may be held to `strict`, so they are too.
    """
    is_tiny = sum(value.size for node in program.nodes for value in (*node.inputs, *node.outputs)) <= _TINY
    target = TARGETS["loops" if is_tiny else "c"]
    plan = Plan(program, target.machine_for(None, None))
    if not is_tiny:
        target.tune(plan)
    if not plan.is_strict:
        plan = Plan(program, plan.machine)
    results = target.compile(plan)()
    return results if isinstance(results, tuple) else [results]


def target_named(name: object, *, printing: bool = False) -> Target:
    """With `printing`, only a target that has a text of its own."""
    legal = [each.name for each in TARGETS.values() if not (printing and each.emulates)]
    if name not in legal:
        misplaced = hasattr(name, "directives") or name in ("plain", "tuned")
        hint = " A schedule comes after the target." * misplaced
        raise Error(f"target must be one of {listed(legal)}, not {name!r}.{hint}")
    return TARGETS[str(name)]
