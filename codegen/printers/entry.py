"""What C and CUDA texts have in common: kernels, and then an entry that finds their memory and calls them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from codegen.ir import index
from codegen.ir.control import Apart, Arm, Region, Repeat
from codegen.ir.expr import Buffer, Expr
from codegen.ir.module import FAULT, Function, Launch, Module
from codegen.passes.memory import scratch_of
from codegen.printers.names import symbol
from codegen.printers.statements import Statements
from codegen.runtime.unit import HEADER_NAME

INCLUDE = f'#include "{HEADER_NAME}"'
_ON_CONSTANTS = (
    "`constants` points to the weights as this schedule packs them, which are not the model's own arrays.",
    "Get them from codegen.packed_constants, or from `exactop emit --bundle`, whose entry checks them.",
)


class ModulePrinter(Statements, ABC):
    exported = ""  # what stands before a definition that the runner looks up

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module, self.entry = module, self.names.reserve(symbol(module.name))
        self.threaded = any(function.is_parallel for function in module.functions)

    @abstractmethod
    def kernel(self, function: Function, name: str) -> None: ...

    @abstractmethod
    def launch(self, function: Function, name: str, arguments: Sequence[str]) -> None: ...

    def flag(self, name: str) -> str:
        """How the entry reads one bool that a kernel has written."""
        return f"*{name}"

    def is_inlined(self) -> bool:
        """Whether the entry holds the loops itself."""
        return False

    def text(self) -> str:
        module, workspace = self.module, self.module.workspace
        sizes = {"bytes": workspace.bytes, "bytes_per_thread": workspace.bytes_per_thread}
        declared = {self.names.reserve(f"{self.entry}_workspace_{what}"): n for what, n in sizes.items() if n}
        self.line(INCLUDE)
        for function in [] if self.is_inlined() else module.functions:
            self.line("")
            self.comment(*function.notes)
            result = next((x.label for x in function.params if x.name == function.name), function.name)
            name = self.names.declare(id(function), f"{result}_kernel")
            with self.names.scope():
                self.kernel(function, name)
        self.line("")
        for name, size in declared.items():
            self.line(f"{self.exported}const int64_t {name} = {size};")
        if declared:
            self.line("")
        self._entry(bool(declared))
        return "\n".join(self.lines) + "\n"

    def _entry(self, has_workspace: bool) -> None:
        module, used = self.module, self.module.used
        extras = {
            "const void *const *constants": module.constants,
            "char *workspace": has_workspace,
            "int32_t threads": self.threaded,
            "int64_t *fault": FAULT in used,
        }
        shared = {buffer for pair in module.in_place.items() for buffer in pair}
        parameters = [
            self.pointer(x, self.declare_buffer(x), written=x.scope == "output", restrict=x not in shared)
            for x in module.inputs + module.outputs
        ]
        parameters += [text for text, needed in extras.items() if needed]
        self.declare_buffer(FAULT)
        if module.constants:
            self.comment(*_ON_CONSTANTS)
        if self.is_inlined():
            self.comment(*module.launches[0].notes)
        with self.braces(f"{self.exported}void {self.entry}({', '.join(parameters)})"):
            self.unused(module.inputs + module.outputs, used)
            self._numbers = {buffer: number for number, buffer in enumerate(module.constants)}
            self._found = set(module.inputs + module.outputs) | {FAULT}
            self.calls()

    def calls(self) -> None:
        self._parts(self.module.parts)

    def _parts(self, parts: Sequence[Region | int], outermost: bool = True) -> None:
        """A pointer is declared before the first call or outermost loop that needs it."""
        for at, part in enumerate(parts):
            control = part.control if isinstance(part, Region) else None
            is_else = isinstance(control, Arm) and at > 0 and control.follows(parts[at - 1])
            if at and outermost and not is_else:
                self.line("")
            for step in _places(parts, at):
                for buffer in (each for each in self.module.launches[step].args if each not in self._found):
                    self._locate(buffer, self._numbers)
                    self._found.add(buffer)
            if isinstance(part, Region):
                self._region(part, is_else)
            elif self.is_inlined():
                self.body(self.module.launches[part].function)
            else:
                self._call(part, self.module.launches[part])

    def _region(self, region: Region, is_else: bool) -> None:
        control = region.control
        flag = self.flag(self.names[control.condition.key]) if control.condition else ""
        if is_else:
            self.lines.pop()
        else:
            self.comment(control.note)
        if isinstance(control, Repeat) and flag:
            self.line(f"int64_t {self.names.declare(control.step.key, control.step.name)} = 0;")
        with self.names.scope():
            if isinstance(control, Arm):
                head = "} else" if is_else else f"if ({'!' * (not control.holds)}{flag})"
            elif isinstance(control, Apart):
                head = f"if ({self.names[control.output.key]} != {self.names[control.input.key]})"
            elif flag:
                step = self.names[control.step.key]
                head = f"for (; {step} < {control.trips} && {flag}; {step}++)"
            else:
                step = self.names.declare(control.step.key, control.step.name)
                head = f"for (int64_t {step} = 0; {step} < {control.trips}; {step}++)"
            with self.braces(head):
                for var, value in self.module.indices(region):
                    self.line(
                        f"const int64_t {self.names.declare(var.key, var.name)} = {self.expr(value).text};"
                    )
                self._parts(region.parts, outermost=False)

    def _pointer(self, buffer: Buffer, offset: Expr) -> str:
        name = self.names[buffer.key]
        return name if offset is index.number(0) else f"{name} + {self.expr(offset).text}"

    def _point(self, buffer: Buffer, name: str, address: str) -> None:
        type = f"{'const ' * (buffer.scope == 'constant')}{self.pointee(buffer)} *"
        self.line(f"{type}{name} = ({type}){address};")

    def _locate(self, buffer: Buffer, constants: dict[Buffer, int]) -> None:
        address = f"constants[{constants[buffer]}]" if buffer in constants else self._address(buffer, False)
        self._point(buffer, self.declare_buffer(buffer), address)

    def _address(self, buffer: Buffer, threaded: bool) -> str:
        workspace = self.module.workspace
        offset = workspace.offsets[buffer]
        terms = [workspace.bytes, offset and f"(int64_t)threads * {offset}"] if threaded else [offset]
        return f"({' + '.join(map(str, ['workspace', *filter(None, terms)]))})" if any(terms) else "workspace"

    def _call(self, step: int, launch: Launch) -> None:
        arguments = [self._pointer(*each) for each in launch.pointers]
        for buffer, threaded in launch.function.scratch:
            own = scratch_of(step, buffer)
            arguments.append(self.names.declare(own.key, f"{buffer.label}_space"))
            self._point(own, arguments[-1], self._address(own, threaded))
        self.launch(launch.function, self.names[id(launch.function)], arguments)


def _places(parts: Sequence[Region | int], at: int) -> Sequence[int]:
    """The launches in a part, and in its `else`."""
    if isinstance(part := parts[at], int):
        return [part]
    after = parts[at + 1] if at + 1 < len(parts) else None
    if isinstance(after, Region) and isinstance(after.control, Arm) and after.control.follows(part):
        return [*part.places, *after.places]
    return part.places
