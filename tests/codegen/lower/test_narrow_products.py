"""The strategies that multiply small integers in another type give the same integers."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops


def centred_product(terms, weights):
    a = refimpl.placeholder("a", (2, terms), "uint8")
    rows = ops.subtract(ops.astype(a, "int32", name="wide"), 3, name="rows")
    return refimpl.Program("f", [a], {"y": rows @ refimpl.constant(weights, "int32", name="w")})


def strategy_of(program, target):
    directives = codegen.schedule(program, target, "tuned").directives
    return next((args[1] for name, args, _ in directives if name == "use_strategy"), "direct")


@pytest.mark.parametrize("columns", [2, 5])
def test_a_sum_that_float32_would_round_is_exact(columns):
    terms = 1101
    program = centred_product(terms, np.full((terms, columns), -255))
    assert strategy_of(program, "c") == ("direct" if columns == 2 else "dot_products")
    a = np.full((2, terms), 255, "uint8")
    assert (codegen.compile(program, "loops")(a) == -255 * 252 * terms).all()


@pytest.mark.parametrize(
    ("column", "strategy"),
    [((-128, 127), "in_bytes"), ((0, 255), "in_bytes"), ((-200, 55), "in_bytes"), ((-200, 56), "direct")],
)
def test_weights_are_bytes_if_each_column_spans_no_more(column, strategy):
    program = centred_product(2, np.array([column, (9, 100)]).T)
    assert strategy_of(program, "cuda") == strategy
    steps = codegen.schedule(program, "cuda").use_strategy("y", strategy)
    refimpl.assert_matches(codegen.compile(program, "loops", steps), program)


def test_a_strategy_cannot_read_what_has_been_inlined():
    steps = codegen.schedule(centred_product(2, np.eye(2)), "cuda").use_strategy("y", "in_bytes")
    with pytest.raises(refimpl.Error, match="'direct' reads 'rows', which is already scheduled"):
        steps.inline("rows").use_strategy("y", "direct")
