import platform

import pytest

from tests.backends.llvm.cases import NAMES, case, expected
from tests.backends.llvm.harness import compile_for, map_scalars, mapping
from tests.support import DEVICE
from vecc.ptx.ptxas import assemble
from vecc.targets import find_target

HALVES = [name for name in NAMES if "f16" in name or "f8" in name]
RUNS = [(name, target, lanes) for name in NAMES for target, lanes in (("cpu", 1), ("cpu", 8))]
RUNS += [(name, "cuda:sm_80", 1) for name in NAMES]
RUNS += [(name, f"cuda:sm_{sm}", lanes) for name in HALVES for sm, lanes in ((75, 1), (75, 2), (80, 2), (90, 2))]
RUNS += [("f32", "cuda:sm_75", 1), ("f32", "cuda:sm_120", 2), ("u8", "cuda:sm_80", 4), ("i16", "cuda:sm_90", 2)]
if DEVICE == "cuda":  # A GPU has the time for every operation on its own arch too.
    NATIVE = f"cuda:{find_target('cuda', 'native').arch}"
    RUNS += [run for name in NAMES for lanes in (1, 2) if (run := (name, NATIVE, lanes)) not in RUNS]
if platform.machine() == "x86_64":
    RUNS += [(name, "cpu:x86-64", 4) for name in (*HALVES, "fused f32", "from f32", "from f64", "from i64")]


@pytest.mark.parametrize(("name", "target", "lanes"), RUNS)
def test_operations_are_exact(name, target, lanes):
    types, rows, checks = tested = case(name)
    results = map_scalars(target, types, tested.formulas, rows, lanes)
    wrong = [
        (check, row, got, want)
        for check, column, wanted in zip(checks, results, expected(name), strict=True)
        for row, got, want in zip(rows, map(repr, column), wanted, strict=True)
        if got != want
    ]
    assert not wrong[:10]


def every_case(lanes):
    return [mapping(case(name).types, case(name).formulas, lanes, f"case{n}")[0] for n, name in enumerate(NAMES)]


@pytest.mark.parametrize(("arch", "lanes"), [("sm_75", 1), ("sm_90", 2)])
def test_ptxas_accepts_every_operation(arch, lanes):
    assert len(assemble(compile_for(f"cuda:{arch}", *every_case(lanes)).assembly).kernels) == len(NAMES)


@pytest.mark.parametrize(("arch", "lanes"), [("gfx942", 1), ("gfx1100", 2)])
def test_amdgcn_has_every_operation_without_a_call(arch, lanes):
    module = compile_for(f"amdgcn:{arch}", *every_case(lanes))
    assert module.object_code.startswith(b"\x7fELF")
    assert "s_swappc" not in module.assembly
