"""The compiler's targets as backends."""

from contextlib import suppress
from dataclasses import dataclass

from codegen import api
from codegen.api import Kernel, Schedule
from codegen.schedules import plan_of
from codegen.targets import TARGETS, target_named
from refimpl.errors import Error, Unsupported
from refimpl.graph import Program


@dataclass(frozen=True)
class Compiled:
    """`codegen.compile` with these arguments. A machine without the target's tools cannot judge it."""

    target: str
    schedule: str | Schedule = "tuned"
    cpu: str | None = None
    threads: int | None = None
    source: str | None = None

    def profile(self, program: Program) -> str:
        """That of its kernel, which depends on the schedule."""
        target = target_named(self.target)
        if target.takes_schedules:
            with suppress(Error):  # `prepare` reports it
                return target.profile_of(
                    plan_of(api.schedule(program, self.target, self.schedule, cpu=self.cpu))
                )
        return target.profile(program)

    @property
    def keeps_sizes(self) -> bool:
        """Whether it holds a text or a schedule that fits only one program."""
        return self.source is not None or not isinstance(self.schedule, str)

    def prepare(self, program: Program) -> Kernel:
        target = target_named(self.target)
        try:
            target.tool()
        except Error as error:
            raise Unsupported(str(error)) from None
        return api.compile(
            program, self.target, self.schedule, cpu=self.cpu, threads=self.threads, source=self.source
        )


def more_backends() -> dict[str, Compiled]:
    """refimpl asks here for a name that has no entry point, so a new target needs none."""
    return {name: Compiled(name) for name in TARGETS}


C, CUDA, CUDA_EMULATED, LOOPS, CINN = map(Compiled, ["c", "cuda", "cuda-emulated", "loops", "cinn"])
