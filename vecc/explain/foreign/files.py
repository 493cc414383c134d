"""Another compiler's kernels, as `.ptx`, `.cu`, `.ll`, `.bc`, a binary or its dump, to a report."""

from __future__ import annotations

import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.foreign.binary.containers import is_binary
from vecc.explain.foreign.binary.dump import is_dump
from vecc.explain.foreign.cuda.compilation import PLAIN, Compilation
from vecc.explain.foreign.cuda.report import WorthPatching, explain_cuda, narrow_accesses
from vecc.explain.foreign.kinds import has_ttir
from vecc.explain.foreign.llvm.process import is_bitcode
from vecc.explain.foreign.ptx.facts import ParameterFact, check_used
from vecc.explain.foreign.ptx.report import Job, explain_ptx
from vecc.explain.report.model import Report
from vecc.files import FOREIGN_SUFFIXES, decode, decode_source
from vecc.ir.collector import without_cycle_collection
from vecc.ir.errors import Error, Span
from vecc.targets import Options

_BUILT = ".fatbin"
"""The kind of every binary, and of the text that NVIDIA's tools print of one."""
_BINARY_SUFFIXES = (".so", ".o", ".a", ".fatbin", ".cubin")
_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_TRITONS = re.compile(r'\bglobal_smem\b|\.file\s+1\s+"[^"]*\.py"')
"""In PTX from LLVM: Triton's name for shared memory, or a source in Python."""
_BY_TRITON = 'producer: "triton"'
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
    data: bytes | Path,
    file: str,
    options: Options,
    *,
    compilation: Compilation = PLAIN,
    kernel: str | None = None,
    arch: str | None = None,
    try_fixes: bool = True,
    needs_every_fact: bool = True,
    worth_patching: WorthPatching = narrow_accesses,
) -> Explained:
    """`data` is the contents of `file`, or the path of a binary. Where the suffix does not tell its kind, they do.

    `kernel` is a pattern: only functions whose symbol or demangled name matches it are analysed.
    `arch` picks among those of a binary.
    """
    job = Job(file, options.target, [ParameterFact(text) for text in options.assume], kernel, try_fixes, arch)
    suffix, content = _kind_and_content(data, file, compilation.is_cuda)
    if suffix != ".cu" and (compilation.flags or options.define):
        raise Error(
            f"{'flags after `--` are' if compilation.flags else '-D is'} of no use for {file}, which is not CUDA source"
        )
    if suffix == ".ll" and not isinstance(content, Path):
        explained = _explain_ir(content, job)
    elif options.target.name != "cuda":
        raise Error(f"{file} is for the target cuda, not {options.target.name}")
    elif suffix == _BUILT or not isinstance(content, str):
        from vecc.explain.foreign.binary.report import explain_binary, explain_dump

        explained = Explained(explain_dump(content, job) if isinstance(content, str) else explain_binary(content, job))
    elif suffix == ".cu":
        explained = Explained(explain_cuda(content, compilation.with_options(options), job, worth_patching))
    else:
        explained = Explained(_explain_ptx(content, job))
    if needs_every_fact:
        check_used(job.facts)
    unused = tuple(fact.text for fact in job.facts if not fact.is_used)
    return replace(explained, report=replace(explained.report, unused_facts=unused))


def _explain_ir(content: str | bytes, job: Job) -> Explained:
    from vecc.explain.foreign.llvm.report import explain_llvm

    if isinstance(content, bytes) or job.target.name != "cuda" or not (has_ttir(job.file) or _BY_TRITON in content):
        return Explained(*explain_llvm(content, job))
    from vecc.explain.foreign.triton.report import explain_triton_ir

    return Explained(*explain_triton_ir(content, job))


def _explain_ptx(text: str, job: Job) -> Report:
    if not has_ttir(job.file) and not ("LLVM NVPTX" in text[:200] and _TRITONS.search(text)):
        return explain_ptx(text, job)
    from vecc.explain.foreign.triton.report import explain_triton

    return explain_triton(text, job)


def _kind_and_content(data: bytes | Path, file: str, is_cuda: bool) -> tuple[str, str | bytes | Path]:
    """The suffix that the file has or should have, and its text if it is text."""
    suffix = ".cu" if is_cuda else Path(file).suffix.lower()
    if isinstance(data, Path) or (is_binary(data) and suffix not in FOREIGN_SUFFIXES):
        return _BUILT, data
    if is_bitcode(data):
        return ".ll", data
    text = _as_text(data, file, suffix)
    return _kind_of_text(text, file, suffix), text


def _as_text(data: bytes, file: str, suffix: str) -> str:
    """Refuses an empty file, and one whose suffix is not that of a text that can be explained."""
    if data and suffix in _BINARY_SUFFIXES:
        raise Error(f"{file} is damaged, or is not a binary: it is no ELF file, archive or fatbin")
    if suffix in (".ttir", ".ttgir"):
        raise Error(f"{file} is Triton's IR, which has no widths yet", help="name the .ptx beside it, or its folder")
    if suffix == ".bc":
        raise Error(f"{file} is not LLVM bitcode", help="if it is IR as text, name it .ll")
    text = decode_source(data) if suffix == ".cu" and b"\0" not in data else decode(data, file)
    if not text.strip():
        raise Error("the file is empty", Span(file, 1))
    return text


def _kind_of_text(text: str, file: str, suffix: str) -> str:
    if suffix not in (".cu", ".ll") and is_dump(text):
        return _BUILT
    if suffix in FOREIGN_SUFFIXES:
        return suffix
    found = next((each for each, pattern in _LOOKS_LIKE.items() if pattern.search(text)), None)
    if not found and suffix in _C_SUFFIXES:
        raise Error(f"{file} has no __global__ function", help="name a .cu file that includes it, or use -p")
    return found or ".ptx"
