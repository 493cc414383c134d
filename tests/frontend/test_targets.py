import pytest

import vecc
from tests.cli.commands import vecc as command
from tests.support import assert_agrees
from vecc.frontend import parse

HEAD = "target: In[i32, N]\nout: Out[i32, N]\nf[x] = target[x] + 1\nout[x] = 2 * f[x]\n"
BLOCKS = """f.compute_root()
def widen(g, lanes):
    g.vectorize(x, lanes)
with target("cuda", "amdgcn"):
    lanes = 4
    widen(out, lanes)
with target("cpu"):
    out.unroll(x, 2)
"""


@pytest.mark.parametrize(("target", "last"), [("cuda", "vectorize"), ("amdgcn", "vectorize"), ("cpu", "unroll")])
def test_each_target_gets_its_own_directives_and_the_common_ones(target, last):
    assert [each.name for each in parse(HEAD + BLOCKS, "t.vp", target=target).schedule] == ["compute_root", last]


def test_one_pipeline_runs_on_each_device_with_its_own_schedule():
    pipeline = vecc.loads(HEAD + BLOCKS)
    for device in ("cpu", "emulator"):
        assert_agrees(pipeline, {"N": 37}, device=device)
    broken = vecc.loads(f'{HEAD}with target("cpu"):\n    out.vectorize(y, 4)\n')
    assert_agrees(broken, {"N": 5})
    with pytest.raises(vecc.Error, match=r"pipeline\.vp:6"):
        assert_agrees(broken, {"N": 5}, device="cpu")


def test_the_printed_schedules_of_two_targets_go_into_one_file():
    text = HEAD + "".join(command("schedule", "-", "--target", each, stdin=HEAD).stdout for each in ("cuda", "cpu"))
    assert text.count("with target(") == 2
    assert all(
        "chose nothing" in command("schedule", "-", "--target", each, stdin=text).stdout for each in ("cuda", "cpu")
    )


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ('with target("gpu"):\n    pass', "not the name of a target"),
        ("with target(cpu):\n    pass", "not the name of a target"),
        ("with target():\n    pass", "can only name the targets"),
        ('with open("f") as f:\n    pass', "can only name the targets"),
        ('with target("cpu"):\n    out[0] = 1', "only a schedule"),
        ('with target("cuda"):\n    assume(N > 3)', "only a schedule"),
        ('with target("cpu"):\n    missing.inline()', "`missing` is not defined"),
    ],
)
def test_a_bad_block_is_refused_on_every_target(block, message):
    with pytest.raises(vecc.Error, match=message):
        parse(HEAD + block, "t.vp")
