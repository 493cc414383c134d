"""`from parts import square`"""

import pickle

import numpy as np
import pytest

import vecc

FILES = {
    "base": "ONE = 1\nT = i32 | i64\n",
    "parts": """from base import ONE, T
K = 10
TAPS = [1, 2]
def shifted(f):
    t[i] = f[i] * K + ONE
    return t
""",
    "main": """from parts import (shifted as moved, TAPS, T)
K = 1000
x: In[T, N]
out: Out[T, N]
out[j] = moved(x)[j] + K * TAPS[1]
""",
}
X = np.arange(2, dtype=np.int64)


@pytest.fixture
def load(tmp_path):
    def load(define=None, **changed):
        for name, text in (FILES | changed).items():
            (tmp_path / f"{name}.vp").write_bytes(text if isinstance(text, bytes) else text.encode())
        return vecc.load(tmp_path / "main.vp", define=define or {}, device="reference")

    return load


def test_a_helper_sees_the_names_of_its_own_file(load):
    np.testing.assert_array_equal(load()(x=X), np.array([2001, 2011]), strict=True)


def test_define_reaches_a_name_where_it_is_defined(load):
    assert load({"K": 0, "TAPS": [0, 5], "parts.K": 3, "parts.ONE": 2})(x=X).tolist() == [2, 5]
    assert load({"ONE": 7}, main="from parts import ONE\n" + FILES["main"])(x=X).tolist() == [2007, 2017]
    with pytest.raises(vecc.Error, match=r"write `parts\.ONE`"):
        load({"ONE": 2})


def test_the_cache_and_pickles_follow_an_import_of_an_import(load, tmp_path):
    first = load().on("cpu")
    assert first(x=X)[0] == 2001
    assert load(base=FILES["base"].replace("1", "2", 1)).on("cpu")(x=X)[0] == 2002
    for path in tmp_path.glob("*.vp"):
        path.unlink()
    assert pickle.loads(pickle.dumps(first))(x=X.astype(np.int32))[0] == 2001


def test_text_imports_from_the_current_folder(load, tmp_path, monkeypatch):
    load()
    monkeypatch.chdir(tmp_path)
    assert vecc.loads(FILES["main"] + "# from nowhere import nothing", device="reference")(x=X)[0] == 2001


def test_each_file_of_many_diamonds_is_read_once(load):
    files = {f"{side}{n}": f"from a{n + 1} import V\nfrom b{n + 1} import V as W" for n in range(40) for side in "ab"}
    files |= {"a40": "V = 3", "b40": "V = 4", "base": "from a0 import W as ONE\nT = i64"}
    assert load(**files)(x=X)[0] == 2003


@pytest.mark.parametrize(
    ("changed", "place", "message"),
    [
        ({"base": "from parts import K"}, "base.vp:1", "the imports form a cycle: parts.vp -> base.vp -> parts.vp"),
        ({"base": "from main import K"}, "base.vp:1", "cycle: main.vp -> parts.vp -> base.vp -> main.vp"),
        ({"base": "from base import K"}, "base.vp:1", "cycle: base.vp -> base.vp"),
        ({"base": "\nfrom math import pi"}, "base.vp:2", "cannot read math.vp: No such file"),
        ({"base": b"\n\xff"}, "parts.vp:1", "base.vp:2:1: this is not UTF-8 text"),
        ({"base": "T = i32"}, "parts.vp:1", "base.vp has no helper, constant or type `ONE`"),
        ({"base": "\nONE = (1"}, "base.vp:2", "was never closed"),
        ({"base": "x: In[f32, N]"}, "base.vp:1", "can hold only helpers, constants, types and imports"),
        ({"base": "print(1)"}, "base.vp:1", "can hold only helpers"),
        ({"base": "import os"}, "base.vp:1", "a plain `import` is not part"),
        ({"base": "from parts import *"}, "base.vp:1", "an import must list its names"),
        ({"base": "from ..other import a"}, "base.vp:1", "in the same folder"),
        ({"base": "if True:\n    from other import a"}, "base.vp:2", "an import inside another statement"),
        (
            {"parts": FILES["parts"].replace("* K", "* N")},
            "parts.vp:5",
            "`N` is not defined (in the call of `shifted` on line 5 of main.vp)",
        ),
        ({"main": FILES["main"] + "from parts import K as x"}, "main.vp:6", "`x` is already a buffer"),
    ],
)
def test_errors_name_the_file(load, tmp_path, changed, place, message):
    with pytest.raises(vecc.Error) as caught:
        load(**changed)
    first_line = str(caught.value).replace(f"{tmp_path}/", "").partition("\n")[0]
    assert first_line.startswith(f"{place}:") and message in first_line
