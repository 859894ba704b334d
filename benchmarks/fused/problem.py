"""How a fused program, its right kernels and its faulty ones are written down."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import ml_dtypes  # noqa: F401 - it gives numpy the name "bfloat16"
import numpy as np
import torch

import refimpl

f32 = np.float32
F32, F16, BF16 = ("float32",), ("float16",), ("bfloat16",)
DTYPES = F32 + F16 + BF16


def through(dtype, x):
    return x.astype(dtype).astype(f32)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@dataclass(frozen=True)
class Switches:
    """What a numpy kernel is told: the choices of its method, and any fault, which it tests with `in`."""

    names: tuple[str, ...]
    tile: int | None
    dtype: str
    gpu: str | None = None  # whose tensor cores work its products

    def __contains__(self, name):
        return name in self.names

    @property
    def half(self):
        """The 16-bit type that a careless kernel would reach for."""
        return "float16" if self.dtype == "float32" else self.dtype

    def dot(self, a, b, start=None):
        """a @ b + start. Tensor cores take their factors in the dtype under test."""
        if self.gpu:
            return refimpl.tensor_core(a.astype(self.dtype), b.astype(self.dtype), start, gpu=self.gpu)
        return a @ b if start is None else a @ b + start

    def store(self, x):
        """An intermediate, as the next step reads it."""
        return through(self.dtype, x) if "stored steps" in self else x


class Method:
    """A right way to compute a problem. `backend(problem, dtype)` gives what `check` takes."""

    name: str
    dtypes = DTYPES
    arguments: ClassVar = {}  # for `check`
    column_major = ()  # the inputs that are given to `check`, in that layout


class Numpy(Method):
    """The problem's own kernel, which works in float32, with some switches on."""

    def __init__(self, *switches, tile=None, column_major=(), gpu=None, dtypes=None):
        self.switches, self.tile, self.column_major, self.gpu = switches, tile, column_major, gpu
        words = [*[f"tiles of {tile}"] * bool(tile), *switches, *(f"column-major {x}" for x in column_major)]
        if gpu:
            self.dtypes = F16 if gpu == "v100" else F16 + BF16
            words.insert(0, f"simulated {gpu} tensor cores")
        self.dtypes = dtypes or self.dtypes
        self.name = ", ".join(words) or "float32 throughout"

    def backend(self, problem, dtype, *more):
        switches = Switches((*self.switches, *more), self.tile, dtype, self.gpu)
        outputs = problem.program(dtype).outputs

        def kernel(*operands):
            wide = [x.astype(f32) if x.dtype == dtype else x for x in operands]
            with np.errstate(all="ignore"):
                results = as_tuple(problem.kernel(switches, *wide))
                return tuple(y.astype(like.dtype) for y, like in zip(results, outputs, strict=True))

        return problem.with_constants(kernel, dtype)


class Torch(Method):
    arguments: ClassVar = {"arrays": "torch"}

    def __init__(self, name, function):
        self.name, self.function = f"PyTorch {name}", function

    def backend(self, problem, dtype):
        def tensor(x):
            return torch.tensor(f32(x)).bfloat16() if x.dtype == "bfloat16" else torch.tensor(x)

        return problem.with_constants(self.function, dtype, tensor)


class Jax(Method):
    # XLA's CPU code runs with subnormals flushed, by design.
    arguments: ClassVar = {"arrays": "jax", "profile": "flush-subnormals"}

    def __init__(self, name, function, dtypes=DTYPES):
        self.name, self.function, self.dtypes = f"JAX {name}", function, dtypes

    def backend(self, problem, dtype):
        return jax.jit(problem.with_constants(self.function, dtype, jax.numpy.asarray))


class Named(Method):
    """One of the backends that `check` knows by name."""

    def __init__(self, name, key, dtypes=DTYPES):
        self.name, self.key, self.dtypes = name, key, dtypes

    def backend(self, problem, dtype):
        return self.key


