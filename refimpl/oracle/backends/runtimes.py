"""Adapters for the runtimes that read ONNX. The arguments of each class are its options."""

import ctypes
import functools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from refimpl.errors import Error, Unsupported, brief
from refimpl.graph import Array
from refimpl.graph.dtypes import NARROW, as_dtype
from refimpl.graph.shapes import as_int
from refimpl.graph.signatures import as_choice
from refimpl.libraries import library
from refimpl.onnx.tensors import dtype_of, to_array, type_code
from refimpl.oracle.backends.protocol import Model, ModelRunner, Run, refusals

_BFLOAT16 = as_dtype("bfloat16")
_NOT_NUMPYS = (_BFLOAT16, *NARROW)
_CPU = "CPUExecutionProvider"
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_TELEMETRY = "openvino_telemetry"
_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


class OnnxRuntime(ModelRunner):
    """`config` holds session entries, such as `session.set_denormal_as_zero`, whose keys have a dot.

    The provider runs every node, or the model is unsupported. Left to itself, ONNX Runtime gives the CPU
    whatever the provider lacks, and the whole model if the provider fails to start.
    """

    def __init__(
        self,
        provider: str = _CPU,
        optimization: str = "all",
        threads: int = 1,
        **config: Any,
    ) -> None:
        self._ort = library("onnxruntime", "onnxruntime")
        self.versions = {"onnxruntime": self._ort.__version__}
        self._provider = as_choice(provider, "provider", self._ort.get_available_providers())
        self._optimization = as_choice(optimization, "optimization", list(_LEVELS))
        alone = {} if provider == _CPU else {_NO_FALLBACK: 1}
        self._threads, self._config = as_int(threads, "threads", least=0), alone | config
        if unknown := [key for key in config if "." not in key]:
            raise Error(
                f"onnxruntime has no option {unknown[0]!r}. It takes provider, optimization, threads, "
                "and session entries such as session.set_denormal_as_zero."
            )

    def _options(self, optimization: str) -> Any:
        options = self._ort.SessionOptions()
        level = f"ORT_{_LEVELS[optimization]}"
        options.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, level)
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        for key, setting in self._config.items():
            options.add_session_config_entry(key, str(setting))
        return options

    def _session(self, model: Model, optimization: str) -> Any:
        content, options = model.content, self._options(optimization)
        given = content.SerializeToString() if isinstance(content, onnx.ModelProto) else str(content)
        session = self._ort.InferenceSession(given, options, [self._provider], enable_fallback=False)
        if self._provider not in session.get_providers():
            raise Unsupported(
                f"onnxruntime could not start {self._provider}. Check its libraries and device."
            )
        return session

    def load(self, model: Model) -> Run:
        """An error is a refusal, unless the model works as it is written: then an optimiser broke it."""
        try:
            session = self._session(model, self._optimization)
        except Exception as error:
            if "fallback to CPU" in str(error):
                raise Unsupported(
                    f"onnxruntime would run some nodes on the CPU, and not on {self._provider}. "
                    f"To judge the two together, set the option {_NO_FALLBACK}=0."
                ) from None
            with refusals("onnxruntime", Exception):
                self._session(model, "none")
            raise _broken(error) from None

        as_written = functools.cache(lambda: self._session(model, "none"))

        def run(*arrays: Array) -> list[Array]:
            try:
                return self._run(session, model, arrays)
            except Exception as error:
                errors = self._ort.capi.onnxruntime_pybind11_state
                with refusals("onnxruntime", errors.Fail, errors.InvalidArgument, errors.RuntimeException):
                    self._run(as_written(), model, arrays)
                raise _broken(error) from None

        return run

    def _run(self, session: Any, model: Model, arrays: Sequence[Array]) -> list[Array]:
        names = [value.name for value in model.outputs]
        if all(value.dtype not in _NOT_NUMPYS for value in model.inputs + model.outputs):
            return list(session.run(names, model.feed(arrays)))
        dense = [np.asarray(array, order="C") for array in arrays]
        values = session.run_with_ort_values(names, model.feed(list(map(self._value, dense))))
        return list(map(self._array, values))

    def _value(self, array: Array) -> Any:
        make = self._ort.OrtValue
        if array.dtype not in _NOT_NUMPYS:
            return make.ortvalue_from_numpy(array)
        value = make.ortvalue_from_shape_and_type(list(array.shape), type_code(array.dtype))
        if data := numpy_helper.from_array(array).raw_data:  # which is packed as ONNX Runtime packs it
            ctypes.memmove(value.data_ptr(), data, min(len(data), value.tensor_size_in_bytes()))
        return value

    def _array(self, value: Any) -> Array:
        if dtype_of(code := value.element_type()) not in _NOT_NUMPYS:
            return np.array(value.numpy())
        size = value.tensor_size_in_bytes()
        data = ctypes.string_at(value.data_ptr(), size) if size else b""
        return to_array(TensorProto(data_type=code, dims=value.shape(), raw_data=data))


