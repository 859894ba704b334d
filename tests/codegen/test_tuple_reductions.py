"""Reductions by a user's own function, over tuples."""

import math
import pickle

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import Error, ops

TARGETS = ["loops", "c", pytest.param("cuda-emulated", marks=pytest.mark.thorough)]


def program_of(formula, shape, *sizes, dtype="float32"):
    x = refimpl.placeholder("x", sizes, dtype)
    return refimpl.Program("own", [x], {"y": codegen.compute(shape, [x], lambda *at: formula(x, *at))})


def welford(a, b):
    count = a[0] + b[0]
    step, share = b[1] - a[1], b[0] / ops.maximum(count, 1)
    return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share


def moments(x, i):
    terms = x.shape[1]
    return codegen.reduce(welford, terms, lambda k: (1.0, x[i, k], 0.0), identity=(0, 0, 0), any_order=True)


def variance(x, i):
    count, _, squares = moments(x, i)
    return squares / count


def standardised(x, i, j):
    count, mean, squares = moments(x, i)
    return (x[i, j] - mean) / ops.sqrt(squares / count)


def horner(x, i):
    """Composes the maps y -> 3 y + x, which is associative and does not commute."""

    def compose(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    return codegen.reduce(compose, x.shape[1], lambda k: (np.int32(3), x[i, k]), identity=(1, 0))[1]


def drawn(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32") + 3


@pytest.mark.parametrize("target", TARGETS)
def test_several_parts_of_one_pass(target):
    x = drawn(9, 301)
    kernel = codegen.compile(program_of(standardised, x.shape, *x.shape), target)
    assert kernel.profile == "strict"
    np.testing.assert_allclose(kernel(x), (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), atol=2e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("target", TARGETS[1:])
def test_one_long_reduction_is_shared_out(target):
    x = drawn(1, 100_003)
    program = program_of(variance, 1, *x.shape)
    assert "split_reduction" in str(codegen.schedule(program, target, "tuned"))
    np.testing.assert_allclose(codegen.compile(program, target)(x), x.var(1, dtype="float64"), rtol=1e-5)


@pytest.mark.parametrize("target", ["c", pytest.param("cuda-emulated", marks=pytest.mark.thorough)])
def test_terms_keep_their_order_unless_it_is_given_up(target):
    x = np.random.default_rng(0).integers(-9, 9, (21, 700), "int32")
    expected = np.zeros(21, "int32")
    for column in x.T:
        expected = 3 * expected + column
    program = program_of(horner, 21, *x.shape, dtype="int32")
    np.testing.assert_array_equal(codegen.compile(program, target)(x), expected)
    with pytest.raises(Error, match="any_order=True"):
        codegen.schedule(program, target).split_reduction("y", k=8)


def test_parts_of_several_types_and_no_terms():
    def last_positive(x, i):
        later = lambda a, b: (a[0] | b[0], ops.where(b[0], b[1], a[1]))  # noqa: E731
        return codegen.reduce(later, x.shape[1], lambda k: (x[i, k] > 0, k), identity=(False, -1))[1]

    x = np.float16([[1, -1, 2, -1], [-1, -1, -1, -1]] * 8)
    program = pickle.loads(pickle.dumps(program_of(last_positive, 16, 16, 4, dtype="float16")))
    assert codegen.compile(program)(x).tolist() == [2, -1] * 8
    empty = program_of(last_positive, 2, 2, 0)
    assert codegen.compile(empty, "loops")(np.zeros((2, 0), "float32")).tolist() == [-1, -1]


def test_a_lone_part_of_16_bits_is_combined_in_32():
    def total(x):
        return codegen.reduce(lambda a, b: a + b, 4096, lambda k: x[k], identity=0)

    assert (
        codegen.compile(program_of(total, (), 4096, dtype="float16"), "loops")(np.ones(4096, "float16"))
        == 4096
    )


@pytest.mark.parametrize(
    ("function", "identity", "message"),
    [
        (lambda x: lambda a, b: a, None, "needs identity="),
        (lambda x: lambda a, b: a, (0, 0, 0), "identity has 3 parts, but a term has 2"),
        (lambda x: lambda a, b: a[0], (0, 0), "what the function gives has 1 part"),
        (lambda x: lambda a, b: (a[0], a[1] > b[1]), (0, 0), "part 1 of what the function gives is bool"),
        (lambda x: lambda a, b: (a[0], a[1] + x[0]), (0, 0), "only its two arguments and numbers"),
        (lambda x: lambda a, b: (a[0], math.exp(b[1])), (0, 0), "Use refimpl.ops in place of math"),
        (lambda x: lambda a, b: a, (0, "none"), "must be an element or a number"),
        (lambda x: "sum", (0, 0), "identity= is for a reduction by a function"),
    ],
)
def test_mistakes_are_named(function, identity, message):
    with pytest.raises(Error, match=message):
        program_of(
            lambda x: codegen.reduce(function(x), 4, lambda k: (x[k], x[k]), identity=identity)[0], (), 4
        )
