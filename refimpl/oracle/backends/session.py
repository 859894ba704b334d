"""A backend with the program that it is to run, and may be asked to run again with more outputs."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, ValueInfoProto, helper, shape_inference

from refimpl.errors import Error, Unsupported, prefixed
from refimpl.float_mode import OwnMode
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.dtypes import ORDINARY
from refimpl.graph.program import for_tracing
from refimpl.graph.size_checks import unchecked
from refimpl.onnx import load
from refimpl.onnx.files import TEXT_SUFFIX, ModelSource, read_model
from refimpl.onnx.noise import replace_random
from refimpl.onnx.schemas import type_of
from refimpl.onnx.structure import with_graphs
from refimpl.onnx.tables import DOMAIN
from refimpl.onnx.tensors import DTYPES
from refimpl.oracle.backends.protocol import (
    ASKED_FOR_MODEL,
    Backend,
    Model,
    Run,
    detached,
    refusals,
    results_of,
)

_NAMES = {dtype.name for dtype in ORDINARY}


class Session:
    """`program` is what the results are judged by. The backend gets any candidate instead."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        candidate: Path | ModelProto | None = None,
        mode: OwnMode | None = None,
    ) -> None:
        self._backend: Any = backend
        self._mode = mode or OwnMode()
        self.fixed: bool = getattr(backend, "fixed", False)
        self._runs_model: bool = getattr(backend, "reads_onnx", False)  # or it asks for one in `prepare`
        if candidate is not None and self.fixed:
            raise Error(
                "a function on arrays cannot be given a candidate. Use a backend, such as 'onnxruntime'."
            )
        if isinstance(candidate, Path) and not candidate.is_file():
            raise Error(f"cannot read the candidate {candidate}: it is not a file.")
        if isinstance(candidate, Path) and candidate.suffix.lower() == TEXT_SUFFIX:  # no runtime reads that
            with prefixed(f"the candidate {candidate}"):
                candidate = read_model(candidate)[0]
        self._loaded, self._candidate = program, candidate
        self.program = unchecked(program)
        self.composed = False  # whether `program` has the bodies of our functions in place of our ops

    @functools.cached_property
    def _given(self) -> Model | Program:
        program = self._loaded
        if getattr(self._backend, "reads_onnx", False):
            own = Model.of(program)
            self._compose(own.proto())
            return own if self._candidate is None else Model.of(program, self._with_noise(self._candidate))
        return program if self._candidate is None else _like(program, self._candidate)

    def _with_noise(self, candidate: Path | ModelProto) -> Path | ModelProto:
        """A candidate takes the noise of each random node that it shares with the program's model."""
        source = self._loaded.source
        if not isinstance(source, ModelSource) or not source.noise:
            return candidate
        model = onnx.load(candidate) if isinstance(candidate, Path) else copy.deepcopy(candidate)
        replace_random(model, source.noise)
        return model

    def prepare(self) -> Run:
        ASKED_FOR_MODEL.set(False)
        run = self._prepared(given := self._given)
        if isinstance(given, Program) and ASKED_FOR_MODEL.get() and not self._runs_model:
            self._runs_model = True
            self._compose(Model.of(self._loaded).proto())
        return run

    def _compose(self, model: ModelProto) -> None:
        if (composed := _composed(self._loaded, model)) is not self._loaded:
            self.program, self.composed = unchecked(composed), True

    def _prepared(self, given: Model | Program) -> Run:
        with refusals("the backend"), self._mode:
            run: Run = self._backend.load(given) if isinstance(given, Model) else self._backend.prepare(given)

        def in_its_mode(*arrays: Array) -> list[Array]:
            with self._mode:
                return results_of(run(*arrays))

        return in_its_mode

    @functools.cached_property
    def _model(self) -> ModelProto:
        """What the backend is given, as ONNX."""
        return (self._given if isinstance(self._given, Model) else Model.of(self._given)).proto()

    def intermediates(self) -> list[Value]:
        """The program's results, besides its outputs, that the backend has under the same names. In order."""
        if self.fixed:
            return []
        names = set(_results(self._given if isinstance(self._given, Program) else self.program))
        if self._runs_model:
            try:
                names &= _computed(self._model)
            except DecodeError:  # a candidate in the backend's own format
                return []
        names -= {value.name for value in self.program.outputs}
        return [value for name, value in _results(self.program).items() if name in names]

    def observe(self, inputs: Mapping[str, Array], exposed: Sequence[Value]) -> dict[str, Array]:
        """The backend's outputs and these intermediates, from a run in which they are all outputs."""
        given, wanted = self._given, (*self.program.outputs, *exposed)
        if isinstance(given, Program):
            known = {value.name: value for value in given.inputs} | _results(given)
            outputs = {value.name: known[value.name] for value in wanted}
            has_all = given.source and _computed(self._model).issuperset(value.name for value in exposed)
            source = functools.partial(_exposing, self._model, detached(exposed)) if has_all else None
            showing = Program(given.name, given.inputs, outputs, pinned=given.pinned, source=source)
            run = self._prepared(for_tracing(showing, given))
        else:
            run = self._prepared(Model(_exposing(self._model, exposed), given.inputs, detached(wanted)))
        results = results_of(run(*(array.copy() for array in inputs.values())))
        if [(each.shape, each.dtype.name) for each in results] != [(v.shape, v.dtype.name) for v in wanted]:
            raise Error("its results are not of the number, shapes and dtypes that were asked for.")
        return {value.name: np.array(each, value.dtype) for value, each in zip(wanted, results, strict=True)}

    def run_instead(self, program: Program, known: Mapping[str, Array]) -> list[Array] | None:
        """The backend's outputs for another program, or None if it would not run that as it stands."""
        if self.fixed or self._candidate is not None:
            return None
        other = Session(self._backend, for_tracing(program, self._loaded), None, self._mode)
        results = other.prepare()(*(known[x.name].copy() for x in program.inputs))
        pairs = zip(results, program.outputs, strict=True)
        return (
            [np.array(each, y.dtype).reshape(y.shape) for each, y in pairs]
            if other.program is program
            else None
        )

    def showing(
        self, program: Program, names: Collection[str] | None = None
    ) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """A run of the model that gives its outputs and these results, by default all, in any shapes."""
        if self.fixed or self._candidate is not None:
            raise Unsupported("only a backend that is given the model itself can show what its nodes give")
        model = Model.of(program).proto()
        wanted = _shown(model, names)
        own = {info.name for info in model.graph.input}
        inputs = detached([value for value in program.inputs if value.name in own])
        if getattr(self._backend, "reads_onnx", False):
            run = self._prepared(Model(model, inputs, wanted))
        else:
            results = Node.make("unknown", inputs, {}, [(y.name, y.shape, y.dtype) for y in wanted]).outputs
            source = functools.partial(copy.deepcopy, model)
            ASKED_FOR_MODEL.set(False)
            try:
                run = self._prepared(
                    Program(program.name, inputs, {y.name: y for y in results}, source=source)
                )
            except Exception:
                if ASKED_FOR_MODEL.get():
                    raise
            if not ASKED_FOR_MODEL.get():
                raise Unsupported("only a backend that reads ONNX can show what its nodes give")

        def show(arrays: Mapping[str, Array]) -> dict[str, Array]:
            got = zip(wanted, run(*(arrays[value.name].copy() for value in inputs)), strict=True)
            return {y.name: np.array(x, x.dtype.newbyteorder("=")) for y, x in got if x.dtype.name in _NAMES}

        return show


