"""Scans keep their exact results in every form, and take the form that their shape needs."""

import pytest

import vecc
from tests.support import built, widths
from tests.transform.ordered.programs import (
    AREAS,
    ASSOCIATIVE,
    IN_ORDER,
    STATES,
    check,
    compiled,
    each_row,
    planned,
    rows,
)
from vecc.driver import compile_source
from vecc.ir.dump import show_block
from vecc.targets import Options, gpu_target

SIZES = [{"M": m, "N": n} for m, n in ((0, 3), (3, 0), (1, 1), (19, 141))]
TYPICAL = [{"M": 4096, "N": 4096}, {"M": 5, "N": 1 << 20}, {"M": 1 << 20, "N": 20}]
SCANS = IN_ORDER | ASSOCIATIVE


def scan_of(text):
    program = planned(text, TYPICAL[0])
    return next(stage for step in program.plan.steps for stage in program.stages_of(step) if stage.recurrence)


@pytest.mark.parametrize(("number", "name"), list(enumerate(SCANS)))
@pytest.mark.slow
def test_any_choice_of_the_search_gives_the_same_bits(number, name):
    pipeline = compiled(SCANS[name], TYPICAL[number % 3], seed=number)
    for sizes in SIZES:
        check(pipeline, sizes, "odd" if number % 4 == 3 else "aligned")
    if number % 2:
        check(pipeline, SIZES[-1], device="cpu")


@pytest.mark.parametrize("name", SCANS)
def test_steps_are_regrouped_only_where_that_is_exact(name):
    assert bool(scan_of(SCANS[name]).recurrence.composition) == (name in ASSOCIATIVE)


@pytest.mark.parametrize("name", ["first maximum", "NaN starts anew", "segmented", "hash", "backwards", "last valid"])
def test_threads_and_chunks_keep_ties_and_nan(name):
    owner = "run" if "run[" in SCANS[name] else "out"
    pipeline = compiled(f"{SCANS[name]}{owner}.update(0).chunk(k, ko, 300).scan(k, 2, threads=64)\n")
    check(pipeline, {"M": 2, "N": 1000})


@pytest.mark.parametrize(
    "calls",
    [
        "scan(k, 1)",
        "vectorize(i, 2).scan(k, 24)",
        "scan(k, 5, movers=3)",
        "gpu_tile(i, io, ii, 40).scan(k, 16, movers=96, width=2)",
        "gpu_tile(i, io, ii, 3).reorder(k, ii).scan(k, 12, movers=32)",
    ],
)
@pytest.mark.parametrize("device", ["emulator", "cpu"])
def test_written_forms(calls, device):
    pipeline = compiled(f"{IN_ORDER['second order']}out.update(0).{calls}\n")
    for sizes in SIZES:
        check(pipeline, sizes, device=device)


@pytest.mark.parametrize(
    "name", ["sum", "returns", "first element apart", "channels", "mean and spread", "last maximum"]
)
def test_the_definition_and_the_readers_share_its_kernel(name):
    plan = planned(SCANS[name], TYPICAL[0]).plan
    assert (len(plan.steps), plan.scratch) == (1, ())


def test_a_reader_of_a_short_axis_shares_its_kernel():
    assert len(planned(STATES, {"M": 1 << 14, "N": 1024}).plan.steps) == 1
    for sizes in SIZES:
        check(compiled(STATES, {"M": 1 << 14, "N": 1024}), sizes)


@pytest.mark.parametrize("name", AREAS)
def test_a_summed_area_table_in_one_update_becomes_two_scans(name):
    program = planned(AREAS[name], TYPICAL[0])
    assert sum(bool(program.stages_of(step)[0].recurrence) for step in program.plan.steps) == 2
    pipeline = compiled(AREAS[name], TYPICAL[0])
    for sizes in SIZES:
        check(pipeline, sizes)


@pytest.mark.parametrize(("old", "new"), [("- out[y, x]", "+ out[y, x]"), ("- out[y, x]", ""), ("u32", "f32")])
def test_another_recurrence_in_two_directions_is_not_taken_for_one(old, new):
    assert ".rows" not in planned(AREAS["padded"].replace(old, new), TYPICAL[0]).dump("scans")


