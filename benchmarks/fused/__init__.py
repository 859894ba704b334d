"""Fused programs as people write them by hand, with right kernels by other methods and with planted faults.

Each `Problem` in a family's file has a program, a numpy kernel with switches, and the lists of both kinds.
To add a fault, add a switch to a kernel and a `Fault` to its list. `benchmarks/oracle_witnesses.py` then
shows that it is real, and `benchmarks/oracle.py` whether the oracle catches it. The faults in `reported`
model public bug reports, and are counted apart. So are the kernels in `narrow`.
"""

from . import attention, convolution, mlp, narrow, norms, probabilities, products, reported, sequences
from .problem import DTYPES

__all__ = ["DTYPES", "PROBLEMS"]

FAMILIES = attention, mlp, norms, products, convolution, sequences, probabilities, reported, narrow
PROBLEMS = [problem for family in FAMILIES for problem in family.PROBLEMS]
