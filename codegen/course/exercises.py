"""The exercises in order: what each must compute, at which sizes, how it is launched, and its goals."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal, NamedTuple

from codegen.course import goals
from codegen.course.goals import Goal
from refimpl.graph import Program, elementwise, movement, norms, placeholder, reductions
from refimpl.oracle.reports import sizes_text


class LaunchShape(NamedTuple):
    grid: int | tuple[int, int]
    block: int | tuple[int, int]


@dataclass(frozen=True)
class Exercise:
    """A CUDA kernel has its program's name, and takes the inputs, the output and then the sizes.

    The goals are counted at the first sizes, which are whole tiles. No others are.
    """

    file: str
    title: str
    program: Callable[..., Program]  # of the sizes
    sizes: Sequence[Mapping[str, int]]
    goals: Sequence[Goal]
    launch: Callable[..., LaunchShape] | None = None  # of the sizes. A schedule has none
    takes_sizes: bool = True
    profile: str = "default"  # for CUDA. A schedule's kernel has its own

    @property
    def number(self) -> int:
        return int(self.file.partition("_")[0])

    def text(self, version: Literal["start", "answer"]) -> str:
        """A template's lines after `@start` or `@answer` are in that version alone, until `@both`."""
        template = files(__package__).joinpath("templates", f"{self.file}.txt").read_text("utf-8")
        terms = [
            "",
            f"Goals, counted at {sizes_text(self.sizes[0])}:",
            *(f"    {goal}" for goal in self.goals),
            "",
            f"To mark it: exactop learn {self.file}",
        ]
        template = template.replace("@terms\n", self._comment(terms))
        parts = re.split(r"^@(start|answer|both)\n", f"@both\n{template}", flags=re.MULTILINE)
        kept = (text for of, text in zip(parts[1::2], parts[2::2], strict=True) if of in ("both", version))
        return self._comment([f"Exercise {self.number}: {self.title}", ""]) + "".join(kept)

    def _comment(self, lines: Sequence[str]) -> str:
        return "".join(f"{'//' if self.launch else '#'} {line}".rstrip() + "\n" for line in lines)


def _add(n: int) -> Program:
    a, b = placeholder("a", (n,)), placeholder("b", (n,))
    return Program("add", [a, b], {"y": a + b})


def _differences(n: int) -> Program:
    x = placeholder("x", (n,))
    return Program("differences", [x], {"y": movement.slice(x, [1], [n]) - movement.slice(x, [0], [n - 1])})


def _add_bias(m: int, n: int) -> Program:
    x, bias = placeholder("x", (m, n)), placeholder("bias", (n,))
    return Program("add_bias", [x, bias], {"y": x + bias})


def _transpose(m: int, n: int) -> Program:
    x = placeholder("x", (m, n))
    return Program("transpose", [x], {"y": movement.permute_dims(x)})


def _row_sums(m: int, n: int) -> Program:
    x = placeholder("x", (m, n))
    return Program("row_sums", [x], {"y": reductions.sum(x, axis=1)})


def _product(m: int, n: int, k: int, dtype: str = "float32") -> Program:
    a, b = placeholder("a", (m, k), dtype), placeholder("b", (k, n), dtype)
    return Program("product", [a, b], {"y": a @ b})


def _half_product(m: int, n: int, k: int) -> Program:
    return _product(m, n, k, "float16")


def _widening_product(m: int, n: int, k: int) -> Program:
    a, b = placeholder("a", (m, k), "float16"), placeholder("b", (k, n), "float16")
    return Program(
        "product", [a, b], {"y": elementwise.astype(a, "float32") @ elementwise.astype(b, "float32")}
    )


def _softmax(m: int, n: int) -> Program:
    x = placeholder("x", (m, n))
    return Program("softmax", [x], {"y": norms.softmax(x, axis=1)})


def _weighted_mean(m: int, n: int) -> Program:
    x, v = placeholder("x", (m, n)), placeholder("v", (n,))
    return Program("weighted_mean", [x, v], {"y": norms.softmax(x, axis=1) @ v})


def _at(names: str, *sizes: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names, each, strict=True)) for each in sizes]


