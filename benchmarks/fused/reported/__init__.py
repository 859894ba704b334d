"""Faults modelled on public bug reports, each with the address of its thread on GitHub.

They were written without sight of the oracle's mutants or of its verdicts on them. Each keeps its report's
mechanism, in a numpy kernel at a small size. A few of the threads are reviews that found the fault before
it was released.
"""

from . import attention, convolution, gradients, losses, norms, products, rotary, routing, updates

FAMILIES = attention, norms, gradients, rotary, products, convolution, losses, routing, updates
PROBLEMS = [problem for family in FAMILIES for problem in family.PROBLEMS]
