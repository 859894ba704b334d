"""Times tuned CUDA beside PyTorch, with TF32 off, and beside a copy on the same GPU.

python benchmarks/gpu.py                    # the CPU benchmark's main list, large sizes, and tensor cores
python benchmarks/gpu.py large --only matmul
python benchmarks/gpu.py main --rehearse --only 100×32     # no GPU: every step, but the times mean nothing
"""

import argparse
import statistics
import sys

import contenders
import torch
import workloads
from gpu_clocks import GraphClock, HostClock, race
from workloads import Workload, attention_case, case

import codegen
import refimpl

STREAMING_BYTES = 200e6  # several times the L2 cache
GOALS = {
    "of a copy": 0.8,
    "matmul 4096×4096": 0.8,
    "attention": 0.7,
    "tensor-cores": 0.7,
    "geometric mean": 1.0,
}
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}  # a few steps of the result, where both sides round


def large_rows():
    square, rows, images = (8192, 8192), (16384, 4096), (64, 64, 112, 112)
    return [
        case("add", square, square),
        *(case(op, square) for op in ("relu", "exp", "tanh", "erf", "permute_dims")),
        case("scale_shift", images, (64,), (64,)),
        case("softmax", rows),
        case("layer_norm", (65536, 1024), (1024,), (1024,)),
        *(case("sum", rows, note=f"axes {axis}", axis=axis) for axis in ((0,), (1,), (0, 1))),
        case("argmax", rows, axis=1),
        case("max_pool", images, kernel=3, stride=2, padding=1),
        case("conv", images, (64, 1, 3, 3), note="depthwise", padding=1, groups=64),
        case("conv", (64, 128, 28, 28), (128, 128, 3, 3), padding=1),
        *(case("matmul", (size, size), (size, size)) for size in (1024, 4096)),
        case("matmul", (64, 512, 64), (64, 64, 512)),
        case("top_k", (256, 50257), note="k=50", k=50),
        case("sort", (1024, 4096)),
        case("softmax", (1024, 50257)),
        *(
            attention_case((4, 2048 // depth, 2048, depth), dtype, causal=causal)
            for dtype, depth in (("float32", 64), ("float16", 64), ("bfloat16", 128))
            for causal in (False, True)
        ),
    ]


def tensor_core_rows():
    square, weights = (4096, 4096), (128, 128, 3, 3)
    return [
        *(case("matmul", (size, size), (size, size), dtype="float16") for size in (1024, 4096, 8192)),
        case("matmul", square, square, dtype="bfloat16"),
        case("matmul", (4095, 4097), (4097, 4093), dtype="float16"),
        case("matmul", (16, 4096), square, dtype="float16"),
        case("matmul", (64, 512, 64), (64, 64, 512), dtype="float16"),
        Workload("matmul", (square, square), {"dtype": "int32"}, "int8"),
        case("conv", (64, 128, 28, 28), weights, dtype="float16", padding=1),
    ]


def as_tensors(results):
    return [torch.from_dlpack(each) for each in (results if isinstance(results, tuple) else (results,))]


def check(workload, inputs, ours, theirs, profile):
    """The oracle judges a small workload. A large one would take it minutes, and is compared with PyTorch."""
    program = workload.program()
    if workload.bytes() < 40e6 and workload.flops() < 1e9:
        given, got = (
            {value.name: tensor.cpu().numpy() for value, tensor in zip(values, tensors, strict=True)}
            for values, tensors in ((program.inputs, inputs), (program.outputs, ours))
        )
        report = refimpl.compare(program, given, got, profile=profile)
        return None if report.ok else str(report)
    got, expected = ours[0], theirs[0]  # of top_k the values, as PyTorch's order of ties is not defined
    tolerance = TOLERANCES.get(got.dtype, 1e-3) * got.is_floating_point()
    slack = tolerance * expected.abs().float().mean().item()
    if workload.op == "attention":  # each side rounds its weights, so the error goes by the values' size
        slack = max(slack, 2 * torch.finfo(got.dtype).eps * expected.abs().max().item())
    close = torch.allclose(got, expected, rtol=tolerance, atol=slack)
    return None if close else "differs from PyTorch"


def inputs_on(device, workload):
    """The large lists' ops take any number, so their inputs are drawn where they are used."""
    if workload.bytes() < 40e6:
        return [torch.from_numpy(each).to(device) for each in workload.arrays()]
    torch.manual_seed(0)
    if workload.dtype == "int8":
        return [torch.randint(-128, 128, x, dtype=torch.int8, device=device) for x in workload.shapes]
    return [
        torch.randn(shape, dtype=getattr(torch, workload.dtype), device=device) for shape in workload.shapes
    ]


def measure(workload, on_gpu):
    """The seconds of our kernel, of PyTorch and of a copy of as many bytes, and any fault."""
    device, clock = ("cuda", GraphClock()) if on_gpu else ("cpu", HostClock())
    tensors = inputs_on(device, workload)
    kernel = codegen.compile(workload.program(), "cuda" if on_gpu else "cuda-emulated")
    inputs = tensors if on_gpu else [each.numpy() for each in tensors]
    ways, results = contenders.torch_ways(workload, tensors), as_tensors(kernel(*inputs))
    fault = check(workload, tensors, results, as_tensors(ways[0]()), kernel.profile)
    source, target = torch.ones((2, -(-workload.bytes() // 32) * 4), device=device)
    ours = clock.launches(kernel, inputs, results)
    times = race([clock.watch(way) for way in (ours, lambda: target.copy_(source), *ways)])
    return times[0], min(times[2:]), times[1], fault


def streams(workload):
    """Whether memory is its limit. An H100 does 20 operations in the time of a byte."""
    ranks = workload.op in ("sort", "top_k")
    return workload.bytes() > STREAMING_BYTES and workload.flops() < 10 * workload.bytes() and not ranks


def run_list(title, rows, on_gpu):
    """Prints a table. Gives its wrong results and missed goals."""
    print(
        f"\n## {title}: µs a call\n\n| Workload | exactop | PyTorch | Ratio | Rate |\n|---|--:|--:|--:|---|"
    )
    ratios, misses = [], []
    for workload in rows:
        ours, theirs, copy, fault = measure(workload, on_gpu)
        ratios.append(theirs / ours)
        rate = f"{workload.flops() / ours / 1e12:.1f} TFLOP/s" if workload.flops() else ""
        goal = next((GOALS[x] for x in (title, workload.label, workload.op) if x in GOALS), 0)
        reached = ratios[-1]
        if streams(workload):
            rate = f"{workload.bytes() / ours / 1e9:.0f} GB/s, {copy / ours:.0%} of a copy"
            goal, reached = GOALS["of a copy"], copy / ours
        cells = [workload.label, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{ratios[-1]:.2f}", rate]
        print(f"| {' | '.join(cells)} |", flush=True)
        misses += [f"wrong: {workload.label}: {fault}"] * bool(fault)
        misses += [f"slow: {workload.label}: {reached:.2f}, and the goal is {goal}"] * (reached < goal)
    mean, goal = statistics.geometric_mean(ratios), GOALS.get(title, GOALS["geometric mean"])
    print(f"\nGeometric mean: {mean:.2f}× PyTorch")
    return misses + [f"slow: the mean of {title}: {mean:.2f}, and the goal is {goal}"] * (mean < goal)


def main():
    lists = {"main": workloads.main_rows(), "large": large_rows(), "odd": workloads.odd_rows(0)}
    lists["tensor-cores"] = tensor_core_rows()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "lists", nargs="*", default=["main", "large", "tensor-cores"], help=f"of {', '.join(lists)}"
    )
    parser.add_argument("--only", default="", help="keep the rows whose label holds this")
    parser.add_argument("--rehearse", action="store_true", help="use the emulator, and PyTorch on the CPU")
    options = parser.parse_args()
    chosen = {title: [x for x in lists.get(title, ()) if options.only in x.label] for title in options.lists}
    if not any(chosen.values()) or chosen.keys() - lists.keys():
        parser.error(f"the lists are {', '.join(lists)}, and --only must match a row of one")
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU. It needs its CUDA build; --rehearse needs neither")
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    where = "Emulated: these are not a GPU's times" if options.rehearse else torch.cuda.get_device_name()
    print(f"{where}. PyTorch {torch.__version__}, TF32 off")
    misses = [
        x for title, rows in chosen.items() if rows for x in run_list(title, rows, not options.rehearse)
    ]
    misses = [each for each in misses if each.startswith("wrong") or not options.rehearse]
    print("", *misses, sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