def _tiles(size: int, tile: int) -> int:
    return -(-size // tile)


EXERCISES = [
    Exercise(
        "01_map.cu",
        "A thread for each element",
        _add,
        _at("n", (256,), (75,)),
        [Goal(goals.SECTORS, 96)],
        lambda n: LaunchShape(n // 64, 64) if n % 64 == 0 else LaunchShape(n // 25, 25),
        takes_sizes=False,
    ),
    Exercise(
        "02_guards.cu",
        "Guards at the end of an array",
        _differences,
        _at("n", (257,), (150,), (2,)),
        [Goal(goals.SECTORS, 120)],
        lambda n: LaunchShape(_tiles(n - 1, 64), 64),
    ),
    Exercise(
        "03_coalescing.cu",
        "Coalesced accesses",
        _add_bias,
        _at("mn", (32, 64), (7, 45)),
        [Goal(goals.SECTORS, 768)],
        lambda m, n: LaunchShape(_tiles(m * n, 128), 128),
    ),
    Exercise(
        "04_transpose.cu",
        "A transpose with no bank conflict",
        _transpose,
        _at("mn", (64, 96), (37, 70), (33, 3)),
        [Goal(goals.SECTORS, 1536), Goal(goals.CONFLICTS, 0)],
        lambda m, n: LaunchShape((_tiles(n, 32), _tiles(m, 32)), (32, 8)),
    ),
    Exercise(
        "05_tree_sum.cu",
        "A sum as a tree in shared memory",
        _row_sums,
        _at("mn", (4, 512), (3, 300), (2, 5)),
        [
            Goal(goals.SECTORS, 300),
            Goal(goals.ATOMICS, 0),
            Goal(goals.CONFLICTS, 0),
            Goal(goals.DIVERGENCE, 40),
            Goal(goals.SHARED, 240),
        ],
        lambda m, n: LaunchShape(m, 256),
    ),
    Exercise(
        "06_shuffle_sum.cu",
        "A sum by shuffles",
        _row_sums,
        _at("mn", (4, 512), (3, 300), (2, 5)),
        [
            Goal(goals.SECTORS, 300),
            Goal(goals.ATOMICS, 0),
            Goal(goals.SHUFFLES, 160, at_least=True),
            Goal(goals.SHARED, 80),
        ],
        lambda m, n: LaunchShape(m, 256),
    ),
    Exercise(
        "07_tiled_product.cu",
        "A matrix product in tiles",
        _product,
        _at("mnk", (32, 48, 64), (19, 35, 21), (17, 2, 3)),
        [Goal(goals.SECTORS, 1800), Goal(goals.CONFLICTS, 0)],
        lambda m, n, k: LaunchShape((_tiles(n, 16), _tiles(m, 16)), (16, 16)),
    ),
    Exercise(
        "08_online_softmax.cu",
        "Online softmax",
        _softmax,
        _at("mn", (4, 128), (3, 77), (2, 5)),
        [Goal(goals.SECTORS, 200)],
        lambda m, n: LaunchShape(m, 32),
    ),
    Exercise(
        "09_tensor_core.cu",
        "A tile on tensor cores",
        _widening_product,
        _at("mnk", (32, 24, 48), (19, 13, 21)),
        [Goal(goals.MMA, 18, at_least=True), Goal(goals.MULTIPLICATIONS, 0)],
        lambda m, n, k: LaunchShape((_tiles(n, 8), _tiles(m, 16)), 32),
        profile="default+tensor-cores",
    ),
    Exercise(
        "10_first_schedule.py",
        "A first schedule: bind and split_reduction",
        _row_sums,
        _at("mn", (4, 1024), (3, 300)),
        [Goal(goals.LAUNCHES, 1), Goal(goals.THREADS, 128, at_least=True), Goal(goals.SECTORS, 600)],
    ),
    Exercise(
        "11_cache_read.py",
        "Tiles by cache_read",
        _product,
        _at("mnk", (32, 48, 64), (19, 35, 21)),
        [Goal(goals.THREADS, 256, at_least=True), Goal(goals.SECTORS, 1800), Goal(goals.CONFLICTS, 0)],
    ),
    Exercise(
        "12_online_softmax.py",
        "One kernel by online_softmax",
        _weighted_mean,
        _at("mn", (4, 256), (3, 77)),
        [Goal(goals.LAUNCHES, 1), Goal(goals.THREADS, 128, at_least=True), Goal(goals.SECTORS, 300)],
    ),
    Exercise(
        "13_tensorize.py",
        "Tensor cores by tensorize",
        _half_product,
        _at("mnk", (64, 32, 48), (35, 45, 21)),
        [
            Goal(goals.MMA, 48, at_least=True),
            Goal(goals.MULTIPLICATIONS, 0),
            Goal(goals.THREADS, 256, at_least=True),
            Goal(goals.SECTORS, 700),
        ],
    ),
]
