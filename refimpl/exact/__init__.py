"""Real-number results, rounded once.

Everything here works one way: estimate in float64 with an error bound, keep each element whose rounding that
decides, and redo the rest in integers or MPFR. Callers silence numpy's floating-point warnings.
"""
