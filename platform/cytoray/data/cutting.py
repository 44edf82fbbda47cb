"""Cutting a slide or a field into the tiles of a tile store, in tasks that any node can run."""

import dataclasses
import io
import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from PIL import Image

from cytoray import storage
from cytoray.data import masks, tile_store
from cytoray.data.checking import moved
from cytoray.data.coverage import usable_region
from cytoray.data.pixels import read_sample
from cytoray.data.samples import Cell, Dataset, Sample
from cytoray.errors import UserError
from cytoray.slides.files import decoding, open_slide
from cytoray.slides.glass import examine, glass_colour
from cytoray.slides.grid import Grid, Place, Rectangle
from cytoray.slides.images import encode
from cytoray.slides.slide import PlainSlide, Slide, nearest_zoom

SIDE = 1024
MARGIN_MICRONS = 32, 128
OUTSIDE, KEPT = "outside", "cells"
_FINEST = 0.2
_MOST_ZOOM = 2.5
_OVERVIEW = 1600
_SCHEMA = pa.schema({"jpeg": pa.binary(), "mask": pa.binary()})


def needs_cutting(dataset: Dataset) -> bool:
    """Fields of one scale that are annotated in full train as they are."""
    scales = {sample.mpp for sample in dataset.samples}
    return len(scales) > 1 or any(
        not sample.tile and (sample.scan or sample.complete or sample.ignored or sample.coverage == "around")
        for sample in dataset.samples
    )


def common_scale(samples: list[Sample]) -> float | None:
    """The coarsest but for outliers, so that no detail is made up. Oil-immersion scans are halved to about 40×."""
    scales = [sample.mpp for sample in samples if sample.mpp]
    limit = _MOST_ZOOM * statistics.median_low(scales or [0])
    coarsest = max((mpp for mpp in scales if mpp <= limit), default=None)
    return coarsest and coarsest * 2 ** max(0, math.ceil(math.log2(_FINEST / coarsest)))


@dataclass
class Outcome:
    """What one task did, or all of a slide's."""

    key: str
    findings: dict[Place, str] = field(default_factory=dict)
    tiles: list[dict[str, Any]] = field(default_factory=list)
    thumbnail: bytes = b""
    problem: str = ""

    def add(self, other: "Outcome") -> None:
        self.findings |= other.findings
        self.tiles += other.tiles
        self.thumbnail, self.problem = self.thumbnail or other.thumbnail, self.problem or other.problem


