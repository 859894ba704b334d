"""ONNX's own backend interface, `onnx.backend.base`, so that its test runner can drive exactop."""

import contextlib
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from refimpl.errors import Error, Unsupported
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, Program, constant
from refimpl.graph.arguments import checked_inputs
from refimpl.graph.size_checks import OtherSize, sizes_of
from refimpl.onnx.loading import input_names, load, load_drawing
from refimpl.onnx.schemas import type_of
from refimpl.oracle.backends import Reference
from refimpl.oracle.reloading import for_inputs

Prepare: TypeAlias = Callable[[Program], Callable[..., Any]]

KEPT = 8  # the programs that one prepared model holds, each for other sizes or shape-deciding values


class Prepared(BackendRep):
    """A model that is loaded anew whenever the inputs bring other sizes or other shape-deciding values.

    Noise that is not given is drawn anew for each run, from the op's seed if it has one.
    """

    def __init__(self, model: ModelProto, prepare: Prepare) -> None:
        self._names, self._prepare, self._model = input_names(model), prepare, ModelProto()
        self._model.CopyFrom(model)
        self._ready: deque[tuple[Program, Callable[..., Any]]] = deque(maxlen=KEPT)
        self._streams: dict[str, np.random.RandomState] = {}
        if program := _without_inputs(model):
            self._ready.append((program, prepare(program)))

    @standard_mode()
    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name. `inputs` is a sequence or a mapping of arrays, or one array.

        Any noise comes after the model's own inputs.
        """
        given, extra = _by_name(self._names, inputs)
        drawn: dict[str, Array] = {}
        found = next((each for each in reversed(self._ready) if _fits(each[0], given)), None)
        if found is not None:
            with contextlib.suppress(OtherSize):
                return self._outputs(found[0], found[1], self._with_noise(found[0], given, extra, drawn))

        def draw(part: Program, known: Mapping[str, Array]) -> dict[str, Array]:
            if absent := [x.name for x in part.inputs if x.name not in known and not x.distribution]:
                raise Error(f"the model takes {self._names}, but {absent[0]!r} is missing.")
            return self._with_noise(part, known, (), drawn)

        program = load_drawing(self._model, None, given, draw)
        if extra:  # whose names are known only now, and which may decide a size
            program = for_inputs(program, dict(zip(_noise(program, given), extra, strict=False)))
        same = (x for x in self._ready if _fits(x[0], given) and sizes_of(x[0]) == sizes_of(program))
        if (found := next(same, None)) is None:
            self._ready.append(found := (program, self._prepare(program)))
        return self._outputs(found[0], found[1], self._with_noise(found[0], given, extra, drawn))

    def _with_noise(
        self, program: Program, given: Mapping[str, Array], extra: Sequence[Any], drawn: dict[str, Array]
    ) -> dict[str, Array]:
        """`drawn` keeps this run's noise, so that loading again does not change it."""
        noise = _noise(program, given)
        if len(extra) not in (0, len(noise)):
            takes = f"{len(self._names)} input(s), {self._names}" + f", and perhaps the noise {noise}" * bool(
                noise
            )
            raise Error(f"the model takes {takes}, but got {len(self._names) + len(extra)}.")
        arrays = {**given, **dict(zip(noise, extra, strict=False))}
        for x in program.inputs:
            if x.distribution and x.name not in arrays:
                if x.name not in drawn or drawn[x.name].shape != x.shape:
                    stream = self._streams.setdefault(x.name, np.random.RandomState(x.distribution.seed))
                    drawn[x.name] = x.distribution.sample(stream, x.shape, x.dtype)
                arrays[x.name] = drawn[x.name]
        return arrays

    def _outputs(
        self, program: Program, run: Callable[..., Any], arrays: dict[str, Array]
    ) -> tuple[Any, ...]:
        stale = [x for x in program.inputs if x.distribution and np.shape(arrays[x.name]) != x.shape]
        if stale and program.examples and (other := for_inputs(program, arrays)) is not program:
            raise OtherSize(f"the inputs give the sizes {sizes_of(other)}.")
        results = run(*checked_inputs(program, arrays).values())
        names = [value.name for value in program.outputs]
        named = dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
        listed = [info.name for info in self._model.graph.output]
        return namedtupledict("Outputs", listed)(*(named[name] for name in listed))


def _noise(program: Program, given: Collection[str]) -> list[str]:
    return [x.name for x in program.inputs if x.distribution and x.name not in given]


def _without_inputs(model: ModelProto) -> Program | None:
    """The program, if it loads before its inputs are known. If not, the first run reports any fault."""
    try:
        return load(model)
    except Unsupported:
        raise
    except Error:
        return None


def _by_name(names: Sequence[str], inputs: Any) -> tuple[dict[str, Array], Sequence[Any]]:
    """The arrays that have names, and those that come after them."""
    extra: Sequence[Any] = ()
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(listed) < len(names):
            raise Error(f"the model takes {len(names)} input(s), {list(names)}, but got {len(listed)}.")
        inputs, extra = dict(zip(names, listed, strict=False)), listed[len(names) :]
    return {name: np.asarray(each) for name, each in inputs.items()}, extra


def _fits(program: Program, arrays: Mapping[str, Array]) -> bool:
    noise = {value.name for value in program.inputs if value.distribution}
    shapes = {value.name: value.shape for value in program.inputs if value.name not in noise}
    return shapes == {name: array.shape for name, array in arrays.items() if name not in noise} and all(
        np.array_equal(arrays[name], pinned) for name, pinned in program.pinned.items()
    )


class OnnxBackend(Backend):
    """The exact reference as an `onnx.backend`, on the device "CPU"."""

    @classmethod
    def _preparer(cls, device: str, options: Mapping[str, Any]) -> Prepare:
        return Reference().prepare

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        with contextlib.suppress(Unsupported):
            _without_inputs(model)
            return cls.supports_device(device)
        return False

    @classmethod
    @standard_mode()
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not isinstance(model, ModelProto):
            raise Error(f"prepare takes an onnx.ModelProto, not a {type(model).__name__}. Use onnx.load.")
        if not cls.supports_device(device):
            raise Unsupported(f"the device {device!r} is not available to this backend. Use 'CPU'.")
        return Prepared(model, cls._preparer(device, kwargs))

    @classmethod
    @standard_mode()
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """One node's outputs, in the opset `opset_version`: by default the newest."""
        arrays, extra = _by_name(names := [name for name in node.input if name], inputs)
        if extra:
            raise Error(f"the node takes {len(names)} input(s), {names}, but got {len(names) + len(extra)}.")
        infos = [helper.make_value_info(name, type_of(constant(array))) for name, array in arrays.items()]
        outputs = [ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, infos, outputs)
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs)
