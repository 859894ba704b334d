"""The ways to make a case simpler. Each yields candidates, the boldest first, and many are not valid."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array
from refimpl.graph.dtypes import DTypes
from refimpl.graph.formats import FORMATS
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.fuzz.sketches import Leaf, Sketch

Reduction: TypeAlias = Callable[[Sketch], Iterator[Sketch]]
Place: TypeAlias = tuple[str, int]  # an axis of a leaf

_PLAINEST = tuple(map(np.dtype, ("float32", "int32", "int64")))
_PIECES = 32  # the most parts of a tensor whose values are tried one by one


def fewer_steps(sketch: Sketch) -> Iterator[Sketch]:
    """A step alone on the reference's operands, the steps up to one, or all but one."""
    if len(sketch.steps) == 1:
        return
    results = [name for step in sketch.steps for name in step.outputs]
    try:
        program = sketch.giving(results).program(standard=False)
        exact = evaluate(program, program.pinned | sketch.inputs)
    except Error:
        return
    known = {name: Leaf(x.shape, x.dtype).holding(x) for name, x in exact.items()}

    def keeping(places: Collection[int], constant: bool = False) -> Sketch:
        steps = tuple(sketch.steps[at] for at in places)
        made = [name for step in steps for name in step.outputs]
        used = {name for step in steps for name in step.inputs}
        cut = {name: replace(leaf, constant=constant) for name, leaf in known.items() if name not in made}
        outputs = [name for name in made if name in sketch.outputs or name not in used]
        return Sketch(sketch.opset, {**cut, **sketch.leaves}, steps, ()).giving(outputs)

    count = len(sketch.steps)
    yield from (keeping([at]) for at in range(count))
    yield from (
        sketch.giving([name]) for name in results if sketch.outputs != (name,) and name in sketch.outputs
    )
    for gone, constant in itertools.product(range(count)[::-1], (False, True)):
        yield keeping([at for at in range(count) if at != gone], constant)
    for step in sketch.steps:  # its consumers take its operand instead
        through = {step.outputs[0]: step.inputs[0]} if step.inputs else {}
        if through and step.outputs[0] not in sketch.outputs:
            steps = (replace(s, inputs=tuple(through.get(x, x) for x in s.inputs)) for s in sketch.steps)
            yield replace(sketch, steps=tuple(steps)).giving(sketch.outputs)


def _with_step(sketch: Sketch, at: int, **changes: Any) -> Sketch:
    steps = (*sketch.steps[:at], replace(sketch.steps[at], **changes), *sketch.steps[at + 1 :])
    return replace(sketch, steps=steps).giving(sketch.outputs)


def fewer_settings(sketch: Sketch) -> Iterator[Sketch]:
    """Without an attribute or a last operand, or with an operand given in the usual way."""
    for at, step in enumerate(sketch.steps):
        for name in step.settings:
            yield _with_step(sketch, at, settings={k: x for k, x in step.settings.items() if k != name})
        if len(step.inputs) > 1:
            yield _with_step(sketch, at, inputs=step.inputs[:-1])
        if step.late:
            yield _with_step(sketch, at, late=False)
    for name, leaf in sketch.leaves.items():
        if leaf.constant:
            yield replace(sketch, leaves={**sketch.leaves, name: replace(leaf, constant=False)})


def plainer_dtypes(allowed: DTypes, sketch: Sketch) -> Iterator[Sketch]:
    """So that a fault which does not depend on the dtype is found once."""
    for old in dict.fromkeys(leaf.dtype for leaf in sketch.leaves.values()):
        for new in _PLAINEST[: _PLAINEST.index(old)] if old in _PLAINEST else _PLAINEST:
            if new in allowed and (new.kind == "f" or old not in FORMATS):
                with np.errstate(all="ignore"):
                    cast = {name: x.astype(new) for name, x in _data(sketch).items() if x.dtype == old}
                yield sketch.holding(cast)


def _data(sketch: Sketch) -> dict[str, Array]:
    return {name: leaf.data for name, leaf in sketch.leaves.items() if leaf.data is not None}


