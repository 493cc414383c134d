import random
import re

import pytest

from tests.explain.foreign.reports import (
    FOREIGN,
    accesses,
    codes,
    explain,
    explain_file,
    fixed_widths,
    kernel,
    messages,
)
from vecc.ir.errors import Error

SAMPLES = sorted(path.name for path in FOREIGN.glob("*.ptx"))
FOUR_APART = "mad.wide.u32 %rd3, %r3, 16, %rd1;"
ALIGNED = ".u64 .ptr .global .align 16"


def stores(*offsets, base="%rd3", form="st.global.u32"):
    return "\n".join(f"{form} [{base}+{offset}], %r3;" for offset in offsets)


@pytest.mark.parametrize("file", SAMPLES)
def test_each_memory_instruction_is_in_one_access(file):
    lines = enumerate((FOREIGN / file).read_text().split("\n"), 1)
    memory = re.compile(r"\s*(@\S+\s+)?(ld|st|atom|red)\.(?!param|const)")
    reported = [instruction.line for each in accesses(explain_file(file)) for instruction in each.instructions]
    assert sorted(reported) == [number for number, text in lines if memory.match(text)]


def test_triton_mask_offset_stride_and_clamp_are_told_apart():
    def narrow(file):
        return [each for each in accesses(explain_file(file)) if each.is_narrow]

    assert all("masked" in codes(each) and "offset" not in codes(each) for each in narrow("triton_anyw_saxpy.ptx"))
    assert list(map(codes, narrow("triton_div16_diff.ptx"))) == [{"offset"}]
    assert (
        list(map(messages, narrow("triton_div16_gray.ptx")))
        == ["a thread's elements are 3 bytes apart, a stride of 3"] * 3
    )
    assert [messages(each)[:14] for each in narrow("triton_div16_blur.ptx")] == ["the clamp max(", "the clamp min("]


def test_halide_tail_is_an_edge():
    found = {(each.access.path, tuple(each.widths)) for each in accesses(explain_file("halide_guard_iota.ptx"))}
    assert found == {("main", (16,)), ("edge", (4, 4, 4, 4))}


def test_a_pasted_listing_is_blamed_on_both_branches_and_the_stride():
    listing = f"""
        ld.param.u64 %rd1, [shade_param_4];
        ld.param.u32 %r1, [shade_param_0];
        mov.u32 %r2, %tid.x;
        setp.lt.s32 %p1, %r2, %r1;
        @!%p1 bra LAST;
        ld.param.u32 %r3, [shade_param_1];
        mad.lo.s32 %r4, %r2, 4, %r3;
        bra.uni BOTH;
    LAST:
        ld.param.u32 %r4, [shade_param_2];
    BOTH:
        ld.param.u32 %r5, [shade_param_7];
        mov.u32 %r6, %ctaid.y;
        mad.lo.s32 %r7, %r6, %r5, %r4;
        mad.wide.s32 %rd3, %r7, 4, %rd1;
        {stores(8, 0, 12, 4)}"""
    (store,) = accesses(explain(listing, "<stdin>"))
    assert (store.access.buffer, store.line) == ("shade_param_4", 17)
    assert [each.code for each in store.access.blockers] == ["base-alignment", "offset", "offset", "stride-alignment"]
    assert "4*%ctaid.y*shade_param_7" in messages(store)
    assert store.fix.assume == ("arg1 % 4 == 0", "arg2 % 4 == 0", "arg4 % 16 == 0", "arg7 % 4 == 0")


def test_declared_alignment_and_block_size_are_used():
    body = (
        f"shl.b32 %r4, %r3, 4; and.b32 %r4, %r4, 2032; cvt.u64.u32 %rd3, %r4; add.s64 %rd3, %rd3, %rd1; {stores(0, 4)}"
    )
    for directive in (".reqntid 128", ".maxntid 64, 2"):
        (store,) = accesses(explain(kernel(body, directive, ALIGNED)))
        assert (store.access.address, codes(store), store.fix) == ("a + 16*%tid.x", {"backend"}, None)


