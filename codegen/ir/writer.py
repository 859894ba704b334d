"""Writing loop IR by hand, as the routines for sorting do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from codegen.ir import build, index, stmt
from codegen.ir.expr import Buffer, Expr, Load, Operand, Prim, Var
from codegen.ir.stages import Loop
from codegen.ir.stmt import Allocate, Block, Declare, For, If, Stmt, While
from codegen.ir.types import INDEX, Type, position_type


class Writer:
    """Collects statements. `with` opens a loop or a branch."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self._open: list[list[Stmt]] = [[]]
        self._made = 0

    @property
    def block(self) -> Block:
        return tuple(self._open[0])

    def add(self, *block: Stmt) -> None:
        self._open[-1] += block

    @contextmanager
    def _nested(self, close: Callable[[Block], Block]) -> Iterator[None]:
        self._open.append([])
        yield
        self.add(*close(tuple(self._open.pop())))

    def _fresh(self) -> str:
        self._made += 1
        return f"{self.owner} {self._made}"

    def var(self, name: str, type: Type, span: tuple[int, int] = (0, 0)) -> Var:
        return Var(name, self._fresh(), type, span)

    @contextmanager
    def loop(self, name: str, stop: Operand, kind: str = "serial", start: Operand = 0) -> Iterator[Expr]:
        first, end = build.typed(start, stop)
        var = self.var(name, INDEX, (first.span[0], max(end.span[1] - 1, first.span[0])))

        def close(body: Block) -> Block:
            if end.span[1] <= first.span[0]:
                return ()
            fixed = first.span[0] == first.span[1] and end.span[0] == end.span[1]
            return stmt.loop(var, body, kind) if fixed else (For(var, first, end, body, kind),)

        with self._nested(close):
            yield index.settled(var)

    @contextmanager
    def over(self, *loops: Loop) -> Iterator[None]:
        """Loops whose counters are made already, so that several nests can share their formulas."""

        def close(body: Block) -> Block:
            for loop in reversed(loops):
                body = stmt.loop(loop.var, body, loop.kind)
            return body

        with self._nested(close):
            yield

    @contextmanager
    def vector_loop(self, name: str, extent: int, lanes: int) -> Iterator[Expr]:
        """A loop whose trips are independent, run a vector at a time."""
        with self.loop(name, -(-extent // lanes)) as outer, self.loop("lane", lanes, "vector") as lane:
            at = lanes * outer + lane
            with self.when(at < extent):
                yield at

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self._nested(lambda body: stmt.when(condition, body))

    def either(self, condition: Expr, first: Callable[[], None], second: Callable[[], None]) -> None:
        """A branch whose arms two functions write. The condition may be a constant."""
        arms = []
        for write in first, second:
            self._open.append([])
            write()
            arms.append(tuple(self._open.pop()))
        self.add(*stmt.when(condition, *arms))

    def otherwise(self) -> AbstractContextManager[None]:
        """The other arm of the branch just closed."""
        branch = self._open[-1].pop()
        assert isinstance(branch, If)
        return self._nested(lambda body: stmt.when(branch.condition, branch.body, body))

    def repeat(self, condition: Expr) -> AbstractContextManager[None]:
        return self._nested(lambda body: (While(condition, body),))

    def let(self, name: str, value: Expr) -> Expr:
        """The value as it is now, whatever is stored later."""
        if value.type == INDEX and value.span[0] == value.span[1]:
            return index.settled(value)
        var = self.var(name, value.type, value.span if value.type == INDEX else (0, 0))
        self.add(Declare(var, value))
        return var

    def array(self, name: str, type: Type, shape: Sequence[int], lanes: int = 1) -> Buffer:
        scope = "local" if shape and lanes == 1 else "register"
        buffer = Buffer(name, type.dtype, tuple(shape), scope, lanes=lanes, owner=self._fresh())
        self.add(Allocate(buffer))
        return buffer

    def variable(self, name: str, value: Expr) -> Expr:
        place = self.array(name, value.type, ())[()]
        self.set(place, value)
        return place

    def lanes(self, name: str, value: Expr, lanes: int) -> Buffer:
        """One vector, filled with a value."""
        vector = self.array(name, value.type, [lanes], lanes)
        with self.loop("lane", lanes, "vector") as lane:
            self.set(vector[lane], value)
        return vector

    def fold(self, op: str, vector: Buffer) -> Expr:
        lane = self.var("lane", INDEX, (0, vector.lanes - 1))
        return build.fold(op, vector[lane], lane)

    def position(self, name: str, value: Operand, limit: int) -> Expr:
        """A variable that holds an index from -1 to `limit`."""
        start = build.cast(build.typed(value)[0], position_type(limit))
        return build.as_index(self.variable(name, start), -1, limit)

    def set(self, place: Expr, value: Operand) -> None:
        if isinstance(place, Prim) and place.op == "as_index":
            place = place.args[0]
        assert isinstance(place, Load)
        self.add(stmt.store(place, build.cast(build.typed(place, value)[1], place.type)))
