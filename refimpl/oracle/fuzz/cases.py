"""Drawing a case: one op or a chain. It depends on the aim, the seed and its number, and on nothing else."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np
from onnx import defs

from refimpl.errors import Error
from refimpl.graph import SIGNATURES, Node, Program, Value
from refimpl.graph.dtypes import ALL, DTypes, as_dtype
from refimpl.onnx.exporter import OPSET
from refimpl.onnx.importer import OLDEST_OPSET
from refimpl.onnx.noise import RANDOM
from refimpl.onnx.rows.refused import REFUSED
from refimpl.onnx.schemas import find_schema
from refimpl.onnx.tables import IMPORTS
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Pointwise, Summation
from refimpl.ops.samples import sample_programs
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.fuzz.draws import LARGE, SMALL, Draw, Drawer, DrawnOp, Scale
from refimpl.oracle.fuzz.families import FAMILIES
from refimpl.oracle.fuzz.generic import from_record, from_schema, onnx_form
from refimpl.oracle.fuzz.sketches import Leaf, Sketch, SketchNode
from refimpl.oracle.inputs import trials
from refimpl.oracle.inputs.domains import ANYWHERE, domains

NEWEST_OPSET = defs.onnx_opset_version()

# What networks are made of, and so what compilers fuse and lay out anew. A third of the chains keep to it.
_LAYERS = {
    **dict.fromkeys(["Conv", "MatMul", "Add"], 6),
    **dict.fromkeys(["Gemm", "Relu", "Mul", "Transpose", "Reshape", "MaxPool", "AveragePool"], 2),
    **dict.fromkeys(["BatchNormalization", "LayerNormalization", "Softmax", "Gelu", "Sigmoid", "Clip"], 1),
    **dict.fromkeys(["Concat", "Slice", "Pad", "Div", "Sub", "ReduceMean", "ReduceSum", "ReduceMax"], 1),
}
_NODES = 200  # the most that one ONNX op may be unrolled to
_CONVERSIONS = ("Cast", "CastLike", "BitCast", "bitcast")
_SPECIAL = (0, 1, 1, -1, 2, 0.5, 3)  # the constants that optimisers have rules for


class NoCase(Error):
    """An aim that nothing fits. Unlike an error in one case, it ends the run."""


@dataclass(frozen=True)
class Aim:
    """What a run draws. Unless it is `standard`, that includes the ops and dtypes that ONNX lacks."""

    standard: bool = True
    ops: tuple[str, ...] = ()  # by our names or ONNX's. None at all means every op
    dtypes: DTypes = ALL
    opset: int | None = None
    chain: int = 4  # the most steps
    large: float = 0.0  # the share of mid-sized cases


def aimed(standard: bool, ops: Sequence[str], dtypes: Sequence[str], opset: int | None) -> Aim:
    """A checked aim. Our own targets get more mid-sized cases, as their tiles and threads start there."""
    if opset is not None and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise Error(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset}.")
    chosen = tuple(dtype for dtype in ALL if not dtypes or dtype in [as_dtype(name) for name in dtypes])
    aim = Aim(standard, tuple(ops), chosen, opset, large=0.02 if standard else 0.25)
    subjects(aim)
    return aim


@dataclass
class Subject:
    """An op that can be drawn."""

    drawers: list[Drawer] = field(default_factory=list)
    ours: list[str] = field(default_factory=list)  # the ops of ours that go by this name
    weight: int = 1


@functools.cache
def _readable() -> frozenset[str]:
    """The ONNX ops that the importer reads, by a row or by their function body, with no noise or examples."""
    names = {each.name for each in defs.get_all_schemas() if not each.domain}.difference(REFUSED, RANDOM)
    names -= {op for op, rows in IMPORTS.items() if any("fold" in row.keywords for row in rows.values())}
    return frozenset(
        op for op in names if op in IMPORTS or ((schema := find_schema(op, NEWEST_OPSET)) and schema.has_body)
    )


@functools.cache
def _all_subjects() -> dict[str, Subject]:
    """Each op of ours under the name of its ONNX form if it has one, and each op that the importer reads."""
    found = {op: Subject() for op in sorted(_readable())}
    for op in sorted(name for name, signature in SIGNATURES.items() if not signature.shorthand):
        forms = (onnx_form(sample.nodes[-1]) for sample in itertools.islice(sample_programs(op), 4))
        subject = found.setdefault(next((form.op_type for form in forms if form), op), Subject())
        subject.drawers.append(functools.partial(from_record, op))
        subject.ours.append(op)
        subject.weight = 1 if isinstance(record_of(op).model, Pointwise) else 3
    for op, subject in found.items():
        if op in FAMILIES:
            subject.drawers += [functools.partial(FAMILIES[op], op)] * 3
            subject.weight *= 2 if subject.ours else 1
        elif op in _readable() and not (subject.ours and subject.weight > 1):
            subject.drawers.append(functools.partial(from_schema, op))
    return found


@functools.cache
def subjects(aim: Aim) -> dict[str, Subject]:
    """The ops that a run is aimed at, by the names that its table shows."""
    found = {op: each for op, each in _all_subjects().items() if op in _readable() or not aim.standard}
    names = {name for op, each in found.items() for name in (op, *each.ours)}
    for op in aim.ops:
        if op in SIGNATURES and op not in names:
            raise Error(f"{op!r} is not an ONNX op of its own, so it is not drawn here. Name ONNX's op.")
        if op not in names:
            raise Error(
                f"there is no op {op!r} to draw. Use any of {', '.join(sorted(found, key=str.lower))}."
            )
    return {op: each for op, each in found.items() if not aim.ops or {op, *each.ours} & {*aim.ops}}


def draw_case(aim: Aim, seed: int, number: int) -> Sketch:
    random = Random(f"{seed}/{number}")
    length = 1 if random.random() < (0.6 if aim.standard else 0.25) else random.randint(1, aim.chain)
    weights = {op: each.weight for op, each in subjects(aim).items()}
    usual = {op: weight for op, weight in _LAYERS.items() if op in weights}
    if length > 1 and random.random() < 1 / 3 and usual:
        weights = usual
    scale = LARGE if random.random() < aim.large else SMALL
    for _ in range(200):
        chain = _Chain(aim, random, scale, aim.opset or _opset(aim, random))
        if chain.grow(weights):
            break
    else:
        raise NoCase("no valid case can be drawn with these ops, dtypes and opset. Allow more of them.")
    for _ in range(4 * length):
        if len(chain.steps) < length:
            chain.grow(weights)
    return _with_constants(chain.sketch(), random)


def _opset(aim: Aim, random: Random) -> int:
    usual = random.random() < (0.6 if aim.standard else 0.85)
    return OPSET if usual else random.randint(OLDEST_OPSET, NEWEST_OPSET)


@dataclass
class _Chain:
    aim: Aim
    random: Random
    scale: Scale
    opset: int
    leaves: dict[str, Leaf] = field(default_factory=dict)
    steps: list[SketchNode] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # the results, and the first operand

    def grow(self, weights: Mapping[str, int]) -> bool:
        """Tries to add a step of one op."""
        random, usable = self.random, [each for each in self.values if each.dtype in self.aim.dtypes]
        if self.steps and not usable:
            return False
        subject = subjects(self.aim)[random.choices(list(weights), list(weights.values()))[0]]
        for _ in range(4 if self.steps else 12):
            last = None if not self.steps else usable[-1] if random.random() < 0.85 else random.choice(usable)
            draw = Draw(random, self.scale, self.opset, self.aim.dtypes, last, usable)
            try:
                self._add(random.choice(subject.drawers)(draw))
                return True
            except Error:
                continue
        return False

    def _add(self, call: DrawnOp) -> None:
        if self.aim.standard and call.op in SIGNATURES:
            raise Error("ONNX has no such op.")
        if self.steps and not any(each is not None and each.name for each in call.operands):
            raise Error("it does not follow the chain.")
        new = list(dict.fromkeys(each for each in call.operands if each is not None and not each.name))
        names = {each: f"x{len(self.leaves) + at}" for at, each in enumerate(new)}
        inputs = tuple("" if each is None else each.name or names[each] for each in call.operands)
        outputs = tuple(f"y{len(self.steps)}{'_' * bool(at)}{at or ''}" for at in range(call.results))
        settings = {name: setting for name, setting in call.settings.items() if setting is not None}
        step = SketchNode(call.op, inputs, outputs, settings, late=self.random.random() < 0.1)
        pairs = zip(inputs, call.operands, strict=True)
        operands = {name: Leaf(each.shape, each.dtype) for name, each in pairs if each is not None}
        program = Sketch(self.opset, operands, (step,), outputs).program(self.aim.standard)
        if call.op in _CONVERSIONS and program.outputs[0].dtype not in self.aim.dtypes:
            raise Error("it converts to a dtype that the run is not aimed at.")
        if any(_indexes_nothing(node) for node in program.nodes):
            raise Error("no index is valid on an empty axis.")
        if len(program.nodes) > _NODES or any(size > limit for size, limit in _costs(program, self.scale)):
            raise Error("it is too large.")
        self.leaves |= {name: operands[name] for name in names.values()}
        first = [replace(each, name=names[each]) for each in new[:1] if not self.steps]
        self.values += [*first, *(Value(each.name, each.shape, each.dtype) for each in program.outputs[::-1])]
        self.steps.append(step)

    def sketch(self) -> Sketch:
        """Its outputs are the results that no step uses, and a few of the others."""
        used = {name for step in self.steps for name in step.inputs}
        results = [name for step in self.steps for name in step.outputs]
        outputs = [name for name in results if name not in used or self.random.random() < 0.1]
        return Sketch(self.opset, self.leaves, tuple(self.steps), tuple(outputs))


def _indexes_nothing(node: Node) -> bool:
    indexes = record_of(node.op).indexes
    return any(
        node.inputs[at].size and not length for at, length in (indexes(node) if indexes else {}).items()
    )


def _costs(program: Program, scale: Scale) -> Iterator[tuple[int, int]]:
    """Each measure of a program's size, with its limit."""
    for node in program.nodes:
        yield from ((value.size, scale.most) for value in (*node.inputs, *node.outputs))
        model, y = record_of(node.op).model, node.outputs[0]
        slow = y.dtype == np.float64  # nothing wider decides its roundings, so the reference works in MPFR
        if isinstance(model, Summation) and y.size:
            yield sum_size(node)[0] * y.size, scale.work // (20 if slow else 1)
        elif slow and (isinstance(model, Composite) or getattr(model, "accuracy", None) == "library"):
            yield max(value.size for value in (*node.inputs, y)), SMALL.most


def _with_constants(sketch: Sketch, random: Random) -> Sketch:
    """Some operands become constants, with values that the oracle might have drawn for them."""
    share = random.choice([0.0, 0.5, 1.0])
    chosen: Sequence[str] = [
        name for name in sketch.leaves if random.random() < (0.05 if name == "x0" else share)
    ]
    if not chosen:
        return sketch
    program = sketch.program(standard=False)
    families = trials(program, seed=random.getrandbits(32), gentle=True)
    *_, trial = itertools.islice(families, random.choice([1, 1, 2, 2, 2, 2, random.randint(1, 12)]))
    free = {value.name for value, domain in domains(program).items() if domain.limits == ANYWHERE}
    leaves = dict(sketch.leaves)
    for name in chosen:
        data = trial.inputs[name]
        if name in free and random.random() < (0.5 if data.size == 1 else 0.03):
            data = np.full(data.shape, random.choice(_SPECIAL)).astype(data.dtype)
        leaves[name] = replace(leaves[name].holding(data), constant=True)
    return replace(sketch, leaves=leaves)
