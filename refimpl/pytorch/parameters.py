"""A task's parameters, made such that a solution cannot ignore one, and given to a solution too."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl.graph import Array
from refimpl.libraries import library

_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True, eq=False)
class Drawn:
    """The values for a tensor that starts as one `number` throughout, as a norm's scale does."""

    name: str
    number: float
    is_parameter: bool
    values: Array


def _tensors(module: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name, the owner and the tensor of each parameter, buffer and plain attribute."""
    torch = library("torch", "torch")
    for path, part in module.named_modules(prefix=prefix, remove_duplicate=False):
        for name, each in (part._parameters | part._buffers | vars(part)).items():
            if isinstance(each, torch.Tensor) and not torch.nn.parameter.is_lazy(each):
                yield f"{path}.{name}".removeprefix("."), part, each


def _number(tensor: Any) -> float | None:
    """The one that fills a float tensor."""
    if (
        not tensor.is_floating_point()
        or tensor.itemsize == 1
        or not tensor.numel()
        or tensor.min() != tensor.max()
    ):
        return None
    return float(tensor.detach().max())


def _fill(tensor: Any, values: Any) -> None:
    tensor.detach().copy_(library("torch", "torch").as_tensor(values).reshape(tensor.shape))


def draw_uniform_tensors(model: Any) -> tuple[Drawn, ...]:
    """Gives each of those that training would change the kind of values that it would then have."""
    nn, random = library("torch", "torch").nn, np.random.default_rng(0)
    norms = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
    drawn = []
    for name, owner, tensor in _tensors(model):
        number = _number(tensor) if tensor.requires_grad or name.endswith(_STATISTICS) else None
        if number is None or (tensor.numel() == 1 and number not in (0, 1)):  # which cannot be ignored
            continue
        shape = tuple(tensor.shape)
        values = number * random.uniform(0.5, 1.5, shape)
        if not number:
            values = random.normal(0, 0.25 / math.sqrt(math.prod(shape[1:])), shape)
        elif isinstance(owner, norms) and tensor is owner.weight:  # any other may have to keep its sign
            values = np.where(np.arange(tensor.numel()).reshape(shape) % 4 == 1, -values, values)
        drawn.append(Drawn(name, number, isinstance(tensor, nn.Parameter), np.asarray(values)))
        _fill(tensor, drawn[-1].values)
    return tuple(drawn)


def give_by_name(module: Any, values: Mapping[str, Any], prefix: str = "") -> set[str]:
    """Copies values to the tensors of their names and shapes, and says which."""
    named = {name: tensor for name, _, tensor in _tensors(module, prefix)}
    alike = {name for name in named.keys() & values.keys() if named[name].shape == values[name].shape}
    for name in alike:
        _fill(named[name], values[name])
    return alike


def give_in_order(module: Any, drawn: Sequence[Drawn], given: set[str]) -> None:
    """What was not `given` by name goes to the first other tensor that starts the same.

    One whose name ends the same is preferred, and then one that is as much a parameter or a buffer.
    """
    torch = library("torch", "torch")
    left = [each for each in drawn if each.name not in given]
    others = {name: tensor for name, _, tensor in _tensors(module) if name not in given}
    likenesses: list[Callable[[Drawn, str], bool]] = [
        lambda each, name: name.endswith(each.name.rpartition(".")[2]),
        lambda each, name: isinstance(others[name], torch.nn.Parameter) == each.is_parameter,
        lambda each, name: True,
    ]
    for alike in likenesses:
        for each in list(left):
            for name, tensor in others.items():
                start = _number(tensor) if tensor.numel() == each.values.size else None
                if start is not None and math.isclose(start, each.number, rel_tol=1e-6) and alike(each, name):
                    _fill(tensor, each.values)
                    left.remove(each)
                    break
