"""Causes, names and steps that are easy to get wrong, on one file that nvcc compiles once."""

import shutil
from functools import cache

import pytest

from tests.explain.foreign.reports import FOREIGN, accesses, codes, explain, kernel, messages
from vecc.explain.report.phrases import tally
from vecc.ptx.symbols import demangle

needs_nvcc = pytest.mark.skipif(not shutil.which("c++"), reason="nvcc needs a C++ compiler")


@cache
def report():
    return explain((FOREIGN / "causes.cu").read_text(), "causes.cu", try_fixes=False)


def kernel_named(name):
    return next(each for each in report().kernels if name == each.name or f" {name}<" in each.title)


def first(name, kind=None):
    return next(each for each in kernel_named(name).accesses if kind in (None, each.access.kind))


def cost(each):
    return each.coalescing and (each.coalescing.cost, each.coalescing.least)


@needs_nvcc
def test_parameters_fields_and_types_have_the_names_of_the_source():
    found = [each.access for each in kernel_named("named").accesses]
    assert {(each.buffer, each.element_type, each.scalar_type, each.shape) for each in found} == {
        ("image.planes[1]", "__half", "__half", ()),
        ("tile", "__half", "__half", (2, 33)),
        ("out", "Byte", "unsigned char", ()),
    }
    assert all(name in found[0].address for name in ("image.pitch", "image.size.y", "image.both", "shift"))
    assert (first("picked").access.buffer, first("picked").access.element_type) == ("image.planes[...]", "__half")
    assert [each.access.element_type for each in kernel_named("untyped").accesses] == ["int16_t", "float"]
    assert [(x.access.buffer, x.access.element_type) for x in kernel_named("by_accessors").accesses] == [
        ("x", "__half"),
        ("y", "__half"),
    ]


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "kind", "certainty", "values", "figure"),
    [
        ("transposed", "store", "row-stride", ("h",), (32, 4)),
        ("column", "store", "row-stride", ("pitch",), (32, 4)),
        ("diagonal", "store", "row-stride", ("n",), (32, 4)),
        ("row_sums", "load", "row-stride", ("n",), (128, 16)),
        ("by_accessors", "store", "row-stride", ("y.strides_[0]",), (32, 2)),
        ("by_accessors", "load", "may-be-one", ("x.strides_[1]",), None),
        ("increment", "store", "may-be-one", ("every",), None),
        ("shifted", "store", "may-be-one", ("log",), None),
        ("window", "load", "may-be-one", ("stride",), None),
        ("shared_rows", "store", "row-stride", ("n",), None),
        ("three_sizes", "store", "known", (), (4, 4)),
        ("last_thread", "store", "known", (), (1, 1)),
        ("launched_by_fields", "store", "known", (), (8, 4)),
        ("launched_as_told", "store", "guessed-block", (), (16, 4)),
    ],
)
def test_a_figure_never_rests_on_a_stride_that_may_be_one(name, kind, certainty, values, figure):
    each = first(name, kind)
    assert (each.step.certainty, each.step.run_time, cost(each)) == (certainty, values, figure)


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "block", "source"),
    [
        ("launched", (1, 32, 1), "launch"),
        ("launched_by_fields", (8, 4, 1), "launch"),
        ("launched_by_a_wrapper", (2, 64, 1), "launch"),
        ("by_accessors", (128, 1, 1), "launch"),
        ("implied", (8, 32, 1), "implied"),
        ("launched_two_ways", (32, 8, 1), "guessed"),
        ("launched_as_told", (32, 8, 1), "guessed"),
        ("launched_after_a_change", (32, 8, 1), "guessed"),
    ],
)
def test_the_block_is_taken_from_the_source_only_where_it_is_constant(name, block, source):
    assert (kernel_named(name).block, kernel_named(name).block_source) == (block, source)


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("bit_fields", (4, 4)),
        ("by_a_constant", (1, 1)),
        ("by_an_argument", (4, 4)),
        ("multiplied_24", (4, 4)),
        ("permuted", (4, 4)),
        ("broadcast", (4, 4)),
        ("float_argument", (4, 4)),
        ("row_of_a_table", (4, 4)),
        ("through_a_float", None),
        ("reversed_bits", None),
    ],
)
def test_index_arithmetic_is_no_data(name, figure):
    assert all(codes(each) == {"not-vectorized"} for each in kernel_named(name).accesses)
    assert cost(first(name, "store")) == figure


