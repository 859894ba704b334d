"""Turns a kernel, and the functions that it may call, into the records that the machine runs.

Every operand becomes a number: a register counts up from 1, a constant down from -1, and 0 takes what is
thrown away. What is neither, as `%tid.x` or `!%p`, is first put in a register by an instruction of its own.
"""

import math
import re
from array import array
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from codegen.emulator import encoding, flow, syntax
from codegen.emulator.instructions import SPECIAL_REGISTERS, InstructionRow, Mnemonic, form_of
from codegen.emulator.places import Location, Sources, plain_name
from codegen.emulator.syntax import Arguments, MemoryOperand, Negation, Operand, Pair, Sum, Variable, Vector
from refimpl.errors import Error, Unsupported

_SINK = 0
_PARAMETERS, _LOCALS = (
    encoding.window(encoding.FIRST_FRAME_WINDOW + at) for at in (0, 1)
)  # of the first frame
_LIBRARY = ("vprintf", "__assertfail")
_MAX_LOCAL_BYTES = 512 << 10
_MAX_INSTRUCTIONS = 1 << 20  # the checker keeps an instruction's number in 20 bits

# Where cooperative groups keep the barriers of tiles that are wider than a warp.
RESERVED = Variable("%reserved_smem_offset_1", "shared", "b8", 1, encoding.RESERVED_SHARED, 16, 0, False, ())


class Field(NamedTuple):
    """Where a variable lies among its neighbours."""

    name: str
    offset: int
    size: int


@dataclass(frozen=True)
class Assembly:
    instructions: bytes
    operands: bytes
    constants: bytes
    functions: bytes
    places: list[Location]  # of each instruction
    shared: list[Field]  # the arrays of a fixed size
    dynamic_shared: Field  # what comes after them. The launch gives its size


@dataclass
class _Operation:
    meaning: str
    modifiers: frozenset[str]
    types: tuple[str, ...]
    place: Location
    guard: int = 0
    negated: bool = False
    operands: list[int] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    targets: list["_JumpTarget"] = field(default_factory=list)
    order: int = 0


@dataclass
class _JumpTarget:
    at: int = 0


@dataclass
class _Registers:
    """A declaration. Registers get their numbers when they are first used."""

    count: int
    is_predicate: bool
    numbers: dict[str, int] = field(default_factory=dict)


class _InFrame(NamedTuple):
    address: int  # in the first frame
    offset: int
    size: int


_Meaning = _Registers | _JumpTarget | _InFrame | Variable | syntax.Targets | int


def packed(variables: Iterable[Variable], start: int = 0) -> list[Field]:
    fields = []
    for variable in variables:
        start += -start % variable.alignment
        fields.append(Field(variable.name, start, variable.size))
        start += variable.size
    return fields


def end_of(fields: list[Field]) -> int:
    return fields[-1].offset + fields[-1].size if fields else 0


def assemble(unit: syntax.PtxFile, kernel: str, addresses: Mapping[str, int], sources: Sources) -> Assembly:
    """`addresses` has those of the module's variables in global and constant memory, and of its functions."""
    return _Linker(unit, addresses, sources, kernel).link()


