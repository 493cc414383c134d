"""Compiled output covers all sizes with a few plans, of which each launch takes exactly one."""

import json
from itertools import product

import pytest

from tests.cli.commands import vecc
from tests.support import source_of
from vecc import plans
from vecc.frontend import parse
from vecc.ir.arithmetic import evaluate
from vecc.targets import Options

CHANNELS = """a: In[u8, H, W, C]
gain: In[u8, C]
o: Out[u8, H, W, C]
f[y, x, c] = a[y, x, c] & gain[c]
o[y, x, c] = f[y, x, c]
"""


def plans_of(program, **options):
    return plans.choose_plans(parse(source_of(program), "t.vp"), Options(**options))


def at(choices, **sizes):
    return {each.variable: sizes[each.name] for each in choices[0].program.plan.parameters}


@pytest.mark.parametrize("name", ["bench/saxpy", "bench/blur", "bench/gray"])
def test_a_simple_kernel_has_one_plan(name):
    assert [each.when for each in plans_of(name)] == [None]


def test_exactly_one_plan_holds_at_any_sizes(monkeypatch):
    monkeypatch.setattr(plans, "_is_much_less", lambda *_: True)
    choices, edges = (
        plans_of("bench/row_sum"),
        [0, 1, 16, 17, 128, 129, 256, 257, 1024, 1025, 2048, 2049, 16384, 16385, 1 << 40],
    )
    assert len(choices) > 2
    for height, width in product(edges, edges):
        assert sum(evaluate([each.when.formula for each in choices], at(choices, H=height, W=width))) == 1


def test_usual_channel_counts_get_plans_and_only_the_chosen_one_takes_scratch():
    choices = plans_of(f"{CHANNELS}f.compute_root()\nassume(C != 4)\n")
    assert [each.program.options.constants for each in choices] == [(), (("C", 1),), (("C", 3),)]
    (scratch,) = plans.as_one_plan(choices).scratch
    for channels in (1, 2, 3):
        values = at(choices, H=5, W=100, C=channels)
        (own,) = plans.choice_at(choices, values).program.plan.scratch
        assert evaluate([scratch.size_bytes], values) == evaluate([own.size_bytes], values)


def test_the_commands_take_sizes_and_an_old_baseline_still_compares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mask.vp").write_text(CHANNELS)
    assert "otherwise: o_for_any" in vecc("compile", "mask.vp", "H=1000", "W=2000", "C=3", "--gpu=L40").stdout
    steps = json.loads((tmp_path / "build" / "mask.launch.json").read_text())["steps"]
    assert [(each["name"], each["when"]["text"]) for each in steps] == [("o", "C == 3"), ("o_for_any", "otherwise")]
    assert "for the L40 at H=1024 W=2048 C=3" in vecc("explain").stdout
    assert "--assume 'C == 3'" in vecc("schedule", "mask.vp", "C=3").stdout

    vecc("check", "mask.vp", "--baseline", "old.json", "--update")
    baseline = json.loads((tmp_path / "old.json").read_text())
    baseline["files"][0]["kernels"] = [each for each in baseline["files"][0]["kernels"] if each["step"] == "o"]
    (tmp_path / "old.json").write_text(json.dumps(baseline))
    assert "no regressions in 3 kernels" in vecc("check", "mask.vp", "--baseline", "old.json").stdout


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Q=3", "no argument named Q"),
        ("H=-1", "outside the range"),
        ("H=tall", "must be an integer"),
        ("a=3", "is a buffer"),
    ],
)
@pytest.mark.parametrize("command", ["compile", "schedule"])
def test_bad_sizes_are_refused(command, given, message):
    assert message in vecc(command, "-", given, stdin=CHANNELS, status=1).stderr
