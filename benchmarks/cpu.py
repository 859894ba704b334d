"""Times tuned C beside the libraries that are installed.

python benchmarks/cpu.py                    # every list, and the models
python benchmarks/cpu.py main --chart docs/speed.png
python benchmarks/cpu.py odd --seed 7 --only conv
"""

import argparse
import contextlib
import importlib.util
import re
import statistics
from dataclasses import replace

import contenders
import machine
import numpy as np
import whole_models
import workloads
from race import Contender, race

import refimpl


def _prepare(function, workload, threads):
    return function(workload, workload.arrays(), threads)


def _verdict(workload, outputs, profile):
    arrays = workload.arrays()
    if workload.op == "attention":  # its heads are independent, and all would take the oracle minutes
        arrays, outputs = ([np.asarray(each)[:, -1:] for each in part] for part in (arrays, outputs))
        workload, profile = replace(workload, shapes=tuple(each.shape for each in arrays)), "default"
    program = workload.program()
    inputs = dict(zip("abc", arrays, strict=False))
    named = {y.name: np.asarray(got, y.dtype) for y, got in zip(program.outputs, outputs, strict=True)}
    return refimpl.compare(program, inputs, named, profile=profile)


def measure(workload, processes, probe, threads):
    """The time of each contender that has the op. A peer whose result is off is named, and still counts."""
    ready, doubts = {"copy": probe}, []
    probe.prepare(machine.copying, workload.bytes(), threads)
    for name, process in processes.items():
        results = process.prepare(_prepare, (contenders.OURS | contenders.PEERS)[name], workload, threads)
        if results and name != "plain call":
            report = _verdict(workload, results[-1], "strict" if name == "exactop" else None)
            if not report.ok and name == "exactop":
                raise SystemExit(f"{workload.label}: {report}")
            doubts += [name] * (report.verdict == "wrong")
        if results:
            ready[name] = process
    return race(ready), doubts


def measure_peak(probe, threads):
    probe.prepare(machine.spinning, threads)
    return machine.spin_flops(threads) / race({"peak": probe})["peak"]


def run_list(title, rows, processes, probe, threads):
    peak = measure_peak(probe, threads)
    print(f"\n## {title}: µs a call, {threads} threads\n")
    print("| Workload | exactop | Plain call | Best peer | Ratio | Share of the machine |")
    print("|---|--:|--:|---|--:|---|")
    ratios = {}
    for workload in rows:
        times, doubts = measure(workload, processes, probe, threads)
        peer = min((name for name in times if name in contenders.PEERS), key=times.get)
        ours = times["exactop"]
        if workload.flops():  # one reading may have fallen in a busy moment
            peak = max(peak, measure_peak(probe, threads))
        computing = workload.flops() * np.dtype(workload.dtype).itemsize / 4 / peak
        floor, limit = max((computing, "peak"), (times["copy"] / machine.repeats(workload.bytes()), "a copy"))
        share = f"{floor / ours:.0%} of {limit}"
        ratios[workload.label] = times[peer] / ours
        cells = [workload.label, f"{ours * 1e6:.2f}", f"{times['plain call'] * 1e6:.1f}"]
        cells += [f"{peer} {times[peer] * 1e6:.2f}", f"{ratios[workload.label]:.2f}", share]
        print(
            f"| {' | '.join(cells)} |" + "".join(f" {name} is outside the bound" for name in doubts),
            flush=True,
        )
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios.values()):.2f}× the best peer of each row")
    print(f"Measured float32 peak: {peak / 1e9:.0f} GFLOP/s")
    return ratios


def draw(ratios, path):
    from matplotlib.figure import Figure

    rows = sorted(ratios.items(), key=lambda row: row[1])
    figure = Figure(figsize=(8, 0.24 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([label for label, _ in rows], [ratio - 1 for _, ratio in rows], left=1, color="#2a6f97")
    axes.bar_label(bars, [f"{ratio:.2f}×" for _, ratio in rows], padding=3, fontsize=8)
    axes.set(xscale="log", xlabel="speed over the fastest library on that row", ylim=(-1, len(rows)))
    axes.set(xlim=(min(0.8, rows[0][1] * 0.8), rows[-1][1] * 1.25))
    ticks = [2**power for power in range(6) if 2**power < rows[-1][1] * 1.25]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "lists",
        nargs="*",
        default=["main", "other", "odd", "attention", "models", "token"],
        help="which to run",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0, help="of the odd shapes")
    parser.add_argument("--only", default="", help="keep the rows whose label this pattern finds")
    parser.add_argument("--quick", action="store_true", help="time the models without checking them")
    parser.add_argument("--chart", help="where to draw the main list's ratios")
    options = parser.parse_args()
    lists = {
        "main": workloads.main_rows(),
        "other": workloads.other_rows(),
        "attention": workloads.attention_rows(),
        "odd": workloads.odd_rows(options.seed),
    }
    names = [
        *contenders.OURS,
        *(x for x, module in contenders.MODULES.items() if importlib.util.find_spec(module)),
    ]
    for title in options.lists:
        if title == "models":
            whole_models.run(options.threads, options.only, options.quick)
            continue
        if title == "token":
            import one_token  # here, so that the processes whose memory is measured do not load onnx

            one_token.run(options.threads, options.quick)
            continue
        with contextlib.ExitStack() as stack:
            processes = {name: stack.enter_context(Contender(options.threads)) for name in names}
            probe = stack.enter_context(Contender(options.threads))
            rows = [row for row in lists[title] if re.search(options.only, row.label)]
            ratios = run_list(title, rows, processes, probe, options.threads)
        if title == "main" and options.chart:
            draw(ratios, options.chart)


if __name__ == "__main__":
    main()
