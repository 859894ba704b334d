"""The helpers that convert between float32 and a narrow float type, written from the format's data.

One text serves single values and vectors, in C and in CUDA. It has no branch, and only the lines that the
format needs.
"""

from collections.abc import Iterable, Iterator

from codegen.ir.codes import nan_code, sign_bit, sizes
from codegen.ir.types import Type

_FRACTION, _BIAS = 23, 127  # of float32


class _Conversions:
    def __init__(self, type: Type) -> None:
        self.type, self.format = type, type.format
        self.f, self.u, self.byte = (Type(x, type.lanes).suffix for x in ("float32", "uint32", "uint8"))
        self.float, self.word = (self.f, self.u) if type.lanes > 1 else ("float", "uint32_t")
        self.dropped = _FRACTION - self.format.fraction_bits
        self.past = len(sizes(self.format))  # the pattern after the greatest
        self.sign, self.sign_shift = sign_bit(self.format), 32 - self.format.bits
        self.rebias = f"({_BIAS - self.format.bias}u << {_FRACTION})"

    def each(self, number: int) -> str:
        return f"splat_{self.u}({number:#x})" if self.type.lanes > 1 else f"{number:#x}"

    def where(self, condition: str, chosen: str, otherwise: str) -> str:
        if self.type.lanes > 1:
            return f"select_{self.u}({condition}, {chosen}, {otherwise})"
        return f"{condition} ? {chosen} : {otherwise}"

    def decoding(self) -> Iterator[str]:
        format, word, bits, as_float = self.format, self.word, f"bits_{self.f}", f"as_float_{self.u}"
        yield f"const {word} size = code & {2**format.bits - 1 - self.sign:#x};"
        if format.has_zero:
            yield f"const {self.float} normal = {as_float}((size << {self.dropped}) + {self.rebias});"
            yield "// Under an exponent of 0 there is no leading 1, and there the second is the smaller."
            yield f"{word} bits = {bits}(smaller_{self.f}(normal, normal + normal - {format.tiny!r}f));"
        else:
            least = self.each(int(format.least * 2 ** (_BIAS + _FRACTION - 1)))
            yield f"{word} bits = maximum_{self.u}(size << {_FRACTION}, {least});  // the least is subnormal"
        if format.has_infinity:
            special = f"size << {self.dropped} | 0x7f800000"
            yield f"bits = {self.where(f'size >= {self.past:#x}', special, 'bits')};  // infinity or NaN"
        elif format.has_nan:
            test = (
                f"size == {self.past:#x}" if self.past != self.sign else f"code << 24 == {self.sign << 24:#x}"
            )
            yield f"bits = {self.where(test, 'bits | 0x7fc00000', 'bits')};  // NaN"
        yield f"return {as_float}(bits{f' | (code << {self.sign_shift} & 0x80000000)' * format.signed});"

    def _to_power(self) -> Iterator[str]:
        format = self.format
        half = self.where(f"bits < 1u << {_FRACTION}", self.each(1 << 21), self.each(1 << 22))
        yield f"const {self.word} half = {half};  // of a step. A tie goes up"
        inside = f"(x >= {format.least!r}f) & (x <= {format.greatest!r}f)"
        code = self.where(inside, f"(bits + half) >> {_FRACTION}", self.each(nan_code(format)))
        yield f"const {self.word} code = {code};"

    def _to_nearest(self) -> Iterator[str]:
        format, word, bits, dropped = self.format, self.word, f"bits_{self.f}", self.dropped
        step = f"{format.least * 2**_FRACTION!r}f"
        yield f"const {word} size = bits & 0x7fffffff;"
        yield "// Adding this number rounds a subnormal, and leaves its pattern in the low bits."
        yield f"const {word} subnormal = {bits}(abs_{self.f}(x) + {step}) - bits_f32({step});"
        tie = f"{2 ** (dropped - 1) - 1:#x} + (size >> {dropped} & 1)"
        yield f"const {word} normal = (size - {self.rebias} + {tie}) >> {dropped};  // a tie goes to the even"
        beyond = "infinity" if format.has_infinity else "NaN" if format.has_nan else "the greatest"
        limited = f"minimum_{self.u}(normal, {self.each(self.past - (not format.has_nan))})"
        code = self.where(f"abs_{self.f}(x) < {format.tiny!r}f", "subnormal", limited)
        yield f"{word} code = {code};  // too much gives {beyond}"
        if nan_code(format) != self.past or not format.has_nan:
            yield f"code = {self.where('x != x', self.each(nan_code(format)), 'code')};"
        signed = f"code | (bits >> {self.sign_shift} & {self.sign:#x})"
        if format.has_negative_zero:
            yield f"code = {signed};"
        else:
            yield f"code = {self.where('code == 0', 'code', signed)};  // there is no -0"

    def encoding(self) -> Iterator[str]:
        yield f"const {self.word} bits = bits_{self.f}(x);"
        yield from self._to_nearest() if self.format.has_zero else self._to_power()
        yield f"return low_bytes_{self.u}(code);" if self.type.lanes > 1 else "return (uint8_t)code;"


def _function(head: str, lines: Iterable[str]) -> str:
    return "".join([f"HELPER {head} {{\n", *(f"{'  ' * (line[0] != '#')}{line}\n" for line in lines), "}\n"])


def decoder(type: Type) -> str:
    """`decode_<type>`, which takes a pattern in the low bits of a word, and ignores the other bits."""
    own = _Conversions(type)
    return _function(f"{own.float} decode_{type.suffix}({own.word} code)", own.decoding())


def widener(type: Type) -> str:
    """`f32xN_from_<type>`. Where float16 has room for the format's fields, x86 has a shorter way."""
    own, format, halves = _Conversions(type), type.format, Type("uint16", type.lanes).suffix
    head = f"{own.float} {own.f}_from_{type.suffix}({type.suffix} x)"
    portable = f"return decode_{type.suffix}({own.u}_from_{own.byte}(({own.byte})x));"
    fits = format.bits == 8 and (format.fraction_bits > 2 or format.has_infinity)
    if not fits or type.lanes not in (8, 16):
        return _function(head, [portable])
    shift, factor = 10 - format.fraction_bits, 2.0 ** (15 - format.bias)
    lines = ["#if AVX2(vcvtph2ps256)"]
    lines += [f"{halves} half = shorts_{own.byte}(({own.byte})x) << {shift} & {0x8000 | 0x7F << shift:#x};"]
    if not format.has_infinity:
        test = f"(half & 0x7fff) == {own.past << shift:#x}" if format.has_negative_zero else "half == 0x8000"
        lines += [f"half |= ({halves})({test}) >> 1;  // NaN"]
    lines += [f"return {own.f}_from_f16x{type.lanes}(half){f' * {factor}f' * (factor != 1)};"]
    return _function(head, [*lines, "#else", portable, "#endif"])


def encoder(type: Type) -> str:
    own = _Conversions(type)
    return _function(f"{type.suffix} {type.suffix}_from_{own.f}({own.float} x)", own.encoding())
