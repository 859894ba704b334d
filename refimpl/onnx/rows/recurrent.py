"""Rows of the recurrent ops. Each direction is a loop. The input's product comes first, for all steps."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from refimpl.errors import Error
from refimpl.graph import Shape, Value
from refimpl.graph import activations as act
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, LosesNan, ValidRange
from refimpl.graph.contractions import gemm
from refimpl.graph.control import repeated
from refimpl.graph.shapes import as_int
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import allow, described
from refimpl.onnx.rows.elementwise import cast, either
from refimpl.onnx.tables import imports

_SWAPPED = (1, 0, 2, 3, 4)  # the batch and the time

Function: TypeAlias = Callable[[Value], Value]
Product: TypeAlias = Callable[[Value, Value, Value], Value]  # rows times transposed weights, plus a bias
Numbers: TypeAlias = list[float] | None

# tanh as 2 sigmoid(2x) - 1: twice a sigmoid's 8 ULP and 4 units, and one more rounding.
_BY_SIGMOID = Doubt(25)


def gate_sigmoid(x: Value) -> Value:
    return allow(ew.sigmoid(x), LosesNan())  # runtimes clip a gate's operand first


def gate_tanh(x: Value) -> Value:
    return allow(ew.tanh(x), LosesNan(), _BY_SIGMOID)


# Each activation, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "relu": (ew.relu, {}),
    "tanh": (gate_tanh, {}),
    "sigmoid": (gate_sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (act.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: ew.where(x >= alpha, x, 0), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: alpha * gate_tanh(beta * x), {"alpha": 1, "beta": 1}),
    "hardsigmoid": (act.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (act.elu, {"alpha": 1}),
    "softsign": (act.softsign, {}),
    "softplus": (act.softplus, {}),
}


def _item(x: Value, at: int, axis: int = 0) -> Value:
    return mv.squeeze(mv.slice(x, [at], [at + 1], axes=axis), axis)


def _stacked(items: Sequence[Value], axis: int = 0) -> Value:
    parts = [mv.expand_dims(each, axis) for each in items]
    return mv.concat(parts, axis) if parts[1:] else parts[0]


def _parts(x: Value, count: int, axis: int = -1) -> list[Value]:
    size = x.shape[axis] // count
    return [mv.slice(x, [at * size], [(at + 1) * size], axes=axis) for at in range(count)]


def _expect(value: Value | None, role: str, *shapes: Shape) -> None:
    if value is not None and value.shape not in shapes:
        legal = " or ".join(str(list(shape)) for shape in shapes)
        raise Error(f"its {role} needs shape {legal}, but {described(value)}.")


@dataclass(frozen=True)
class _Pass:
    """What the steps in one direction share."""

    weights: Value  # R
    bias: Value  # Rb
    peepholes: Value | None
    functions: Sequence[Function]
    clipped: Function
    product: Product

    def gate(self, number: int, x: Value) -> Value:
        return self.functions[number](self.clipped(x))

    def recur(self, hidden: Value, start: int = 0, stop: int | None = None) -> Value:
        """The hidden state's share of some gates."""
        size = hidden.shape[1]
        rows = [start * size], [stop and stop * size]
        whole = (start, stop) == (0, None)
        weights, bias = (each if whole else mv.slice(each, *rows) for each in (self.weights, self.bias))
        return self.product(hidden, weights, bias)


def _rnn(own: _Pass, given: Value, hidden: Value, *, variant: bool) -> list[Value]:
    return [own.gate(0, given + own.recur(hidden))]


def _gru(own: _Pass, given: Value, hidden: Value, *, variant: bool) -> list[Value]:
    """The variant is `linear_before_reset`."""
    *inputs, candidate = _parts(given, 3)
    recurring = _parts(own.recur(hidden), 3) if variant else _parts(own.recur(hidden, 0, 2), 2)
    update, reset = (own.gate(0, a + b) for a, b in zip(inputs, recurring, strict=False))
    candidate = own.gate(1, candidate + (reset * recurring[2] if variant else own.recur(reset * hidden, 2)))
    return [(1 - update) * candidate + update * hidden]


