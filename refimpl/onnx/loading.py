"""`load`: a model's inputs, initializers and outputs around its imported nodes."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from refimpl.errors import Error, Unsupported
from refimpl.files import FilePath
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, DType, Program, Shape, constant, placeholder
from refimpl.graph.budget import tally
from refimpl.graph.size_checks import with_checks
from refimpl.graph.values import described
from refimpl.onnx.binding import read_inputs
from refimpl.onnx.files import ModelSource, read_model
from refimpl.onnx.folding import Draw, Folder
from refimpl.onnx.importer import FAILED, OnnxImporter
from refimpl.onnx.metadata import read_allowances, read_in_place, read_noise, read_values
from refimpl.onnx.noise import NoiseInputs, with_calls_inlined
from refimpl.onnx.partial import PartialProgram, StandIns
from refimpl.onnx.problems import Problems
from refimpl.onnx.sizes import input_shapes
from refimpl.onnx.structure import check_names, default_opset, local_functions
from refimpl.onnx.tensors import dtype_of


@standard_mode()
def load(
    model: FilePath | ModelProto,
    *,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Program:
    """The program of an ONNX model: a .onnx or .onnxtxt file, or a ModelProto, which is left unchanged.

    Open dimensions take their sizes from `dims`, by name, or from the example arrays in `inputs`. An input
    that is itself a shape must be in `inputs`, and is pinned to that value. A size that is computed from
    inputs is the one that `inputs` give, and the program checks it when it runs. Each random op becomes an
    input, after the model's own.
    """
    return load_drawing(model, dims, inputs)


@standard_mode()
def load_drawing(
    model: FilePath | ModelProto,
    dims: Mapping[str, int] | None,
    inputs: Mapping[str, Any] | None,
    draw: Draw | None = None,
    partly: bool = False,
) -> Program:
    """As `load`. `draw` makes up any examples that a size needs.

    With `partly`, a model that has nodes which we lack gives a `PartialProgram`.
    """
    for what, given in (("dims", dims), ("inputs", inputs)):
        if not isinstance(given, Mapping | None):
            raise Error(f"{what}= must be a mapping from names, not a {type(given).__name__}.")
    with tally(), _opened(model) as (proto, apart):
        if isinstance(model, ModelProto):
            proto = ModelProto()
            proto.CopyFrom(model)
        proto = _inlined_for_noise(proto)
        source = ModelSource(proto, None if isinstance(model, ModelProto) else Path(model).absolute(), apart)
        try:
            return _program(proto, source, dims or {}, inputs or {}, draw)
        except Unsupported as error:
            if not partly:
                raise
            try:
                program = _program(proto, source, dims or {}, inputs or {}, draw, StandIns({}))
            except Unsupported:
                raise error from None
            assert isinstance(program, PartialProgram)
            program.refusal = f"{_where(model)}: {error}"
            return program


def reloaded(
    program: Program,
    inputs: Mapping[str, Array],
    seen: Mapping[str, Array] | None = None,
    patience: int | None = None,
) -> Program:
    """The program's model, loaded for other inputs of the same shapes. Its weights are shared.

    With `seen`, a backend's results by name, it is a `PartialProgram` with the sizes that those give.
    `patience` is the `Folder`'s.
    """
    source = program.source
    assert isinstance(source, ModelSource)
    model = source.as_written()
    own = {info.name for info in model.graph.input}
    sized = {x.name: np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in program.inputs if x.name in own}
    given = {**program.pinned, **program.examples, **inputs}
    with tally():
        return _program(
            model, source, {}, given, None, None if seen is None else StandIns(seen), sized, patience
        )


def reloaded_partly(
    program: Program, inputs: Mapping[str, Array], refusal: Unsupported, patience: int
) -> PartialProgram | None:
    """For inputs on which `reloaded` refuses the model. It is None unless that is for an op that we lack."""
    partial = reloaded(program, inputs, {}, patience)
    assert isinstance(partial, PartialProgram)
    partial.refusal = f"model {program.name!r}: {refusal}"
    return partial if partial.stand_ins.unjudged else None


def is_reloadable(program: Program) -> bool:
    """A program that was saved keeps the sizes that it had."""
    whole, source = not isinstance(program, PartialProgram), program.source
    return whole and bool(program.examples) and isinstance(source, ModelSource) and not source.has_size_checks


def _inlined_for_noise(model: ModelProto) -> ModelProto:
    local_functions(model)  # which refuses those that cannot be inlined
    return with_calls_inlined(model)


def input_names(model: FilePath | ModelProto) -> list[str]:
    """The inputs that a model must be given, in order, without loading it."""
    with _opened(model) as (proto, _):
        return [info.name for info in _inputs(proto, ())]


def inputs_for(model: FilePath | ModelProto, paths: Sequence[Path]) -> dict[str, Array]:
    """A model's inputs from files. They are read before it is loaded, as its sizes may depend on them."""
    if not paths:
        return {}
    with _opened(model) as (proto, _):
        names = [info.name for info in _inputs(proto, ())]
        optional = [info.name for info in proto.graph.input if info.name not in names]
        optional += NoiseInputs(_inlined_for_noise(proto)).names.values()
    return read_inputs(paths, names, optional)