@needs_nvcc
@pytest.mark.parametrize(
    ("name", "kind", "expected", "words"),
    [
        ("data_through_a_float", "store", {"data-dependent"}, "data that each thread loads"),
        ("data_by_a_search", "store", {"data-dependent"}, "ended a loop"),
        ("constant_rows", "store", {"stride-alignment"}, "36*blockIdx.x"),
        ("rows_one_longer", "store", {"base-alignment", "stride-alignment"}, "n + 1 need not be a multiple of 4"),
        ("element_stride", "store", {"base-alignment", "stride-alignment"}, "starts again after n"),
        ("by_reference", "load", {"backend"}, "Pack is aligned to 16 bytes"),
        ("merged_by_ptxas", "load", set(), ""),
        ("sine", "store", {"tail"}, "angles"),
    ],
)
def test_the_cause_is_the_true_one(name, kind, expected, words):
    assert codes(first(name, kind)) == expected
    assert words in messages(first(name, kind))


@needs_nvcc
@pytest.mark.parametrize("name", ["kept_in_local_memory", "row_of_a_warp"])
def test_what_a_thread_only_keeps_or_a_warp_shares_is_no_data(name):
    assert not any("data-dependent" in codes(each) for each in kernel_named(name).accesses)


@needs_nvcc
def test_two_arrays_in_a_rolled_loop_are_two_accesses():
    loads = accesses(report(), "two_arrays", "load")
    assert [each.widths for each in loads] == [[1], [1]]
    assert all(each.access.blockers[0].edit.description.startswith("unroll the loop") for each in loads)


@needs_nvcc
def test_what_is_left_of_an_unrolled_loop_is_a_tail():
    loads = accesses(report(), "row_sums", "load")
    assert [(each.access.path, "tail" in codes(each)) for each in loads] == [("main", False), ("edge", True)]


@needs_nvcc
def test_what_ptxas_merges_has_no_bank_conflicts():
    assert cost(first("merged_by_ptxas", "load")) == (4, 4)


@needs_nvcc
def test_the_limit_of_the_arch_is_said():
    limited = [each.name for each in report().kernels if any("sm_100" in note for note in each.notes)]
    assert limited == ["at_the_limit"]


def test_no_fix_asks_for_what_is_false_where_the_access_runs():
    stores = "".join(f"st.global.u32 [%rd3+{offset}], 1;" for offset in (0, 4, 8, 12))
    body = "and.b32 %r4, %r1, 3; setp.eq.s32 %p1, %r4, 0; @%p1 ret; mul.lo.s32 %r5, %r3, %r1;"
    (store,) = accesses(explain(kernel(f"{body} mad.wide.s32 %rd3, %r5, 4, %rd1; {stores}")))
    assert (codes(store), store.access.path, store.fix) == ({"tail"}, "edge", None)


def test_an_asynchronous_copy_has_its_size():
    copies = "".join(f"cp.async.ca.shared.global [%r4+{offset}], [%rd3+{offset}], 4;" for offset in (0, 4, 8, 12))
    body = ".shared .align 16 .b8 s[4096]; mov.u32 %r4, s; mad.lo.s32 %r4, %r3, 16, %r4;"
    body += "mad.wide.u32 %rd3, %r3, 16, %rd1;"
    (load,) = accesses(explain(kernel(body + copies)), kind="load")
    assert tally(load.instructions) == "4 x cp.async.ca.shared.global of 4 bytes"
    assert tally(load.fix.instructions) == "1 x cp.async.cg.shared.global of 16 bytes"


def test_a_fact_may_name_a_parameter_that_is_a_keyword_of_python():
    text = kernel("mad.wide.u32 %rd3, %r3, 8, %rd1; st.global.u32 [%rd3], 1; st.global.u32 [%rd3+4], 1;")
    (store,) = accesses(explain(text.replace(" a,", " in,").replace("[a]", "[in]"), "k.ptx", "in % 8 == 0"))
    assert codes(store) == {"backend"}


def test_a_static_kernel_of_relocatable_code_has_its_name():
    assert demangle("__nv_static_24__86deca66_4_x_cu__Z2mrPf__Z4statPfi") == "stat(float*, int)"
