"""Rows of the recurrent modules. Each layer and direction is a loop."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from refimpl.errors import Unsupported
from refimpl.graph import Value
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.control import repeated
from refimpl.onnx.rows.recurrent import gate_sigmoid as sigmoid
from refimpl.onnx.rows.recurrent import gate_tanh as tanh
from refimpl.pytorch.rows.contractions import linear
from refimpl.pytorch.rows.movement import joined, permuted, sliced
from refimpl.pytorch.rows.refused import DROPOUT
from refimpl.pytorch.table import row

# The next state, from the projections of the input and of the hidden state, and the last state.
Cell: TypeAlias = Callable[..., list[Value]]


def _gates(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [sliced(x, -1, at * width, (at + 1) * width) for at in range(count)]


def _lstm(given: Value, carried: Value, hidden: Value, cell: Value) -> list[Value]:
    admit, forget, candidate, emit = _gates(given + carried, 4)
    cell = sigmoid(forget) * cell + sigmoid(admit) * tanh(candidate)
    return [sigmoid(emit) * tanh(cell), cell]


def _gru(given: Value, carried: Value, hidden: Value) -> list[Value]:
    (reset, update, new), (old_reset, old_update, old) = _gates(given, 3), _gates(carried, 3)
    candidate = tanh(new + sigmoid(reset + old_reset) * old)
    return [(hidden - candidate) * sigmoid(update + old_update) + candidate]


def _item(x: Value, at: int) -> Value:
    return mv.squeeze(sliced(x, 0, at, at + 1), 0)


def _stacked(parts: Sequence[Value]) -> Value:
    return joined([mv.expand_dims(each, 0) for each in parts], 0, parts[0].dtype)


def _layer(
    cell: Cell, x: Value, state: Sequence[Value], weights: Sequence[Value], has_biases: bool, reverse: bool
) -> tuple[Value, ...]:
    """The last state, and then the hidden state at each step."""
    of_input, of_hidden, *rest = weights
    biases: Sequence[Value | None] = rest[:2] if has_biases else [None, None]

    def step(*now: Value) -> list[Value]:
        *old, given = now
        new = cell(given, linear(old[0], of_hidden, biases[1]), *old)
        if len(rest) % 2:  # an LSTM's projection
            new[0] = linear(new[0], rest[-1], None)
        return [*new, new[0]]

    names = [*["hidden", "cell"][: len(state)], "given"]
    return repeated(step, state, [linear(x, of_input, biases[0])], x.shape[0], names, reverse=reverse)


def _module(cell: Cell) -> Callable[..., list[Value]]:
    def build(
        x: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        if train and dropout and num_layers > 1:
            raise Unsupported(DROPOUT)
        order, ways = [1, 0, 2] if batch_first else [0, 1, 2], 1 + bidirectional
        x, each = permuted(x, order), len(params) // (num_layers * ways)
        finals: list[list[Value]] = []
        for _ in range(num_layers):
            sequences = []
            for reverse in (False, True)[:ways]:
                at = len(finals)
                state = [_item(first, at) for first in ([hx] if isinstance(hx, Value) else hx)]
                *last, y = _layer(cell, x, state, params[at * each : (at + 1) * each], has_biases, reverse)
                sequences.append(y)
                finals.append(last)
            x = joined(sequences, -1, x.dtype)
        return [permuted(x, order), *map(_stacked, zip(*finals, strict=True))]

    return build


row("lstm.input")(_module(_lstm))
row("gru.input")(_module(_gru))
row("rnn_tanh.input")(_module(lambda given, carried, _: [tanh(given + carried)]))
row("rnn_relu.input")(_module(lambda given, carried, _: [ew.relu(given + carried)]))
