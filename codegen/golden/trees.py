"""All that lies below the folders that `exactop golden` is given."""

import contextlib
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codegen.golden.cases import is_case, variants_of
from codegen.golden.records import module_record
from codegen.golden.walking import refuse_broken, walk
from refimpl.errors import Error
from refimpl.files import identity, listing


@dataclass
class Tree:
    """The folders that the patterns match, and how all files are linked, whether they match or not."""

    cases: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    broken: dict[Path, str] = field(default_factory=dict)  # each link that may have led to a case
    linked: set[str] = field(default_factory=set)  # the real paths of the files that links lead to
    twins: dict[Path, list[Path]] = field(default_factory=dict)  # the other goldens that are the same file

    @staticmethod
    def below(roots: Sequence[Path], patterns: Sequence[str] = ()) -> "Tree":
        tree, matched = Tree(), set()
        every_case: dict[object, Path] = {}
        for root in roots:
            if not root.is_dir():
                raise Error(f"{root} is not a folder. Name a golden case's folder, or one above some.")
            for folder, entries in walk(root):
                here, in_case = identity(folder), is_case(folder)
                first = every_case.setdefault(here, folder) if in_case else folder
                links = [path for path in entries if path.is_symlink()]
                tree.linked.update(map(os.path.realpath, links))
                for link in links:
                    if not (in_case and link.suffix) and _matches(link, root, patterns):
                        tree._note(link)
                if here not in matched and _matches(folder, root, patterns):
                    matched.add(here)
                    (tree.cases if in_case else tree.others).append(first)
        tree.twins = _twins(list(every_case.values()))
        return tree

    def is_linked_to(self, path: Path) -> bool:
        return not path.is_symlink() and os.path.realpath(path) in self.linked

    def _note(self, link: Path) -> None:
        try:
            refuse_broken(link)
        except Error as error:
            self.broken[link] = str(error)


def tests_goldens(roots: Sequence[Path], patterns: Sequence[str] = ()) -> list[Path] | None:
    """The pytest fixture's goldens that have a pending text. None if these folders hold none of its files."""
    found: dict[str, Path] | None = None
    for root in roots:
        whole = Path(os.path.abspath(root))
        modules = [root if root.name == whole.name else whole] * (whole.parent.name == "goldens")
        for folder, entries in walk(root):
            if os.path.basename(os.path.abspath(folder)) == "goldens":
                modules += [each for each in entries if each.is_dir()]
            names = (re.fullmatch(r"\.(.+)\.(pending|written)", each.name) for each in listing(folder))
            modules += [folder / name[1] for name in names if name]
        for module in modules:
            pending = (path for path in module_record(module).pending() if _matches(path, root, patterns))
            found = (found or {}) | {os.path.abspath(path): path for path in pending}
    return None if found is None else list(found.values())


def _matches(path: Path, root: Path, patterns: Sequence[str]) -> bool:
    name = Path(os.path.relpath(path, root)).as_posix()
    return any(fnmatch.fnmatch(name, f"*{each}*") for each in patterns or [""])


def _twins(cases: Sequence[Path]) -> dict[Path, list[Path]]:
    names: defaultdict[object, list[Path]] = defaultdict(list)
    for folder in cases:
        with contextlib.suppress(Error):  # which the case's own review reports
            for path in (folder / name for name in variants_of(folder)):
                names[identity(path) or os.path.realpath(path)].append(path)
    groups = (group for group in names.values() if len(group) > 1)
    return {path: [other for other in group if other != path] for group in groups for path in group}
