"""Which of its images each kernel is analysed from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from vecc.explain.foreign.binary.dump import Cubin, Image, Ptx
from vecc.explain.foreign.binary.units import CompiledUnit
from vecc.explain.foreign.ptx.report import Job, selected_names
from vecc.explain.names import matches
from vecc.explain.report.phrases import listing
from vecc.files import MAX_INPUT_BYTES
from vecc.ir.errors import Error
from vecc.ptx.symbols import demangle

MAX_KERNELS = 10_000


class KernelCode(NamedTuple):
    """PTX gives the causes, and SASS the registers and spills. One of them may be missing."""

    ptx: Ptx | None
    cubin: Cubin | None

    @property
    def arch(self) -> str:
        return next((image.arch for image in (self.cubin, self.ptx) if image and image.arch), "")

    @property
    def rank(self) -> tuple[bool, int]:
        return self.ptx is not None, sm_of(self.arch)


class Batch(NamedTuple):
    """Kernels that are analysed from the same images."""

    unit: CompiledUnit
    form: KernelCode
    symbols: list[str]


class Choice(NamedTuple):
    batches: list[Batch]
    archs: list[str]
    """All that the chosen kernels have code for."""
    left_out: list[str]
    """Kernels with no code for the arch that was asked for."""


def sm_of(arch: str) -> int:
    """90 for `sm_90a`, and 0 where the arch is unknown."""
    return int(arch.removeprefix("sm_").rstrip("af") or 0)


def choose(units: Iterable[CompiledUnit], job: Job) -> Choice:
    """Only what `job.kernel` picks is kept in memory."""
    is_wanted = cache(lambda symbol: job.kernel is None or matches(symbol, job.kernel))
    symbols: dict[str, None] = {}
    archs: defaultdict[str, set[str]] = defaultdict(set)
    batches, kept_bytes = list[Batch](), 0
    for unit in units:
        holders: defaultdict[str, list[Image]] = defaultdict(list)
        for image in unit.images:
            symbols |= dict.fromkeys(entries := image.entries())
            for symbol in filter(is_wanted, entries):
                holders[symbol].append(image)
                archs[symbol].add(image.arch)
        batches += (own := _batches_of(unit, holders, job.arch))
        kept_bytes += sum(len(each.form.ptx.text) for each in own if each.form.ptx)
        if len(archs) > MAX_KERNELS or kept_bytes > MAX_INPUT_BYTES:
            limit = f"{MAX_KERNELS:,} kernels or {MAX_INPUT_BYTES >> 20} MiB of PTX"
            raise Error(f"{job.file} has more than the limit of {limit}", help="pick fewer, with --kernel")
    picked = selected_names(symbols, job) if symbols else []
    batches = _best_copies(batches, set(picked))
    known = sorted({arch for symbol in picked for arch in archs[symbol] if arch}, key=lambda x: (sm_of(x), x))
    if picked and not batches:
        raise Error(f"{job.file} has no code that runs on {job.arch}", help=f"it has code for {listing(known)}")
    found = {symbol for batch in batches for symbol in batch.symbols}
    return Choice(batches, known, [symbol for symbol in picked if symbol not in found])


def _batches_of(unit: CompiledUnit, holders: dict[str, list[Image]], arch: str | None) -> list[Batch]:
    batches: dict[tuple[int, int], Batch] = {}
    bare = replace(unit, images=[])
    for symbol, images in holders.items():
        if any(form := _for_arch(images, sm_of(arch)) if arch else _newest(images)):
            batches.setdefault((id(form.ptx), id(form.cubin)), Batch(bare, form, [])).symbols.append(symbol)
    return [_narrowed(batch, batch.symbols) for batch in batches.values()]


def _narrowed(batch: Batch, symbols: list[str]) -> Batch:
    (ptx, cubin), kept = batch.form, set(symbols)
    return Batch(batch.unit, KernelCode(ptx and ptx.only(kept), cubin and cubin.only(kept)), symbols)


def _order(image: Image) -> tuple[int, str]:
    return sm_of(image.arch), image.arch


def _newest(images: Sequence[Image]) -> KernelCode:
    """PTX comes first, since only it shows causes."""
    newest = max(images, key=lambda each: (isinstance(each, Ptx), _order(each)))
    sm = sm_of(newest.arch)
    if isinstance(newest, Cubin):
        return KernelCode(None, newest)
    cubins = (each for each in images if isinstance(each, Cubin) and sm_of(each.arch) == sm)
    return KernelCode(newest, max(cubins, key=_order, default=None))


def _for_arch(images: Sequence[Image], sm: int) -> KernelCode:
    """As the driver chooses: SASS of the same generation if there is any, and otherwise any older PTX.

    PTX of the SASS's generation is taken to be what it was made from. Older PTX may be of other code.
    """
    usable = sorted((each for each in images if _runs_on(each, sm)), key=_order, reverse=True)
    cubin = next((each for each in usable if isinstance(each, Cubin)), None)
    texts = (each for each in usable if isinstance(each, Ptx))
    return KernelCode(next((each for each in texts if not cubin or sm_of(each.arch) // 10 == sm // 10), None), cubin)


def _runs_on(image: Image, sm: int) -> bool:
    own = sm_of(image.arch) or sm
    if image.arch.endswith("a"):
        return own == sm
    return own <= sm and (own // 10 == sm // 10 or (isinstance(image, Ptx) and not image.arch.endswith("f")))


def _best_copies(batches: list[Batch], picked: set[str]) -> list[Batch]:
    """Each source that uses a template has the same copy of it. Static kernels may share a name and nothing else."""
    best: dict[str, Batch] = {}
    for batch in sorted(batches, key=lambda each: each.form.rank, reverse=True):
        for symbol in batch.symbols:
            best.setdefault(symbol, batch)

    def is_kept(symbol: str, batch: Batch) -> bool:
        first = best[symbol]
        return first is batch or (first.form.rank == batch.form.rank and "<" not in (demangle(symbol) or ""))

    kept = [(batch, [each for each in batch.symbols if each in picked and is_kept(each, batch)]) for batch in batches]
    return [batch if own == batch.symbols else _narrowed(batch, own) for batch, own in kept if own]
