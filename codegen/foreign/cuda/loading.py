"""From a CUDA or PTX file to a kernel of a program."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from codegen.emulator import Device
from codegen.foreign.cuda import entries, gpu, sources
from codegen.foreign.cuda.device_code import compile_device_code
from codegen.foreign.cuda.runners import Geometry, GuardedEmulation, GuardedLaunch, KernelEntry
from codegen.foreign.signatures import Given, arguments
from codegen.printers.names import symbol
from codegen.runtime import cache
from codegen.runtime.gpu.nvcc import Resources, build_cubin, nvcc
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import BuildError
from refimpl.errors import Error
from refimpl.graph import Program

_EXPRESSION = re.compile(r"[\w$:]+(?:\s*<[\w\s:<>,()*+/.&|-]*>)?", re.ASCII)
_ARCHITECTURE = re.compile(r"-arch|--gpu-architecture|--?gen(?:erate-)?code")


def load(
    path: Path,
    program: Program,
    entry: str | None,
    flags: Sequence[str],
    args: Sequence[Given] | None,
    geometry: Geometry,
    target: str | None,
    timeout: float | None,
    device: Device | None = None,
) -> Kernel:
    """`device` is the emulator's, if it is to have other settings than the usual."""
    if target not in (None, "cuda-emulated", "cuda"):
        raise Error(f"target must be 'cuda-emulated' or 'cuda', not {target!r}.")
    if entry is not None and not (isinstance(entry, str) and _EXPRESSION.fullmatch(entry)):
        raise Error(f"entry must name a kernel, as 'scale' or 'rows<32>' does, not {entry!r}.")
    architecture = gpu.architecture() if target == "cuda" else None
    if path.suffix == ".ptx":
        if flags:
            raise Error("it is compiled already, so cflags can do nothing.")
        source, texts = sources.read(path), dict[str, str]()
        ptx, found = source, list[str]()
    else:
        texts = sources.gather(path, sources.search_path(flags))
        source, entry = next(iter(texts.values())), _named(sources.kernels(texts), program, entry)
        ptx, found = _compiled(texts, flags, entry, architecture)
    if not (heads := entries.heads(ptx)):
        raise Error("it has no kernel: PTX declares one with `.entry`.")
    if not found:
        entry = entry or (next(iter(heads)) if len(heads) == 1 else symbol(program.name))
        found = [entries.choose(list(heads), entry)]
    if found[0] not in heads:
        raise Error(f"{entry!r} is not a kernel that the file defines. A kernel is marked __global__.")
    head, name = heads[found[0]], entries.written_name(found[0])
    passed = arguments(program, name, entries.parameters(head, found[-1]), args)
    chosen = KernelEntry(name, found[0], ptx, entries.variables(head), geometry)
    if architecture:
        return Kernel(source, GuardedLaunch(program, chosen, passed, _cubin(ptx, architecture), timeout))
    return Kernel(source, GuardedEmulation(program, chosen, passed, texts, device))


def resources(
    path: Path, program: Program, entry: str | None, flags: str | Sequence[str], architecture: str = "sm_90"
) -> list[Resources]:
    """What nvcc says of a kernel that `load` has taken. It needs no GPU."""
    words = shlex.split(flags) if isinstance(flags, str) else list(map(str, flags))
    if path.suffix == ".ptx":
        ptx, found = sources.read(path), list[str]()
    else:
        texts = sources.gather(path, sources.search_path(words))
        entry = _named(sources.kernels(texts), program, entry)
        ptx, found = _compiled(texts, words, entry, architecture)
    heads = list(entries.heads(ptx))
    chosen = (
        found or (heads if len(heads) == 1 else [entries.choose(heads, entry or symbol(program.name))])
    )[0]
    cubin = build_cubin({"kernel.ptx": ptx}, "kernel.ptx", architecture)
    return [each for each in cubin.resources if each.kernel == chosen]


def _named(kernels: Mapping[str, bool], program: Program, entry: str | None) -> str:
    """The compiler judges any other name, as a macro may have written that kernel."""
    if entry is None:
        entry = next(iter(kernels)) if len(kernels) == 1 else symbol(program.name)
        if entry not in kernels:
            has = f"the kernels {', '.join(map(repr, kernels))}" if kernels else "no __global__ function"
            raise Error(f"it has {has}. Name the kernel with entry=.")
    if kernels.get(entry):
        raise Error(f"{entry!r} is a template. Give its arguments too, as in entry='{entry}<32>'.")
    return entry


def _compiled(
    texts: Mapping[str, str], flags: Sequence[str], entry: str, architecture: str | None
) -> tuple[str, list[str]]:
    """The PTX, with the symbols of the entry and of its probe if the compiler can tell them."""

    def attempt(*expressions: str) -> tuple[str, list[str]]:
        if architecture:
            return _by_nvcc(next(iter(texts)), flags, expressions, architecture)
        compiled = compile_device_code(texts, flags, entries.PROBE_TEXT, expressions)
        return compiled.ptx, list(compiled.symbols.values())

    try:
        return attempt() if entry.startswith("_Z") else attempt(entry, f"{entries.PROBE}<decltype({entry})>")
    except BuildError as error:
        known, bare = sources.kernels(texts), entry.partition("<")[0].strip()
        if "cannot determine which instance of overloaded function" in str(error):
            return attempt()  # it may share its name with a function such as `norm`
        if known and bare not in known and f'identifier "{bare}" is undefined' in str(error):
            raise Error(f"it has no kernel {bare!r}, but {', '.join(map(repr, known))}.") from None
        raise


def _by_nvcc(
    file: str, flags: Sequence[str], expressions: Sequence[str], architecture: str
) -> tuple[str, list[str]]:
    """The PTX, and the symbol of each expression. A table of their addresses makes nvcc name them."""
    addresses = "".join(f"(const void *){each}, " for each in expressions)
    text = (
        f'#include "{file}"\n{entries.PROBE_TEXT}__device__ const void *exactop_table[] = {{{addresses}0}};\n'
    )
    ours = [] if any(map(_ARCHITECTURE.match, flags)) else [f"-arch={architecture}"]
    ptx = _nvcc(text, [*ours, *flags])
    table = re.search(r"^.*\bexactop_table\b.*\n", ptx, re.MULTILINE)
    assert table
    return ptx.replace(table[0], ""), re.findall(r"[A-Za-z_][\w$]*", table[0].partition("=")[2])


def _nvcc(text: str, flags: Sequence[str]) -> str:
    """Compiles in the user's own folder and outside the cache, as the flags may name any file."""
    compiler = nvcc()
    with tempfile.TemporaryDirectory() as folder:
        given, output = Path(folder, "kernel.cu"), Path(folder, "output")
        given.write_text(text, "utf-8", errors="surrogateescape")
        command = [
            *compiler.command,
            "-ptx",
            "--expt-relaxed-constexpr",
            *flags,
            str(given),
            "-o",
            str(output),
        ]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", text=True
        )
        if done.returncode or not output.exists():
            raise BuildError("\n".join([f"{compiler} cannot compile it:", *done.stderr.splitlines()[:40]]))
        return output.read_text("utf-8", errors="replace")


def _cubin(ptx: str, architecture: str) -> bytes:
    special = re.search(rf"\.target\s+({architecture}[af])\b", ptx)
    request = (
        {"kernel.ptx": ptx},
        ["-cubin", f"-arch={special[1] if special else architecture}", "kernel.ptx"],
    )
    compiler = nvcc()
    return cache.content(
        cache.fetch(compiler.key(*request), lambda folder: compiler.run(folder, *request)[0])
    )
