"""Small programs of one op each, made from the records' cases. They drive every generic test."""

import zlib
from collections.abc import Iterator

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to
from refimpl.graph import SIGNATURES, Array, DType, Program, Shape, Value, constant, placeholder
from refimpl.graph.dtypes import INTEGERS, NARROW
from refimpl.graph.formats import width
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Pointwise
from refimpl.ops.records import Case, Range, Record


def sample_programs(op: str | None = None, *, narrow: bool = False) -> Iterator[Program]:
    """The samples of one op, or of all. Each is named `<op>_<case>_<dtype>`.

    They are those in ordinary types, or else those that take or give a `narrow` one.
    """
    known = [name for name, signature in SIGNATURES.items() if not signature.shorthand]
    if op is not None and op not in known:
        raise Error(f"there are no samples of {op!r}. Use one of {', '.join(sorted(known))}.")
    for name in known if op is None else [op]:
        record = record_of(name)
        for case, dtype in _pairs(record) + _narrow_pairs(record):
            if narrow == (dtype in NARROW or np.dtype(case.attrs.get("dtype", dtype)) in NARROW):
                yield _program(record, case, dtype)


def _narrow_pairs(record: Record) -> list[tuple[Case, DType]]:
    """An op that moves elements runs in three narrow types: of 8 bits, of 4 and of another width."""
    cases = [case for case in record.cases if not case.only and "reduction" not in case.attrs]
    if not cases or NARROW[0] not in SIGNATURES[record.name].dtypes:
        return []
    turn = zlib.crc32(record.name.encode())
    signed = [dtype for dtype in NARROW if dtype not in FORMATS or FORMATS[dtype].signed]
    groups = [[dtype for dtype in signed if width(dtype) in bits] for bits in ([8], [4], [2, 6])]
    return [(cases[at % len(cases)], group[turn % len(group)]) for at, group in enumerate(groups)]


def _pairs(record: Record) -> list[tuple[Case, DType]]:
    """Which case runs in which dtype.

    An elementwise op differs by dtype, so it runs once in each. Any other differs by shape, so it runs every
    case in float32, and one in each other float type and in three integer types.
    """
    pairs = [(case, np.dtype(case.only)) for case in record.cases if case.only]
    cases = [case for case in record.cases if not case.only]
    if not cases:
        return pairs
    dtypes = [dtype for dtype in SIGNATURES[record.name].dtypes if dtype not in NARROW]
    first, *others = sorted(dtypes, key=lambda dtype: dtype != np.float32)
    turn = zlib.crc32(record.name.encode())  # so that the ops between them cover the cases and the types
    if isinstance(record.model, Pointwise):
        main = cases[:1]
        rest = [cases[(turn + at) % len(cases)] for at in range(len(others))]
    else:
        integers = [INTEGERS[(turn + 3 * at) % len(INTEGERS)] for at in range(3)]
        others = [dtype for dtype in others if dtype not in INTEGERS or dtype in integers]
        main, rest = cases, [cases[at % min(len(cases), 3)] for at in range(len(others))]
    return [(case, first) for case in main] + list(zip(rest, others, strict=True)) + pairs


def _program(record: Record, case: Case, dtype: DType) -> Program:
    name, signature = f"{record.name}_{case.label}_{dtype.name}", SIGNATURES[record.name]
    random = np.random.RandomState(zlib.crc32(name.encode()))  # whose stream numpy never changes
    operands: list[Value] = []
    for at, given in enumerate(case.operands):
        label, own = "x" if len(case.operands) == 1 else "abcde"[at], np.dtype(given.dtype or dtype)
        if given.constant:
            operands.append(constant(_data(random, given.shape, own, record.domain.get(at)), name=label))
        else:
            operands.append(placeholder(label, given.shape, own))
    built = signature.build(*([operands] if signature.variadic else operands), **case.attrs)
    outputs = dict(zip(("y", "indices"), built, strict=True)) if isinstance(built, tuple) else {"y": built}
    return Program(name, [value for value in operands if value.data is None], outputs)


def _data(random: np.random.RandomState, shape: Shape, dtype: DType, domain: Range | None) -> Array:
    """Small non-zero numbers, which also serve as indices into an axis of six or more."""
    if dtype.kind == "b":
        return np.asarray(random.random_sample(shape) < 0.5)
    signed = dtype.name[0] != "u" and (domain is None or domain[0] < 0)
    sign = random.choice([-1, 1] if signed else [1], shape)
    if dtype in FORMATS:
        return round_to(np.asarray(sign * random.uniform(0.25, 2, shape)), dtype)
    return np.asarray(sign * random.randint(1, 6, shape)).astype(dtype)
