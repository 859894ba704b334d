"""Products with packed weights, in the forms that models have."""

import numpy as np

from refimpl import Program, constant, ops, placeholder
from refimpl.graph.dtypes import as_dtype
from refimpl.graph.formats import FORMATS, width


def drawn(random, shape, dtype):
    dtype = as_dtype(dtype)
    if dtype.itemsize > 1 or dtype.name == "float8_e8m0fnu":
        return random.uniform(0.01, 0.1, shape).astype(dtype)
    codes = random.integers(0, 2 ** width(dtype), shape, np.uint8).view(dtype)
    return np.where(np.isfinite(codes), codes, np.zeros((), dtype)) if dtype in FORMATS else codes


def packed_product(
    rows,
    terms,
    columns,
    codes="uint4",
    group=32,
    *,
    scales="float32",
    zeros=True,
    by_rows=True,
    fixed=True,
    dtype="float32",
):
    """x @ w, where a group of each column's weights has one scale. `by_rows` stores each column as a row."""
    random, inputs = np.random.default_rng(0), [placeholder("x", (rows, terms), dtype)]
    groups = -(-terms // group)

    def tensor(name, length, dtype):
        shape = (columns, length) if by_rows else (length, columns)
        made = constant(drawn(random, shape, dtype), name=name) if fixed else placeholder(name, shape, dtype)
        inputs.extend([] if fixed else [made])
        return ops.permute_dims(made, (1, 0)) if by_rows else made

    def spread(name, dtype):
        each = ops.broadcast_to(
            ops.reshape(tensor(name, groups, dtype), (groups, 1, columns)), (groups, group, columns)
        )
        return ops.slice(ops.reshape(each, (groups * group, columns)), [0, 0], [terms, columns])

    weights = tensor("codes", terms, codes)
    if zeros and as_dtype(codes) not in FORMATS:
        weights = ops.astype(weights, "int32") - ops.astype(spread("zeros", codes), "int32", name="zero")
    weights = ops.astype(weights, "float32") * ops.astype(spread("scales", scales), "float32", name="scale")
    return Program("packed", inputs, {"y": inputs[0] @ ops.astype(weights, dtype, name="w")})
