"""Adapters for the runtimes that read ONNX. The arguments of each class are its options."""

import ctypes
import warnings
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array
from refimpl.graph.dtypes import as_dtype
from refimpl.graph.shapes import as_int
from refimpl.graph.signatures import as_choice
from refimpl.oracle.backends.protocol import Model, ModelRunner, Run, library, refusals

_BFLOAT16 = as_dtype("bfloat16")
_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


class OnnxRuntime(ModelRunner):
    """`config` holds session entries, such as `session.set_denormal_as_zero`, whose keys have a dot."""

    def __init__(
        self,
        provider: str = "CPUExecutionProvider",
        optimization: str = "all",
        threads: int = 1,
        **config: Any,
    ) -> None:
        self._ort = library("onnxruntime", "onnxruntime")
        self.versions = {"onnxruntime": self._ort.__version__}
        self._provider = as_choice(provider, "provider", self._ort.get_available_providers())
        self._optimization = as_choice(optimization, "optimization", list(_LEVELS))
        self._threads, self._config = as_int(threads, "threads", least=0), config
        if unknown := [key for key in config if "." not in key]:
            raise Error(
                f"onnxruntime has no option {unknown[0]!r}. It takes provider, optimization, threads, "
                "and session entries such as session.set_denormal_as_zero."
            )

    def _session(self, model: Model, optimization: str) -> Any:
        options = self._ort.SessionOptions()
        level = f"ORT_{_LEVELS[optimization]}"
        options.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, level)
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        for key, setting in self._config.items():
            options.add_session_config_entry(key, str(setting))
        content = model.content
        given = content.SerializeToString() if isinstance(content, onnx.ModelProto) else str(content)
        return self._ort.InferenceSession(given, options, [self._provider], enable_fallback=False)

    def load(self, model: Model) -> Run:
        try:
            session = self._session(model, self._optimization)
        except Exception:  # a refusal, unless the model loads as it is: then an optimiser broke it
            with refusals("onnxruntime", Exception):
                self._session(model, "none")
            raise
        names = [value.name for value in model.outputs]
        plain = all(value.dtype != _BFLOAT16 for value in model.inputs + model.outputs)

        def run(*arrays: Array) -> list[Array]:
            with refusals("onnxruntime", self._ort.capi.onnxruntime_pybind11_state.InvalidArgument):
                if plain:
                    return list(session.run(names, model.feed(arrays)))
                values = session.run_with_ort_values(names, model.feed(list(map(self._value, arrays))))
                return list(map(self._array, values))

        return run

    def _value(self, array: Array) -> Any:
        make = self._ort.OrtValue
        if array.dtype != _BFLOAT16:
            return make.ortvalue_from_numpy(array)
        return make.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)

    def _array(self, value: Any) -> Array:
        if value.element_type() != TensorProto.BFLOAT16:
            return np.array(value.numpy())
        size = value.tensor_size_in_bytes()
        data = ctypes.string_at(value.data_ptr(), size) if size else b""
        return np.frombuffer(data, _BFLOAT16).reshape(value.shape())


class OnnxReference(ModelRunner):
    """The evaluator that comes with onnx."""

    def load(self, model: Model) -> Run:
        with refusals("onnx.reference", NotImplementedError):
            evaluator = ReferenceEvaluator(model.proto())

        def run(*arrays: Array) -> Any:
            with refusals("onnx.reference", NotImplementedError), warnings.catch_warnings(action="ignore"):
                return evaluator.run([value.name for value in model.outputs], model.feed(arrays))

        return run


class Tvm(ModelRunner):
    """TVM's Relax, through its ONNX importer."""

    def __init__(self, target: str = "llvm") -> None:
        self._tvm, self._target = library("tvm", "tvm"), target
        self._import = library("tvm.relax.frontend.onnx", "tvm").from_onnx
        self.versions = {"tvm": self._tvm.__version__}

    def load(self, model: Model) -> Run:
        tvm, proto = self._tvm, onnx.inliner.inline_local_functions(model.proto())
        shapes = {value.name: list(value.shape) for value in model.inputs}
        with refusals("tvm", Exception), warnings.catch_warnings(action="ignore"):
            module = self._import(proto, shape_dict=shapes)
        with refusals("tvm", NotImplementedError):
            target = tvm.target.Target(self._target)
            device = tvm.device(target.get_target_device_type())
            built = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), target=target)
            main = tvm.relax.VirtualMachine(built, device)["main"]

        def run(*arrays: Array) -> list[Array]:
            returned = main(*(tvm.runtime.tensor(array, device) for array in _in_order(model, proto, arrays)))
            many = [returned] if len(proto.graph.output) == 1 else returned
            results = [each.numpy() if hasattr(each, "numpy") else np.array(each) for each in many]
            return _wanted(model, proto, results)

        return run


class Standard(ModelRunner):
    """Any implementation of `onnx.backend`. The options go to its `prepare`."""

    def __init__(self, implementation: Any, device: str = "CPU", **options: Any) -> None:
        self._implementation, self._device, self._options = implementation, device, options
        self.profile = getattr(implementation, "profile", None)

    def load(self, model: Model) -> Run:
        proto = model.proto()
        if not self._implementation.supports_device(self._device):
            raise Unsupported(f"the backend does not support the device {self._device!r}.")
        with refusals("the backend", NotImplementedError):
            prepared = self._implementation.prepare(proto, self._device, **self._options)

        def run(*arrays: Array) -> list[Array]:
            with refusals("the backend", NotImplementedError):
                return _wanted(model, proto, list(prepared.run(_in_order(model, proto, arrays))))

        return run


def _in_order(model: Model, proto: onnx.ModelProto, arrays: tuple[Array, ...]) -> list[Array]:
    """The arrays in the order of the file's own inputs."""
    feed = model.feed(arrays)
    return [feed[info.name] for info in proto.graph.input if info.name in feed]


def _wanted(model: Model, proto: onnx.ModelProto, results: list[Array]) -> list[Array]:
    by_name = dict(zip((info.name for info in proto.graph.output), results, strict=True))
    return [by_name[value.name] for value in model.outputs]