class _Linker:
    def __init__(
        self, unit: syntax.PtxFile, addresses: Mapping[str, int], sources: Sources, kernel: str
    ) -> None:
        self.unit, self.addresses, self.sources = unit, addresses, sources
        self.needed = [kernel]
        self.code: list[_Operation] = []
        self.constants: dict[int | tuple[Variable, int], int] = {}  # a shared array is placed at the end
        self.declared = [each for each in unit.variables.values() if each.space == "shared"] + [RESERVED]

    def constant(self, value: int | tuple[Variable, int]) -> int:
        return self.constants.setdefault(value, ~len(self.constants))

    def need(self, name: str) -> None:
        if not self.unit.functions[name].body:
            raise Unsupported(
                f"the emulator has no function {plain_name(name)!r}, and the PTX only declares it"
            )
        if name not in self.needed:
            self.needed.append(name)

    def link(self) -> Assembly:
        functions = b"".join(
            _FunctionAssembler(self, self.unit.functions[name]).assemble() for name in self.needed
        )
        if len(self.code) > _MAX_INSTRUCTIONS:
            raise Unsupported(f"the kernel has {len(self.code):,} instructions, and the emulator takes 2²⁰.")
        records, operands = bytearray(), array("i")
        for each in self.code:
            each.operands += [self.constant(label.at) for label in each.targets]
            placement = each.guard, each.negated, each.order, len(operands), len(each.operands)
            records += encoding.operation(each.meaning, each.modifiers, each.types)
            records += encoding.PLACEMENT.pack(*placement)
            operands.extend(each.operands)
        shared, dynamic, places = self._place_shared()
        values = [each if isinstance(each, int) else places[each[0]] + each[1] for each in self.constants]
        constants = array("Q", [value % 2**64 for value in values]).tobytes()
        lines = [_place(self.code, at) for at in range(len(self.code))]
        return Assembly(bytes(records), operands.tobytes(), constants, functions, lines, shared, dynamic)

    def _place_shared(self) -> tuple[list[Field], Field, dict[Variable, int]]:
        """One array after another, as on a GPU. Their order there is open, so the oddest sizes come first: an
        array is then aligned only if it says so, or if it would be in any order.
        """
        used = {each[0] for each in self.constants if not isinstance(each, int)}
        fixed = [each for each in self.declared if each in used and not each.external]
        dynamic = [each for each in self.declared if each in used and each.external]
        if len(fixed) + 2 > encoding.FIRST_FRAME_WINDOW:
            raise Unsupported(
                f"the kernel has {len(fixed):,} shared arrays, which is more than the emulator takes."
            )
        fixed.sort(key=lambda each: math.gcd(each.size, 16))
        fields = packed(fixed)
        alignment = max([16, *(each.alignment for each in dynamic)])
        rest = Field(dynamic[0].name if dynamic else "", end_of(fields) + -end_of(fields) % alignment, 0)
        places = {each: encoding.window(at + 1) + fields[at].offset for at, each in enumerate(fixed)}
        return fields, rest, places | dict.fromkeys(dynamic, encoding.window(len(fixed) + 1) + rest.offset)


