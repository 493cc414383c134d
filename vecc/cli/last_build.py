"""What `vecc compile` last wrote into `build/`. Its JSON report names the source and the options."""

from __future__ import annotations

import json
from pathlib import Path

from msgspec.structs import replace

from vecc.files import STDIN, display_name, read_text
from vecc.ir.errors import Error
from vecc.targets import Options, find_target

DEFAULT_FOLDER = Path("build")
REPORT_SUFFIX = ".report.json"

_NAME_ONE = "name a file, as in `vecc explain blur.vp`, a folder, or a build with -p"


def last_compiled(given: Options, keep_target: bool) -> tuple[str, Options]:
    """The file, and its options with the `given` ones on top."""
    reports = [path for path in DEFAULT_FOLDER.glob(f"*{REPORT_SUFFIX}") if path.is_file()]
    if not reports:
        raise Error(f"no file is named, and nothing has been compiled into {DEFAULT_FOLDER}/", help=_NAME_ONE)
    newest = max(reports, key=lambda path: (path.stat().st_mtime_ns, path.name))
    try:
        report = json.loads(read_text(newest))
        file, target, arch = (str(report[name]) for name in ("source", "target", "arch"))
        stored = report["options"]
        options = replace(
            given,
            define=tuple(({name: str(value) for name, value in stored["define"].items()} | dict(given.define)).items()),
            assume=(*map(str, stored["assume"]), *given.assume),
            specialize=given.specialize and bool(stored["specialize"]),
            fast_math=given.fast_math or bool(stored["fast_math"]),
            gpu=str(stored["gpu"]) if keep_target and "gpu" in stored else None,
            sizes=tuple((str(name), int(value)) for name, value in stored.get("sizes", {}).items()),
            constants=tuple((str(name), int(value)) for name, value in stored.get("constants", {}).items()),
            plane_length=int(stored.get("plane_length", 0)),
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Error(f"{newest} is not a report that `vecc compile` wrote", help=_NAME_ONE) from None
    if file in (STDIN, display_name(STDIN)):
        raise Error(f"{newest} was compiled from standard input, which is gone", help=_NAME_ONE)
    return file, replace(options, target=find_target(target, arch)) if keep_target else options
