"""What a tensor program means: its graph, its exact result, and the judgement of other results.

`__all__`, here and in `refimpl.ops`, is the public interface. Deeper modules are internal.
"""

from typing import TYPE_CHECKING

from refimpl.errors import Error, Unsupported
from refimpl.lazy import exports

__all__ = [
    "Error",
    "OnnxBackend",
    "Program",
    "Report",
    "Unsupported",
    "Value",
    "assert_matches",
    "check",
    "compare",
    "constant",
    "evaluate",
    "from_torch",
    "grad",
    "load",
    "model_under_test",
    "ops",
    "placeholder",
    "save",
    "to_onnx",
]

if TYPE_CHECKING:
    from refimpl import ops
    from refimpl.graph import Program, Value, constant, placeholder
    from refimpl.graph.backward import grad
    from refimpl.onnx import load, save, to_onnx
    from refimpl.onnx.backend import OnnxBackend
    from refimpl.ops.evaluation import evaluate
    from refimpl.oracle import Report, assert_matches, check, compare
    from refimpl.oracle.backends import model_under_test
    from refimpl.pytorch.importer import from_torch
else:
    __getattr__ = exports(
        globals(),
        {
            "ops": "refimpl.ops",
            "OnnxBackend": "refimpl.onnx.backend",
            "model_under_test": "refimpl.oracle.backends",
            "grad": "refimpl.graph.backward",
            "evaluate": "refimpl.ops.evaluation",
            "from_torch": "refimpl.pytorch.importer",
            **dict.fromkeys(["Program", "Value", "constant", "placeholder"], "refimpl.graph"),
            **dict.fromkeys(["load", "save", "to_onnx"], "refimpl.onnx"),
            **dict.fromkeys(["Report", "assert_matches", "check", "compare"], "refimpl.oracle"),
        },
    )


def __dir__() -> list[str]:
    return __all__