@pytest.mark.parametrize("address", ["[%rd1 + (1 << 4)]", "table[3]"])
def test_an_address_that_is_not_understood_is_still_an_access(address):
    (store,) = accesses(explain(kernel(f"st.global.u32 {address}, %r1;")))
    assert (store.widths, store.coalescing, store.fix) == ([4], None, None)


def test_an_unknown_instruction_is_opaque():
    body = f"frobnicate.b32 %r3, %r3; mad.wide.u32 %rd3, %r3, 4, %rd1; {stores(0)} wmma.load.a %r9, [%rd2];"
    report = explain(kernel(body))
    (store,) = accesses(report)
    assert (codes(store), store.coalescing, store.fix) == ({"not-vectorized"}, None, None)
    assert "frobnicate.b32" in messages(store)
    assert "wmma" in report.kernels[0].notes[0]


@pytest.mark.parametrize(
    "body",
    [
        f"setp.eq.s32 %p1, %r1, 0; @%p1 bra B; {stores(0)} ret; B: {stores(4)}",
        f"{stores(0)} bar.sync 0; {stores(4)}",
        f"{stores(0)} L: {stores(4)} add.s32 %r1, %r1, -1; setp.gt.s32 %p1, %r1, 0; @%p1 bra L;",
        stores(0, 0),
    ],
    ids=["other branch", "barrier", "loop", "same place"],
)
def test_what_cannot_merge_is_not_offered_a_fix(body):
    assert {each.fix for each in accesses(explain(kernel(FOUR_APART + body)))} == {None}


def test_a_wide_access_proves_alignment_only_where_it_runs():
    wide = "ld.global.v4.u32 {%r5, %r6, %r7, %r8}, [%rd3];"
    for guard, expected in (("", set()), ("@%p1", {"base-alignment"})):  # With the proof, ptxas merges them.
        body = f"{FOUR_APART} setp.eq.s32 %p1, %r1, 0; {guard} {wide} {stores(0, 4, 8, 12)}"
        assert codes(accesses(explain(kernel(body)), kind="store")[0]) == expected


def test_kinds_and_spaces():
    body = f""".shared .align 4 .b8 tile[1024]; {FOUR_APART} mov.u32 %r4, tile; mad.lo.s32 %r4, %r3, 16, %r4;
        {stores(0, 4, form="st.volatile.global.u32")} red.global.add.u32 [%rd3], 1; ld.u32 %r5, [%rd2];
        cp.async.ca.shared.global [%r4], [%rd3], 4; cp.async.ca.shared.global [%r4+4], [%rd3+4], 4;
        ret; st.local.u32 [8], 1;"""
    found = {(each.access.kind, each.access.space, *sorted(codes(each))) for each in accesses(explain(kernel(body)))}
    assert found == {
        ("store", "global", "volatile"),
        ("atomic", "global", "atomic"),
        ("load", "generic", "uniform"),
        ("load", "global", "backend", "base-alignment"),
        ("store", "shared", "backend", "base-alignment"),
        ("store", "local", "not-vectorized"),
    }


def test_32_bytes_are_attainable_from_sm_100():
    text = kernel(f"mad.wide.u32 %rd3, %r3, 32, %rd1; {stores(*range(0, 32, 4))}")
    assert fixed_widths(accesses(explain(text))[0]) == [16, 16]
    assert fixed_widths(accesses(explain(text.replace("sm_80", "sm_100a")))[0]) == [32]


