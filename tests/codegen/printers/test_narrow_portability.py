"""Text with narrow types, under other compilers and on other machines."""

import pytest

import codegen
from codegen.runtime import native
from refimpl.graph.dtypes import NARROW
from tests.codegen.lower.test_narrow_casts import COMMON, assert_same, casts
from tests.codegen.lower.test_samples import side_by_side
from tests.codegen.printers.test_portability import (
    ARM,
    QEMU,
    SANITIZERS,
    STRICT,
    as_a_process,
    check_as_a_process,
    needs,
)
from tests.codegen.scheduling.test_packed_weights import CASES

pytestmark = pytest.mark.slow
BUILDS = {
    "sanitizers": ("avx2", ["gcc", *STRICT, *SANITIZERS, *native.cpu_flags("avx2")], ()),
    "clang": ("avx2", ["clang", *STRICT[:-1], "-Wno-unknown-pragmas", *native.cpu_flags("avx2")], ()),
    "arm": ("neon", [ARM, *STRICT], QEMU),
}
each_build = pytest.mark.parametrize(
    "build",
    [
        pytest.param(name, marks=needs(flags[0], *launcher[:1]))
        for name, (_, flags, launcher) in BUILDS.items()
    ],
)


def products():
    return [
        CASES[name]() for name in ("one_row_ragged", "few_rows", "many_rows_ragged", "given_odd", "integers")
    ]


@each_build
def test_casts(tmp_path, build):
    (program, arrays), (cpu, flags, launcher) = casts(NARROW, COMMON[:1]), BUILDS[build]
    assert_same(program, arrays, as_a_process(tmp_path, program, cpu, flags, launcher=launcher))


@each_build
def test_products(tmp_path, build):
    cpu, flags, launcher = BUILDS[build]
    check_as_a_process(tmp_path, side_by_side(products()), cpu, flags, launcher=launcher)


def test_nvcc_compiles_them_for_sm_80_with_no_spills(nvcc):
    programs = [casts(NARROW, COMMON)[0], side_by_side([make() for make in CASES.values()])]
    resources = nvcc([codegen.emit(each, "cuda") for each in programs], "sm_80")
    assert resources
    assert not [str(each) for each in resources if each.spill_store_bytes or each.spill_load_bytes]
