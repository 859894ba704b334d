"""Programs as ONNX models, in both directions. What each op becomes is in `rows`, one file a family."""

from refimpl.onnx import rows
from refimpl.onnx.binding import read_inputs
from refimpl.onnx.exporter import save, to_onnx
from refimpl.onnx.loading import input_names, inputs_for, load
from refimpl.onnx.tensors import read_tensor

__all__ = ["input_names", "inputs_for", "load", "read_inputs", "read_tensor", "rows", "save", "to_onnx"]
