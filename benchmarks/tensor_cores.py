"""Whether `tensor_core` and the oracle agree with results that were recorded on real GPUs.

    python benchmarks/tensor_cores.py FOLDER

The folder has files with names like `H100-bf16.npz`. Each holds float32 arrays a[n, k], b[n, k], c[n] and
d[n], where the GPU gave d for sum(a * b) + c. Faizan A. Khattak and Mantas Mikaitis publish such results with
"Accurate Models of NVIDIA Tensor Cores", at github.com/north-numerical-computing/MATLAB-tensor-core.
It exits with 1 unless `tensor_core` gives the bits of every row, and `compare` passes every row.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import refimpl
from refimpl import ops
from refimpl.exact.tensor_cores import GPUS

DTYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}


def rejected(a, b, c, d, profile):
    """How many results `compare` does not pass."""
    arrays = {"a": a, "b": b, "c": c}
    x, y, z = inputs = [refimpl.placeholder(name, each.shape, each.dtype) for name, each in arrays.items()]
    product = ops.matmul(x, y, dtype="float32")
    program = refimpl.Program("rows", inputs, {"d": product + z})
    report = refimpl.compare(program, arrays, {"d": d}, profile)
    return 0 if report.ok else sum(finding.count for finding in report.findings) or d.size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (paths := sorted(folder.glob("*.npz"))):
        parser.error(f"there is no .npz file in {folder}")
    print(f"{'':<12}{'rows':>8}{'same bits':>12}{'passed':>8}{'by strict':>12}")
    failures = 0
    for path in paths:
        gpu, _, kind = path.stem.lower().partition("-")
        if gpu not in GPUS or kind not in DTYPES:
            parser.error(f"{path.name} must name one of {', '.join(GPUS)}, and one of {', '.join(DTYPES)}")
        with np.load(path) as rows:
            a, b = rows["a"][:, None].astype(DTYPES[kind]), rows["b"][..., None].astype(DTYPES[kind])
            c, d = rows["c"][:, None, None], rows["d"][:, None, None]
        same = np.count_nonzero(refimpl.tensor_core(a, b, c, gpu=gpu).view(np.uint32) == d.view(np.uint32))
        profiles = "tf32" if kind == "tf32" else "default", "strict"
        passed, strictly = (len(d) - rejected(a, b, c, d, profile) for profile in profiles)
        failures += 2 * len(d) - same - passed
        print(f"{path.stem:<12}{len(d):>8}{same:>12}{passed:>8}{strictly:>12}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
