"""Each call reaches the path that it names, on every generation of GPU.

Its kernels compile with no GPU, stay in registers and do no float64 arithmetic by accident.
"""

import re

import pytest

import numba_gems as ng
from numba_gems.core.gpu import ARCHS
from numba_gems.runtime import compiling
from tests.ops.cases import (
    CASES,
    GPUS,
    HOPPER,
    MOVING,
    MULTIPLYING,
    WITHOUT_A_ROW,
    call,
    count_of_kernels,
    empty,
    field_of,
    for_sm,
    kernel_source,
)

# sm_75 takes every substitute for an instruction, and from sm_100 NVVM is another compiler. Between the others,
# only the kernels that multiply differ, or come near the limit of registers.
_PRODUCTS = ["product", "split product", "float32 product", "tf32 product", "float64 product"]
_NAMES = {75: MOVING | MULTIPLYING, 89: _PRODUCTS, 90: CASES, 120: CASES}
COMPILED = [(name, sm) for sm in GPUS for name in _NAMES.get(sm, MULTIPLYING)]


def binaries_of(program):
    return [compiling.binary_for(launch.kernel, program.gpu.target) for launch in program.launches]


def assert_stays_in_registers(binary):
    assert binary.cubin.startswith(b"\x7fELF")
    assert ".local" not in binary.ptx
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", binary.report)) == {"0"}, binary.report


@pytest.mark.parametrize("name", CASES)
def test_reaches_the_path_that_it_names(name):
    case = CASES[name]
    for sm, gpu in GPUS.items():
        program = case.planned(gpu).plan()
        assert [launch.kernel.name for launch in program.launches] == for_sm(case.names, sm).split(), sm
        for field, expected in case.fields.items():
            assert field_of(program.launches, field) == for_sm(expected, sm), (sm, field)


@pytest.mark.parametrize(("rows", "prefetches"), [(96, True), (1024, False)])
def test_wgmma_prefetches_and_starts_early_only_for_a_short_side(rows, prefetches):
    (launch,) = call(ng.mm, empty(rows, 1024), empty(1024, 1024), split_k=1).planned(HOPPER).plan().launches
    assert launch.kernel.name == "gemm_warpgroups"
    assert any(span.lines for span in launch.arguments[-1]) == launch.starts_early == prefetches


def test_the_cases_name_every_kernel():
    defined = re.findall(r"^def (\w+)\(.*\n(?:(?: .*)?\n)*? +@cuda\.jit", kernel_source(), re.MULTILINE)
    named = {name for case in CASES.values() for sm in GPUS for name in for_sm(case.names, sm).split()}
    named |= {kernel.name for kernel in CASES["product"].planned(HOPPER).plan().spares()}
    assert sorted(named) == sorted(defined)
    assert len(defined) == count_of_kernels()


def test_the_gpus_above_are_those_of_the_table():
    assert [(gpu.capability, gpu.shared_bytes) for gpu in GPUS.values()] == [arch[:2] for arch in ARCHS]


@pytest.mark.parametrize(("name", "sm"), COMPILED, ids=[f"{name}-sm_{sm}" for name, sm in COMPILED])
def test_compiles_cleanly(name, sm):
    for binary in binaries_of(CASES[name].planned(GPUS[sm]).plan()):
        assert f"for 'sm_{sm}{'a' * (sm == 90)}'" in binary.report
        assert_stays_in_registers(binary)
        assert "float64" in name or ".f64" not in binary.ptx


@pytest.mark.parametrize(
    ("name", "instruction", "generations"),
    [
        ("product", "mma.sync.aligned.m16n8k16", {80, 86, 89, 100, 120}),
        ("product", "wgmma.mma_async", {90}),
        ("product", "griddepcontrol.wait", {90, 100, 120}),
        ("float32 product", "cp.async.cg", {80, 86, 89, 100, 120}),
        ("float64 product", "mma.sync.aligned.m8n8k4", {80, 86, 89}),
        ("float64 product", "mma.sync.aligned.m16n8k8", {90, 100, 120}),
        ("bf16x6 product", "satfinite.bf16x2", {80, 90}),
        ("tf32 product", "cvt.rna.tf32", {80, 86, 89}),
        ("split product", "cvt.rn.bf16.f32", {80, 86, 89, 90, 100, 120}),
    ],
)
def test_an_instruction_is_used_where_it_exists(name, instruction, generations):
    def uses_it(gpu):
        return any(instruction in binary.ptx for binary in binaries_of(CASES[name].planned(gpu).plan()))

    assert {sm for sm, gpu in GPUS.items() if uses_it(gpu)} == generations


@pytest.mark.parametrize("sm", [*GPUS, *WITHOUT_A_ROW])
def test_every_candidate_fits_in_shared_memory(sm):
    gpu = (GPUS | WITHOUT_A_ROW)[sm]
    for name, case in CASES.items():
        planned = case.planned(gpu)
        configs = {option.config.kind: option.config for option in planned.plan().options}
        for config in [None, *configs.values()]:
            assert all(launch.shared_bytes <= gpu.shared_bytes for launch in planned.plan(config).launches), name


@pytest.mark.parametrize("sm", WITHOUT_A_ROW)
def test_a_gpu_without_a_row_takes_the_instructions_that_it_inherits(sm):
    gpu = WITHOUT_A_ROW[sm]
    program = CASES["product"].planned(gpu).plan()
    assert (gpu.target.name, program.algorithm) == (f"sm_{sm}", "mma")
    if sm in (87, 121):
        (binary,) = binaries_of(program)
        assert_stays_in_registers(binary)
        assert ("griddepcontrol" in binary.ptx) == (sm == 121)


@pytest.mark.parametrize(("linker", "ptx"), [((12, 6), "8.5"), ((12, 9), "8.8"), ((13, 0), "9.0")])
def test_ptx_is_no_newer_than_the_linker(monkeypatch, linker, ptx):
    from numba_gems.device.compiler import cubin

    if cubin.nvjitlink.version() < linker:
        pytest.skip("needs a later toolkit")
    monkeypatch.setattr(cubin.nvjitlink, "version", lambda: linker)
    kernel = CASES["unpooling"].planned(HOPPER).plan().launches[0].kernel
    assert f"\n.version {ptx}\n" in cubin.compile_kernel(compiling.python_kernel(kernel), kernel, HOPPER.target).ptx
