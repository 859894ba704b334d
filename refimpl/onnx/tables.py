"""The tables between ONNX's ops and ours, and the three ways to add a row: `same`, `imports`, `exports`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, get_args

from refimpl.graph import SIGNATURES, Value
from refimpl.registry import Registry

DOMAIN = "exactop"  # of the functions that stand for ops which no single ONNX node expresses

Results: TypeAlias = Value | Sequence[Value]


class Onnx:
    """One ONNX node on the same operands as ours.

    Each keyword becomes an attribute or a constant input, whichever the schema has. None leaves it out.
    """

    def __init__(self, op_type: str, /, **settings: Any) -> None:
        self.op_type = op_type
        self.settings = {key: setting for key, setting in settings.items() if setting is not None}


@dataclass(frozen=True)
class Import:
    """What an ONNX op means, from one opset on."""

    build: Callable[..., Results]
    keywords: Mapping[str, Any]  # the annotation of each keyword argument of `build`
    ignored: Sequence[str] = ()


IMPORTS = Registry[str, Registry[int, Import]]("row")  # by ONNX op, then by first opset
COMPUTED = Registry[str, Import]("row for computed operands")  # by ONNX op
EXPORTS = Registry[str, Callable[..., Onnx | Results]]("row")  # by our op

Importer = TypeVar("Importer", bound=Callable[..., Results])
Exporter = TypeVar("Exporter", bound=Callable[..., Onnx | Results])


def _rows(op_type: str) -> Registry[int, Import]:
    return IMPORTS.setdefault(op_type, Registry(f"row of {op_type}"))


def imports(
    op_type: str, *, since: int = 1, ignoring: Sequence[str] = (), computed: bool = False
) -> Callable[[Importer], Importer]:
    """Registers a function as the meaning of an ONNX op, from opset `since` until a later row takes over.

    Its keyword-only parameters are known at load. Each takes the attribute of that name, with the default
    of the model's opset, or else the input of that name in lower case, whose value is computed: a number
    if it is annotated `int`, `float` or `bool`, an array if `Array`, and otherwise a flat list. So one
    function serves before and after an attribute moved to the inputs. A parameter that the node leaves
    open keeps its own default, and `outputs` takes the number of the node's outputs. Those that several
    ops share may come as `**more: Unpack[SomeTypedDict]`.

    The other inputs come by position, as values, with None for a gap. A node that sets an attribute which
    is neither a parameter nor in `ignoring` is refused, and so is the use of an output that is not returned.

    A row whose result has a size that depends on data takes the `Folder` as `fold`, and asks it for that
    size. A `computed` row takes over where an input that the usual row needs at load is computed from the
    model's inputs. Without one, the program checks that whole input when it runs.
    """

    def register(build: Importer) -> Importer:
        parameters = inspect.signature(build).parameters.values()
        keywords = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
        for each in (each for each in parameters if each.kind is each.VAR_KEYWORD):
            keywords |= get_args(each.annotation)[0].__annotations__
        row = Import(build, keywords, ignoring)
        if computed:
            COMPUTED.add(op_type, row)
        else:
            _rows(op_type).add(since, row)
        return build

    return register


def exports(op: str) -> Callable[[Exporter], Exporter]:
    """Registers how one of our ops is saved. The function takes a node's operands and attributes.

    It returns either an `Onnx` that loads as that very node, or the result computed with other ops, which
    becomes the body of a function. Operands of a dtype that the ONNX op lacks are widened, in a function.
    """

    def register(write: Exporter) -> Exporter:
        EXPORTS.add(op, write)
        return write

    return register


def same(op_type: str, op: str, /, **attributes: str) -> None:
    """Both rows of an op that maps one to one. `attributes` gives our name for each of ONNX's."""

    def read(*operands: Value | None, **settings: Any) -> Results:
        ours = {attributes[key]: setting for key, setting in settings.items()}
        results: Results = SIGNATURES[op].build(*operands, **ours)
        return results

    def write(*_: Value, **attrs: Any) -> Onnx:
        return Onnx(op_type, **{theirs: attrs[ours] for theirs, ours in attributes.items()})

    _rows(op_type).add(1, Import(read, dict.fromkeys(attributes)))
    exports(op)(write)


def import_row(op_type: str, opset: int) -> Import | None:
    rows: Mapping[int, Import] = IMPORTS.get(op_type, {})
    return rows.get(max((since for since in rows if since <= opset), default=0))
