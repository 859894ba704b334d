"""A new text that a failing test leaves for `exactop golden review`, with what is needed to run it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import pickle
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from codegen.golden.builds import BuildRecord, compressed, decompressed
from codegen.golden.judgements import Judgement
from codegen.golden.records import IGNORE_ALL
from refimpl.errors import Error
from refimpl.files import write_file

if TYPE_CHECKING:
    from codegen.golden.generators import TextGenerator


@dataclass(frozen=True)
class PendingText:
    text: str
    judgement: Judgement | None  # by its cross-check and by the test's `verify`, which only a test can call
    record: BuildRecord | None
    generator: bytes  # pickled, or empty

    @classmethod
    def of(
        cls, text: str, judgement: Judgement | None, record: BuildRecord | None, by: TextGenerator | None
    ) -> Self:
        try:
            pickled = pickle.dumps(by) if by else b""
        except (pickle.PicklingError, TypeError, AttributeError):  # an op of the user's may hold a function
            pickled = b""
        return cls(text, judgement, record, pickled)

    def loaded_generator(self) -> TextGenerator | None:
        """None if it has none, or if that needs a module which only the test can import."""
        from codegen.golden.generators import TextGenerator

        with contextlib.suppress(Exception):
            if isinstance(generator := pickle.loads(self.generator), TextGenerator):
                return generator
        return None

    def write(self, path: Path) -> None:
        data = {
            "text": self.text,
            "judgement": self.judgement and vars(self.judgement),
            "record": self.record and self.record.as_data(),
            "generator": compressed(self.generator),
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(IGNORE_ALL).write_text("*\n")
        write_file(path, json.dumps(data | {"digest": _digest(data)}, indent=2).encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        """Its verdict is for its text alone, so an edited one is refused."""
        try:
            data = json.loads(path.read_bytes())
            if data.pop("digest") == _digest(data):
                return cls(
                    data["text"],
                    data["judgement"] and Judgement(**data["judgement"]),
                    data["record"] and BuildRecord.from_data(data["record"]),
                    decompressed(data["generator"]),
                )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, zlib.error):
            pass
        raise Error(f"{path} is not as pytest left it. Run pytest again.")


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()
