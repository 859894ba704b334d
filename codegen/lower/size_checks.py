"""The run-time check of a size that was taken from example inputs."""

from codegen.ir import build, index
from codegen.ir.module import FAULT
from codegen.ir.types import INT64, Type
from codegen.lower.lowering import Lowering, lowers, type_of
from refimpl.graph.size_checks import SIZE_CHECK, SizeRule


@lowers(SIZE_CHECK)
def _size_check(to: Lowering) -> None:
    _, size, expected = to.inputs
    assert expected.data is not None
    to.faults.append(SizeRule.of(to.attrs["what"], expected.data))
    with to.routine(to.temporary("fault", ()).name) as code, code.loop("i", size.size) as i:
        at = index.reshaped([i], [size.size], size.shape)
        found = code.let("found", to.read(size, at))
        differs = build.prim("not_equal", found, to.read(expected, at))
        with code.when(differs & build.prim("equal", FAULT[0], 0)):
            code.set(FAULT[0], len(to.faults))
            code.set(FAULT[1], 0 if type_of(size).is_float else build.cast(found, INT64))
    to.map(to.result, lambda _: build.const(True, Type("bool")))
