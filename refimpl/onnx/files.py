"""Model files: reading them, writing them, and keeping a model without a second copy of its weights."""

import copy
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, external_data_helper

from refimpl.errors import Error, prefixed
from refimpl.files import FilePath, reason, write_file
from refimpl.graph import Array
from refimpl.graph.budget import keep
from refimpl.graph.formats import width
from refimpl.graph.shapes import as_shape
from refimpl.graph.size_checks import SIZE_CHECK
from refimpl.graph.values import printable
from refimpl.onnx.noise import Replacements, replace_random
from refimpl.onnx.streaming import read_apart
from refimpl.onnx.tensors import DTYPES, to_array

TEXT_SUFFIX = ".onnxtxt"
_HELD = "exactop.held"  # the key under which a tensor names the array that was taken out of it
_SMALL = 256  # tensors of up to this many elements stay in the model
_EXTERNAL: dict[tuple[int, ...], Path] = {}  # each file of external data that was read, and its model


def read_model(path: FilePath) -> tuple[ModelProto, dict[int, bytes]]:
    """A binary or text model without its external data, and the raw data for a `ModelSource`."""
    try:
        with open(path, "rb") as file:
            keep(os.fstat(file.fileno()).st_size)
            if Path(path).suffix.lower() == TEXT_SUFFIX:
                return _parse(file.read()), {}
            head, size = file.read(24), file.seek(0, os.SEEK_END)
            file.seek(0)
            return read_apart(file, size)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read it: {reason(error)}.") from None
    except DecodeError:
        raise Error(
            f"it is truncated, or not an ONNX model: it begins with {head!r}. "
            f"A model in the text form needs the suffix {TEXT_SUFFIX}."
        ) from None


def _parse(data: bytes) -> ModelProto:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"it is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise Error("it has NUL characters, as UTF-16 and binary files do. Save it as UTF-8 text.")
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        lines = (printable(line.strip()[:200]) for line in detail.splitlines())
        raise Error(f"it is not in ONNX's text form: {' '.join(lines)}") from None


def write_model(path: Path, data: bytes) -> None:
    """Refuses a file that holds the external data of a model that has been loaded."""
    if os.path.isfile(path) and (model := _EXTERNAL.get(_version(path))):
        raise Error(f"cannot write {path}: it holds the weights of {model}. Name another file.")
    write_file(path, data)


def _version(path: Path) -> tuple[int, ...]:
    """The same for every name of a file, until its content changes."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    for nodes in bodies:  # which grows by each branch
        for each in (attribute for node in nodes for attribute in node.attribute):
            if each.HasField("t"):
                yield each.t
            if each.HasField("g"):
                yield from each.g.initializer
                bodies.append(each.g.node)


def _is_plain(tensor: TensorProto, raw: bytes) -> bool:
    """Whether the bytes are the tensor's array as they stand."""
    dtype = DTYPES.get(tensor.data_type)
    if dtype is None or dtype.kind == "b" or width(dtype) < 8 or tensor.data_location == TensorProto.EXTERNAL:
        return False
    return sys.byteorder == "little" and len(raw) == math.prod(tensor.dims) * dtype.itemsize


class ModelSource:
    """A model whose large tensors are held apart, as the arrays that a program's constants share.

    It takes them out of the model that it is given. Calling it gives the whole model again.
    """

    def __init__(self, model: ModelProto, path: Path | None, apart: dict[int, bytes]) -> None:
        self._arrays: list[Array] = []
        self.noise: Replacements = {}
        self.files = {path} if path else set()  # that it was read from
        self.has_size_checks = any(node.op_type.startswith(SIZE_CHECK) for node in model.graph.node)
        for position, tensor in enumerate(_tensors(model)):
            with prefixed(f"tensor {tensor.name!r}"):
                raw = apart.pop(position, None)
                if raw is not None and not _is_plain(tensor, raw):
                    tensor.raw_data, raw = raw, None
                if tensor.data_location == TensorProto.EXTERNAL and path is not None:
                    self.files.add(_read_external(tensor, path))
                if tensor.data_location != TensorProto.EXTERNAL:
                    tensor.ClearField("external_data")
                if tensor.data_type in DTYPES and math.prod(tensor.dims) > _SMALL:
                    self._take(tensor, raw)
        self._rest = model.SerializeToString()  # a message does not free the fields that it loses

    def _take(self, tensor: TensorProto, raw: bytes | None) -> None:
        if raw is None:
            array = to_array(tensor)
        else:
            array = np.frombuffer(raw, DTYPES[tensor.data_type]).reshape(as_shape(tensor.dims))
        if array.flags.writeable:
            array = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
        for field in ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"):
            tensor.ClearField(field)
        tensor.external_data.add(key=_HELD, value=str(len(self._arrays)))
        self._arrays.append(array)

    def _held(self, tensor: TensorProto) -> Array | None:
        if tensor.data_location == TensorProto.EXTERNAL or not tensor.external_data:
            return None
        return self._arrays[int(tensor.external_data[0].value)]

    def array(self, tensor: TensorProto) -> Array:
        held = self._held(tensor)
        return to_array(tensor) if held is None else held

    def as_written(self) -> ModelProto:
        """The model for another load, with its random ops, and without its large tensors."""
        model: ModelProto = ModelProto.FromString(self._rest)
        return model

    def with_noise(self, noise: Replacements) -> "ModelSource":
        """The same, but the whole model takes this noise as inputs."""
        other = copy.copy(self)
        other.noise = noise
        return other

    def __call__(self) -> ModelProto:
        model = self.as_written()
        replace_random(model, self.noise)
        for tensor in _tensors(model):
            if (held := self._held(tensor)) is not None:
                tensor.ClearField("external_data")
                tensor.raw_data = onnx.numpy_helper.from_array(held).raw_data
        return model


def _read_external(tensor: TensorProto, model: Path) -> Path:
    if tensor.data_type in DTYPES:
        keep(math.prod(as_shape(tensor.dims)) * DTYPES[tensor.data_type].itemsize)
    try:
        folder = model.parent
        for entry in tensor.external_data:
            # A download cache links to both files, which then lie side by side under other names.
            if entry.key == "location" and (folder / entry.value).is_symlink():
                real = (folder / entry.value).resolve()
                if real.parent == model.resolve().parent:
                    folder, entry.value = real.parent, real.name
        file: Path = folder / {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        sys.audit("exactop.read", file)
        _EXTERNAL[_version(file)] = model
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, RuntimeError) as error:
        raise Error(f"its external data must be in a file within the model's folder: {error}") from None
    tensor.ClearField("data_location")
    return file