@dataclass(frozen=True)
class Cutting:
    """Of one image, or of some blocks of it. The cells and the usable region are in the zoomed pixels."""

    sample: Sample
    key: str
    folder: str
    zoom: float
    grid: Grid
    usable: shapely.Geometry | None
    points: bool
    blocks: tuple[Rectangle, ...] = ()
    """In rows and columns of tiles."""
    with_thumbnail: bool = False

    @classmethod
    def of(cls, sample: Sample, mpp: float | None, points: bool, root: str) -> "Cutting":
        assert sample.size
        if (mpp is None) != (sample.mpp is None):
            raise UserError(f"Either {sample.uri} or the tile store has no scale. Pass --mpp, or use another store.")
        zoom = nearest_zoom(sample.scan.downsamples if sample.scan else [1], (sample.mpp or 1) / (mpp or 1))
        if zoom > _MOST_ZOOM:
            raise UserError(
                f"{sample.uri} has {sample.mpp:g} µm per pixel, too coarse for tiles at {mpp:g}. "
                "Leave it out, or run cytoray prepare with a larger --tile-mpp."
            )
        size = max(1, round(sample.size[0] * zoom)), max(1, round(sample.size[1] * zoom))
        grid = Grid(size, max(size), 0)
        if sample.scan and mpp:
            boxes = sample.boxes() * zoom
            reach = np.max(boxes[:, 2:] - boxes[:, :2], initial=0) / 2
            grid = Grid(size, SIDE, math.ceil(np.clip(reach, *np.divide(MARGIN_MICRONS, mpp))))
        usable = usable_region(sample)
        marks = [(cell.box, cell.label, cell.cluster, _text(cell.shape), _text(cell.nucleus)) for cell in sample.cells]
        mask = sample.mask and storage.digest(storage.read_bytes(sample.mask))
        key = storage.digest(
            [tile_store.FORMAT, sample.content, sample.upright, zoom, grid, _text(usable), marks, mask, points]
        )
        zoomed = dataclasses.replace(
            sample, cells=[moved(cell, zoom, 0) for cell in sample.cells], complete=[], ignored=[]
        )
        usable = None if usable is None else shapely.transform(usable, lambda points: points * zoom)
        return cls(zoomed, key, tile_store.folder_of(root, key), zoom, grid, usable, points)

    def tasks(self) -> list["Cutting"]:
        """One per block, unless opening the slide costs as much as reading it."""
        blocks = [block for block in self.grid.blocks() if self._in_use(self.grid.area(block))] or [(0, 0, 0, 0)]
        if not (self.sample.scan and self.sample.scan.quick_to_open):
            return [dataclasses.replace(self, blocks=tuple(blocks), with_thumbnail=bool(self.sample.scan))]
        boxes, tasks = self.sample.boxes(clipped=False), list[Cutting]()
        for block in blocks:
            area = self.grid.area(block)
            sample = dataclasses.replace(self.sample, cells=self._cells_in(boxes, area))
            usable = None if self.usable is None else self.usable.intersection(shapely.box(*area))
            tasks.append(
                dataclasses.replace(self, sample=sample, usable=usable, blocks=(block,), with_thumbnail=not tasks)
            )
        return tasks

    def __call__(self) -> Outcome:
        outcome, uri = Outcome(self.key), self.sample.uri or ""
        try:
            with decoding(uri), open_slide(uri) if self.sample.scan else PlainSlide(read_sample(self.sample)) as slide:
                if self.with_thumbnail:
                    outcome.thumbnail = _as_jpeg(np.asarray(slide.thumbnail(_OVERVIEW)))
                for block in self.blocks:
                    self._write(slide, block, outcome)
        except UserError as error:
            outcome.problem = str(error)
        return outcome

    def _write(self, slide: Slide, block: Rectangle, outcome: Outcome) -> None:
        part, rows = f"{block[1]}-{block[0]}.parquet", list[dict[str, Any]]()
        for place, pixels, cells in self._kept(slide, block, outcome.findings):
            window = self.grid.window(place)
            cells = [moved(cell, 1, -np.array(window[:2])) for cell in cells]
            outcome.tiles.append({"file": f"{part}#{len(rows)}", **self._describe(place, cells)})
            rows.append({"jpeg": _as_jpeg(pixels), "mask": self._mask(cells, (pixels.shape[1], pixels.shape[0]))})
        if rows:
            content = io.BytesIO()
            table = pa.Table.from_pylist(rows, _SCHEMA)
            pq.write_table(table, content, 1, compression="none", use_dictionary=False, write_statistics=False)
            storage.write_bytes(f"{self.folder}/{part}", content.getvalue())

    def _kept(
        self, slide: Slide, block: Rectangle, findings: dict[Place, str]
    ) -> Iterator[tuple[Place, np.ndarray, list[Cell]]]:
        """A tile with an annotation is kept whatever it looks like, and so is a field."""
        boxes = self.sample.boxes(clipped=False)
        marked = {self._owner(box) for box in boxes}
        for place in filter(lambda place: self._in_use(self.grid.core(place)), self.grid.places(block)):
            x0, y0, x1, y1 = window = self.grid.window(place)
            pixels = self._blanked(slide.read(self.zoom, x0, y0, x1 - x0, y1 - y0), window)
            findings[place] = KEPT
            if self.sample.scan and self.sample.mpp and place not in marked:
                left, top, right, bottom = np.subtract(self.grid.core(place), (x0, y0) * 2)
                findings[place] = examine(pixels[top:bottom, left:right], self.sample.mpp / self.zoom)
            if findings[place] == KEPT:
                yield place, pixels, self._cells_in(boxes, window)

    def _blanked(self, pixels: np.ndarray, window: Rectangle) -> np.ndarray:
        """What may hold an unmarked lesion becomes glass."""
        if self.usable is None or self.usable.covers(frame := shapely.box(*window)):
            return pixels
        visible = shapely.transform(self.usable.intersection(frame), lambda points: points - window[:2])
        shown = masks.fill([visible], (pixels.shape[1], pixels.shape[0]))
        return np.where(shown[..., None], pixels, glass_colour(pixels).astype(np.uint8))

    def _describe(self, place: Place, cells: list[Cell]) -> dict[str, Any]:
        x0, y0, x1, y1 = self.grid.window(place)
        own, neighbours = [], []
        for cell in cells:
            box = np.array(cell.box) if self.points else np.clip(cell.box, 0, (x1 - x0, y1 - y0) * 2)
            if self._owner(np.add(cell.box, (x0, y0) * 2)) == place:
                own.append({"box": box.round(2).tolist(), "label": cell.label, "cluster": cell.cluster})
            else:
                neighbours.append(box.round(2).tolist())
        core = np.subtract(self.grid.core(place), (x0, y0) * 2).tolist()
        return {"corner": [x0, y0], "size": [x1 - x0, y1 - y0], "core": core, "cells": own, "neighbours": neighbours}

    def _mask(self, cells: list[Cell], size: tuple[int, int]) -> bytes | None:
        if self.sample.mask:
            whole = Image.fromarray(masks.read_mask(self.sample))  # type: ignore[arg-type]
            return encode(whole.resize(size, Image.Resampling.NEAREST), "PNG")
        drawn = masks.draw_cells(cells, size)
        return None if drawn is None else encode(Image.fromarray(drawn), "PNG")

    def _owner(self, box: np.ndarray) -> Place:
        return self.grid.place_of(*np.reshape(box, (2, 2)).mean(0).round(1))

    def _cells_in(self, boxes: np.ndarray, area: Rectangle) -> list[Cell]:
        touching = ((boxes[:, 2:] > area[:2]) & (boxes[:, :2] < area[2:])).all(1)
        return [self.sample.cells[index] for index in np.flatnonzero(touching)]

    def _in_use(self, area: Rectangle) -> bool:
        return self.usable is None or self.usable.intersection(shapely.box(*area)).area > 0


def _text(shape: shapely.Geometry | None) -> str | None:
    return None if shape is None else shapely.to_wkt(shapely.normalize(shape), rounding_precision=2)


def _as_jpeg(pixels: np.ndarray) -> bytes:
    """Anew, so that no metadata of the source comes along. Pillow's encoder would hold up the other threads."""
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), 95, subsampling="444"))
