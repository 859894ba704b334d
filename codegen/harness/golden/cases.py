"""Golden cases: folders that hold a program, the text expected of it, and perhaps a golden.toml."""

import os
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codegen.harness.golden.variants import PINNED_CPU, TARGETS, Variant, target_named
from codegen.runtime.host import CPUS
from refimpl.errors import Error
from refimpl.graph import Program
from refimpl.onnx import input_names, load, read_inputs

PROGRAM_NAMES = ("program.onnxtxt", "program.onnx")
SETTINGS_NAME = "golden.toml"
_DEFAULTS: dict[str, Any] = {
    "targets": ["loops", "c", "cuda"],
    "schedules": [],  # each target's own
    "cpus": [PINNED_CPU],
    "standalone": False,
    "dims": {},
    "ranges": {},
}


@dataclass(frozen=True)
class Case:
    folder: Path
    program: Program
    variants: dict[str, Variant]  # by their files' names
    drawing: dict[str, Any]  # the inputs and ranges of its cross-check

    @staticmethod
    def read(folder: Path) -> "Case":
        models = [folder / name for name in PROGRAM_NAMES if (folder / name).exists()]
        if len(models) != 1:
            raise Error(f"{folder} must hold either {' or '.join(PROGRAM_NAMES)}, and not both.")
        try:
            settings = _settings(folder / SETTINGS_NAME)
            variants = _variants(settings, folder)
        except Error as error:
            raise Error(f"{folder / SETTINGS_NAME}: {error}") from None
        files = list(folder.glob("inputs.npz"))
        inputs = read_inputs(files, input_names(models[0])) if files else {}
        program = load(models[0], dims=settings["dims"], inputs=inputs)
        return Case(folder, program, variants, {"inputs": inputs, "ranges": settings["ranges"]})

    @property
    def orphans(self) -> list[Path]:
        """The files that look like goldens, and that the case does not ask for."""
        return [
            path
            for path in sorted(self.folder.iterdir())
            if _is_text(path) and path.name not in self.variants
        ]


def _is_text(path: Path) -> bool:
    return path.name.endswith(tuple(target.suffix for target in TARGETS.values())) and path.is_file()


def _settings(path: Path) -> dict[str, Any]:
    try:
        given = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise Error(f"it cannot be read as TOML in UTF-8: {error}.") from None
    for key, value in given.items():
        if key not in _DEFAULTS:
            raise Error(f"there is no setting {key!r}. The settings are {', '.join(_DEFAULTS)}.")
        kind = type(_DEFAULTS[key])
        if type(value) is not kind or (kind is list and {type(each) for each in value} != {str}):
            form = {list: "a list of one name or more", dict: "a table", bool: "true or false"}[kind]
            raise Error(f"{key} must be {form}, not {value!r}.")
    return _DEFAULTS | given


def _variants(settings: dict[str, Any], folder: Path) -> dict[str, Variant]:
    if unknown := [cpu for cpu in settings["cpus"] if cpu not in CPUS]:
        raise Error(f"a cpu is one of {', '.join(map(repr, CPUS))}, not {unknown[0]!r}.")
    variants: dict[str, Variant] = {}
    for target in settings["targets"]:
        for schedule in settings["schedules"] or target_named(target).schedules:
            for cpu in settings["cpus"]:
                variant = Variant(target, schedule, cpu, settings["standalone"], folder)
                if (first := variants.setdefault(variant.file_name, variant)).schedule != schedule:
                    raise Error(f"{first.schedule!r} and {schedule!r} would share {variant.file_name}.")
    return variants


def _folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    if not root.is_dir():
        raise Error(f"{root} is not a folder. Name a golden case's folder, or one above some.")
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield Path(folder), sorted(names)


def case_folders(root: Path) -> list[Path]:
    return [folder for folder, names in _folders(root) if set(names) & set(PROGRAM_NAMES)]


def strays(root: Path) -> list[Path]:
    """The goldens of cases whose programs are gone."""
    return [
        folder / name
        for folder, names in _folders(root)
        if not set(names) & set(PROGRAM_NAMES)
        for name in names
        if name.startswith(("plain.", "tuned.")) and _is_text(folder / name)
    ]
