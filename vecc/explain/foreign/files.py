"""Another compiler's kernels, as `.ptx`, `.cu`, `.ll` or `.bc`, to a report."""

from __future__ import annotations

import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.foreign.cuda.compilation import PLAIN, Compilation
from vecc.explain.foreign.cuda.report import explain_cuda
from vecc.explain.foreign.llvm.process import is_bitcode
from vecc.explain.foreign.ptx.facts import Fact, check_used
from vecc.explain.foreign.ptx.report import Job, explain_ptx
from vecc.explain.report.model import Report
from vecc.files import FOREIGN_SUFFIXES, decode
from vecc.ir.collector import without_cycle_collection
from vecc.ir.errors import Error, Span
from vecc.targets import Options

_LOOKS_LIKE = {
    ".ptx": re.compile(r"^[ \t]*\.(?:version|target)\s", re.MULTILINE),
    ".ll": re.compile(r"^[ \t]*(?:define\s[^@\n]*@|target (?:triple|datalayout)\s*=)", re.MULTILINE),
    ".cu": re.compile(r"\b__global__\b"),
}


class Explained(Struct, frozen=True):
    report: Report
    """Its `assembly` is the PTX, or the target's assembly."""
    llvm_ir: str | None = None
    """For `.ll` and `.bc`: the IR with the facts in it, before any of LLVM's passes."""


@without_cycle_collection()
def explain_foreign(
    data: bytes,
    file: str,
    options: Options,
    *,
    compilation: Compilation = PLAIN,
    kernel: str | None = None,
    try_fixes: bool = True,
    needs_every_fact: bool = True,
) -> Explained:
    """`data` is the contents of `file`. Where that has none of `FOREIGN_SUFFIXES`, the contents say what it is.

    `kernel` is a pattern: only functions whose symbol or demangled name matches it are analysed.
    """
    job = Job(file, options.target, [Fact(text) for text in options.assume], kernel, try_fixes)
    suffix, text = (".cu", decode(data, file)) if compilation.is_cuda and data.strip() else _kind_and_text(data, file)
    if suffix != ".cu" and (compilation.flags or options.define):
        raise Error(
            f"{'flags after `--` are' if compilation.flags else '-D is'} of no use for {file}, which is not CUDA source"
        )
    if text is None or suffix == ".ll":
        from vecc.explain.foreign.llvm.report import explain_llvm

        explained = Explained(*explain_llvm(data if text is None else text, job))
    elif options.target.name != "cuda":
        raise Error(f"{file} is for the target cuda, not {options.target.name}")
    elif suffix == ".cu":
        explained = Explained(explain_cuda(text, compilation.with_options(options), job))
    else:
        explained = Explained(explain_ptx(text, job))
    if needs_every_fact:
        check_used(job.facts)
    unused = tuple(fact.text for fact in job.facts if not fact.is_used)
    return replace(explained, report=replace(explained.report, unused_facts=unused))


def _kind_and_text(data: bytes, file: str) -> tuple[str, str | None]:
    """The suffix that the file has or should have, and its text, which bitcode lacks."""
    suffix = Path(file).suffix.lower()
    if is_bitcode(data):
        return suffix, None
    if suffix == ".bc":
        raise Error(f"{file} is not LLVM bitcode", help="if it is IR as text, name it .ll")
    text = decode(data, file)
    if not text.strip():
        raise Error("the file is empty", Span(file, 1))
    if suffix not in FOREIGN_SUFFIXES:
        suffix = next((each for each, pattern in _LOOKS_LIKE.items() if pattern.search(text)), ".ptx")
    return suffix, text
