"""Why an op has no row."""

from typing import Any

BY_DATA = "shapes that depend on data are out of scope"
DROPOUT = "active dropout is random. Call .eval() on the module, or pass training=False"


def reason(op: Any) -> str:
    tags = {tag.name for tag in getattr(op, "tags", ())}
    if "dropout" in str(op):
        return DROPOUT
    if "nondeterministic_seeded" in tags:
        return "random ops are out of scope. Pass the random numbers as an input, or for dropout call .eval()"
    if "dynamic_output_shape" in tags:
        return BY_DATA
    if op.namespace == "higher_order":
        return "run-time control flow is out of scope"
    if op.namespace not in ("aten", "prims"):
        return "a custom op has no known meaning. Write the spec in PyTorch's own ops"
    if "int4pack" in str(op) or "4bit" in str(op):
        return "its weights have a layout of the device's own. Write the spec with shifts and masks"
    if "fft" in str(op) or "complex" in str(op) or "view_as_real" in str(op):
        return "complex numbers are not supported"
    return "this op is not implemented"
