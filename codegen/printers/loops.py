"""The loops as the schedule leaves them, for people to read: indices keep their axes, and no pass has run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from codegen.ir import index, stmt
from codegen.ir.control import Apart, Arm, Region
from codegen.ir.expr import Address, Buffer, Const, Expr, Load, Named, Prim, Var
from codegen.ir.module import Launch, Module
from codegen.ir.stmt import Allocate, Block, Call, Comment, Declare, For, If, Stmt, Store, While
from codegen.ir.types import BOOL, Type
from codegen.passes.share import share
from codegen.printers.expressions import ATOM, PREFIX, Expressions, Text, call
from codegen.printers.names import Names, comment, identifier


class _Formulas(Expressions):
    """As C, but with numbers and functions that do not spell out their types."""

    def has_arithmetic(self, op: str, type: Type) -> bool:
        return True

    def constant(self, node: Const) -> Text:
        if node.type.is_float and node.type.bits < 64:
            text = super().constant(Const(node.value, Type("float32"))).text.removesuffix("f")
        else:
            text = str(node.value)
        return Text(text.lower().replace("infinity", "inf"), PREFIX if text[0] == "-" else ATOM)

    def element(self, node: Load | Address) -> Text:
        indices = ", ".join(self(each).text for each in node.indices)
        return Text(self.names[node.buffer.key] + (f"[{indices}]" if node.indices else ""))

    def cast(self, value: Expr, to: Type) -> Text:
        return (
            self(value)
            if "index" in (value.type.dtype, to.dtype) and not to.is_float
            else call(str(to), [self(value)])
        )

    def primitive(self, node: Prim) -> Text:
        op, args = node.op, node.args
        if op in ("inside", "cast", "as_index") or (op in ("select", "when") and args[0].type == BOOL):
            return super().primitive(node)
        if node.primitive.combines and len(args) == 2 and isinstance(lane := args[1], Var):
            with self.names.scope():
                name = self.names.declare(lane.key, lane.name)
                return Text(f"{op}({self(args[0]).text} for {name} in 0..{lane.span[1] + 1})")
        return self._operator(op, args) or call(op, [*map(self, args)])


class _Captions(_Formulas):
    def __call__(self, node: Expr) -> Text:
        return call(node.name, [self(node.value)]) if isinstance(node, Named) else super().__call__(node)


def caption(note: Comment) -> str:
    if note.formula is None:
        return note.text
    names = Names()
    for tensor in note.formula.vars:
        names.alias(tensor.key, identifier(tensor.name))
    return f"{note.text} {_Captions(names)(note.formula).text}"


def _type(buffer: Buffer) -> str:
    order = f" in order {list(buffer.order)}" if buffer.order else ""
    return buffer.dtype + (f"[{', '.join(map(str, buffer.shape))}]" if buffer.shape else "") + order


class LoopsPrinter:
    def __init__(self) -> None:
        self.names, self.lines, self.indent = Names(), list[str](), ""
        self.expr = _Formulas(self.names)

    def line(self, text: str) -> None:
        self.lines.append(text and self.indent + text)

    def declared(self, buffer: Buffer) -> str:
        return f"{self.names.declare(buffer.key, buffer.name)}: {_type(buffer)}"

    @contextmanager
    def nested(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self.indent += "  "
        with self.names.scope():
            yield
        self.indent = self.indent[:-2]

    def block(self, block: Block) -> None:
        for each in block:
            self.statement(each)

    def statement(self, each: Stmt) -> None:
        match each:
            case For(var, start, stop, body, kind):
                ends = f"{self.expr(start).at(PREFIX)}..{self.expr(stop).at(PREFIX)}"
                with self.names.scope():
                    head = f"for {self.names.declare(var.key, var.name)} in {ends}"
                    with self.nested(head if kind == "serial" else f"{kind} {head}"):
                        self.block(body)
            case While(condition, body):
                with self.nested(f"while {self.expr(condition).text}"):
                    self.block(body)
            case If(condition, body, otherwise):
                with self.nested(f"if {self.expr(condition).text}"):
                    self.block(body)
                if otherwise:
                    with self.nested("else"):
                        self.block(otherwise)
            case Declare(var, value):
                text = self.expr(value).text
                self.line(f"let {self.names.declare(var.key, var.name)} = {text}")
            case Allocate(buffer):
                self.line(f"{buffer.scope} {self.declared(buffer)}")
            case Store(value=value):
                self.line(f"{self.expr(each.place).text} = {self.expr(value).text}")
            case Call(helper, args):
                self.line(call(helper, [*map(self.expr, args)]).text)
            case Comment():
                self.lines += comment(caption(each), self.indent, "#")

    def launch(self, launch: Launch) -> None:
        with self.names.scope():
            given = [self.names[each.key] for each in launch.args]
            for param, name, (arg, offset) in zip(
                launch.function.params, given, launch.pointers, strict=True
            ):
                if offset is index.number(0) and param.shape == arg.shape:
                    self.names.alias(param.key, name)
                else:
                    self.line(f"window {self.declared(param)} = {name} from {self.expr(offset).text}")
            self.block(launch.function.body)

    def parts(self, module: Module, parts: Sequence[Region | int], known: set[Buffer]) -> None:
        for at, part in enumerate(parts):
            if at:
                self.line("")
            notes = module.launches[part].notes if isinstance(part, int) else (part.control.note,)
            self.lines += [line for note in notes for line in comment(note, self.indent, "#")]
            for place in [part] if isinstance(part, int) else part.places:
                for buffer in (each for each in module.launches[place].args if each not in known):
                    self.line(f"{buffer.scope} {self.declared(buffer)}")
                    known.add(buffer)
            if isinstance(part, int):
                self.launch(module.launches[part])
                continue
            control = part.control
            flag = self.names[control.condition.key] if control.condition else ""
            if isinstance(control, Arm):
                head = f"if {'not ' * (not control.holds)}{flag}"
            elif isinstance(control, Apart):
                head = f"if {self.names[control.output.key]} is not {self.names[control.input.key]}"
            else:
                head = f"for {self.names.declare(control.step.key, control.step.name)} in 0..{control.trips}"
                head += f" while {flag}" * bool(flag)
            with self.nested(head):
                self.block(tuple(Declare(*each) for each in module.indices(part)))
                self.parts(module, part.parts, known)


def print_store(store: Store) -> str:
    """One statement, apart from the loops that declare its names."""
    printer = LoopsPrinter()
    for node in stmt.nodes((store,)):
        if isinstance(named := node.buffer if isinstance(node, Load) else node, Buffer | Var):
            printer.names.alias(named.key, named.name)
    printer.block(share((store,)))
    return "\n".join(printer.lines)


def print_loops(module: Module) -> str:
    printer = LoopsPrinter()
    inputs, outputs = (", ".join(map(printer.declared, group)) for group in (module.inputs, module.outputs))
    with printer.nested(f"program {Names().declare(None, module.name)}({inputs}) -> ({outputs})"):
        printer.parts(module, module.parts, set(module.inputs + module.outputs))
    return "\n".join(printer.lines) + "\n"
