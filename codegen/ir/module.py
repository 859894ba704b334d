"""A whole program as loops: its kernels, the order in which they are called, and their memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from codegen.ir import index, stmt
from codegen.ir.control import Apart, Region, Repeat, Within, regions
from codegen.ir.expr import Affine, Buffer, Expr, Load, Var
from codegen.ir.stmt import Block, For
from codegen.ir.types import INDEX

FAULT = Buffer("fault", "int64", (2,), "fault")  # the number of the check that failed, and the bad value


@dataclass(frozen=True)
class Function:
    """A kernel. `scratch` are its local buffers that are too large for the stack.

    Each comes from the workspace, and with True beside it there is one for every thread.
    """

    name: str
    params: tuple[Buffer, ...]
    body: Block
    notes: tuple[str, ...] = ()
    scratch: tuple[tuple[Buffer, bool], ...] = ()

    @property
    def is_parallel(self) -> bool:
        return any(isinstance(each, For) and each.kind == "parallel" for each in stmt.walk(self.body))

    @property
    def needs_wide_indices(self) -> bool:
        """Whether any index, or any partial sum of one, might not fit 32 bits."""
        for node in stmt.nodes(self.body):
            terms = node.terms if isinstance(node, Affine) else ((node, 1),) if node.type == INDEX else ()
            reach = sum(abs(times) * max(map(abs, atom.span)) for atom, times in terms)
            reach += abs(node.offset) if isinstance(node, Affine) else 0
            if reach >= 2**31 - 2**16 or (isinstance(node, Load) and node.buffer.size >= 2**31):
                return True
        return False


@dataclass(frozen=True)
class Launch:
    """One call of a kernel. Identical layers share a function, and hand it their own buffers.

    In or after a loop, it may be handed a part of a buffer, from an offset that the loop's step gives.
    """

    function: Function
    args: tuple[Buffer, ...]
    notes: tuple[str, ...] = ()
    within: Within = ()
    offsets: tuple[Expr, ...] = ()  # in elements, for all its arguments or for none
    stage: str = ""  # that it computes

    @property
    def pointers(self) -> list[tuple[Buffer, Expr]]:
        return list(zip(self.args, self.offsets or [index.number(0)] * len(self.args), strict=True))


@dataclass(frozen=True)
class Workspace:
    """Where temporaries lie, in bytes. A kernel's per-thread buffers follow all that is shared."""

    offsets: Mapping[Buffer, int]
    bytes: int = 0
    bytes_per_thread: int = 0


@dataclass(frozen=True)
class Module:
    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
    workspace: Workspace

    @property
    def functions(self) -> list[Function]:
        return list({id(each.function): each.function for each in self.launches}.values())

    @property
    def parts(self) -> tuple[Region | int, ...]:
        """The places of its launches, inside their loops and branches."""
        return regions([each.within for each in self.launches])

    @property
    def in_place(self) -> dict[Buffer, Buffer]:
        """The outputs that may lie in an input's memory, with that input. Nothing reads it after its copy."""
        last = {buffer: at for at, launch in enumerate(self.launches) for buffer in launch.args}
        copies = {x: at for at, each in enumerate(self.launches) for x in each.within if isinstance(x, Apart)}
        return {x.output: x.input for x, at in copies.items() if last.get(x.input, at) <= at}

    def indices(self, region: Region) -> list[tuple[Var, Expr]]:
        """Those of a loop's that its launches use."""
        used = {var for at in region.places for offset in self.launches[at].offsets for var in offset.vars}
        return (
            [each for each in region.control.indices if each[0] in used]
            if isinstance(region.control, Repeat)
            else []
        )

    def with_functions(self, change: Callable[[Function], Function]) -> "Module":
        """Launches that shared a function still do."""
        new = {id(each): change(each) for each in self.functions}
        return replace(self, launches=tuple(replace(x, function=new[id(x.function)]) for x in self.launches))

    @property
    def used(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for each in self.launches for buffer in each.args))

    @property
    def constants(self) -> list[Buffer]:
        return [buffer for buffer in self.used if buffer.scope == "constant"]


def bound_extents(function: Function) -> dict[str, int]:
    """The launch shape of a GPU kernel: the extent of each axis that one of its loops is bound to."""
    extents = dict.fromkeys(stmt.GPU_AXES, 1)
    for each in stmt.walk(function.body):
        if isinstance(each, For) and each.kind in extents:
            extents[each.kind] = max(extents[each.kind], each.stop.span[1])
    return extents
