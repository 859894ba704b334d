"""Reads a binary model a field at a time, so that its weights are in memory once.

Protobuf parses every field. This only finds where each begins and ends, and keeps the large initializers'
bytes from it, as it would hold a second copy of them.
"""

from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

LARGE = 2**16  # bytes
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_VARINT, _SIZED = 0, 2


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def _merge(
    message: ModelProto | GraphProto | TensorProto, file: BinaryIO, end: int, field: int
) -> Iterator[int]:
    """Merges the fields up to `end` into a message, but for large ones of a given number.

    At each of those it yields where that one ends, for the caller to read it.
    """
    while (start := file.tell()) < end:
        number, wire = divmod(_varint(file), 8)
        size = _varint(file) if wire in (_VARINT, _SIZED) else _FIXED_BYTES.get(wire, end)
        stop = file.tell() + size * (wire != _VARINT)
        if stop > end:
            raise DecodeError
        if (number, wire) == (field, _SIZED) and size >= LARGE:
            yield stop
        else:
            file.seek(start)
            message.MergeFromString(file.read(stop - start))


def read_apart(file: BinaryIO, size: int) -> tuple[ModelProto, dict[int, bytes]]:
    """A model, and by each large initializer's position the raw data that was left out of it."""
    model, apart = ModelProto(), {}
    for graph_end in _merge(model, file, size, ModelProto.GRAPH_FIELD_NUMBER):
        for tensor_end in _merge(model.graph, file, graph_end, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            for data_end in _merge(tensor, file, tensor_end, TensorProto.RAW_DATA_FIELD_NUMBER):
                apart[len(model.graph.initializer) - 1] = file.read(data_end - file.tell())
    return model, apart
