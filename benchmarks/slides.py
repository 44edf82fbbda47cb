"""Tiles per second per core beside OpenSlide, the cells that are kept, and memory, on slides composed of CRIC fields.

python benchmarks/slides.py CRIC_FOLDER OUT_FOLDER [--side 30000]
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
import psutil

from composed import GLASS, MPP, Placed, deposit, write_slide
from cytoray.data.cutting import MARGIN_MICRONS, SIDE
from cytoray.data.dataset import open_dataset
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Sample
from cytoray.slides.files import open_slide
from cytoray.slides.glass import examine, glass_colour
from cytoray.slides.grid import Grid
from cytoray.slides.slide import PlainSlide


def compare_reading(path: Path, grid: Grid) -> tuple[float, float]:
    """Block by block in turn, so that both meet the same load. As in `prepare`, we open the slide for each block."""
    seconds, count = np.zeros(2), 0
    with openslide.OpenSlide(path) as peer:
        for block in grid.blocks():
            windows = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in map(grid.window, grid.places(block))]
            started = time.process_time()
            with open_slide(str(path)) as slide:
                for window in windows:
                    ours = slide.read(1, *window)
            between = time.process_time()
            for window in windows:
                theirs = np.asarray(peer.read_region(window[:2], 0, window[2:]).convert("RGB"))
            seconds += between - started, time.process_time() - between
            count += len(windows)
            assert np.abs(ours.astype(int) - theirs).mean() < 0.5, "both must yield the same tiles"
    return count / seconds[0], count / seconds[1]


def run_command(arguments: list[str | Path], out: Path) -> tuple[float, float, float]:
    """The whole command: seconds, and the peak memory in MiB of all its processes and of the largest."""
    shutil.rmtree(out, ignore_errors=True)
    started, peaks = time.perf_counter(), np.zeros(2)
    with subprocess.Popen([sys.executable, "-m", "cytoray", *arguments, "--out", out], stdout=sys.stderr) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(job.pid), *parent.children(recursive=True)]
                used = [process.memory_full_info().pss / 2**20 for process in family]
                peaks = np.maximum(peaks, [sum(used), max(used)])
            time.sleep(2)  # Looking costs CPU time.
    assert job.returncode == 0
    return time.perf_counter() - started, *peaks


def cells_kept(store: Path, placed: list[Placed], grid: Grid) -> tuple[int, int]:
    """`prepare` was given no annotations."""
    corners = [sample.name.rpartition("/")[2].split("-") for sample in open_dataset(str(store)).samples]
    kept = {grid.place_of(int(x) + grid.side / 2, int(y) + grid.side / 2) for x, y in corners}
    centres = [
        np.reshape(cell.box, (2, 2)).mean(0) + np.array([x, y]) for field, x, y in placed for cell in field.cells
    ]
    return sum(grid.place_of(*centre) in kept for centre in centres), len(centres)


def lone_cells_kept(fields: list[Sample]) -> tuple[int, int]:
    """Each cell alone on a tile: the 22 µm around its nucleus, fading into glass so that no cut edge gives it away."""
    fade = ((60 - np.hypot(*np.mgrid[-60:60, -60:60])) / 30).clip(0, 1)[..., None]
    empty = (np.random.default_rng(0).normal(0, 1.5, (SIDE // 2, SIDE // 2, 1)) + GLASS).astype(np.uint8)
    findings = []
    for field in fields:
        image = read_sample(field)
        slide, glass = PlainSlide(image), glass_colour(np.asarray(image))
        for cell in field.cells:
            pixels = slide.read(1, round(cell.box[0]) - 15, round(cell.box[1]) - 15, 120, 120) / glass
            tile = empty.copy()
            tile[200:320, 200:320] = tile[200:320, 200:320] * (1 - fade * (1 - pixels.clip(0, 1)))
            findings.append(examine(tile, MPP))
    return findings.count("cells"), len(findings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--side", type=int, default=30_000)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    fields = open_dataset(options.data).samples
    print("Composed slides\n\n| side | tiles | prepare, s | peak MiB, all | largest process | cells in kept tiles |")
    print("| --- " * 6 + "|")
    for side in (round(2 * options.side / 10**0.5), 2 * options.side, options.side):
        path, store, placed = options.out / f"{side}.tif", options.out / f"store-{side}", deposit(fields, side)
        write_slide(path, placed, (side, side))
        grid = Grid((side, side), SIDE, round(MARGIN_MICRONS[0] / MPP))
        figures = " | ".join(
            f"{value:.0f}" for value in (side, np.prod(grid.shape), *run_command(["prepare", path], store))
        )
        print("| {} | {} of {} |".format(figures, *cells_kept(store, placed, grid)), flush=True)
    print("\nLone cells kept: {} of {}".format(*lone_cells_kept(fields)))
    print("\n| tile | tiles per second per core | OpenSlide | ratio |\n| --- | --- | --- | --- |")
    for each in (grid, Grid(grid.size, 512, 0)):
        ours, theirs = compare_reading(path, each)
        print(f"| {each.side} + 2 × {each.margin} px | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
