"""Dimensions whose names are arithmetic on others."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import refimpl


def sizes(names, examples=None, **dims):
    """Of a model that has a vector for each name."""
    infos = [helper.make_tensor_value_info(f"x{at}", TensorProto.FLOAT, [x]) for at, x in enumerate(names)]
    model = helper.make_model(helper.make_graph([], "g", infos, infos[:1]))
    inputs = {name: np.zeros(size, "float32") for name, size in (examples or {}).items()}
    return [x.size for x in refimpl.load(model, dims=dims, inputs=inputs).inputs]


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("past + new", 10),
        ("past+1", 8),
        ("2*(past - new) + 1", 9),
        ("floor(past/2) + 1", 4),
        ("ceiling(past/2 - 1/2)", 3),
        ("(past//2)*new", 9),
        ("Max(1, Min(past, new))", 3),
        ("Mod(-past, new)", 2),
        ("floor(0.1*past*10)", 7),
    ],
)
def test_a_formula_is_worked_out(formula, size):
    assert sizes(["past", "new", formula], past=7, new=3) == [7, 3, size]


def test_a_part_need_not_be_a_dimension_itself():
    assert sizes(["new", "past + new"], past=7, new=3) == [3, 10]


def test_examples_give_the_parts_and_the_whole_gives_a_missing_part():
    names = ["past", "new", "past + new"]
    assert sizes(names, {"x0": 7, "x1": 3}) == sizes(names, {"x1": 3, "x2": 10}) == [7, 3, 10]


def test_a_size_that_is_given_stands_against_its_formula():
    assert sizes(["past", "past + 1"], **{"past": 7, "past + 1": 12}) == [7, 12]
    assert sizes(["past", "past + 1"], {"x1": 12}, past=7) == [7, 12]


@pytest.mark.parametrize(
    ("names", "dims", "message"),
    [
        (["new", "past + new"], {"new": 3}, "leaves 'past' open"),
        (["batch-size"], {}, "leaves 'batch-size' open"),
        (["n", "n//2"], {"n//2": 3}, "leaves 'n' open"),
        (["n", "n - 4"], {"n": 3}, "'n - 4' comes to -1 with n=3"),
        (["n", "n/2"], {"n": 3}, "'n/2' comes to 3/2 with n=3"),
        (["n", "4//n"], {"n": 0}, "divides by zero with n=0"),
        (["n", "n**n"], {"n": 3}, r"leaves 'n\*\*n' open"),
        (["n", "exit(n)"], {"n": 3}, r"leaves 'exit\(n\)' open"),
        (["n", "n" + "+1" * 5000], {"n": 3}, "leaves 'n"),
        (["n", "n + 1"], {"m": 3}, "names 'm', but"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_what_cannot_be_worked_out_is_named(names, dims, message):
    with pytest.raises(refimpl.Error, match=message):
        sizes(names, **dims)
