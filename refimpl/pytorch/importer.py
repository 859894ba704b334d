"""`from_torch`: from the nodes of an exported graph to ours, a row at a time."""

import inspect
import linecache
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.float_mode import standard_mode
from refimpl.graph import Program, Value, constant, placeholder
from refimpl.graph.allowances import UnknownGradient
from refimpl.graph.elementwise import widen
from refimpl.graph.quantization import pack, unpack
from refimpl.graph.values import allow, printable
from refimpl.libraries import as_array, is_pairs, library
from refimpl.pytorch.autograd import Autograd, bypass_detached
from refimpl.pytorch.promotion import cast, dtype_of, filled, shaped
from refimpl.pytorch.rows.refused import BY_DATA, reason
from refimpl.pytorch.table import Row, row_of
from refimpl.pytorch.tracing import LINE, captured, export

_ON_NUMBERS = (operator.add, operator.sub, operator.mul, operator.neg)  # what may follow `.item()`
_COPIES = ("clone", "where", "masked_fill")  # the elementwise ops that need not widen a narrow type
_MOST_LINES = 5  # that are shown for one op


@standard_mode()
def from_torch(spec: Any, *examples: Any) -> Program:
    """The program that a PyTorch function or module computes, on tensors like the examples.

    Each tensor among the examples is an input, named after its parameter, and only its shape and dtype
    count. Other arguments are fixed. Parameters and buffers become constants, and the module is left as it
    was. The outputs are the tensors that it returns, and then the new value of each input that it writes to.
    """
    torch = library("torch", "torch")
    if not callable(spec) or isinstance(spec, type):
        given = f"the class {spec.__name__}" if isinstance(spec, type) else f"a {type(spec).__name__}"
        raise Error(f"from_torch needs a function or an instance of a module, not {given}.")
    spec = getattr(spec, "_orig_mod", spec)  # that of a module from torch.compile
    if isinstance(spec, torch.jit.ScriptModule):
        raise Unsupported("a TorchScript module cannot be traced. Give the one that it was made from.")
    name = getattr(spec, "__name__", type(spec).__name__).strip("<>")
    try:
        names = _input_names(spec.forward if isinstance(spec, torch.nn.Module) else spec, examples)
        exported = export(spec, examples, autograd := Autograd())
        program = _Importer(exported).program(name, names, captured(spec))
    except Error as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    for y in program.outputs:
        allow(y, *map(UnknownGradient, autograd.obstacles))
    return program


def _path_name(stem: str, path: Sequence[Any]) -> str:
    """The name of a leaf of nested tuples, lists and dicts."""
    keys = (getattr(key, field) for key in path for field in ("name", "key", "idx") if hasattr(key, field))
    return "_".join(filter(None, [stem, *map(str, keys)]))


def _input_names(function: Any, examples: Sequence[Any]) -> list[str]:
    torch = library("torch", "torch")
    try:
        arguments = dict(inspect.signature(function).bind(*examples).arguments)
    except ValueError:  # one of PyTorch's own functions, which has no signature
        arguments = {"input": examples[0] if len(examples) == 1 else examples}
    except TypeError as error:
        raise Error(f"it cannot be called with these {len(examples)} example(s): {error}.") from None
    names = []
    for stem, argument in arguments.items():
        for path, leaf in torch.utils._pytree.tree_leaves_with_path(argument):
            if isinstance(leaf, np.ndarray):
                raise Error(f"the example for {stem!r} is a numpy array. Convert it with torch.from_numpy.")
            names += [_path_name(stem, path)] * isinstance(leaf, torch.Tensor)
    return names


def _distinct(name: str, taken: Any) -> str:
    return _distinct(f"{name}_", taken) if name in taken else name


def _type_of(traced: Any) -> Value:
    """A placeholder like a tensor of the graph, or like a number that was taken out of one."""
    if not hasattr(traced, "shape"):
        kind = type(traced).__name__.lower().removeprefix("sym")
        return Value("", (), np.dtype(kind))
    if not all(isinstance(size, int) for size in traced.shape):
        raise Unsupported(BY_DATA)
    return Value("", tuple(traced.shape), dtype_of(traced.dtype))


