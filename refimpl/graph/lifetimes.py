"""How long a run that goes node by node needs each result, and so how much memory."""

from collections.abc import Callable, Iterator

from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.budget import byte_size, require
from refimpl.graph.program import Program
from refimpl.graph.values import Node, Value


def lifetimes(program: Program) -> Iterator[tuple[Node, set[Value]]]:
    """Each node in turn, with the results that are not needed after it."""
    last = {value: node for node in program.nodes for value in (*node.outputs, *node.inputs)}
    kept = set(program.outputs)
    for node in program.nodes:
        ended = (each for each in (*node.inputs, *node.outputs) if each.node and last[each] is node)
        yield node, set(ended) - kept


def require_run(
    program: Program,
    doing: str,
    held: Callable[[Value], int] = byte_size,
    working: Callable[[Node], int] = lambda _: 0,
) -> None:
    """Asks for the peak of a run that goes node by node, and drops each result after its last use.

    A tensor takes `held` bytes while it is needed, and each of its elements `working` more at a node.
    """
    peak = sum(map(held, program.inputs)) + _peak(program, held, working)
    results = (each for node in every_node(program) for each in node.outputs)
    require(peak, f"{doing} {program.name!r}", [*program.inputs, *program.constants, *results])


def _peak(program: Program, held: Callable[[Value], int], working: Callable[[Node], int]) -> int:
    """Besides the inputs. A loop holds its rows until they are stacked, and so its results twice."""
    peak = live = sum(map(byte_size, program.constants))
    for node, ended in lifetimes(program):
        live += (results := sum(map(held, node.outputs)))
        if inner := [_peak(body, held, working) for body in bodies(node).values()]:
            peak = max(peak, live + results + max(inner))
        else:
            peak = max(peak, live + working(node) * sum(each.size for each in (*node.inputs, *node.outputs)))
        live -= sum(map(held, ended))
    return peak
