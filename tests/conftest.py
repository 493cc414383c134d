import gc
import os

import pytest

from tests.support import DEVICE
from vecc.nvidia.driver import has_gpu


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="Rewrite testdata/goldens from today's passes.")


def pytest_configure(config):
    os.environ["VECC_TRACEBACK"] = "1"  # A crash must not pass for a refusal.
    os.environ.setdefault("VECC_VERIFY", "1")
    config.addinivalue_line("markers", "slow: a wide sweep, which `make test-all` runs and `make check` leaves out")
    config.addinivalue_line(
        "markers", "gpu: needs an NVIDIA GPU, and is skipped without one, except by `make gpu-check`"
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and DEVICE != "cuda" and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="there is no GPU"))


def pytest_collection_finish():
    """The tests and their libraries stay to the end, and each collection of cycles would go through them all."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["VECC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _unwrapped_reports(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
