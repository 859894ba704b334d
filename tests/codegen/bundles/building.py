"""Builds bundles and runs them, as their users do."""

import shutil
import subprocess

import numpy as np
import pytest

import refimpl
from refimpl import ops

STRICT = "CFLAGS=-O2 -Wall -Wextra -Werror"
QUICK = ("CFLAGS=-O0 -Wall -Wextra -Werror", "LIBMVEC=", "TUNING=")  # which spares `make` its probes


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} is not installed")


def lookup(name="lookup", seed=0, rows=3, width=24):
    """It has weights that the tuned schedule packs, a workspace, and an index that is checked."""
    random = np.random.default_rng(seed)
    table, weight = (
        refimpl.constant(random.standard_normal(shape).astype("float32"), name=label)
        for label, shape in {"table": (50, width), "weight": (width, 40)}.items()
    )
    ids = refimpl.placeholder("ids", (rows,), "int64")
    y = ops.softmax(ops.take(table, ids, axis=0) @ weight, axis=1)
    return refimpl.Program(name, [ids], {"y": y})


def call(*words, cwd, **more):
    words = list(map(str, words))
    return subprocess.run(
        words, cwd=cwd, capture_output=True, text=True, errors="replace", timeout=300, **more
    )


def build(*words, cwd):
    done = call(*words, cwd=cwd)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def make(folder, *settings):
    return build("make", *settings, cwd=folder)


def files_for(folder, program, arrays):
    """Writes the inputs, and gives their paths and those of the outputs."""
    paths = [folder / f"{at}.bin" for at in range(len(program.inputs + program.outputs))]
    for path, array in zip(paths, arrays, strict=False):
        path.write_bytes(array.tobytes())
    return paths


def as_a_function(folder, program, *command, **more):
    def run(*arrays):
        paths = files_for(folder, program, arrays)
        done = call(*(command or [folder / "run"]), *paths, cwd=folder.parent, **more)
        assert done.returncode == 0, done.stderr
        pairs = zip(program.outputs, paths[len(arrays) :], strict=True)
        return tuple(np.frombuffer(path.read_bytes(), y.dtype).reshape(y.shape) for y, path in pairs)

    return run


def assert_right(run, program, *arrays):
    inputs = {x.name: array for x, array in zip(program.inputs, arrays, strict=True)}
    outputs = {y.name: array for y, array in zip(program.outputs, run(*arrays), strict=True)}
    report = refimpl.compare(program, inputs, outputs, profile="strict")
    assert report.ok, report


def assert_refused(done, status, words):
    assert done.returncode == status and words in done.stderr, done


def odd_program():
    """No weights, and tensors of every awkward kind, under names that would be code if they were pasted."""
    kinds = {
        'x"); abort(); /* ??/\n#error \\': ((), "float32"),
        "weights": ((0, 3), "float32"),
        "X": ((5,), "bool"),
        "x": ((5,), "float16"),
        "%s%n $(shell touch pwned) é": ((5,), "bfloat16"),
        "class": ((2,), "uint8"),
    }
    inputs = [refimpl.placeholder(name, *kind) for name, kind in kinds.items()]
    scalar, empty, mask, half, brain, _ = inputs
    outputs = {"detail": -scalar, "*/": -empty, "call": ops.where(mask, half, -half), "EOF": brain < -brain}
    program = refimpl.Program("$(shell touch pwned)\n*/ `x` \\", inputs, outputs)
    ramp = np.arange(-2, 3)
    values = [1.5, np.zeros((0, 3)), ramp > 0, ramp, ramp, [1, 2]]
    return program, [np.array(value).astype(x.dtype) for x, value in zip(inputs, values, strict=True)]
