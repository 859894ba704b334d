"""PyTorch as a backend, eager or compiled, for the ops that it has directly."""

from collections.abc import Callable
from functools import partial
from typing import Any

from refimpl.errors import Unsupported
from refimpl.graph import Array, Node, Program, Shape
from refimpl.graph.dtypes import FLOAT8S
from refimpl.graph.formats import width
from refimpl.graph.outline import unrolled
from refimpl.libraries import library
from refimpl.oracle.backends.protocol import Run, refusals
from refimpl.oracle.backends.tensors import torch_tensors
from refimpl.pytorch.names import ATEN
from refimpl.pytorch.promotion import saturates


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise Unsupported(f"PyTorch has no {what}.")


def _even(padding: Shape) -> Shape:
    before, after = padding[: len(padding) // 2], padding[len(padding) // 2 :]
    _require(before == after, "padding that differs between the two ends of an axis")
    return before


def _table(torch: Any) -> dict[str, Callable[..., Any]]:
    """Each op as a function of its operands' tensors and its attributes."""
    nn = torch.nn.functional
    saturating = {dtype.name for dtype in FLOAT8S if saturates(dtype)}

    def windowed(name: str, x: Any, *operands: Any, padding: Shape, **attrs: Any) -> Any:
        _require(x.ndim <= 5, f"{name} in more than three dimensions")
        return getattr(nn, f"{name}{x.ndim - 2}d")(x, *operands, padding=_even(padding), **attrs)

    def reduction(function: Any, x: Any, *, axis: Shape, keepdims: bool) -> Any:
        return function(x, axis, keepdims) if axis else x.clone()

    def search(function: Any, x: Any, *, axis: int, keepdims: bool, dtype: str) -> Any:
        return function(x, axis, keepdims).to(getattr(torch, dtype))

    def round_(x: Any, *, halves: str) -> Any:
        _require(halves == "even", "rounding of halves away from zero")
        return torch.round(x)

    def slice_(x: Any, *, starts: Shape, stops: Shape, steps: Shape) -> Any:
        _require(all(step > 0 for step in steps), "slice with a negative step")
        return x[tuple(map(slice, starts, stops, steps))]

    def gemm(
        a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transpose_a: bool, transpose_b: bool
    ) -> Any:
        a, b = a.T if transpose_a else a, b.T if transpose_b else b
        return torch.addmm(a.new_zeros(()) if c is None else c, a, b, alpha=alpha, beta=beta)

    def pad(x: Any, *, pads: Shape, mode: str, value: float) -> Any:
        pairs = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
        ends = [end for pair in reversed(pairs) for end in pair]
        if mode == "constant":
            return nn.pad(x, ends, value=value)
        named = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        return nn.pad(x[None], ends, named)[0]  # these modes need an axis that is not padded

    def places(x: Any, indices: Any, axis: int) -> Any:
        return torch.where(indices < 0, indices.long() + x.shape[axis], indices.long())

    def scatter(x: Any, indices: Any, updates: Any, *, axis: int, reduction: str) -> Any:
        _require(reduction != "none", "scatter in which the last of several updates stays")
        _require(indices.shape == updates.shape, "scatter whose updates broadcast")
        named = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduction]
        return x.scatter_reduce(axis, places(x, indices, axis), updates, named)

    def bitcast(x: Any, *, dtype: str) -> Any:
        _require(dtype != "bool", "view of other bytes than 0 and 1 as bools")
        return x.view(getattr(torch, dtype))

    def astype(x: Any, *, dtype: str, saturate: bool | None = None, rounding: str | None = None) -> Any:
        _require(rounding is None, "cast to float8_e8m0fnu with these rules")
        to = getattr(torch, dtype)
        if saturate is None:
            return x.to(to)
        _require(x.element_size() < 8, "cast from 64 bits to float8 that rounds once")
        if saturate:
            return x.float().clamp(-torch.finfo(to).max, torch.finfo(to).max).to(to)
        _require(dtype not in saturating, f"cast to {dtype} that does not saturate")
        return x.to(to)

    def prod(x: Any, *, axis: Shape, keepdims: bool) -> Any:
        _require(len(axis) == 1, "product over other than one axis")
        return x.prod(axis[0], keepdims, dtype=x.dtype)

    def avg_pool(x: Any, *, kernel: Shape, dilation: Shape, **attrs: Any) -> Any:
        _require(set(dilation) == {1}, "dilated avg_pool")
        return windowed("avg_pool", x, kernel, **attrs)

    def layer_norm(x: Any, *affine: Any, axis: int, epsilon: float) -> Any:
        _require(all(each.shape == x.shape[axis:] for each in affine), "layer_norm whose scale broadcasts")
        return nn.layer_norm(x, x.shape[axis:], *affine, eps=epsilon)

    def rms_norm(x: Any, scale: Any, *, axis: int, epsilon: float) -> Any:
        _require(scale.shape == x.shape[axis:], "rms_norm whose scale broadcasts")
        return nn.rms_norm(x, scale.shape, scale, epsilon)

    def scan(function: Any, x: Any, *, axis: int, exclusive: bool, reverse: bool) -> Any:
        _require(not exclusive and not reverse, "exclusive or reversed scan")
        return function(x, axis)

    def swish(x: Any, *, alpha: float) -> Any:
        _require(alpha == 1, "swish with an alpha")
        return nn.silu(x)

    return {op: getattr(torch, name, None) or getattr(nn, name) for op, name in ATEN.items()} | {
        "divide": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
        "round": round_,
        "astype": astype,
        "identity": torch.clone,
        "reshape": lambda x, *, shape: x.reshape(shape),
        "permute_dims": lambda x, *, axes: x.permute(axes),
        "broadcast_to": lambda x, *, shape: x.expand(shape),
        "slice": slice_,
        "concat": lambda *parts, axis: torch.cat(parts, axis),
        "take": lambda x, indices, *, axis: x[(slice(None),) * axis + (indices,)],
        "sum": partial(reduction, lambda x, *how: x.sum(*how, dtype=x.dtype)),
        "mean": partial(reduction, torch.mean),
        "max": partial(reduction, torch.amax),
        "min": partial(reduction, torch.amin),
        "argmax": partial(search, torch.argmax),
        "argmin": partial(search, torch.argmin),
        "sort": lambda x, *, axis, descending: x.sort(dim=axis, descending=descending, stable=True).values,
        "argsort": lambda x, *, axis, descending, dtype: x.argsort(
            dim=axis, descending=descending, stable=True
        ).to(getattr(torch, dtype)),
        "top_k": lambda x, *, k, axis, largest: tuple(x.topk(k, axis, largest)),
        "gemm": gemm,
        "conv": partial(windowed, "conv"),
        "conv_transpose": partial(windowed, "conv_transpose"),
        "pad": pad,
        "take_along_axis": lambda x, at, *, axis: x.take_along_dim(places(x, at, axis), axis),
        "scatter": scatter,
        "scatter_add": partial(scatter, reduction="add"),
        "prod": prod,
        "bitcast": bitcast,
        "max_pool": lambda x, *, kernel, **attrs: windowed("max_pool", x, kernel, **attrs),
        "avg_pool": avg_pool,
        "softmax": lambda x, *, axis: x.softmax(axis),
        "batch_norm": lambda x, scale, bias, mean, variance, *, epsilon: nn.batch_norm(
            x, mean, variance, scale, bias, eps=epsilon
        ),
        "layer_norm": layer_norm,
        "log_softmax": lambda x, *, axis: x.log_softmax(axis),
        "rms_norm": rms_norm,
        "logsumexp": partial(reduction, torch.logsumexp),
        "cumulative_sum": partial(scan, lambda x, axis: x.cumsum(axis, dtype=x.dtype)),
        "cumulative_prod": partial(scan, lambda x, axis: x.cumprod(axis, dtype=x.dtype)),
        "cumulative_logsumexp": partial(scan, torch.logcumsumexp),
        "swish": swish,
        **{name: getattr(nn, name) for name in ("gelu", "elu", "celu", "softsign")},
        "softplus": partial(nn.softplus, threshold=40),  # at its usual 20, float64 is cut short
    }