def _elements(x: Value, traced: Any) -> Value:
    """A tensor as a program takes or gives it: float4 pairs are their elements."""
    pairs = is_pairs(getattr(traced, "dtype", None))
    return unpack(shaped(x, x.shape or (1,)), "float4_e2m1fn") if pairs else x


def _as_held(x: Value, traced: Any) -> Value:
    return shaped(pack(x), tuple(traced.shape)) if is_pairs(traced.dtype) else x


def _in_spec(path: str) -> str:
    """A module's or a parameter's path as the user knows it."""
    return path.removeprefix("spec").removeprefix(".")


class _Importer:
    def __init__(self, exported: Any) -> None:
        self._torch, self._exported = library("torch", "torch"), exported
        self._values: dict[Any, Any] = {}  # a node is missing if not even its type can be expressed
        self._problems: dict[tuple[str, str], dict[str, None]] = {}

    def program(self, name: str, input_names: Sequence[str], known: Mapping[int, str]) -> Program:
        signature, graph = self._exported.graph_signature, self._exported.graph
        inputs = dict(zip(signature.user_inputs, input_names, strict=True))
        stored = self._exported.state_dict | self._exported.constants
        targets = {each.arg.name: each.target for each in signature.input_specs}
        results = self._results(inputs)
        needed, placeholders = self._needed(list(results.values())), []
        for node in graph.nodes:
            try:
                if node.name in inputs:
                    like = _type_of(traced := node.meta["val"])
                    like = _elements(like, traced)
                    placeholders.append(placeholder(inputs[node.name], like.shape, like.dtype))
                    self._values[node] = _as_held(placeholders[-1], traced)
                elif node in needed and node.op == "placeholder":
                    _type_of(tensor := stored[targets[node.name]])
                    if tensor.is_meta:
                        raise Unsupported("it is on the meta device, and so has no values")
                    own = known.get(tensor.data_ptr()) or _in_spec(targets[node.name])
                    self._values[node] = _as_held(constant(as_array(tensor), name=own), tensor)
                elif node in needed and node.op == "call_function":
                    self._values[node] = self._call(node)
            except Unsupported as error:
                self._refuse(
                    node, str(error), inputs.get(node.name) or _in_spec(targets.get(node.name) or "")
                )
        self._report()
        written = [inputs[each] for each in signature.user_inputs_to_mutate.values()]
        outputs = {label: _elements(self._values[node], node.meta["val"]) for label, node in results.items()}
        bypass_detached(outputs.values())
        return Program(name, placeholders, outputs, in_place=written)

    def _results(self, inputs: dict[str, str]) -> dict[str, Any]:
        """The graph's node for each output. What it would write to a buffer is left out."""
        signature, tree = self._exported.graph_signature, self._torch.utils._pytree
        pairs = list(zip(signature.output_specs, self._exported.graph.output_node().args[0], strict=True))
        returned = [node for spec, node in pairs if spec.kind.name == "USER_OUTPUT"]
        nested = self._exported.call_spec.out_spec.unflatten(returned)
        results: dict[str, Any] = {}
        for path, node in tree.tree_leaves_with_path(nested):
            label = _path_name("" if path and not hasattr(path[0], "idx") else "output", path)
            if isinstance(node, self._torch.fx.Node):
                results[_distinct(label, {*results, *inputs.values()})] = node
            elif node is not None:
                raise Error(f"it must return tensors, but {label!r} is {node!r}. Use torch.tensor.")
        written = {spec.target: node for spec, node in pairs if spec.kind.name == "USER_INPUT_MUTATION"}
        for theirs, name in inputs.items():
            if theirs in written:
                results[_distinct(f"{name}_after", {*results, *inputs.values()})] = written[theirs]
        if not results:
            raise Error("it returns no tensor, and writes to no input.")
        return results

    @staticmethod
    def _needed(stack: list[Any]) -> set[Any]:
        found = set(stack)
        while stack:
            fresh = set(stack.pop().all_input_nodes) - found
            stack += fresh
            found |= fresh
        return found

    def _call(self, node: Any) -> Any:
        sources = node.all_input_nodes
        if node.target is operator.getitem:
            source, at = node.args
            if source in self._values and self._values[source][at] is None:
                raise Unsupported(f"result number {at + 1} of {source.target} is not supported")
            return self._values[source][at] if source in self._values else self._stand_in(node)
        row = row_of(node.target)
        if row is None and node.target not in _ON_NUMBERS and hasattr(node.target, "namespace"):
            raise Unsupported(reason(node.target))
        if any(each not in self._values for each in sources):
            return self._stand_in(node)
        args, kwargs = self._torch.fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        if row is None:
            if node.target not in _ON_NUMBERS:
                raise Unsupported("this op is not implemented on a number from .item()")
            return node.target(*(cast(each, _type_of(node.meta["val"]).dtype) for each in args))
        numbers = [each for each in sources if not hasattr(each.meta["val"], "shape")]
        if numbers and self._torch.Tag.pointwise not in node.target.tags:
            raise Unsupported("only elementwise ops can take a number from .item()")
        if (
            self._torch.Tag.pointwise in node.target.tags
            and node.target.overloadpacket.__name__ not in _COPIES
        ):
            args = [widen(each) if isinstance(each, Value) else each for each in args]
        try:
            return self._by_row(node, row, row.arguments(node.target._schema, args, kwargs))
        except Error as error:  # PyTorch has accepted the call
            raise Unsupported(str(error)) from None

    def _by_row(self, node: Any, row: Row, arguments: dict[str, Any]) -> Any:
        traced = node.meta["val"]
        several = isinstance(traced, tuple | list)
        types = [None if each is None else _type_of(each) for each in (traced if several else [traced])]
        built: Any = [None] * len(types)
        if any(each is not None and each.size for each in types):
            first = next(each for each in types if each is not None)
            supplied: dict[str, Any] = {"dtype": first.dtype, "shape": first.shape}
            if "storage" in row.parameters:
                x = node.args[0].meta["val"]
                supplied["storage"] = x.stride(), x.storage_offset()
            arguments |= {name: each for name, each in supplied.items() if name in row.parameters}
            if "dim" in arguments and isinstance(x := arguments.get("x"), Value) and not x.ndim:
                arguments["x"] = shaped(x, (1,))
            built = row.build(**arguments)
            built = [built] if isinstance(built, Value) else built
        used = {user.args[1] for user in node.users if user.users} if several else {0}
        built = [
            (each() if at in used else None) if callable(each) else each for at, each in enumerate(built)
        ]
        results = [self._fitted(node, value, like) for value, like in zip(built, types, strict=False)]
        return results + [None] * (len(types) - len(results)) if several else results[0]

    def _fitted(self, node: Any, value: Value | None, like: Value | None) -> Value | None:
        if like is not None and not like.size:
            return filled(like.shape, 0, like.dtype)
        if like is None or value is None:
            return None
        value = shaped(cast(value, like.dtype), like.shape)
        if value.node and not value.name:  # the row has just built it
            modules = [_in_spec(path) for path, _ in node.meta.get("nn_module_stack", {}).values()]
            op = str(node.target).split(".")[1].strip("_").removeprefix("native_").partition("_legit")[0]
            object.__setattr__(value, "name", ".".join(filter(None, [*modules[-1:], op])))
        return value

    def _stand_in(self, node: Any) -> Any:
        """Placeholders for a node's results, so that the rest of the graph can still be surveyed."""
        try:
            return self._torch.utils._pytree.tree_map(_type_of, node.meta["val"])
        except (Error, KeyError, TypeError):
            if not self._problems:
                raise Unsupported(BY_DATA) from None
            raise Unsupported("") from None  # the cause has been listed

    def _refuse(self, node: Any, why: str, name: str) -> None:
        if why:
            what = repr(name) if name else str(getattr(node.target, "overloadpacket", node.target))
            line = node.meta.get("custom", {}).get(LINE, "")
            self._problems.setdefault((what, why.rstrip(".")), {})[line] = None
        try:
            self._values[node] = self._stand_in(node)
        except Unsupported:
            self._values.pop(node, None)

    def _report(self) -> None:
        lines = []
        for (what, why), places in self._problems.items():
            lines.append(f"  {what}: {why}")
            for place in filter(None, list(places)[:_MOST_LINES]):
                file, _, number = place.rpartition(":")
                lines.append(
                    printable(f"    {place}  {linecache.getline(file, int(number)).strip()}".rstrip())
                )
            lines += [f"    and {len(places) - _MOST_LINES} more lines"] * (len(places) > _MOST_LINES)
        if lines:
            raise Unsupported("\n".join(["it uses what exactop does not support:", *lines]))
