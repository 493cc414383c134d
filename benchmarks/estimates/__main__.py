"""`python -m benchmarks.estimates [NAME...]`."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import click

from benchmarks import recipes
from benchmarks.estimates import tables
from benchmarks.estimates.section import estimate_rows, regenerate
from benchmarks.gpu.rows import chosen_rows
from benchmarks.workloads import ROOT

_BUNDLED = ROOT / "build" / "gpu-bundle" / "peers.tar.xz"


def _print(names: tuple[str, ...], peer_folder: Path) -> None:
    found = estimate_rows(chosen_rows(names), peer_folder)
    if compared := [each for each in found if each.peers]:
        click.echo(f"{tables.against_peers(compared)}\n")
    if alone := [each for each in found if not each.peers]:
        click.echo(f"{tables.against_a_copy(alone)}\n")
    click.echo(tables.headline(found))


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--peers",
    type=click.Path(exists=True, path_type=Path),
    help="What `python -m benchmarks.peers` wrote, or the bundle's archive of it. By default, either in build/.",
)
def main(names: tuple[str, ...], peers: Path | None) -> None:
    """Print the estimates of these rows, pipelines or suites (kernels, workloads, apps, fields). Peers are optional.

    With no NAME, rewrite all the estimates in docs/performance.md, its chart and the README.
    """
    peers = peers or (recipes.FOLDER if recipes.FOLDER.is_dir() else _BUNDLED)
    with tempfile.TemporaryDirectory() as folder:
        if peers.is_file():
            shutil.unpack_archive(peers, folder, filter="data")
            peers = Path(folder)
        if names:
            _print(names, peers)
        else:
            regenerate(peers)


if __name__ == "__main__":
    main()
