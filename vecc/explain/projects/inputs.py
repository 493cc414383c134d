"""From the paths and the database that a user names to the files that are explained, each with its own flags."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from vecc.explain.files import Source, explain
from vecc.explain.foreign.cuda.compilation import PLAIN, Compilation
from vecc.explain.foreign.kinds import is_by_product, is_for_another_machine
from vecc.explain.projects.archs import named_archs, pick_arch, split_arch_flags
from vecc.explain.report.model import Report
from vecc.explain.report.phrases import listing
from vecc.explain.request import Request
from vecc.files import FOREIGN_SUFFIXES, STDIN, display_name, shortest_path
from vecc.ir.errors import Error
from vecc.nvidia.toolkit import library_headers
from vecc.ptx.ptxas import find_tool, tools_of
from vecc.sources import imported_files
from vecc.targets import Options

_Result = TypeVar("_Result")
DATABASE_NAME = "compile_commands.json"
_CUDA_SUFFIXES = (".cu", ".cuh")
_BUILT_SUFFIXES = (*_CUDA_SUFFIXES, ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_SUFFIXES_BY_TARGET = {"cuda": (".vp", *FOREIGN_SUFFIXES), "amdgcn": (".vp", ".ll", ".bc"), "cpu": (".vp",)}
_SEVERAL_ENTRIES_NOTE = "built more than once with other flags, and analysed as in its first entry"


class Selection(Struct, frozen=True):
    """What the user says of the inputs."""

    paths: tuple[str, ...]
    """Files and folders. With a database, they narrow it."""
    options: Options
    is_arch_chosen: bool = False
    database: str | None = None
    nvcc: str | None = None
    nvcc_flags: tuple[str, ...] = ()

    @property
    def is_one_file(self) -> bool:
        return len(self.paths) == 1 and (self.paths[0] == STDIN or not os.path.isdir(self.paths[0]))

    @property
    def chosen_arch(self) -> str | None:
        return self.options.target.arch if self.is_arch_chosen else None

    @property
    def title(self) -> str:
        return listing(map(display_name, self.paths), 3) or self.database_file or ""

    @property
    def database_file(self) -> str | None:
        is_folder = self.database is not None and os.path.isdir(self.database or os.curdir)
        return os.path.join(self.database or "", DATABASE_NAME) if is_folder else self.database


class Input(Struct, frozen=True):
    file: str
    """It opens from the current folder."""
    options: Options
    compilation: Compilation = PLAIN
    notes: tuple[str, ...] = ()
    """Where it is analysed otherwise than it is built."""
    error: Error | None = None
    """Why it cannot be explained, if that is already known."""
    is_named: bool = True
    """By the user or a database. What was only found in a folder is left out if it repeats another input."""
    is_part: bool = False
    """Another file of its folder includes or imports it."""

    def read(self) -> Source:
        if self.error:
            raise self.error
        return Source.read(self.file)

    def explain(self, source: Source, request: Request, finish: Callable[[Report], _Result]) -> _Result:
        """`finish` runs with this input's toolkit too."""
        with tools_of(self.compilation.nvcc, self.compilation.ptxas_flags):
            report = explain(source, self.options, request, compilation=self.compilation)
            return finish(replace(report, notes=(*self.notes, *report.notes)))


def gather(selection: Selection) -> list[Input]:
    """Each file once: in the order of the paths, and in that of their names within a folder or a database."""
    inputs: dict[str, Input] = {}
    database = selection.database_file
    for each in _from_database(database, selection) if database else _from_paths(selection):
        known = inputs.get(key := os.path.realpath(each.file))
        inputs[key] = each if known is None or (each.is_named and not known.is_named) else known
    return [each for key, each in inputs.items() if not (_ptx_beside(key) in inputs and is_by_product(key))]


def _ptx_beside(file: str) -> str:
    return f"{os.path.splitext(file)[0]}.ptx"


def _from_paths(selection: Selection) -> Iterator[Input]:
    imported = set() if selection.is_one_file else set(map(os.path.realpath, imported_files(selection.paths)))
    for path in selection.paths:
        if path != STDIN and os.path.isdir(path):
            yield from _from_folder(path, selection)
        else:  # `*.vp` names the files of helpers too.
            yield replace(_from_file(path, selection), is_part=os.path.realpath(path) in imported)


