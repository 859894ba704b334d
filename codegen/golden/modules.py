"""The golden folder of a test module: what its tests used, and what is left over at the end of a run."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import pytest

from codegen.golden import texts
from codegen.golden.fixture import Golden, names_of, prefix_of
from codegen.golden.records import Manifest, discard, module_record
from codegen.golden.walking import walk
from refimpl.errors import Error
from refimpl.files import listing

_NAMED_AFTER_A_TEST = re.compile(r"(\w+\.)*test[^.].*\.\w+")


class Usage(TypedDict):
    """What one test did, as plain data for its report. The last two come once for each module."""

    module: str
    used: list[str]
    confirmed: list[str]
    written: list[str]  # each with its behaviour
    tests: list[str]  # the ids of all that may use a golden
    spared: list[str]  # the files of tests that the module defines, but that were not collected


def folder_of(module: Path) -> Path:
    return module.parent / "goldens" / module.stem


def _files(folder: Path) -> list[Path]:
    entries = listing(folder) if folder.is_dir() else []
    return [path for path in entries if path.is_file() and not path.name.startswith(".")]


def usage(module: Path, fixture: Golden, collected: Sequence[pytest.Item]) -> Usage:
    """A test may ask for the fixture as it runs, so one that has a file named after it counts too."""
    files = [path.name for path in _files(folder_of(module))] if collected else []
    tests = [
        item.nodeid
        for item in collected
        if {"golden", "exactop_golden"}.intersection(getattr(item, "fixturenames", ()))
        or any(name.startswith(prefix) for prefix in [prefix_of(item)] for name in files)
    ]
    source = module.read_text("utf-8", "replace") if collected else ""
    absent = set(re.findall(r"\b(?:def|class) +(\w*[tT]est\w*)", source))
    absent -= {name.partition("[")[0] for item in collected for name in names_of(item)}
    return Usage(
        module=str(module),
        used=list(map(str, fixture.used)),
        confirmed=list(map(str, fixture.confirmed)),
        written=fixture.written,
        tests=tests,
        spared=[name for name in files if absent.intersection(name.partition("[")[0].split("."))],
    )


def settle(
    usages: Mapping[Path, Sequence[Usage]], passed: Collection[str], *, update: bool, prune: bool
) -> tuple[list[str], bool]:
    """Records an update, and reports or prunes orphans. Gives the summary, and whether all is well."""
    everything = [each for own in usages.values() for each in own]
    used = {os.path.realpath(path) for each in everything for path in each["used"]}
    lines, ok, mendable = [f"written {path}" for each in everything for path in each["written"]], True, False
    for module, own in sorted(usages.items()):
        record = module_record(folder_of(module))
        tests = [test for each in own for test in each["tests"]]
        try:
            if update:
                record.update(Path(path) for each in own for path in each["confirmed"])
            if not tests or not all(test in passed for test in tests):
                continue
            for path in record.pending():  # of tests that are gone
                discard(record.pending_of(path))
            for path in _orphans(record, used, {name for each in own for name in each["spared"]}):
                if reason := _reason_to_keep(path, module, record):
                    lines.append(f"orphaned {path}\n  --prune-goldens keeps it: {reason}")
                elif prune:
                    record.prune(path)
                    lines.append(f"pruned {path}")
                else:
                    lines.append(f"orphaned {path}")
                    mendable = True
                ok &= prune
        except (Error, OSError) as error:
            lines.append(f"error: {error}")
            ok = False
    return lines + ["to mend: pytest --prune-goldens"] * mendable, ok


def _orphans(record: Manifest, used: Collection[str], spared: Collection[str]) -> list[Path]:
    """A file that a link among the goldens leads to is in use, and so is all of a folder with two names."""
    folder, names = record.folder, record.names()
    unused = [path for path in _files(folder) if os.path.realpath(path) not in used]
    ours = [path for path in unused if path.name in names or _NAMED_AFTER_A_TEST.fullmatch(path.name)]
    if not (found := [path for path in ours if path.name not in spared]):
        return []
    links = [path for _, entries in walk(folder.parent) for path in entries if path.is_symlink()]
    linked = {os.path.realpath(link) for link in links if link != folder}
    is_shared = os.path.realpath(folder) in linked or (
        folder.is_symlink() and folder.resolve().parent == folder.parent.resolve()
    )
    return [] if is_shared else [x for x in found if x.is_symlink() or os.path.realpath(x) not in linked]


def _reason_to_keep(orphan: Path, module: Path, record: Manifest) -> str:
    if orphan.resolve() != module.parent.resolve() / orphan.relative_to(module.parent):
        return "it is a link or lies behind one, where others may use it. Delete it yourself if none does"
    return "" if record.vouches_for(orphan) else texts.NOT_OURS