def test_a_reader_may_overwrite_the_input():
    text = (
        "a: InOut[i32, M, N]\nf[i, j] = a[i, j]\nfor k in range(1, N):\n  f[i, k] += f[i, k - 1]\na[i, j] -= f[i, j]\n"
    )
    assert len(planned(text, TYPICAL[0]).plan.steps) == 1
    for calls in ("", "f.update(0).chunk(k, ko, 16)\n"):
        check(compiled(text + calls), SIZES[-1])


def test_what_else_reads_the_definition_or_the_result_still_finds_it():
    body = "f[i, j] = a[i, j] * 2\nbefore = f\nfor k in range(1, N):\n  f[i, k] += f[i, k - 1]\n"
    check(compiled(rows(body + "out[i, j] = f[i, N - 1 - j] + before[i, j]")), SIZES[-1])


def test_one_long_chain_takes_chunks_and_many_short_ones_a_single_kernel():
    steps = [len(planned(ASSOCIATIVE["integer sum"], sizes).plan.steps) for sizes in (TYPICAL[1], {"M": 64, "N": 256})]
    assert steps == [3, 1]


def test_a_float_scan_along_rows_moves_whole_vectors():
    build = built(IN_ORDER["sum"], sizes=tuple(TYPICAL[0].items()))
    assert set(widths(build, "a", "load")) == set(widths(build, "out", "store")) == {16}


@pytest.mark.parametrize("typical", TYPICAL)
def test_the_printed_schedule_gives_the_same_kernels(typical):
    text = ASSOCIATIVE["masked"]
    automatic = planned(text, typical)
    pasted = planned(text + automatic.schedule_text(), typical)
    ours, theirs = (show_block(each.kernel(each.plan.steps[-1], "aligned").body) for each in (automatic, pasted))
    assert ours == theirs


@pytest.mark.parametrize(
    "calls", ["scan(k, 8)", "gpu_tile(i, io, ii, 8).scan(k, 32, movers=64)", "scan(k, 4, threads=128)"]
)
def test_each_form_compiles_for_amdgcn(calls):
    text = f"{ASSOCIATIVE['segmented']}out.update(0).{calls}\n"
    program = compile_source(text, "test.vp", Options(gpu_target("amdgcn"), specialize=False))
    assert all(kernel.max_threads % 64 == 0 for kernel in program.kernels())


@pytest.mark.parametrize(
    ("text", "calls", "message"),
    [
        (IN_ORDER["sum"], "scan(k, 4, threads=32)", "another grouping of them may change its result"),
        (IN_ORDER["sum"], "chunk(k, ko, 64)", "its steps are not associative"),
        (IN_ORDER["sum"], "scan(i, 4)", "the ordered loop of out.update"),
        (IN_ORDER["sum"], "scan(k)", "wrong arguments"),
        (IN_ORDER["sum"], "scan(k, 128)", "at most 64 steps"),
        (IN_ORDER["sum"], "scan(k, 4).scan(k, 8)", "already has scan"),
        (IN_ORDER["sum"], "scan(k, 4).unroll(k, 2)", "no other call can split it"),
        (IN_ORDER["sum"], "scan(k, 4, movers=32).vectorize(i, 2)", "go on blocks"),
        (IN_ORDER["sum"], "scan(k, 4, movers=32).gpu_threads(i)", "need constant extents"),
        (IN_ORDER["sum"], "scan(k, 1024, movers=256).gpu_tile(i, io, ii, 32)", "bytes of shared memory"),
        (IN_ORDER["triangle"], "gpu_tile(i, io, ii, 4).scan(k, 4, movers=32)", "differ in length"),
        (ASSOCIATIVE["masked"], "scan(k, 4, threads=48)", "a power of two"),
        (ASSOCIATIVE["masked"], "scan(k, 4, threads=512).gpu_tile(i, io, ii, 4)", "2,048 threads"),
        (ASSOCIATIVE["masked"], "chunk(k, i, 64)", "already has a loop i"),
        (rows("out[i, j] = 1\nfor k in range(N):\n  out[i, k] += out[i, k // 2]"), "scan(k, 4)", "constant distances"),
        (each_row("out[i] = 1\nfor k in range(N):\n  for q in range(2):\n    out[i] /= 3"), "scan(k, 4)", "just one"),
    ],
)
def test_a_wrong_call_is_refused(text, calls, message):
    with pytest.raises(vecc.Error, match=message):
        planned(f"{text}out.update(0).{calls}\n")
