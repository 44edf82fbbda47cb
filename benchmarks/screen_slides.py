"""`screen` on slides composed of CRIC fields: what it finds beside `predict`, its speed beside OpenSlide, its memory.

python benchmarks/screen_slides.py MODEL CRIC_FOLDER OUT_FOLDER [--only seams|speed|memory]
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment

import cytoray
from composed import MPP, Placed, deposit, write_slide
from cytoray.cluster.connection import connected
from cytoray.data.cells import EDGES
from cytoray.data.dataset import open_dataset
from cytoray.data.groups import without_groups
from cytoray.data.samples import Sample
from cytoray.data.slide_windows import Block, strips
from cytoray.methods.screener import Screener
from cytoray.slides.files import open_slide
from cytoray.slides.glass import is_glass
from cytoray.training.hardware import local_device, tune_process
from slides import run_command

_SAME = 30  # Pixels between two centres: 7.5 µm, a third of a cell's box.
_SHIFTS = ((0, 0), (331, 173), (702, 495))


def centres(boxes: np.ndarray) -> np.ndarray:
    return np.reshape(boxes, (-1, 2, 2)).mean(1)


def paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of the first centres, whether one of the second is its own."""
    near = (distances := np.linalg.norm(first[:, None] - second, axis=2)) < _SAME
    rows, columns = linear_sum_assignment(np.where(near, distances, 1e9))
    return np.isin(np.arange(len(first)), rows[near[rows, columns]])


def recall(placed: list[Placed], flagged: np.ndarray) -> float:
    """Of the annotated abnormal cells."""
    hits = []
    for field, x, y in placed:
        cells = centres([cell.box for cell in field.cells if cell.label != "NILM"])
        own = flagged - (x, y)
        hits += paired(cells, own[((own >= 0) & (own < field.size)).all(1)]).tolist()
    return float(np.mean(hits))


def screened(out: Path) -> pd.DataFrame:
    return pd.read_parquet(next(out.glob("slides/*/findings.parquet")))


def at(table: pd.DataFrame) -> np.ndarray:
    return centres(table[list(EDGES)].to_numpy())


def predicted(model: str, slide: Path, placed: list[Placed], out: Path, rim: int) -> pd.DataFrame:
    """On the fields as they lie on the slide, or with a rim of its glass above and to the left."""
    (out / "fields").mkdir(parents=True, exist_ok=True)
    with open_slide(str(slide)) as opened:
        for number, (field, x, y) in enumerate(placed):
            Image.fromarray(opened.read(1, x - rim, y - rim, *field.size)).save(out / "fields" / f"{number}.bmp")
    cytoray.predict(model, out / "fields", out, mpp=MPP, quiet=True)
    table = pd.read_csv(out / "predictions.csv")
    table = table[table["rank"] == 1] if "rank" in table else table
    corners = np.array([placed[int(name.partition(".")[0])][1:] for name in table.image]) - rim
    return table.assign(**dict(zip(EDGES, (table[list(EDGES)].to_numpy() + np.tile(corners, 2)).T, strict=True)))


