"""Makes one function of each stage that is computed at the top level. Identical layers share theirs."""

from collections.abc import Hashable, Iterator

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Affine, Buffer, Const, Expr, Load, Prim, Var
from codegen.ir.module import Function, Launch
from codegen.ir.stmt import Allocate, Block, Call, For
from codegen.lower.flow import Window
from codegen.passes import nests
from codegen.scheduling.plan import Plan

_HANDED = ("input", "constant", "temporary", "output", "fault")


def _structure(function: Function) -> Hashable:
    """Equal for two functions that differ only in names."""
    numbers: dict[Hashable, int] = {buffer.key: at for at, buffer in enumerate(function.params)}
    table: list[Hashable] = []

    def buffer_of(buffer: Buffer) -> Hashable:
        scope = buffer.per_byte if buffer.scope in _HANDED[:4] else buffer.scope
        return numbers.setdefault(buffer.key, len(numbers)), buffer.dtype, buffer.shape, buffer.order, scope

    def number(node: Expr) -> int:
        if node not in numbers:
            own: Hashable = None
            match node:
                case Const():
                    own = node
                case Var():
                    own = node.span
                case Affine(terms, offset):
                    own = tuple(times for _, times in terms), offset
                case Load() | Address():
                    own = buffer_of(node.buffer), getattr(node, "fill", None)
                case Prim(op):
                    own = op
            table.append((type(node), node.type, own, tuple(map(number, node.children))))
            numbers[node] = len(numbers)
        return numbers[node]

    def statements(block: Block) -> Iterator[Hashable]:
        for each in block:
            own = each.kind if isinstance(each, For) else each.helper if isinstance(each, Call) else None
            declared = number(each.var) if isinstance(each, For | stmt.Declare) else None
            allocated = buffer_of(each.buffer) if isinstance(each, Allocate) else None
            inner = tuple(tuple(statements(body)) for body in stmt.blocks(each))
            roots = tuple(map(number, stmt.expressions(each)))
            yield type(each).__name__, own, declared, allocated, roots, inner

    return tuple(statements(function.body)), tuple(table)


def _params(body: Block) -> tuple[Buffer, ...]:
    """What is read, and then what is written. A prefetch names its buffer in another shape."""
    loaded = [node.buffer for node in stmt.nodes(body) if isinstance(node, Load)]
    handed, written = [each for each in dict.fromkeys(loaded) if each.scope in _HANDED], stmt.written(body)
    return tuple(sorted(handed, key=lambda buffer: buffer in written))


def _without_idle_prefetches(body: Block) -> Block:
    """A later directive may have taken a tensor out of the kernel."""
    used = {buffer.key for buffer in _params(body)}

    def rule(each: stmt.Stmt) -> Block:
        match each:
            case Call("prefetch", (Address(buffer),)) if buffer.key not in used:
                return ()
        return (each,)

    return stmt.transform(body, rule)


def _first_copies(plan: Plan) -> dict[Buffer, Buffer]:
    """For each packed constant, the first that holds the same elements, as a recurrent layer's steps do."""
    first: dict[Hashable, Buffer] = {}
    found = {}
    for copy in plan.packed.values():
        (store,) = copy.stores
        alike = {x.var: index.counter(f"i{at}", "packed", x.extent) for at, x in enumerate(copy.loops)}
        contents = store.buffer.shape, build.substituter(alike)(store.value)
        found[store.buffer] = first.setdefault(contents, store.buffer)
    return found


def launches(plan: Plan) -> list[Launch]:
    result, copies = [], _first_copies(plan)
    known: dict[Hashable, Function] = {}
    for stage in (plan[name] for name in plan.names):
        if stage.computed_at is None and (body := nests.stage_nest(plan, stage)):
            if any(each.prefetches for each in plan.family(stage)):
                body = _without_idle_prefetches(body)
            function = Function(stage.name, _params(body), body, nests.notes(plan, stage))
            windows = [
                plan.tensors.windows.get(x.key) or Window.whole(copies.get(x, x)) for x in function.params
            ]
            args, offsets = tuple(x.array for x in windows), tuple(x.offset for x in windows)
            shared = known.setdefault(_structure(function), function)
            result.append(Launch(shared, args, function.notes, plan.within(stage.name), offsets, stage.name))
    return result
