"""The inputs of a check: what each may hold, how values are generated, and which sets are worth running."""

from refimpl.oracle.inputs.drawing import Trial, draw, trials

__all__ = ["Trial", "draw", "trials"]
