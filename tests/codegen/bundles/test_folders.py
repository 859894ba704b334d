"""`emit --bundle` and its folder, in which nothing of the user's is lost."""

import os
from pathlib import Path

import pytest

import codegen
import refimpl
from tests.codegen.bundles.building import lookup

FILES = ["Makefile", "exactop.h", "kernels.c", "main.c", "model.c", "model.h", "weights.bin"]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_command_writes_what_python_does(exactop):
    refimpl.save(lookup(), "m.onnx")
    done = exactop("emit", "m.onnx", "--bundle", "a/b", "--cpu", "neon", "--schedule", "plain")
    assert (done.exit_code, done.output) == (0, "")
    codegen.bundle(refimpl.load("m.onnx"), "c", schedule="plain", cpu="neon")
    assert contents("a/b") == contents("c") and sorted(contents("c")) == FILES
    text = codegen.emit(refimpl.load("m.onnx"), schedule="plain", cpu="neon")
    assert text.partition("\n")[2] in Path("c/kernels.c").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--bundle b --target cinn", "must be one of 'c', 'cuda'"),
        ("--bundle b -o x.c", "Leave out -o"),
        ("--bundle b --name 3d", "a bundle's name is a letter"),
        ("--bundle=", "must be the path"),
        ("--name x", "Add --bundle"),
        ("--bundle m.onnx", "it is not a folder"),
        ("--bundle m.onnx/b", "cannot make the folder"),
    ],
)
def test_bad_usage_writes_nothing(exactop, argmax, words, message):
    refimpl.save(argmax, "m.onnx")
    done = exactop("emit", "m.onnx", *words.split())
    assert done.exit_code == 2 and message in done.stderr and os.listdir() == ["m.onnx"]


@pytest.mark.parametrize("name", [*FILES, "run", "kernels.o"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, argmax, name):
    (tmp_path / name).write_text("mine\n")
    with pytest.raises(refimpl.Error, match=f"would replace {name},"):
        codegen.bundle(argmax, tmp_path)
    assert contents(tmp_path) == {name: b"mine\n"}


def test_an_earlier_bundle_is_replaced_unless_it_was_edited(tmp_path, argmax):
    codegen.bundle(lookup(), tmp_path, schedule="plain")
    first = contents(tmp_path)
    for name in ("notes.txt", "run"):
        (tmp_path / name).write_text("kept")
    codegen.bundle(argmax, tmp_path)
    second = contents(tmp_path)
    assert second["notes.txt"] == b"kept" and second["weights.bin"] != first["weights.bin"]
    for edited in (second["main.c"] + b"// mine\n", second["main.c"].replace(b"usage", b"use")):
        (tmp_path / "main.c").write_bytes(edited)
        with pytest.raises(refimpl.Error, match=r"would replace main\.c,"):
            codegen.bundle(lookup(), tmp_path)
        assert contents(tmp_path) == second | {"main.c": edited}