class OnnxRuntimeByDevice(OnnxRuntime):
    """Stands for `onnxruntime.backend`, which uses every installed provider, whichever device is named."""

    def __init__(self, device: str = "CPU", **attributes: Any) -> None:
        super().__init__(f"{'CUDA' if device == 'GPU' else device}ExecutionProvider")
        self._attributes = attributes

    def _options(self, optimization: str) -> Any:
        options = super()._options(optimization)
        for name in self._attributes.keys() & dir(options):  # it ignores the others too
            setattr(options, name, self._attributes[name])
        return options


def _broken(error: Exception) -> Error:
    return Error(f"it works with no optimization, but otherwise {brief(error)}")


class OpenVino(ModelRunner):
    """`config` holds properties, such as `INFERENCE_NUM_THREADS`, whose keys are in capitals.

    Left to itself, OpenVINO computes float32 models in 16 bits wherever the device can.
    """

    def __init__(self, device: str = "CPU", precision: str = "f32", **config: Any) -> None:
        self._ov, self._device = _openvino(), str(device)
        self._core, self.versions = self._ov.Core(), {"openvino": self._ov.__version__}
        as_choice(precision, "precision", ["f32", "f16", "bf16"])
        self._config = {"INFERENCE_PRECISION_HINT": precision} | config
        if unknown := [key for key in config if not key.isupper()]:
            raise Error(
                f"openvino has no option {unknown[0]!r}. It takes device, precision, "
                "and properties such as INFERENCE_NUM_THREADS."
            )

    def load(self, model: Model) -> Run:
        content = model.content
        with refusals("openvino", Exception):
            read = self._core.read_model(
                content if isinstance(content, Path) else content.SerializeToString()
            )
            compiled = self._core.compile_model(read, self._device, self._config)
        request = compiled.create_infer_request()

        def run(*arrays: Array) -> list[Array]:
            for name, array in model.feed(arrays).items():
                for port in (each for each in compiled.inputs if name in each.names):  # unless it is unused
                    tensor = self._ov.Tensor(port.element_type, list(array.shape))
                    tensor.data[...] = array.view(tensor.data.dtype)
                    request.set_tensor(port, tensor)
            with refusals("openvino"):
                request.infer()
            return [self._array(request.get_tensor(value.name)) for value in model.outputs]

        return run

    def _array(self, tensor: Any) -> Array:
        """A copy, as the request is meant to write its next result in the same place."""
        array = np.array(tensor.data)
        return array.view(_BFLOAT16) if tensor.element_type == self._ov.Type.bf16 else array


def _openvino() -> Any:
    """Importing OpenVINO sends a report to its maker, unless its telemetry package cannot be imported."""
    modules: dict[str, Any] = sys.modules
    before = modules.get(_TELEMETRY)
    modules[_TELEMETRY] = None
    try:
        return library("openvino", "openvino")
    finally:
        del modules[_TELEMETRY]
        if before:
            modules[_TELEMETRY] = before


class OnnxReference(ModelRunner):
    """The evaluator that comes with onnx."""

    def load(self, model: Model) -> Run:
        with refusals("onnx.reference"):
            evaluator = ReferenceEvaluator(model.proto())

        def run(*arrays: Array) -> Any:
            with refusals("onnx.reference"), warnings.catch_warnings(action="ignore"):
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
        with refusals("tvm"):
            target = tvm.target.Target(self._target)
            device = tvm.device(target.get_target_device_type())
            if not device.exist:
                raise Unsupported(f"tvm finds no device for the target {self._target!r}.")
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
        willing = getattr(self._implementation, "is_compatible", lambda *_: True)(proto, self._device)
        with refusals("the backend", *[Exception] * (not willing)):  # `prepare` may give the reason
            prepared = self._implementation.prepare(proto, self._device, **self._options)
        if not willing:
            raise Unsupported("the backend says that the model is not compatible with it.")

        def run(*arrays: Array) -> list[Array]:
            with refusals("the backend"):
                return _wanted(model, proto, list(prepared.run(_in_order(model, proto, arrays))))

        return run


def _in_order(model: Model, proto: onnx.ModelProto, arrays: tuple[Array, ...]) -> list[Array]:
    """The arrays in the order of the file's own inputs."""
    feed = model.feed(arrays)
    return [feed[info.name] for info in proto.graph.input if info.name in feed]


def _wanted(model: Model, proto: onnx.ModelProto, results: list[Array]) -> list[Array]:
    by_name = dict(zip((info.name for info in proto.graph.output), results, strict=True))
    return [by_name[value.name] for value in model.outputs]
