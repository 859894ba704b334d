"""What C and CUDA texts have in common: kernels, and then an entry that finds their memory and calls them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from codegen.ir.expr import Buffer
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
        parameters = self.parameters(module.inputs + module.outputs, set(module.outputs))
        parameters += [text for text, needed in extras.items() if needed]
        self.declare_buffer(FAULT)
        if module.constants:
            self.comment(*_ON_CONSTANTS)
        if self.is_inlined():
            self.comment(*module.launches[0].notes)
        with self.braces(f"{self.exported}void {self.entry}({', '.join(parameters)})"):
            self.unused(module.inputs + module.outputs, used)
            numbers = {buffer: number for number, buffer in enumerate(module.constants)}
            found = set(module.inputs + module.outputs) | {FAULT}
            for step, launch in enumerate(module.launches):
                if step:
                    self.line("")
                for buffer in (each for each in launch.args if each not in found):
                    self._locate(buffer, numbers)
                found.update(launch.args)
                if self.is_inlined():
                    self.body(launch.function)
                else:
                    self._call(step, launch)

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
        arguments = [self.names[buffer.key] for buffer in launch.args]
        for buffer, threaded in launch.function.scratch:
            own = scratch_of(step, buffer)
            arguments.append(self.names.declare(own.key, f"{buffer.label}_space"))
            self._point(own, arguments[-1], self._address(own, threaded))
        self.launch(launch.function, self.names[id(launch.function)], arguments)