def shorter_axes(sketch: Sketch) -> Iterator[Sketch]:
    """A part of some axes of one length. Which of them must stay equal is found by trying."""
    data = _data(sketch)
    for size in sorted({size for x in data.values() for size in x.shape if size > 1}, reverse=True):
        places = [(name, at) for name, x in data.items() for at in range(x.ndim) if x.shape[at] == size]
        half = size // 2
        parts = [
            (0, 1),
            (0, half),
            (half, size),
            (0, size - size // 4),
            (size // 4, size),
            (0, size - 1),
            (1, size),
        ]
        for tied, (start, stop) in itertools.product(_ties(places, data), dict.fromkeys(parts)):
            if stop - start < size:
                arrays = dict(data)
                for name, at in tied:
                    arrays[name] = arrays[name].take(range(start, stop), at)
                yield (shorter := sketch.holding(arrays))
                yield from _resized(shorter, size, stop - start)


def _ties(places: list[Place], data: Mapping[str, Array]) -> list[tuple[Place, ...]]:
    """All the places, those that broadcast together, each two, and each alone."""
    back = {(name, at): at - data[name].ndim for name, at in places}
    aligned = [tuple(each for each in places if back[each] == back[place]) for place in places]
    few = (each for count in (2, 1) for each in itertools.combinations(places[:6], count))
    return list(dict.fromkeys([tuple(places), *aligned, *few]))


def _resized(sketch: Sketch, old: int, new: int) -> Iterator[Sketch]:
    """With a new size wherever the settings repeat the old one, if they do."""
    steps, changed = [], False
    for step in sketch.steps:
        settings = dict(step.settings)
        for name, numbers in _integer_settings(settings).items():
            if old in numbers and "axis" not in name:
                changed = True
                settings[name] = _like(settings[name], [new if each == old else each for each in numbers])
        steps.append(replace(step, settings=settings))
    if changed:
        yield replace(sketch, steps=tuple(steps))


def _integer_settings(settings: Mapping[str, Any]) -> dict[str, list[int]]:
    arrays = {name: np.ravel(setting) for name, setting in settings.items()}
    return {name: x.tolist() for name, x in arrays.items() if x.dtype.kind == "i"}


def _like(setting: Any, numbers: list[int]) -> Any:
    if isinstance(setting, np.ndarray):
        return np.array(numbers, setting.dtype).reshape(setting.shape)
    return numbers if np.ndim(setting) else numbers[0]


def fewer_axes(sketch: Sketch) -> Iterator[Sketch]:
    """Without an axis of length 1 or 0, counted from the end in every leaf. No leaf becomes a scalar."""
    data = _data(sketch)
    for back in range(max((x.ndim for x in data.values()), default=0), 0, -1):
        units = {name: x for name, x in data.items() if x.ndim >= max(back, 2) and x.shape[-back] < 2}
        if units:
            shapes = {name: np.delete(x.shape, -back) for name, x in units.items()}
            yield sketch.holding({name: np.resize(x, tuple(shapes[name])) for name, x in units.items()})


def smaller_settings(sketch: Sketch) -> Iterator[Sketch]:
    """With one integer of a setting nearer to zero, or -1, which leaves a size of a shape open."""
    for at, step in enumerate(sketch.steps):
        for name, numbers in _integer_settings(step.settings).items():
            for place, number in enumerate(numbers):
                nearer = [-1 if name in ("shape", "size", "sizes") else 0, 1, number // 2, number - 1]
                for new in dict.fromkeys(each for each in nearer if abs(each) < number):
                    setting = _like(step.settings[name], [*numbers[:place], new, *numbers[place + 1 :]])
                    yield _with_step(sketch, at, settings={**step.settings, name: setting})


def simpler_values(sketch: Sketch) -> Iterator[Sketch]:
    """With a run of elements made 0, or else 1, or else whole numbers."""
    for name, x in _data(sketch).items():
        flat, pieces = x.ravel(), 1
        while pieces < 2 * min(flat.size, _PIECES):
            for run in np.array_split(np.arange(flat.size), min(pieces, flat.size)):
                old = flat[run]
                whole = old if x.dtype not in FORMATS else np.rint(old)
                for new in (np.zeros_like(old), np.where(old == 0, old, np.ones_like(old)), whole):
                    if new.tobytes() != old.tobytes():
                        simpler = flat.copy()
                        simpler[run] = new
                        yield sketch.holding({name: simpler.reshape(x.shape)})
            pieces *= 2