def seams(model: str, fields: list[Sample], out: Path) -> None:
    print("\n| run | flagged | predict's flagged: found, flagged | its sure ones flagged | doubled | recall |")
    print("| --- " * 6 + "|")
    slides = []
    for dx, dy in _SHIFTS:
        placed = [(field, 64 + dx + n % 6 * 1344, 64 + dy + n // 6 * 1088) for n, field in enumerate(fields)]
        write_slide(path := out / f"composed-{dx}.tif", placed, (8900, 700 + 1088 * (len(fields) // 6 + 1)))
        slides.append((path, placed, np.array([dx, dy])))
    single = predicted(model, *slides[0][:2], out / "predict", 0)
    flagged = single[single.flagged]

    def show(name: str, table: pd.DataFrame, shift: np.ndarray) -> None:
        ours = at(table[table.flagged]) - shift
        found, again = paired(at(flagged), at(table) - shift), paired(at(flagged), ours)
        doubled = int(np.triu(np.linalg.norm(ours[:, None] - ours, axis=2) < _SAME / 3, 1).sum())
        sure = again[flagged.score >= 0.8]
        print(
            f"| {name} | {len(ours)} | {found.mean():.3f}, {again.mean():.3f} | {sure.sum()} of {len(sure)} "
            f"| {doubled} | {recall(slides[0][1], ours):.3f} |",
            flush=True,
        )

    show("predict", single, np.zeros(2))
    show("predict, fields moved by 7 px", predicted(model, *slides[0][:2], out / "predict", 7), np.zeros(2))
    with connected():
        for (path, _, shift), workers in [*((slide, 2) for slide in slides), (slides[-1], 1)]:
            shutil.rmtree(folder := out / f"seams-{workers}", ignore_errors=True)
            cytoray.screen(model, path, folder, workers=workers, quiet=True)
            show(f"screen, moved by {shift.tolist()}, {workers} workers", screened(folder), shift)
    one, two = (screened(out / f"seams-{count}").sort_values(["x0", "y0"]) for count in (1, 2))
    print(f"\nOne worker and two: {len(one)} and {len(two)} rows", end="")
    print(f", scores within {np.abs(np.sort(one.score) - np.sort(two.score)).max():.1e}" * (len(one) == len(two)))


def openslide_loop(model: str, path: Path) -> tuple[float, float, np.ndarray]:
    """Seconds, the same without the model's time on empty glass, and the flagged cells. It has every core."""
    screener, tiles, on_glass = Screener.of(cytoray.load(model)), {}, 0.0
    tune_process()
    started, tiling = time.perf_counter(), screener.model.tiling(MPP)
    with openslide.OpenSlide(path) as slide:
        level = slide.get_best_level_for_downsample(1 / tiling.scale)
        size = [round(side / tiling.scale / slide.level_downsamples[level]) for side in (tiling.width, tiling.height)]
        for tile, corner in enumerate(tiling.origins(slide.dimensions)):
            region = slide.read_region([round(edge / tiling.scale) for edge in corner], level, size).convert("RGB")
            window = region.resize((tiling.width, tiling.height), Image.Resampling.BICUBIC)
            read = time.perf_counter()
            (tiles[tile],) = screener(Block(0, 1, [tile]), np.asarray(window)[None])[1]
            scored = time.perf_counter()
            on_glass += (scored - read) * is_glass(np.asarray(region.reduce(round(1 / MPP))))
            started += time.perf_counter() - scored
    with open_slide(str(path)) as opened:
        findings = screener.findings(strips(0, str(path), opened, MPP, tiling)[0], tiles)
    seconds = time.perf_counter() - started
    return seconds, seconds - on_glass, centres(findings.boxes[findings.flagged])


def sizes(model: str, fields: list[Sample], out: Path, sides: list[int], beside_peer: bool) -> None:
    print("\n| side | screen, s | peak MiB, all | largest process | recall | squamous cells, annotated cells |", end="")
    print(" loop, s | ratio | loop that skips glass | ratio | recall |" * beside_peer)
    through_ray = [] if beside_peer else ["--workers", str(torch.get_num_threads())]  # A small job would do without.
    for side in sides:
        path, folder, placed = out / f"composed-{side}-square.tif", out / f"screened-{side}", deposit(fields, side)
        if not path.exists():
            write_slide(path, placed, (side, side))
        seconds, total, largest = run_command(["screen", model, path, *through_ray], folder)
        table, counted = screened(folder), pd.read_csv(folder / "worklist.csv").squamous_cells[0]
        print(f"| {side} | {seconds:.0f} | {total:.0f} | {largest:.0f} ", end="")
        annotated = sum(len(field.cells) for field, _, _ in placed)
        print(f"| {recall(placed, at(table[table.flagged])):.3f} | {counted}, {annotated} |", end="", flush=True)
        if beside_peer:
            plain, skipping, flagged = openslide_loop(model, path)
            print(f" {plain:.0f} | {plain / seconds:.2f} | {skipping:.0f} | {skipping / seconds:.2f} ", end="")
            print(f"| {recall(placed, flagged):.3f} |", end="")
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=["seams", "speed", "memory"])
    parser.add_argument("--sides", type=int, nargs="+", default=[10_000, 60_000])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    card = cytoray.load(options.model).card
    fields = without_groups(open_dataset(options.data).samples, {*card.trained_on, *card.validated_on})
    print(f"Slides composed of {len(fields)} unseen fields, on {local_device()} with {torch.get_num_threads()} cores")
    if options.only in (None, "seams"):
        seams(options.model, fields, options.out)
    if options.only != "seams":
        sizes(options.model, fields, options.out, options.sides, beside_peer=options.only != "memory")


if __name__ == "__main__":
    main()
