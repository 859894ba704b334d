"""Rows of ONNX's training optimisers. Each takes its tensors a kind at a time, and gives them so."""

from collections.abc import Callable, Sequence

from refimpl.errors import Error
from refimpl.graph import Value
from refimpl.graph import elementwise as ew
from refimpl.graph.movement import reshape
from refimpl.graph.signatures import as_choice, as_float
from refimpl.graph.values import described
from refimpl.onnx.extensions import extends
from refimpl.onnx.rows.elementwise import cast

_TRAINING = "ai.onnx.preview.training"


def _each(
    rate: Value, step: Value, tensors: Sequence[Value], kinds: int, update: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`update` takes the rate, the step as a float, and one tensor of each kind."""
    if not tensors or len(tensors) % kinds:
        raise Error(f"after R and T it takes {kinds} tensors for each parameter, not {len(tensors)} in all.")
    if rate.size != 1 or step.size != 1:
        raise Error(f"R and T must be one number each, but {described(rate)} and {described(step)}.")
    count = len(tensors) // kinds
    results = [
        update(*(cast(reshape(each, ()), tensors[at].dtype) for each in (rate, step)), *tensors[at::count])
        for at in range(count)
    ]
    return [y for kind in zip(*results, strict=True) for y in kind]


@extends(_TRAINING, "Momentum")
def _momentum(
    r: Value, t: Value, *tensors: Value, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Value]:
    nesterov = as_choice(mode, "mode", ["standard", "nesterov"]) == "nesterov"

    def update(rate: Value, step: Value, x: Value, g: Value, v: Value) -> list[Value]:
        g = norm_coefficient * x + g
        v = alpha * v + ew.where(step > 0, beta * g, g)
        return [x - rate * (g + alpha * v if nesterov else v), v]

    return _each(r, t, tensors, 3, update)


@extends(_TRAINING, "Adagrad")
def _adagrad(
    r: Value,
    t: Value,
    *tensors: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Value]:
    def update(rate: Value, step: Value, x: Value, g: Value, h: Value) -> list[Value]:
        g = norm_coefficient * x + g
        h = h + g * g
        return [x - rate / (1 + step * decay_factor) * g / (ew.sqrt(h) + as_float(epsilon, "epsilon")), h]

    return _each(r, t, tensors, 3, update)


@extends(_TRAINING, "Adam")
def _adam(
    r: Value,
    t: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    alpha, beta, epsilon = as_float(alpha, "alpha"), as_float(beta, "beta"), as_float(epsilon, "epsilon")

    def update(rate: Value, step: Value, x: Value, g: Value, v: Value, h: Value) -> list[Value]:
        g = norm_coefficient * x + g
        v, h = alpha * v + (1 - alpha) * g, beta * h + (1 - beta) * g * g
        rate = ew.where(step > 0, rate * ew.sqrt(1 - beta**step) / (1 - alpha**step), rate)
        return [(1 - norm_coefficient_post) * (x - rate * v / (ew.sqrt(h) + epsilon)), v, h]

    return _each(r, t, tensors, 4, update)
