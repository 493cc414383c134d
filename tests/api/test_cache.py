import os
import subprocess
import sys

import pytest

import vecc
from vecc import driver
from vecc.api import cache
from vecc.api.compiled import CachedPipeline
from vecc.sources import TextSource
from vecc.targets import Options

FILL = "K = 1\ngain: f32 = inf\nout: Out[i32, N]\nassume(N < 9)\nf[x] = K\nout[x] = f[x + 1]\nf.compute_root()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VECC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def fill(**options):
    return vecc.loads(FILL, device="cpu", **options)(N=2).tolist()


def test_a_hit_gives_back_what_was_compiled(monkeypatch):
    def pieces():
        program = CachedPipeline(TextSource("fill.vp", FILL), Options()).program(Options())
        step = program.plan.steps[-1]
        return program.plan, program.launch(step, step.variants[0]), program.code(step, step.variants[0])

    compiled = pieces()
    monkeypatch.delattr(driver, "Program")
    assert pieces() == compiled


def test_another_process_does_not_even_import_the_compiler():
    compiler = "{'vecc.driver', 'vecc.frontend'} & sys.modules.keys()"
    code = f"import sys, vecc; print(vecc.loads({FILL!r}, device='cpu')(N=2), len({compiler}))"
    outputs = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert outputs == ["[1 1] 2\n", "[1 1] 0\n"]


def test_the_key_has_the_options_and_the_compiler(folder, monkeypatch):
    assert (fill(), fill(define={"K": 5})) == ([1, 1], [5, 5])
    count = len(entries(folder))
    monkeypatch.setattr(cache, "_compiler_digest", lambda: b"edited")
    fill()
    assert len(entries(folder)) == count * 3 // 2


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    fill()
    good = {path: path.read_bytes() for path in entries(folder)}
    for path, data in good.items():
        path.write_bytes(damage(data))
    assert fill() == [1, 1]
    assert {path: path.read_bytes() for path in entries(folder)} == good


def test_a_cache_that_cannot_be_written_fails_no_call(folder):
    folder.write_text("a file, not a folder")
    assert fill() == [1, 1]


def test_the_least_recently_used_entries_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 16 * 3500)
    keys = [f"{n:064x}" for n in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, os.urandom(1000))
        os.utime(folder / "0" / key, (age, age))
    (folder / "0" / "notes.txt").write_bytes(bytes(9000))
    cache.read(keys[0])
    cache.write(keys[3], os.urandom(1000))
    assert {path.name for path in entries(folder)} == {keys[0], keys[2], keys[3], "notes.txt"}
