"""A model as far as we can read it, with a backend's results in place of the nodes that we cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import NodeProto

from refimpl.graph import Array, Program, Value, constant, placeholder
from refimpl.graph.size_checks import with_checks
from refimpl.onnx.folding import Folder
from refimpl.onnx.importer import FAILED
from refimpl.onnx.structure import in_default_domain, label, reads


@dataclass
class StandIns:
    """Follows the import of a graph's own nodes. `seen` has what a backend computed, by name."""

    seen: Mapping[str, Array]
    unjudged: list[str] = field(default_factory=list)  # the nodes that were not read
    names: list[str] = field(default_factory=list)  # of their results, which became inputs
    operands: set[str] = field(default_factory=set)  # that they read
    _results: dict[str, Value] = field(default_factory=dict)

    def results(self, fold: Folder, node: NodeProto, built: list[Value]) -> list[Value]:
        if any(name and value is FAILED for name, value in zip(node.output, built, strict=True)):
            self.unjudged.append(label(node) if in_default_domain(node) else f"{node.domain}.{label(node)}")
            self.operands.update(reads(node))
        results = []
        for name, value in zip(node.output, built, strict=True):
            if value is FAILED and name in self.seen:
                value = placeholder(name, self.seen[name].shape, self.seen[name].dtype)
                fold.add_seen(value)
                self.names.append(name)
            elif name and value is not FAILED and node.op_type != "Constant":
                self._results[name] = value
            results.append(value)
        return results

    def outputs(self, fold: Folder) -> dict[str, Value]:
        """The result of every node that was read, in order, and a last one that carries the size checks."""
        results, self._results = self._results, {}
        last = "checked"
        while last in results or last in self.seen or any(last == x.name for x in fold.inputs):
            last += "_"
        return results | {last: with_checks([constant(True)], fold.checks)[0]}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"seen": {}}


class PartialProgram(Program):
    """Only for `check`. Its outputs are all the model's named results that we can compute."""

    stand_ins: StandIns
    refusal = ""  # what `load` says of the model