class Torch:
    """PyTorch, op by op. Its `topk` breaks ties in any order, as its manual says."""

    profile = "unstable-ties"

    def __init__(self, device: str = "cpu") -> None:
        self._torch, self._tensors = library("torch", "torch"), torch_tensors(device)
        self._table, self.versions = _table(self._torch), self._tensors.versions

    def _function(self, node: Node) -> Callable[..., Any]:
        _require(node.op in self._table, f"single op for {node.op}")
        for x in (*node.inputs, *node.outputs):
            _require(width(x.dtype) >= 8, f"ops on {x.dtype.name}")
        return partial(self._table[node.op], **node.attrs)

    def _forward(self, program: Program) -> Run:
        program = unrolled(program, "PyTorch, op by op,")
        steps = [
            (self._function(node), [x.name for x in node.inputs], [y.name for y in node.outputs])
            for node in program.nodes
        ]
        inputs, outputs = ([value.name for value in values] for values in (program.inputs, program.outputs))
        with self._tensors.context(program):
            fixed = {
                each.name: self._tensors.put(each.data) for each in program.constants if each.data is not None
            }

        def forward(*tensors: Any) -> list[Any]:
            known = {**fixed, **dict(zip(inputs, tensors, strict=True))}
            for function, operands, names in steps:
                made = function(*[known[name] for name in operands])
                known.update(zip(names, made if isinstance(made, tuple) else (made,), strict=True))
            return [known[name] for name in outputs]

        return forward

    def prepare(self, program: Program) -> Run:
        checks = refusals("PyTorch", RuntimeError, IndexError, ValueError)  # how its ops refuse arguments
        return checks(self._tensors.wrap(self._forward(program), program))


class TorchCompile(Torch):
    """`torch.compile` of the whole program. To fail on what eager PyTorch runs is a crash."""

    def __init__(self, device: str = "cpu", backend: str = "inductor", mode: str | None = None) -> None:
        super().__init__(device)
        self._options = {"backend": backend, "mode": mode}

    def prepare(self, program: Program) -> Run:
        self._torch.compiler.reset()  # all programs share one function's code, which it would stop compiling
        steps, is_compiling = self._forward(program), self._torch.compiler.is_compiling

        def traced(*tensors: Any) -> Any:
            if not is_compiling():
                raise Unsupported(
                    "torch.compile fell back to eager PyTorch. Unset TORCHDYNAMO_DISABLE, "
                    "TORCH_COMPILE_DISABLE and TORCHDYNAMO_SUPPRESS_ERRORS."
                )
            return steps(*tensors)

        forward = self._torch.compile(traced, fullgraph=True, dynamic=False, **self._options)
        compiled, eager = self._tensors.wrap(forward, program), super().prepare(program)

        def run(*arrays: Array) -> Any:
            try:
                return compiled(*arrays)
            except Exception:
                eager(*arrays)  # which raises `Unsupported` if it refuses them too
                raise

        return run
