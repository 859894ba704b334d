"""Statements and functions in C's syntax. A dialect says how loops and buffers look on its machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from codegen.ir import index, stmt
from codegen.ir.expr import Address, Buffer, Expr
from codegen.ir.instructions import INSTRUCTIONS
from codegen.ir.module import Function
from codegen.ir.stmt import Allocate, Block, Call, Comment, Declare, For, If, Stmt, Store, While
from codegen.ir.types import INT32, INT64, Type
from codegen.printers.expressions import Expressions, call
from codegen.printers.loops import caption
from codegen.printers.names import WIDTH, Names, comment

_BREAK_BEFORE = ("? ", ": ", "&& ", "|| ", "+ ", "- ")


def wrapped(line: str, indent: str) -> list[str]:
    """A statement as lines that fit, broken at the shallowest commas and operators."""
    lines, line, depth = [], indent + line, 0
    while len(line) > WIDTH:
        breaks, level = [], depth
        for at, char in enumerate(line[: WIDTH + 1]):
            level += (char in "([") - (char in ")]")
            inside_index = line.count("[", 0, at) > line.count("]", 0, at)
            if char == " " and at > len(indent) + 16:
                if line[at - 1] in ",=;" and line[at - 2] not in "<>=!":
                    breaks.append((level + (line[at - 1] == "=") * 2, -at, level))
                elif line.startswith(_BREAK_BEFORE, at + 1):
                    breaks.append((level + 3 * inside_index + (line[at + 1] in "+-"), -at, level))
        if not breaks:
            break
        _, cut, depth = min(breaks)
        lines.append(line[:-cut])
        line = f"{indent}    {line[1 - cut :]}"
    return [*lines, line]


def dimensions(shape: Sequence[int]) -> str:
    return "".join(f"[{max(size, 1)}]" for size in shape)


class Statements:
    restrict = "restrict"

    def __init__(self) -> None:
        self.names, self.lines, self.indent = Names(), list[str](), ""
        self.expr = Expressions(self.names)

    def line(self, text: str) -> None:
        self.lines += wrapped(text, self.indent) if text and text[0] != "#" else [text and self.indent + text]

    def comment(self, *texts: str) -> None:
        self.lines += [line for text in texts for line in comment(text, self.indent)]

    def heading(self, text: str) -> None:
        """A comment on the statements that follow, set off from those before."""
        if not self.lines[-1].endswith("{"):
            self.line("")
        self.comment(text)

    @contextmanager
    def braces(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.indent += "  "
        yield
        self.indent = self.indent[:-2]
        self.line("}")

    def pointer(self, buffer: Buffer, name: str, *, written: bool, restrict: bool = True) -> str:
        qualifier = f"{self.restrict} " * restrict
        return f"{'' if written else 'const '}{self.pointee(buffer)} *{qualifier}{name}"

    def pointee(self, buffer: Buffer) -> str:
        return self.expr.type(Type("uint8" if buffer.is_packed else buffer.dtype))

    def parameters(
        self, buffers: Sequence[Buffer], written: set[Buffer], *, synchronised: bool = False
    ) -> list[str]:
        """No buffer that a function writes overlaps another, so each is `restrict`, with one exception.

        In a `synchronised` function, threads may touch the same element, each through its own copy of the
        pointer. `restrict` denies that, and nvcc would then move accesses across the barriers.
        """
        keys, declared = {buffer.key for buffer in written}, []
        for each in buffers:
            name, writes = self.declare_buffer(each), each.key in keys
            declared.append(self.pointer(each, name, written=writes, restrict=not (writes and synchronised)))
        return declared

    def declare_buffer(self, buffer: Buffer) -> str:
        if buffer.scope == "fault":
            self.names.alias(buffer.key, "fault")
            return "fault"
        return self.names.declare(buffer.key, buffer.label)

    def body(self, function: Function) -> None:
        self.expr.index_type = INT64 if function.needs_wide_indices else INT32
        self.block(function.body)

    def block(self, block: Block) -> None:
        with self.names.scope():
            self.spliced(block)

    def spliced(self, block: Block) -> None:
        """Statements in the current scope. A variable is declared by its first store."""
        waiting: list[Buffer] = []
        for each in block:
            if (
                isinstance(each, Allocate)
                and each.buffer.scope == "register"
                and each.buffer.size == each.buffer.lanes
            ):
                waiting.append(each.buffer)
            elif isinstance(each, Store) and each.buffer in waiting and not each.indices:
                waiting.remove(each.buffer)
                value = self.expr(each.value).text
                self.line(f"{self.array(each.buffer)} = {value};")
            else:
                used = stmt.buffers((each,)) if waiting else []
                for buffer in [buffer for buffer in waiting if buffer in used]:
                    waiting.remove(buffer)
                    self.allocate(buffer)
                self.statement(each)

    def statement(self, each: Stmt) -> None:
        match each:
            case For():
                self.loop(each)
            case While(condition, body):
                with self.braces(f"while ({self.expr(condition).text})"):
                    self.block(body)
            case If():
                self.branch(each, "")
            case Declare(var, value):
                text = self.expr(value).text
                self.line(
                    f"const {self.expr.type(var.type)} {self.names.declare(var.key, var.name)} = {text};"
                )
            case Allocate(buffer):
                self.allocate(buffer)
            case Store():
                self.store(each)
            case Call(helper, args):
                self.line(f"{self.call(helper, args)};")
            case Comment():
                self.heading(caption(each))

    def call(self, helper: str, args: Sequence[Expr]) -> str:
        if helper == "prefetch" and isinstance(at := args[0], Address):
            return call(
                helper, [self.expr(Address(at.buffer, (index.number(0),))), self.expr(at.indices[0])]
            ).text
        types = [Type(x.buffer.dtype, x.buffer.lanes) if isinstance(x, Address) else x.type for x in args]
        suffix = next((f"_{type.suffix}" for type in types if type.lanes > 1), "")
        return call(helper + suffix * (helper not in INSTRUCTIONS), [*map(self.expr, args)]).text

    def store(self, each: Store) -> None:
        place, value = self.expr(each.place).text, each.value
        if each.accumulates:
            self.line(f"{place} += {self.expr(value.children[1]).text};")
        else:
            self.line(f"{place} = {self.expr(value).text};")

    def branch(self, each: If, head: str) -> None:
        with self.braces(f"{head}if ({self.expr(each.condition).text})"):
            self.block(each.body)
        if each.otherwise:
            self.lines.pop()
        match each.otherwise:
            case (If() as chained,):
                self.branch(chained, "} else ")
            case (_, *_):
                with self.braces("} else"):
                    self.block(each.otherwise)

    def loop(self, each: For) -> None:
        if each.var.span[0] == each.var.span[1] == each.start.span[1] == each.stop.span[0] - 1:
            self.heading(f"The trip {each.var.name} = {each.var.span[0]}")
            with self.braces(""):
                return self.block(stmt.loop(each.var, each.body))
        start, stop = self.expr(each.start).text, self.expr(each.stop).text
        with self.names.scope():
            name = self.names.declare(each.var.key, each.var.name)
            with self.braces(
                f"for ({self.expr.type(each.var.type)} {name} = {start}; {name} < {stop}; {name}++)"
            ):
                self.block(each.body)

    def array(self, buffer: Buffer) -> str:
        """The declaration of a buffer on the stack, or in registers."""
        sizes = dimensions(buffer.shape[: len(buffer.shape) - (buffer.lanes > 1)])
        return f"{self.expr.type(Type(buffer.dtype, buffer.lanes))} {self.declare_buffer(buffer)}{sizes}"

    def allocate(self, buffer: Buffer) -> None:
        self.line(f"{self.array(buffer)};")

    def unused(self, buffers: Sequence[Buffer], used: Sequence[Buffer]) -> None:
        keys = {buffer.key for buffer in used}
        for buffer in buffers:
            if buffer.key not in keys:
                self.line(f"(void){self.names[buffer.key]};")