def _shown(model: ModelProto, names: Collection[str] | None) -> tuple[Value, ...]:
    """Makes outputs of those results that may be tensors of numbers. Their shapes are left open."""
    graph = model.graph
    bare = helper.make_model(
        helper.make_graph(graph.node, graph.name, graph.input, graph.output, value_info=graph.value_info),
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    bare.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer
    )
    with contextlib.suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
        bare = shape_inference.infer_shapes(bare)
    types = {info.name: info.type for info in (*bare.graph.value_info, *bare.graph.output)}
    listed = {info.name for info in graph.output}
    computed = (name for node in graph.node if node.op_type != "Constant" for name in node.output if name)
    wanted = []
    del graph.output[:]
    for name in (name for name in computed if names is None or name in names or name in listed):
        kind = types[name].WhichOneof("value") if name in types else None
        code = types[name].tensor_type.elem_type if kind else 0
        if kind in (None, "tensor_type") and (not code or (code in DTYPES and DTYPES[code].name in _NAMES)):
            graph.output.append(
                helper.make_tensor_value_info(name, code, None) if code else ValueInfoProto(name=name)
            )
            wanted.append(Value(name, (), DTYPES.get(code, np.dtype("float32"))))
    return tuple(wanted)


def _results(program: Program) -> dict[str, Value]:
    return {value.name: value for node in program.nodes for value in node.outputs}


def _computed(model: ModelProto) -> set[str]:
    return {name for node in model.graph.node for name in node.output}


def _exposing(original: ModelProto, values: Sequence[Value]) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(original)
    listed = {info.name for info in model.graph.output}
    added = [value for value in values if value.name not in listed]
    model.graph.output.extend(helper.make_value_info(value.name, type_of(value)) for value in added)
    return model


def _like(program: Program, model: Path | ModelProto) -> Program:
    """A model as a program with the sizes of another, and its order of inputs and outputs."""
    examples = {value.name: np.broadcast_to(value.dtype.type(0), value.shape) for value in program.inputs}
    loaded = load(model, inputs=examples | program.pinned | program.examples)
    inputs, outputs = ({value.name: value for value in each} for each in (loaded.inputs, loaded.outputs))
    if missing := [value.name for value in program.outputs if value.name not in outputs]:
        raise Error(f"the candidate has no output {missing[0]!r}. It has {', '.join(map(repr, outputs))}.")
    return Program(
        program.name,
        [inputs[value.name] for value in program.inputs],
        {value.name: outputs[value.name] for value in program.outputs},
        pinned=program.pinned,
        examples=program.examples,
        source=loaded.source,
    )


def _composed(program: Program, model: ModelProto) -> Program:
    """The program as other runtimes see its model: with the bodies of our functions in place of our ops."""
    if all(function.domain != DOMAIN for function in model.functions):
        return program
    plain = ModelProto()
    plain.CopyFrom(model)
    nodes = [*plain.graph.node, *(node for function in plain.functions for node in function.node)]
    for each in (*with_graphs(nodes), *plain.functions):
        if each.domain == DOMAIN:
            each.domain = f"{DOMAIN}.bodies"
    return _like(program, plain)
