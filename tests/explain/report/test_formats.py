import json

from click import unstyle
from msgspec.structs import replace

from tests.explain.report.samples import UNALIGNED, WIDE_FIX, kernel, report, sample
from vecc.explain.report.as_json import render_json
from vecc.explain.report.as_text import render_text
from vecc.explain.report.lines import TextLayout
from vecc.explain.report.model import KernelReport
from vecc.explain.report.phrases import conditions_of
from vecc.ir.access import Blocker
from vecc.ir.expr import TRUE
from vecc.ir.plan import Condition

NARROW = replace(sample("out", (4, 4, 4, 4), UNALIGNED), fix=WIDE_FIX)
TAIL = sample("out", (4,), Blocker("tail", "the last piece is partial"), path="edge")


def text_of(*kernels, **layout):
    return render_text(report(*kernels, fixes_tried=True), TextLayout(**layout))


def test_a_narrow_store_in_full():
    assert text_of(kernel(sample("src", kind="load"), TAIL, NARROW)).split("\n") == [
        "ramp.vp: 1 kernel for cuda sm_80",
        "",
        "static",
        "  store to out stays scalar: 4 x st.global.b32, where 1 x st.global.v4.b32 would do",
        "    ramp.vp:2:1",
        "    2 | out[y, x] = x + y",
        "      | ^^^^^^^^^",
        "    address         out + 16*xo",
        "    base-alignment  out is only known to start on a multiple of 4 bytes",
        "    coalescing      a warp touches 64 sectors where 16 would do",
        "    help: add assume(out.address % 16 == 0)",
        "          compiled with it: 1 x st.global.v4.b32",
        "  main path: load from src, 1 x ld.global.v4.b32",
        "  edges: store to out: 4 bytes at a time (tail)",
        "",
    ]


def test_a_long_pipeline_still_fits_a_screen():
    kernels = [
        kernel(
            *(sample(f"b{step}_{n}", (4, 4), UNALIGNED, kind="load") for n in range(9)),
            TAIL,
            variant=variant,
            step=f"s{step}",
            is_last_resort=variant == "strided",
        )
        for step in range(30)
        for variant in ("aligned", "unaligned", "strided")
    ]
    text = text_of(*kernels)
    assert text.count("\n") <= 50
    assert text.count("strided") == 1
    assert "527 more findings not shown" in text
    assert text_of(*kernels, everything=True).count("stays scalar") == 900


def test_the_conditions_of_several_kernels_are_given_once_and_in_order():
    limits = Condition("sizes up to 2**30", TRUE)
    first = (Condition("src.stride(1) == 1", TRUE, "src"), Condition("a.stride(0) == 1", TRUE, "a"), limits)
    second = (*(Condition(f"aligned({name}, 16)", TRUE, name, True) for name in ("src", "out")), limits)
    kernels = [KernelReport("k", (), "aligned", when) for when in (first, second)]
    assert conditions_of(kernels) == ["aligned(src, 16)", "aligned(out, 16)", "a.stride(0) == 1", "sizes up to 2**30"]


def test_blockers_that_cost_nothing_are_fine():
    text = text_of(kernel(sample("a", (4,), Blocker("uniform", "every lane reads it"), kind="load")))
    assert "fine: load from a, 1 x ld.global.b32 (uniform)" in text
    assert "stays scalar" not in text


def test_scattered_and_conflicting_accesses_are_findings_though_not_narrow():
    both = kernel(sample("out", step_bytes=4096), sample("tile", (4,), space="shared", step_bytes=128))
    assert "a warp touches 32 sectors where 16 would do" in text_of(both)
    assert "bank conflicts: 32 passes where 1 would do" in text_of(both)
    assert "sectors" not in text_of(both, why_scalar=True)


def test_colour_changes_no_word_and_a_narrow_terminal_wraps():
    plain, coloured = (text_of(kernel(NARROW), columns=44, color=color) for color in (False, True))
    assert "\x1b" not in plain
    assert coloured != plain == unstyle(coloured)
    assert max(map(len, plain.split("\n"))) <= 44


def test_names_cannot_drive_the_terminal():
    assert "\x1b" not in text_of(kernel(sample("\x1b[2J", (4, 4), UNALIGNED), step="\x1b]0;x\x07"), everything=True)


def test_the_worst_kernel_and_its_stores_come_first():
    mild = KernelReport("mild", (sample("a", (8, 8), UNALIGNED, step_bytes=8),))
    bad = KernelReport("bad", (sample("src", (4, 4, 4, 4), UNALIGNED, kind="load"), NARROW))
    kernels = json.loads(render_json(report(mild, bad)))["kernels"]
    assert [each["name"] for each in kernels] == ["bad", "mild"]
    assert [each["kind"] for each in kernels[0]["accesses"]] == ["store", "load"]


def test_json_has_every_field_of_schema_1():
    data = json.loads(render_json(report(kernel(NARROW, TAIL), fixes_tried=True)))
    assert data.items() >= {"schema": 1, "source": "ramp.vp", "target": "cuda", "arch": "sm_80"}.items()
    assert data["kernels"][0].items() >= {"name": "ramp_out_static", "variant": "static", "when": []}.items()
    store, tail = data["kernels"][0]["accesses"]
    expected = {
        "kind": "store",
        "space": "global",
        "buffer": "out",
        "line": 2,
        "path": "main",
        "element_bytes": 4,
        "bytes": [4, 4, 4, 4],
        "instructions": ["st.global.b32"] * 4,
        "coalescing": {"sectors": 64, "least_sectors": 16},
        "blockers": [{"code": "base-alignment", "message": UNALIGNED.message}],
    }
    assert store.items() >= expected.items()
    assert store["fix"].items() >= {"assume": ["out.address % 16 == 0"], "edit": None, "bytes": [16]}.items()
    assert tail["fix"] is None