class _FunctionAssembler:
    def __init__(self, linker: _Linker, function: syntax.PtxFunction) -> None:
        self.linker, self.function, self.code = linker, function, linker.code
        self.names: ChainMap[str, _Meaning] = ChainMap({}, {**linker.unit.variables, **linker.addresses})
        self.registers = 1
        self.local_bytes = self.parameter_top = self.parameter_bytes = 0
        self.place = Location(0, ())
        self.positions: tuple[syntax.Position, ...] = ()
        self.chains: dict[syntax.Position, tuple[syntax.Position, ...]] = {}

    def assemble(self) -> bytes:
        function, start = self.function, len(self.code)
        if function.is_kernel:
            self.names.update(
                {each.name: encoding.PARAMETERS + each.offset for each in packed(function.parameters)}
            )
        else:
            for variable in (*function.results, *function.parameters):
                if variable.space != "param":
                    raise Unsupported(f"function {function.name!r} takes or gives a `.reg`. Use `.param`.")
                self._declare(variable)
        assert function.body
        self._block(function.body)
        self.place = self.place._replace(mnemonic="ret")
        self._emit("ret", [])
        self._study(start)
        sizes = self.registers, self.parameter_bytes, self.local_bytes
        return encoding.FUNCTION.pack(self.linker.addresses[function.name], start, *sizes)

    def _block(self, block: syntax.Block) -> None:
        labels = {each.name: _JumpTarget() for each in block.statements if isinstance(each, syntax.Label)}
        tables = {each.name: each for each in block.statements if isinstance(each, syntax.Targets)}
        self.names, top = self.names.new_child({**labels, **tables}), self.parameter_top
        for statement in block.statements:
            match statement:
                case syntax.PtxInstruction():
                    self.place = Location(statement.line, self.positions, mnemonic=statement.mnemonic)
                    try:
                        self._instruction(statement)
                    except Error as error:
                        where = self.linker.sources.explain(f"{error}, at {{0}}.", [self.place])
                        raise type(error)(f"kernel {plain_name(self.linker.needed[0])!r}: {where}") from None
                case syntax.Loc(position, caller):
                    callers = self.chains.get(caller, (caller,)) if caller else ()
                    self.positions = self.chains[position] = (position, *callers)
                case syntax.Label(name):
                    labels[name].at = len(self.code)
                case Variable():
                    self._declare(statement)
                case syntax.Block():
                    self._block(statement)
        self.names, self.parameter_top = self.names.parents, top

    def _declare(self, variable: Variable) -> None:
        meaning: _Meaning = variable
        if variable.space == "reg":
            meaning = _Registers(variable.copies, variable.type == "pred")
        elif variable.space == "param":
            offset = self.parameter_top
            meaning = _InFrame(_PARAMETERS + offset, offset, variable.size)
            self.parameter_top += variable.size + -variable.size % encoding.PARAMETER_ALIGNMENT
            self.parameter_bytes = max(self.parameter_bytes, self.parameter_top)
        elif variable.space == "local":
            _, offset, size = packed([variable], self.local_bytes)[0]
            meaning = _InFrame(_LOCALS + offset, offset, size)
            self.local_bytes = offset + size
        elif variable.space == "shared":
            self.linker.declared.append(variable)
        else:
            raise Unsupported(f"the emulator takes a .{variable.space} variable only outside functions.")
        if (size := max(self.local_bytes, self.parameter_bytes)) > _MAX_LOCAL_BYTES:
            raise Error(
                f"too much local memory in {plain_name(self.function.name)!r}: a thread uses {size} bytes, "
                f"but CUDA allows {_MAX_LOCAL_BYTES}."
            )
        self.names[variable.name + "<>" * bool(variable.copies)] = meaning

    def _instruction(self, instruction: syntax.PtxInstruction) -> None:
        mnemonic, given = instruction.mnemonic, instruction.operands
        form = form_of(mnemonic)
        if not form.rows or mnemonic[0] == "%":
            raise Unsupported(f"the emulator does not know the instruction `{mnemonic}`")
        if form.opcode == "call":
            operation = self._call(given)
        else:
            given = given[:-1] if "cache_hint" in mnemonic else given
            row = next((row for row in form.rows if _fits(row, form, given)), None)
            if not row:
                raise Unsupported(f"the emulator does not know `{mnemonic}` with these operands")
            operation = _Operation(row.meaning, form.modifiers, form.types, self.place)
            for role, operand in _with_defaults(row, given):
                self._operand(operation, role, operand)
        if instruction.guard:
            operation.guard = self._register(instruction.guard.lstrip("!"))
            operation.negated = instruction.guard[0] == "!"
        self.code.append(operation)

    def _operand(self, operation: _Operation, role: str, operand: Operand) -> None:
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if role in ("d", "{d}", "d|p"):
            if role == "d|p":
                items = tuple(operand) if isinstance(operand, Pair) else (operand, "_")
            operation.written = [_SINK if each == "_" else self._register(each) for each in items]
            operation.operands += operation.written
        elif isinstance(operand, MemoryOperand):
            operation.operands += [self._value(operand.base), self.linker.constant(operand.offset)]
        elif role.startswith("label"):
            table = self._lookup(operand)
            for label in map(self._lookup, table.labels if isinstance(table, syntax.Targets) else [operand]):
                if not isinstance(label, _JumpTarget):
                    raise Error(f"{operand!r} is not a label")
                operation.targets.append(label)
        elif role == "read" and self._is_predicate(operand):  # it says whether to read nothing
            nothing, whole = self.linker.constant(0), self.linker.constant(-1)
            operation.operands.append(self._computed("selp.b32", nothing, whole, self._value(operand)))
        else:
            type = operation.types[0 if operation.meaning == "select_by_sign" and role != "c" else -1 :][:1]
            operation.operands += [self._value(each, *type) for each in items]

    def _call(self, given: tuple[Operand, ...]) -> _Operation:
        """Its operands are the callee, then an offset and a size for the result and for each argument."""
        parts: list[Operand] = [*given, Arguments(()), Arguments(())]
        results = parts.pop(0) if isinstance(parts[0], Arguments) else Arguments(())
        callee, arguments = parts[:2]
        mnemonic = "call"
        if callee not in self.linker.unit.functions:
            for name in _address_taken(self.linker.unit):
                self.linker.need(name)
        elif callee in _LIBRARY:
            mnemonic = f"%{callee}"
        else:
            self.linker.need(str(callee))
        operands = [self._value(callee)]
        passed = [
            [*map(self._lookup, each.items)] if isinstance(each, Arguments) else []
            for each in (results, arguments)
        ]
        for variable in (passed[0] or [_InFrame(_PARAMETERS, 0, 0)]) + passed[1]:
            if not isinstance(variable, _InFrame) or variable.address - variable.offset != _PARAMETERS:
                raise Unsupported("the emulator passes only `.param` variables in a call")
            operands += map(self.linker.constant, (variable.offset, variable.size))
        return _Operation(form_of(mnemonic).rows[0].meaning, frozenset(), (), self.place, operands=operands)

    def _lookup(self, name: Operand) -> _Meaning | None:
        if not isinstance(name, str):
            return None
        stem = name.rstrip("0123456789")
        for scope in self.names.maps:
            if name in scope:
                return scope[name]
            found = scope.get(stem + "<>")
            if isinstance(found, _Registers) and stem != name and int(name[len(stem) :]) < found.count:
                return found
        return None

    def _is_predicate(self, operand: Operand) -> bool:
        found = self._lookup(operand)
        return isinstance(operand, Negation) or (isinstance(found, _Registers) and found.is_predicate)

    def _register(self, name: Operand) -> int:
        declared = self._lookup(name)
        if not isinstance(declared, _Registers):
            raise Error(f"{name!r} is not a register")
        return self._number(declared, str(name))

    def _number(self, declared: _Registers, name: str) -> int:
        if name not in declared.numbers:
            declared.numbers[name] = self.registers
            self.registers += 1
        return declared.numbers[name]

    def _value(self, operand: Operand, type: str = "b64") -> int:
        if isinstance(operand, int | float | syntax.Single):
            return self.linker.constant(syntax.bits_of(operand, type))
        if isinstance(operand, Negation):
            return self._computed("not.pred", self._value(operand.name))
        name, offset = (operand.name, operand.offset) if isinstance(operand, Sum) else (operand, 0)
        match self._lookup(name):
            case _Registers() as declared if not offset:
                return self._number(declared, str(name))
            case int(address):
                return self.linker.constant(address + offset)
            case _InFrame(address):
                return self._computed("%frame", self.linker.constant(address + offset))
            case Variable(space="shared") as variable:
                return self.linker.constant((variable, offset))
        if name == RESERVED.name:
            return self.linker.constant((RESERVED, 0))
        if name == "WARP_SZ":
            return self.linker.constant(32)
        if isinstance(name, str) and name[1:] in SPECIAL_REGISTERS:
            return self._computed("%special", self.linker.constant(SPECIAL_REGISTERS.index(name[1:])))
        raise Unsupported(f"the emulator does not know the operand `{name}`")

    def _computed(self, mnemonic: str, *operands: int) -> int:
        self.registers += 1
        self._emit(mnemonic, [self.registers - 1, *operands]).written = [self.registers - 1]
        return self.registers - 1

    def _emit(self, mnemonic: str, operands: list[int]) -> _Operation:
        form = form_of(mnemonic)
        self.code.append(
            _Operation(form.rows[0].meaning, form.modifiers, form.types, self.place, operands=operands)
        )
        return self.code[-1]

    def _study(self, start: int) -> None:
        """Orders the function's instructions, and marks those whose meaning depends on their surroundings."""
        code = self.code[start:]
        jumps = {
            at: [label.at - start for label in each.targets] + [at + 1] * bool(each.guard)
            for at, each in enumerate(code)
            if each.targets or each.meaning in ("return_to_caller", "exit_thread")
        }
        found = flow.analyse(len(code), jumps)
        for order, at in enumerate(found.order):
            code[at].order = start + order

        read = {register for each in code for register in (each.guard, *each.operands[len(each.written) :])}
        polls = {_origin(each) for loop in found.loops for each in _polls([code[at] for at in loop])}
        compared = _compared(code)
        for each in code:
            if each.meaning == "load" and len(each.written) == 1 and each.written[0] in compared:
                each.modifiers |= {"guesses"}
            if each.meaning == "atomic" and read.isdisjoint(set(each.written) - {_SINK}):
                each.modifiers |= {"unused"}
            if each.meaning == "load" and "volatile" in each.modifiers and _origin(each) in polls:
                each.modifiers |= {"polls"}


