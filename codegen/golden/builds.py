"""What a golden was built with besides its text, so that it still runs after its generator has changed.

Our own text needs the helpers of its day, and the weights as its schedule packed them. Another generator's
needs its arguments and its launch. A record is only ever a proposal: what is built from it is judged again.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from codegen.ir import codes
from codegen.runtime.kernel import aligned_empty
from refimpl.errors import Error
from refimpl.files import write_file
from refimpl.graph import Array, Program

_STEP = np.dtype("<i4")


def compressed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def decompressed(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


@dataclass(frozen=True)
class RecordedConstant:
    """One array of an entry's `constants`.

    With a `source`, it is made of that constant of the program, and `data` is the layout: the steps between
    the positions of its elements there, from 1 and with 0 for padding. A tiling repeats its steps, so they
    compress to almost nothing. No layout means the source as it is. With no source, `data` is the content.
    """

    source: str | None
    data: bytes = field(repr=False)
    item_size: int

    @classmethod
    def of(cls, array: Array, program: Program, source: str, positions: Array | None) -> Self:
        """By its layout if that gives it back, and else by its content, as for a precomputed one."""
        if any(each.name == source for each in program.constants):
            with np.errstate(invalid="ignore"):  # padding may be an infinity
                steps = b"" if positions is None else np.diff(positions.ravel(), prepend=0).astype(_STEP)
            laid_out = cls(source, bytes(steps), array.itemsize)
            if laid_out.array(program).tobytes() == array.tobytes():
                return laid_out
        return cls(None, array.tobytes(), array.itemsize)

    def array(self, program: Program) -> Array:
        content = self.data if self.source is None else self._gathered(program)
        shape = (len(content) // self.item_size,)
        array = aligned_empty(shape, np.dtype(f"u{self.item_size}"), len(content))
        array.view(np.uint8)[:] = np.frombuffer(content, np.uint8)
        return array

    def _gathered(self, program: Program) -> bytes:
        data = next((each.data for each in program.constants if each.name == self.source), None)
        if data is None:
            raise Error(f"the program no longer has the constant {self.source!r}.")
        if self.data:
            padded = np.concatenate([np.zeros(1, data.dtype), data.ravel()])
            data = padded.take(np.cumsum(np.frombuffer(self.data, _STEP)), mode="clip")
        return codes.packed(data).tobytes()


@dataclass(frozen=True)
class BuildRecord:
    profile: str | None = None
    helpers: str | None = field(default=None, repr=False)  # its header. None stands for today's
    constants: tuple[RecordedConstant, ...] = ()
    call: Mapping[str, Any] = field(default_factory=dict)  # arguments of `load_kernel`, as `encoded` has them

    def as_data(self) -> dict[str, Any]:
        parts = {
            "profile": self.profile,
            "call": self.call,
            "constants": [{**vars(each), "data": compressed(each.data)} for each in self.constants],
            "helpers": self.helpers and compressed(self.helpers.encode()),
        }
        return {key: part for key, part in parts.items() if part}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            data.get("profile"),
            decompressed(data["helpers"]).decode() if "helpers" in data else None,
            tuple(
                RecordedConstant(each["source"], decompressed(each["data"]), int(each["item_size"]))
                for each in data.get("constants", ())
            ),
            dict(data.get("call", {})),
        )

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged, as by a merge conflict."""
        try:
            return cls.from_data(json.loads(path.read_bytes()))
        except (OSError, ValueError, LookupError, TypeError, AttributeError, zlib.error):
            return None

    def write(self, path: Path) -> None:
        if self.read(path) != self:  # another zlib may give other bytes for the same record
            path.parent.mkdir(exist_ok=True)
            lines = (f"  {json.dumps(key)}: {json.dumps(part)}" for key, part in self.as_data().items())
            write_file(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def encoded(given: Any) -> Any:
    """An argument of `load_kernel` in the types of JSON."""
    match given:
        case np.generic():
            return {"dtype": given.dtype.name, "bytes": given.tobytes().hex()}
        case bytes():
            return {"bytes": given.hex()}
        case complex():
            return {"real": given.real, "imag": given.imag}
        case list() | tuple():
            return list(map(encoded, given))
    return given if isinstance(given, int | float | None) else str(given)


def decoded(data: Any) -> Any:
    match data:
        case {"dtype": dtype, "bytes": digits}:
            return np.frombuffer(bytes.fromhex(digits), dtype)[0]
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"real": real, "imag": imag}:
            return complex(real, imag)
        case list():
            return tuple(map(decoded, data))
    return data
