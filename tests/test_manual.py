"""The README and the guides say what the product does."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

import vecc
from tests.cli.commands import vecc as command
from tests.cli.commands import without_figures
from tests.support import assert_agrees
from vecc.driver import PASS_NAMES
from vecc.ir.pipeline import DIRECTIVES

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / name).read_text("utf-8")


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/pytorch.md",
        "docs/tutorial.md",
        "docs/findings.md",
        "docs/schedules.md",
        "docs/halide-triton.md",
    ],
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(python|cuda|console)\n(.*?)```", page(name), re.DOTALL)
    assert blocks
    for language, text in blocks:
        if saved_as := re.match(r"(?:#|//) (\w+\.\w+)\n", text):
            Path(saved_as[1]).write_text(text)
        elif language == "console":
            for line, shown in re.findall(r"\$ vecc (.*)\n((?:[^$].*\n)*)", text):
                output = command(*shlex.split(line)).output
                compared = without_figures if "estimate for" in shown else str
                assert [each for each in shown.splitlines() if compared(each) not in compared(output)] == [], output
        elif text.startswith("import"):
            if "import torch" not in text or find_spec("torch"):
                exec(text, {})
        else:
            assert_agrees(vecc.loads(text), {"H": 9, "W": 70, "N": 5000}, tolerance=1e-5)


def test_every_directive_and_pass_is_described():
    assert [name for name in DIRECTIVES if f"{name}(" not in page("docs/schedules.md")] == []
    assert re.findall(
        r"^\| `(\w+)` \| [A-Z]", page("docs/architecture.md").split("## The passes")[1].split("##")[0], re.M
    ) == [*PASS_NAMES]


def test_the_table_of_abilities_names_every_test():
    tests = re.findall(r"^def (test_\w+)", page("tests/lower/test_vectorizer.py"), re.MULTILINE)
    assert sorted(re.findall(r"`(test_\w+)`", page("docs/vectorizer.md"))) == sorted(tests)


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"(?s)```.*?```", "", path.read_text("utf-8"))
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            linked = path.parent / target if target else path
            assert linked.exists(), f"{path.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
