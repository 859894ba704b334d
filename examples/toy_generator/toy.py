"""A code generator that has nothing to do with exactop: it reduces each row, in C or CUDA."""

BLOCK = 32  # threads, each of which takes a row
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


def cuda_row_reduction(op: str) -> str:
    start, step = (each.replace("x[i]", "row") for each in REDUCTIONS[op])
    return f"""\
#include <stdint.h>

__global__ void row_{op}(uint32_t *y, const uint32_t *x, int rows, int columns) {{
  const int i = {BLOCK} * blockIdx.x + threadIdx.x;
  if (i >= rows) return;
  const uint32_t *row = x + i * columns;
  uint32_t total = {start};
  for (int k = 0; k < columns; k++) total = {step};
  y[i] = total;
}}
"""
