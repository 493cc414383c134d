"""A printed schedule must not stand in the way of the rewrites that came before its choices."""

import pytest

from tests.support import check_everywhere
from tests.transform.test_rows import aligned_kernels, scheduled_for
from vecc.driver import compile_source
from vecc.targets import Options, gpu_target

IMAGE = "a: In[i32, H, W]\nout: Out[i64, H, W]\n"
PROGRAMS = {
    "a search by keys": IMAGE
    + """e = clamp_edges(a)
out[y, x] = i64(argmin(sum(absd(u8(e[y, x + k]), u8(e[y, x + k - d])) for k in range(-3, 4)) for d in range(3)))
""",
    "bins beside another output": """a: In[u8, H, W]
counts: Out[i64, 256]
out: Out[i64, 256]
counts[i] = sum(1 for y in range(H) for x in range(W) if a[y, x] == i)
out[i] = i
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_the_same_kernels(name):
    sizes = (("H", 4096), ("W", 1024))
    chosen = scheduled_for(PROGRAMS[name], sizes)
    assert "compute_with" in chosen.schedule_text() or "reduction(0).unroll" in chosen.schedule_text()
    pasted = PROGRAMS[name] + chosen.schedule_text()
    assert aligned_kernels(scheduled_for(pasted, sizes)) == aligned_kernels(chosen)
    check_everywhere(pasted, [{"H": 3, "W": 37}], ["aligned"])


@pytest.mark.parametrize(
    "lines",
    [
        "out[y] = 0\nfor k in range(H):\n    out[y] = min(out[y], sum(a[y, j] ^ a[k, j] for j in range(W)))",
        "f[y] = argmax(a[y, k] for k in range(W))\nf.inline()\nout[y] = min(f[k] ^ y for k in range(H))\n"
        "more: Out[i64, 2, H]\nmore[i, y] = f[y] + i",
        "out[y] = sum(a[y, k] for k in range(W))\nf: Out[i64, H, W]\n"
        "f[y, x] = a[y, x] + sum(a[k, x] for k in range(H))\nf[y, x] += sum(a[k, x] * k for k in range(H))\n"
        "top: Out[i32, H]\ntop[y] = max(a[y, k] for k in range(W))",
        "out[y] = sum(a[y, k] for k in range(W))\nout[y] += sum(a[y, k] * k for k in range(W))",
    ],
)
@pytest.mark.parametrize("seed", [None, 1])
def test_it_names_nothing_that_would_change_another_decision(lines, seed):
    text = f"a: In[i32, H, W]\nout: Out[i64, H]\n{lines}\n"
    options = Options(gpu_target("cuda"), sizes=(("H", 256), ("W", 16384)), random_picks=seed)
    chosen = compile_source(text, "test.vp", options)
    assert aligned_kernels(compile_source(text + chosen.schedule_text(), "test.vp", options)) == aligned_kernels(chosen)


def test_a_generator_stays_with_the_stage_that_it_reads():
    text = """a: In[u8, W]
weight: Out[i64, 32]
out: Out[i64, 32]
weight[i] = i + 1
out[i] = sum(weight[i] for k in range(W) if a[k] % 32 == i)
weight.compute_with(out)
"""
    assert "weight" not in [step.name for step in scheduled_for(text, ()).plan.steps]
    check_everywhere(text, [{"W": 99}], ["aligned"])


def test_scans_come_before_and_after_a_row_stage():
    text = """total: Out[i64, H]
total[y] = sum(a[y, k] for k in range(W))
out[y, x] = sum(a[y, k] for k in range(x + 1)) - total[y]
for k in range(1, H):
    out[k, x] = max(out[k - 1, x], out[k, x]) - 1
total.compute_with(out, y)
out.update(0).scan(k, 4)
"""
    steps = [step.name for step in scheduled_for(IMAGE + text, ()).plan.steps]
    assert "running" in steps[0] and steps[-2:] == ["out", "out_update0"]
    check_everywhere(IMAGE + text, [{"H": 3, "W": 37}], ["aligned"])


def test_threads_down_columns_have_room_for_their_totals():
    text = "out: Out[u8, H, W]\nout[y, x] = u8(argmax(x - k for k in range(W) if u32(k - 1) < u32(x - 2))) - u8(y)\n"
    picks = (("the stages that share the rows of out", "in one kernel, by rows"),)
    chosen = compile_source(text, "test.vp", Options(gpu_target("cuda"), sizes=(("H", 512), ("W", 512)), picks=picks))
    assert 'axis="y"' in chosen.first_choices_text()
    assert chosen.is_first_choice(chosen.plan.steps[0], "aligned")
