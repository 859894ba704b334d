"""`load_kernel`: a kernel of the user's own C file or shared library."""

import functools
import math
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from codegen.harness.guards import GuardedRunner
from codegen.harness.source.prototypes import Declarations, Parameter
from codegen.printers.names import symbol
from codegen.runtime import cache, host, native
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import BuildError, c_compiler
from codegen.runtime.unit import Unit
from refimpl.errors import Error
from refimpl.graph import Program, Value
from refimpl.graph.dtypes import type_text
from refimpl.graph.float_mode import OwnMode

_FLAGS = ("-O2", "-ffp-contract=off", "-fPIC", "-Werror=implicit-function-declaration")
_EXTRAS = ("workspace", "threads", "fault")  # of our own calling convention
_STORED_AS = {
    "bool": ("uint8", "int8", "char"),
    "int8": ("char",),
    "uint8": ("char",),
    "float16": ("uint16", "int16", "a structure"),
    "bfloat16": ("uint16", "int16", "a structure"),
}


def load_kernel(
    path: str | os.PathLike[str],
    program: Program,
    entry: str | None = None,
    cflags: str | Sequence[str] = (),
) -> Kernel:
    """Your own .c file or shared library as a kernel of `program`, to call, time or `refimpl.check`.

    Its entry takes a pointer or an array for each input and then for each output. By default the entry has
    the program's name, or is the only function that the source exports. Each call runs between guard zones
    and on poisoned outputs, so that an overrun, a changed input or an unwritten element is an error.
    It runs in the floating-point mode that it sets, as -Ofast may, and the caller's mode stays as it is.
    """
    if not isinstance(program, Program):
        raise Error(f"load_kernel(path, program) needs a refimpl.Program, not a {type(program).__name__}.")
    if entry is not None and not (isinstance(entry, str) and entry.isascii() and entry.isidentifier()):
        raise Error(f"entry must be the name of a C function, not {entry!r}.")
    try:
        content = Path(path).read_bytes()
        flags = shlex.split(cflags) if isinstance(cflags, str) else list(map(os.fspath, cflags))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}.") from None
    except (TypeError, ValueError) as error:
        raise Error(f"load_kernel takes a path, and cflags as a string or a list of them: {error}.") from None
    try:
        if Path(path).suffix == ".c":
            source = content.decode("utf-8-sig", errors="replace")
            entry, extras = _read_entry(
                Declarations(_compiled(path, ["-E"], flags).decode(errors="replace")), program, entry
            )
            content = _compiled(path, ["-shared", "-Wl,-Bsymbolic"], [*flags, "-lm"])
        elif not content.startswith(b"\x7fELF"):
            raise Error("it is neither a .c file nor a shared library. Build C++ with -shared -fPIC first.")
        elif flags:
            raise Error("it is compiled already, so cflags can do nothing.")
        else:
            source, entry, extras = "", entry or symbol(program.name), []
        library = cache.keep(content)
        names = [f"tensor_{at}" for at in range(len(program.inputs) + len(program.outputs))] + extras
        with (mode := _mode_of(library)):
            native.open_library(library)
        unit = Unit(program, f"void {entry}({', '.join(names)}) {{}}", "", entry)
        bare = native.load(unit, library, standard=False)
    except Error as error:
        raise type(error)(f"{path}: {error}") from None
    kernel = Kernel(source, GuardedRunner(bare, entry, mode))
    kernel.profile = "default"
    return kernel


@functools.cache
def _mode_of(library: Path) -> OwnMode:
    """It outlives a kernel, as a library that sets a mode when it is loaded is loaded only once."""
    return OwnMode(standard=True)


def _compiled(path: str | os.PathLike[str], step: Sequence[str], flags: Sequence[str]) -> bytes:
    """Compiles in the user's own folder and outside the cache, as the flags may name any file."""
    compiler = c_compiler()
    ours = [*_FLAGS, *native.cpu_flags(host.host_cpu()), *["-fopenmp"] * native.has_openmp(compiler), *step]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        command = [*compiler.command, *ours, os.path.abspath(path), *flags, "-o", str(output)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", text=True
        )
        if done.returncode or not output.exists():
            raise BuildError("\n".join([f"{compiler} cannot compile it:", *done.stderr.splitlines()[:40]]))
        return output.read_bytes()


def _read_entry(declarations: Declarations, program: Program, entry: str | None) -> tuple[str, list[str]]:
    """The entry's name and its extra parameters, once its prototype has been found to fit."""
    exported = declarations.exported
    if entry is None:
        entry = exported[0] if len(exported) == 1 else symbol(program.name)
    if entry not in exported:
        if not exported:
            raise Error(
                "it exports no function. The entry must be defined here, and not be static or inline."
            )
        others = ", ".join(map(repr, exported))
        raise Error(f"it exports no function {entry!r}, but {others}. Name one of those with entry=.")
    parameters, values = declarations.parameters(entry), (*program.inputs, *program.outputs)
    extras = [each.name for each in parameters[len(values) :]]
    if len(parameters) < len(values) or extras != [name for name in _EXTRAS if name in extras]:
        raise Error(
            f"{entry!r} takes ({', '.join(each.text for each in parameters)}), but must take the program's "
            f"inputs and then its outputs: {', '.join(map(repr, values))}."
        )
    for at, (parameter, value) in enumerate(zip(parameters, values, strict=False)):
        kind = "input" if at < len(program.inputs) else "output"
        if misfit := _misfit(parameter, value, kind):
            raise Error(
                f"parameter {at + 1} of {entry!r} is `{parameter.text}`, but it stands for {kind} "
                f"{value.name!r}, which is {type_text(value.dtype, value.shape)}: {misfit}."
            )
    return entry, extras


def _misfit(parameter: Parameter, value: Value, kind: str) -> str | None:
    dtype, sizes = value.dtype.name, parameter.sizes
    if not sizes or not parameter.is_flat:
        return "it must be a pointer to the elements, or an array of them"
    if parameter.element not in (dtype, "void", *_STORED_AS.get(dtype, ())):
        return f"its elements are {parameter.element}"
    if parameter.is_const and kind == "output":
        return "an output cannot be const, and the inputs come first"
    # Each level of the array must span whole axes of the tensor.
    spans = {math.prod(value.shape[axis:]) for axis in range(len(value.shape) + 1)}
    span = 1
    for level, size in reversed(list(enumerate(sizes))):
        if size is None:
            break
        span *= size
        if span not in spans or (level == 0 and span != value.size):
            return "the sizes differ"
    return None