@contextlib.contextmanager
def _opened(model: FilePath | ModelProto) -> Iterator[tuple[ModelProto, dict[int, bytes]]]:
    """The model, with its path or name on every error of the block."""
    if not isinstance(model, ModelProto | str | os.PathLike):
        raise Error(f"a model is a path or an onnx.ModelProto, not a {type(model).__name__}.")
    where = _where(model)
    try:
        proto, apart = (model, {}) if isinstance(model, ModelProto) else read_model(model)
        if not proto.graph.output or not proto.opset_import:
            lacks = "opset" if proto.graph.output else "graph with outputs"
            raise Error(f"it is truncated, or not an ONNX model: it has no {lacks}.")
        check_names(proto)
        yield proto, apart
    except Error as error:
        raise type(error)(f"{where}: {error}") from None
    except RecursionError:
        raise Unsupported(f"{where}: its branches and function calls nest too deeply.") from None
    except UnicodeDecodeError as error:
        raise Error(f"{where}: it is damaged: the name {error.object!r} is not UTF-8.") from None


def _where(model: FilePath | ModelProto) -> str:
    return f"model {model.graph.name!r}" if isinstance(model, ModelProto) else os.fspath(model)


def _example(name: str, given: Any) -> Array:
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as error:
        raise Error(f"inputs= gives {name!r} something that is not an array: {error}") from None


def _inputs(model: ModelProto, given: Collection[str]) -> list[ValueInfoProto]:
    """An input with an initializer is a constant, unless the caller gives it."""
    fixed = {tensor.name for tensor in model.graph.initializer}.difference(given)
    return [info for info in model.graph.input if info.name not in fixed]


def _dtype(info: ValueInfoProto) -> DType:
    kind = info.type.WhichOneof("value")
    if kind is None:
        raise Error("it declares no type.")
    if kind != "tensor_type":
        raise Unsupported(f"{kind.removesuffix('_type').replace('_', ' ')}s are out of scope")
    return dtype_of(info.type.tensor_type.elem_type)


def _program(
    model: ModelProto,
    source: ModelSource,
    dims: Mapping[str, int],
    supplied: Mapping[str, Any],
    draw: Draw | None = None,
    stand_ins: StandIns | None = None,
    sized: Mapping[str, Array] | None = None,
    patience: int | None = None,
) -> Program:
    """`sized` has arrays of the inputs' shapes, whose values mean nothing."""
    examples: dict[str, Array] = {}
    graph, problems, noise = model.graph, Problems(), NoiseInputs(model)
    fold = Folder(examples, problems.place, draw, stand_ins.seen if stand_ins else None, patience)
    opset, functions = default_opset(model.opset_import, 0), local_functions(model)
    infos = _inputs(model, {*supplied, *(sized or ())})
    values = dict.fromkeys((info.name for info in infos), FAILED)
    shapes: dict[str, Shape] = {}
    with problems.noted("inputs", "inputs"):
        examples.update((name, _example(name, each)) for name, each in supplied.items())
        own = {name: each for name, each in examples.items() if name not in noise.names.values()}
        shapes = input_shapes(infos, dims, sized or own)
    distributions = read_noise(model)
    for info in infos:
        with problems.noted("input", f"input {info.name!r}"):
            dtype = _dtype(info)
            if info.name in shapes:
                value = placeholder(info.name, shapes[info.name], dtype)
                values[info.name] = replace(value, distribution=distributions.get(info.name))
    fold.inputs += [values[info.name] for info in infos]
    if stand_ins and FAILED in fold.inputs:
        problems.report()

    given = set(values)
    for tensor in graph.initializer:
        if tensor.name in values and tensor.name not in given:
            raise Error(f"two initializers are named {tensor.name!r}.")
        if tensor.name not in given:
            values[tensor.name] = FAILED
            with problems.noted("initializer", f"initializer {tensor.name!r}"):
                values[tensor.name] = constant(source.array(tensor), name=tensor.name)
    for sparse in graph.sparse_initializer:
        values[sparse.values.name] = FAILED
        with problems.noted("initializer", f"initializer {sparse.values.name!r}"):
            raise Unsupported("sparse tensors are out of scope")

    names = [info.name for info in graph.output]
    stand_in = functools.partial(stand_ins.results, fold) if stand_ins else None
    results = OnnxImporter(source, functions, fold, problems, noise).run(
        graph.node, values, names, opset, named=True, stand_in=stand_in
    )
    for info, value in zip(graph.output, results, strict=True):
        with problems.noted("output", f"output {info.name!r}"):
            declared = value is not FAILED and info.type.tensor_type.elem_type
            if declared and _dtype(info) != value.dtype:
                raise Error(f"it is declared as {_dtype(info).name}, but {described(value)}.")
    problems.report(faults_only=stand_ins is not None, drawn=fold.drawn)
    outputs = (
        stand_ins.outputs(fold)
        if stand_ins
        else dict(zip(names, with_checks(results, fold.checks), strict=True))
    )
    program = (PartialProgram if stand_ins else Program)(
        graph.name or "model",
        fold.inputs,
        outputs,
        in_place=read_in_place(model),
        pinned=read_values(model, "pinned", fold.inputs) | fold.pinned,
        examples=read_values(model, "examples", fold.inputs) | fold.examples,
        source=source.with_noise(noise.replacements),
    )
    if stand_ins and isinstance(program, PartialProgram):
        program.stand_ins = stand_ins
    read_allowances(model, program)
    return program
