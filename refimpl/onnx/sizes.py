"""The static shapes of a model's inputs, from what it declares, `dims=` and example inputs."""

from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from refimpl.errors import Error
from refimpl.graph import Array, Shape
from refimpl.graph.shapes import as_int
from refimpl.onnx.dimensions import SizeFormula, open_parts, work_out


def _declared(info: ValueInfoProto) -> list[int | str] | None:
    """Each dimension's size or name, or None if the rank is open. Axis 0 of x is `x:0` if it has neither."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    sizes: list[int | str] = []
    for axis, dim in enumerate(info.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            sizes.append(dim.dim_value)
        else:
            sizes.append(f"{info.name}:{axis}" if dim.dim_param in ("", "?") else dim.dim_param)
    return sizes


def input_shapes(
    inputs: Sequence[ValueInfoProto], dims: Mapping[str, int], examples: Mapping[str, Array]
) -> dict[str, Shape]:
    declared = {info.name: _declared(info) for info in inputs}
    symbols = dict.fromkeys(
        size for sizes in declared.values() for size in sizes or () if not isinstance(size, int)
    )
    formulas = {name: formula for name in symbols if (formula := SizeFormula.read(name))}
    parts = dict.fromkeys(part for formula in formulas.values() for part in formula.parts)
    for what, given, legal in (("dims", dims, symbols | parts), ("inputs", examples, declared)):
        if unknown := [name for name in given if name not in legal]:
            has = ", ".join(map(repr, legal)) or "none"
            kind = "open dimensions" if what == "dims" else "inputs"
            raise Error(f"{what}= names {unknown[0]!r}, but the model's {kind} are: {has}.")

    known = {name: as_int(size, f"dimension {name!r}", least=0) for name, size in dims.items()}
    for name, array in examples.items():
        sizes = declared[name]
        if sizes is None:
            continue
        for size, actual in zip(sizes, array.shape, strict=False):
            if not isinstance(size, int):
                known.setdefault(size, actual)
        if [known.get(size) if isinstance(size, str) else size for size in sizes] != list(array.shape):
            shown = ", ".join(f"{size}={known[size]}" if size in known else str(size) for size in sizes)
            raise Error(f"input {name!r} must have shape [{shown}], but inputs= gives {list(array.shape)}.")

    known = work_out(formulas, known)
    if missing := open_parts(list(symbols), formulas, known):
        raise Error(
            f"shapes must be static, but it leaves {', '.join(map(repr, missing))} open. Give "
            f"dims={dict.fromkeys(missing, 1)} with your sizes (on the command line, --dim NAME=N), "
            "or example inputs."
        )
    shapes = {name: array.shape for name, array in examples.items()}
    for info in inputs:
        if (sizes := declared[info.name]) is not None:
            shapes[info.name] = tuple(size if isinstance(size, int) else known[size] for size in sizes)
        elif info.name not in shapes and info.type.WhichOneof("value") == "tensor_type":
            raise Error(f"input {info.name!r} declares no shape. Give an example of it in inputs=.")
    return shapes