def _lstm(own: _Pass, given: Value, hidden: Value, cell: Value, *, variant: bool) -> list[Value]:
    """The variant is `input_forget`. The gates come in the order input, output, forget, cell."""
    sums = _parts(given + own.recur(hidden), 4)

    def gate(at: int, seen: Value) -> Value:
        return own.gate(
            0, sums[at] if own.peepholes is None else sums[at] + _parts(own.peepholes, 3)[at] * seen
        )

    admit = gate(0, cell)
    cell = (1 - admit if variant else gate(2, cell)) * cell + admit * own.gate(1, sums[3])
    return [gate(1, cell) * own.functions[2](cell), cell]


def _functions(names: Sequence[str], alphas: Numbers, betas: Numbers) -> list[Function]:
    given, functions = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}, list[Function]()
    for name in names:
        function, defaults = _ACTIVATIONS[as_choice(name.lower(), "each activation", list(_ACTIVATIONS))]
        functions.append(functools.partial(function, **{k: next(given[k], v) for k, v in defaults.items()}))
    return functions


def _float_product(matrix: str, way: int) -> Product:
    return functools.partial(gemm, transpose_b=True)


def _layer(op_type: str, step: Callable[..., list[Value]], gates: int, usual: list[str]) -> None:
    @imports(op_type)
    def read(
        x: Value,
        w: Value,
        r: Value,
        bias: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        cell: Value | None = None,
        peepholes: Value | None = None,
        products: Callable[
            [str, int], Product
        ] = _float_product,  # no input: a quantised layer's row gives it
        *,
        direction: str,
        layout: int = 0,
        hidden_size: int | None = None,
        clip: float | None = None,
        activations: list[str] | None = None,
        activation_alpha: Numbers = None,
        activation_beta: Numbers = None,
        linear_before_reset: int = 0,
        input_forget: int = 0,
    ) -> list[Value]:
        def swapped(value: Value) -> Value:
            return mv.permute_dims(value, (1, 0, 2)) if layout else value

        if x.ndim != 3 or r.ndim != 3:
            raise Error(f"X and R need rank 3: {described(x)} and {described(r)}.")
        ways = as_choice(direction, "direction", ["forward", "reverse", "bidirectional"])
        backwards = [False, True] if ways == "bidirectional" else [ways == "reverse"]
        x, count, size = swapped(x), len(backwards), r.shape[2] if hidden_size is None else hidden_size
        length, batch, width = x.shape
        _expect(w, "W", (count, gates * size, width))
        _expect(r, "R", (count, gates * size, size))
        _expect(bias, "B", (count, 2 * gates * size))
        _expect(lengths, "sequence_lens", (batch,))
        _expect(peepholes, "P", (count, 3 * size))
        initial = []
        for given in (hidden, cell)[: 2 if op_type == "LSTM" else 1]:
            _expect(given, "initial state", (batch, count, size) if layout else (count, batch, size))
            initial.append(mv.full((count, batch, size), 0, x.dtype) if given is None else swapped(given))
        functions = _functions(activations or usual * count, activation_alpha, activation_beta)
        if len(functions) < count * len(usual):
            raise Error(f"it needs {count * len(usual)} activations, but has {len(functions)}.")
        bias = mv.full((count, 2 * gates * size), 0, x.dtype) if bias is None else bias
        masks = []
        if lengths is not None:  # past its end a sequence keeps its state, and gives zeros
            times = mv.reshape(mv.arange(length, dtype=lengths.dtype), (length, 1, 1))
            masks.append(allow(mv.expand_dims(lengths, 1), ValidRange(0, length)) > times)

        def run(way: int) -> list[Value]:
            of_input, of_state = _parts(_item(bias, way), 2)
            own = _Pass(
                _item(r, way),
                of_state,
                None if peepholes is None else _item(peepholes, way),
                functions[way * len(usual) :],
                lambda y: y if clip is None else ew.clip(y, -clip, clip),
                products("R", way),
            )
            given = products("W", way)(mv.reshape(x, (length * batch, width)), _item(w, way), of_input)
            given, state = mv.reshape(given, (length, batch, gates * size)), [_item(y, way) for y in initial]

            def one(*now: Value) -> list[Value]:
                old, (row, *live) = now[: len(state)], now[len(state) :]
                new = step(own, row, *old, variant=bool(linear_before_reset or input_forget))
                new = [ew.where(live[0], *pair) for pair in zip(new, old, strict=True)] if live else new
                return [*new, new[0]]

            names = [*["hidden", "cell"][: len(state)], "given", *["live"] * len(masks)]
            *last, y = repeated(one, state, [given, *masks], length, names, reverse=backwards[way])
            return [ew.where(masks[0], y, 0) if masks else y, *last]

        ys, *finals = zip(*map(run, range(count)), strict=True)
        y, last = _stacked(ys, 1), [swapped(_stacked(each)) for each in finals]
        if lengths is not None:  # ONNX does not say what the last state of an empty sequence is
            started = swapped(mv.reshape(lengths > 0, (1, batch, 1)))
            last = [either(each, ew.where(started, each, 0)) for each in last]
        return [mv.permute_dims(y, (2, 0, 1, 3)) if layout else y, *last]