def test_a_fact_about_the_block_decides_who_shares_a_warp():
    body = f"mov.u32 %r4, %tid.y; mad.lo.s32 %r4, %r4, 1024, %r3; mad.wide.u32 %rd3, %r4, 4, %rd1; {stores(0)}"
    costs = [accesses(explain(kernel(body), "k.ptx", *facts))[0].coalescing.cost for facts in ([], ["blockDim.x == 4"])]
    assert costs == [4, 8]


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        (["arg9 % 4 == 0"], "no kernel has an integer or pointer parameter arg9"),
        (["n %"], "not an expression"),
        (["n"], "must be a comparison"),
        (["n % 0 == 0"], "positive constant"),
        (["n > 1.5"], "1.5 is not a parameter"),
        (["n % 4 == 0", "n % 2 == 1"], "cannot hold in k"),
    ],
)
def test_bad_facts(facts, message):
    with pytest.raises(Error, match=message):
        explain(kernel(FOUR_APART + stores(0, 4)), "k.ptx", *facts)


def test_truncated_and_other_files_are_refused_with_a_line():
    with pytest.raises(Error, match=r"k.ptx:\d+:\d+: error: the file ends inside"):
        explain(kernel(stores(0))[:-20], "k.ptx")
    with pytest.raises(Error, match=r"k.ptx:1:1: error: this is not PTX"):
        explain("Dear diary,", "k.ptx")


def test_a_file_that_is_not_source_is_not_quoted(tmp_path):
    for name, quoted in (("notes.txt", ""), ("k.cu", "first line")):
        (tmp_path / name).write_text("first line\n")
        text = kernel(f".loc 1 1 1\n{stores(0, base='%rd1')}") + f'.file 1 "{tmp_path / name}"\n'
        assert accesses(explain(text))[0].access.span.text == quoted


@pytest.mark.parametrize(
    "step",
    [
        "add.s32 %r{next}, %r{this}, 4;",
        "mul.lo.s32 %r{next}, %r{this}, %r{this};",
        "min.s32 %r{next}, %r{this}, %r1; xor.b32 %r{next}, %r{next}, %r{this};",
        "mov.b32 %r{next}, %r{this}; setp.lt.s32 %p1, %r{this}, %r1; @%p1 bra L{this};"
        "add.s32 %r{next}, %r{this}, %r2; L{this}:",
    ],
)
def test_long_chains_need_no_recursion(step):
    chain = "\n".join(step.format(this=n, next=n + 1) for n in range(3, 1203))
    (store,) = accesses(explain(kernel(f"{chain} mad.wide.u32 %rd3, %r1203, 8, %rd1; {stores(0, 4)}")))
    assert store.fix.assume == ("arg0 % 8 == 0",)


def mutated(text, rng):
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith(("//", ".loc"))]
    words = re.findall(r"[%$\w]+", "\n".join(lines))
    extras = ["-1", "0", "64", "0x7fffffffffffffff", "{%r1, %r2}", "[%rd1]", "!%p1", "_", "pred", "b128", "0f3F800000"]
    for _ in range(rng.randint(1, 6)):
        at, kind = rng.randrange(len(lines)), rng.random()
        if kind < 0.15:
            lines.insert(at, lines.pop(rng.randrange(len(lines))))
        elif kind < 0.25:
            lines[at] = re.sub(r",[^,;]*;", ";", lines[at])
        elif found := list(re.finditer(r"[%$\w]+", lines[at])):
            word = rng.choice(found)
            alike = [each for each in words if each[0] == word[0][0]] or words
            lines[at] = (
                lines[at][: word.start()]
                + rng.choice(rng.choice((words, extras, alike, alike)))
                + lines[at][word.end() :]
            )
    return "\n".join(lines)


def fuzz(seeds):
    functions = re.findall(r"^\.visible \.entry.*?^}", (FOREIGN / "idioms.ptx").read_text(), re.MULTILINE | re.DOTALL)
    samples = [
        *functions,
        (FOREIGN / "halide_guard_iota.ptx").read_text(),
        (FOREIGN / "triton_anyw_saxpy.ptx").read_text(),
    ]
    explained = 0
    for rng in map(random.Random, seeds):
        try:
            explained += bool(explain(mutated(rng.choice(samples), rng)).kernels)
        except Error:
            continue
    return explained


def test_mutated_ptx_is_explained_or_refused():
    assert fuzz(range(300)) > 100
