"""Rows of the Fourier transforms, each a product with a constant float64 matrix, and of the mel filters."""

import math

import gmpy2
import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS
from refimpl.graph import Array, DType, Value, constant
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.shapes import as_axis, as_int, check_table
from refimpl.graph.values import allow, described
from refimpl.onnx.rows.constants import counting
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import imports
from refimpl.onnx.tensors import dtype_of

# For each level of a fast transform: Bluestein's method takes three, and a butterfly errs by under 7 units.
_BUTTERFLIES = 21
# For each sample: a factor's angle, or its three chirps', may reach 2π × length unreduced, with 4 roundings.
_ANGLES = 8 * math.pi


def _rotations(samples: int, bins: int, length: int) -> Array:
    """The cosine and the sine of 2π × sample × bin / length, correctly rounded and so the same everywhere."""
    check_table(max(samples * bins, length))
    with gmpy2.context(precision=128):
        angles = [2 * gmpy2.const_pi() * at / length for at in range(length)]
        table = np.array([[float(gmpy2.cos(each)), float(gmpy2.sin(each))] for each in angles])
    table[np.abs(table) < 2.0**-100] = 0
    return np.asarray(table[np.outer(np.arange(samples), np.arange(bins)) % length])


def _by_any_transform(product: Value, length: int, dtype: DType) -> Value:
    """An FFT's error is relative to the whole signal, which three transforms in a row make grow."""
    greatest = FORMATS[dtype if dtype == "float64" else np.dtype("float32")].greatest
    factors = Doubt(_BUTTERFLIES * math.log2(4 * length) + _ANGLES * length, operand=1)
    return allow(product, factors, Limit(greatest / (4 * length) ** 3, operand=0))


def _transformed(x: Value, length: int, inverse: bool, onesided: bool, dtype: DType) -> Value:
    """Along the last axis but one. The last holds the real part, and the imaginary part if there is one."""
    parts, real = x.shape[-1], inverse and onesided
    if parts not in ((1, 2) if not onesided else (2,) if inverse else (1,)):
        raise Error(
            "the last axis must be 1 for a real signal or 2 for a complex one, and a one-sided transform "
            f"goes from real to complex or inversely, but {described(x)}."
        )
    half = as_int(length, "the transform's length", least=1) // 2 + 1
    samples, bins = min(x.shape[-2], half if real else length), half if onesided and not inverse else length
    from_real = _rotations(samples, bins, length) * [1, 1 if inverse else -1]
    matrix = np.stack([from_real, from_real[..., ::-1] * [-1, 1]], 1)[:, :parts, :, : 1 if real else 2]
    if real:  # a bin also stands for its mirror image, unless it is its own
        matrix = matrix * np.where(2 * np.arange(samples) % length, 2, 1).reshape(-1, 1, 1, 1)
    rows = mv.reshape(mv.slice(cast(x, "float64"), [0], [samples], axes=-2), (*x.shape[:-2], samples * parts))
    factors = matrix.reshape(samples * parts, bins * matrix.shape[-1])
    y = _by_any_transform(rows @ factors, max(*factors.shape, 1), dtype)
    return mv.reshape(y / length if inverse else y, (*x.shape[:-2], *matrix.shape[-2:]))


@imports("DFT")
def _dft(x: Value, *, inverse: int, onesided: int, axis: int = -2, dft_length: int | None = None) -> Value:
    order, axis = list(range(x.ndim)), as_axis(axis, x.ndim)
    if axis == x.ndim - 1:
        raise Error(f"the last axis holds the parts of a number, and cannot be transformed: {described(x)}.")
    order[axis], order[-2] = order[-2], axis
    if dft_length is None:
        dft_length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    y = _transformed(mv.permute_dims(x, order), dft_length, bool(inverse), bool(onesided), x.dtype)
    return cast(mv.permute_dims(y, order), x.dtype)


@imports("STFT")
def _stft(
    signal: Value,
    window: Value | None = None,
    *,
    frame_step: int,
    onesided: int,
    frame_length: int | None = None,
) -> Value:
    if signal.ndim == 2:  # a real signal, as PyTorch exports it and ONNX Runtime takes it
        signal = mv.expand_dims(signal, -1)
    if signal.ndim != 3:
        raise Error(f"it takes [batch, samples, 1 or 2], but {described(signal)}.")
    if frame_length is None:
        frame_length = signal.shape[1] if window is None else window.size
    if not 0 < frame_length <= signal.shape[1]:
        raise Error(f"a frame of {frame_length} samples does not fit: {described(signal)}.")
    if window is not None and window.shape != (frame_length,):
        raise Error(f"the window needs shape [{frame_length}], but {described(window)}.")
    count = (signal.shape[1] - frame_length) // as_int(frame_step, "frame_step", least=1) + 1
    places = mv.expand_dims(counting(count) * frame_step, 1) + counting(frame_length)
    frames = cast(mv.take(signal, places, 1), "float64")
    frames = frames if window is None else frames * mv.expand_dims(cast(window, "float64"), 1)
    return cast(_transformed(frames, frame_length, False, bool(onesided), signal.dtype), signal.dtype)


@imports("MelWeightMatrix")
def _mel_weights(
    *,
    num_mel_bins: int,
    dft_length: int,
    sample_rate: int,
    lower_edge_hertz: float,
    upper_edge_hertz: float,
    output_datatype: int,
) -> Value:
    """Triangles whose corners are whole bins, placed as ONNX's reference implementation places them."""
    count, bins = as_int(num_mel_bins, "num_mel_bins", least=0), as_int(dft_length, "dft_length", 0) // 2 + 1
    if not 0 <= lower_edge_hertz <= upper_edge_hertz <= as_int(sample_rate, "sample_rate", least=1) / 2:
        raise Error(
            f"{lower_edge_hertz} to {upper_edge_hertz} Hz is not a range within 0 to {sample_rate / 2}."
        )
    check_table((count + 2) * bins)
    low, high = (1 + edge / 700 for edge in (lower_edge_hertz, upper_edge_hertz))  # mels are their logarithms
    hertz = 700 * (low * (high / low) ** (np.arange(count + 2) / (count + 2)) - 1)
    corners, at = np.floor((dft_length + 1) * hertz / sample_rate), np.arange(bins)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        at < peak, (at - left) / np.maximum(peak - left, 1), (right - at) / np.maximum(right - peak, 1)
    )
    return cast(constant(np.where(at == peak, 1, np.maximum(slopes, 0))), dtype_of(output_datatype))
