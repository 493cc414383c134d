from pathlib import Path

import pytest

from tests.cli.commands import vecc
from vecc.cli.tuning import judges
from vecc.cli.tuning.blocks import with_block, without_block
from vecc.runtime.timing import HostTimer

ROWS = "a: In[f32, H, W]\no: Out[f32, H]\no[y] = sum(a[y, x] for x in range(W))\n"
SLOW = 'with target("cuda", "cpu"):\n    o.split(y, y, yi, 64).gpu_blocks(y)\n'
WIDE = ("H=32", "W=32768")


@pytest.fixture
def clock(monkeypatch):
    """Each timing is half of the one before, so that no test depends on the machine."""
    times = (2.0**-n for n in range(1000))
    monkeypatch.setattr(HostTimer, "seconds", lambda _, work: (work(), next(times))[1])


def test_an_absent_gpu_is_ranked_by_the_estimate_and_only_its_block_is_replaced():
    Path("rows.vp").write_bytes(f"\ufeff{ROWS}{SLOW}".replace("\n", "\r\n").encode())
    printed = vecc("tune", "rows.vp", "H=64", "W=512", "--gpu=H100", "--seconds=0", "--write").stdout
    assert "ranked by the estimate for the H100, and not timed" in printed and "gpu_threads" in printed
    text = Path("rows.vp").read_bytes().decode()
    assert text.startswith("\ufeff") and text.count("\n") == text.count("\r\n")
    assert 'with target("cpu"):\r\n    o.split' in text and text.count('with target("cuda"):') == 1

    assert "leave it so" in vecc("tune", "rows.vp", "H=64", "W=512", "--gpu=H100", "--seconds=0", "--write").stdout
    assert Path("rows.vp").read_bytes().decode() == text


def test_the_search_s_other_options_are_tried(monkeypatch):
    times = iter([3, 2, 1])
    monkeypatch.setattr(judges.Model, "seconds", lambda *_: next(times, 5))
    printed = vecc("tune", "-", *WIDE, "--gpu=H100", stdin=ROWS).stdout
    assert "the compiler's choice" not in printed.splitlines()[1]
    assert not printed.endswith(vecc("schedule", "-", *WIDE, "--arch=sm_90", stdin=ROWS).stdout)


def test_the_output_can_be_pasted(clock):
    printed = vecc("tune", "-", "H=40", "W=300", "--seconds=0", stdin=ROWS).stdout
    assert "timed on cpu" in printed and 'with target("cpu"):' in printed
    assert "chose nothing" in vecc("schedule", "-", "--target=cpu", stdin=ROWS + printed).stdout


def test_a_schedule_with_a_wrong_result_never_wins(clock, monkeypatch):
    monkeypatch.setattr("vecc.cli.tuning.blocks.with_block", lambda text, block: f"{text}o[y] += 1\n")
    Path("rows.vp").write_text(ROWS)
    printed = vecc("tune", "rows.vp", "H=40", "W=300", "--seconds=0", "--write").stdout
    assert "o came out wrong" in printed and "with target" not in printed and Path("rows.vp").read_text() == ROWS


def test_blocks_of_other_targets_and_all_else_stay():
    text = f'{ROWS}with target(\n    "cpu",\n    "amdgcn"):  # both\n    pass\nwith target("cpu"): pass\n# the end'
    assert without_block(text, "cuda") == text
    assert without_block(text, "cpu") == f'{ROWS}with target("amdgcn"):  # both\n    pass\n# the end'
    assert with_block("x = 1", "pass\n") == "x = 1\n\npass\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--write"], 2, "needs a file"),
        (["--device=cpu", "--gpu=H100"], 2, "different machines"),
        (["--target=amdgcn"], 1, "neither run nor estimate"),
        (["--gpu=Z80"], 1, "unknown GPU"),
        (["Q=3"], 1, "no argument named Q"),
        (["--seconds=-1"], 2, "not in the range"),
    ],
)
def test_bad_requests(arguments, status, message):
    assert message in vecc("tune", "-", *arguments, stdin=ROWS, status=status).stderr