def _place(code: list[_Operation], at: int) -> Location:
    """A load that the compiler has hoisted has line 0. It goes by the next line that uses its value."""
    load = code[at]
    if load.meaning != "load" or {line for _, line, _ in load.place.positions} != {0}:
        return load.place
    values = set(load.written)
    while (at := at + 1) < len(code):
        each = code[at]
        if not values.isdisjoint(each.operands[len(each.written) :]):
            if any(line for _, line, _ in each.place.positions):
                return load.place._replace(positions=each.place.positions, is_moved=True)
            values.update(each.written)
        if each.meaning == "branch" and not each.guard:
            at = max(at, each.targets[0].at - 1)
    return load.place


def _origin(operation: _Operation) -> object:
    """The same for the copies that a compiler makes of one access, as when it rotates a loop."""
    return operation.place.positions or operation.place.line


def _compared(code: list[_Operation]) -> set[int]:
    """The registers whose value, as it is, a compare-and-swap expects to find."""
    found = {each.operands[3] for each in code if each.meaning == "atomic" and "cas" in each.modifiers}
    moves = [each.operands for each in code if each.meaning == "move"] if found else []
    while more := {source for to, source in moves if to in found} - found:
        found |= more
    return found


def _polls(loop: list[_Operation]) -> Iterator[_Operation]:
    """The volatile loads of a loop that read one address again and again, and decide whether it branches."""
    for load in loop:
        if load.meaning == "load" and "volatile" in load.modifiers:
            changing = {register for each in loop for register in each.written}
            derived = set(load.written)
            for each in loop:
                if not derived.isdisjoint(each.operands[len(each.written) :]):
                    derived.update(each.written)
            if load.operands[-2] not in changing and any(
                each.targets and each.guard in derived for each in loop
            ):
                yield load


