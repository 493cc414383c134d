"""Finds NVIDIA's programs and files, in its wheels or else in a CUDA toolkit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def find_file(relative: str) -> Path | None:
    """`relative` is its place in a toolkit, such as `bin/ptxas`."""
    return next((path for root in roots() if os.path.isfile(path := root / relative)), None)


def roots() -> Iterator[Path]:
    # The wheels come first, so that the output is the same with or without a toolkit.
    wheels = find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield Path(folder, "cu13")
    for variable in ("CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME"):
        if root := os.environ.get(variable):
            yield Path(root).absolute()
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if os.path.isfile(nvcc := Path(folder, "nvcc")):
            yield nvcc.resolve().parent.parent
    yield Path("/usr/local/cuda")
    yield Path("/usr/lib/cuda")  # Debian's package has libdevice here, and its programs in /usr/bin.


def library_headers() -> list[Path]:
    """An installed toolkit's folder with the headers of cuBLAS and its like, if vecc's nvcc has none."""
    library, runtime = find_file("include/cublas_v2.h"), find_file("include/cuda_runtime.h")
    return [library.parent] if library and runtime and library.parent != runtime.parent else []
