"""The weights file: a head that names the text that it belongs to, and then each constant, aligned."""

import hashlib
from dataclasses import dataclass

import numpy as np

from codegen.runtime.kernel import ALIGNMENT, aligned_empty
from codegen.runtime.unit import Unit
from refimpl.graph import Array

MAGIC = b"EXACTOP1"
STEP, MULTIPLIER = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93  # of the checksum. Both are odd
_CHUNK = 2**15  # words summed at a time, which stay in the cache


@dataclass(frozen=True, eq=False)
class WeightsFile:
    content: Array  # of bytes
    offsets: tuple[int, ...]  # of each constant
    digest: bytes  # of the text and the constants. It follows MAGIC in the head

    @staticmethod
    def of(unit: Unit) -> "WeightsFile":
        ends = [ALIGNMENT]
        for array in unit.constants:
            ends.append(ends[-1] + aligned(array.nbytes))
        content = aligned_empty((ends[-1],), np.dtype(np.uint8), ends[-1])
        content[:] = 0
        for offset, array in zip(ends, unit.constants, strict=False):
            content[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
        digest = hashlib.sha256(repr((unit.text, ends, checksum(content))).encode()).digest()
        content[: len(MAGIC + digest)] = np.frombuffer(MAGIC + digest, np.uint8)
        return WeightsFile(content, tuple(ends[:-1]), digest)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def checksum(content: Array) -> int:
    """The sum of all 64-bit words, each scrambled with its position. The template model.c has the same.

    Scrambling is one to one, so any change within a word shows. Unlike a CRC, it needs no table to be fast.
    """
    words, total = content.view("<u8"), 0
    steps = np.arange(min(_CHUNK, len(words)), dtype=np.uint64) * np.uint64(STEP)
    for start in range(0, len(words), _CHUNK):
        part = words[start : start + _CHUNK]
        mixed = part + steps[: len(part)] + np.uint64(start * STEP % 2**64)
        for _ in range(2):
            mixed ^= mixed >> np.uint64(32)
            mixed *= np.uint64(MULTIPLIER)
        total += int((mixed ^ mixed >> np.uint64(32)).sum())
    return total % 2**64