def _from_file(file: str, selection: Selection) -> Input:
    options, suffix = selection.options, os.path.splitext(file)[1].lower()
    if suffix in _CUDA_SUFFIXES:
        return _cuda_input(file, Compilation(selection.nvcc, is_cuda=True), (), (), selection)
    if selection.is_one_file:  # Its contents may yet be CUDA. If not, flags for nvcc are a mistake.
        return Input(file, options, Compilation(selection.nvcc, selection.nvcc_flags))
    takes_definitions = suffix == ".vp" or file == STDIN
    return Input(file, options if takes_definitions else replace(options, define=()), Compilation(selection.nvcc))


def _from_folder(folder: str, selection: Selection) -> Iterator[Input]:
    from vecc.explain.projects.folders import binaries_among, parts_of_others, walk

    files, unreadable = walk(folder)
    suffixes = _SUFFIXES_BY_TARGET[target := selection.options.target.name]
    taken = [file for file in files if file.lower().endswith(suffixes) and not is_for_another_machine(file, target)]
    taken += binaries_among(files, folder) if target == "cuda" else ()
    if not taken and not unreadable:
        has_database = os.path.exists(os.path.join(folder, DATABASE_NAME))
        looked_for = f"a folder gives its {', '.join(suffixes)} files, and for cuda its binaries with device code"
        help = f"for the files in its {DATABASE_NAME}, use -p {folder}" if has_database else looked_for
        raise Error(f"there are no kernels in {folder}", help=help)
    parts = parts_of_others((file for file in taken if file.lower().endswith((".cu", ".vp"))), files)
    yield from (replace(_from_file(file, selection), is_named=False, is_part=file in parts) for file in taken)
    yield from (Input(name, selection.options, error=error) for name, error in sorted(unreadable.items()))


def _from_database(database: str, selection: Selection) -> Iterator[Input]:
    from vecc.explain.projects.database.builds import builds_of
    from vecc.explain.projects.database.entries import cuda_entries

    entries = cuda_entries(database)
    for file in _narrowed(sorted(entries), selection.paths, database):
        if file not in entries:
            yield _unlisted(file, database, selection)
            continue
        try:
            first, *others = builds_of(entries[file], selection.nvcc)
            notes = (*first.notes, *[_SEVERAL_ENTRIES_NOTE] * any(map(first.differs_from, others)))
            yield _cuda_input(file, first.compilation, first.arch_words, notes, selection)
        except Error as error:
            yield Input(file, selection.options, error=error)


def _narrowed(files: list[str], paths: Sequence[str], database: str) -> Iterator[str]:
    yield from () if paths else files
    for path in paths:
        if not os.path.isdir(path):
            yield shortest_path(path) if shortest_path(path) in files else path
            continue
        start = os.path.join(os.path.realpath(path), "")
        if not (inside := [file for file in files if os.path.abspath(file).startswith(start)]):
            raise Error(f"{database} lists no CUDA source in {path}")
        yield from inside


def _unlisted(file: str, database: str, selection: Selection) -> Input:
    """A pipeline or PTX needs no entry."""
    if not file.lower().endswith(_BUILT_SUFFIXES) or not os.path.exists(file):
        return _from_file(file, selection)
    help = "name a source that the build compiles, or leave out -p"
    return Input(file, selection.options, error=Error(f"{database} has no CUDA command for {file}", help=help))


def _cuda_input(
    file: str, built: Compilation, arch_words: Sequence[str], notes: tuple[str, ...], selection: Selection
) -> Input:
    """Adds what was typed after `--`, and chooses the arch."""
    typed_archs, other_flags = split_arch_flags(selection.nvcc_flags)
    flags = selection.nvcc_flags
    # nvcc makes PTX for one arch only. One that the user typed is left for nvcc to judge.
    is_one_typed = len(typed_archs) == 1 and len(named_archs(typed_archs)) == 1
    if (words := typed_archs or arch_words) and not is_one_typed and selection.options.target.name == "cuda":
        nvcc = built.nvcc or find_tool("nvcc")
        arch, note = pick_arch(words, selection.options.target, selection.is_arch_chosen, nvcc)
        flags, notes = (*other_flags, f"--gpu-architecture={arch}"), (*notes, *filter(None, [note]))
    borrowed = () if built.nvcc else library_headers()
    preprocessor_flags = (*built.preprocessor_flags, *(f"-idirafter{folder}" for folder in borrowed))
    compilation = replace(built, flags=(*built.flags, *flags), preprocessor_flags=preprocessor_flags)
    return Input(file, selection.options, compilation, notes)