_layer("RNN", _rnn, 1, ["tanh"])
_layer("GRU", _gru, 3, ["sigmoid", "tanh"])
_layer("LSTM", _lstm, 4, ["sigmoid", "tanh", "tanh"])


@imports("LinearAttention", ignoring=["chunk_size"])
def _linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str,
    scale: float,
    outputs: int,
    v_num_heads: int = 0,
) -> list[Value]:
    rule = as_choice(update_rule, "update_rule", ["linear", "gated", "delta", "gated_delta"])
    if ("gated" in rule, "delta" in rule) != (decay is not None, beta is not None):
        raise Error(
            f"the rule is {rule!r}: the gated rules alone take decay, and the delta rules alone beta."
        )
    heads = as_int(v_num_heads or kv_num_heads, "the number of value heads", least=1)
    outer = max(heads, as_int(q_num_heads, "q_num_heads", least=1))
    if outer % as_int(kv_num_heads, "kv_num_heads", least=1) or (v_num_heads and q_num_heads != kv_num_heads):
        raise Error(f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads do not form groups.")
    if query.ndim != 3 or value.ndim != 3 or query.shape[2] < q_num_heads:
        raise Error(f"it takes [batch, time, heads × width], but {described(query)} and {described(value)}.")
    batch, length = query.shape[:2]
    width, value_width = query.shape[2] // q_num_heads, value.shape[2] // heads
    _expect(past, "past_state", (batch, heads, width, value_width))

    def rows(x: Value, role: str, *layouts: tuple[int, int], wanted: int = heads) -> Value:
        """[time, batch, heads, rows, width] in float32, with each head repeated or its neighbours as rows."""
        _expect(x, role, *((batch, length, count * size) for count, size in layouts))
        count, size = next(each for each in layouts if each[0] * each[1] == x.shape[2])
        x = mv.reshape(cast(x, "float32"), (batch, length, count, 1, size))
        x = mv.broadcast_to(x, (batch, length, count, wanted // count, size))
        return mv.permute_dims(mv.reshape(x, (batch, length, heads, wanted // heads, size)), _SWAPPED)

    def column(x: Value) -> Value:
        return mv.permute_dims(x, (0, 1, 3, 2))

    queries = rows(query, "query", (q_num_heads, width), wanted=outer)
    keys, values = rows(key, "key", (kv_num_heads, width)), rows(value, "value", (heads, value_width))
    decay = None if decay is None else ew.exp(rows(decay, "decay", (heads, 1), (heads, width)))
    beta = None if beta is None else rows(beta, "beta", (heads, 1), (1, 1))
    state = mv.full((batch, heads, width, value_width), 0) if past is None else cast(past, "float32")
    given = {"query": queries, "key": keys, "value": values, "decay": decay, "beta": beta}
    over = {name: x for name, x in given.items() if x is not None}

    def step(state: Value, *elements: Value) -> list[Value]:
        now = dict(zip(over, elements, strict=True))
        k, update = now["key"], now["value"]
        state = state if decay is None else column(now["decay"]) * state
        update = update if beta is None else now["beta"] * (update - k @ state)
        state = state + column(k) * update
        return [state, now["query"] @ state * (scale or width**-0.5), *[state] * (outputs > 2)]

    state, *stacked = repeated(step, [state], list(over.values()), length, ["state", *over])
    y, *states = (mv.permute_dims(each, _SWAPPED) for each in stacked)
    kept = (query if past is None else past).dtype
    y = cast(mv.reshape(y, (batch, length, outer * value_width)), query.dtype)
    return [y, ew.astype(state, kept), *(cast(each, kept) for each in states)]
