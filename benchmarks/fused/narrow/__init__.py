"""Kernels on float8, float4 and int4 tensors. They are counted apart, as the corpus "narrow"."""

from dataclasses import replace

from . import float8_products, four_bit_products, quantisers

FAMILIES = float8_products, four_bit_products, quantisers
PROBLEMS = [replace(problem, corpus="narrow") for family in FAMILIES for problem in family.PROBLEMS]