def _with_defaults(row: InstructionRow, given: tuple[Operand, ...]) -> Iterator[tuple[str, Operand]]:
    """Each operand with its role. It is the last of the optional ones that are left out."""
    rest, spare = iter(given), len(given) - sum("=" not in role for role in row.operands)
    for role, _, default in (role.partition("=") for role in row.operands):
        spare -= bool(default)
        yield role, int(default) if default and spare < 0 else next(rest)


def _fits(row: InstructionRow, form: Mnemonic, given: tuple[Operand, ...]) -> bool:
    if not sum("=" not in role for role in row.operands) <= len(given) <= len(row.operands):
        return False
    for role, operand in _with_defaults(row, given):
        length = len(operand.items) if isinstance(operand, Vector) else 1
        if role[0] != "{":
            lengths: Iterable[int] = [1]
        elif form.opcode in ("mov", "mma", "wmma"):  # the machine checks a fragment's length
            lengths = range(1, 9)
        else:
            lengths = [encoding.vector_length(form.modifiers)]
        if length not in lengths or isinstance(operand, MemoryOperand) != (role[0] == "["):
            return False
    return True


def _address_taken(unit: syntax.PtxFile) -> list[str]:
    """The functions that a call through a pointer may reach."""
    named = {
        value.name for each in unit.variables.values() for value in each.values if isinstance(value, Sum)
    }
    for function in unit.functions.values():
        for instruction in syntax.walk(function.body or syntax.Block(())):
            if re.match(r"mov\b", instruction.mnemonic):
                named.update(each for each in instruction.operands if isinstance(each, str))
    return [
        name for name, each in unit.functions.items() if name in named and each.body and not each.is_kernel
    ]