PLAIN = Numpy()
V100, H100 = Numpy(gpu="v100"), Numpy(gpu="h100")
ONNX_RUNTIME = Named("ONNX Runtime", "onnxruntime", F32 + F16)  # it has next to no bfloat16 on the CPU
OUR_C = Named("exactop's C", "c")


@dataclass(frozen=True)
class Fault:
    """A right numpy method with one more switch on, or inside a faulty wrapper.

    `dtypes` are those in which it is a real fault. `report` is the address of the public bug report
    that it models, if any.
    """

    name: str
    dtypes: tuple[str, ...] = DTYPES
    method: Numpy = PLAIN
    wrapper: Callable = lambda kernel: kernel
    report: str | None = None

    @property
    def origin(self):
        """The set that it is counted in."""
        return "reported" if self.report else "planted"

    def backend(self, problem, dtype):
        return self.wrapper(self.method.backend(problem, dtype, self.name))


def faults(*names, **common):
    return [Fault(name, **common) for name in names]


def reported(name, thread, dtypes=DTYPES, method=PLAIN):
    return Fault(name, dtypes, method, report=f"https://github.com/{thread}")


@dataclass(frozen=True, eq=False)
class Problem:
    """A fused program. `spec` builds it from ops, and `kernel` computes it in numpy, given `Switches` first.

    `operands` draws well-scaled arrays from a generator, and the float64 ones among them take the dtype under
    test. Each of `witnesses` replaces some of those, to show that a fault is real. The oracle sees neither,
    except for the operands that are `constants`.
    """

    name: str
    operands: Callable
    spec: Callable
    kernel: Callable
    right: list[Method]
    faults: list[Fault]
    witnesses: list[Callable] = field(default_factory=list)
    constants: tuple[str, ...] = ()
    ranges: dict = field(default_factory=dict)
    dtypes: tuple[str, ...] = DTYPES
    corpus: str = "fused"

    def arrays(self, dtype, witness=None, seed=0):
        drawn = self.operands(np.random.default_rng(seed))
        changed = drawn | (witness(drawn) if witness else {})
        types = {name: dtype if x.dtype == np.float64 else x.dtype for name, x in drawn.items()}
        return {
            name: np.broadcast_to(changed[name], x.shape).astype(types[name], "C")
            for name, x in drawn.items()
        }

    def inputs(self, dtype, witness=None, seed=0):
        return {
            name: x for name, x in self.arrays(dtype, witness, seed).items() if name not in self.constants
        }

    @functools.cache  # noqa: B019 - problems live as long as the process
    def program(self, dtype):
        values = {
            name: refimpl.constant(x, name=name)
            if name in self.constants
            else refimpl.placeholder(name, x.shape, x.dtype)
            for name, x in self.arrays(dtype).items()
        }
        inputs = [value for name, value in values.items() if name not in self.constants]
        outputs = as_tuple(self.spec(*values.values()))
        return refimpl.Program(self.name, inputs, {f"y{i}": y for i, y in enumerate(outputs)})

    def with_constants(self, function, dtype, convert=np.asarray):
        """A function of all the operands, made into one of the inputs alone. The constants come last."""
        arrays = self.arrays(dtype)
        constants = [convert(arrays[name]) for name in self.constants]
        return lambda *inputs: function(*inputs, *constants)


def normal(rng, **shapes):
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def weights(rng, **shapes):
    """Matrices that keep the scale of what they multiply."""
    return {name: x / np.sqrt(len(x)) for name, x in normal(rng, **shapes).items()}


def scaled(**factors):
    return lambda arrays: {name: arrays[name] * factor for name, factor in factors.items()}


def shifted(**offsets):
    return lambda arrays: {name: arrays[name] + offset for name, offset in offsets.items()}


def fixed(**values):
    return lambda arrays: values


def one_nan(name):
    def witness(arrays):
        x = arrays[name].copy()
        x.flat[x.size // 2] = np.nan
        return {name: x}

    return witness
