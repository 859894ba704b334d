"""What nvcc's own code calls, to make a program's kernels and variables known."""

from codegen.emulator.places import plain_name
from codegen.emulator.programs.binaries import Binary
from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.memory import MemoryKind
from codegen.emulator.programs.runtime import Runtime


@call(__cudaRegisterFatBinary="Q")
def _register_binary(runtime: Runtime, wrapper: int) -> int:
    runtime.binaries.append(Binary(wrapper))
    return len(runtime.binaries)


@call(__cudaRegisterFunction="QQQQ")
def _register_function(runtime: Runtime, binary: int, host: int, _: int, name: int) -> None:
    runtime.functions[host] = runtime.binaries[binary - 1], runtime.process.string(name)


@call(__cudaRegisterVar="QQQQ")
def _register_variable(runtime: Runtime, binary: int, host: int, _: int, name: int) -> None:
    runtime.symbols[host] = runtime.binaries[binary - 1], runtime.process.string(name)


@call(__cudaRegisterManagedVar="QQQQiQ")
def _register_managed(
    runtime: Runtime, binary: int, pointer: int, _: int, name: int, __: int, size: int
) -> None:
    owner, symbol = runtime.binaries[binary - 1], runtime.process.string(name)
    allocation = runtime.heap.map(size, MemoryKind.MANAGED, f"the variable {plain_name(symbol)!r}").allocation
    owner.managed[symbol] = allocation
    runtime.symbols[allocation.address] = owner, symbol
    runtime.process.store(pointer, "Q", allocation.address)


@call(__cudaInitModule="Q")
def _load(runtime: Runtime, binary: int) -> int:
    runtime.module(runtime.binaries[binary - 1])
    return True


@call(__cudaGetKernel="QQ", cudaGetKernel="QQ")
def _get_kernel(runtime: Runtime, result: int, function: int) -> None:
    runtime.process.store(result, "Q", function)
