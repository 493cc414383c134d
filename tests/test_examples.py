import ctypes
import runpy
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

import vecc
from tests.runtime.cuda import mock_driver
from tests.runtime.cuda.mock_driver import ROOT, WARNINGS, cuda_include, needs_gcc, run
from vecc.cli import main
from vecc.runtime.record import Record

EXAMPLES = ROOT / "examples"


def build(folder, source, target, *libraries):
    result = CliRunner().invoke(main, ["compile", str(EXAMPLES / "blur.vp"), "--target", target, "-o", str(folder)])
    assert result.exit_code == 0, result.output
    includes = (f"-I{folder}", f"-I{cuda_include()}")
    run("gcc", "-std=c99", *WARNINGS, *includes, EXAMPLES / source, *libraries, "-lm", "-o", folder / "example")
    return folder / "example"


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_torch(capsys):
    runpy.run_path(str(EXAMPLES / "with_torch.py"))
    assert capsys.readouterr().out == "same as PyTorch: True\n"


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_the_transformer_s_losses_are_pytorch_s(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES / "transformer")
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps=2", "--depth=1", "--backend=aot_eager"])
    runpy.run_path(str(EXAMPLES / "transformer" / "train.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("the losses match\n")


@pytest.mark.parametrize(("device", "arch"), [("cpu", None), ("emulator", "sm_90")])
def test_the_fp8_quantiser_is_one_kernel_with_pytorch_s_bits(device, arch):
    torch = pytest.importorskip("torch")
    quantize = vecc.load(EXAMPLES / "quantize_fp8.vp", device=device, arch=arch)
    generator = torch.Generator().manual_seed(0)
    groups = (torch.randn(4, 9, 128, generator=generator) ** 5).bfloat16()
    groups[1, 2] = 0
    q, scale = quantize.run({"x": groups.flatten(1)}, record := Record())
    wanted_scale = groups.float().abs().amax(2).clamp(min=1e-10) / 448
    wanted = (groups / wanted_scale[..., None]).to(torch.float8_e4m3fn).flatten(1)
    assert torch.equal(scale, wanted_scale) and torch.equal(q.view(torch.uint8), wanted.view(torch.uint8))
    assert len(record.variants) == 1


@pytest.mark.skipif(not find_spec("distributed"), reason="needs Dask")
def test_dask():
    assert run(sys.executable, EXAMPLES / "with_dask.py") == "same as one call: True\n"


@needs_gcc
def test_c_on_the_cpu(tmp_path):
    assert run(build(tmp_path, "from_c.c", "cpu", "-fopenmp", tmp_path / "blur.o")) == "10 10 0\n"


@needs_gcc
def test_c_against_the_mock_driver(tmp_path, capfd):
    library = mock_driver.build(tmp_path, "libmock_example.so")
    driver = mock_driver.MockDriver(library)
    driver.emulate_launches()
    example = ctypes.CDLL(build(tmp_path, "from_c_cuda.c", "cuda", "-shared", "-fPIC", library))
    assert example.main() == 0
    example.fflush(None)
    assert capfd.readouterr().out == "10 10 0\n"


def test_the_manual_s_first_example(capsys):
    exec((ROOT / "docs" / "python.md").read_text().split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out == f"{64 * 256 // 4}\n"
