"""Small programs of one op each, made from the records' cases. They drive every generic test."""

import zlib
from collections.abc import Iterator

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to
from refimpl.graph import SIGNATURES, Array, DType, Program, Shape, Value, constant, placeholder
from refimpl.graph.dtypes import INTEGERS
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Pointwise
from refimpl.ops.records import Case, Range, Record


def sample_programs(op: str | None = None) -> Iterator[Program]:
    """The samples of one op, or of all. Each is named `<op>_<case>_<dtype>`."""
    known = [name for name, signature in SIGNATURES.items() if not signature.shorthand]
    if op is not None and op not in known:
        raise Error(f"there are no samples of {op!r}. Use one of {', '.join(sorted(known))}.")
    for name in known if op is None else [op]:
        record = record_of(name)
        for case, dtype in _pairs(record):
            yield _program(record, case, dtype)


def _pairs(record: Record) -> list[tuple[Case, DType]]:
    """Which case runs in which dtype.

    An elementwise op differs by dtype, so it runs once in each. Any other differs by shape, so it runs every
    case in float32, and one in each other float type and in three integer types.
    """
    pairs = [(case, np.dtype(case.only)) for case in record.cases if case.only]
    cases = [case for case in record.cases if not case.only]
    if not cases:
        return pairs
    first, *others = sorted(SIGNATURES[record.name].dtypes, key=lambda dtype: dtype != np.float32)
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
    signed = dtype.kind != "u" and (domain is None or domain[0] < 0)
    sign = random.choice([-1, 1] if signed else [1], shape)
    if dtype in FORMATS:
        return round_to(np.asarray(sign * random.uniform(0.25, 2, shape)), dtype)
    return np.asarray(sign * random.randint(1, 6, shape), dtype)
