"""What the automatic schedule chooses on a CPU."""

import pytest

import vecc
from tests.lower.cpu.programs import AVX2, first_kernel, needs_x86, program, text_of
from tests.support import assert_agrees, source_of
from vecc.driver import compile_source
from vecc.ir.stmt import Load, Store, statements
from vecc.targets import Options, find_target


@needs_x86
def test_a_histogram_is_private_to_each_block():
    stores = [stmt for stmt in statements(first_kernel("bench/histogram").body) if isinstance(stmt, Store)]
    assert [stmt.storage.space for stmt in stores if stmt.combine].count("global") == 1


@needs_x86
@pytest.mark.parametrize("name", ["bench/blur", "bench/histogram", "bench/transpose", "apps/harris", "column sum"])
def test_the_printed_schedule_gives_the_same_accesses(name):
    again = compile_source(f"{text_of(name)}\n{program(name).schedule_text()}", "test.vp", AVX2)

    def accesses(each):
        bodies = [each.kernel(step, "aligned").body for step in each.plan.steps]
        return [stmt.variable.type for body in bodies for stmt in statements(body) if isinstance(stmt, Load)]

    assert accesses(again) == accesses(program(name))


@pytest.mark.parametrize(
    ("name", "sizes", "directive"),
    [("quality_by_cycle", {"R": 70, "L": 150}, "reorder(j_strip, r, j)"), ("pricing_summary", {"N": 999}, "unroll(k)")],
)
def test_a_scatter_walks_its_data_once(name, sizes, directive):
    text = source_of(f"../workloads/fields/{name}")
    assert directive in compile_source(text, "t.vp", Options(find_target("cpu"))).schedule_text()
    assert_agrees(vecc.loads(text), sizes, device="cpu")
