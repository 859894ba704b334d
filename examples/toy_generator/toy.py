"""A code generator that has nothing to do with exactop: it writes C for a reduction of each row."""

REDUCTIONS = {  # the first value, and the step
    "sum": ("0", "total + x[i][k]"),
    "max": ("x[i][0]", "x[i][k] > total ? x[i][k] : total"),
}


def row_reduction(op: str, rows: int, columns: int) -> str:
    start, step = REDUCTIONS[op]
    return f"""\
#include <stdint.h>

void row_{op}(const uint32_t x[{rows}][{columns}], uint32_t y[{rows}]) {{
  for (int i = 0; i < {rows}; i++) {{
    uint32_t total = {start};
    for (int k = 0; k < {columns}; k++) total = {step};
    y[i] = total;
  }}
}}
"""
